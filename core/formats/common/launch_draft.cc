#include "core/formats/common/launch_draft.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/formats/common/terms.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"
#include "core/ir/refuse.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

using enum IdScope;

struct ScopeInfo {
  std::string_view name;
  // Gives the id: along an axis or, if the scope has no `dimension`, as one number.
  Op id;
  std::optional<Op> dimension;
  // The threads in each, if a block holds it directly, and else how many there always are.
  int threads = 0;
  int fixed_count = 0;
};

// In the order of IdScope.
constexpr ScopeInfo kScopes[] = {
    {"cluster_id", Op::kClusterId, Op::kGridDim},
    {"cta_id", Op::kBlockIdx, Op::kGridDim},
    {"cta_id_in_cluster", Op::kClusterCtaId, Op::kClusterDim},
    {.name = "warpgroup_id", .id = Op::kWarpgroupId, .threads = 128},
    {.name = "warp_id", .id = Op::kWarpId, .threads = 32},
    {.name = "warp_id_in_wg", .id = Op::kWarpInWarpgroup, .fixed_count = 4},
    {.name = "lane_id", .id = Op::kLaneId, .fixed_count = 32},
    {"thread_id", Op::kThreadIdx, Op::kBlockDim, 1},
    {.name = "thread_id_in_wg", .id = Op::kThreadInWarpgroup, .fixed_count = 128},
    {.name = "cta_id_in_pair", .id = Op::kClusterCtaId, .fixed_count = 2},
};
constexpr std::string_view kAxes[] = {"x", "y", "z"};
constexpr IdScope kBlockScopes[] = {kThread, kWarp, kWarpgroup};

const ScopeInfo& InfoOf(IdScope scope) { return kScopes[static_cast<size_t>(scope)]; }

Expr Times(Expr a, Expr b) {
  if (ConstantInt(a) == 1 || ConstantInt(b) == 1) return ConstantInt(a) == 1 ? b : a;
  return FoldedIfConstant(Convert(kIndexType, a) * Convert(kIndexType, b));
}

// Nothing unless there are extents, and each is a constant.
std::optional<int64_t> SaturatedProduct(std::span<const Node> extents) {
  WideInt product = 1;
  for (const Expr extent : extents) {
    if (!ConstantInt(extent)) return std::nullopt;
    product = std::min<WideInt>(product * *ConstantInt(extent), INT32_MAX);
  }
  return extents.empty() ? std::nullopt : std::optional(static_cast<int64_t>(product));
}

}  // namespace

std::optional<int64_t> LaunchDraft::CountOf(IdScope scope) const {
  return SaturatedProduct(ExtentsOf(scope));
}

Expr LaunchDraft::Along(IdScope scope, size_t axis) const {
  return *BuildCall(store_, InfoOf(scope).id, {MakeWord(store_, kAxes[axis])});
}

Expr LaunchDraft::NumberOf(IdScope scope) const {
  const ScopeInfo& info = InfoOf(scope);
  if (scope == kThread) return Apply(store_, Op::kThreadNumber);
  if (scope == kCtaInPair) return FloorMod(NumberOf(kCtaInCluster), info.fixed_count);
  if (!info.dimension) return *BuildCall(store_, info.id, {});
  Expr number = Along(scope, 2);
  for (const size_t axis : {1, 0}) {
    const Expr word = MakeWord(store_, kAxes[axis]);
    Expr extent = Apply(*info.dimension, {word});
    if (scope == kCluster) extent = FloorDiv(extent, Apply(Op::kClusterDim, {word}));
    number = number * extent + Along(scope, axis);
  }
  return number;
}

