#include "core/formats/script/syntax/expression_parser.h"

#include <algorithm>
#include <utility>

namespace kiln::script {
namespace {

using python::Precedence;

// A node of IR is about two of syntax.
constexpr size_t kMaxSyntaxNodes = size_t{2} * kMaxNodes;

// Only layouts have it, so it is no operator of the IR.
constexpr python::Infix kOnAxis = {"@", Precedence::kProduct, Op::kMul};

bool IsUnsupported(std::string_view symbol) {
  constexpr std::string_view kSymbols[] = {"async",   "await",  "del",      "except",
                                           "finally", "global", "nonlocal", "raise",
                                           "try",     "yield",  "**"};
  return std::ranges::count(kSymbols, symbol) != 0;
}

std::string Describe(const Token& token) {
  if (token.kind == Token::kEnd) return "the end of the file";
  if (token.kind == Token::kNewline) return "the end of the line";
  return token.text.empty() ? "a change of indentation" : absl::StrCat("'", token.text, "'");
}

}  // namespace

ExpressionParser::ExpressionParser(std::string_view text, std::optional<Location> quoted_at,
                                   SyntaxArena& arena, Reporter& reporter)
    : reporter_(reporter), lexer_(text, reporter, quoted_at), arena_(arena) {
  Advance();
}

Token ExpressionParser::Advance() {
  return failed() ? token_ : std::exchange(token_, lexer_.Next());
}

void ExpressionParser::Expect(std::string_view symbol) {
  if (!Accept(symbol)) FailExpecting(absl::StrCat("'", symbol, "'"));
}

Token ExpressionParser::Expect(Token::Kind kind, std::string_view what) {
  if (!At(kind)) FailExpecting(what);
  return Advance();
}

void ExpressionParser::FailExpecting(std::string_view what) {
  if (failed()) return;
  const Token found = token_;
  const bool is_closing = At(")") || At("]") || At("}");
  SkipLine();
  const auto report = [&](const Token& token, ErrorCode code, const auto&... words) {
    reporter_.Report(token.location, code, absl::StrCat(words...));
  };
  if (found.kind == Token::kUnclosedString) {
    report(found, kUnclosed, "the string is never closed");
  } else if (found.kind == Token::kStray) {
    report(found, kSyntax, "the character '", found.text, "' is not allowed here",
           found.text.size() > 1 ? ": it is not ASCII" : "");
  } else if (const std::optional<Token>& open = skipped_->unclosed_bracket; open && !is_closing) {
    report(*open, kUnclosed, "the bracket '", open->text, "' is never closed");
  } else if (IsUnsupported(found.text)) {
    report(found, kUnsupported, "Python's '", found.text, "' is not supported here");
  } else {
    report(found, kSyntax, "expected ", what, ", not ", Describe(found));
  }
}

void ExpressionParser::SkipLine() {
  skipped_ = lexer_.SkipLine(token_.location);
  token_ = {Token::kEnd, {}, token_.location};
}

const Syntax* ExpressionParser::Recover() {
  const Location location = token_.location;
  const size_t first = pending_.size();
  for (const Token& name : skipped_->names) {
    pending_.push_back(Make(Form::kName, name.location, name.text));
  }
  const Tree broken = Finish(Form::kBroken, location, {}, first);
  skipped_.reset();
  Advance();
  return broken;
}

void ExpressionParser::FailTooDeep(Location location) {
  Fail(location, kLimit, "the source exceeds the limit of ", kMaxBracketNesting,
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
    Fail(location, kLimit, "the source exceeds the limit of ", kMaxNodes, " nodes");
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
    const python::Infix* infix = At("@") ? &kOnAxis : python::FindInfix(token_.text);
    if (infix == nullptr && at_least <= Precedence::kComparison &&
        (At("is") || At("in") || At("not"))) {
      left = ParseTest(left);
      continue;
    }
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
  if (at_least == Precedence::kConditional && At("lambda")) return ParseLambda();
  const bool is_not = At("not") && at_least <= Precedence::kNot;
  if (!is_not && !At("-") && !At("+") && !At("~")) return ParseTrailers(ParseAtom());
  const Token sign = Advance();
  return Make(Form::kUnary, sign.location, sign.text,
              {ParseExpression(is_not ? Precedence::kNot : Precedence::kUnary)});
}

const Syntax* ExpressionParser::ParseLambda() {
  const Token keyword = Advance();
  const Location at = keyword.location;
  const size_t first = pending_.size();
  ParseItems(":", [&] {
    const Token name = Expect(Token::kName, "a name");
    pending_.push_back(Make(Form::kParameter, name.location, name.text,
                            {nullptr, Accept("=") ? ParseExpression() : nullptr}));
  });
  const Tree parameters = Finish(Form::kTuple, at, {}, first);
  const Tree suite =
      Make(Form::kSuite, at, {}, {Make(Form::kJump, at, "return", {ParseExpression()})});
  return Make(Form::kLambda, at, keyword.text, {nullptr, nullptr, parameters, nullptr, suite});
}

const Syntax* ExpressionParser::ParseTest(Tree left) {
  const Token first = Advance();
  std::string_view test = first.text;
  if (test == "not") {
    Expect("in");
    test = "not in";
  } else if (test == "is" && Accept("not")) {
    test = "is not";
  }
  return Make(Form::kTest, first.location, test, {left, ParseExpression(Precedence::kBitOr)});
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
  bool is_comprehension = false;
  const bool has_comma = ParseItems(is_round ? ")" : "]", [&] {
    const Tree item = ParseItem();
    is_comprehension = At("for");
    pending_.push_back(ParseComprehension(item));
  });
  if (has_comma || pending_.size() == first || (!is_round && !is_comprehension)) {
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

// Gives `item` itself unless a `for` follows.
const Syntax* ExpressionParser::ParseComprehension(Tree item) {
  if (!At("for")) return item;
  const size_t first = pending_.size();
  pending_.push_back(item);
  while (At("for") || At("if")) {
    const Token keyword = Advance();
    if (keyword.text == "if") {
      pending_.push_back(ParseExpression(Precedence::kOr));
      continue;
    }
    const Tree target = ParseExpressions(Precedence::kBitOr);
    Expect("in");
    pending_.push_back(
        Make(Form::kClause, keyword.location, {}, {target, ParseExpression(Precedence::kOr)}));
  }
  return Finish(Form::kComprehension, item->location, {}, first);
}

const Syntax* ExpressionParser::ParseArgument() {
  const Tree item = ParseItem();
  if (item->form != Form::kName || !Accept("=")) return ParseComprehension(item);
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
