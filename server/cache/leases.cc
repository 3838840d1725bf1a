#include "server/cache/leases.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

// Each script takes a lease, its holder and its term, and returns 1 if another has the lease. One
// that would never lapse, or not within a few terms, is no daemon's, and is ignored.
#define KILN_UNLESS_TAKEN(action)              \
  "local left = redis.call('PTTL', KEYS[1]) "  \
  "if left > 0 and left <= 100 * ARGV[2] and " \
  "redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 1 end " action " return 0"

constexpr char kLook[] = KILN_UNLESS_TAKEN("");
constexpr char kTake[] = KILN_UNLESS_TAKEN("redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])");
// Unlike taking it again, this cannot bring back a lease that was released meanwhile.
constexpr char kRenew[] = KILN_UNLESS_TAKEN("redis.call('PEXPIRE', KEYS[1], ARGV[2])");
constexpr char kRelease[] = KILN_UNLESS_TAKEN("redis.call('DEL', KEYS[1])");

}  // namespace

Leases::Leases(Store& store, absl::Duration term)
    : store_(store), term_(term), holder_(RandomName()) {}

RedisCommand Leases::Script(const char* script, const std::string& key) const {
  return {"EVAL",  script,
          "1",     absl::StrCat(kStorePrefix, "lease:", key),
          holder_, MillisecondsText(term_)};
}

std::optional<Scoped> Leases::TryTake(const std::string& key) {
  if (store_.Run(Script(kTake, key)).number == 1) return std::nullopt;
  const absl::MutexLock lock(mutex_);
  held_.insert(key);
  return Scoped([this, key] {
    {
      const absl::MutexLock releasing(mutex_);
      held_.erase(key);
    }
    store_.Run(Script(kRelease, key));
  });
}

bool Leases::IsTaken(const std::string& key) { return store_.Run(Script(kLook, key)).number == 1; }

void Leases::Renew() {
  std::vector<RedisCommand> commands;
  {
    const absl::MutexLock lock(mutex_);
    for (const std::string& key : held_) commands.push_back(Script(kRenew, key));
  }
  if (!commands.empty()) store_.Run(commands);
}

}  // namespace kiln::server
