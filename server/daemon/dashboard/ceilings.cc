#include "server/daemon/dashboard/ceilings.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/daemon/sessions/executor_link.h"

namespace kiln::server {
namespace {

constexpr uint64_t kMemoryLimit = uint64_t{512} << 20;

void KeepBest(const v1::MeasureResponse& earlier, v1::MeasureResponse& ceilings) {
  ceilings.set_operations_per_second(
      std::max(ceilings.operations_per_second(), earlier.operations_per_second()));
  for (int i = 0; i < std::min(earlier.bandwidths_size(), ceilings.bandwidths_size()); ++i) {
    ceilings.mutable_bandwidths(i)->set_bytes_per_second(std::max(
        ceilings.bandwidths(i).bytes_per_second(), earlier.bandwidths(i).bytes_per_second()));
  }
}

}  // namespace

absl::StatusOr<v1::MeasureResponse> Ceilings::Measure(const v1::MeasureRequest& request,
                                                      const Caller& caller) {
  const Place place = Place::Of(request.has_gpu() ? "cuda" : "cpu", request.gpu());
  const absl::MutexLock lock(mutex_);
  if (best_.contains(place) && !request.again()) return best_[place];
  KILN_ASSIGN_OR_RETURN(v1::MeasureResponse measured, AskExecutor(place, caller));
  KeepBest(best_[place], measured);
  return best_[place] = measured;
}

absl::StatusOr<v1::MeasureResponse> Ceilings::AskExecutor(Place place, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Scoped session, daemon_.sessions().Reserve(caller.tenant));
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<Child> process,
                        daemon_.executors().Take(place, kMemoryLimit, {}));
  process->WorkFor(caller.tenant);
  v1::ExecutorRequest request;
  request.set_measure(daemon_.host().threads());
  v1::ExecutorResponse answer;
  const auto hear = [&](v1::ExecutorResponse& heard) {
    answer = heard;
    return true;
  };
  std::optional<v1::SessionError> error =
      ExecutorLink(std::move(process), /*queues=*/false)
          .Exchange(request, std::nullopt,
                    {.hear = hear, .client_gone = caller.gone, .cancelled_requests = [] {
                       return uint64_t{0};
                     }});
  if (!error && answer.done().has_error()) error = answer.done().error();
  if (!error) return answer.measured();
  return absl::AbortedError(
      absl::StrCat("cannot measure ", place.ToString(), ": ", error->message()));
}

}  // namespace kiln::server
