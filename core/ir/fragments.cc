#include "core/ir/fragments.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/ir/calls.h"

namespace kiln {
namespace {

std::string_view PtxType(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"float16", "f16"},      {"fp16", "f16"},          {"bfloat16", "bf16"}, {"float32", "f32"},
      {"fp32", "f32"},         {"fp64", "f64"},          {"float64", "f64"},   {"int8", "s8"},
      {"uint8", "u8"},         {"int4", "s4"},           {"uint4", "u4"},      {"int32", "s32"},
      {"float8_e5m2", "e5m2"}, {"float8_e4m3fn", "e4m3"}};
  const auto* found = std::ranges::find(kNames, name, [](const auto& pair) { return pair.first; });
  return found == std::end(kNames) ? name : found->second;
}

}  // namespace

std::optional<MatrixRole> FragmentRole(std::string_view scope) {
  if (scope == "wmma.matrix_a" || scope == "m16n8k8.matrixA") return MatrixRole::kA;
  if (scope == "wmma.matrix_b" || scope == "m16n8k8.matrixB") return MatrixRole::kB;
  if (scope == "wmma.accumulator" || scope == "m16n8k8.matrixC") return MatrixRole::kSum;
  return std::nullopt;
}

absl::StatusOr<ptx::Instruction> FindMma(std::string_view shape, std::string_view a,
                                         std::string_view b, std::string_view sum, bool saturates) {
  const auto factor = [](std::string_view name) {
    return PtxType(name) == "f32" ? "tf32" : PtxType(name);
  };
  KILN_ASSIGN_OR_RETURN(std::vector<ptx::Instruction> found,
                        ptx::Lookup(absl::StrCat("mma.sync.aligned.", shape, ".row.col.",
                                                 saturates ? "satfinite." : "", PtxType(sum), ".",
                                                 factor(a), ".", factor(b), ".", PtxType(sum))));
  return std::move(found.front());
}

absl::StatusOr<ptx::Instruction> LegacyMma(std::span<const Node> args) {
  const auto word = [&](size_t i) { return Word(args[i]).text(); };
  const Constant saturates = FoldToConstant(args.back());
  return FindMma(word(0), word(3), word(4), word(5), saturates.bits() != 0);
}

}  // namespace kiln
