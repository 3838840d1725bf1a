// TMA and wgmma reach memory by a path of their own, the async proxy. Only a fence orders their
// accesses after those of a thread.
#pragma once

#include <span>

#include "core/tiles/gpu/site.h"

namespace kiln::tiles {

// Whether threads themselves read or write one of the buffers in `body`.
bool ThreadsTouch(const Kernel& kernel, std::span<const Node> buffers, Stmt body);

Stmt SharedProxyFence(Store& store, uint32_t origin);
// The fence that the stores of `body` need before the proxy follows them. Null if there are none.
Stmt FenceForStores(const Kernel& kernel, Stmt body, uint32_t origin);

// Puts that fence before each barrier, and before each store by TMA.
Stmt FenceProxies(const Kernel& kernel, Stmt body);

}  // namespace kiln::tiles
