#include "server/daemon/metrics/metrics.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"
#include "server/common/board.h"

namespace kiln::server {
namespace {

using prometheus::Registry;

auto& Counters(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name("kiln_" + name + "_total").Help(help).Register(registry);
}

auto& Gauges(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name("kiln_" + name).Help(help).Register(registry);
}

prometheus::Histogram& Times(Registry& registry, const std::string& name, const std::string& help) {
  const prometheus::Histogram::BucketBoundaries seconds(kBucketSeconds.begin(),
                                                        kBucketSeconds.end());
  return prometheus::BuildHistogram()
      .Name("kiln_" + name + "_seconds")
      .Help(help)
      .Register(registry)
      .Add({}, seconds);
}

// A counter for each value of an enumeration, by its number. All exist from the start, since
// Prometheus misses the increment that makes a series.
std::vector<prometheus::Counter*> ForEachValue(const google::protobuf::EnumDescriptor& values,
                                               const std::string& label,
                                               prometheus::Family<prometheus::Counter>& family) {
  const std::string_view prefix = absl::StripSuffix(values.value(0)->name(), "UNSPECIFIED");
  std::vector<prometheus::Counter*> counters = {nullptr};
  for (int number = 1; number < values.value_count(); ++number) {
    const std::string_view name = values.FindValueByNumber(number)->name();
    counters.push_back(
        &family.Add({{label, absl::AsciiStrToLower(absl::StripPrefix(name, prefix))}}));
  }
  return counters;
}

void Count(const std::vector<prometheus::Counter*>& counters, int number) {
  if (number > 0 && std::cmp_less(number, counters.size())) counters[number]->Increment();
}

void AddTier(Registry& now, const std::string& name, const v1::TierStatus& tier) {
  const auto add = [&](auto& family, uint64_t value) {
    family.Add({{"tier", name}}).Increment(static_cast<double>(value));
  };
  add(Counters(now, "cache_hits", "Entries of any kind that a tier had."), tier.hits());
  add(Counters(now, "cache_misses", "Entries of any kind that a tier lacked."), tier.misses());
  add(Counters(now, "cache_errors", "Damaged or forged entries, and failed writes or calls."),
      tier.errors());
  add(Counters(now, "cache_evictions", "Entries dropped to meet a budget."), tier.evictions());
  add(Gauges(now, "cache_bytes", "The size of a local tier."), tier.bytes());
  add(Gauges(now, "cache_entries", "The entries in a local tier."), tier.entries());
}

v1::Histogram Describe(const prometheus::Histogram& times) {
  const prometheus::ClientMetric::Histogram collected = times.Collect().histogram;
  v1::Histogram histogram;
  histogram.mutable_bounds_seconds()->Assign(kBucketSeconds.begin(), kBucketSeconds.end());
  uint64_t below = 0;
  for (const prometheus::ClientMetric::Bucket& bucket : collected.bucket) {
    histogram.add_counts(bucket.cumulative_count - below);
    below = bucket.cumulative_count;
  }
  histogram.set_sum_seconds(collected.sample_sum);
  return histogram;
}

}  // namespace

struct Metrics::Series {
  Registry registry;
  std::vector<prometheus::Counter*> kernels =
      ForEachValue(*v1::Origin_descriptor(), "origin",
                   Counters(registry, "kernels", "Kernels given to clients, by their origin."));
  std::vector<prometheus::Counter*> faults =
      ForEachValue(*v1::ErrorKind_descriptor(), "kind",
                   Counters(registry, "faults", "Commands of sessions that failed."));
  prometheus::Family<prometheus::Counter>& requests =
      Counters(registry, "requests", "Calls that have ended.");
  prometheus::Family<prometheus::Counter>& tunings =
      Counters(registry, "tunings", "Kernels that this daemon was to tune, by the outcome.");
  prometheus::Counter& discarded =
      Counters(registry, "discarded_candidates", "Candidates that were wrong or failed.").Add({});
  prometheus::Histogram& compile = Times(registry, "compile", "A worker's time on one kernel.");
  prometheus::Histogram& queue = Times(registry, "queue", "A job's wait for a worker.");
  prometheus::Histogram& launch = Times(registry, "launch", "An executor's time on one launch.");
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {
  series_->requests.Add({{"method", "Compile"}, {"code", "OK"}});
  for (const char* outcome : {"faster", "unchanged", "skipped", "forgotten"}) {
    series_->tunings.Add({{"outcome", outcome}});
  }
}

Metrics::~Metrics() = default;

void Metrics::CountKernel(const std::string& key, v1::Origin origin, double compile_seconds) {
  Count(series_->kernels, origin);
  ledger_.CountGiven(key, origin, compile_seconds);
}

void Metrics::CountFault(v1::ErrorKind kind) { Count(series_->faults, kind); }

void Metrics::CountRequest(std::string_view method, absl::StatusCode code) {
  series_->requests.Add({{"method", std::string(method)}, {"code", absl::StatusCodeToString(code)}})
      .Increment();
}

void Metrics::CountTuning(std::string_view outcome, int discarded) {
  series_->tunings.Add({{"outcome", std::string(outcome)}}).Increment();
  series_->discarded.Increment(discarded);
}

void Metrics::TimeCompile(absl::Duration time) {
  series_->compile.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::TimeQueue(absl::Duration time) {
  series_->queue.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::TimeLaunch(absl::Duration time) {
  series_->launch.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::TimeLaunches(const std::vector<double>& counts, absl::Duration sum) {
  series_->launch.ObserveMultiple(counts, absl::ToDoubleSeconds(sum));
}

void Metrics::AddHistograms(v1::WatchResponse& response) const {
  *response.mutable_compile() = Describe(series_->compile);
  *response.mutable_queue() = Describe(series_->queue);
  *response.mutable_launch() = Describe(series_->launch);
}

std::string Metrics::Render(const v1::StatusResponse& status, const ChildMemory& memory) const {
  Registry now;
  const auto add = [](auto& family, uint64_t value, const prometheus::Labels& labels = {}) {
    family.Add(labels).Increment(static_cast<double>(value));
  };
  AddTier(now, "memory", status.memory());
  AddTier(now, "disk", status.disk());
  AddTier(now, "cluster", status.cluster());
  add(Counters(now, "compiles", "Kernels that this daemon compiled."), status.compiles());
  add(Counters(now, "rebuilds", "Compiles in the background, after an upgrade."),
      status.rebuilds());
  add(Counters(now, "launches", "Launches of kernels."), status.launches());
  Counters(now, "saved_seconds", "What compiling had taken for each kernel that a tier served.")
      .Add({})
      .Increment(ledger_.totals().saved_seconds);
  add(Gauges(now, "queued_jobs", "Jobs that wait for a worker."), status.queued_jobs());
  add(Gauges(now, "running_jobs", "Jobs that have a worker."), status.running_jobs());
  add(Gauges(now, "sessions", "Open sessions."), status.sessions());
  if (status.cluster_state() != "none") {
    add(Gauges(now, "cluster_up", "1 if the cluster's store takes reads and writes."),
        status.cluster_state() == "up" ? 1 : 0);
  }
  auto& resident = Gauges(now, "resident_bytes", "Memory, summed over processes of one kind.");
  add(resident, status.resident_bytes(), {{"process", "daemon"}});
  add(resident, memory.workers, {{"process", "worker"}});
  add(resident, memory.executors, {{"process", "executor"}});

  const prometheus::TextSerializer text;
  return text.Serialize(series_->registry.Collect()) + text.Serialize(now.Collect());
}

}  // namespace kiln::server
