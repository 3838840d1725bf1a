#include "server/daemon/sessions/session_mailbox.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <limits>
#include <utility>

#include "base/status_macros.h"

namespace kiln::server {
namespace {

using mailbox::RingReader;
using mailbox::RingWriter;

// The daemon never spins, since its client and its executor need the cores.
constexpr std::chrono::microseconds kNoSpin{0};
// A bell ends these waits, unless the client has tampered with it.
constexpr std::chrono::milliseconds kIdleTick{1000};
// Nothing rings when a client goes.
constexpr std::chrono::milliseconds kBlockedTick{20};
constexpr size_t kMostAttachedBytes = size_t{256} << 20;
// gRPC has limited a relayed request.
constexpr size_t kMostMessageBytes = std::numeric_limits<int>::max();
// It is newer than the toolchain's headers.
constexpr int kSysPidfdOpen = 434;

Descriptor PeerProcess(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return Descriptor(static_cast<int>(syscall(kSysPidfdOpen, peer.pid, 0)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SessionMailbox>> SessionMailbox::Create(std::function<bool()> gone) {
  KILN_ASSIGN_OR_RETURN(const int mailbox_file,
                        mailbox::CreateSealed("kiln-mailbox", sizeof(mailbox::Mailbox)));
  Descriptor owned(mailbox_file);
  KILN_ASSIGN_OR_RETURN(const int board_file, mailbox::CreateSealed("kiln-board", sizeof(Board)));
  std::unique_ptr<SessionMailbox> made(
      new SessionMailbox(std::move(owned), Descriptor(board_file), std::move(gone)));
  if (made->mailbox_ != nullptr && made->board_ != nullptr) return made;
  return absl::ErrnoToStatus(errno, "cannot map shared memory");
}

SessionMailbox::SessionMailbox(Descriptor mailbox, Descriptor board, std::function<bool()> gone)
    : mailbox_file_(std::move(mailbox)),
      board_file_(std::move(board)),
      mailbox_(mailbox::Map<mailbox::Mailbox>(mailbox_file_.get())),
      board_(mailbox::Map<Board>(board_file_.get())),
      gone_(std::move(gone)) {}

bool SessionMailbox::Attach(int socket) {
  if (relaying_ || attached_.exchange(true)) return false;
  client_process_ = PeerProcess(socket);
  return mailbox::SendDescriptor(socket, mailbox_file_.get());
}

bool SessionMailbox::ClientHasExited() const {
  pollfd process{client_process_.get(), POLLIN};
  return poll(&process, 1, 0) > 0;
}

bool SessionMailbox::HasUnreadResponses() const {
  return mailbox_->responses.read != mailbox_->responses.written;
}

void SessionMailbox::Recall() {
  if (recalled_.exchange(true)) return;
  mailbox_->recalled = 1;
  mailbox_->requests.frame_bell.Ring();
}

void SessionMailbox::EndRequests() {
  requests_ended_ = true;
  Recall();
  mailbox_->requests.frame_bell.Ring();
}

void SessionMailbox::Close() {
  closed_ = true;
  mailbox_->requests.room_bell.Ring();
  mailbox_->responses.frame_bell.Ring();
}

bool SessionMailbox::AwaitRequest() {
  const RingReader reader(mailbox_->requests, bookmark_.request);
  if (!reader.Await({kNoSpin, kIdleTick, [&] { return !requests_ended_; }})) return false;
  return !requests_ended_ || !gone_();
}

std::optional<std::string> SessionMailbox::TakeRequest() {
  RingReader reader(mailbox_->requests, bookmark_.request);
  std::string bytes;
  if (!reader.Receive(bytes, attached() ? kMostAttachedBytes : kMostMessageBytes,
                      {kNoSpin, kIdleTick, [&] { return !requests_ended_; }})) {
    return std::nullopt;
  }
  bookmark_ = {reader.position(), bookmark_.requests + 1, 0, bookmark_.response};
  return bytes;
}

std::optional<v1::SessionRequest> SessionMailbox::Peek(uint64_t position, size_t most_bytes) const {
  const RingReader reader(mailbox_->requests, position);
  const std::optional<RingReader::Frame> frame = reader.Ready() ? reader.Peek() : std::nullopt;
  v1::SessionRequest request;
  if (frame && !frame->more && frame->body.size() <= most_bytes &&
      request.ParseFromString(std::string(frame->body)))
    return request;
  return std::nullopt;
}

bool SessionMailbox::Send(const v1::SessionResponse& response) {
  RingWriter writer(mailbox_->responses, bookmark_.response);
  const bool sent = writer.Send(response, {kNoSpin, kBlockedTick, [&] { return !gone_(); }});
  bookmark_.response = writer.position();
  return sent;
}

void SessionMailbox::Resume(const Bookmark& bookmark) {
  bookmark_ = bookmark;
  RingWriter(mailbox_->responses, bookmark_.response).Publish();
  RingReader(mailbox_->requests).Release(bookmark_.request);
}

bool SessionMailbox::RelayRequest(std::span<const std::string_view> parts) {
  if (!relaying_.exchange(true) && mailbox_->requests.written != 0) return false;
  RingWriter writer(mailbox_->requests, relayed_);
  const bool sent =
      writer.Send(parts, {kNoSpin, kBlockedTick, [&] { return !closed_ && !gone_(); }});
  relayed_ = writer.position();
  return sent;
}

bool SessionMailbox::RelayResponses(absl::FunctionRef<bool(std::string_view)> send) {
  const auto open = [&] { return !closed_; };
  const mailbox::Patience patience{kNoSpin, kIdleTick, open};
  for (RingReader reader(mailbox_->responses); reader.Await(patience);) {
    const std::optional<RingReader::Frame> frame = reader.Peek();
    if (frame && !frame->more) {
      if (!send(frame->body)) return false;
      reader.Release(frame->next);
    } else if (std::string whole;
               !reader.Receive(whole, kMostMessageBytes, patience) || !send(whole)) {
      return false;
    }
  }
  return true;
}

}  // namespace kiln::server
