#include "server/cache/redis.h"

#include <fcntl.h>
#include <hiredis/hiredis.h>

#include <cerrno>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "server/cache/redis_tls.h"

namespace kiln::server {
namespace {

using Halves = std::pair<std::string_view, std::string_view>;

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (std::string byte; !text.empty();) {
    const bool escaped =
        text[0] == '%' && text.size() > 2 && absl::HexStringToBytes(text.substr(1, 2), &byte);
    decoded += escaped ? byte[0] : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

// Replies to Kiln's commands nest at most this deep.
constexpr int kMostReplyDepth = 2;

RedisReply Convert(const redisReply& raw, int depth = 0) {
  RedisReply reply{.is_error = raw.type == REDIS_REPLY_ERROR, .number = raw.integer};
  if (raw.str != nullptr) reply.text.emplace(raw.str, raw.len);
  for (size_t index = 0; index < raw.elements && depth < kMostReplyDepth; ++index) {
    reply.items.push_back(Convert(*raw.element[index], depth + 1));
  }
  return reply;
}

std::vector<RedisCommand> Greeting(const RedisAddress& address) {
  std::vector<RedisCommand> commands;
  if (!address.user.empty()) {
    commands.push_back({"AUTH", address.user, address.password});
  } else if (!address.password.empty()) {
    commands.push_back({"AUTH", address.password});
  }
  if (address.database != 0) commands.push_back({"SELECT", absl::StrCat(address.database)});
  commands.push_back({"PING"});
  return commands;
}

}  // namespace

absl::StatusOr<RedisAddress> RedisAddress::Parse(std::string_view url) {
  absl::Status malformed = absl::InvalidArgumentError(
      "--cluster-cache must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss://...");
  url = absl::StripAsciiWhitespace(url);
  RedisAddress address{.tls = absl::ConsumePrefix(&url, "rediss://")};
  if (!address.tls && !absl::ConsumePrefix(&url, "redis://")) return malformed;

  if (const size_t at = url.rfind('@'); at != std::string_view::npos) {
    Halves login = absl::StrSplit(url.substr(0, at), absl::MaxSplits(':', 1));
    // As valkey-cli reads it, one word is a password.
    if (!absl::StrContains(url.substr(0, at), ':')) std::swap(login.first, login.second);
    address.user = PercentDecoded(login.first);
    address.password = PercentDecoded(login.second);
    url.remove_prefix(at + 1);
  }
  auto [host, database] = Halves(absl::StrSplit(url, absl::MaxSplits('/', 1)));
  if (!database.empty() && !absl::SimpleAtoi(database, &address.database)) return malformed;
  if (const size_t colon = host.rfind(':');
      colon != std::string_view::npos && !host.ends_with(']')) {
    if (!absl::SimpleAtoi(host.substr(colon + 1), &address.port)) return malformed;
    host = host.substr(0, colon);
  }
  address.host = absl::StripSuffix(absl::StripPrefix(host, "["), "]");
  if (address.host.empty() || !std::in_range<uint16_t>(address.port) || address.database < 0) {
    return malformed;
  }
  return address;
}

std::string RedisAddress::ToString() const {
  return absl::StrCat(tls ? "rediss://" : "redis://",
                      absl::StrContains(host, ':') ? "[" + host + "]" : host, ":", port,
                      database == 0 ? "" : absl::StrCat("/", database));
}

RedisConnection::RedisConnection(redisContext* context) : context_(context, redisFree) {}

absl::StatusOr<RedisConnection> RedisConnection::Open(const RedisAddress& address,
                                                      const TlsTrust& trust,
                                                      absl::Duration timeout) {
  const timeval limit = absl::ToTimeval(timeout);
  redisOptions options{.connect_timeout = &limit, .command_timeout = &limit};
  REDIS_OPTIONS_SET_TCP(&options, address.host.c_str(), address.port);
  RedisConnection connection(redisConnectWithOptions(&options));
  redisContext* const context = connection.context_.get();
  if (context == nullptr) return absl::ResourceExhaustedError("out of memory");
  if (context->err != 0) return connection.Failure();
  fcntl(context->fd, F_SETFD, FD_CLOEXEC);
  if (address.tls) KILN_RETURN_IF_ERROR(StartTls(*context, trust, address.host));

  KILN_ASSIGN_OR_RETURN(const std::vector<RedisReply> replies, connection.Run(Greeting(address)));
  for (const RedisReply& reply : replies) {
    if (reply.is_error) return absl::UnavailableError(*reply.text);
  }
  return connection;
}

absl::StatusOr<std::vector<RedisReply>> RedisConnection::Run(
    std::span<const RedisCommand> commands) {
  for (const RedisCommand& command : commands) {
    std::vector<const char*> words;
    std::vector<size_t> sizes;
    for (const std::string& word : command) {
      words.push_back(word.data());
      sizes.push_back(word.size());
    }
    if (redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), words.data(),
                               sizes.data()) != REDIS_OK) {
      return Failure();
    }
  }
  std::vector<RedisReply> replies;
  while (replies.size() < commands.size()) {
    void* raw = nullptr;
    if (redisGetReply(context_.get(), &raw) != REDIS_OK || raw == nullptr) return Failure();
    replies.push_back(Convert(*static_cast<redisReply*>(raw)));
    freeReplyObject(raw);
  }
  return replies;
}

absl::Status RedisConnection::Failure() const {
  const bool timed_out = context_->err == REDIS_ERR_TIMEOUT ||
                         (context_->err == REDIS_ERR_IO && (errno == EAGAIN || errno == ETIMEDOUT));
  return absl::UnavailableError(timed_out ? "no answer in time (--cluster-timeout)"
                                          : context_->errstr);
}

}  // namespace kiln::server
