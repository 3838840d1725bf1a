#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace kiln::server {

// Where a tensor lives and a kernel runs. A session has an executor for each that it uses.
struct Place {
  enum class Kind : uint8_t { kCpu, kSimulator, kCuda };

  // `target` is normal, and only "cuda" heeds `gpu`.
  static Place Of(std::string_view target, uint32_t gpu) {
    if (target.starts_with("cuda")) return {Kind::kCuda, gpu};
    return {target == "sim" ? Kind::kSimulator : Kind::kCpu};
  }

  std::string ToString() const {
    if (kind == Kind::kCuda) return absl::StrCat("cuda (GPU ", gpu, ")");
    return kind == Kind::kSimulator ? "sim" : "cpu";
  }

  auto operator<=>(const Place&) const = default;

  Kind kind = Kind::kCpu;
  uint32_t gpu = 0;
};

}  // namespace kiln::server
