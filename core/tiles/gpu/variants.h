// The ways in which a GPU runs a tile call. Each gives its statement, or says why it does not
// apply. None makes the barrier that ends a call, or asserts the steps' requirements.
#pragma once

#include <string_view>

#include "core/ir/statements.h"
#include "core/tiles/gpu/site.h"

namespace kiln::tiles {

using Lowered = absl::StatusOr<Stmt>;

inline constexpr std::string_view kTmaVariant = "tma";
inline constexpr std::string_view kCpAsyncVariant = "cp.async";

// ---- Asynchronous copies.
Lowered CopyByTma(Site& site);
Lowered CopyByCpAsync(Site& site);

// ---- Tensor cores, and the copies of their fragments.
Lowered CopyByLdmatrix(Site& site);
Lowered CopyByStmatrix(Site& site);
Lowered MultiplyByWgmma(Site& site);
Lowered MultiplyByMma(Site& site);

// ---- Any threads.
Lowered MapByVectors(Site& site);
Lowered ReduceByShuffles(Site& site);
// Fails only if no thread of the team has some element that the call needs.
Lowered LowerGenerally(Site& site);

// Whether Dispatch adds one.
bool EndsWithBarrier(const Site& site);

struct Dispatched {
  Stmt statement;
  std::string_view variant;
};

// The whole call, by the variant that it asks for, or else by the first that applies. It reports
// the choice to the options.
absl::StatusOr<Dispatched> Dispatch(Site& site);

}  // namespace kiln::tiles
