// Turns addresses into the daemons behind them, and chooses which to try.
#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::client {

// One socket. A name may stand for several.
struct Replica {
  // As the user gave it. TLS checks its host.
  std::string address;
  // What gRPC dials.
  std::string target;
  bool tcp = false;
  // Whether what is sent to it stays on this machine.
  bool local = true;

  // With the IP address, if a name stands for it.
  std::string ToString() const;
  auto operator<=>(const Replica&) const = default;
};

// Splits at commas, and checks each address's form.
absl::StatusOr<std::vector<std::string>> SplitAddresses(std::string_view text);
// The address has a good form.
absl::StatusOr<std::set<Replica>> Resolve(const std::string& address);

// What one call has learnt while looking for a replica that serves it.
class Search {
 public:
  // A failure that is not `final` leaves a replica a second chance, since a connection may have
  // broken with the daemon none the worse.
  void Note(const Replica& replica, const absl::Status& failure, bool final);
  void NoteUnresolved(const std::string& address, const absl::Status& failure);

  bool Untried(const Replica& replica) const { return !failures_.contains(replica); }
  // The untried come first, in a random order, which spreads clients over replicas.
  std::vector<Replica> Remaining(const std::set<Replica>& replicas) const;
  // A refusal with a retry hint, if there was one; else every reason.
  absl::Status Failure() const;

 private:
  std::map<Replica, int> failures_;
  std::map<std::string, std::string> reasons_;
  absl::Status refusal_;
};

}  // namespace kiln::client
