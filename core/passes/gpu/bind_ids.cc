#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/traversal.h"
#include "core/passes/gpu/nests.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

constexpr std::string_view kIdNames[] = {"bx", "by", "bz", "tx", "ty", "tz"};

bool IsDynamic(Node node) {
  return node.Is<Buffer>() && Buffer(node).scope() == kDynamicSharedScope;
}

class IdBinder {
 public:
  IdBinder(Launch launch, const PassOptions& options)
      : store_(launch.store()), launch_(launch), options_(options) {
    for (size_t i = 0; i < axes_.size(); ++i) {
      axes_[i].extent = launch.extents()[i];
      if (ConstantInt(axes_[i].extent) != 1) axes_[i].id = MakeVar(store_, kIdNames[i]);
    }
  }

  Launch Run() {
    const Buffer arena = MakeArena();
    Expr min_blocks;
    Stmt body = Rewrite(launch_.body(), [&](Node node) -> Node {
      if (const Annotated annotated = node.As<Annotated>()) {
        const Node value = FindAnnotation(annotated.annotations(), kMinBlocksAttribute);
        if (ConstantInt(value).value_or(0) > 0) min_blocks = Convert(kIndexType, value);
      }
      if (arena && node.Is<Allocate>() && IsDynamic(Allocate(node).buffer())) {
        return View::Make(store_, {MakeStorage(arena), Allocate(node).buffer()}, node.origin());
      }
      return node;
    });
    body = WithIds(body, axes_, launch_.cluster());
    if (arena) body = MakeSeq(store_, {MakeAllocate(arena), WithWholeArena(body, arena)});
    Launch::Fields fields = MakeLaunch(axes_, body).fields();
    if (min_blocks && IsThreadBound(fields.body)) {
      fields.body = Annotate(fields.body, kMinBlocksKey, min_blocks);
    }
    fields.cluster = launch_.fields().cluster;
    fields.shared_bytes = arena ? arena.shape()[0] : Expr();
    return launch_.With(fields);
  }

 private:
  // Null if the launch has no use for one.
  Buffer MakeArena() {
    Buffer first;
    int64_t bytes = 0;
    uint32_t align = kDefaultAlignment;
    Walk(launch_.body(), [&](Node node) {
      if (IsDynamic(node)) align = std::max(align, Buffer(node).align());
      const Buffer buffer = node.Is<Allocate>() ? Allocate(node).buffer() : Buffer();
      if (!IsDynamic(buffer)) return true;
      if (!first) first = buffer;
      const std::optional<int64_t> size = ConstantBytes(buffer);
      if (!size && !launch_.shared_bytes()) {
        options_.refusals->push_back(
            {node.origin(),
             "the size of this shared.dyn storage is not constant, so the launch "
             "must declare it, as \"tirx.dyn_smem_bytes\" or dynamic_smem_bytes"});
      }
      bytes = std::max(bytes, size.value_or(0));
      return true;
    });
    if (!first) return {};
    const Expr size = launch_.shared_bytes() ? launch_.shared_bytes() : MakeInt(store_, bytes);
    return first.With({.name = "arena",
                       .shape = {Convert(kIndexType, size)},
                       .scope = kDynamicSharedScope,
                       .align = align,
                       .type = Type::kUInt8});
  }

  // A plain array of shared.dyn storage reaches to the arena's end, whatever length it declares.
  Stmt WithWholeArena(Stmt body, Buffer arena) {
    NodeMap<Node> lengthened;
    for (const View view : Collect<View>(body)) {
      Buffer::Fields fields = view.buffer().fields();
      if (view.pointer() != MakeStorage(arena) || fields.shape.size() != 1 || fields.offset ||
          fields.layout || !fields.strides.empty()) {
        continue;
      }
      fields.shape[0] = FloorDiv(arena.shape()[0], Bytes(fields.type));
      lengthened[view.buffer()] = view.buffer().With(fields);
    }
    return Substitute(body, lengthened);
  }

  Store& store_;
  const Launch launch_;
  const PassOptions& options_;
  LaunchAxes axes_;
};

}  // namespace

Function BindIds(Function function, const PassOptions& options) {
  return Rewrite(
      function,
      [&](Node node) -> Node {
        if (node.Is<Launch>()) return IdBinder(node, options).Run();
        return node.Contains(Kind::kLaunch) ? Node() : node;
      },
      [](Node node) { return node; });
}

}  // namespace kiln
