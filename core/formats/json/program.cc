#include "core/formats/json/program.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "core/formats/common/diagnostics.h"
#include "core/formats/graph/draft.h"
#include "core/formats/graph/refusals.h"
#include "core/formats/json/meshes.h"
#include "core/formats/json/tensors.h"

namespace kiln::json {
namespace {

struct GraphOperator {
  std::string_view name;
  // At least.
  size_t arguments;
};

constexpr GraphOperator kOperators[] = {{"call_tir", 2},
                                        {"call_tir_inplace", 2},
                                        {"call_tir_with_grad", 2},
                                        {"call_pure_packed", 1},
                                        {"call_dps_packed", 2},
                                        {"call_inplace_packed", 1},
                                        {"reshape", 2},
                                        {"shape_of", 1},
                                        {"tensor_to_shape", 1},
                                        {"dist.annotate_sharding", 1},
                                        {"dist.redistribute", 1},
                                        {"dist.redistribute_replica_to_shard", 1}};

std::optional<Object> FindAttribute(Object function, std::string_view key) {
  const Object attributes = function["attrs"];
  if (attributes.IsNone()) return std::nullopt;
  for (const auto& [name, value] : attributes["__dict__"].Entries()) {
    if (name.AsText() == key) return value;
  }
  return std::nullopt;
}

// TVM 0.25 has all of Relax's nodes in "relax.expr", and calls a type its StructInfo.
std::string_view KindOf(Object object) { return absl::StripPrefix(object.kind(), "expr."); }
std::string_view FormOf(Object type) {
  return absl::StripSuffix(absl::StripSuffix(type.kind(), "Type"), "StructInfo");
}
Object Renamed(Object object, std::string_view key, std::string_view old_key) {
  return object[object.Has(old_key) ? old_key : key];
}
Object TypeOfVariable(Object variable) { return Renamed(variable, "ty", "struct_info_"); }
std::string_view NameOfVariable(Object variable) {
  return (variable.Has("vid") ? variable["vid"]["name_hint"] : variable["name"]).AsText();
}

bool IsVariable(Object object) {
  return KindOf(object) == "Var" || KindOf(object) == "DataflowVar";
}

// One reading of one graph function. It gives the draft's values, which are null after a mistake.
class GraphReader : ExpressionReader {
 public:
  GraphReader(ModuleContext& module, ProgramDraft& draft, Object function, std::string_view name,
              const GraphReader* caller = nullptr)
      : ExpressionReader(module),
        module_(module),
        draft_(draft),
        function_(function),
        name_(name),
        caller_(caller) {}

  Function ReadEntry() {
    const Node result = Read({});
    binding_ = {};
    return Checked(function_, draft_.Finish(name_, result, 0));
  }

 private:
  // Takes the resolved arguments of a call, or else null.
  Node Read(Tuple arguments) {
    const Scope scope(*this, function_);
    const std::vector<Object> variables = function_["params"].Items();
    std::vector<GraphParameter> parameters;
    for (const Object variable : variables) parameters.push_back(ReadParameter(variable));
    if (!function_.ok()) return {};
    const Tuple values = Checked(
        function_, arguments ? draft_.Pass(parameters, arguments) : draft_.Declare(parameters));
    for (size_t i = 0; values && i < variables.size(); ++i) {
      binding_ = NameOfVariable(variables[i]);
      Name(variables[i],
           Checked(variables[i], draft_.Distribute(values.items()[i], parameters[i].type)));
    }
    binding_ = {};
    const Object body = function_["body"];
    const Node result = draft_.Resolve(ReadValue(body));
    const GraphType type = ReadDistributions(Renamed(function_, "ret_ty", "ret_struct_info"));
    return Checked(body, draft_.Distribute(result, type));
  }

  Node Checked(Object object, Node value) {
    if (const std::optional<Violation> mistake = draft_.TakeMistake()) {
      Refuse(object, mistake->code, mistake->message);
    }
    return object.ok() ? value : Node();
  }

  Node Refuse(Object object, ErrorCode code, std::string_view message) const {
    object.Refuse(code, "in function '", name_, binding_.empty() ? "" : "', at '", binding_,
                  "': ", message);
    return {};
  }

  // ---- Types

