#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/common/descriptor.h"

namespace kiln::server {

bool IsLoopback(const std::string& host);

// Where a daemon listens: on `socket`, or if that is empty on `host` and `port`.
struct Address {
  // Takes "unix:PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(std::string_view text);

  // The socket of this user's daemon for one build and cache, in a directory that this makes sure
  // is private.
  static absl::StatusOr<Address> ForUser(std::string_view build_id,
                                         const std::filesystem::path& cache_dir);

  std::string ToString() const;
  // Whether only this host can reach it.
  bool IsLocal() const { return !socket.empty() || IsLoopback(host); }

  std::filesystem::path socket;
  std::string host;
  int port = 0;
};

// Whether something accepts connections on `socket`.
bool IsServed(const std::filesystem::path& socket);

// Takes the lock that gives the right to listen on `socket`, or returns nothing if a daemon serves
// there. Waits for one that is starting or stopping.
absl::StatusOr<std::optional<Descriptor>> ClaimSocket(const std::filesystem::path& socket);

}  // namespace kiln::server
