#include <algorithm>
#include <array>

#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/fragments.h"
#include "core/ir/rules/gpu_rules.h"

namespace kiln::rules {
namespace {

// Those of ptx_legacy.mma: six words, three pairs of a pointer and an offset, and a flag.
constexpr size_t kMmaWords = 6, kMmaOperands = 13;

bool IsFlag(Node operand) {
  const Expr constant = FoldToConstant(operand);
  return constant && !IsFloat(constant.type());
}

}  // namespace

// Older versions of TVM print the type of the result first.
Built LegacyProduct(const Application& use) {
  const bool names_type = use.args.size() > kMmaWords && use.args[kMmaWords].Is<String>();
  return MakePromotedCall({use.store, use.op, use.args.subspan(names_type)});
}

Built CopyCommit(const Application& use) {
  return BuildCall(use.store, Op::kPtx, {MakeWord(use.store, "cp.async.commit_group")});
}

Built CopyWait(const Application& use) {
  return BuildCall(use.store, Op::kPtx, {MakeWord(use.store, "cp.async.wait_group"), use.args[0]});
}

Inferred WmmaType(const Application& use) {
  using Shape = std::array<int64_t, 3>;
  constexpr Shape kShapes[] = {{16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}};
  const Shape shape = {*ConstantInt(use.args[1]), *ConstantInt(use.args[2]),
                       *ConstantInt(use.args[3])};
  if (std::ranges::count(kShapes, shape) != 0) return Type::kVoid;
  return Refuse(use, "takes the shape 16x16x16, 32x8x16, 8x32x16 or 16x16x8, not ", shape[0], "x",
                shape[1], "x", shape[2]);
}

Inferred LegacyProductType(const Application& use) {
  const std::span<const Node> args = use.args;
  bool fits = args.size() == kMmaOperands && IsFlag(args.back());
  for (size_t i = kMmaWords; fits && i + 1 < kMmaOperands; i += 2) {
    fits = args[i].Is<AnyExpr>() && args[i].type().is_pointer() && args[i + 1].Is<AnyExpr>() &&
           IsInteger(args[i + 1].type());
  }
  if (!fits) {
    return Refuse(use, "takes a pointer and an offset for each of A, B and C, and then a constant ",
                  "that says whether to saturate");
  }
  if (args[1].TextOf(0) != "row" || args[2].TextOf(0) != "col") {
    return Refuse(use, "takes the layouts 'row' and 'col'; the others are for sm_70");
  }
  KILN_RETURN_IF_ERROR(LegacyMma(args).status());
  return Type::kVoid;
}

Inferred LegacyLoadType(const Application& use) {
  if (!IsFlag(use.args[0])) return Refuse(use, "takes a constant as 'trans'");
  const int64_t count = *ConstantInt(use.args[1]);
  if (count == 1 || count == 2 || count == 4) return Type::kVoid;
  return Refuse(use, "loads 1, 2 or 4 matrices, not ", count);
}

Inferred LegacyFillType(const Application& use) {
  constexpr int64_t kMaxElements = 256;
  const int64_t count = *ConstantInt(use.args[0]);
  if (count > 0 && count <= kMaxElements) return Type::kVoid;
  return Refuse(use, "clears 1 to ", kMaxElements, " elements, not ", count);
}

Inferred LegacyStoreType(const Application& use) {
  if (ConstantInt(use.args[0]) == 16 && ConstantInt(use.args[1]) == 16) return Type::kVoid;
  return Refuse(use, "stores a matrix of 16x16 alone");
}

Inferred LegacyCopyType(const Application& use) {
  const int64_t bytes = *ConstantInt(use.args[4]);
  if (bytes == 4 || bytes == 8 || bytes == 16) return Type::kVoid;
  return Refuse(use, "copies 4, 8 or 16 bytes, not ", bytes);
}

}  // namespace kiln::rules
