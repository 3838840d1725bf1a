#include "core/interpreter/kernel.h"

#include <memory>

#include "core/formats/canonical.h"
#include "core/interpreter/interpreter.h"
#include "core/ir/entry.h"

namespace kiln {

absl::StatusOr<InterpretedKernel> LoadInterpretedKernel(std::string_view canonical_ir) {
  auto store = std::make_shared<Store>();
  const absl::StatusOr<Function> function = LoadCanonical(*store, canonical_ir);
  if (!function.ok()) return function.status();
  return [store, entry = AsEntry(*function)](KernelContext* context, const uint64_t* slots) {
    return Interpret(entry, context, slots);
  };
}

}  // namespace kiln
