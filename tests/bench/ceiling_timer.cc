// Measures what all of this process's cores can do at best. Prints a line "TYPE RATE" with the
// multiply-adds a second for each type that the processor multiplies, and then a line "BYTES RATE"
// with the bytes a second for each size of working set. It does so in several rounds.
//
// The dashboard's ceilings (server/executor/ceilings.cc) must be quick, so they have only float32
// and sizes four times apart, which is too coarse for a roofline.
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

// A virtual machine's CPUs may share a core for a while, so the trials are spread over rounds.
constexpr int kRounds = 4;
constexpr int kTrials = 2;
constexpr int64_t kSteps = 4'000'000;
constexpr int kChains = 12;  // More than a multiplier's latency times their number.
constexpr int64_t kLeastBytes = int64_t{32} << 10;
constexpr int64_t kMostBytes = int64_t{128} << 20;
// A trial must last milliseconds, beside which waking its threads is nothing.
constexpr int64_t kSmallBytes = int64_t{2} << 20;
constexpr int64_t kSmallTraffic = int64_t{1} << 30;
constexpr int64_t kLargeTraffic = int64_t{256} << 20;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kStride = 256;  // What one step of a pass over memory covers.

cpu_set_t AllowedCpus() {
  cpu_set_t cpus{};
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) std::abort();
  return cpus;
}

int Threads() {
  const cpu_set_t cpus = AllowedCpus();
  return CPU_COUNT(&cpus);
}

// Left to Linux, two short-lived threads often share one CPU.
void KeepToOwnCpu(int thread) {
  cpu_set_t cpus = AllowedCpus();
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && seen++ != thread) CPU_CLR(cpu, &cpus);
  }
  sched_setaffinity(0, sizeof cpus, &cpus);
}

// The least time in which every thread did `work`, which is given the thread's number.
double BestSeconds(const std::function<void(int)>& work) {
  std::vector<Clock::time_point> marks;
  marks.reserve(kTrials + 1);
  std::barrier together(Threads(), [&]() noexcept { marks.push_back(Clock::now()); });
  std::vector<std::thread> threads;
  for (int thread = 0; thread < Threads(); ++thread) {
    threads.emplace_back([&, thread] {
      KeepToOwnCpu(thread);
      together.arrive_and_wait();
      for (int trial = 0; trial < kTrials; ++trial) {
        work(thread);
        together.arrive_and_wait();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    best = std::min(best, marks[trial + 1] - marks[trial]);
  }
  return std::chrono::duration<double>(best).count();
}

// Assembly, so that the compiler neither drops the work nor needs the extension enabled.
#define MULTIPLY(instruction, vector)                                                           \
  [](int) {                                                                                     \
    int64_t steps = kSteps;                                                                     \
    asm volatile(                                                                               \
        "vzeroall\n"                                                                            \
        "1:\n"                                                                                  \
        ".irp chain,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction " %%" vector "14, %%" vector       \
        "15, %%" vector                                                                         \
        "\\chain\n"                                                                             \
        ".endr\n"                                                                               \
        "dec %0\n"                                                                              \
        "jnz 1b\n"                                                                              \
        "vzeroupper"                                                                            \
        : "+r"(steps)                                                                           \
        :                                                                                       \
        : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
          "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                \
  }

void PrintRate(const char* type, int per_instruction, void (*multiply)(int)) {
  const double multiply_adds = 1.0 * Threads() * kSteps * kChains * per_instruction;
  std::cout << type << ' ' << multiply_adds / BestSeconds(multiply) << '\n';
}

void PrintArithmetic() {
  if (__builtin_cpu_supports("avx512f")) {
    PrintRate("float32", 16, MULTIPLY("vfmadd231ps", "zmm"));
  } else if (__builtin_cpu_supports("fma")) {
    PrintRate("float32", 8, MULTIPLY("vfmadd231ps", "ymm"));
  }
  if (__builtin_cpu_supports("avx512bf16")) PrintRate("bfloat16", 32, MULTIPLY("vdpbf16ps", "zmm"));
  if (__builtin_cpu_supports("avx512vnni")) PrintRate("int8", 64, MULTIPLY("vpdpbusd", "zmm"));
}

using Line = int64_t __attribute__((vector_size(64), aligned(64)));

// Reads each of `kStreams` equal parts of the bytes, side by side. With `kWrites`, the last part is
// written instead.
template <int kStreams, bool kWrites>
[[gnu::always_inline]] inline void Sweep(char* data, int64_t bytes, int64_t passes) {
  constexpr int kLines = kStride / sizeof(Line);
  const int64_t part = bytes / kStreams / kStride * kLines;
  volatile Line* lines = reinterpret_cast<Line*>(data);
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (int64_t start = 0; start < part; start += kLines) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        Line last;
#pragma unroll
        for (int stream = 0; stream < kStreams - kWrites; ++stream) {
          last = lines[stream * part + start + line];
        }
        if (kWrites) lines[(kStreams - 1) * part + start + line] = last;
      }
    }
  }
}

enum class Pattern { kRead, kReadFour, kCopy };

[[gnu::target_clones("avx512f", "avx2", "default")]]
void Move(Pattern pattern, char* data, int64_t bytes, int64_t passes) {
  if (pattern == Pattern::kRead) Sweep<1, false>(data, bytes, passes);
  if (pattern == Pattern::kReadFour) Sweep<4, false>(data, bytes, passes);
  if (pattern == Pattern::kCopy) Sweep<2, true>(data, bytes, passes);
}

void PrintBandwidth(char* memory, int64_t bytes) {
  const int64_t share = bytes / Threads() / (4 * kStride) * (4 * kStride);
  const int64_t passes = (bytes <= kSmallBytes ? kSmallTraffic : kLargeTraffic) / bytes;
  double rate = 0;
  for (const Pattern pattern : {Pattern::kRead, Pattern::kReadFour, Pattern::kCopy}) {
    const double seconds =
        BestSeconds([&](int thread) { Move(pattern, memory + thread * share, share, passes); });
    rate = std::max(rate, 1.0 * Threads() * share * passes / seconds);
  }
  if (share > 0) std::cout << bytes << ' ' << rate << '\n';
}

}  // namespace

int main() {
  char* memory = static_cast<char*>(std::aligned_alloc(kHugePage, kMostBytes));
  if (memory == nullptr) return 1;
  madvise(memory, kMostBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kMostBytes);
  for (int round = 0; round < kRounds; ++round) {
    PrintArithmetic();
    for (int64_t bytes = kLeastBytes; bytes <= kMostBytes; bytes *= 2) {
      PrintBandwidth(memory, bytes);
      if (bytes < kMostBytes) PrintBandwidth(memory, bytes / 2 * 3);
    }
  }
  std::free(memory);
}
