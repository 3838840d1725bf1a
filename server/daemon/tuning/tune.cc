#include "server/daemon/tuning/tune.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/common/text.h"
#include "server/daemon/modules/kernel_set.h"
#include "server/daemon/requests/parallel.h"
#include "server/daemon/tuning/rig.h"
#include "server/daemon/tuning/search.h"
#include "server/daemon/tuning/subjects.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

constexpr double kUsualBudgetSeconds = 30, kMostBudgetSeconds = 3600;
// Better a few kernels tuned than all given too little.
constexpr absl::Duration kLeastShare = absl::Seconds(2);
// More at once would try many neighbours of a leader that the first of them has overtaken.
constexpr int kMostAtOnce = 8;
constexpr size_t kMostTextBytes = 200;
constexpr absl::Duration kBusyPause = absl::Milliseconds(50);

// A full queue says nothing about a candidate, and must not cost a winner.
absl::Status OutlastFullQueue(const Caller& caller, absl::FunctionRef<absl::Status()> compile) {
  for (; !caller.gone(); absl::SleepFor(kBusyPause)) {
    if (absl::Status status = compile(); !RetryDelay(status)) return status;
  }
  return CallerGone();
}

// Compiles past the cache, so that losers leave nothing in it.
class KernelLaboratory : public Laboratory {
 public:
  KernelLaboratory(CachingCompiler& compiler, Rig& rig, const Subject& subject, const Build& build,
                   const Caller& caller)
      : compiler_(compiler), rig_(rig), subject_(subject), build_(build), caller_(caller) {}

  absl::Duration TimeLeft() override {
    return caller_.gone() ? absl::ZeroDuration() : rig_.TimeLeft();
  }
  size_t Width() override { return std::min(compiler_.workers(), kMostAtOnce); }

  std::vector<absl::StatusOr<Candidate>> Compile(std::span<const ChoiceList> batch,
                                                 absl::Duration reserve) override {
    const Caller hurried = caller_.Until([&] { return TimeLeft() <= reserve; });
    std::vector<v1::StoredKernel> kernels(batch.size());
    std::vector<absl::Status> outcomes(batch.size(), CallerGone());
    ForEach(batch.size(), batch.size(), hurried, [&](size_t index) {
      v1::WorkerJob job;
      build_.AddTo(*job.mutable_compile());
      job.mutable_compile()->mutable_function()->set_ir(subject_.function.ir());
      job.mutable_compile()->mutable_options()->mutable_choices()->Assign(batch[index].begin(),
                                                                          batch[index].end());
      outcomes[index] =
          OutlastFullQueue(hurried, [&] { return compiler_.Ask(job, kernels[index], hurried); });
      return absl::OkStatus();
    }).IgnoreError();

    std::vector<absl::StatusOr<Candidate>> candidates;
    for (size_t index = 0; index < batch.size(); ++index) {
      const v1::KernelImage& image = kernels[index].image();
      if (!outcomes[index].ok()) {
        candidates.emplace_back(outcomes[index]);
      } else if (!image.refusals().empty()) {
        candidates.emplace_back(absl::UnimplementedError(image.refusals(0).message()));
      } else {
        const Blob stored = std::make_shared<std::string>(kernels[index].SerializeAsString());
        candidates.emplace_back(Describe(rig_.Add(ToLaunchable(stored)), image));
      }
    }
    return candidates;
  }

  absl::Status Check(uint64_t id) override { return rig_.Check(id); }
  absl::StatusOr<double> Time(uint64_t id) override { return rig_.Time(id); }
  void Drop(uint64_t id) override { rig_.Drop(id); }

  absl::StatusOr<Findings> Run(const ChoiceList& incumbent, absl::Duration budget) {
    KILN_RETURN_IF_ERROR(rig_.Prepare(ToLaunchable(subject_.stored), *subject_.workload,
                                      build_.options.check() != v1::BOUNDS_CHECK_NONE, budget));
    return Search(*this, Describe(Rig::kReference, subject_.image), incumbent);
  }

 private:
  Launchable ToLaunchable(Blob stored) const {
    return {.stored = std::move(stored), .names = subject_.function.names(), .kind = "kernel"};
  }

  static Candidate Describe(uint64_t id, const v1::KernelImage& image) {
    return {id,
            {image.decisions().begin(), image.decisions().end()},
            Hash({image.cpu_object(), image.gpu_program().SerializeAsString()})};
  }

  CachingCompiler& compiler_;
  Rig& rig_;
  const Subject& subject_;
  const Build& build_;
  const Caller& caller_;
};

v1::TunedKernel Skipped(const v1::CanonicalFunction& function, std::string_view reason) {
  v1::TunedKernel report;
  report.set_name(function.names().function());
  report.set_outcome("skipped");
  report.set_reason(reason);
  return report;
}

