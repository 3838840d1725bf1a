// Walks each launch, and hands its tile calls to their variants and its pipelines to their lowerer.
#include <algorithm>

#include "base/status_macros.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"
#include "core/ir/statements.h"
#include "core/passes/passes.h"
#include "core/tiles/gpu/census.h"
#include "core/tiles/gpu/fusion.h"
#include "core/tiles/gpu/pipeline.h"
#include "core/tiles/gpu/proxies.h"
#include "core/tiles/gpu/steps.h"
#include "core/tiles/plain.h"

namespace kiln::tiles {
namespace {

// TMA needs the first. The swizzles of TMA and wgmma repeat within the second.
constexpr uint32_t kBoxAlignment = 128, kSwizzleAlignment = 1024;
// In all the copies that unrolling makes of one loop.
constexpr int64_t kMaxCopiedNodes = 20'000;

bool HasTiles(Node node) {
  return node.Contains(Kind::kTileCall) || node.Contains(Kind::kCompose) ||
         node.Contains(Kind::kPipeline) || node.Contains(Kind::kCopyPipeline);
}

// Hardware swizzles an address, and a layout an offset, so the two agree only in aligned storage.
Function AlignSharedTiles(Function function) {
  Simplifier simplifier(function);
  const StorageMap storage(function, simplifier);
  NodeMap<Node> aligned;
  for (const TileCall call : Collect<TileCall>(function)) {
    constexpr Op kByHardware[] = {Op::kTileCopyAsync, Op::kPipelineCopy, Op::kTileGemm,
                                  Op::kTileGemmAsync};
    if (std::ranges::count(kByHardware, call.op()) == 0) continue;
    for (const Region region : Collect<Region>(call)) {
      const Buffer buffer = region.buffer(), owner = storage.StartOf(buffer).owner;
      if (!owner || storage.SpaceOf(owner) != Space::kShared) continue;
      const int bits = buffer.layout() ? buffer.layout().swizzle_bits() : 0;
      Buffer::Fields fields = Buffer(aligned.emplace(owner, owner).first->second).fields();
      fields.align = std::max(fields.align, bits < 3 ? kBoxAlignment << bits : kSwizzleAlignment);
      aligned[owner] = owner.With(fields);
    }
  }
  return Substitute(function, aligned);
}

bool IsPrimitive(Stmt statement) {
  return statement.Is<TileCall>() && !OperandOf(statement, "pipeline");
}

bool AlwaysLeaves(Stmt statement) {
  const Nodes all = statement ? StatementsOf(statement) : Nodes();
  return std::ranges::any_of(all, [](Stmt s) { return s.Is<Jump>() || EndsThread(s); });
}

class TileLowerer {
 public:
  TileLowerer(Function function, const PassOptions& options)
      : store_(function.store()),
        options_(options),
        simplifier_(function),
        storage_(function, simplifier_) {}

  Stmt Lower(Stmt statement) {
    if (statement.Is<Seq>()) return LowerSequence(statement.children());
    if (statement.Is<TileCall>()) return LowerCall(statement);
    if (statement.Is<Compose>()) return LowerComposed(statement);
    if (statement.Is<Launch>()) return HasTiles(statement) ? LowerLaunch(statement) : statement;
    if (const If branch = statement.As<If>()) {
      const Expr condition = branch.condition();
      const Stmt then_body = LowerGiven(condition, true, branch.then_body());
      return branch.With({condition, then_body, LowerGiven(condition, false, branch.else_body())});
    }
    if (const For loop = statement.As<For>()) {
      simplifier_.SetRange(loop.var(), loop.extent());
      if (FindThreadTag(loop.thread()).value_or(0) < kFirstThreadAxis) {
        first_steps_[loop.var()] = Like(loop.var(), 0);
      }
    }
    return MapStatements(statement, [&](Stmt inner) { return Lower(inner); });
  }

 private:
  Nodes& Facts() { return kernel_ ? kernel_->facts : host_facts_; }

  void Learn(Expr condition, bool holds) {
    const std::span<const Node> parts = condition.children();
    if (AsCall(condition, Op::kNot)) return Learn(parts[0], !holds);
    if (AsCall(condition, holds ? Op::kAnd : Op::kOr) && condition.depth() <= kMaxRecursedSpine) {
      for (const Expr part : parts) Learn(part, holds);
    } else if (AsCall(condition, Op::kNe) && !holds) {
      Learn(Eq(parts[0], parts[1]), true);
    } else {
      Facts().push_back(holds ? condition : Apply(Op::kNot, {condition}));
    }
  }

  Stmt LowerGiven(Expr condition, bool holds, Stmt body) {
    if (!body) return body;
    const size_t known = Facts().size();
    Learn(condition, holds);
    body = Lower(body);
    Facts().resize(known);
    return body;
  }

