#include "server/executor/scratch.h"

#include <algorithm>
#include <new>
#include <utility>

namespace kiln::server {
namespace {

constexpr size_t kShelfBlocks = 64;
// Thread 0 allocates whole intermediate tensors; the others, tiles.
constexpr size_t kFirstShelfBytes = size_t{1} << 30;
constexpr size_t kOtherShelfBytes = size_t{64} << 20;
// A block may serve a request this many times smaller than itself.
constexpr size_t kMostSlack = 4;

}  // namespace

Scratch::Scratch(SessionMemory& memory, int threads) : memory_(memory), shelves_(threads) {}

void* Scratch::Allocate(int thread, int64_t bytes) {
  if (bytes < 0) return nullptr;
  const size_t needed = std::max<size_t>(bytes, sizeof(Block));
  Shelf& shelf = shelves_[thread];
  // The tightest fit, so that a kernel's second run takes the blocks that its first one made.
  auto best = shelf.blocks.rend();
  for (auto it = shelf.blocks.rbegin(); it != shelf.blocks.rend(); ++it) {
    const size_t capacity = (*it)->capacity;
    if (capacity < needed || capacity / kMostSlack > needed) continue;
    if (best == shelf.blocks.rend() || capacity < (*best)->capacity) best = it;
    if (capacity == needed) break;
  }
  if (best != shelf.blocks.rend()) {
    Block* block = *best;
    shelf.blocks.erase(std::next(best).base());
    shelf.bytes -= block->capacity;
    return block + 1;
  }
  while (true) {
    if (Block* block = NewBlock(needed)) return block + 1;
    if (shelf.blocks.empty()) return nullptr;
    DropOldest(shelf);
  }
}

void Scratch::Release(int thread, void* storage) {
  Block* block = static_cast<Block*>(storage) - 1;
  Shelf& shelf = shelves_[thread];
  shelf.blocks.push_back(block);
  shelf.bytes += block->capacity;
  const size_t most_bytes = thread == 0 ? kFirstShelfBytes : kOtherShelfBytes;
  while (shelf.blocks.size() > kShelfBlocks || shelf.bytes > most_bytes) DropOldest(shelf);
}

void Scratch::Clear() {
  std::ranges::fill(shelves_, Shelf());
  const absl::MutexLock lock(mutex_);
  blocks_.clear();
}

Scratch::Block* Scratch::NewBlock(size_t capacity) {
  Storage storage = memory_.Allocate(sizeof(Block) + capacity);
  if (storage == nullptr) return nullptr;
  auto* block = new (storage.get()) Block{capacity};
  const absl::MutexLock lock(mutex_);
  blocks_.emplace(block, std::move(storage));
  return block;
}

void Scratch::DropOldest(Shelf& shelf) {
  Block* block = shelf.blocks.front();
  shelf.blocks.erase(shelf.blocks.begin());
  shelf.bytes -= block->capacity;
  const absl::MutexLock lock(mutex_);
  blocks_.erase(block);
}

}  // namespace kiln::server
