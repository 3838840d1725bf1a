#pragma once

#include <cstdint>
#include <optional>

#include "core/program/storages.h"

namespace kiln {

// Of a tensor whose extents are all constants, if they are not absurd.
std::optional<int64_t> KnownBytes(Buffer tensor);

// The tensors of a program that are the same in every run: weights that nothing writes, and what
// the calls that run at load make of them. Such a call reads only constants, has only constant
// sizes and scalars, and makes results that nothing writes later and that are not far larger.
class Constants {
 public:
  explicit Constants(const Storages& storages);

  // False for null.
  bool Contains(Buffer tensor) const {
    return tensor && KnownBytes(tensor) && roots_.contains(storages_.RootOf(tensor));
  }

 private:
  bool RunsAtLoad(KernelCall call) const;

  const Storages& storages_;
  NodeSet roots_;
};

}  // namespace kiln
