// Reads and digests its standard input for a while. Prints the median seconds that this took, and
// the bytes by which it raised the peak of resident memory.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "core/formats/canonical.h"
#include "core/formats/source.h"

namespace {

using Clock = std::chrono::steady_clock;

int64_t PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

bool Digest(const std::string& source) {
  kiln::Store store;
  const kiln::ReadResult result = kiln::ReadSource(store, source);
  if (result.module) return !kiln::Canonicalize(result.module).digest().empty();
  std::cerr << "line " << result.diagnostics[0].line << ": " << result.diagnostics[0].message
            << "\n";
  return false;
}

}  // namespace

int main() {
  const std::string source(std::istreambuf_iterator<char>(std::cin), {});
  // Pages in the code, which is no part of what a source costs.
  Digest("@T.prim_func\ndef f(A: T.Buffer((1,))): A[0] = 1");
  const int64_t peak_before = PeakBytes();
  std::vector<double> seconds;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(100);
  while (seconds.size() < 5 || Clock::now() < end) {
    const Clock::time_point start = Clock::now();
    if (!Digest(source)) return 1;
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  std::cout << seconds[seconds.size() / 2] << " " << PeakBytes() - peak_before << "\n";
}
