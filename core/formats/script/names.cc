#include "core/formats/script/names.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/formats/common/spellings.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/builders/layouts.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/graph_values.h"
#include "core/formats/script/members.h"
#include "core/formats/script/syntax/parser.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

constexpr std::string_view kBufferAttributes = "shape strides elem_offset data dtype layout";
constexpr std::string_view kSideEffects[] = {"print", "open", "input", "exec", "eval", "exit"};
constexpr std::string_view kLibraries[] = {"math", "np", "numpy", "torch"};
constexpr std::string_view kNotExecuted =
    ": a script is not executed, so put what runs it under 'if __name__ == \"__main__\":'";

// It sees Python's own names and no others.
Meaning EvaluateGiven(Context& context, const Syntax& use, GivenConstant& constant) {
  if (constant.value) return *constant.value;
  const Reporter::Trail step = {"constant", use.text, use.location.line, nullptr};
  const Override trail(context.reporter.trail, &step);
  const Override place(context.place, {.function = context.place.function});
  const Scope scope(context.scopes, {.globals = 0});
  if (ValidPrefix(constant.text) != constant.text || absl::StrContains(constant.text, '\0')) {
    return *(constant.value = context.Fail(use, kEncoding, "the value is not UTF-8 text"));
  }
  const Syntax& syntax = ParseQuoted(constant.text, use.location, context.arena, context.reporter);
  // A shell takes the quotes off `-D DTYPE="float16"`.
  const bool is_word = syntax.form == Form::kName;
  return *(constant.value = is_word ? syntax.text : Elaborate(context, syntax).meaning);
}

// What a name has been found to mean, if it may be used.
Meaning Use(Context& context, const Syntax& at, const Meaning& meaning) {
  if (const Node* node = std::get_if<Node>(&meaning)) {
    if (context.IsFreeSymbol(*node)) context.place.function->free_symbols.emplace(*node, &at);
  } else if (const auto* constant = std::get_if<GivenConstant*>(&meaning)) {
    return EvaluateGiven(context, at, **constant);
  } else if (const auto* unsupported = std::get_if<Unsupported>(&meaning)) {
    return context.Fail(at, kUnsupported, "Kiln does not support ", unsupported->what, " ('",
                        at.text, "')");
  }
  return meaning;
}

// Siblings, and what the file defines further down. Only a macro sees a later constant.
const Meaning* FindAhead(const Context& context, std::string_view name) {
  for (const Syntax* owner : {context.scopes.owner(), static_cast<const Syntax*>(nullptr)}) {
    const Meaning* meaning = context.scopes.FindMember(owner, name);
    if (meaning == nullptr) continue;
    const Operand found = {*meaning};
    if (found.Is<Definition*>() || found.Is<const Macro*>() || found.Is<Class>() ||
        found.Is<Poison>() || context.place.expansion != nullptr) {
      return meaning;
    }
  }
  return nullptr;
}

// For what another language has taught people to write, and no near spelling would lead from.
std::string_view AdviceOnHabit(std::string_view name) {
  if (name == "range") return "; did you mean plain 'range'?";
  return name.ends_with("syncthreads") ? "; did you mean 'T.cuda.cta_sync'?" : "";
}

// What follows "'name' is not defined".
std::string AdviceOn(const Context& context, std::string_view name) {
  const Place& place = context.place;
  if (absl::c_linear_search(kSideEffects, name)) {
    return std::string(place.suite == nullptr
                           ? kNotExecuted
                           : ": a kernel is not Python; to see a value, store it in a buffer");
  }
  if (absl::c_linear_search(kLibraries, name)) {
    return ": a script is not executed, so use T's types and operators, such as T.Buffer and T.exp";
  }
  if (!AdviceOnHabit(name).empty()) return std::string(AdviceOnHabit(name));
  if (name.size() > 2 && FindMember(Namespace::kT, name)) {
    return absl::StrCat("; did you mean 'T.", name, "'?");
  }
  Suggestion suggestion(name);
  const auto consider = [&](std::string_view known) { suggestion.Consider(known); };
  context.scopes.ForEachVisible(consider);
  if (name.size() > 2) ForEachMember(Namespace::kPython, consider);
  const bool in_signature = !context.callers.empty() && place.suite == nullptr &&
                            place.program == nullptr && context.reporter.trail == nullptr;
  if (!in_signature || !suggestion.Text().empty()) return suggestion.Text();
  return absl::StrCat(": give it as a constant, or write \"", name, "\" for a size that may vary");
}

