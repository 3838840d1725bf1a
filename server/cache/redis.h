// One connection to Valkey or Redis.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

// NOLINTBEGIN(readability-identifier-naming): hiredis's and OpenSSL's.
struct redisContext;
struct ssl_ctx_st;
// NOLINTEND(readability-identifier-naming)

namespace kiln::server {

struct RedisAddress {
  // Takes redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS. An error never
  // repeats the URL.
  static absl::StatusOr<RedisAddress> Parse(std::string_view url);

  // Without the user and the password.
  std::string ToString() const;

  bool tls = false;
  std::string user;
  std::string password;
  std::string host;
  int port = 6379;
  int database = 0;
};

using RedisCommand = std::vector<std::string>;

struct RedisReply {
  std::optional<std::string> text;
  bool is_error = false;  // Then `text` says why.
  int64_t number = 0;
  std::vector<RedisReply> items;
};

// Whom a TLS connection trusts.
using TlsTrust = std::shared_ptr<ssl_ctx_st>;
// The authorities in `ca_file`, or else the system's.
absl::StatusOr<TlsTrust> LoadTrust(const std::filesystem::path& ca_file);

// For one thread at a time, and of no use after an error.
class RedisConnection {
 public:
  // Connects, logs in and selects the database. `timeout` bounds each wait, now and later.
  static absl::StatusOr<RedisConnection> Open(const RedisAddress& address, const TlsTrust& trust,
                                              absl::Duration timeout);

  // Sends the commands together, and gives a reply for each.
  absl::StatusOr<std::vector<RedisReply>> Run(std::span<const RedisCommand> commands);

 private:
  explicit RedisConnection(redisContext* context);

  absl::Status Failure() const;

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
};

}  // namespace kiln::server