absl::StatusOr<Nodes> LaunchDraft::Declare(IdScope scope, std::span<const Node> given) {
  const ScopeInfo& info = InfoOf(scope);
  is_omitted_[static_cast<size_t>(scope)] |= given.empty();
  if (given.empty()) return Nodes{NumberOf(scope)};
  if (given.size() > std::size(kAxes)) return Refuse(info.name, " takes at most three extents");
  Nodes extents;
  for (const Expr extent : given) {
    if (!IsInteger(extent.type()) ||
        ConstantInt(extents.emplace_back(FoldedIfConstant(extent))).value_or(1) < 1) {
      return Refuse("an extent of ", info.name, " must be a positive integer");
    }
  }
  const std::optional<int64_t> count = SaturatedProduct(extents);
  if (info.fixed_count != 0 && count != info.fixed_count) {
    return Refuse("the extent of ", info.name, " is always ", info.fixed_count,
                  count ? absl::StrCat(", not ", *count) : "");
  }
  if (count && CountOf(scope).value_or(*count) != count) {
    return Refuse("the extent of ", info.name, " is ", *count, " here, and ", *CountOf(scope),
                  " before");
  }
  Nodes& first = extents_[static_cast<size_t>(scope)];
  if (first.empty()) first = extents;
  if (absl::Status agree = CheckAgreement(); !agree.ok()) {
    first.clear();
    return agree;
  }
  Nodes ids;
  Expr rest = NumberOf(scope);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const Expr extent = Convert(Type::kInt32, extents[axis]);
    const Expr digit = axis + 1 < extents.size() ? FloorMod(rest, extent) : rest;
    ids.push_back(info.dimension && first == extents ? Along(scope, axis) : digit);
    rest = FloorDiv(rest, extent);
  }
  return ids;
}

absl::Status LaunchDraft::CheckAgreement() const {
  std::optional<int64_t> threads;
  std::string_view witness;
  for (const IdScope scope : kBlockScopes) {
    if (!CountOf(scope)) continue;
    const int64_t own = *CountOf(scope) * InfoOf(scope).threads;
    if (threads.value_or(own) != own) {
      return Refuse("the extents disagree: ", witness, " gives a block ", *threads,
                    " threads, and ", InfoOf(scope).name, " gives it ", own);
    }
    threads = own;
    witness = InfoOf(scope).name;
  }
  if (CountOf(kCluster) && CountOf(kCta) && CountOf(kCtaInCluster) &&
      *CountOf(kCluster) * *CountOf(kCtaInCluster) != *CountOf(kCta)) {
    return Refuse("the extents disagree: ", *CountOf(kCluster), " clusters of ",
                  *CountOf(kCtaInCluster), " blocks are not the ", *CountOf(kCta), " of cta_id");
  }
  return {};
}

bool LaunchDraft::IsImplied(IdScope scope) const {
  const auto is_given = [&](IdScope other) { return !ExtentsOf(other).empty(); };
  if (is_given(scope) || InfoOf(scope).fixed_count != 0) return true;
  if (InfoOf(scope).threads != 0) return std::ranges::any_of(kBlockScopes, is_given);
  return is_given(kCluster) + is_given(kCta) + is_given(kCtaInCluster) == 2;
}

void LaunchDraft::ReserveShared(Expr bytes) {
  bytes = Convert(kIndexType, bytes);
  shared_bytes_ = FoldedIfConstant(shared_bytes_ ? Max(shared_bytes_, bytes) : bytes);
}

