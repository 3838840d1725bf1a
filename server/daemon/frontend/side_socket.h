#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/common/descriptor.h"
#include "server/daemon/frontend/side_calls.h"
#include "server/daemon/sessions/sessions.h"

namespace kiln::server {

// Gives each session's mailbox to the client that names it, and passes on those that make
// calls, as mailbox.proto describes. It has a thread of its own, which no client can hold up.
class SideSocket {
 public:
  // The caller holds the lock of `main_socket`, for as long as the result lives.
  static absl::StatusOr<std::unique_ptr<SideSocket>> Listen(
      const std::filesystem::path& main_socket, Sessions& sessions, SideCalls& calls);

  SideSocket(std::string path, Descriptor listener, Sessions& sessions, SideCalls& calls)
      : path_(std::move(path)),
        listener_(std::move(listener)),
        sessions_(sessions),
        calls_(calls) {}
  ~SideSocket();

 private:
  void Serve();
  void Answer(Descriptor client);

  const std::string path_;
  const Descriptor listener_;
  Sessions& sessions_;
  SideCalls& calls_;
  std::thread thread_{&SideSocket::Serve, this};
};

}  // namespace kiln::server
