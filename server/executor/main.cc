// kiln-executor: holds one session's tensors and runs its kernels, so that they can harm no other.

#include <algorithm>
#include <cstdint>

#include "kiln/v1/internal.pb.h"
#include "server/common/child_main.h"
#include "server/common/confinement.h"
#include "server/common/resources.h"
#include "server/executor/executor.h"
#include "server/executor/kernels.h"
#include "server/executor/linker.h"

namespace kiln::server {
namespace {

// SessionMemory holds a session to its limit. This looser bound holds a kernel that has escaped its
// checks, and leaves room for a fragmented heap, each thread's stack and arena, messages and code.
uint64_t AddressSpaceFor(uint64_t session_memory, int threads) {
  constexpr uint64_t kAllAddresses = uint64_t{1} << 57;
  constexpr uint64_t kMessagesAndCode = uint64_t{2} << 30;
  return 2 * (std::min(session_memory, kAllAddresses) + threads * kChildStackBytes) +
         kMessagesAndCode;
}

void Serve(Channel& daemon) {
  // Done while this process is the spare, and nobody is waiting.
  Kernels kernels;
  v1::HostReport report;
  report.set_cpu(HostCpuLevel());
  report.set_threads(UsableCpus());
  const absl::Status confined = Confine(ConfiningCalls());
  report.set_confined(confined.ok());
  report.set_confinement(confined.ok() ? kConfinement : confined.message());

  v1::ExecutorSetup setup;
  do {
    if (!daemon.Receive(setup).ok() || !daemon.Send(report).ok()) return;
  } while (!setup.has_memory_limit());
  LimitAddressSpace(AddressSpaceFor(setup.memory_limit(), report.threads()));
  // No kernel may lift that limit, or undo the tie to the daemon's life.
  if (confined.ok() && !Confine().ok()) return;
  Executor(setup, report.threads(), kernels, daemon).Serve();
}

}  // namespace
}  // namespace kiln::server

int main() { return kiln::server::ChildMain("kiln-executor", kiln::server::Serve); }
