#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "server/cache/entry.h"
#include "server/cache/weights.h"

namespace kiln::server {

// All that a kernel or a program needs to run. It keeps its parts, whatever the cache evicts.
struct Launchable {
  struct Callee {
    std::string key;
    Blob stored;
  };

  Blob stored;  // See ImageOf.
  v1::NameTable names;
  std::string_view kind;  // For people.
  // Those that launching it should keep alive.
  std::vector<EntryId> entries;
  // For a program: one for each callee of its plan, whose names runtime::CalleeNames gives.
  std::vector<Callee> callees;
  // Each weight that its plan cites. `names` has their hashes, and Weights::Read their bytes.
  std::vector<Weights::Pin> weights;
  // Under which its runs are counted. Empty if they should not be.
  std::string key;

  // As in "kernel 'add'" or "program 'main'".
  std::string Title() const;
  // What it holds of the daemon's memory.
  uint64_t Bytes() const;
  // Takes another source's names and lines, and keeps its own weights.
  void Rename(const v1::NameTable& other);
};

// The NOT_FOUND error for a weight.
absl::Status MissingWeight(const std::string& hash, const v1::NameTable& program);

// Has an executor carry out one part of a load, and gives what it wants next, if anything.
using SendCode = absl::FunctionRef<absl::StatusOr<v1::WantedWeight>(v1::ExecutorRequest::Code)>;

// Loads it into an executor as the kernel `id`, with whichever weights that lacks. After an error,
// the executor may hold a part of it under that id.
absl::Status LoadIntoExecutor(const Launchable& launchable, uint64_t id, Weights& weights,
                              SendCode send);

}  // namespace kiln::server
