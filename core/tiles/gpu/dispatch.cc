#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "core/ir/statements.h"
#include "core/tiles/gpu/steps.h"
#include "core/tiles/gpu/variants.h"
#include "core/tiles/plain.h"

namespace kiln::tiles {
namespace {

constexpr int kFirstWithByteCounts = 90;

bool IsAsyncCopy(const Site& site) {
  return site.call.op() == Op::kTileCopyAsync || site.call.op() == Op::kPipelineCopy;
}
bool IsAnyCopy(const Site& site) { return IsCopy(site.call) && site.fused.empty(); }
bool IsProduct(const Site& site) {
  return site.call.op() == Op::kTileGemm || site.call.op() == Op::kTileGemmAsync;
}
bool IsPointwise(const Site& site) { return !site.steps.back().total; }
bool IsReduction(const Site& site) { return !IsPointwise(site) && !IsProduct(site); }
bool IsAnything(const Site& /*site*/) { return true; }

struct Variant {
  std::string_view name;
  // TVM's names for it, between spaces. One that covers single elements is general's too.
  std::string_view aliases;
  bool (*suits)(const Site& site);
  Lowered (*lower)(Site& site);
  // Then no later pass checks its bounds.
  bool uses_pointers = false;
};

// The fastest come first.
constexpr Variant kVariants[] = {
    {kTmaVariant, "tma_auto tma_explicit", IsAsyncCopy, CopyByTma, true},
    {kCpAsyncVariant, "ldgsts non-bulk-copy", IsAsyncCopy, CopyByCpAsync, true},
    {"ldmatrix", "ldstmatrix", IsAnyCopy, CopyByLdmatrix, true},
    {"stmatrix", "ldstmatrix", IsAnyCopy, CopyByStmatrix, true},
    {"wgmma", "", IsProduct, MultiplyByWgmma, true},
    {"mma", "mma.sync mma.m16n8k*", IsProduct, MultiplyByMma, true},
    {"vector", "vec_auto vec_16b vec_32b vec_64b vec_128b vec_256b gmem_smem warp_xor_swizzle",
     IsPointwise, MapByVectors},
    {"shuffle", "", IsReduction, ReduceByShuffles},
    {"general",
     "fallback vec_auto vec_16b vec_32b vec_64b gmem_smem warp_xor_swizzle packed_add_sum "
     "3input_maxmin",
     IsAnything, LowerGenerally},
};

// TVM's names that say only which memory the operands are in.
constexpr std::string_view kOpenNames = "default local reg shared smem";
constexpr std::string_view kTensorMemoryNames = "tcgen05 smem->tmem tmem<->local";

bool IsAmong(std::string_view name, std::string_view names) {
  const std::vector<std::string_view> each = absl::StrSplit(names, ' ');
  return std::ranges::count(each, name) != 0;
}

std::vector<TileCall> CallsOf(const Site& site) {
  std::vector<TileCall> calls = site.fused;
  calls.push_back(site.call);
  return calls;
}

// Loads of each region's two ends, which leave nothing behind but their checks.
Stmt Probes(const Site& site) {
  if (!TextHint(site.call, kOutOfBoundsHint).empty()) return {};
  Nodes probes;
  for (const Node operand : site.call.operands()) {
    const Region region = operand.As<Region>();
    if (!region || IsSpread(region.buffer())) continue;
    Nodes first, last;
    Expr least = site.Int(1);
    for (const Range range : region.ranges()) {
      const Expr extent = Convert(kIndexType, range.extent());
      first.push_back(Convert(kIndexType, range.begin()));
      last.push_back(first.back() + extent - 1);
      least = Min(least, extent);
    }
    const auto probe = [&](const Nodes& end) {
      return MakeEvaluate(MakeLoad(region.buffer(), end), site.origin());
    };
    probes.push_back(MakeIf(Gt(least, 0), MakeSeq(site.store(), {probe(first), probe(last)})));
  }
  return MakeSeq(site.store(), probes);
}

// What TMA does by itself, for a copy that threads have made.
Lowered CreditBytes(const Site& site, std::string_view variant) {
  if (site.kernel.options.gpu.capability < kFirstWithByteCounts) {
    return Because("an mbarrier counts bytes only from sm_90, and the target is ",
                   site.kernel.options.gpu.architecture, "; use a CopyPipeline");
  }
  Expr bytes = site.Int(Bytes(site.steps[0].target.type()));
  for (const TileAxis& axis : site.steps[0].spatial) bytes = bytes * axis.extent;
  const Stmt credit = MakeSeq(
      site.store(),
      {site.Ptx("fence.acq_rel.cta"), site.Ptx("mbarrier.complete_tx.shared.b64",
                                               {site.mbarrier, Convert(Type::kUInt32, bytes)})});
  return MakeSeq(site.store(), {variant == kCpAsyncVariant ? site.Ptx("cp.async.wait_all") : Stmt(),
                                site.Barrier(), site.ByLeader(credit)});
}

// Reads what the regions' bounds load before the call stores anything, and only once.
Nodes PinBounds(Site& site) {
  Nodes lets;
  NodeMap<Node> names;
  for (const TileCall call : CallsOf(site)) {
    for (const Range range : Collect<Range>(call)) {
      Walk(range, [&](Node node) {
        if (!node.has_load() || (!node.Is<Load>() && !IsLazy(node))) return node.has_load();
        if (names.contains(node)) return false;
        const Var name = names[node] = MakeVar(site.store(), "bound", node.type());
        lets.push_back(MakeLet(name, node, site.origin()));
        return false;
      });
    }
  }
  if (lets.empty()) return lets;
  site.call = Substitute(site.call, names);
  for (TileStep& step : site.steps) {
    step = Substituted(step, names);
    for (const auto& [var, extent] : AllAxes(step)) site.kernel.simplifier.SetRange(var, extent);
  }
  return lets;
}

bool IsSameCall(Stmt a, Stmt b) {
  return a.Is<Evaluate>() && b.Is<Evaluate>() && Evaluate(a).value() == Evaluate(b).value();
}

absl::StatusOr<Dispatched> Complete(const Site& site, const Variant& variant, Nodes statements,
                                    Stmt body) {
  for (const TileStep& step : site.steps) {
    statements.push_back(MakeSeq(site.store(), AssertionsOf(step, site.origin())));
  }
  if (variant.uses_pointers) statements.push_back(Probes(site));
  statements.push_back(body);
  if (site.mbarrier && !site.announces_bytes && variant.name != kTmaVariant) {
    KILN_ASSIGN_OR_RETURN(statements.emplace_back(), CreditBytes(site, variant.name));
  }
  const Nodes last = StatementsOf(statements.back());
  if (EndsWithBarrier(site) && (last.empty() || !IsSameCall(last.back(), site.Barrier()))) {
    statements.push_back(site.Barrier());
  }
  return Dispatched{MakeSeq(site.store(), statements), variant.name};
}

void Report(const Site& site, TileChoice choice) {
  if (site.kernel.options.choices == nullptr) return;
  const std::vector<TileCall> calls = CallsOf(site);
  for (const TileCall call : calls) {
    const std::string_view name = WrittenRegions(call)[0].buffer().name();
    choice.node = call.origin();
    choice.call = absl::StrCat(NameOf(site.team.scope), ".", PrimitiveName(call.op()),
                               name.empty() ? "" : " to ", name, calls.size() > 1 ? ", fused" : "");
    site.kernel.options.choices->push_back(choice);
  }
}

}  // namespace

bool EndsWithBarrier(const Site& site) {
  const Op op = site.call.op();
  if (site.fused.empty() && (op == Op::kTileCopy || op == Op::kTileGemmAsync)) return false;
  return !IsAsyncCopy(site) && std::ranges::any_of(site.steps, [&](const TileStep& step) {
    return site.SpaceOf(step.target.buffer()) == Space::kShared;
  });
}

absl::StatusOr<Dispatched> Dispatch(Site& site) {
  std::string_view forced = TextHint(site.call, kDispatchHint);
  if (IsAmong(forced, kOpenNames)) forced = "";
  const std::string_view primitive = PrimitiveName(site.call.op());
  const Nodes bounds = PinBounds(site);
  TileChoice choice;
  std::vector<std::string_view> names;
  absl::Status last;
  for (const Variant& variant : kVariants) {
    if (!variant.suits(site)) continue;
    names.push_back(variant.name);
    if (!forced.empty() && forced != variant.name && !IsAmong(forced, variant.aliases)) {
      choice.rejected.emplace_back(variant.name, absl::StrCat("dispatch is \"", forced, "\""));
      continue;
    }
    const Lowered lowered = variant.lower(site);
    if (lowered.ok()) {
      choice.variant = variant.name;
      Report(site, std::move(choice));
      return Complete(site, variant, bounds, *lowered);
    }
    last = lowered.status();
    choice.rejected.emplace_back(variant.name, last.message());
  }
  if (last.ok()) {
    return Because(primitive, " has no variant '", forced, "'",
                   IsAmong(forced, kTensorMemoryNames) ? ", since Kiln has no tensor memory" : "",
                   "; it has ", absl::StrJoin(names, ", "));
  }
  return Because(primitive, forced.empty() ? "" : absl::StrCat(" cannot use '", forced, "'"), ": ",
                 last.message());
}

}  // namespace kiln::tiles
