#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/hash.h"
#include "server/daemon/requests/place.h"

namespace kiln::server {

// The same for all the members that a daemon has.
struct MeshPolicy {
  std::string toolchain;
  // As in Config.
  std::string network;
  bool has_tenants = false;
  std::string secret = RandomName();
};

// The daemon's side of one session's place in a mesh: it checks what the client says of that.
// Errors are INVALID_ARGUMENT, or FAILED_PRECONDITION for what the policy forbids.
class Membership {
 public:
  // From the first Join. It borrows `policy`. The daemon's members share `threads`.
  static absl::StatusOr<Membership> Apply(const v1::Join& join, const MeshPolicy& policy,
                                          uint32_t threads);

  const v1::Membership& terms() const { return terms_; }
  Place place() const { return place_; }
  bool has_joined() const { return has_joined_; }

  // What the executor gets of a Join, and what the client gets of its answer. A contribution names
  // shared memory, which could be another tenant's if the client could forge one. So each is
  // signed, along with the rounds before it.
  absl::StatusOr<v1::Join> Open(const v1::Join& join);
  void Sign(v1::Rendezvous& answer);

  // As it enters a key, if it is this member's.
  absl::StatusOr<v1::Sharding> Normalize(const v1::Sharding& sharding) const;

 private:
  Membership(const MeshPolicy& policy, v1::Membership terms, Place place)
      : policy_(policy), terms_(std::move(terms)), place_(place) {}

  std::string SignatureOf(uint32_t member, std::string_view contribution) const;

  const MeshPolicy& policy_;
  v1::Membership terms_;
  Place place_;
  // A hash of all that has been gathered, and this member's last contribution.
  std::string rounds_, contribution_;
  bool has_joined_ = false;
};

}  // namespace kiln::server
