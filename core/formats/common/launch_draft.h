// A launch whose shape is told piece by piece, by the declarations of ids in its body. Scripts and
// JSON share it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

inline constexpr std::string_view kDeviceEntryKey = "tirx.device_entry";
inline constexpr std::string_view kSharedBytesKey = "tirx.dyn_smem_bytes";

// As TVM numbers them.
enum class IdScope : uint8_t {
  kCluster,
  kCta,
  kCtaInCluster,
  kWarpgroup,
  kWarp,
  kWarpInWarpgroup,
  kLane,
  kThread,
  kThreadInWarpgroup,
  kCtaInPair,
  kLast = kCtaInPair
};

class LaunchDraft {
 public:
  explicit LaunchDraft(Store& store) : store_(store) {}

  // Gives an int32 id for each extent, x first, or one if there are none.
  absl::StatusOr<Nodes> Declare(IdScope scope, std::span<const Node> extents);
  // Makes the shared.dyn arena at least that large.
  void ReserveShared(Expr bytes);

  absl::StatusOr<Launch> Finish(Stmt body, uint32_t origin) const;

 private:
  static constexpr size_t kScopeCount = static_cast<size_t>(IdScope::kLast) + 1;

  const Nodes& ExtentsOf(IdScope scope) const { return extents_[static_cast<size_t>(scope)]; }
  // The product of a scope's extents, if they are declared and constant.
  std::optional<int64_t> CountOf(IdScope scope) const;
  absl::Status CheckAgreement() const;
  bool IsImplied(IdScope scope) const;
  Expr Along(IdScope scope, size_t axis) const;
  Expr NumberOf(IdScope scope) const;

  Store& store_;
  // From the first declaration of each scope that gives any.
  std::array<Nodes, kScopeCount> extents_;
  // Whether some declaration gives none.
  std::array<bool, kScopeCount> is_omitted_ = {};
  Expr shared_bytes_;
};

// The operands of gpu_reduce_threads. `formulas` are in terms of `partials`, two for each value.
struct AllReduceDraft {
  absl::StatusOr<Node> Build(Store& store) const;

  Nodes partials, formulas, identities, values;
  Expr predicate;
  // Elements of buffers.
  Nodes destinations;
  Nodes ids;
};

}  // namespace kiln
