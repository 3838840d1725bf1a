// What only native GPU kernels have: layouts, instructions, and reductions across threads.
#include <algorithm>

#include "core/formats/common/launch_draft.h"
#include "core/formats/common/terms.h"
#include "core/formats/json/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/ptx.h"

namespace kiln::json {
namespace {

LayoutAxis ReadAxis(Object axis) {
  const std::optional<LayoutAxis> found = tiles::FindAxis(axis.AsText());
  if (!found) axis.FailUnsupported("a layout has no axis '", axis.AsText(), "'");
  return found.value_or(LayoutAxis::kMemory);
}

// TVM names an operator after its mnemonic and then its form, as in mbarrier_arrive_nocount.
std::string_view MnemonicOf(std::string_view form) {
  for (const std::string_view two_words :
       {"shfl_sync", "vote_sync", "redux_sync", "elect_sync", "cvt_pack", "st_async"}) {
    if (form.starts_with(two_words)) return two_words;
  }
  return form == "max3" || form == "min3" ? form.substr(0, 3) : form.substr(0, form.find('_'));
}

}  // namespace

int64_t ExpressionReader::ReadCount(Object object) {
  const std::optional<int64_t> count = ConstantInt(FoldToConstant(ReadSize(object)));
  if (!count) object.FailUnsupported("this size must be a constant");
  return count.value_or(1);
}

tiles::Layout ExpressionReader::ReadLayout(Object object) {
  const Scope scope(*this, object);
  tiles::Layout layout;
  if (object.kind() == "TileLayout") {
    for (const auto& [key, terms] :
         {std::pair("shard", &layout.shard), std::pair("replica", &layout.replicas)}) {
      for (const Object term : object[key].Items()) {
        terms->push_back(
            {ReadCount(term["extent"]), ReadCount(term["stride"]), ReadAxis(term["axis"])});
      }
    }
    for (const auto& [axis, offset] : object["offset"].Entries()) {
      layout.offset[ReadAxis(axis)] = ReadCount(offset);
    }
    return layout;
  }
  if (object.kind() != "ComposeLayout" && object.kind() != "SwizzleLayout")
    RefuseNode(object, "a layout");
  if (object.Has("tile_layout")) layout = ReadLayout(object["tile_layout"]);
  // TVM 0.25 has a node for the swizzle.
  const Object swizzle = object.Has("swizzle") ? object["swizzle"] : object;
  const auto field = [&](std::string_view key) {
    return static_cast<int>(std::clamp<int64_t>(swizzle.Integer(key), -1, 64));
  };
  layout.swizzle = {field("per_element"), field("swizzle_len"), field("atom_len"),
                    !swizzle.Bool("swizzle_inner")};
  return layout;
}

Node ExpressionReader::ReadInstruction(Object call, std::string_view form) {
  return OrStandIn(call, ptx::BuildPrinted(store_, MnemonicOf(form), ReadArguments(call)));
}

// Its operands are a count, the values, the predicate, the destinations and the ids.
Node ExpressionReader::ReadAllReduce(Object call) {
  const Scope scope(*this, call);
  const Nodes args = ReadExprs(call["args"]);
  const auto count = static_cast<size_t>(args.empty() ? 0 : ConstantInt(args[0]).value_or(-1));
  if (!reducer || count >= args.size() / 2) {
    call.Fail(
        "tvm_thread_allreduce needs a CommReducer around it, and a destination for each value");
    return StandIn();
  }
  const auto part = [&](size_t first, size_t size) {
    const std::span<const Node> items = std::span(args).subspan(first, size);
    return Nodes(items.begin(), items.end());
  };
  AllReduceDraft draft = {.identities = ReadExprs((*reducer)["identity_element"]),
                          .values = part(1, count),
                          .predicate = AsCondition(args[1 + count]),
                          .destinations = part(2 + count, count),
                          .ids = part(2 + 2 * count, std::dynamic_extent)};
  for (const std::string_view side : {"lhs", "rhs"}) {
    for (const Object partial : (*reducer)[side].Items()) draft.partials.push_back(Bind(partial));
  }
  draft.formulas = ReadExprs((*reducer)["result"]);
  return OrStandIn(call, draft.Build(store_));
}

}  // namespace kiln::json
