#include "core/ir/rules/gpu_rules.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"
#include "core/ir/traversal.h"

namespace kiln::rules {
namespace {

bool IsAmong(std::string_view word, std::string_view words) {
  return absl::c_linear_search(absl::StrSplit(words, ' '), word);
}

// Only a constant can be known to be wrong.
absl::Status CheckWidth(const Application& use, Expr width) {
  const int64_t lanes = ConstantInt(width).value_or(1);
  if (lanes <= 32 && lanes > 0 && std::has_single_bit(static_cast<uint64_t>(lanes))) return {};
  return Refuse(use, "takes a width of 1, 2, 4, 8, 16 or 32, not ", lanes);
}

// The type that each conversion of a format prints.
absl::StatusOr<std::vector<Type>> PrintedTypes(const Application& use) {
  constexpr size_t kMaxValues = 32;
  std::string_view rest = use.args[0].TextOf(0);
  std::vector<Type> types;
  for (size_t start = 0; (start = rest.find('%')) != std::string_view::npos;) {
    rest.remove_prefix(start + 1);
    if (absl::ConsumePrefix(&rest, "%")) continue;
    rest.remove_prefix(std::min(rest.find_first_not_of("-+ #.0123456789"), rest.size()));
    const bool is_long = absl::ConsumePrefix(&rest, "ll") || absl::ConsumePrefix(&rest, "l");
    if (rest.empty() || !absl::StrContains("diuoxXcfeEgGaA", rest[0])) {
      return Refuse(use, "prints only numbers, as with %d, %lld, %x and %f");
    }
    types.emplace_back(absl::StrContains("feEgGaA", rest[0]) ? Type::kFloat64
                       : is_long                             ? Type::kInt64
                                                             : Type::kInt32);
  }
  if (types.size() > kMaxValues) return Refuse(use, "prints at most ", kMaxValues, " values");
  if (types.size() + 1 == use.args.size()) return types;
  return Refuse(use, "is given ", use.args.size() - 1, " values, and its format has ",
                types.size());
}

}  // namespace

Built DigitOfThread(const Application& use, int unit, int count) {
  Expr digit = Apply(use.store, Op::kThreadNumber);
  if (unit != 1) digit = FloorDiv(digit, unit);
  return count != 0 ? FloorMod(digit, count) : digit;
}

Built ClusterDigit(const Application& use) {
  const Expr axis = MakeWord(use.store, use.args[0].TextOf(0));
  return Apply(use.op == Op::kClusterId ? Op::kFloorDiv : Op::kFloorMod,
               {Apply(Op::kBlockIdx, {axis}), Apply(Op::kClusterDim, {axis})});
}

Built LastOperand(const Application& use) { return use.args.back(); }

Built StorageBarrier(const Application& use) {
  const std::string_view scope = use.args[0].TextOf(0);
  return Apply(use.store, scope == "warp"     ? Op::kWarpSync
                          : scope == "global" ? Op::kGridSync
                                              : Op::kCtaSync);
}

Built PollingLoop(const Application& use) {
  Store& store = use.store;
  const Type word = use.args[0].type();
  if (!IsInteger(word) || Bits(word) < 32) return Refuse(use, "loads an integer of 32 or 64 bits");
  const Node name = String::Make(store, {.value = absl::StrCat("ld.acquire.", use.args[3].TextOf(0),
                                                               ".global.b", Bits(word))});
  KILN_ASSIGN_OR_RETURN(const Node load,
                        BuildCall(store, Op::kPtx, {name, use.args[0], use.args[1]}));
  Nodes step = {MakeEvaluate(load), MakeIf(use.args[2], MakeJump(store, JumpKind::kBreak))};
  if (ConstantInt(use.args[4]) != 0) {
    KILN_ASSIGN_OR_RETURN(const Node sleep, BuildCall(store, Op::kNanoSleep, {use.args[4]}));
    step.push_back(MakeEvaluate(sleep));
  }
  return Stmt(
      While::Make(store, {.condition = MakeBool(store, true), .body = MakeSeq(store, step)}));
}

Built NamedReduction(const Application& use) {
  const std::string_view name = Info(use.op).name;
  Nodes args(use.args.begin(), use.args.end());
  args.insert(args.begin() + 1, MakeWord(use.store, name.substr(name.rfind('_') + 1)));
  return PromoteAndApply(name.starts_with("cuda.warp") ? Op::kWarpReduce : Op::kCtaReduce, args);
}

// A vector that fits a register moves as its bits.
Built ShuffledBits(const Application& use) {
  const Type type = use.args[1].type();
  if (!type.is_vector()) return MakePromotedCall(use);
  if (type.element() == Type::kBool || Bits(type) > 64 || !std::has_single_bit(0U + Bits(type))) {
    return Refuse(use, "moves a vector only of 16, 32 or 64 bits, not ", Name(type));
  }
  Nodes args(use.args.begin(), use.args.end());
  args[1] = Reinterpret(UnsignedType(Bits(type) / 8), args[1]);
  const Built moved = PromoteAndApply(use.op, args);
  return moved.ok() ? Reinterpret(type, *moved) : moved;
}

// The GPU swaps only integers, so anything else goes by its bits.
Built CompareAndSwap(const Application& use) {
  const Type pointee = use.args[0].type().pointee();
  const Type type = pointee == Type::kVoid ? use.args[1].type() : pointee;
  if (!IsScalar(type) || Bits(type) < 16) return Refuse(use, "swaps 16, 32 or 64 bits");
  const Type word = type == Type::kInt32 ? type : StorageType(type);
  Nodes args = {Reinterpret(word.Pointer(), use.args[0])};
  for (const Expr value : use.args.subspan(1)) {
    const Built converted = BuildConversion(type, value);
    if (!converted.ok()) return Refuse(use, converted.status().message());
    args.push_back(Reinterpret(word, *converted));
  }
  return Reinterpret(type, Apply(use.op, args));
}

Built ConvertElements(const Application& use, int count, Type from, Type to) {
  Store& store = use.store;
  const size_t written = Info(use.op).signature.parameters()[0].takes == Takes::kPointer ? 1 : 0;
  const Expr lanes = MakeInt(store, count, Type::kInt32);
  const Buffer source = MakeBuffer(store, "source", from, {lanes});
  const Buffer target = MakeBuffer(store, "target", to, {lanes});
  const Expr all = Apply(Op::kRamp, {Like(lanes, 0), Like(lanes, 1), lanes});
  return MakeSeq(store, {View::Make(store, {.pointer = use.args[1 - written], .buffer = source}),
                         View::Make(store, {.pointer = use.args[written], .buffer = target}),
                         MakeAssign(target, {all}, MakeLoad(source, {all}))});
}

Built MovedAddress(const Application& use) {
  const Type type = use.args[0].type();
  if (type.is_pointer()) return PromoteAndApply(Op::kAddBytes, {use.args[0], use.args[1]});
  const Built bytes = BuildConversion(type, use.args[1]);
  return bytes.ok() ? PromoteAndApply(Op::kAdd, {use.args[0], *bytes}) : bytes;
}

Built DotProduct(const Application& use) {
  Nodes args(use.args.begin(), use.args.end());
  for (Expr& bytes : std::span(args).first(2)) {
    if (bytes.type().lanes() != 4 || Bits(bytes.type()) != 32) continue;
    bytes = Reinterpret(IsSigned(bytes.type().element()) ? Type::kInt32 : Type::kUInt32, bytes);
  }
  return PromoteAndApply(use.op, args);
}

Built ReadOnlyLoad(const Application& use) {
  const Type type = use.args.size() == 2 ? NamedType(use.args[1]) : use.args[0].type().pointee();
  return PromoteAndApply(use.op, {Reinterpret(type.Pointer(), use.args[0])});
}

Built Printing(const Application& use) {
  KILN_ASSIGN_OR_RETURN(const std::vector<Type> types, PrintedTypes(use));
  Nodes args = {use.args[0]};
  for (const Type type : types) {
    const Built value = BuildConversion(type, use.args[args.size()]);
    if (!value.ok()) return Refuse(use, value.status().message());
    args.push_back(*value);
  }
  return PromoteAndApply(use.op, args);
}

Built Assertion(const Application& use) {
  return Stmt(Assert::Make(use.store, {.condition = use.args[0], .message = Info(use.op).name}));
}

Built PinnedRegister(const Application& use) {
  const Node operand = use.args[0];
  return PromoteAndApply(use.op, {operand.Is<Load>() ? AddressOf(use).value_or(operand) : operand});
}

Inferred SpecialRegisterType(const Application& use) {
  std::string_view name = use.args[1].TextOf(0);
  const bool has_axis = absl::ConsumeSuffix(&name, ".x") || absl::ConsumeSuffix(&name, ".y") ||
                        absl::ConsumeSuffix(&name, ".z");
  const bool is_wide = !has_axis && IsAmong(name, "clock64 globaltimer gridid");
  const std::string_view narrow =
      has_axis ? "tid ntid ctaid nctaid clusterid nclusterid cluster_ctaid cluster_nctaid"
               : "laneid warpid nwarpid smid nsmid lanemask_eq lanemask_le lanemask_lt lanemask_ge "
                 "lanemask_gt clock clock_hi globaltimer_lo globaltimer_hi total_smem_size "
                 "dynamic_smem_size cluster_ctarank cluster_nctarank";
  if (!is_wide && !IsAmong(name, narrow)) {
    return Refuse(use, "knows no register '", use.args[1].TextOf(0), "'");
  }
  const Type type = is_wide ? Type::kInt64 : Type::kInt32;
  if (ConstantInt(use.args[0]) == Bits(type)) return type;
  return Refuse(use, "reads '", name, "' as ", Bits(type), " bits");
}

Inferred ShuffledValueType(const Application& use) {
  KILN_RETURN_IF_ERROR(CheckWidth(use, use.args[3]));
  if (ConstantInt(use.args[4]).value_or(32) != 32) return Refuse(use, "needs a warp_size of 32");
  return use.args[1].type();
}

Inferred WarpReductionType(const Application& use) {
  KILN_RETURN_IF_ERROR(CheckWidth(use, use.args[2]));
  return use.args[0].type();
}

Inferred BlockReductionType(const Application& use) {
  const int64_t warps = *ConstantInt(use.args[2]);
  if (warps < 1 || warps > 32) return Refuse(use, "takes 1 to 32 warps, not ", warps);
  return use.args[0].type();
}

Inferred ThreadReductionType(const Application& use) {
  const int64_t count = *ConstantInt(use.args[0]);
  if (count < 1 || count > (std::ssize(use.args) - 2) / 3) {
    return Refuse(use, "needs a formula and a destination for each value, and some threads");
  }
  const ThreadReduction parts = ThreadReduction::Of(use.args);
  bool fits = std::ranges::all_of(parts.ids, [](Node id) { return IsInteger(id.type()); });
  for (int64_t i = 0; i < count; ++i) {
    const Type type = parts.values[i].type();
    fits &= parts.values[i].Is<AnyExpr>() && IsScalar(type) && parts.formulas[i].type() == type &&
            parts.formulas[i].Is<AnyExpr>() && parts.destinations[i].type() == type.Pointer();
    if (parts.formulas[i].has_load()) return Refuse(use, "cannot combine by a load or a call");
    Walk(parts.formulas[i], [&](Node node) {
      if (!AsCall(node, Op::kPartialResult)) return true;
      const int64_t number =
          node.children().empty() ? -1 : ConstantInt(node.children()[0]).value_or(-1);
      fits &=
          number >= 0 && number < 2 * count && parts.values[number % count].type() == node.type();
      return false;
    });
  }
  if (fits) return Type::kVoid;
  return Refuse(use,
                "needs one scalar type for a value, its formula and its destination, and "
                "integers for the threads");
}

Inferred PartialResultType(const Application& use) {
  if (!IsScalar(use.given)) return Refuse(use, "cannot give ", Name(use.given));
  return use.given;
}

Inferred SwappedType(const Application& use) {
  const Type type = use.args[1].type();
  if (type == Type::kInt32 || (IsUnsigned(type) && Bits(type) >= 16)) return type;
  return Refuse(use, "cannot swap ", Name(type));
}

Inferred DotProductType(const Application& use) {
  if (Bits(use.args[0].type()) == 32 && Bits(use.args[1].type()) == 32) return Type::kInt32;
  return Refuse(use, "multiplies four bytes by four");
}

Inferred LoadedType(const Application& use) {
  const Type type = use.args[0].type().pointee();
  if (use.args.size() == 1 && (IsInteger(type) || IsFloat(type))) return type;
  return Refuse(use, "loads a number, not ", Name(type));
}

Inferred PrintingType(const Application& use) {
  KILN_ASSIGN_OR_RETURN(const std::vector<Type> types, PrintedTypes(use));
  if (std::ranges::equal(types, use.args.subspan(1), {}, {}, &Node::type)) return Type::kVoid;
  return Refuse(use, "is given values of other types than its format prints");
}

Inferred PinnedRegisterType(const Application& use) {
  const Type type = use.args[0].type();
  if (type.is_pointer() && IsScalar(type.pointee()) && Bits(type.pointee()) == 32) {
    return Type::kVoid;
  }
  return Refuse(use, "takes a 32-bit element of a buffer, not ", DescribeOperand(use.args[0]));
}

Inferred TensorMapType(const Application& use) {
  constexpr size_t kMaxTensorRank = 5;
  const size_t sizes = use.args.size() - 2;
  const Type element = use.args[0].type().pointee();
  if (!IsScalar(element)) return Refuse(use, "takes a pointer to elements of 1, 2, 4 or 8 bytes");
  const int64_t swizzle = ConstantInt(use.args[1]).value_or(-1);
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    return Refuse(use, "takes a swizzle of 0, 32, 64 or 128 bytes");
  }
  if (sizes % 3 == 2 && sizes < 3 * kMaxTensorRank) return Type::kUInt64;
  return Refuse(use, "takes 1 to 5 extents, one stride fewer, and as many extents of a box");
}

}  // namespace kiln::rules
