#include "core/formats/script/syntax/parser.h"

#include <utility>

#include "core/formats/script/syntax/expression_parser.h"

namespace kiln::script {
namespace {

// A class and a function are suites too, and do not count against the limit.
constexpr uint32_t kMaxSuiteDepth = kMaxStatementNesting + 2;

// Whether this is `__name__ == "__main__"`, under which Python runs nothing on import.
bool IsMainGuard(const Syntax& condition) {
  return condition.form == Form::kBinary && condition.text == "==" &&
         (condition[0].text == "__name__" || condition[1].text == "__name__");
}

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Tree ParseFile() {
    while (!At(Token::kEnd)) ParseStatement();
    return Finish(Form::kSuite, {}, {}, 0);
  }

  Tree ParseQuoted() {
    const Tree expression = ParseExpression();
    Expect(Token::kNewline, "the end of the string");
    Expect(Token::kEnd, "the end of the string");
    return failed() ? Recover() : expression;
  }

 private:
  // Pushes the statements of one line, or one statement with its suites.
  void ParseStatement() {
    if (At(Token::kIndent)) {
      reporter_.Report(token_.location, kIndentation, "unexpected indentation");
      const Tree suite = ParseIndented();
      pending_.insert(pending_.end(), suite->children.begin(), suite->children.end());
    } else if (const Tree compound = ParseCompound()) {
      pending_.push_back(compound);
    } else {
      ParseSimpleLine();
    }
  }

  Tree ParseCompound() {
    const Location location = token_.location;
    if (Accept("for")) return ParseFor(location);
    if (Accept("with")) return ParseWith(location);
    if (Accept("if")) return ParseIf(location);
    if (Accept("while")) {
      Tree condition = ParseExpression();
      const Tree suite = ParseSuite(condition);
      return Make(Form::kWhile, location, {}, {condition, suite});
    }
    return At("@") || At("def") || At("class") ? ParseDefinition() : nullptr;
  }

  // A suite of what `parse` pushes, one level further in.
  Tree Nested(const auto& parse) {
    const Location location = token_.location;
    const size_t first = pending_.size();
    if (++suite_depth_ > kMaxSuiteDepth) {
      Fail(location, kLimit, "the source exceeds the limit of ", kMaxStatementNesting,
           " nested statements");
    } else {
      parse();
    }
    --suite_depth_;
    return Finish(Form::kSuite, location, {}, first);
  }

  // Empty unless an indented suite comes next.
  Tree ParseIndented() {
    return Nested([&] {
      if (!Accept(Token::kIndent)) return;
      while (!At(Token::kEnd) && !Accept(Token::kDedent)) ParseStatement();
    });
  }

  // From the colon on. If the line has a mistake, a kBroken takes the place of `header`.
  Tree ParseSuite(Tree& header) {
    if (At(Token::kNewline)) {
      reporter_.Report(token_.location, kSyntax, "expected ':', not the end of the line");
    } else {
      Expect(":");
    }
    if (failed()) {
      header = Recover();
    } else if (!Accept(Token::kNewline)) {
      return Nested([&] { ParseSimpleLine(); });
    } else if (!At(Token::kIndent)) {
      reporter_.Report(token_.location, kIndentation, "expected an indented suite");
      return Nested([&] {
        while (!At(Token::kEnd) && !At(Token::kDedent) && !At("@") && !At("else") && !At("elif")) {
          ParseStatement();
        }
      });
    }
    return ParseIndented();
  }

  // Passes over any Python at all.
  Tree SkipSuite() {
    int depth = 0;
    while (!At(Token::kEnd)) {
      const Token::Kind kind = Advance().kind;
      depth += (kind == Token::kIndent) - (kind == Token::kDedent);
      if (depth == 0 && (kind == Token::kNewline || kind == Token::kDedent) &&
          !At(Token::kIndent)) {
        return Make(Form::kSuite, token_.location, {});
      }
    }
    FailExpecting("the end of the line");
    return Make(Form::kSuite, token_.location, {});
  }

