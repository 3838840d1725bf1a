#include "server/common/child_main.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "server/common/resources.h"

namespace kiln::server {
namespace {

// Wide, because generated code has large frames.
constexpr size_t kGuardBytes = size_t{16} << 20;

// Whatever started the daemon, and any library in it, may have left descriptors open across exec.
void CloseStrayDescriptors() {
  for (const int fd : OpenDescriptors()) {
    if (fd != STDIN_FILENO && fd != STDERR_FILENO) close(fd);
  }
}

void DeepenStacks() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kChildStackBytes);
  pthread_attr_setguardsize(&attributes, kGuardBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

}  // namespace

int ChildMain(const char* name, absl::FunctionRef<void(Channel& daemon)> serve) {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    std::fprintf(stderr, "%s is started by kilnd, not by hand\n", name);
    return 2;
  }
  prctl(PR_SET_NAME, name);
  // If the daemon has died already, the socket says so.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  CloseStrayDescriptors();
  // Dumping gigabytes of tensors would hold up the report of a crash.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // When the host runs out of memory, a child should go before the daemon.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // Keep the pages of a message's buffers for the next message.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  DeepenStacks();

  Channel daemon{Descriptor(STDIN_FILENO)};
  std::thread([&] { serve(daemon); }).join();
  return 0;
}

}  // namespace kiln::server
