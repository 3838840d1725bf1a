#include "server/daemon/admin/explain.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "server/daemon/modules/known_kernels.h"
#include "server/daemon/modules/stored.h"

namespace kiln::server {
namespace {

// How many of this daemon's kernels are searched, and how many leads are followed.
constexpr size_t kMostSearched = 20'000;
constexpr size_t kMostLeads = 16;
// A kernel of another name must be this alike to be worth mentioning.
constexpr double kLeastLikeness = 0.5;
// A name in common suggests an edit. A setting in common only breaks ties.
constexpr double kNameWeight = 0.25;
constexpr double kMismatchWeight = 0.001;

std::string CheckName(v1::BoundsCheck check) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::BoundsCheck_Name(check), "BOUNDS_CHECK_"));
}

std::string ShardingText(const v1::Options& options) {
  if (!options.has_sharding()) return "none";
  return absl::StrCat("member ", options.sharding().member(), " of ",
                      absl::StrJoin(options.sharding().mesh(), "x"));
}

std::string ChoicesText(const v1::KernelFacts& facts) {
  const auto& choices = facts.options().choices();
  return choices.empty() ? "none" : absl::StrCat("choices ", absl::StrJoin(choices, ", "));
}

std::vector<v1::Mismatch> Mismatches(const v1::KernelFacts& wanted, const v1::KernelFacts& cached) {
  std::vector<v1::Mismatch> found;
  const auto compare = [&](std::string_view what, const auto& text_of) {
    if (text_of(wanted) == text_of(cached)) return;
    v1::Mismatch& mismatch = found.emplace_back();
    mismatch.set_what(what);
    mismatch.set_requested(text_of(wanted));
    mismatch.set_cached(text_of(cached));
  };
  using Facts = const v1::KernelFacts&;
  compare("target", [](Facts facts) { return facts.target(); });
  compare("opt", [](Facts facts) { return absl::StrCat(facts.options().opt()); });
  compare("check", [](Facts facts) { return CheckName(facts.options().check()); });
  compare("fast_math",
          [](Facts facts) { return std::string(facts.options().fast_math() ? "true" : "false"); });
  compare("sharding", [](Facts facts) { return ShardingText(facts.options()); });
  compare("tuning", ChoicesText);
  compare("toolchain", [](Facts facts) { return facts.toolchain(); });
  return found;
}

double Likeness(const v1::KernelFacts& a, const v1::KernelFacts& b) {
  if (a.digest() == b.digest()) return 1;
  const int size = std::min(a.sketch_size(), b.sketch_size());
  int equal = 0;
  for (int index = 0; index < size; ++index) equal += a.sketch(index) == b.sketch(index) ? 1 : 0;
  // Short of 1, which only equal functions get.
  return equal / (size + 1.0);
}

// The kernels that may be what the caller expected to hit, the likeliest first.
std::vector<const v1::KernelFacts*> Leads(const v1::KernelFacts& wanted,
                                          const std::vector<KnownKernel>& known) {
  using Score = std::pair<bool, double>;
  std::vector<std::pair<Score, const v1::KernelFacts*>> scored;
  for (const auto& [facts, used] : known) {
    const bool came_later =
        wanted.compiled_at() != 0 && facts.compiled_at() >= wanted.compiled_at();
    if (came_later || facts.key() == wanted.key()) continue;
    const double likeness = Likeness(wanted, facts);
    const bool namesake = facts.name() == wanted.name();
    if (!namesake && likeness < kLeastLikeness) continue;
    const double score = likeness + (namesake && likeness < 1 ? kNameWeight : 0) -
                         kMismatchWeight * static_cast<double>(Mismatches(wanted, facts).size());
    scored.push_back({{facts.digest() == wanted.digest(), score}, &facts});
  }
  // Among equals, the one that was used last.
  std::ranges::stable_sort(scored, std::greater(), [](const auto& lead) { return lead.first; });
  scored.resize(std::min(scored.size(), kMostLeads));
  std::vector<const v1::KernelFacts*> leads;
  for (const auto& [score, facts] : scored) leads.push_back(facts);
  return leads;
}

class Explainer {
 public:
  Explainer(Daemon& daemon, const Caller& caller)
      : cache_(daemon.cache()), compiler_(daemon.compiler()), caller_(caller) {}

  absl::StatusOr<v1::Explanation> Explain(const v1::CanonicalFunction& function,
                                          const Build& build) {
    v1::Explanation explanation;
    explanation.set_kernel(function.names().function());
    const Variant variant = compiler_.VariantOf(function.digest(), build);
    explanation.set_key(variant.key);
    if (variant.tuned) *explanation.mutable_tuning() = variant.tuned->tuning;
    if (const Cache::Lookup hit = cache_.Peek({EntryKind::kKernel, explanation.key()}); hit.blob) {
      explanation.set_origin(OriginOf(hit.tier));
      return explanation;
    }
    KILN_ASSIGN_OR_RETURN(v1::KernelFacts wanted, FactsOf(function, build));
    *wanted.mutable_options()->mutable_choices() = explanation.tuning().choices();
    KILN_RETURN_IF_ERROR(AddNearest(function, wanted, explanation));
    return explanation;
  }

