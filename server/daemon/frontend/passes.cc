#include "server/daemon/frontend/passes.h"

#include <algorithm>
#include <utility>

#include "base/ticket.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

constexpr size_t kMostSecrets = 256;

}  // namespace

std::string Passes::Issue(std::string tenant, std::deque<Secret>& secrets) {
  if (secrets.size() == kMostSecrets) secrets.pop_front();
  std::string secret = RandomName();
  secrets.push_back({Hash({secret}), std::move(tenant)});
  return secret;
}

std::string Passes::IssueTicket(std::string tenant) {
  const absl::MutexLock lock(mutex_);
  return Issue(std::move(tenant), tickets_);
}

std::optional<std::string> Passes::Redeem(std::string_view ticket) {
  const absl::MutexLock lock(mutex_);
  const auto found = std::ranges::find(tickets_, Hash({ticket}), &Secret::hash);
  if (found == tickets_.end() || found->age.Elapsed() > absl::FromChrono(kTicketLife))
    return std::nullopt;
  std::string tenant = std::move(found->tenant);
  tickets_.erase(found);
  return Issue(std::move(tenant), passes_);
}

std::optional<std::string> Passes::TenantOf(std::string_view pass) const {
  const absl::MutexLock lock(mutex_);
  const auto found = std::ranges::find(passes_, Hash({pass}), &Secret::hash);
  return found == passes_.end() ? std::nullopt : std::optional(found->tenant);
}

}  // namespace kiln::server
