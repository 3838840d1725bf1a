#include "core/formats/script/syntax/lexer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/formats/common/python.h"

namespace kiln::script {
namespace {

constexpr size_t kTabStop = 8;
// These keep the cost of a mistake small, whatever follows it.
constexpr size_t kMaxLookahead = 1 << 20;
constexpr size_t kMaxSkippedNames = 1000;

bool IsOneOf(char c, std::string_view set) { return std::ranges::find(set, c) != set.end(); }
bool IsQuote(char c) { return c == '"' || c == '\''; }

}  // namespace

Token Lexer::Next() {
  if (reporter_.stopped()) return {Token::kEnd, {}, Here()};
  if (pending_dedents_ > 0) {
    --pending_dedents_;
    return Take(Token::kDedent, 0);
  }
  if (at_line_start_) {
    if (const std::optional<Token> token = StartLine()) return *token;
  }
  SkipBlanks();
  const char c = Peek();
  if (c == '\0' && !open_brackets_.empty()) return Take(Token::kEnd, 0);
  if (c == '\0' || c == '\n' || c == '\r') {
    at_line_start_ = true;
    return Take(Token::kNewline, 0);
  }
  follows_colon_ = c == ':';
  if (absl::ascii_isdigit(c) || (c == '.' && absl::ascii_isdigit(Peek(1)))) return LexNumber();
  if (python::StartsWithNameByte(text_.substr(position_))) return LexWord();
  return IsQuote(c) ? LexString(0) : LexPunctuation();
}

// The line ends where its brackets do. If they never do, it ends where the layout says.
Lexer::SkippedLine Lexer::SkipLine(Location mistake) {
  std::optional<SkippedLine> skipped = Reread(position_ + kMaxLookahead);
  if (skipped && !skipped->unclosed_bracket) return *skipped;
  resumes_from_ = mistake.line;
  skipped = Reread(text_.size());
  resumes_from_ = UINT32_MAX;
  open_brackets_.clear();
  at_line_start_ = true;  // Even if the text ended first, or the line would be read for ever.
  return *skipped;
}

std::optional<Lexer::SkippedLine> Lexer::Reread(size_t limit) {
  position_ = line_start_.offset;
  line_ = line_start_.line;
  at_line_start_ = false;
  open_brackets_.clear();
  SkippedLine skipped;
  bool is_attribute = false;
  for (Token token = Next(); token.kind > Token::kNewline; token = Next()) {
    if (position_ > limit) return std::nullopt;
    if (token.kind == Token::kName && !is_attribute && skipped.names.size() < kMaxSkippedNames) {
      skipped.names.push_back(token);
    }
    is_attribute = token.text == ".";
  }
  if (!open_brackets_.empty()) skipped.unclosed_bracket = open_brackets_.back();
  return skipped;
}

// At the end of a line within brackets: whether a statement seems to come next.
bool Lexer::EndsOpenLine() {
  if (resumes_from_ == UINT32_MAX || (Peek() != '\n' && Peek() != '\r')) return false;
  const uint32_t position = position_, line = line_;
  const bool is_outdented = SkipToContent().columns <= indentations_.back().columns;
  const bool starts_suite = follows_colon_ && open_brackets_.back().text == "(";
  if (line_ < resumes_from_ || (!starts_suite && (!is_outdented || IsOneOf(Peek(), ")]}")))) {
    return false;
  }
  position_ = position;
  line_ = line;
  return true;
}

Token Lexer::Take(Token::Kind kind, size_t length) {
  const Token token = {kind, {text_.data() + position_, length}, Here()};
  position_ += length;
  return token;
}

bool Lexer::SkipLineEnding() {
  if (Peek() != '\n' && Peek() != '\r') return false;
  position_ += Peek() == '\r' && Peek(1) == '\n' ? 2 : 1;
  ++line_;
  return true;
}

void Lexer::SkipComment() {
  if (Peek() != '#') return;
  while (Peek() != '\n' && Peek() != '\r' && Peek() != '\0') ++position_;
}

void Lexer::SkipBlanks() {
  while (true) {
    while (Peek() == ' ' || Peek() == '\t' || Peek() == '\f') ++position_;
    SkipComment();
    const bool is_continued = Peek() == '\\' && (Peek(1) == '\n' || Peek(1) == '\r');
    position_ += is_continued;
    if ((!is_continued && (open_brackets_.empty() || EndsOpenLine())) || !SkipLineEnding()) return;
  }
}

Lexer::Indentation Lexer::SkipToContent() {
  Indentation found = {};
  do {
    for (found = {}; IsOneOf(Peek(), " \t\f"); ++position_) {
      found.columns += Peek() == '\t' ? kTabStop - found.columns % kTabStop : 1;
      ++found.characters;
      if (Peek() == '\f') found = {};
    }
    SkipComment();
  } while (SkipLineEnding());
  return Peek() == '\0' ? Indentation() : found;
}

std::optional<Token> Lexer::StartLine() {
  const bool is_first = position_ == 0;
  const Indentation found = SkipToContent();
  at_line_start_ = Peek() == '\0';
  // A script that is indented as a whole, as in a Python string, starts from its own margin.
  if (is_first) indentations_[0] = found;
  line_start_ = {position_, line_};
  const Indentation wanted = at_line_start_ ? indentations_[0] : found;
  const Indentation level = indentations_.back();
  if (wanted.columns > std::max(level.columns, follows_colon_ ? 0 : level.tolerated)) {
    if (wanted.characters <= level.characters) {
      reporter_.Report(Here(), kIndentation, "the indentation mixes tabs and spaces");
    }
    indentations_.push_back(wanted);
    return Take(Token::kIndent, 0);
  }
  Dedent(wanted);
  if (pending_dedents_ > 0) return Next();
  return at_line_start_ ? std::optional(Take(Token::kEnd, 0)) : std::nullopt;
}

// A line between two levels stays in the inner one, whose names it is likely to use.
void Lexer::Dedent(Indentation wanted) {
  while (indentations_.size() > 1 && wanted.columns < indentations_.back().columns) {
    const Indentation& outer = indentations_.end()[-2];
    if (wanted.columns > std::max(outer.columns, outer.tolerated)) break;
    indentations_.pop_back();
    ++pending_dedents_;
  }
  Indentation& level = indentations_.back();
  if (wanted.columns < level.columns) {
    reporter_.Report(Here(), kIndentation, "the indentation matches no enclosing level");
    level = {wanted.columns, wanted.characters, std::max(level.columns, level.tolerated)};
  } else if (wanted.columns == level.columns && wanted.characters != level.characters &&
             level.tolerated == 0) {
    reporter_.Report(Here(), kIndentation, "the indentation mixes tabs and spaces");
    level.tolerated = level.columns;
  }
}

Token Lexer::LexWord() {
  size_t length = 1;
  while (Peek(length) != '\0' && python::StartsWithNameByte(text_.substr(position_ + length))) {
    ++length;
  }
  if (length <= 2 && IsQuote(Peek(length)) && IsOneOf(Peek(), "rRuUfFbB") &&
      (length == 1 || IsOneOf(Peek(1), "rRfFbB"))) {
    return LexString(length);
  }
  const bool is_keyword = python::IsKeyword(text_.substr(position_, length));
  return Take(is_keyword ? Token::kSymbol : Token::kName, length);
}

// Takes all that could belong to a number. Whether it is one shows when it is evaluated.
Token Lexer::LexNumber() {
  const bool is_hexadecimal = IsOneOf(Peek(1), "xX");
  const auto continues = [&](size_t i) {
    return absl::ascii_isalnum(Peek(i)) || Peek(i) == '.' || Peek(i) == '_' ||
           (IsOneOf(Peek(i), "+-") && IsOneOf(Peek(i - 1), "eE") && !is_hexadecimal);
  };
  size_t length = 1;
  while (continues(length)) ++length;
  return Take(Token::kNumber, length);
}

Token Lexer::LexString(size_t prefix_length) {
  const Location location = Here();
  const size_t start = position_;
  position_ += prefix_length;
  const size_t width = Peek(1) == Peek() && Peek(2) == Peek() ? 3 : 1;
  const std::string_view quote = text_.substr(position_, width);
  position_ += width;
  while (Peek() != quote[0] || !text_.substr(position_).starts_with(quote)) {
    const bool is_escaped = Peek() == '\\';
    position_ += is_escaped;
    if ((is_escaped || width == 3) && SkipLineEnding()) continue;
    if (Peek() == '\0' || Peek() == '\n' || Peek() == '\r') {
      follows_colon_ = text_[position_ - 1] == ':';
      return {Token::kUnclosedString, quote, location};
    }
    ++position_;
  }
  position_ += width;
  return {Token::kString, text_.substr(start, position_ - start), location};
}

Token Lexer::LexPunctuation() {
  const char c = Peek();
  if (IsOneOf(c, "([{")) {
    if (open_brackets_.size() == kMaxBracketNesting) {
      reporter_.Report(
          Here(), kLimit,
          absl::StrCat("the source exceeds the limit of ", kMaxBracketNesting, " nested brackets"));
    }
    return open_brackets_.emplace_back(Take(Token::kSymbol, 1));
  }
  if (IsOneOf(c, ")]}")) {
    if (!open_brackets_.empty()) open_brackets_.pop_back();
    return Take(Token::kSymbol, 1);
  }
  if (IsOneOf(c, ",:;~@")) return Take(Token::kSymbol, 1);
  if (c == '.') return Take(Token::kSymbol, Peek(1) == '.' && Peek(2) == '.' ? 3 : 1);
  if (c == '-' && Peek(1) == '>') return Take(Token::kSymbol, 2);
  if (IsOneOf(c, "=+-*/%<>&|^!")) {
    const size_t length = Peek(1) == c && IsOneOf(c, "*/<>") ? 2 : 1;
    return Take(Token::kSymbol, length + (Peek(length) == '='));
  }
  size_t length = 1;
  while (python::IsContinuationByte(Peek(length))) ++length;
  return Take(Token::kStray, length);
}

}  // namespace kiln::script