  Tree ParseFor(Location location) {
    const Tree target = ParseExpressions(python::Precedence::kBitOr);
    Expect("in");
    Tree iterable = ParseExpressions();
    const Tree suite = ParseSuite(iterable);
    return Make(Form::kFor, location, {},
                {iterable->form == Form::kBroken ? nullptr : target, iterable, suite});
  }

  Tree ParseIf(Location location) {
    Tree condition = ParseExpression();
    const Tree then_suite =
        At(":") && IsMainGuard(*condition) ? SkipSuite() : ParseSuite(condition);
    Tree else_suite = nullptr;
    if (At("elif")) {
      else_suite = Nested([&] { pending_.push_back(ParseIf(Advance().location)); });
    } else if (Accept("else")) {
      else_suite = ParseSuite(condition);
    }
    return Make(Form::kIf, location, {}, {condition, then_suite, else_suite});
  }

  Tree ParseWith(Location location) {
    Tree item = ParseExpression();
    const Tree target = Accept("as") ? ParseExpression() : nullptr;
    const Tree suite =
        Accept(",") ? Nested([&] { pending_.push_back(ParseWith(location)); }) : ParseSuite(item);
    return Make(Form::kWith, location, {}, {item, target, suite});
  }

  Tree ParseDefinition() {
    const size_t first = pending_.size();
    while (Accept("@")) {
      const Tree decorator = ParseExpression();
      Expect(Token::kNewline, "the end of the line");
      pending_.push_back(failed() ? Recover() : decorator);
    }
    const Location location = token_.location;
    Tree decorators = Finish(Form::kTuple, location, {}, first);
    const bool is_class = Accept("class");
    if (!is_class && !Accept("def")) {
      if (!token_.text.empty()) {
        FailExpecting("'def' or 'class'");
        return RecoverLine();
      }
      reporter_.Report(location, kIndentation, "a decorator must be in line with its 'def'");
      return Make(Form::kBroken, location, {});
    }
    const std::string_view name = Expect(Token::kName, "a name").text;
    if (is_class) {
      if (Accept("(")) ParseItems(")", [&] { ParseExpression(); });
      const Tree suite = ParseSuite(decorators);
      return Make(Form::kClass, location, name, {decorators, suite});
    }
    const Tree symbols = Accept("[") ? ParseParameters("]") : Make(Form::kTuple, location, {});
    Expect("(");
    const Tree parameters = ParseParameters(")");
    const Tree result = Accept("->") ? ParseExpression() : nullptr;
    const bool was_in_function = std::exchange(in_function_, true);
    const Tree suite = ParseSuite(decorators);
    in_function_ = was_in_function;
    return Make(Form::kFunction, location, name, {decorators, symbols, parameters, result, suite});
  }

  Tree ParseParameters(std::string_view close) {
    const size_t first = pending_.size();
    ParseItems(close, [&] {
      // Kiln lets any argument be given by position or by name, so it has no use for these marks.
      const bool is_starred = Accept("*");
      if (is_starred ? At(",") : Accept("/")) return;
      const Token name = Expect(Token::kName, "a parameter's name");
      const Tree parameter = Make(
          Form::kParameter, name.location, name.text,
          {Accept(":") ? ParseExpression() : nullptr, Accept("=") ? ParseExpression() : nullptr});
      pending_.push_back(is_starred ? Make(Form::kStarred, name.location, name.text, {parameter})
                                    : parameter);
    });
    return Finish(Form::kTuple, token_.location, {}, first);
  }

  void ParseSimpleLine() {
    const size_t first = pending_.size();
    do {
      if (At("import") || At("from")) {
        ParseImport();
      } else if (!Accept("pass")) {
        pending_.push_back(ParseSimple());
      }
    } while (Accept(";") && !At(Token::kNewline));
    Expect(Token::kNewline, "the end of the line");
    if (!failed()) return;
    pending_.resize(first);
    pending_.push_back(RecoverLine());
  }

