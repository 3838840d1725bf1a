#include "core/formats/script/parser.h"

#include "core/formats/script/expression_parser.h"
#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

// A class and a function are suites too, and do not count against the limit.
constexpr uint32_t kMaxSuiteDepth = kMaxStatementNesting + 2;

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
    return expression;
  }

 private:
  // Pushes the statements of one line, or one statement with its suites.
  void ParseStatement() {
    if (At(Token::kIndent)) {
      Fail(token_.location, "unexpected indentation");
    } else if (const Tree compound = ParseCompound()) {
      pending_.push_back(compound);
    } else {
      ParseSimpleLine();
    }
  }

  Tree ParseCompound() {
    const Location location = token_.location;
    if (Accept("for")) {
      const Tree target = ParseExpressions(python::Precedence::kBitOr);
      Expect("in");
      return Make(Form::kFor, location, {}, {target, ParseExpressions(), ParseSuite()});
    }
    if (Accept("with")) return ParseWith(location);
    if (Accept("if")) return ParseIf(location);
    if (Accept("while")) return Make(Form::kWhile, location, {}, {ParseExpression(), ParseSuite()});
    return At("@") || At("def") || At("class") ? ParseDefinition() : nullptr;
  }

  // A suite of what `parse` pushes, one level further in.
  Tree Nested(const auto& parse) {
    const Location location = token_.location;
    const size_t first = pending_.size();
    if (++suite_depth_ > kMaxSuiteDepth) {
      Fail(location, "the source exceeds the limit of ", kMaxStatementNesting,
           " nested statements");
    }
    parse();
    --suite_depth_;
    return Finish(Form::kSuite, location, {}, first);
  }

  Tree ParseSuite() {
    Expect(":");
    return Nested([&] {
      if (!Accept(Token::kNewline)) return ParseSimpleLine();
      Expect(Token::kIndent, "an indented suite");
      while (!At(Token::kEnd) && !Accept(Token::kDedent)) ParseStatement();
    });
  }

  Tree ParseIf(Location location) {
    const Tree condition = ParseExpression();
    const Tree then_suite = ParseSuite();
    Tree else_suite = nullptr;
    if (At("elif")) {
      else_suite = Nested([&] { pending_.push_back(ParseIf(Advance().location)); });
    } else if (Accept("else")) {
      else_suite = ParseSuite();
    }
    return Make(Form::kIf, location, {}, {condition, then_suite, else_suite});
  }

  Tree ParseWith(Location location) {
    const Tree item = ParseExpression();
    const Tree target = Accept("as") ? ParseExpression() : nullptr;
    const Tree suite =
        Accept(",") ? Nested([&] { pending_.push_back(ParseWith(location)); }) : ParseSuite();
    return Make(Form::kWith, location, {}, {item, target, suite});
  }

  Tree ParseDefinition() {
    const size_t first = pending_.size();
    while (Accept("@")) {
      pending_.push_back(ParseExpression());
      Expect(Token::kNewline, "the end of the line");
    }
    const Location location = token_.location;
    const Tree decorators = Finish(Form::kTuple, location, {}, first);
    const bool is_class = Accept("class");
    if (!is_class) Expect("def");
    const std::string_view name = Expect(Token::kName, "a name").text;
    if (is_class) {
      if (Accept("(")) ParseItems(")", [&] { ParseExpression(); });
      return Make(Form::kClass, location, name, {decorators, ParseSuite()});
    }
    const Tree symbols = Accept("[") ? ParseParameters("]") : Make(Form::kTuple, location, {});
    Expect("(");
    const Tree parameters = ParseParameters(")");
    if (Accept("->")) ParseExpression();
    return Make(Form::kFunction, location, name, {decorators, symbols, parameters, ParseSuite()});
  }

  Tree ParseParameters(std::string_view close) {
    const size_t first = pending_.size();
    ParseItems(close, [&] {
      const Token name = Expect(Token::kName, "a parameter's name");
      const Tree annotation = Accept(":") ? ParseExpression() : nullptr;
      if (At("=")) Fail(token_.location, "default values of parameters are not supported");
      pending_.push_back(Make(Form::kParameter, name.location, name.text, {annotation}));
    });
    return Finish(Form::kTuple, token_.location, {}, first);
  }

  void ParseSimpleLine() {
    do {
      if (At("import") || At("from")) {
        ParseImport();
      } else if (!Accept("pass")) {
        pending_.push_back(ParseSimple());
      }
    } while (Accept(";") && !At(Token::kNewline));
    Expect(Token::kNewline, "the end of the line");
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
    if (Accept("=")) return Make(Form::kAssign, start.location, {}, {target, ParseExpressions()});
    if (Accept(":")) {
      return Make(Form::kAnnotated, start.location, {},
                  {target, ParseExpression(), Accept("=") ? ParseExpressions() : nullptr});
    }
    if (At(Token::kSymbol) && token_.text.ends_with('=')) {
      const std::string_view symbol = token_.text.substr(0, token_.text.size() - 1);
      Advance();
      return Make(Form::kAugmented, start.location, symbol, {target, ParseExpressions()});
    }
    return target;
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
    if (path->children.size() > kMaxStatementNesting) Fail(location, "the import is too deep");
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