  Stmt LowerSequence(std::span<const Node> statements) {
    const size_t known = Facts().size();
    Nodes lowered;
    for (size_t i = 0; i < statements.size(); ++i) {
      const Stmt statement = statements[i];
      if (statement.Is<AnyPipeline>()) {
        lowered.push_back(LowerPipeline(statement, statements.subspan(i + 1)));
        break;
      }
      if (is_composed_ && kernel_ != nullptr && IsPrimitive(statement)) {
        i += LowerRun(statements.subspan(i), lowered) - 1;
        continue;
      }
      lowered.push_back(statement.Is<AnyDeclaration>() ? Declare(statement) : Lower(statement));
      if (statement.Is<Assert>()) Learn(Assert(statement).condition(), true);
      if (const If branch = statement.As<If>()) {
        if (AlwaysLeaves(branch.then_body())) Learn(branch.condition(), false);
        if (AlwaysLeaves(branch.else_body())) Learn(branch.condition(), true);
      }
    }
    Facts().resize(known);
    return MakeSeq(store_, lowered);
  }

  // Its hints say nothing to Kiln, and one that is inside it adds nothing.
  Stmt LowerComposed(Compose compose) {
    const bool was_composed = std::exchange(is_composed_, true);
    const Stmt body = Lower(Rewrite(compose.body(), [&](Node node) -> Node {
      if (node.Is<Compose>()) return Compose(node).body();
      return node.Is<Seq>() ? MakeSeq(store_, node.children()) : node;
    }));
    is_composed_ = was_composed;
    return body;
  }

  // Fuses the calls of one scope with which the statements begin, and says how many it took. Where
  // it cannot, each call still sees what those before it stored.
  size_t LowerRun(std::span<const Node> statements, Nodes& lowered) {
    std::vector<Site> passes;
    size_t taken = 0;
    for (; taken < statements.size(); ++taken) {
      const Stmt statement = statements[taken];
      if (statement.Is<AnyDeclaration>() && !statement.Is<AnyPipeline>() && !statement.has_load()) {
        lowered.push_back(Declare(statement));
        continue;
      }
      if (!IsPrimitive(statement) ||
          TileCall(statement).scope() != TileCall(statements[0]).scope()) {
        break;
      }
      const absl::StatusOr<Site> site = SiteOf(statement);
      if (!site.ok()) Refuse(statement, site.status());
      if (site.ok() && (passes.empty() || !Fuse(passes.back(), *site))) passes.push_back(*site);
    }
    TileSteps unsettled;
    for (Site& site : passes) {
      if (MeetInMemory(site, unsettled, site.steps)) {
        lowered.push_back(site.Barrier());
        unsettled.clear();
      }
      unsettled.insert(unsettled.end(), site.steps.begin(), site.steps.end());
      if (EndsWithBarrier(site)) unsettled.clear();
      const absl::StatusOr<Dispatched> pass = Dispatch(site);
      lowered.push_back(pass.ok() ? pass->statement : Refuse(site.call, pass.status()));
    }
    return taken;
  }

  Stmt Declare(Stmt declaration) {
    if (!kernel_ || declaration.Is<Let>()) return declaration;
    const Buffer buffer = declaration.children().back();
    if (!IsSpread(buffer) || declaration.Is<Match>()) return declaration;
    Buffer::Fields fields = buffer.fields();
    fields.shape = {MakeInt(store_, Span(FromNode(buffer.layout())))};
    fields.layout = {};
    const Buffer share = buffer.With(fields);
    kernel_->shares[buffer] = share;
    return Substitute(declaration, buffer, share);
  }

  Stmt LowerLaunch(Launch launch) {
    Kernel kernel(launch, options_, simplifier_, storage_);
    kernel.facts = host_facts_;
    kernel_ = &kernel;
    Launch::Fields fields = launch.fields();
    fields.body = FenceProxies(kernel, kernel.WithScratch(Lower(fields.body)));
    kernel_ = nullptr;
    const NodeMap<Node> shares(kernel.shares.begin(), kernel.shares.end());
    fields.body = Substitute(fields.body, shares);
    return launch.With(fields);
  }

  Stmt LowerPipeline(Stmt declaration, std::span<const Node> rest) {
    const Pipeline::Fields fields = PipelineFields(declaration);
    if (!kernel_) return Refuse(declaration, Because("a pipeline belongs after T.device_entry()"));
    const absl::StatusOr<Team> team = kernel_->TeamOf(fields.thread_scope);
    if (!team.ok()) return Refuse(declaration, team.status());
    PipelineLowerer pipeline(*kernel_, declaration, *team);
    pipelines_[fields.var] = &pipeline;
    const Lowered lowered = pipeline.Finish(LowerSequence(rest));
    pipelines_.erase(fields.var);
    if (!lowered.ok()) return Refuse(declaration, lowered.status());
    return Substitute(*lowered, fields.var, Like(fields.var, 0));
  }

  Stmt LowerCall(TileCall call) {
    const Lowered lowered = TryCall(call);
    return lowered.ok() ? *lowered : Refuse(call, lowered.status());
  }

