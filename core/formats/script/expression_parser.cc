#include "core/formats/script/expression_parser.h"

#include <algorithm>

#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

using python::Precedence;

// A bracket, with an operator in it, is two levels. So is a statement with its suite.
constexpr uint32_t kMaxDepth = 2 * (kMaxBracketNesting + kMaxStatementNesting) + 16;

// A node of IR is about two of syntax.
constexpr size_t kMaxSyntaxNodes = size_t{2} * kMaxNodes;

bool IsUnsupportedKeyword(std::string_view word) {
  constexpr std::string_view kWords[] = {"async",    "await", "del", "global", "is",
                                         "nonlocal", "raise", "try", "lambda", "yield"};
  return std::ranges::count(kWords, word) != 0;
}

std::string Describe(const Token& token) {
  if (token.kind == Token::kEnd) return "the end of the file";
  if (token.kind == Token::kNewline) return "the end of the line";
  return token.text.empty() ? "a change of indentation" : absl::StrCat("'", token.text, "'");
}

}  // namespace

ExpressionParser::ExpressionParser(std::string_view text, std::optional<Location> quoted_at,
                                   SyntaxArena& arena, Reporter& reporter)
    : lexer_(text, reporter, quoted_at), arena_(arena), reporter_(reporter) {
  Advance();
}

Token ExpressionParser::Advance() { return std::exchange(token_, lexer_.Next()); }

void ExpressionParser::Expect(std::string_view symbol) {
  if (!Accept(symbol)) FailExpecting(absl::StrCat("'", symbol, "'"));
}

Token ExpressionParser::Expect(Token::Kind kind, std::string_view what) {
  if (!At(kind)) FailExpecting(what);
  return Advance();
}

void ExpressionParser::FailExpecting(std::string_view what) {
  if (reporter_.failed()) {
    token_.kind = Token::kEnd;
  } else if (const std::optional<Token> open = lexer_.FindUnclosedBracket()) {
    Fail(open->location, "the bracket '", open->text, "' is never closed");
  } else if (At(Token::kSymbol) && IsUnsupportedKeyword(token_.text)) {
    Fail(token_.location, "Python's '", token_.text, "' is not supported");
  } else if (At("for") && (what == "')'" || what == "']'")) {
    Fail(token_.location, "comprehensions are not supported");
  } else {
    Fail(token_.location, "expected ", what, ", not ", Describe(token_));
  }
}

void ExpressionParser::FailTooDeep(Location location) {
  Fail(location, "the source exceeds the limit of ", kMaxBracketNesting,
       " nested brackets or operators");
}

const Syntax* ExpressionParser::Finish(Form form, Location location, std::string_view text,
                                       size_t first) {
  const size_t count = pending_.size() - first;
  Tree* children = std::pmr::polymorphic_allocator<Tree>(&arena_.memory).allocate(count);
  uint32_t nesting = 0;
  for (size_t i = 0; i < count; ++i) {
    const Tree child = children[i] = pending_[first + i];
    const bool is_looped_over = i == 0 && (form == Form::kBinary || form == Form::kChain);
    if (child != nullptr) nesting = std::max<uint32_t>(nesting, child->nesting + !is_looped_over);
  }
  pending_.resize(first);
  if (nesting > kMaxDepth) FailTooDeep(location);
  if (arena_.nodes.size() == kMaxSyntaxNodes) {
    Fail(location, "the source exceeds the limit of ", kMaxNodes, " nodes");
  }
  return &arena_.nodes.emplace_back(
      Syntax{form, static_cast<uint16_t>(nesting), location, text, {children, count}});
}

const Syntax* ExpressionParser::Make(Form form, Location location, std::string_view text,
                                     std::initializer_list<Tree> children) {
  for (const Tree child : children) pending_.push_back(child);
  return Finish(form, location, text, pending_.size() - children.size());
}

const Syntax* ExpressionParser::ParseExpressions(Precedence at_least) {
  const Tree head = At("*") ? ParseItem() : ParseExpression(at_least);
  if (!At(",")) return head;
  const size_t first = pending_.size();
  pending_.push_back(head);
  while (Accept(",") && !At(Token::kNewline) && !At("=") && !At("in")) {
    pending_.push_back(At("*") ? ParseItem() : ParseExpression(at_least));
  }
  return Finish(Form::kTuple, head->location, {}, first);
}

