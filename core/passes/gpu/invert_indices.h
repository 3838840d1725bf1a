// Works back from an element to the counters that picked it, by undoing splits and fusions.
#pragma once

#include "core/analysis/simplifier.h"

namespace kiln {

// The names among `unknown` whose values follow from those of `indices`, where `conditions` hold.
NodeSet NamesToldBy(Simplifier& simplifier, const Nodes& indices, const Nodes& conditions,
                    const NodeSet& unknown);

}  // namespace kiln
