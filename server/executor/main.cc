// kiln-executor: holds one session's tensors and runs its kernels, so that they can harm no other.

#include "kiln/v1/internal.pb.h"
#include "server/common/child_main.h"
#include "server/common/resources.h"
#include "server/executor/executor.h"
#include "server/executor/kernels.h"
#include "server/executor/linker.h"

namespace kiln::server {
namespace {

void Serve(Channel& daemon) {
  // Done while this process is the spare, and nobody is waiting.
  Kernels kernels;
  v1::HostReport report;
  report.set_cpu(HostCpuLevel());
  report.set_threads(UsableCpus());

  v1::ExecutorSetup setup;
  do {
    if (!daemon.Receive(setup).ok() || !daemon.Send(report).ok()) return;
  } while (!setup.has_memory_limit());
  Executor(setup, report.threads(), kernels, daemon).Serve();
}

}  // namespace
}  // namespace kiln::server

int main() { return kiln::server::ChildMain("kiln-executor", kiln::server::Serve); }
