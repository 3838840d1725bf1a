// Python's tokens, one at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/formats/script/syntax/tree.h"

namespace kiln::script {

struct Token {
  // A symbol is a keyword or punctuation. The last two are mistakes, for the parser to report.
  enum Kind : uint8_t {
    kEnd,
    kNewline,
    kIndent,
    kDedent,
    kName,
    kNumber,
    kString,
    kSymbol,
    kStray,
    kUnclosedString
  };

  Kind kind = kEnd;
  // As written: a string has its prefix and quotes.
  std::string_view text;
  Location location;
};

class Lexer {
 public:
  // `text` is UTF-8 without NUL. If it is the content of a string literal, `quoted_at` says where
  // that is, and stands for every place within.
  Lexer(std::string_view text, Reporter& reporter, std::optional<Location> quoted_at)
      : text_(text), reporter_(reporter), quoted_at_(quoted_at) {}

  // Gives kEnd for ever, at the end or once the reporter has stopped.
  Token Next();

  struct SkippedLine {
    // The first of those that it may bind.
    std::vector<Token> names;
    std::optional<Token> unclosed_bracket;
  };
  // Moves past the statement's line, and its continuations, that has a mistake at `mistake`.
  SkippedLine SkipLine(Location mistake);

 private:
  // Both ways of counting a tab must order two lines alike, or their nesting is ambiguous.
  struct Indentation {
    size_t columns, characters;
    // After a mistake, lines up to this far in count as the same level.
    size_t tolerated;
  };

  char Peek(size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }
  Location Here() const { return quoted_at_.value_or(Location{position_, line_}); }
  Token Take(Token::Kind kind, size_t length);

  bool SkipLineEnding();
  void SkipComment();
  void SkipBlanks();
  Indentation SkipToContent();
  std::optional<Token> StartLine();
  void Dedent(Indentation wanted);
  bool EndsOpenLine();
  std::optional<SkippedLine> Reread(size_t limit);
  Token LexWord();
  Token LexNumber();
  Token LexString(size_t prefix_length);
  Token LexPunctuation();

  std::string_view text_;
  Reporter& reporter_;
  std::optional<Location> quoted_at_;
  uint32_t position_ = 0, line_ = 1;
  bool at_line_start_ = true;
  // Where the current statement's line starts.
  Location line_start_;
  bool follows_colon_ = false;
  // From this line on, what looks like the start of a statement ends all brackets.
  uint32_t resumes_from_ = UINT32_MAX;
  size_t pending_dedents_ = 0;
  std::vector<Indentation> indentations_ = {Indentation{0, 0, 0}};
  std::vector<Token> open_brackets_;
};

}  // namespace kiln::script
