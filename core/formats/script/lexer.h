// Python's tokens, one at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/formats/script/reporter.h"

namespace kiln::script {

struct Token {
  // A symbol is a keyword or punctuation.
  enum Kind : uint8_t { kEnd, kNewline, kIndent, kDedent, kName, kNumber, kString, kSymbol };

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
      : text_(text), reporter_(&reporter), quoted_at_(quoted_at) {}

  // Gives kEnd for ever, at the end or after any mistake.
  Token Next();

  // Looks ahead for a bracket that is open now and still open at the end.
  std::optional<Token> FindUnclosedBracket() const;

 private:
  // Both ways of counting a tab must order two lines alike, or their nesting is ambiguous.
  struct Indentation {
    size_t columns = 0, characters = 0;
  };

  char Peek(size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }
  Location Here() const { return quoted_at_.value_or(Location{position_, line_}); }
  Token Take(Token::Kind kind, size_t length);
  Token Fail(Location location, const auto&... words);

  bool SkipLineEnding();
  void SkipComment();
  void SkipBlanks();
  Indentation SkipToContent();
  std::optional<Token> StartLine();
  Token LexWord();
  Token LexNumber();
  Token LexString(size_t prefix_length);
  Token LexPunctuation();

  std::string_view text_;
  Reporter* reporter_;
  std::optional<Location> quoted_at_;
  uint32_t position_ = 0, line_ = 1;
  bool at_line_start_ = true;
  size_t pending_dedents_ = 0;
  std::vector<Indentation> indentations_ = {Indentation{0, 0}};
  std::vector<Token> open_brackets_;
};

}  // namespace kiln::script
