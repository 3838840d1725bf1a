// A real daemon, with real workers and executors, called in this process without gRPC.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "server/daemon/daemon.h"
#include "tests/server/temporary_directory.h"

namespace kiln::server {

// Adds `constant` to each element.
inline std::string AddSource(std::string_view name = "add", int constant = 1) {
  return absl::StrCat("@T.prim_func\ndef ", name, R"((a: T.handle, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,), "int32")
    B = T.match_buffer(b, (n,), "int32")
    for i in range(n):
        B[i] = A[i] + )",
                      constant, "\n");
}

class DaemonTest : public testing::Test {
 protected:
  DaemonTest() {
    config_.cache_dir = directory_.path();
    config_.compile.workers = 2;
    Restart();
  }

  void Restart() {
    daemon_.reset();
    daemon_ = Daemon::Start(config_, installation_).value();
  }

  absl::StatusOr<v1::CompileResponse> TryCompile(std::string_view source,
                                                 std::string_view target = "cpu") {
    v1::CompileRequest request;
    request.mutable_source()->set_data(source);
    request.set_target(target);
    *request.mutable_options() = options_;
    return daemon_->modules().Compile(request, Caller());
  }

  v1::CompiledModule Compile(std::string_view source, std::string_view target = "cpu") {
    const v1::CompileResponse response = TryCompile(source, target).value();
    EXPECT_TRUE(response.has_module()) << response.DebugString();
    return response.module();
  }

  // This process's children of that name, living or not.
  static std::vector<pid_t> Children(std::string_view name) {
    std::vector<pid_t> children;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream list(thread.path() / "children");
      for (pid_t pid = 0; list >> pid;) {
        std::string command;
        std::ifstream(absl::StrCat("/proc/", pid, "/comm")) >> command;
        if (command == name) children.push_back(pid);
      }
    }
    return children;
  }

  static void Await(absl::FunctionRef<bool()> condition) {
    while (!condition()) absl::SleepFor(absl::Milliseconds(1));
  }

  const TemporaryDirectory directory_;
  Installation installation_ = Installation::Find("server/kilnd").value();
  Config config_;
  v1::Options options_;
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace kiln::server