  Lowered TryCall(TileCall call) {
    if (const Node pipeline = OperandOf(call, "pipeline")) {
      if (!pipelines_.contains(pipeline)) return Because("this is no pipeline of the kernel");
      return pipelines_.at(pipeline)->See(call);
    }
    if (!kernel_) {
      const bool is_plain = call.scope() == TileScope::kThread &&
                            !FindAnnotation(call.hints(), kMbarrierHint) &&
                            std::ranges::none_of(Collect<Buffer>(call), IsSpread);
      if (is_plain) return AsLoops(call, storage_);
      return Because("this ", PrimitiveName(call.op()),
                     " needs the threads of a kernel: put it after T.device_entry()");
    }
    KILN_ASSIGN_OR_RETURN(Site site, SiteOf(call));
    KILN_ASSIGN_OR_RETURN(const Dispatched dispatched, Dispatch(site));
    return dispatched.statement;
  }

  absl::StatusOr<Site> SiteOf(TileCall call) {
    KILN_ASSIGN_OR_RETURN(const Team team, kernel_->TeamOf(call.scope()));
    const auto holds_in_all = [&](Expr fact) { return kernel_->IsKnownAtLaunch(fact); };
    if (team.size * team.count < kernel_->threads && std::ranges::all_of(Facts(), holds_in_all)) {
      return Because("a block of ", kernel_->threads, " threads is no whole number of ",
                     NameOf(team.scope), "s; keep the odd threads from this call");
    }
    KILN_RETURN_IF_ERROR(CheckAgreement(call, team));
    KILN_ASSIGN_OR_RETURN(TileSteps steps, StepsOf(call));
    Site site = {*kernel_, call, team, std::move(steps)};
    if (call.op() == Op::kTileCopyAsync)
      site.mbarrier = FindAnnotation(call.hints(), kMbarrierHint);
    for (const TileStep& step : site.steps) {
      for (const auto& [var, extent] : AllAxes(step)) simplifier_.SetRange(var, extent);
    }
    return site;
  }

  // A team divides the elements, so if each thread named its own, most would be left unwritten.
  absl::Status CheckAgreement(TileCall call, const Team& team) const {
    const std::vector<Var> ids = Collect<Var>(kernel_->thread);
    for (const Region region : WrittenRegions(call)) {
      if (team.size == 1 || storage_.SpaceOf(region.buffer()) == Space::kPrivate) continue;
      for (const Range range : region.ranges()) {
        const Expr begin = Convert(kIndexType, Substitute(range.begin(), first_steps_));
        if (std::ranges::none_of(ids, [&](Var id) { return Mentions(begin, id); })) continue;
        if (!Census(*kernel_, team).Disagrees(begin)) continue;
        return Because(PrimitiveName(call.op()), ": the threads of one ", NameOf(team.scope),
                       " name different regions to write, but they make one call together; use a "
                       "narrower scope");
      }
    }
    return absl::OkStatus();
  }

  Stmt Refuse(Stmt where, const absl::Status& why) {
    options_.refusals->push_back({where.origin(), std::string(why.message())});
    return MakeSeq(store_, {});
  }

  Store& store_;
  const PassOptions& options_;
  Simplifier simplifier_;
  StorageMap storage_;
  Nodes host_facts_;
  // 0 for each counter, but for the ids of threads.
  NodeMap<Node> first_steps_;
  // Null outside a launch.
  Kernel* kernel_ = nullptr;
  NodeMap<PipelineLowerer*> pipelines_;
  bool is_composed_ = false;
};

// Registers cannot be indexed, so a loop that picks a part of a spread buffer is copied out.
Stmt UnrollOverRegisters(Stmt node) {
  if (!node.Contains(Kind::kTileCall)) return node;
  Store& store = node.store();
  const For loop = node.As<For>();
  const auto picks = [&](Region region) {
    return IsSpread(region.buffer()) && Mentions(region, loop.var());
  };
  const std::optional<int64_t> count =
      loop ? ConstantInt(FoldToConstant(loop.extent())) : std::nullopt;
  if (!count || loop.loop_kind() == LoopKind::kThreadBound ||
      *count > kMaxCopiedNodes / loop.body().tree_size() || loop.body().Contains(Kind::kJump) ||
      std::ranges::none_of(Collect<Region>(loop), picks)) {
    return MapStatements(node, UnrollOverRegisters);
  }
  const Stmt body = UnrollOverRegisters(loop.body());
  Nodes copies;
  for (int64_t i = 0; i < *count; ++i) {
    copies.push_back(Instantiate(body, loop.var(), MakeInt(store, i)));
  }
  return MakeSeq(store, copies);
}

}  // namespace
}  // namespace kiln::tiles

namespace kiln {

Function LowerTilesForGpu(Function function, const PassOptions& options) {
  if (!tiles::HasTiles(function)) return function;
  function =
      tiles::AlignSharedTiles(WithBody(function, tiles::UnrollOverRegisters(function.body())));
  return WithBody(function, tiles::TileLowerer(function, options).Lower(function.body()));
}

}  // namespace kiln
