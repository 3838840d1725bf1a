#include "server/daemon/requests/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace kiln::server {

absl::Status ForEach(size_t count, size_t threads, const Caller& caller,
                     absl::FunctionRef<absl::Status(size_t)> task) {
  std::vector<absl::Status> statuses(count);
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t index = next++; index < count; index = next++) {
      statuses[index] = caller.gone() ? CallerGone() : task(index);
      if (!statuses[index].ok()) next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(count, threads)) {
      helpers.emplace_back([&] {
        const Scoped logging = LogAs(caller);
        drain();
      });
    }
    drain();
  }
  const auto failed = std::ranges::find_if_not(statuses, &absl::Status::ok);
  return failed == statuses.end() ? absl::OkStatus() : *failed;
}

}  // namespace kiln::server