absl::StatusOr<Launch> LaunchDraft::Finish(Stmt body, uint32_t origin) const {
  for (size_t i = 0; i < kScopeCount; ++i) {
    if (!is_omitted_[i] || IsImplied(static_cast<IdScope>(i))) continue;
    return Refuse(kScopes[i].name, " needs its extent, which no other id of this launch implies");
  }
  const auto extent = [&](IdScope scope, size_t axis) {
    return axis < ExtentsOf(scope).size() ? ExtentsOf(scope)[axis] : MakeInt(store_, 1);
  };
  const auto is_used = [&](IdScope scope) {
    return is_omitted_[static_cast<size_t>(scope)] || !ExtentsOf(scope).empty();
  };
  const bool has_grid = !ExtentsOf(kCta).empty();
  Launch::Fields launch = {.shared_bytes = shared_bytes_, .body = MakeSeq(store_, {})};
  for (size_t axis = 0; axis < kFirstThreadAxis; ++axis) {
    const Expr clusters = extent(kCluster, axis), blocks = extent(kCta, axis);
    launch.extents.push_back(has_grid ? blocks : Times(clusters, extent(kCtaInCluster, axis)));
    if (!ExtentsOf(kCtaInCluster).empty()) {
      launch.cluster.push_back(extent(kCtaInCluster, axis));
    } else if (has_grid && !ExtentsOf(kCluster).empty()) {
      launch.cluster.push_back(
          FoldedIfConstant(FloorDiv(Convert(kIndexType, blocks), Convert(kIndexType, clusters))));
    }
  }
  for (size_t axis = 0; axis < kFirstThreadAxis; ++axis)
    launch.extents.push_back(extent(kThread, axis));
  if (ExtentsOf(kThread).empty()) {
    const IdScope unit = ExtentsOf(kWarp).empty() ? kWarpgroup : kWarp;
    // With no count of them, a block is one of the largest unit that has ids within it.
    const bool has_groups = is_used(kWarpInWarpgroup) || is_used(kThreadInWarpgroup);
    const int threads = !ExtentsOf(unit).empty() ? InfoOf(unit).threads
                        : has_groups             ? 128
                        : is_used(kLane)         ? 32
                                                 : 1;
    Expr& count = launch.extents[kFirstThreadAxis] = MakeInt(store_, threads);
    for (const Expr factor : ExtentsOf(unit)) count = Times(factor, count);
  }

  // A size may use a name that the body gives to a value from outside.
  NodeMap<Node> values;
  for (const Stmt statement : StatementsOf(body)) {
    const Let let = statement.As<Let>();
    constexpr uint32_t kMaxSizeNodes = 256;
    if (!let || let.value().has_load() || let.value().tree_size() > kMaxSizeNodes) continue;
    const Expr value = Substitute(let.value(), values);
    if (value.tree_size() <= kMaxSizeNodes) values[let.children().back()] = value;
  }
  const Launch header = Substitute(Launch::Make(store_, launch, origin), values);
  for (const Stmt statement : StatementsOf(body)) {
    const Allocate local = statement.As<Allocate>();
    // The body is yet to be verified.
    if (!local || !local.children()[0].Is<Buffer>() || !Mentions(header, local.buffer())) continue;
    return Refuse("the size of a launch cannot use its threads' mutable '", local.buffer().name(),
                  "': declare it as '", local.buffer().name(), ": T.let = ...'");
  }
  launch = header.fields();
  launch.body = body;
  return header.With(launch);
}

absl::StatusOr<Node> AllReduceDraft::Build(Store& store) const {
  const size_t count = values.size();
  if (partials.size() != 2 * count || formulas.size() != count || identities.size() != count ||
      destinations.size() != count) {
    return Refuse(
        "gpu_thread_allreduce needs, for each value, an identity, a destination, and two "
        "parameters and a result of its lambda");
  }
  NodeMap<Node> numbered;
  for (size_t i = 0; i < partials.size(); ++i) {
    const Expr number = MakeInt(store, static_cast<int64_t>(i), Type::kInt32);
    const absl::StatusOr<Node> partial =
        BuildCall(store, Op::kPartialResult, {number}, partials[i].type());
    if (!partial.ok()) return partial.status();
    numbered[partials[i]] = *partial;
  }
  Nodes args(1 + 3 * count, MakeInt(store, static_cast<int64_t>(count), Type::kInt32));
  for (size_t i = 0; i < count; ++i) {
    const Type type = values[i].type();
    const absl::StatusOr<Node> operands[] = {
        BuildConversion(type, Substitute(formulas[i], numbered)),
        ConstantInt(predicate) == 1
            ? values[i]
            : BuildCall(store, Op::kIfThenElse,
                        {predicate, values[i],
                         BuildConversion(type, identities[i]).value_or(identities[i])}),
        BuildCall(store, Op::kAddressOf, {destinations[i]})};
    for (size_t part = 0; part < std::size(operands); ++part) {
      if (!operands[part].ok()) return operands[part].status();
      args[1 + part * count + i] = *operands[part];
    }
  }
  args.insert(args.end(), ids.begin(), ids.end());
  return BuildCall(store, Op::kReduceThreads, std::move(args));
}

}  // namespace kiln
