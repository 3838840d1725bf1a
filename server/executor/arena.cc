#include "server/executor/arena.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"

namespace kiln::server {
namespace {

constexpr uint64_t kLeastCapacity = 256;
// A block may serve a tensor this many times smaller than itself.
constexpr uint64_t kMostSlack = 2;
// Idle blocks may hold this many times what a run has had at once.
constexpr uint64_t kMostIdle = 4;

// At most an eighth more, so that a tensor that grows with each run seldom needs a new block.
uint64_t WithHeadroom(uint64_t bytes) {
  const uint64_t unit = std::bit_floor(bytes) / 8;
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

absl::StatusOr<Memory> AllocateOrFail(Backend& backend, uint64_t bytes) {
  KILN_ASSIGN_OR_RETURN(Memory storage, backend.Allocate(bytes));
  if (storage != nullptr) return storage;
  return absl::ResourceExhaustedError(
      absl::StrCat("out of memory for a tensor of ", BytesText(bytes)));
}

Arena::Arena(SessionMemory& memory, Backend& backend) : memory_(memory), backend_(backend) {
  memory_.SetReclaimer([this] {
    idle_.clear();
    idle_bytes_ = 0;
  });
}

Arena::~Arena() { memory_.SetReclaimer(nullptr); }

std::vector<Arena::Block>::iterator Arena::FindIdle(uint64_t bytes, bool is_result) {
  auto oldest = idle_.end();
  for (auto idle = idle_.end(); idle != idle_.begin();) {
    --idle;
    if (idle->capacity < bytes || idle->capacity > kMostSlack * bytes) continue;
    if (!backend_.Replays()) return idle;
    if (idle->is_for_results != is_result) continue;
    if (oldest == idle_.end() || idle->number < oldest->number) oldest = idle;
  }
  return oldest;
}

absl::StatusOr<Arena::Block> Arena::Take(uint64_t bytes, bool is_result) {
  bytes = std::max(bytes, kLeastCapacity);
  Block block;
  if (const auto fitting = FindIdle(bytes, is_result); fitting != idle_.end()) {
    block = std::move(*fitting);
    idle_.erase(fitting);
    idle_bytes_ -= block.capacity;
  } else {
    block = {.number = blocks_made_++, .is_for_results = is_result};
    const bool is_roomy = memory_.used() + bytes < memory_.limit() / 2;
    block.capacity = is_roomy ? WithHeadroom(bytes) : bytes;
    KILN_ASSIGN_OR_RETURN(block.storage, AllocateOrFail(backend_, block.capacity));
  }
  most_taken_bytes_ = std::max(most_taken_bytes_, taken_bytes_ += block.capacity);
  return block;
}

void Arena::Give(Block block) {
  taken_bytes_ -= block.capacity;
  Shelve(std::move(block));
}

Memory Arena::Lend(Block block) {
  taken_bytes_ -= block.capacity;
  std::byte* const address = block.storage.get();
  return {address, [arena = weak_from_this(), block = std::move(block)](std::byte*) mutable {
            Block returned = std::move(block);
            if (const std::shared_ptr<Arena> owner = arena.lock()) {
              owner->Shelve(std::move(returned));
            }
          }};
}

void Arena::Shelve(Block block) {
  idle_bytes_ += block.capacity;
  idle_.push_back(std::move(block));
  auto kept = idle_.begin();
  while (idle_bytes_ > kMostIdle * most_taken_bytes_) idle_bytes_ -= kept++->capacity;
  idle_.erase(idle_.begin(), kept);
}

}  // namespace kiln::server
