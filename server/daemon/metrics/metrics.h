#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kiln/v1/dashboard.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/daemon/metrics/ledger.h"

namespace kiln::server {

// What the daemon tells Prometheus and the dashboard. docs/daemon.md lists the series. Thread-safe.
class Metrics {
 public:
  struct ChildMemory {
    uint64_t workers = 0;
    uint64_t executors = 0;
  };

  Metrics();
  ~Metrics();

  // As in Ledger::CountGiven.
  void CountKernel(const std::string& key, v1::Origin origin, double compile_seconds);
  void CountFault(v1::ErrorKind kind);
  void CountRequest(std::string_view method, absl::StatusCode code);
  // `outcome` is as in TunedKernel.
  void CountTuning(std::string_view outcome, int discarded);
  void TimeCompile(absl::Duration time);
  void TimeQueue(absl::Duration time);
  void TimeLaunch(absl::Duration time);
  // `counts` has one for each bucket of kBucketSeconds, and one for beyond.
  void TimeLaunches(const std::vector<double>& counts, absl::Duration sum);

  // The text format. What Status already counts is not counted twice, but read from there.
  std::string Render(const v1::StatusResponse& status, const ChildMemory& memory) const;
  void AddHistograms(v1::WatchResponse& response) const;
  Ledger& ledger() { return ledger_; }

 private:
  struct Series;

  const std::unique_ptr<Series> series_;
  Ledger ledger_;
};

}  // namespace kiln::server