// Its claim on the budget. Time grows with it more slowly than the kernel's own does, since
// compiling does not.
double WeightOf(const Subject& subject) {
  return subject.workload.ok() ? std::sqrt(subject.calls * (subject.workload->Elements() + 1)) : 0;
}

class Tuner {
 public:
  Tuner(Daemon& daemon, const Build& build, std::string hardware, const Caller& caller)
      : daemon_(daemon),
        build_(build),
        hardware_(std::move(hardware)),
        caller_(
            caller.Until([&] { return caller.gone() || daemon.sessions().services().draining; })),
        rig_(daemon.sessions().services(), caller_, build.target) {}

  // The heaviest go first, and each has a share of what the others have left.
  absl::Status TuneAll(std::vector<Subject>& subjects, absl::Duration budget,
                       v1::TuneResponse& response) {
    std::ranges::stable_sort(subjects, std::greater(), WeightOf);
    double weights = 0;
    for (const Subject& subject : subjects) weights += WeightOf(subject);
    const Stopwatch stopwatch;
    for (const Subject& subject : subjects) {
      v1::TunedKernel& report = *response.add_kernels();
      if (!subject.workload.ok()) {
        report = Skipped(subject.function, subject.workload.status().message());
        continue;
      }
      const absl::Duration left = budget - stopwatch.Elapsed();
      const absl::Duration share = std::max(left * (WeightOf(subject) / weights), kLeastShare);
      weights -= WeightOf(subject);
      KILN_ASSIGN_OR_RETURN(report, TuneOne(subject, std::min(share, left)));
      daemon_.metrics().CountTuning(report.outcome(), report.discarded_size());
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::TunedKernel> TuneOne(const Subject& subject, absl::Duration budget) {
    constexpr char kNoTime[] = "the budget ran out before any candidate could be judged";
    if (budget <= absl::ZeroDuration()) return Skipped(subject.function, kNoTime);
    ChoiceList incumbent;
    if (const auto earlier = daemon_.tunings().Find(subject.key, build_.target)) {
      incumbent.assign(earlier->tuning.choices().begin(), earlier->tuning.choices().end());
    }
    const absl::StatusOr<Findings> findings =
        KernelLaboratory(daemon_.compiler(), rig_, subject, build_, caller_).Run(incumbent, budget);
    if (daemon_.sessions().services().draining) {
      return absl::UnavailableError("the daemon is draining");
    }
    if (caller_.gone()) return CallerGone();
    if (absl::IsInvalidArgument(findings.status())) return findings.status();
    if (absl::IsOutOfRange(findings.status())) {
      return Skipped(subject.function, findings.status().message());
    }
    if (!findings.ok()) {
      const bool is_late = rig_.TimeLeft() <= absl::ZeroDuration();
      return Skipped(subject.function,
                     is_late ? kNoTime
                             : absl::StrCat("the untuned kernel failed on the inputs: ",
                                            findings.status().message()));
    }
    v1::TunedKernel report = Skipped(subject.function, kNoTime);
    for (const v1::DiscardedCandidate& discarded : findings->discarded) {
      spdlog::warn("discarding the candidate [{}] of {}: {}",
                   absl::StrJoin(discarded.choices(), ", "), subject.key, discarded.reason());
      *report.add_discarded() = discarded;
    }
    if (!findings->conclusive) return report;
    report.clear_reason();
    report.set_outcome(findings->winner.empty() ? "unchanged" : "faster");
    report.set_complete(findings->complete);
    KILN_ASSIGN_OR_RETURN(*report.mutable_tuning(), Store(subject, *findings));
    return report;
  }

  absl::StatusOr<v1::Tuning> Store(const Subject& subject, const Findings& findings) {
    const v1::CanonicalFunction& function = subject.function;
    v1::Tuning tuning;
    tuning.set_hardware(hardware_);
    tuning.mutable_choices()->Assign(findings.winner.begin(), findings.winner.end());
    tuning.set_untuned_seconds(findings.untuned_seconds);
    tuning.set_seconds(findings.seconds);
    tuning.set_candidates(findings.timed);
    tuning.set_sizes(Shortened(subject.workload->sizes, kMostTextBytes));
    tuning.set_key(subject.key);
    tuning.set_name(Shortened(function.names().function(), kMostTextBytes));
    // The binary comes first, so that no replica hears of a winner that it would have to compile.
    const Build tuned = build_.Following(tuning);
    CachingCompiler& compiler = daemon_.compiler();
    if (compiler.Find(CachingCompiler::Key(function.digest(), tuned)).stored == nullptr) {
      const absl::Status status = OutlastFullQueue(caller_, [&] {
        return compiler.Compile(function, function.ir(), tuned, caller_).status();
      });
      KILN_RETURN_IF_ERROR(InFunction(function, status));
    }
    spdlog::info("tuned {} for {}: {:.1f} us, from {:.1f} us, among {} candidates", tuning.name(),
                 hardware_, tuning.seconds() * 1e6, tuning.untuned_seconds() * 1e6, findings.timed);
    return daemon_.tunings().Publish(std::move(tuning));
  }

  Daemon& daemon_;
  const Build& build_;
  const std::string hardware_;
  const Caller caller_;
  Rig rig_;
};

absl::Status Forget(Daemon& daemon, const Modules::Order& order, const std::string& name,
                    const Caller& caller, v1::TuneResponse& response) {
  KILN_ASSIGN_OR_RETURN(const auto kernels, KernelsNamed(daemon.modules(), order, name, caller));
  for (const v1::CanonicalFunction& function : kernels) {
    const std::optional<StoredTuning> found = daemon.tunings().Find(
        CachingCompiler::Key(function.digest(), order.build), order.build.target);
    v1::TunedKernel& report = *response.add_kernels() = Skipped(function, "it is not tuned");
    if (!found) continue;
    report.clear_reason();
    report.set_outcome("forgotten");
    *report.mutable_tuning() = found->tuning;
    // Removing the entry would not do, since other replicas would put theirs back.
    v1::Tuning forgotten;
    forgotten.set_hardware(found->tuning.hardware());
    forgotten.set_key(found->tuning.key());
    forgotten.set_name(found->tuning.name());
    daemon.tunings().Publish(std::move(forgotten));
    daemon.metrics().CountTuning(report.outcome(), 0);
    spdlog::info("forgot the tuning of {} for {}", found->tuning.name(), found->tuning.hardware());
  }
  return absl::OkStatus();
}

absl::Status CheckTunable(const Daemon& daemon, const v1::TuneRequest& request,
                          const Build& build) {
  if (!(request.budget_seconds() >= 0 && request.budget_seconds() <= kMostBudgetSeconds)) {
    return absl::InvalidArgumentError(absl::StrCat("the budget must be positive and at most ",
                                                   kMostBudgetSeconds, " seconds, not ",
                                                   request.budget_seconds()));
  }
  if (build.options.opt() == 1) {
    return absl::InvalidArgumentError("opt=1 keeps loops as written, and leaves nothing to tune");
  }
  if (!daemon.config().cache_only) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "tuning compiles, and the daemon runs with --cache-only; tune on one that does not, with the "
      "same hardware");
}

absl::Status TuneModule(Daemon& daemon, const Modules::Order& order, std::string hardware,
                        const v1::TuneRequest& request, const Caller& caller,
                        v1::TuneResponse& response) {
  KILN_RETURN_IF_ERROR(CheckTunable(daemon, request, order.build));
  // In parallel, and to learn of whatever the target cannot run.
  KILN_ASSIGN_OR_RETURN(const v1::CompileResponse compiled,
                        daemon.modules().CompileOrOpen(request, caller));
  *response.mutable_diagnostics() = compiled.diagnostics();
  if (!response.diagnostics().empty()) return absl::OkStatus();
  Examples examples = request.arguments();
  KILN_ASSIGN_OR_RETURN(std::vector<Subject> subjects,
                        FindSubjects(daemon, order, request, examples, caller));
  KILN_ASSIGN_OR_RETURN(const Scoped turn, daemon.tuning_turns().Enter(caller));
  KILN_ASSIGN_OR_RETURN(const Scoped place, daemon.sessions().Reserve(caller.tenant));
  const double seconds = request.budget_seconds();
  return Tuner(daemon, order.build, std::move(hardware), caller)
      .TuneAll(subjects, absl::Seconds(seconds > 0 ? seconds : kUsualBudgetSeconds), response);
}

}  // namespace

absl::StatusOr<v1::TuneResponse> Tune(Daemon& daemon, const v1::TuneRequest& request,
                                      const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Modules::Order order, daemon.modules().OrderFor(request, caller));
  KILN_ASSIGN_OR_RETURN(std::string hardware, daemon.tunings().HardwareFor(order.build.target));
  v1::TuneResponse response;
  *response.mutable_diagnostics() = order.functions.outline.diagnostics();
  if (!response.diagnostics().empty()) return response;
  daemon.tunings().CatchUp();
  KILN_RETURN_IF_ERROR(
      request.forget() ? Forget(daemon, order, request.kernel(), caller, response)
                       : TuneModule(daemon, order, std::move(hardware), request, caller, response));
  std::ranges::sort(*response.mutable_kernels(), {}, &v1::TunedKernel::name);
  return response;
}

}  // namespace kiln::server