const Syntax* ExpressionParser::ParseExpression(Precedence at_least) {
  if (++depth_ > kMaxDepth) FailTooDeep(token_.location);
  Tree left = ParseOperand(at_least);
  bool follows_comparison = false;
  while (At(Token::kSymbol)) {
    const python::Infix* infix = python::FindInfix(token_.text);
    if (infix == nullptr || infix->precedence < at_least) break;
    const Location location = Advance().location;
    const bool is_comparison = infix->precedence == Precedence::kComparison;
    const Tree right = ParseExpression(infix->op == Op::kPow ? Precedence::kUnary
                                                             : python::Tighter(infix->precedence));
    const Form form = is_comparison && follows_comparison ? Form::kChain : Form::kBinary;
    left = Make(form, location, infix->symbol, {left, right});
    follows_comparison = is_comparison;
  }
  if (at_least == Precedence::kConditional && At("if")) {
    const Location location = Advance().location;
    const Tree condition = ParseExpression(Precedence::kOr);
    Expect("else");
    left = Make(Form::kConditional, location, {}, {left, condition, ParseExpression()});
  }
  --depth_;
  return left;
}

const Syntax* ExpressionParser::ParseOperand(Precedence at_least) {
  const bool is_not = At("not") && at_least <= Precedence::kNot;
  if (!is_not && !At("-") && !At("+") && !At("~")) return ParseTrailers(ParseAtom());
  const Token sign = Advance();
  return Make(Form::kUnary, sign.location, sign.text,
              {ParseExpression(is_not ? Precedence::kNot : Precedence::kUnary)});
}

const Syntax* ExpressionParser::ParseAtom() {
  const Token token = token_;
  if (Accept(Token::kName)) return Make(Form::kName, token.location, token.text);
  if (Accept(Token::kNumber)) return Make(Form::kNumber, token.location, token.text);
  if (Accept(Token::kString)) {
    const size_t first = pending_.size();
    while (At(Token::kString)) {
      pending_.push_back(Make(Form::kString, token.location, Advance().text));
    }
    return Finish(Form::kString, token.location, token.text, first);
  }
  if (At("(") || At("[") || At("{")) return ParseDisplay();
  if (!Accept("True") && !Accept("False") && !Accept("None") && !Accept("...")) {
    FailExpecting("an expression");
  }
  return Make(Form::kConstant, token.location, token.text);
}

const Syntax* ExpressionParser::ParseDisplay() {
  const Token open = Advance();
  const size_t first = pending_.size();
  if (open.text == "{") {
    ParseItems("}", [&] {
      pending_.push_back(ParseExpression());
      Expect(":");
      pending_.push_back(ParseExpression());
    });
    return Finish(Form::kDict, open.location, {}, first);
  }
  const bool is_round = open.text == "(";
  const bool has_comma = ParseItems(is_round ? ")" : "]", [&] { pending_.push_back(ParseItem()); });
  if (!is_round || has_comma || pending_.size() == first) {
    return Finish(Form::kTuple, open.location, {}, first);
  }
  const Tree inner = pending_.back();
  pending_.pop_back();
  return inner;
}

const Syntax* ExpressionParser::ParseTrailers(Tree object) {
  while (At(".") || At("(") || At("[")) {
    const char mark = Advance().text[0];
    const size_t first = pending_.size();
    pending_.push_back(object);
    if (mark == '.') {
      const std::string_view name = Expect(Token::kName, "a name").text;
      object = Finish(Form::kAttribute, object->location, name, first);
    } else if (mark == '(') {
      ParseItems(")", [&] { pending_.push_back(ParseArgument()); });
      object = Finish(Form::kCall, object->location, {}, first);
    } else {
      if (At("]")) FailExpecting("an index");
      ParseItems("]", [&] { pending_.push_back(ParseIndex()); });
      object = Finish(Form::kSubscript, object->location, {}, first);
    }
  }
  return object;
}

const Syntax* ExpressionParser::ParseItem() {
  if (!At("*")) return ParseExpression();
  const Location location = Advance().location;
  return Make(Form::kStarred, location, {}, {ParseExpression(Precedence::kBitOr)});
}

const Syntax* ExpressionParser::ParseArgument() {
  const Tree item = ParseItem();
  if (item->form != Form::kName || !Accept("=")) return item;
  return Make(Form::kKeyword, item->location, item->text, {ParseExpression()});
}

const Syntax* ExpressionParser::ParseIndex() {
  const Location location = token_.location;
  const Tree start = At(":") ? nullptr : ParseItem();
  if (!Accept(":")) return start;
  const auto bound = [&] { return At(":") || At(",") || At("]") ? nullptr : ParseExpression(); };
  const Tree stop = bound();
  return Make(Form::kSlice, location, {}, {start, stop, Accept(":") ? bound() : nullptr});
}

}  // namespace kiln::script
