#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/executor/storage.h"

namespace kiln::server {

// Kernels' temporaries. Each thread keeps the blocks that it released last, across launches, so in
// steady state an allocation takes no lock and no page fault, and is still in that core's cache.
//
// Threads are numbered from 0, and may call Allocate and Release at once under their own numbers.
class Scratch {
 public:
  Scratch(SessionMemory& memory, int threads);

  // Aligned as Storage is, and not cleared. Null if memory is short.
  void* Allocate(int thread, int64_t bytes);
  void Release(int thread, void* storage);

  // Frees every block, released or not. No kernel may be running.
  void Clear();

 private:
  // Precedes the bytes that a kernel sees.
  struct alignas(SessionMemory::kAlignment) Block {
    size_t capacity;
  };

  struct alignas(64) Shelf {
    std::vector<Block*> blocks;  // Oldest first.
    size_t bytes = 0;
  };

  Block* NewBlock(size_t capacity);
  void DropOldest(Shelf& shelf);

  SessionMemory& memory_;
  std::vector<Shelf> shelves_;
  absl::Mutex mutex_;
  absl::flat_hash_map<Block*, Storage> blocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::server
