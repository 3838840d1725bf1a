// What TVM calls each operator, in scripts (T.name) and in JSON ("prim.name", "tirx.name"): the
// names of operators.def, the constructors of TVM's nodes, and operators that stand for others.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/ir/nodes.h"

namespace kiln {

struct Spelling {
  std::string_view name;
  // The operator that it means or, with `derive`, one that takes as many operands.
  Op op;
  absl::StatusOr<Expr> (*derive)(Op op, Nodes args) = nullptr;

  // Promotes the operands as the language does.
  absl::StatusOr<Expr> Apply(Nodes args) const;
};

// By name. Conversions are not here, since they also take a type.
using SpellingMap = absl::flat_hash_map<std::string_view, Spelling>;
const SpellingMap& Spellings();

// Whether an attribute of a statement with this key launches threads, and so is more than a hint.
bool LaunchesThreads(std::string_view key);

// Such as "float32x4".
bool IsVectorType(std::string_view name);
// The message for a name that ParseType refuses.
std::string WhyNotAType(std::string_view name);

}  // namespace kiln
