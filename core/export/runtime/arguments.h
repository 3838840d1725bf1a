// Checks a call's arguments by the rules and in the words of core/runtime/arguments.h, and also
// their devices and whether they may be written. tests/e2e/clients/test_in_process.py compares
// the two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/library_abi.h"
#include "core/export/description.h"

namespace kiln::library {

// Where a tensor's elements lie: from `begin` to `end` bytes past `storage`. A scalar has none.
struct Reach {
  bool Overlaps(const Reach& other) const {
    return end > 0 && other.end > 0 && storage + begin < other.storage + other.end &&
           other.storage + other.begin < storage + end;
  }
  bool operator==(const Reach&) const = default;

  uintptr_t storage = 0;
  int64_t begin = 0, end = 0;
};

struct Binding {
  std::vector<uint64_t> slots;
  // For each parameter. A snapshot is a copy that a noalias kernel needs.
  std::vector<Reach> reaches;
  std::vector<bool> needs_snapshot;
  // The one that has the tensors, or -1.
  int gpu = -1;
};

Binding BindArguments(const Description& function, std::span<const Value> arguments, bool on_gpu);

}  // namespace kiln::library
