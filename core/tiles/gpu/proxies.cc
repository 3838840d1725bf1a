#include "core/tiles/gpu/proxies.h"

#include <algorithm>

#include "core/gpu_code.h"
#include "core/ir/statements.h"

namespace kiln::tiles {
namespace {

bool Overlaps(const Kernel& kernel, std::span<const Node> buffers, Buffer other) {
  return std::ranges::any_of(
      buffers, [&](Buffer buffer) { return kernel.storage.MayOverlap(buffer, other); });
}

bool ThreadsStore(const Kernel& kernel, std::span<const Node> buffers, Stmt body) {
  bool found = false;
  Walk(body, [&](Node node) {
    if (node.Is<Assign>() || node.Is<Address>()) {
      found |= Overlaps(kernel, buffers, node.children()[0]);
    }
    return !found && !buffers.empty() && !InstructionOf(node).starts_with("ldmatrix");
  });
  return found;
}

bool HandsOnStores(Node node) {
  const Call call = node.Is<Evaluate>() ? Evaluate(node).value().As<Call>() : Call();
  if (!call) return false;
  const std::string_view name = InstructionOf(call);
  // The pipelines' own warp barriers have no line, and a fence wherever they need one.
  return name.starts_with("bar") || name.ends_with("bulk_group") || call.op() == Op::kCtaSync ||
         call.op() == Op::kWarpgroupSync || call.op() == Op::kClusterSync ||
         call.op() == Op::kGridSync || (call.op() == Op::kWarpSync && node.origin() != 0);
}

}  // namespace

bool ThreadsTouch(const Kernel& kernel, std::span<const Node> buffers, Stmt body) {
  bool found = false;
  Walk(body, [&](Node node) {
    if (IsAccess(node) || node.Is<Address>()) {
      found |= Overlaps(kernel, buffers, node.children()[0]);
    }
    const bool only_checks_bounds = node.Is<Evaluate>() && Evaluate(node).value().Is<Load>();
    return !found && !buffers.empty() && !only_checks_bounds;
  });
  return found;
}

Stmt SharedProxyFence(Store& store, uint32_t origin) {
  return MakePtx(store, "fence.proxy.async.shared::cta", {}, origin);
}

Stmt FenceForStores(const Kernel& kernel, Stmt body, uint32_t origin) {
  Nodes global = kernel.used_by_proxy;
  std::erase_if(global,
                [&](Buffer buffer) { return kernel.storage.SpaceOf(buffer) != Space::kGlobal; });
  if (ThreadsStore(kernel, global, body)) {
    return MakePtx(kernel.store(), "fence.proxy.async", {}, origin);
  }
  return ThreadsStore(kernel, kernel.used_by_proxy, body) ? SharedProxyFence(kernel.store(), origin)
                                                          : Stmt();
}

Stmt FenceProxies(const Kernel& kernel, Stmt body) {
  const Stmt fence = FenceForStores(kernel, body, 0);
  if (!fence) return body;
  Store& store = kernel.store();
  return Rewrite(body, [&](Node node) {
    if (node.Is<Seq>()) return MakeSeq(store, node.children());
    if (!HandsOnStores(node)) return node;
    return MakeSeq(store, {MakeEvaluate(Evaluate(fence).value(), node.origin()), node});
  });
}

}  // namespace kiln::tiles