  // The types of later parameters may cite a scalar or a shape.
  GraphParameter ReadParameter(Object variable) {
    if (!IsVariable(variable)) RefuseNode(variable, "a variable");
    GraphType type = ReadGraphType(TypeOfVariable(variable));
    if (TypeOfVariable(variable).kind() == "PrimType") type.sizes = {ReadExpr(variable)};
    if (type.form == GraphType::kShape && type.sizes) {
      type.NameSizes(module_.store);
      Name(variable, Tuple::Make(module_.store, {.items = *type.sizes}));
    }
    return {std::string(NameOfVariable(variable)), std::move(type)};
  }

  std::optional<Nodes> ReadRank(Object type) {
    const int64_t rank = type.Integer("ndim");
    if (std::cmp_greater(rank, kMaxRank)) {
      Refuse(type, ErrorCode::kLimit,
             absl::StrCat("ndim exceeds the limit of ", kMaxRank, " dimensions"));
    }
    return rank >= 0 && type.ok() ? std::optional(Nodes(rank)) : std::nullopt;
  }

  std::optional<Nodes> ReadShape(Object shape) {
    const Node sizes = ReadValue(shape);
    if (sizes.Is<Tuple>() && std::ranges::all_of(sizes.children(), &Node::Is<AnyExpr>)) {
      return Tuple(sizes).fields().items;
    }
    RefuseNode(shape, "a shape");
    return std::nullopt;
  }

  GraphType ReadGraphType(Object type) {
    const Scope scope(*this, type);
    const std::string_view form = FormOf(type);
    // A StructInfo holds its dtype itself.
    const bool is_old = type.kind().ends_with("StructInfo");
    if (form == "Prim") {
      const bool has_value = is_old && !type["value"].IsNone();
      return {.form = GraphType::kScalar,
              .dtype = is_old ? TypeOf(type) : ReadType(type),
              .sizes = Nodes{has_value ? ReadExpr(type["value"]) : Expr()}};
    }
    if (form == "Shape") {
      const Object values = type["values"];
      return {.form = GraphType::kShape,
              .sizes = values.IsNone() ? ReadRank(type) : ReadSizes(values)};
    }
    if (form == "Tensor") {
      const Object shape = type["shape"];
      return {.form = GraphType::kTensor,
              .dtype = is_old                   ? TypeOf(type)
                       : type["dtype"].IsNone() ? Type::kVoid
                                                : ReadType(type["dtype"]),
              .sizes = shape.IsNone() ? ReadRank(type) : ReadShape(shape)};
    }
    if (form == "DTensor") {
      const Object whole = Renamed(type, "tensor_ty", "tensor_sinfo");
      if (FormOf(whole) != "Tensor") RefuseNode(whole, "the type of a tensor");
      GraphType tensor = ReadGraphType(whole);
      tensor.Distribute(ReadDistribution(module_.store, type));
      return tensor;
    }
    return form == "Tuple" ? ReadTupleType(type, &GraphReader::ReadGraphType) : GraphType();
  }

  // Only what it says of meshes, for a type that TVM has inferred.
  GraphType ReadDistributions(Object type) {
    const Scope scope(*this, type);
    if (FormOf(type) == "Tuple") return ReadTupleType(type, &GraphReader::ReadDistributions);
    GraphType any;
    if (FormOf(type) == "DTensor") any.Distribute(ReadDistribution(module_.store, type));
    return any;
  }

  GraphType ReadTupleType(Object type, GraphType (GraphReader::*read_item)(Object)) {
    GraphType tuple = {.form = GraphType::kTuple};
    for (const Object item : type["fields"].Items()) {
      if (!type.ok()) break;
      const absl::Status added = tuple.Append((this->*read_item)(item));
      if (!added.ok()) Refuse(type, ErrorCode::kLimit, added.message());
    }
    return tuple;
  }

  GraphType ReadResultType(Object call) {
    const std::vector<Object> types = Renamed(call, "ty_args", "sinfo_args").Items();
    return types.size() == 1 ? ReadGraphType(types[0]) : GraphType();
  }

  // ---- Values

  void Name(Object variable, Node value) {
    if (value.Is<AnyExpr>()) Define(variable, value);
    values_[variable.index()] = value;
  }

