#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mailbox/mailbox.h"
#include "base/mailbox/shared_memory.h"
#include "kiln/v1/service.pb.h"
#include "server/common/board.h"
#include "server/common/descriptor.h"

namespace kiln::server {

// The daemon's hold on a session's shared memory. Every request and response passes through it. At
// the near end is the session's thread, or the executor that it has lent the mailbox to. At the far
// end is a client on this host, or else the threads that relay a gRPC stream.
class SessionMailbox {
 public:
  // `gone` says whether the client has, to any thread.
  static absl::StatusOr<std::unique_ptr<SessionMailbox>> Create(std::function<bool()> gone);

  // For one thread at a time.

  // Gives the mailbox's descriptor to a client: once, and not after a request has been relayed.
  bool Attach(int socket);
  // Whether the process that attached has. One in a hidden pid namespace never seems to.
  bool ClientHasExited() const;

  // For any thread.

  // For an executor: the mailbox's, and then the board's.
  std::vector<int> descriptors() const { return {mailbox_file_.get(), board_file_.get()}; }
  // Whether a client reads and writes it, and so may be spinning.
  bool attached() const { return attached_ && !relaying_; }
  bool HasUnreadResponses() const;
  Board& board() const { return *board_; }

  void NoteCancelled(uint64_t requests) { mailbox_->cancelled_requests = requests; }
  // Ends any loan, and all later ones, at once.
  void Recall();
  bool recalled() const { return recalled_; }
  // No more requests will come.
  void EndRequests();
  // No more requests will be read, and no more responses written.
  void Close();

  // For the session's thread.

  const Bookmark& bookmark() const { return bookmark_; }
  // False if none will come.
  bool AwaitRequest();
  // The bytes of the request at the bookmark, which moves past it. Absent if they are malformed.
  std::optional<std::string> TakeRequest();
  // A copy of the request at a position, if it is there and fits one frame and `most_bytes`.
  std::optional<v1::SessionRequest> Peek(uint64_t position, size_t most_bytes = SIZE_MAX) const;
  bool Send(const v1::SessionResponse& response);
  // Goes on from where an executor has stopped.
  void Resume(const Bookmark& bookmark);

  // For the relay: one thread each.

  // False if the session has ended, or its client has written to the mailbox itself.
  bool RelayRequest(std::span<const std::string_view> parts);
  // Calls `send` with each response, until the mailbox is closed and empty. False if that fails, or
  // one is malformed.
  bool RelayResponses(absl::FunctionRef<bool(std::string_view)> send);

 private:
  SessionMailbox(Descriptor mailbox, Descriptor board, std::function<bool()> gone);

  const Descriptor mailbox_file_;
  const Descriptor board_file_;
  const mailbox::Shared<mailbox::Mailbox> mailbox_;
  const mailbox::Shared<Board> board_;
  const std::function<bool()> gone_;
  Descriptor client_process_;  // A pidfd.
  std::atomic<bool> attached_ = false;
  std::atomic<bool> relaying_ = false;
  std::atomic<bool> recalled_ = false;
  std::atomic<bool> requests_ended_ = false;
  std::atomic<bool> closed_ = false;
  Bookmark bookmark_;
  uint64_t relayed_ = 0;  // The relay's position among the requests.
};

}  // namespace kiln::server
