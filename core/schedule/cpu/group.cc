#include "core/schedule/cpu/group.h"

#include <algorithm>

namespace kiln {
namespace {

// A shorter row of a temporary is not padded.
constexpr int64_t kLeastPaddedLines = 3;

// At most `height`, such that the bands are equal or nearly so.
int64_t EvenHeight(Expr extent, int64_t height) {
  const int64_t rows = ConstantInt(extent).value_or(0);
  if (rows <= 0) return height;
  const int64_t least = CeilDiv(rows, height);
  for (int64_t bands = least; bands <= least + std::min<int64_t>(least / 2, 8); ++bands) {
    if (rows % bands == 0) return rows / bands;
  }
  return CeilDiv(rows, least);
}

// An odd number of whole cache lines: see CpuPlanner::Scratch.
Expr PaddedRow(CpuPlanner& planner, Expr length, Type type) {
  const int64_t line = kCacheLine / Bytes(type);
  if (planner.Estimate(length) < kLeastPaddedLines * line) return length;
  const Expr lines = planner.SimplifyIndex(CeilDiv(Convert(kIndexType, length), line));
  return planner.SimplifyIndex((FloorDiv(lines, 2) * 2 + 1) * line);
}

bool IsReadThroughWindow(const Group& stages, Buffer buffer) {
  return std::ranges::any_of(stages, [&](const Stage& stage) {
    return std::ranges::any_of(stage.LoadsOf(buffer), [&](Load load) {
      return MentionsAny(load.indices().back(), stage.spatial) &&
             MentionsAny(load.indices().back(), stage.reduce);
    });
  });
}

// Gives the stages a new local buffer of that shape in place of `buffer`, and each access these
// indices in some dimensions.
Buffer Redirect(Group& group, Buffer buffer, Nodes shape,
                const std::vector<std::pair<size_t, Expr>>& replacements) {
  const Buffer slice = buffer.With(
      {.name = buffer.name(), .shape = std::move(shape), .scope = "local", .type = buffer.type()});
  const auto redirect = [&](Node node) {
    if (!node.Is<Load>() || Load(node).buffer() != buffer) return node;
    Nodes indices = Load(node).fields().indices;
    for (const auto& [d, index] : replacements) indices[d] = index;
    return MakeLoad(slice, indices);
  };
  for (Stage& stage : group) stage.Transform([&](Expr expr) { return Rewrite(expr, redirect); });
  return slice;
}

std::optional<size_t> DimensionOf(const Stage& stage, Buffer buffer, Var var) {
  const std::vector<Load> accesses = Collect<Load>(stage.Expressions());
  for (size_t d = 0; d < buffer.shape().size(); ++d) {
    const auto fits = [&](Load access) {
      return access.buffer() != buffer || access.indices()[d] == var;
    };
    if (std::ranges::all_of(accesses, fits)) return d;
  }
  return std::nullopt;
}

}  // namespace

bool IsRepeatable(const Stage& stage) {
  return std::ranges::none_of(stage.outputs,
                              [&](const Output& o) { return stage.Reads(o.buffer); });
}

std::vector<Buffer> Written(const Group& group) {
  std::vector<Buffer> buffers;
  for (const Stage& stage : group) {
    for (const Output& output : stage.outputs) {
      if (std::ranges::count(buffers, output.buffer) == 0) buffers.push_back(output.buffer);
    }
  }
  return buffers;
}

std::optional<size_t> SlicedDimension(const Group& stages, Buffer buffer,
                                      absl::FunctionRef<Var(const Stage&)> own) {
  std::optional<size_t> common;
  for (const Stage& stage : stages) {
    if (!stage.Uses(buffer)) continue;
    const std::optional<size_t> dimension = DimensionOf(stage, buffer, own(stage));
    if (!dimension || (common && dimension != common)) return std::nullopt;
    common = dimension;
  }
  return common;
}

std::optional<size_t> SlicedDimension(const Group& stages, Buffer buffer, Var var) {
  return SlicedDimension(stages, buffer, [&](const Stage&) { return var; });
}

void Rename(Stage& stage, Axis& own, Var var) {
  const Var old = std::exchange(own.var, var);
  stage.Substitute({{old, var}});
}

int64_t ChooseHeight(CpuPlanner& planner, Expr extent, const std::vector<int64_t>& limits) {
  std::vector<int64_t> heights;
  for (const int64_t limit : limits) {
    const int64_t height = EvenHeight(extent, limit);
    if (std::ranges::count(heights, height) == 0) heights.push_back(height);
  }
  return heights[planner.Choose(heights.size())];
}

Tasks CutIntoTasks(CpuPlanner& planner, Group& stages, const Axes& shared, Expr height,
                   const std::vector<Buffer>& inner) {
  const Axis& rows = shared.back();
  Tasks tasks = {shared};
  Axis row;
  if (ConstantInt(height) != 1) {
    tasks.loops.back() = planner.NewAxis("band", FloorDiv(rows.extent + height - 1, height));
    row = planner.NewAxis("row", Min(height, rows.extent - tasks.loops.back().var * height));
  }
  for (const Buffer buffer : inner) {
    Nodes shape = buffer.fields().shape;
    if (row.var || IsReadThroughWindow(stages, buffer))
      shape.back() = PaddedRow(planner, shape.back(), buffer.type());
    std::vector<std::pair<size_t, Expr>> indices;
    for (const Axis& axis : shared) {
      const size_t d = *SlicedDimension(stages, buffer, axis.var);
      const bool stays = row.var && axis.var == rows.var;
      shape[d] = stays ? height : planner.Int(1);
      indices.emplace_back(d, stays ? Expr(row.var) : planner.Int(0));
    }
    // One row that is very long must not take the room of many.
    if (row.var && !planner.SimplifyIndex(Convert(kIndexType, shape.back())).Is<Constant>()) {
      shape[indices.back().first] = planner.SimplifyIndex(Min(height, rows.extent));
    }
    tasks.slices.push_back(Redirect(stages, buffer, shape, indices));
  }
  for (Stage& stage : stages) {
    if (row.var) {
      *std::ranges::find(stage.spatial, rows.var, &Axis::var) = row;
      stage.Substitute({{rows.var, tasks.loops.back().var * height + row.var}});
    }
    for (const Axis& axis : shared) stage.spatial = Without(stage.spatial, axis.var);
  }
  return tasks;
}

}  // namespace kiln
