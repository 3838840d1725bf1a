#pragma once

#include <utility>

#include "absl/functional/any_invocable.h"

namespace kiln::server {

// Holds something, such as a lease or a turn, and gives it back when destroyed.
class [[nodiscard]] Scoped {
 public:
  Scoped() = default;
  explicit Scoped(absl::AnyInvocable<void()> release) : release_(std::move(release)) {}
  Scoped(Scoped&& other) noexcept : release_(std::exchange(other.release_, nullptr)) {}
  Scoped& operator=(Scoped&& other) noexcept {
    std::swap(release_, other.release_);
    return *this;
  }
  ~Scoped() {
    if (release_ != nullptr) release_();
  }

 private:
  absl::AnyInvocable<void()> release_;
};

}  // namespace kiln::server