  // If `wanted` has been compiled, only the kernels that came before it count.
  absl::Status AddNearest(const v1::CanonicalFunction& function, const v1::KernelFacts& wanted,
                          v1::Explanation& explanation) {
    if (!known_) {
      KILN_ASSIGN_OR_RETURN(const Scoped turn, compiler_.AwaitTurn(caller_));
      known_ = RecentKernels(cache_, kMostSearched);
    }
    const std::optional<v1::StoredKernel> nearest = FindNearest(wanted);
    if (!nearest) return absl::OkStatus();

    explanation.set_likeness(Likeness(wanted, nearest->facts()));
    (*explanation.mutable_nearest() = nearest->facts()).clear_sketch();
    for (v1::Mismatch& mismatch : Mismatches(wanted, nearest->facts())) {
      *explanation.add_mismatches() = std::move(mismatch);
    }
    KILN_ASSIGN_OR_RETURN(const v1::Comparison comparison, Contrast(function, *nearest));
    if (comparison.has_difference()) *explanation.mutable_difference() = comparison.difference();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::KernelFacts> FactsOf(const v1::CanonicalFunction& function,
                                          const Build& build) {
    v1::WorkerJob job;
    *job.mutable_sketch() = function;
    v1::KernelFacts facts;
    KILN_RETURN_IF_ERROR(compiler_.Ask(job, facts, caller_));
    facts.set_digest(function.digest());
    facts.set_name(function.names().function());
    facts.set_target(build.target);
    *facts.mutable_options() = build.options;
    facts.set_toolchain(build.toolchain);
    return facts;
  }

  std::optional<v1::StoredKernel> FindNearest(const v1::KernelFacts& wanted) {
    for (const v1::KernelFacts* lead : Leads(wanted, *known_)) {
      const Blob content = cache_.Peek({EntryKind::kKernel, lead->key()}).blob;
      if (v1::StoredKernel kernel; content && kernel.ParseFromString(*content)) return kernel;
    }
    return std::nullopt;
  }

  absl::StatusOr<v1::Comparison> Contrast(const v1::CanonicalFunction& function,
                                          const v1::StoredKernel& cached) {
    v1::Comparison comparison;
    if (function.digest() == cached.facts().digest()) return comparison;
    const Blob ir = cache_.Peek({EntryKind::kFunction, cached.facts().digest()}).blob;
    if (ir == nullptr) return comparison;
    v1::WorkerJob job;
    *job.mutable_contrast()->mutable_a() = function;
    (*job.mutable_contrast()->mutable_b() = FunctionOf(cached)).set_ir(*ir);
    KILN_RETURN_IF_ERROR(compiler_.Ask(job, comparison, caller_));
    return comparison;
  }

  Cache& cache_;
  CachingCompiler& compiler_;
  const Caller& caller_;
  std::optional<std::vector<KnownKernel>> known_;  // Read at the first miss.
};

}  // namespace

absl::StatusOr<v1::ExplainResponse> Explain(Daemon& daemon, const v1::ExplainRequest& request,
                                            const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Modules::Order order,
                        daemon.modules().OrderFromSource(request.source(), request.target(),
                                                         request.options(), caller));
  v1::ExplainResponse response;
  *response.mutable_diagnostics() = order.functions.outline.diagnostics();
  daemon.tunings().CatchUp();
  Explainer explainer(daemon, caller);
  KILN_ASSIGN_OR_RETURN(const auto callees, daemon.modules().CalleesOf(order, caller));
  std::map<std::string, v1::CanonicalFunction> by_name;
  for (size_t index = 0; index < callees.size(); ++index) {
    const v1::CanonicalFunction function = order.functions.Whole(index);
    by_name[function.names().function()] = function;
    for (const v1::CanonicalFunction& callee : callees[index]) {
      by_name.try_emplace(callee.names().function(), callee);
    }
  }
  for (const auto& [name, function] : by_name) {
    KILN_ASSIGN_OR_RETURN(*response.add_explanations(), explainer.Explain(function, order.build));
  }
  return response;
}

absl::StatusOr<v1::Explanation> ExplainPastMiss(Daemon& daemon,
                                                const v1::CanonicalFunction& function,
                                                const v1::KernelFacts& facts,
                                                const Caller& caller) {
  v1::Explanation explanation;
  explanation.set_kernel(facts.name());
  explanation.set_key(facts.key());
  KILN_RETURN_IF_ERROR(Explainer(daemon, caller).AddNearest(function, facts, explanation));
  return explanation;
}

}  // namespace kiln::server
