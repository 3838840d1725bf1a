// The protobuf form of a module or a function, in and out. proto/kiln/v1/ir.proto specifies it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/node.h"

namespace kiln {
namespace v1 {
class NameTable;
}

// Whether the bytes start with the magic number.
bool IsWire(std::string_view bytes);

// Equal trees give equal bytes, however their nodes were made or shared. Given `set_apart`, names,
// lines and the hashes of weights go there instead of into the bytes, and weights' bytes nowhere.
std::string WriteWire(Node root, v1::NameTable* set_apart = nullptr);

// Safe on any bytes, but the result is yet to be verified. Given `set_apart`, names and hashes come
// from there, and a node's origin is its number instead of its line.
absl::StatusOr<Node> ReadWire(Store& store, std::string_view bytes,
                              const v1::NameTable* set_apart = nullptr);

}  // namespace kiln
