#include "server/daemon/requests/caller.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "spdlog/mdc.h"

namespace kiln::server {
namespace {

constexpr char kRetryPayload[] = "kiln/retry-in";

}  // namespace

Scoped LogAs(const Caller& caller) {
  spdlog::mdc::put("request_id", caller.request_id);
  spdlog::mdc::put("tenant", caller.tenant);
  return Scoped(spdlog::mdc::clear);
}

absl::Status CallerGone() { return absl::CancelledError("the client has gone"); }

absl::Status TryAgainIn(absl::Duration delay, std::string_view cause) {
  const std::string text = absl::FormatDuration(absl::Ceil(delay, absl::Milliseconds(1)));
  absl::Status status = absl::ResourceExhaustedError(absl::StrCat(cause, "; try again in ", text));
  status.SetPayload(kRetryPayload, absl::Cord(text));
  return status;
}

std::optional<absl::Duration> RetryDelay(const absl::Status& status) {
  const std::optional<absl::Cord> text = status.GetPayload(kRetryPayload);
  absl::Duration delay;
  if (text && absl::ParseDuration(std::string(*text), &delay)) return delay;
  return std::nullopt;
}

}  // namespace kiln::server
