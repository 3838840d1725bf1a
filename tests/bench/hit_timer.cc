// hit_timer ADDRESS CLIENTS SECONDS FILE...
//
// Has clients, each with a thread and a connection of its own, compile the files in turn, one call
// after another. Prints their rate and latency as JSON. Fails if a call fails or is no hit.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cpp/client.h"

namespace kiln::client {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Latencies = std::vector<Seconds>;

// Calls before this has passed are not counted: threads start, and servers grow their pools.
constexpr std::chrono::milliseconds kWarmUp{200};

absl::StatusOr<Latencies> Hit(const Client& client, std::span<const Source> sources, size_t next,
                              Clock::time_point start, Seconds duration) {
  Latencies latencies;
  for (Clock::time_point sent = Clock::now(); sent < start + duration; sent = Clock::now()) {
    KILN_ASSIGN_OR_RETURN(const Module module, client.Compile(sources[next++ % sources.size()]));
    if (sent >= start) latencies.push_back(Clock::now() - sent);
    for (const Kernel& kernel : module.kernels()) {
      if (kernel.origin() == "compiled") return absl::InternalError(kernel.name() + " missed");
    }
  }
  return latencies;
}

absl::Status Run(std::span<char* const> arguments) {
  int count = 0;
  double seconds = 0;
  if (arguments.size() < 4 || !absl::SimpleAtoi(arguments[1], &count) ||
      !absl::SimpleAtod(arguments[2], &seconds)) {
    return absl::InvalidArgumentError("usage: hit_timer ADDRESS CLIENTS SECONDS FILE...");
  }
  std::vector<Source> sources;
  for (const char* path : arguments.subspan(3)) {
    KILN_ASSIGN_OR_RETURN(sources.emplace_back(), ReadSource(path));
  }
  std::vector<Client> clients;
  for (int i = 0; i < count; ++i) {
    KILN_ASSIGN_OR_RETURN(Client client, Client::Connect({.address = arguments[0]}));
    clients.push_back(std::move(client));
  }

  const Clock::time_point start = Clock::now() + kWarmUp;
  std::vector<std::future<absl::StatusOr<Latencies>>> threads;
  for (int i = 0; i < count; ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      return Hit(clients[i], sources, i, start, Seconds(seconds));
    }));
  }
  Latencies all;
  for (auto& thread : threads) {
    KILN_ASSIGN_OR_RETURN(const Latencies latencies, thread.get());
    all.insert(all.end(), latencies.begin(), latencies.end());
  }
  const Seconds elapsed = Clock::now() - start;
  if (all.empty()) return absl::DeadlineExceededError("no call started in time");

  std::ranges::sort(all);
  absl::PrintF("{\"rate\": %g, \"median\": %g, \"p99\": %g}\n", all.size() / elapsed.count(),
               all[all.size() / 2].count(), all[all.size() * 99 / 100].count());
  return absl::OkStatus();
}

}  // namespace
}  // namespace kiln::client

int main(int argc, char** argv) {
  const absl::Status status = kiln::client::Run({argv + 1, argv + argc});
  if (!status.ok()) absl::FPrintF(stderr, "hit_timer: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
