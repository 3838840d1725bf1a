// Tensors in the caller's memory. Elements are row-major, little-endian and densely packed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/dtype.h"

namespace kiln::client {

struct TensorType {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;

  // Fails if an extent is negative or the size overflows.
  absl::StatusOr<size_t> ByteSize() const;
  // As in "float32[2, 3]".
  std::string ToString() const;

  bool operator==(const TensorType&) const = default;
};

// Owns its elements.
struct Array {
  TensorType type;
  std::vector<std::byte> bytes;

  bool operator==(const Array&) const = default;
};

// Borrows its elements. A kernel may write to it only if it was made from mutable ones.
class ArrayView {
 public:
  ArrayView(TensorType type, std::span<const std::byte> bytes)
      : type_(std::move(type)), bytes_(bytes) {}
  ArrayView(TensorType type, std::span<std::byte> bytes)
      : type_(std::move(type)), bytes_(bytes), writable_(true) {}
  explicit(false) ArrayView(const Array& array) : ArrayView(array.type, array.bytes) {}
  explicit(false) ArrayView(Array& array) : ArrayView(array.type, std::span(array.bytes)) {}

  // Views a vector, array or span of a built-in arithmetic type.
  template <std::ranges::contiguous_range Range>
  ArrayView(Range& elements, std::vector<int64_t> shape)
      : type_{DTypeOf<std::ranges::range_value_t<Range>>(), std::move(shape)},
        bytes_(std::as_bytes(std::span(elements))),
        writable_(!std::is_const_v<std::remove_pointer_t<decltype(std::ranges::data(elements))>>) {}

  // Whether there are as many bytes as the type takes.
  absl::Status Validate() const;

  const TensorType& type() const { return type_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  bool writable() const { return writable_; }
  // Requires writable().
  std::span<std::byte> mutable_bytes() const {
    return {const_cast<std::byte*>(bytes_.data()), bytes_.size()};
  }

 private:
  TensorType type_;
  std::span<const std::byte> bytes_;
  bool writable_ = false;
};

}  // namespace kiln::client