void ExplainUndefined(Context& context, const Syntax& name) {
  if (context.place.expansion != nullptr && context.scopes.IsOnStack(name.text)) {
    context.Fail(name, kOutOfScope, "a macro cannot see its caller's '", name.text,
                 "': pass it as an argument, or use @T.macro(hygienic=False)");
  } else if (const uint32_t line = context.scopes.LastDefinitionOf(name.text)) {
    context.Fail(name, kOutOfScope, "'", name.text, "' is out of scope: it is declared on line ",
                 line, ", and lives to the end of that suite");
  } else if (name.text == "metadata") {
    context.Fail(name, kUndefinedName,
                 "'metadata' is not defined, so the script lacks its constants: print the module "
                 "with mod.script(show_meta=True), or save it with tvm.ir.save_json(mod)");
  } else {
    context.Fail(name, kUndefinedName, "'", name.text, "' is not defined",
                 AdviceOn(context, name.text));
  }
}

// The name in T of something that other names may extend with a dot, or "".
std::string_view PathOf(const Operand& object) {
  if (object.Is<Prefix>()) return object.As<Prefix>()->path;
  if (object.Is<Op>()) return Info(*object.As<Op>()).name;
  return object.Is<const Builder*>() ? (*object.As<const Builder*>())->name : "";
}

std::optional<Meaning> FindAttribute(Context& context, const Syntax& attribute,
                                     const Operand& object) {
  const std::string_view name = attribute.text;
  if (const Namespace* space = object.As<Namespace>()) {
    const std::optional<Meaning> member = FindMember(*space, name);
    return member || *space != Namespace::kR ? member : ExtendGraphName(context, attribute, "");
  }
  if (object.Is<GraphModule>())
    return ExtendGraphName(context, attribute, object.As<GraphModule>()->name);
  if (object.Is<Tensor>()) return AttributeOfTensor(context, attribute, *object.As<Tensor>());
  if (const std::string_view path = PathOf(object); !path.empty()) {
    const std::optional<Meaning> member = FindMember(Namespace::kT, absl::StrCat(path, ".", name));
    return member || path != Info(Op::kPtx).name ? member
                                                 : ExtendInstruction(context, attribute, "");
  }
  if (object.Is<Instruction>())
    return ExtendInstruction(context, attribute, object.As<Instruction>()->name);
  if (const auto* pool = object.As<Pool*>()) {
    if (name == "ptr") return (*pool)->start;
    if (name == "offset" || name == "max_offset")
      return WideInt{name == "offset" ? (*pool)->position : (*pool)->end};
  }
  if (const Class* owner = object.As<Class>()) {
    const Meaning* member = context.scopes.FindMember(owner->definition, name);
    return member != nullptr ? std::optional(*member) : std::nullopt;
  }
  if (const Buffer buffer = object.NodeOf<Buffer>()) {
    if (name == "shape") return ToTuple(context, attribute, buffer.shape());
    if (name == "strides") return ToTuple(context, attribute, buffer.strides());
    if (name == "elem_offset") return buffer.offset() ? Meaning(buffer.offset()) : WideInt{0};
    if (name == "layout") return FromLayout(context, attribute, tiles::LayoutOf(buffer));
    if (name == "data") return MakeStorage(buffer);
  }
  if ((name == "source" || name == "buffer") &&
      (object.NodeOf<Load>() || object.NodeOf<Region>())) {
    return object.As<Node>()->children()[0];
  }
  // TVM takes the name of a buffer of one element for that element.
  if (name == "source" && AsValue(object).NodeOf<Load>()) return object.meaning;
  Type type;
  if (object.Is<Type>()) type = *object.As<Type>();
  if (object.Is<NewSymbol>()) type = object.As<NewSymbol>()->type;
  if (object.Is<Node>()) type = object.As<Node>()->type();
  if (type != Type::kVoid && name == "dtype") return context.MakeText(attribute, Name(type));
  if (type != Type::kVoid && name == "ty" && !object.NodeOf<Buffer>()) return type;
  // TVM 0.27 keeps a buffer's shape and dtype in its type.
  if (name == "ty" && object.NodeOf<Buffer>()) return object.meaning;
  const std::optional<Meaning> method = FindMember(Namespace::kMethod, name);
  return object.Is<Node>() && method && std::holds_alternative<Unsupported>(*method) ? method
                                                                                     : std::nullopt;
}

