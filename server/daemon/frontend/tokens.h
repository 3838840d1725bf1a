#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/config/config.h"

namespace kiln::server {

// A set of these bits.
using Rights = uint8_t;
inline constexpr Rights kCompile = 1, kLaunch = 2, kAdmin = 4;
inline constexpr Rights kEveryRight = kCompile | kLaunch | kAdmin;

struct Tenant {
  std::string name;
  Rights rights = 0;
};

std::vector<std::string_view> NamesOf(Rights rights);

// PERMISSION_DENIED unless the tenant has one of the rights, which `what` needs.
absl::Status Require(const Tenant& tenant, Rights rights, std::string_view what);

// The bearer tokens that the daemon knows. Thread-safe.
class Tokens {
 public:
  static absl::StatusOr<std::unique_ptr<Tokens>> Load(const AccessSettings& settings);

  // Takes the value of an `authorization` header. Fails as UNAUTHENTICATED.
  absl::StatusOr<Tenant> Identify(std::string_view authorization) const;

  // Reads the file again if it has changed. A bad one is logged, and the old tokens stay.
  void Reload();

 private:
  // By the token's hash, so that the time of a search says nothing of any token.
  using Tenants = absl::flat_hash_map<std::string, Tenant>;

  explicit Tokens(AccessSettings settings) : settings_(std::move(settings)) {}

  absl::Status Read();

  const AccessSettings settings_;
  absl::Time read_version_;
  mutable absl::Mutex mutex_;
  Tenants tenants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
