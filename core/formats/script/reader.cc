#include "core/formats/script/reader.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/formats/script/functions.h"
#include "core/formats/script/names.h"
#include "core/formats/script/statements.h"
#include "core/formats/script/syntax/parser.h"

namespace kiln::script {
namespace {

// ---- Dialects

size_t CountOf(std::string_view words, std::string_view text) {
  size_t count = 0;
  for (size_t i = text.find(words); i != std::string_view::npos; i = text.find(words, i + 1))
    ++count;
  return count;
}

// In code or in a comment, which is how TVM prints its imports. Not in a string.
bool Says(std::string_view words, std::string_view text, const SyntaxArena& arena) {
  size_t count = CountOf(words, text);
  for (auto node = arena.nodes.begin(); count > 0 && node != arena.nodes.end(); ++node) {
    if (node->form == Form::kString) count -= std::min(count, CountOf(words, node->text));
  }
  return count > 0;
}

bool IsMemberOfT(const Syntax& syntax) {
  return syntax.form == Form::kAttribute && syntax[0].text == "T";
}

bool IsForkSpelling(const Syntax& syntax) {
  return IsMemberOfT(syntax) && (syntax.text == "function" || syntax.text == "Tensor");
}

// `defined` are the source's own functions: `cls.block` may be one.
bool IsClassicSpelling(const Syntax& syntax, const absl::flat_hash_set<std::string_view>& defined) {
  if (syntax.form == Form::kImport) return syntax.children.back()->text == "tir";
  if (IsMemberOfT(syntax) || (syntax.form == Form::kAttribute && !defined.contains(syntax.text))) {
    return syntax.text == "block" || syntax.text == "block_attr" || syntax.text == "allocate";
  }
  for (size_t i = 0; syntax.form == Form::kDict && i < syntax.children.size(); i += 2) {
    if (syntax[i].form == Form::kString && syntax[i].text.substr(1).starts_with("tir.")) {
      return true;
    }
  }
  return false;
}

Dialect DialectOf(std::string_view text, const SyntaxArena& arena) {
  absl::flat_hash_set<std::string_view> defined;
  for (const Syntax& syntax : arena.nodes) {
    if (syntax.form == Form::kFunction) defined.insert(syntax.text);
  }
  bool is_classic = false;
  for (const Syntax& syntax : arena.nodes) {
    if (IsForkSpelling(syntax)) return Dialect::kFork;
    is_classic = is_classic || IsClassicSpelling(syntax, defined);
  }
  if (Says("tvm_tirx", text, arena)) return Dialect::kFork;
  return is_classic || Says("import tir as T", text, arena) ? Dialect::kClassic : Dialect::kCurrent;
}

// ---- The file

Module ReadFunctions(Context& context) {
  absl::flat_hash_map<std::string_view, uint32_t> lines;
  Nodes functions;
  for (Definition* definition : context.definitions) {
    const Syntax& syntax = *definition->syntax;
    const Attempt attempt(context, syntax, Attempt::kStatement);
    const Function function = ReadFunction(context, *definition);
    if (context.stopped()) return {};
    if (const auto [first, is_new] = lines.emplace(syntax.text, syntax.location.line); !is_new) {
      context.Fail(syntax, kRedefinition, "two functions are named '", syntax.text,
                   "': the first is on line ", first->second);
    } else if (function) {
      functions.push_back(function);
    }
  }
  return context.stopped() ? Module()
                           : Module::Make(context.store, {.functions = std::move(functions)});
}

}  // namespace

Module ReadModule(Store& store, std::string_view text, const ReadOptions& options,
                  Reporter& reporter) {
  if (const size_t end = std::min(ValidPrefix(text).size(), text.find('\0')); end < text.size()) {
    // The tag of a ModelProto's first field.
    const bool is_onnx = text.starts_with('\x08');
    reporter.Report(
        LocateOffset(text, end), kEncoding,
        absl::StrCat(
            "the source is not UTF-8 text: it has ",
            text[end] == '\0' ? "a NUL byte" : "an invalid byte",
            is_onnx ? ". If it is an ONNX model, import it with TVM for kiln.tvm.compile" : ""));
    return {};
  }
  SyntaxArena arena;
  const Syntax& file = ParseFile(text, arena, reporter);
  if (reporter.stopped()) return {};

  Context context(store, arena, reporter,
                  options.dialect ? *options.dialect : DialectOf(text, arena));
  FunctionDraft outside;
  context.place.function = &outside;
  std::deque<GivenConstant> constants;
  for (const auto& [name, value] : options.constants) {
    context.scopes.Define(name, 0, &constants.emplace_back(GivenConstant{value}));
  }
  AddStatements(context, file.children);
  return ReadFunctions(context);
}

}  // namespace kiln::script
