#include "core/formats/script/lexer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/formats/python.h"
#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

constexpr size_t kTabStop = 8;

bool IsOneOf(char c, std::string_view set) { return std::ranges::find(set, c) != set.end(); }
bool IsQuote(char c) { return c == '"' || c == '\''; }

}  // namespace

Token Lexer::Next() {
  if (reporter_->failed()) return {Token::kEnd, {}, Here()};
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
  if (absl::ascii_isdigit(c) || (c == '.' && absl::ascii_isdigit(Peek(1)))) return LexNumber();
  if (python::StartsWithNameByte(text_.substr(position_))) return LexWord();
  return IsQuote(c) ? LexString(0) : LexPunctuation();
}

std::optional<Token> Lexer::FindUnclosedBracket() const {
  Reporter quiet(text_);
  Lexer ahead = *this;
  ahead.reporter_ = &quiet;
  while (!ahead.open_brackets_.empty() && !quoted_at_) {
    if (ahead.Next().kind != Token::kEnd) continue;
    return quiet.failed() ? std::nullopt : std::optional(ahead.open_brackets_.back());
  }
  return std::nullopt;
}

Token Lexer::Take(Token::Kind kind, size_t length) {
  const Token token = {kind, {text_.data() + position_, length}, Here()};
  position_ += length;
  return token;
}

Token Lexer::Fail(Location location, const auto&... words) {
  reporter_->Report(location, words...);
  return {Token::kEnd, {}, location};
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
    if ((!is_continued && open_brackets_.empty()) || !SkipLineEnding()) return;
  }
}

Lexer::Indentation Lexer::SkipToContent() {
  Indentation found;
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
  const Indentation wanted = at_line_start_ ? indentations_[0] : found;
  if (wanted.columns > indentations_.back().columns) {
    if (wanted.characters <= indentations_.back().characters) {
      return Fail(Here(), "the indentation mixes tabs and spaces");
    }
    indentations_.push_back(wanted);
    return Take(Token::kIndent, 0);
  }
  for (; indentations_.size() > 1 && wanted.columns < indentations_.back().columns;
       indentations_.pop_back()) {
    ++pending_dedents_;
  }
  if (wanted.columns != indentations_.back().columns) {
    return Fail(Here(), "the indentation matches no enclosing level");
  }
  if (wanted.characters != indentations_.back().characters) {
    return Fail(Here(), "the indentation mixes tabs and spaces");
  }
  if (pending_dedents_ > 0) return Next();
  return at_line_start_ ? std::optional(Take(Token::kEnd, 0)) : std::nullopt;
}

Token Lexer::LexWord() {
  size_t length = 1;
  while (Peek(length) != '\0' && python::StartsWithNameByte(text_.substr(position_ + length))) {
    ++length;
  }
  if (length == 1 && IsQuote(Peek(1)) && IsOneOf(Peek(), "rRuUfFbB")) return LexString(1);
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
  while (!text_.substr(position_).starts_with(quote)) {
    const bool is_escaped = Peek() == '\\';
    position_ += is_escaped;
    if ((is_escaped || width == 3) && SkipLineEnding()) continue;
    if (Peek() == '\0' || Peek() == '\n' || Peek() == '\r') {
      return Fail(location, "the string is never closed");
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
      return Fail(Here(), "the source exceeds the limit of ", kMaxBracketNesting,
                  " nested brackets");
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
  return Fail(Here(), "the character '", text_.substr(position_, length), "' is not allowed here",
              length > 1 ? ": it is not ASCII" : "");
}

}  // namespace kiln::script
