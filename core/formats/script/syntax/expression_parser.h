// The grammar of expressions, and the handling of tokens and nodes that parser.cc builds on.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/formats/common/python.h"
#include "core/formats/script/syntax/lexer.h"
#include "core/formats/script/syntax/tree.h"

namespace kiln::script {

class ExpressionParser {
 public:
  ExpressionParser(std::string_view text, std::optional<Location> quoted_at, SyntaxArena& arena,
                   Reporter& reporter);

 protected:
  using Tree = const Syntax*;

  Tree ParseExpression(python::Precedence at_least = python::Precedence::kConditional);
  // An expression, or a tuple without brackets.
  Tree ParseExpressions(python::Precedence at_least = python::Precedence::kConditional);

  // Calls `parse` for each item before `close`, and says whether there was a comma.
  bool ParseItems(std::string_view close, const auto& parse) {
    bool has_comma = false;
    while (!At(close) && !At(Token::kEnd)) {
      parse();
      if (!Accept(",")) break;
      has_comma = true;
    }
    Expect(close);
    return has_comma;
  }

  bool At(Token::Kind kind) const { return token_.kind == kind; }
  bool At(std::string_view symbol) const { return At(Token::kSymbol) && token_.text == symbol; }
  Token Advance();
  template <typename KindOrSymbol>
  bool Accept(const KindOrSymbol& wanted) {
    const bool is_there = At(wanted);
    if (is_there) Advance();
    return is_there;
  }
  void Expect(std::string_view symbol);
  Token Expect(Token::Kind kind, std::string_view what);
  void FailExpecting(std::string_view what);
  // Skips the line. Until Recover, every token is kEnd, so the grammar unwinds by itself.
  void Fail(Location location, ErrorCode code, const auto&... words) {
    if (failed()) return;
    reporter_.Report(location, code, absl::StrCat(words...));
    SkipLine();
  }
  bool failed() const { return skipped_.has_value(); }
  // Goes on at the next line, and gives a kBroken for the one that was skipped.
  Tree Recover();

  // Makes a node of the children that were pushed on `pending_` since it had the size `first`.
  Tree Finish(Form form, Location location, std::string_view text, size_t first);
  Tree Make(Form form, Location location, std::string_view text,
            std::initializer_list<Tree> children = {});

  Reporter& reporter_;
  Token token_;
  std::vector<Tree> pending_;

 private:
  Tree ParseOperand(python::Precedence at_least);
  Tree ParseLambda();
  Tree ParseTest(Tree left);
  Tree ParseAtom();
  Tree ParseDisplay();
  Tree ParseTrailers(Tree object);
  Tree ParseItem();
  Tree ParseComprehension(Tree item);
  Tree ParseArgument();
  Tree ParseIndex();
  void SkipLine();
  void FailTooDeep(Location location);

  Lexer lexer_;
  SyntaxArena& arena_;
  std::optional<Lexer::SkippedLine> skipped_;
  uint32_t depth_ = 0;
};

}  // namespace kiln::script
