// Tile primitives and pipelines: Tx.cta.copy(...), Tx.compose_op() and Tx.alloc_pipeline(...).
#pragma once

#include "core/formats/script/builders/builders.h"

namespace kiln::script {

// Where the primitives of that scope are.
constexpr Namespace NamespaceOf(TileScope scope) {
  return static_cast<Namespace>(static_cast<int>(Namespace::kThreadTiles) +
                                static_cast<int>(scope));
}

// Emits the call. The first argument of a pipeline's step is the pipeline.
Meaning CallPrimitive(Context& context, Primitive primitive, const Arguments& arguments);

}  // namespace kiln::script
