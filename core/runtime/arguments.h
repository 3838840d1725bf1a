// Checks a launch's arguments against the kernel's Signature, so that no kernel holds such code.
// Every error is INVALID_ARGUMENT, and names the parameter, what it expects and what came.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/type.h"
#include "core/runtime/layout.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln::runtime {

struct TensorArgument {
  std::byte* storage;  // Borrowed.
  Type type;
  Layout layout;
};

// A tensor that the caller will make, once InferTensors has given its type and shape.
struct NewTensor {};

using Argument = std::variant<TensorArgument, NewTensor, int64_t, uint64_t, double>;

// One use of a kernel. It borrows everything.
struct Call {
  const v1::Signature& signature;
  const v1::NameTable& names;
  std::span<const Argument> arguments;
  // Values for symbols, by name.
  const google::protobuf::Map<std::string, int64_t>& symbols;
};

// A row-major tensor, with no storage yet, for each NewTensor among the arguments.
absl::StatusOr<std::vector<TensorArgument>> InferTensors(const Call& call);

struct Binding {
  // For a KernelEntry.
  std::vector<uint64_t> slots;
  // The read-only parameters of a noalias kernel that overlap a written one. The caller must point
  // their slots at copies.
  std::vector<int> snapshots;
};

// The arguments hold no NewTensor.
absl::StatusOr<Binding> BindArguments(const Call& call);

}  // namespace kiln::runtime
