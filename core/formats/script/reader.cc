#include "core/formats/script/reader.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/formats/script/builders.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/functions.h"
#include "core/formats/script/parser.h"
#include "core/formats/script/statements.h"

namespace kiln::script {
namespace {

bool IsClassicSpelling(const Syntax& syntax) {
  if (syntax.form == Form::kImport) return syntax.children.back()->text == "tir";
  if (syntax.form == Form::kAttribute) return syntax.text == "block" || syntax.text == "block_attr";
  for (size_t i = 0; syntax.form == Form::kDict && i < syntax.children.size(); i += 2) {
    if (syntax[i].form == Form::kString && syntax[i].text.substr(1).starts_with("tir.")) {
      return true;
    }
  }
  return false;
}

Dialect DialectOf(std::string_view text, const SyntaxArena& arena) {
  // TVM prints its imports as comments, above the first decorator.
  const bool is_classic = absl::StrContains(text.substr(0, text.find('@')), "import tir as T") ||
                          std::ranges::any_of(arena.nodes, IsClassicSpelling);
  return is_classic ? Dialect::kClassic : Dialect::kCurrent;
}

// Whether this is `if __name__ == "__main__":`, which Python skips when it imports a file.
bool IsMainGuard(const Syntax& statement) {
  return statement.form == Form::kIf && statement.children[2] == nullptr &&
         statement[0].text == "==" && statement[0][0].text == "__name__";
}

// The statements that are outside functions.
class TopLevel {
 public:
  explicit TopLevel(Context& context) : context_(context) {}

  Module Build(const Syntax& file) && {
    AddAll(file);
    return Module::Make(context_.store, {.functions = std::move(functions_)});
  }

 private:
  void AddAll(const Syntax& suite) {
    for (const Syntax* statement : suite.children) {
      if (!context_.failed()) Add(*statement);
    }
  }

  void Add(const Syntax& statement) {
    if (statement.form == Form::kImport) {
      AddImport(statement);
    } else if (statement.form == Form::kFunction) {
      AddFunction(statement);
    } else if (statement.form == Form::kClass) {
      AddClass(statement);
    } else if (statement.form == Form::kAssign) {
      AddConstant(statement[0], Elaborate(context_, statement[1]));
    } else if (statement.form == Form::kAnnotated && statement.children[2] != nullptr) {
      AddConstant(statement[0], Elaborate(context_, statement[2]));
    } else if (!SaysNothing(statement) && !IsMainGuard(statement) &&
               (statement.form != Form::kCall || !Elaborate(context_, statement).Is<None>())) {
      context_.Fail(statement, "expected an import, a constant, a function or a module");
    }
  }

  void AddImport(const Syntax& import) {
    if (import[0].text == "tvm_tirx") {
      context_.Fail(import, "Kiln does not support the fork's dialect ('tvm_tirx')");
    } else if (FindMember(Namespace::kPackages, import[0].text) == nullptr) {
      context_.Fail(import, "cannot import '", import[0].text,
                    "': a script is not executed, and may import only from tvm and typing");
    }
    Meaning meaning = Namespace::kPackages;
    for (const Syntax* name : import.children) {
      const auto* space = std::get_if<Namespace>(&meaning);
      const Meaning* member = space != nullptr ? FindMember(*space, name->text) : nullptr;
      meaning = member != nullptr ? *member : Unsupported{"this import"};
    }
    context_.Define(import.text, meaning);
  }

  void AddConstant(const Syntax& target, const Operand& value) {
    if (target.form == Form::kTuple) {
      const std::span<const Operand> values = Unpack(context_, target, value);
      for (size_t i = 0; i < values.size(); ++i) AddConstant(target[i], values[i]);
    } else if (target.form != Form::kName) {
      context_.Fail(target, "outside a function, only a name can be assigned to");
    } else if (const auto* symbol = value.As<NewSymbol>()) {
      context_.Define(target.text,
                      Var::Make(context_.store, {.name = target.text, .type = symbol->type}));
    } else {
      context_.Define(target.text, value.meaning);
    }
  }

  template <typename Decorator>
  Decorator DecoratorOf(const Syntax& definition, std::string_view spelling) {
    if (definition[0].children.size() == 1) {
      const Operand decorator = Elaborate(context_, definition[0][0]);
      if (decorator.Is<Decorator>()) return *decorator.As<Decorator>();
    }
    context_.Fail(definition, "'", definition.text, "' must have the one decorator ", spelling);
    return {};
  }

  void AddFunction(const Syntax& definition) {
    const bool is_private = DecoratorOf<FunctionDecorator>(definition, "@T.prim_func").is_private;
    functions_.push_back(ElaborateFunction(context_, definition, is_private));
    if (!in_class_ && context_.Find(definition.text) == nullptr) DefineAsCallee(definition);
  }

  void AddClass(const Syntax& definition) {
    DecoratorOf<ModuleDecorator>(definition, "@I.ir_module");
    DefineAsCallee(definition);
    const Scope scope(context_);
    const bool outer = std::exchange(in_class_, true);
    AddAll(definition[1]);
    in_class_ = outer;
  }

  void DefineAsCallee(const Syntax& definition) {
    context_.Define(definition.text, Unsupported{"calls between functions"});
  }

  Context& context_;
  Nodes functions_;
  bool in_class_ = false;
};

}  // namespace

ReadResult ReadModule(Store& store, std::string_view text) {
  Reporter reporter(text);
  if (const size_t end = std::min(ValidPrefix(text).size(), text.find('\0')); end < text.size()) {
    reporter.Report(LocateOffset(text, end), "the source is not UTF-8 text: it has ",
                    text[end] == '\0' ? "a NUL byte" : "an invalid byte");
  }
  SyntaxArena arena;
  const Syntax& file = ParseFile(text, arena, reporter);
  if (!reporter.failed()) {
    Context context(store, arena, reporter, DialectOf(text, arena));
    const Module module = TopLevel(context).Build(file);
    if (!reporter.failed()) return {.module = module};
  }
  return {.diagnostics = std::move(reporter).Take()};
}

}  // namespace kiln::script
