#include "server/common/confinement.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <future>
#include <string>

#include "gtest/gtest.h"
#include "server/common/descriptor.h"
#include "tests/server/temporary_directory.h"

namespace kiln::server {
namespace {

// Returns a negative number if it fails, as a system call does.
using Attempt = std::function<int64_t()>;

// Runs `prepare` and `attempt` in a child, and returns 0, the attempt's errno, or minus a signal.
int Outcome(const std::function<void()>& prepare, const Attempt& attempt) noexcept {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);  // For the tests that crash.
    prepare();
    _exit(attempt() < 0 ? errno : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void MustConfine() {
  if (!Confine().ok()) std::abort();
}

int Confined(const Attempt& attempt) { return Outcome(MustConfine, attempt); }

// So that the refusal is known to be the filter's.
void ExpectOnlyTheFilterRefuses(const char* what, const Attempt& attempt) {
  EXPECT_EQ(Outcome([] {}, attempt), 0) << what;
  EXPECT_EQ(Confined(attempt), EPERM) << what;
}

int64_t Map(size_t bytes, int flags, int fd = -1) {
  return reinterpret_cast<intptr_t>(mmap(nullptr, bytes, PROT_READ, flags, fd, 0));
}

TEST(ConfinementTest, RefusesFiles) {
  const TemporaryDirectory directory;
  directory.Write("file", "content");
  const std::string path = directory.path() / "file";
  const std::string other = directory.path() / "other";
  const Descriptor held(open(path.c_str(), O_RDWR));
  char byte = 0;
  ExpectOnlyTheFilterRefuses("open", [&] { return open(path.c_str(), O_RDONLY); });
  ExpectOnlyTheFilterRefuses("create", [&] { return creat(other.c_str(), 0600); });
  ExpectOnlyTheFilterRefuses("read", [&] { return read(held.get(), &byte, 1); });
  ExpectOnlyTheFilterRefuses("write", [&] { return write(held.get(), &byte, 1); });
  ExpectOnlyTheFilterRefuses("map", [&] { return Map(1, MAP_PRIVATE, held.get()); });
  ExpectOnlyTheFilterRefuses("remove", [&] { return unlink(path.c_str()); });
}

TEST(ConfinementTest, RefusesPrograms) {
  ExpectOnlyTheFilterRefuses("fork", [] { return fork(); });
  ExpectOnlyTheFilterRefuses("exec", [] { return execl("/bin/true", "true", nullptr); });
}

TEST(ConfinementTest, RefusesTheNetwork) {
  const Descriptor bound(socket(AF_INET, SOCK_DGRAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(bound.get(), generic, size), 0);
  ASSERT_EQ(getsockname(bound.get(), generic, &size), 0);
  const Descriptor held(socket(AF_INET, SOCK_DGRAM, 0));
  ExpectOnlyTheFilterRefuses("TCP", [] { return socket(AF_INET, SOCK_STREAM, 0); });
  ExpectOnlyTheFilterRefuses("Unix", [] { return socket(AF_UNIX, SOCK_STREAM, 0); });
  ExpectOnlyTheFilterRefuses("send", [&] { return sendto(held.get(), "x", 1, 0, generic, size); });
  ExpectOnlyTheFilterRefuses("connect", [&] { return connect(held.get(), generic, size); });
}

TEST(ConfinementTest, RefusesOtherProcesses) {
  // The attempts are on a child of the process that makes them, which any host lets it trace.
  pid_t other = 0;
  const auto start_other = [&] {
    prctl(PR_SET_DUMPABLE, 1);
    int ends[2];
    if (pipe(ends) != 0) std::abort();
    if ((other = fork()) != 0) return;
    close(ends[1]);
    char byte = 0;
    _exit(read(ends[0], &byte, 1));
  };
  char byte = 0;
  const iovec place{&byte, 1};
  const std::pair<const char*, Attempt> attempts[] = {
      {"kill", [&] { return kill(other, SIGCONT); }},
      {"tgkill", [&] { return syscall(SYS_tgkill, other, other, SIGCONT); }},
      {"ptrace", [&] { return ptrace(PTRACE_SEIZE, other, nullptr, nullptr); }},
      {"memory", [&] { return process_vm_readv(other, &place, 1, &place, 1, 0); }},
  };
  const auto start_and_confine = [&] {
    start_other();
    MustConfine();
  };
  for (const auto& [what, attempt] : attempts) {
    EXPECT_EQ(Outcome(start_other, attempt), 0) << what;
    EXPECT_EQ(Outcome(start_and_confine, attempt), EPERM) << what;
  }
}

TEST(ConfinementTest, HoldsThreadsThatStartedBeforeOrAfter) {
  const auto make_socket = [] { return socket(AF_UNIX, SOCK_STREAM, 0) < 0 ? errno : 0; };
  const Attempt attempt = [&] {
    std::promise<void> confined;
    std::future<int> before = std::async(std::launch::async, [&] {
      confined.get_future().wait();
      return make_socket();
    });
    MustConfine();
    confined.set_value();
    _exit((before.get() == EPERM) + (std::async(std::launch::async, make_socket).get() == EPERM));
    return 0;
  };
  EXPECT_EQ(Outcome([] {}, attempt), 2);
}

TEST(ConfinementTest, AllowsTheDaemonsSocketAndSayingWhyItDied) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  const auto prepare = [&] {
    dup2(theirs.get(), STDIN_FILENO);
    dup2(theirs.get(), STDERR_FILENO);
    MustConfine();
  };
  const Attempt echo_and_abort = [] {
    char byte = 0;
    recv(STDIN_FILENO, &byte, 1, 0);
    send(STDIN_FILENO, &byte, 1, 0);
    if (write(STDERR_FILENO, "!", 1) == 1) std::abort();
    return -1;
  };
  send(ours.get(), "x", 1, 0);
  EXPECT_EQ(Outcome(prepare, echo_and_abort), -SIGABRT);
  char heard[3] = {};
  recv(ours.get(), heard, 2, MSG_DONTWAIT);
  EXPECT_STREQ(heard, "x!");
}

TEST(ConfinementTest, ASecondFilterMakesTheLimitOnAddressesFinal) {
  constexpr size_t kGiB = size_t{1} << 30;
  const auto prepare = [] {
    if (!Confine(ConfiningCalls()).ok()) std::abort();
    LimitAddressSpace(2 * kGiB);
    LimitAddressSpace(8 * kGiB);
    MustConfine();
  };
  const rlimit lower{kGiB, kGiB};
  EXPECT_EQ(Outcome(prepare, [] { return Map(kGiB, MAP_PRIVATE | MAP_ANONYMOUS); }), 0);
  EXPECT_EQ(Outcome(prepare, [] { return Map(4 * kGiB, MAP_PRIVATE | MAP_ANONYMOUS); }), ENOMEM);
  EXPECT_EQ(Outcome(prepare, [&] { return setrlimit(RLIMIT_AS, &lower); }), EPERM);
  EXPECT_EQ(Outcome(prepare, [] { return prctl(PR_SET_PDEATHSIG, 0); }), EPERM);
  EXPECT_EQ(Outcome(prepare, [] { return Confine(ConfiningCalls()).ok() ? 1 : -1; }), EPERM);
}

}  // namespace
}  // namespace kiln::server
