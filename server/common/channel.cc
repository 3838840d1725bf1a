#include "server/common/channel.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>

#include "base/status_macros.h"

namespace kiln::server {
namespace {

// Precedes each message. Protobuf cannot parse more than this type counts.
using Length = int32_t;

// Repeats `move`, a send or recv, until it has covered `bytes`.
absl::Status Transfer(std::span<char> bytes, Channel::Watchdog watchdog,
                      absl::FunctionRef<ssize_t(std::span<char>)> move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(bytes);
    if (moved > 0) {
      bytes = bytes.subspan(moved);
    } else if (moved < 0 && (errno == EAGAIN || errno == EINTR)) {
      KILN_RETURN_IF_ERROR(watchdog());
    } else {
      return absl::AbortedError("the peer has gone");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Channel::Send(const google::protobuf::MessageLite& message, Watchdog watchdog) {
  const size_t size = message.ByteSizeLong();
  if (!std::in_range<Length>(size)) return absl::ResourceExhaustedError("a message is over 2 GiB");
  const auto length = static_cast<Length>(size);
  const auto frame = std::make_unique_for_overwrite<char[]>(sizeof length + size);
  std::memcpy(frame.get(), &length, sizeof length);
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(frame.get() + sizeof length));
  return Transfer({frame.get(), sizeof length + size}, watchdog, [&](std::span<char> rest) {
    return send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  });
}

absl::Status Channel::Receive(google::protobuf::MessageLite& message, Watchdog watchdog) {
  Length length = 0;
  KILN_RETURN_IF_ERROR(Fill({reinterpret_cast<char*>(&length), sizeof length}, watchdog));
  if (length >= 0) {
    // Left uninitialised, so that a false length costs no memory.
    const auto body = std::make_unique_for_overwrite<char[]>(length);
    KILN_RETURN_IF_ERROR(Fill({body.get(), static_cast<size_t>(length)}, watchdog));
    if (message.ParseFromArray(body.get(), length)) return absl::OkStatus();
  }
  return absl::AbortedError("the peer sent a malformed message");
}

absl::Status Channel::Fill(std::span<char> bytes, Watchdog watchdog) {
  return Transfer(bytes, watchdog, [&](std::span<char> rest) {
    return recv(socket_.get(), rest.data(), rest.size(), 0);
  });
}

}  // namespace kiln::server