  // The line may have been meant as the header of a suite, which is then dropped with it.
  Tree RecoverLine() {
    const Tree broken = Recover();
    if (At(Token::kIndent)) ParseIndented();
    return broken;
  }

  Tree ParseSimple() {
    const Token start = token_;
    if (Accept("assert")) {
      return Make(Form::kAssert, start.location, {},
                  {ParseExpression(), Accept(",") ? ParseExpression() : nullptr});
    }
    if (Accept("break") || Accept("continue") || Accept("return")) {
      const bool has_value = !At(Token::kNewline) && !At(";");
      return Make(Form::kJump, start.location, start.text,
                  {has_value ? ParseExpressions() : nullptr});
    }
    const Tree target = ParseExpressions();
    if (At("=")) return ParseAssignment(start.location, target);
    if (Accept(":")) {
      return Make(Form::kAnnotated, start.location, {},
                  {target, ParseExpression(), Accept("=") ? ParseExpressions() : nullptr});
    }
    if (AtAugmentedAssignment()) {
      const std::string_view symbol = token_.text.substr(0, token_.text.size() - 1);
      Advance();
      return Make(Form::kAugmented, start.location, symbol, {target, ParseExpressions()});
    }
    return target;
  }

  bool AtAugmentedAssignment() const {
    if (!At(Token::kSymbol) || !token_.text.ends_with('=')) return false;
    return python::FindInfix(token_.text) == nullptr;
  }

  Tree ParseAssignment(Location location, Tree target) {
    const size_t first = pending_.size();
    pending_.push_back(target);
    while (At("=")) {
      if (in_function_ && pending_.size() > first + 1) {
        Fail(token_.location, kUnsupported, "in a function, assign to one target at a time");
      }
      Advance();
      pending_.push_back(ParseExpressions());
    }
    return Finish(Form::kAssign, location, {}, first);
  }

  Tree ParseName() {
    const Token name = Expect(Token::kName, "a name");
    return Make(Form::kName, name.location, name.text);
  }

  void PushDottedName() {
    do pending_.push_back(ParseName());
    while (Accept("."));
  }

  // Pushes one kImport for each name that the statement binds.
  void ParseImport() {
    const Location location = token_.location;
    if (Advance().text == "import") {
      do {
        const size_t first = pending_.size();
        PushDottedName();
        // `import a.b` binds a to itself, and `import a.b as c` binds c to a.b.
        if (!At("as")) pending_.resize(first + 1);
        FinishImport(location, first);
      } while (Accept(","));
      return;
    }
    const size_t path_start = pending_.size();
    PushDottedName();
    const Tree path = Finish(Form::kTuple, location, {}, path_start);
    if (path->children.size() > kMaxStatementNesting) {
      Fail(location, kLimit, "the import exceeds the limit of ", kMaxStatementNesting, " parts");
    }
    Expect("import");
    const bool is_bracketed = Accept("(");
    do {
      const size_t first = pending_.size();
      pending_.insert(pending_.end(), path->children.begin(), path->children.end());
      if (Accept("*")) return pending_.push_back(Finish(Form::kImport, location, "*", first));
      pending_.push_back(ParseName());
      FinishImport(location, first);
    } while (Accept(",") && !At(")"));
    if (is_bracketed) Expect(")");
  }

  void FinishImport(Location location, size_t first) {
    const std::string_view name = Accept("as") ? ParseName()->text : pending_.back()->text;
    pending_.push_back(Finish(Form::kImport, location, name, first));
  }

  uint32_t suite_depth_ = 0;
  bool in_function_ = false;
};

}  // namespace

const Syntax& ParseFile(std::string_view text, SyntaxArena& arena, Reporter& reporter) {
  return *Parser(text, std::nullopt, arena, reporter).ParseFile();
}

const Syntax& ParseQuoted(std::string_view text, Location location, SyntaxArena& arena,
                          Reporter& reporter) {
  return *Parser(text, location, arena, reporter).ParseQuoted();
}

}  // namespace kiln::script