  Node ReadValue(Object object) {
    const Scope scope(*this, object);
    if (!object.ok()) return {};
    const std::string_view kind = KindOf(object);
    if (IsVariable(object)) return ReadVariable(object);
    if (IsTensor(object)) return ReadWeight(object);
    if (kind == "Call") return ReadGraphCall(object);
    if (kind == "Tuple") return ReadTuple(object["fields"].Items());
    if (kind == "TupleGetItem") return ReadItem(object);
    if (kind == "StringImm") return ReadDatum(object.Get("value", "ffi.String"));
    if (kind == "PrimValue") return ReadExpr(object["value"]);
    if (kind == "SeqExpr") return ReadBindings(object);
    if (kind == "ShapeExpr") {
      return Tuple::Make(module_.store, {.items = ReadSizes(object["values"])});
    }
    if (kind == "If") return Refuse(object, ErrorCode::kUnsupported, kWhyNotBranch);
    if (kind == "GlobalVar" || kind == "ExternFunc" || IsGraphFunction(object)) {
      return Refuse(object, ErrorCode::kUnsupported, kWhyNotClosure);
    }
    return ReadExpr(object);
  }

  Node ReadVariable(Object variable) {
    if (const auto found = values_.find(variable.index()); found != values_.end()) {
      return found->second;
    }
    if (TypeOfVariable(variable).kind() == "PrimType") return ReadExpr(variable);
    return Refuse(variable, ErrorCode::kOutOfScope,
                  absl::StrCat("nothing binds '", NameOfVariable(variable), "'"));
  }

  Node ReadWeight(Object constant) {
    const auto [found, is_new] = module_.weights.try_emplace(constant.index());
    if (is_new) found->second = ReadTensor(module_.store, constant);
    const Weight weight = found->second;
    const DistributionAttrs attrs = DistributionOf(module_.store, constant);
    if (!attrs) return weight;
    return Checked(constant, draft_.Place("weight", weight, attrs, /*is_hint=*/true));
  }

  Node ReadTuple(std::span<const Object> objects) {
    Nodes items;
    for (const Object item : objects) {
      if (!items.emplace_back(ReadValue(item))) return {};
    }
    return Tuple::Make(module_.store, {.items = std::move(items)});
  }

  Node ReadItem(Object item) {
    const Node tuple = ReadValue(item["tuple_value"]);
    const int64_t index = item.Integer("index");
    if (!tuple) return {};
    if (tuple.Is<Tuple>() && index >= 0 && index < std::ssize(tuple.children())) {
      return tuple.children()[index];
    }
    return Refuse(item, ErrorCode::kTypeMismatch,
                  absl::StrCat(DescribeValue(tuple), " has no item ", index));
  }

  Node ReadBindings(Object sequence) {
    for (const Object block : sequence["blocks"].Items()) {
      for (const Object binding : block["bindings"].Items()) {
        const Object variable = binding["var"];
        binding_ = NameOfVariable(variable);
        Node value = ReadValue(binding["value"]);
        if (binding.kind() == "expr.MatchCast") {
          const GraphType type = ReadGraphType(Renamed(binding, "ty", "struct_info"));
          if (binding.ok()) value = draft_.MatchCast(value, type);
        }
        value = draft_.Bind(binding_, value);
        value = draft_.Distribute(value, ReadDistributions(TypeOfVariable(variable)));
        if (!Checked(binding, value)) return {};
        Name(variable, value);
      }
    }
    binding_ = {};
    return ReadValue(sequence["body"]);
  }

  // ---- Calls

  Node ReadGraphCall(Object call) {
    const Object callee = call["op"];
    const std::vector<Object> args = call["args"].Items();
    if (callee.kind() == "GlobalVar") return ReadCallByName(call, callee, args);
    if (callee.kind() == "expr.ExternFunc") return ReadPackedCall(call, callee, args);
    if (callee.kind() != "Op") return Refuse(call, ErrorCode::kUnsupported, kWhyNotClosure);
    std::string_view name = callee.AsText();
    if (!absl::ConsumePrefix(&name, "relax.")) return ReadExpr(call);

    const auto* known = std::ranges::find(kOperators, name, &GraphOperator::name);
    if (known == std::end(kOperators)) {
      return Refuse(call, ErrorCode::kUnsupported, WhyNotGraphOperator(name));
    }
    if (args.size() < known->arguments) {
      return Refuse(call, ErrorCode::kArgumentCount,
                    absl::StrCat("R.", name, " lacks an argument"));
    }
    if (name.starts_with("call_tir") || name == "call_dps_packed") {
      return ReadKernelCall(call, args, name.ends_with("_inplace"));
    }
    if (name.ends_with("_packed")) return ReadPackedCall(call, args[0], std::span(args).subspan(1));
    const Node tensor = ReadValue(args[0]);
    if (absl::ConsumePrefix(&name, "dist.")) return ReadPlacing(call, name, tensor);
    if (name == "shape_of") return Checked(call, draft_.ShapeOf(tensor));
    if (name == "tensor_to_shape") return Checked(call, draft_.TensorToShape(binding_, tensor));
    // TVM has replaced each 0 that copies an extent.
    return Checked(call, draft_.Reshape(binding_, tensor, ReadValue(args[1]), false));
  }

