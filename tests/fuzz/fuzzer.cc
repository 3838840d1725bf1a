#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "absl/log/globals.h"
#include "tests/fuzz/properties.h"

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // Protobuf logs each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  kiln::Random random(seed);
  std::string source(data, data + size);
  if (!kiln::MutateSource(source, random) || source.size() > max_size) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  std::ranges::copy(source, data);
  return source.size();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string fault = kiln::FindFault({reinterpret_cast<const char*>(data), size});
  if (fault.empty()) return 0;
  std::cerr << fault << "\n";
  std::abort();
}

}  // extern "C"
