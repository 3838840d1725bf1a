// What `build` and `infer` cite in operators.def.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/ir/operators.h"

namespace kiln::rules {

using Built = absl::StatusOr<Node>;
using Inferred = absl::StatusOr<Type>;

absl::Status Refuse(const Application& use, const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(Info(use.op).name, " ", words...));
}

// ---- scalar_rules.cc

Built Itself(const Application& use);
Built Nothing(const Application& use);
Built Zero(const Application& use);
Built One(const Application& use);
Built Rounded(const Application& use);
Built Divided(const Application& use);
Built Remainder(const Application& use);
Built DividedUp(const Application& use);
Built Magnitude(const Application& use);
Built FixedPointProduct(const Application& use);
Built Converted(const Application& use);
Built Scaled(const Application& use);
Built Infinite(const Application& use);
Built Finite(const Application& use);
Built ExternalCall(const Application& use);
Built IntrinsicCall(const Application& use);
Built Failure(const Application& use);

// ---- vector_rules.cc

Built Spread(const Application& use);
Built Shuffled(const Application& use);
Built Half(const Application& use);
Built ActiveLanes(const Application& use);
Inferred SpreadType(const Application& use);
Inferred ShuffledType(const Application& use);
Inferred CombinedType(const Application& use);
Inferred ReinterpretedType(const Application& use);

// ---- memory_rules.cc

// Of an operand that Takes::kType.
Type NamedType(Node name);

Built AddressOf(const Application& use);
Built DataOf(const Application& use);
Built MovedPointer(const Application& use);
Built AccessPointer(const Application& use);
Built IsNull(const Application& use);
Built Undefined(const Application& use);
Built MaskedLoad(const Application& use);
Built MaskedStore(const Application& use);
Built AtomicAdd(const Application& use);
Inferred MovedPointerType(const Application& use);
Inferred AtomicType(const Application& use);

}  // namespace kiln::rules