  Node ReadPlacing(Object call, std::string_view name, Node tensor) {
    const Object attrs = call["attrs"];
    if (name == "redistribute_replica_to_shard") {
      const int64_t members = attrs.Integer("num_workers"), axis = attrs.Integer("axis");
      return Checked(call, draft_.SplitReplica(binding_, tensor, members, axis));
    }
    return Checked(call, draft_.Place(binding_, tensor, ReadDistribution(module_.store, attrs),
                                      /*is_hint=*/name == "annotate_sharding"));
  }

  Node ReadKernelCall(Object call, std::span<const Object> args, bool is_in_place) {
    if (args[0].kind() != "GlobalVar" && args[0].kind() != "expr.ExternFunc") {
      return Refuse(call, ErrorCode::kUnsupported, kWhyNotClosure);
    }
    KernelUse use = {.callee = ReadKernel(args[0]),
                     .inputs = ReadValue(args[1]),
                     .rest = ReadTuple(args.subspan(2)),
                     .outputs = ReadResultType(call)};
    if (is_in_place) {
      use.overwritten.emplace();
      for (const Object index : call["attrs"]["inplace_indices"].Items()) {
        const WideInt position = (index.Has("value") ? index["value"] : index).AsInteger();
        use.overwritten->push_back(static_cast<int64_t>(std::min<WideInt>(position, INT64_MAX)));
      }
    }
    return call.ok() ? Checked(call, draft_.CallKernel(binding_, use)) : Node();
  }

  Function ReadKernel(Object global) {
    const Object source = module_.source_of(global);
    if (source.kind() != "expr.ExternFunc") return module_.read_callee(global);
    return Refuse(global, ErrorCode::kUnsupported,
                  WhyNotPackedFunction(source["global_symbol"].AsText()));
  }

  Node ReadPackedCall(Object call, Object callee, std::span<const Object> args) {
    if (callee.kind() != "expr.ExternFunc") RefuseNode(callee, "the name of a packed function");
    const std::string_view function = callee["global_symbol"].AsText();
    const bool is_known = IsKnownPackedFunction(function);
    const Node values = ReadTuple(is_known ? args : std::span<const Object>());
    const GraphType result = is_known ? ReadResultType(call) : GraphType();
    if (!call.ok()) return {};
    return Checked(call, draft_.CallPacked(binding_, function, values.children(), result));
  }

  Node ReadCallByName(Object call, Object global, std::span<const Object> args) {
    const Object source = module_.source_of(global);
    const std::string_view name = global["name_hint"].AsText();
    const Tuple given = Checked(call, draft_.Resolve(ReadTuple(args)));
    if (!IsGraphFunction(source)) {
      const Function kernel = ReadKernel(global);
      return call.ok() ? Checked(call, draft_.CallDirectly(kernel, given)) : Node();
    }
    uint32_t depth = 0;
    for (const GraphReader* reader = this; reader != nullptr; reader = reader->caller_, ++depth) {
      if (reader->function_.index() != source.index()) continue;
      return Refuse(call, ErrorCode::kUnsupported,
                    absl::StrCat("'", name, "' calls itself, and Kiln does not support recursion"));
    }
    if (depth > kMaxCallDepth) {
      return Refuse(
          call, ErrorCode::kLimit,
          absl::StrCat("the source exceeds the limit of ", kMaxCallDepth, " nested calls"));
    }
    const ProgramDraft::Inlining inlining(draft_);
    return given ? GraphReader(module_, draft_, source, name, this).Read(given) : Node();
  }

  ModuleContext& module_;
  ProgramDraft& draft_;
  const Object function_;
  const std::string_view name_;
  const GraphReader* const caller_;
  // By the index of each variable.
  absl::flat_hash_map<uint32_t, Node> values_;
  // The variable whose value is being read.
  std::string_view binding_;
};

}  // namespace

Function ReadProgram(ModuleContext& module, Object function, std::optional<std::string_view> name) {
  const std::optional<Object> symbol = FindAttribute(function, "global_symbol");
  if (name && !symbol) return {};
  ProgramDraft draft(module.store);
  return GraphReader(module, draft, function,
                     name     ? *name
                     : symbol ? symbol->AsText()
                              : "main")
      .ReadEntry();
}

}  // namespace kiln::json