void ExplainUnknown(Context& context, const Syntax& attribute, const Operand& object) {
  Suggestion suggestion(attribute.text);
  const auto consider = [&](std::string_view known) { suggestion.Consider(known); };
  const Namespace* space = object.As<Namespace>();
  if (context.place.suite == nullptr && context.place.program == nullptr &&
      (object.Is<Definition*>() || object.Is<Class>() ||
       (space != nullptr && *space == Namespace::kTvm))) {
    context.Fail(attribute, kUnknownAttribute, "'", attribute[0].text, ".", attribute.text,
                 "' is not defined", kNotExecuted);
    return;
  }
  if (space != nullptr || object.Is<Class>() || object.Is<Prefix>()) {
    if (object.Is<Class>()) {
      context.scopes.ForEachMember(object.As<Class>()->definition, consider);
    } else if (const Prefix* prefix = object.As<Prefix>()) {
      ForEachMember(Namespace::kT, [&](std::string_view known) {
        if (absl::ConsumePrefix(&known, prefix->path) && absl::ConsumePrefix(&known, "."))
          consider(known);
      });
    } else {
      ForEachMember(*space, consider);
    }
    const std::string habit(AdviceOnHabit(attribute.text));
    context.Fail(attribute, kUnknownAttribute, "'", attribute[0].text, ".", attribute.text,
                 "' is not defined", habit.empty() ? suggestion.Text() : habit);
    return;
  }
  if (object.Is<Node>()) {
    const std::string_view fields = object.NodeOf<Buffer>() ? kBufferAttributes : "dtype";
    for (const std::string_view known : absl::StrSplit(fields, ' ')) consider(known);
  }
  if (const std::optional<Namespace> methods = MethodsOf(object)) ForEachMember(*methods, consider);
  context.Fail(attribute, kUnknownAttribute, Describe(object), " has no attribute '",
               attribute.text, "'", suggestion.Text());
}

}  // namespace

Meaning ElaborateName(Context& context, const Syntax& name) {
  const Meaning* meaning = context.scopes.Find(name.text);
  const bool is_quoted = context.place.in_quoted_size;
  if (meaning != nullptr && !(is_quoted && std::holds_alternative<Definition*>(*meaning))) {
    return Use(context, name, *meaning);
  }
  const std::optional<Meaning> builtin = FindMember(Namespace::kPython, name.text);
  if (builtin && (!is_quoted || std::holds_alternative<Namespace>(*builtin))) {
    return Use(context, name, *builtin);
  }
  if (is_quoted) {
    const Meaning symbol = context.MakeSymbol(name.text, context.place.quoted_type);
    context.scopes.Define(name, symbol);
    return Use(context, name, symbol);
  }
  if (const Meaning* later = FindAhead(context, name.text)) return Use(context, name, *later);
  if (context.Wants(name)) ExplainUndefined(context, name);
  // Once is enough for a suite.
  context.scopes.Define(name.text, context.scopes.LastDefinitionOf(name.text), Poison());
  return Poison();
}

Meaning AttributeOf(Context& context, const Syntax& attribute, const Operand& object) {
  if (const std::optional<Meaning> found = FindAttribute(context, attribute, object)) {
    return Use(context, attribute, *found);
  }
  if (context.Wants(attribute)) ExplainUnknown(context, attribute, object);
  return Poison();
}

void Import(Context& context, const Syntax& import) {
  std::optional<Meaning> meaning = Namespace::kPackages;
  for (const Syntax* name : import.children) {
    const Namespace* space = meaning ? std::get_if<Namespace>(&*meaning) : nullptr;
    meaning = space != nullptr ? FindMember(*space, name->text) : std::nullopt;
  }
  if (!FindMember(Namespace::kPackages, import[0].text)) {
    meaning = context.Fail(
        import, kBadImport, "cannot import '", import[0].text,
        "': a script is not executed, and may import only from tvm and typing",
        import[0].text == "kiln" ? ". A file that uses @kiln.jit is for Python to run" : "");
  }
  // Not T's members, which would hide Python's own min, max and the like.
  const Namespace* from = meaning ? std::get_if<Namespace>(&*meaning) : nullptr;
  if (import.text == "*" && from != nullptr && *from != Namespace::kT) {
    ForEachMember(*from, [&](std::string_view name) {
      context.scopes.Define(name, import.location.line, *FindMember(*from, name));
    });
  }
  // What has a meaning without its import, such as Tx, keeps it.
  if (meaning || !FindMember(Namespace::kPython, import.text)) {
    context.scopes.Define(import, meaning.value_or(Unsupported{"this import"}));
  }
}

Meaning ElaborateBroken(Context& context, const Syntax& broken) {
  for (const Syntax* name : broken.children) {
    if (context.scopes.Find(name->text) == nullptr && !FindMember(Namespace::kPython, name->text)) {
      context.scopes.Define(name->text, 0, Poison());
    }
  }
  return context.FailSilently();
}

}  // namespace kiln::script
