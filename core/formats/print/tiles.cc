#include "core/formats/print/tiles.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/common/python.h"
#include "core/formats/common/tile_draft.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

// Whether the reader would take `key=` for a hint.
bool SuitsKeyword(std::string_view key, std::span<const Parameter> parameters) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto is_named = [&](const Parameter& p) { return p.name == key || p.alias == key; };
  return !key.empty() && !absl::ascii_isdigit(key[0]) && std::ranges::all_of(key, is_plain) &&
         !python::IsKeyword(key) && key != "scope" && key != "hints" &&
         std::ranges::none_of(parameters, is_named);
}

bool IsDefault(TileCall call, Node operand, const Parameter& parameter) {
  if (parameter.omitted.empty()) return false;
  if (parameter.takes == Takes::kAxes) {
    const auto rank = std::ssize(Region(call.operands()[ReducedOperand(call.op())]).ranges());
    return operand.children().size() == 1 && ConstantInt(operand.children()[0]) == rank - 1;
  }
  if (parameter.name == "src") {
    const Region src = operand, dst = call.operands()[0];
    return src.buffer() == dst.buffer() &&
           std::ranges::equal(src.ranges(), dst.ranges(), [](Node a, Node b) {
             return std::ranges::equal(a.children(), b.children());
           });
  }
  // Beside a float64, a number that is left out would be one too.
  const bool has_doubles = std::ranges::any_of(call.operands(), HoldsDoubles);
  if (has_doubles && parameter.takes == Takes::kNumber) return false;
  return operand.Is<Tuple>() || operand == DefaultOf(call.store(), parameter).Alone();
}

class TilePrinter {
 public:
  explicit TilePrinter(Naming& names) : names_(names) {}

  std::string PrintCall(TileCall call) {
    const std::span<const Parameter> parameters = Info(call.op()).signature.parameters();
    const Node pipeline = OperandOf(call, "pipeline");
    for (size_t i = pipeline ? 1 : 0; i < parameters.size(); ++i) {
      const Node operand = call.operands()[i];
      if (IsDefault(call, operand, parameters[i])) continue;
      const bool is_named = !parameters[i].omitted.empty() && parameters[i].name != "src";
      Add(is_named ? parameters[i].name : "", parameters[i].takes == Takes::kFormula
                                                  ? Lambda(operand, call.operands()[0])
                                                  : Text(operand));
    }
    AddHints(call.hints(), parameters);
    const std::string_view scope =
        call.scope() == TileScope::kThread ? "tile" : NameOf(call.scope());
    return Finish(pipeline ? Text(pipeline) : absl::StrCat("T.", scope), PrimitiveName(call.op()));
  }

  std::string PrintCompose(Compose compose) {
    AddHints(compose.hints(), {});
    return Finish("T.tile", "compose_op");
  }

  std::string PrintPipeline(Node declaration) {
    const Pipeline::Fields fields = PipelineFields(declaration);
    Add("", Quote(NameOf(fields.thread_scope)));
    if (fields.depth != 0) Add("depth", absl::StrCat(fields.depth));
    if (fields.separate_pc) Add("separate_pc", "True");
    if (!fields.name_hint.empty()) Add("name_hint", Quote(fields.name_hint));
    AddDict("workspace", fields.workspace);
    AddDict("schedule_config", fields.schedule_config);
    return Finish("T.tile", declaration.Is<Pipeline>() ? "alloc_pipeline" : "alloc_copy_pipeline");
  }

 private:
  std::string Text(Node node) {
    if (node.Is<Constant>() && node.type() == Type::kBool) {
      return Constant(node).bits() != 0 ? "True" : "False";
    }
    if (node.Is<Storage>() || (node.Is<Region>() && IsWhole(node))) node = node.children()[0];
    return PrintExpression(node, names_);
  }

  std::string Lambda(Expr formula, Region dst) {
    const NameScope scope(names_.locals);
    const size_t rank = dst.ranges().size();
    NodeMap<Node> variables;
    std::vector<std::string> parameters;
    for (const Expr index : FormulaIndices(dst, rank).value_or(Nodes())) {
      constexpr std::string_view kLetters = "ijkl";
      variables[index] = MakeVar(
          dst.store(), kLetters.substr(parameters.size() % kLetters.size(), 1), index.type());
      parameters.push_back(names_.locals.Bind(variables[index]));
    }
    return absl::StrCat("lambda", rank == 0 ? "" : " ", absl::StrJoin(parameters, ", "), ": ",
                        Text(Substitute(formula, variables)));
  }

  void Add(std::string_view keyword, std::string_view text) {
    arguments_.push_back(absl::StrCat(keyword, keyword.empty() ? "" : "=", text));
  }

  std::string Dict(std::span<const Node> annotations) {
    const auto append = [&](std::string* out, Annotation entry) {
      absl::StrAppend(out, Quote(entry.key()), ": ", Text(entry.value()));
    };
    return absl::StrCat("{", absl::StrJoin(annotations, ", ", append), "}");
  }

  void AddDict(std::string_view keyword, std::span<const Node> annotations) {
    if (!annotations.empty()) Add(keyword, Dict(annotations));
  }

  void AddHints(std::span<const Node> hints, std::span<const Parameter> parameters) {
    Nodes others;
    for (const Annotation hint : hints) {
      if (!SuitsKeyword(hint.key(), parameters)) {
        others.push_back(hint);
        continue;
      }
      const std::span<const Node> items = hint.value().children();
      const bool is_dict = !items.empty() && items[0].Is<Annotation>();
      Add(hint.key(), is_dict ? Dict(items) : Text(hint.value()));
    }
    AddDict("hints", others);
  }

  std::string Finish(std::string_view object, std::string_view method) const {
    return absl::StrCat(object, ".", method, "(", absl::StrJoin(arguments_, ", "), ")");
  }

  Naming& names_;
  std::vector<std::string> arguments_;
};

}  // namespace

std::string PrintTileNode(Node node, Naming& names) {
  TilePrinter printer(names);
  if (node.Is<TileCall>()) return printer.PrintCall(node);
  return node.Is<Compose>() ? printer.PrintCompose(node) : printer.PrintPipeline(node);
}

}  // namespace kiln
