#include "client/cpp/internal/mailbox_stream.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/mailbox/mailbox.h"
#include "base/mailbox/shared_memory.h"
#include "client/cpp/internal/variables.h"
#include "kiln/v1/mailbox.pb.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;
using mailbox::Mailbox;

// Longer would keep a core from a kernel that wants them all.
constexpr std::chrono::microseconds kSpin{50};
// No bell rings when the daemon dies, so a wait looks at the gRPC stream this often.
constexpr std::chrono::milliseconds kTick{20};
// A look costs as much as a launch, so launches in quick succession share one.
constexpr std::chrono::milliseconds kLeastBetweenLooks{1};

// Null unless the owner of the daemon's socket gives it.
mailbox::Shared<Mailbox> Attach(const std::string& main_socket, const std::string& session) {
  const std::string path = absl::StrCat(main_socket, mailbox::kSocketSuffix);
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return nullptr;
  path.copy(address.sun_path, path.size());

  const int side = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (side < 0) return nullptr;
  const absl::Cleanup closing = [side] { close(side); };
  const timeval timeout = absl::ToTimeval(kPromptReply);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(side, SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  struct stat file{};
  ucred listener{};
  socklen_t size = sizeof listener;
  if (connect(side, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      getsockopt(side, SOL_SOCKET, SO_PEERCRED, &listener, &size) != 0 ||
      stat(main_socket.c_str(), &file) != 0 || listener.uid != file.st_uid) {
    return nullptr;
  }
  v1::AttachRequest request;
  request.set_session(session);
  request.set_layout(mailbox::kLayout);
  const std::string bytes = request.SerializeAsString();
  if (send(side, bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) return nullptr;
  return mailbox::Receive<Mailbox>(side);
}

class MailboxStream final : public Stream {
 public:
  MailboxStream(mailbox::Shared<Mailbox> mailbox, std::unique_ptr<Stream> call)
      : mailbox_(std::move(mailbox)), call_(std::move(call)) {}

  bool Write(const google::protobuf::MessageLite& request) override {
    return !ended_ && requests_.Send(request, {kSpin, kTick, [this] { return Look(); }});
  }

  bool WriteBytes(Parts parts) override {
    return !ended_ && requests_.Send(parts, {kSpin, kTick, [this] { return Look(); }});
  }

  bool ReadBytes(absl::FunctionRef<bool(Parts)> use) override {
    responses_.Await({kSpin, kTick, [this] { return Look() && news_.empty(); }});
    const bool read = !news_.empty()
                          ? use(std::array<std::string_view, 1>{std::exchange(news_, {})})
                          : responses_.Ready() && ReadMessage(use);
    if (!read) Abort();
    return read;
  }

  bool Readable() override { return !Look() || !news_.empty() || responses_.Ready(); }

  void EndWrites() override { call_->EndWrites(); }

  void Abort() override {
    ended_ = true;
    call_->Abort();
  }

  absl::Status Finish() override { return call_->Finish(); }

 private:
  bool ReadMessage(absl::FunctionRef<bool(Parts)> use) {
    const std::optional<mailbox::RingReader::Frame> frame = responses_.Peek();
    if (frame && !frame->more) {
      const bool used = use({&frame->body, 1});
      responses_.Release(frame->next);
      return used;
    }
    std::string whole;
    return responses_.Receive(whole, std::numeric_limits<int>::max(),
                              {kSpin, kTick, [this] { return Look(); }}) &&
           use(std::array<std::string_view, 1>{whole});
  }

  // Takes what has come on the gRPC stream, and returns whether that lasts.
  bool Look() {
    if (Clock::now() - last_look_ < kLeastBetweenLooks) return !ended_;
    last_look_ = Clock::now();
    const auto keep = [this](Parts parts) {
      for (const std::string_view part : parts) news_ += part;
      return true;
    };
    while (!ended_ && call_->Readable()) {
      if (!call_->ReadBytes(keep)) ended_ = true;
    }
    return !ended_;
  }

  const mailbox::Shared<Mailbox> mailbox_;
  const std::unique_ptr<Stream> call_;
  mailbox::RingWriter requests_{mailbox_->requests};
  mailbox::RingReader responses_{mailbox_->responses};
  std::atomic<bool> ended_ = false;
  Clock::time_point last_look_;
  std::string news_;  // Responses that came unasked, which merge into one.
};

bool TurnedOff() {
  const std::string word = Variable("KILN_NO_MAILBOX");
  bool off = false;
  return !word.empty() && !absl::EqualsIgnoreCase(word, "off") &&
         (!absl::SimpleAtob(word, &off) || off);
}

}  // namespace

bool AttachMailbox(const Replica& replica, const std::string& session,
                   std::unique_ptr<Stream>& stream) {
  if (replica.tcp || TurnedOff()) return false;
  const std::string_view path =
      absl::StripPrefix(absl::StripPrefix(replica.address, "unix:"), "//");
  mailbox::Shared<Mailbox> shared = Attach(std::string(path), session);
  if (shared == nullptr) return false;
  stream = std::make_unique<MailboxStream>(std::move(shared), std::move(stream));
  return true;
}

}  // namespace kiln::client
