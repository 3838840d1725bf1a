#include "core/schedule/cpu/window.h"

#include <algorithm>
#include <bit>

#include "core/analysis/cost.h"
#include "core/schedule/contraction.h"
#include "core/schedule/cpu/group.h"
#include "core/schedule/cpu/panels.h"

namespace kiln {
namespace {

constexpr int64_t kMostSide = 7;
constexpr int64_t kMostStride = 4;
// A larger window has only its sliding axis unrolled.
constexpr double kMostUnrolledSteps = 9;
constexpr int64_t kMostTermCost = 4;
constexpr int64_t kLeastHeight = 4;
constexpr int64_t kLeastLanes = 4;

// 0 unless it is a constant.
int64_t SlopeOf(CpuPlanner& planner, Expr index, Var var) {
  return planner.Index(index).Slope(var).value_or(0).AsConstant().value_or(0);
}

class WindowEmitter {
 public:
  WindowEmitter(CpuPlanner& planner, const Window& window)
      : p_(planner),
        window_(window),
        stage_(window.stage),
        rows_(stage_.spatial.end()[-2]),
        columns_(stage_.spatial.back()),
        lanes_(std::min<int64_t>(
            planner.Lanes(stage_),
            static_cast<int64_t>(std::bit_floor<uint64_t>(*ConstantInt(columns_.extent))))),
        pitch_(SlopeOf(planner, window.image.indices().back(), columns_.var)) {}

  Stmt Emit(Threads threads) {
    const int64_t most = std::max(p_.target().vector_registers / 4 / window_.stride, kLeastHeight);
    const int64_t count = *ConstantInt(rows_.extent);
    const int64_t height = ChooseHeight(p_, rows_.extent, {most, most / 2, most * 3 / 2});
    prefetches_ = p_.Choose(2) == 0;
    Axes outer(stage_.spatial.begin(), stage_.spatial.end() - 2);
    const Var tile = outer.emplace_back(p_.NewAxis("tile", p_.Int(CeilDiv(count, height)))).var;
    Stmt body = Strip(tile * height, height);
    if (const int64_t rest = count % height; rest != 0) {
      body = MakeIf(Lt(tile, count / height), body, Strip(p_.Int(count - rest), rest));
    }
    return p_.Nest(outer, body, threads);
  }

 private:
  // The last vector overlaps the one before.
  Stmt Strip(Expr first_row, int64_t height) {
    return p_.Loop("vector", CeilDiv(columns_.extent, lanes_), [&](Expr vector) {
      return Tile(first_row, height, Min(vector * lanes_, columns_.extent - lanes_));
    });
  }

  Stmt Tile(Expr first_row, int64_t height, Expr first_column) {
    const Accumulator& sum = stage_.accumulators[0];
    const Buffer sums = p_.Registers("sums", sum.var.type(), {height, lanes_});
    const auto point = [&](Expr row, Expr lane) {
      return Point{{rows_.var, first_row + row},
                   {columns_.var, first_column + lane},
                   {sum.var, MakeLoad(sums, {row, lane})}};
    };
    const auto set = [&](Expr row, absl::FunctionRef<Expr(Expr lane)> value) {
      return p_.Vectorized(p_.Int(lanes_), lanes_, [&](Expr lane) {
        return MakeAssign(sums, {row, lane}, Substitute(value(lane), point(row, lane)));
      });
    };
    const bool is_small = p_.Points(stage_.reduce) <= kMostUnrolledSteps;
    Nodes corner = CornerOf(first_row, first_column);
    // Two unrolled steps then take the even and the odd elements of the same loads.
    const bool pairs = is_small && pitch_ == 2;
    const Expr phase = pairs ? FloorMod(corner.back(), 2) : p_.Int(0);
    corner.back() = corner.back() - phase;
    const Expr next = window_.combiner.Combine(sum.var, window_.combiner.term);
    const int64_t side = *ConstantInt(window_.slide.extent);
    // A line of the image at a time, so that a loaded vector is soon done with.
    Nodes lines;
    for (int64_t line = 0; line <= (height - 1) * window_.stride + (side - 1) * window_.dilation;
         ++line) {
      Nodes uses;
      Buffer loaded;
      for (int64_t step = 0; step < side; ++step) {
        const int64_t reach = line - step * window_.dilation;
        if (reach < 0 || reach % window_.stride != 0 || reach / window_.stride >= height) continue;
        if (window_.padding && !loaded) loaded = LoadPadded(Below(corner, p_.Int(line)), uses);
        uses.push_back(set(p_.Int(reach / window_.stride), [&](Expr lane) {
          Point replacements = {{window_.slide.var, p_.Int(step)}};
          if (loaded) replacements[window_.image] = MakeLoad(loaded, {lane * pitch_ + phase});
          return Substitute(next, replacements);
        }));
      }
      const Stmt used = MakeSeq(p_.store(), uses);
      lines.push_back(pairs ? AcrossWindow(used, LoopKind::kUnrolled) : used);
    }
    Stmt steps = MakeSeq(p_.store(), lines);
    if (!pairs) steps = AcrossWindow(steps, is_small ? LoopKind::kUnrolled : LoopKind::kSerial);
    const Stmt start =
        p_.Unrolled(height, [&](Expr row) { return set(row, [&](Expr) { return sum.init; }); });
    const Stmt finish = p_.Unrolled(height, [&](Expr row) {
      return p_.Vectorized(p_.Int(lanes_), lanes_, [&](Expr lane) {
        return p_.StoreAll(stage_.outputs, point(row, lane));
      });
    });
    return MakeSeq(p_.store(), {PrefetchNextStrip(first_row + height, height, first_column),
                                MakeAllocate(sums), start, steps, finish});
  }

  // The reduce loops other than the slide.
  Stmt AcrossWindow(Stmt body, LoopKind kind) {
    for (const Axis& axis : Without(stage_.reduce, window_.slide.var)) {
      const auto step = [&](Expr k) { return Substitute(body, axis.var, k); };
      body = p_.Loop(axis.var.name(), axis.extent, step, kind);
    }
    return body;
  }

  // The indices of the image at a tile's first point, and the first step of the slide.
  Nodes CornerOf(Expr first_row, Expr first_column) {
    const Point corner = {
        {rows_.var, first_row}, {columns_.var, first_column}, {window_.slide.var, p_.Int(0)}};
    return Load(Substitute(window_.image, corner)).fields().indices;
  }

  Nodes Below(Nodes indices, Expr lines) const {
    indices[window_.dimension] = indices[window_.dimension] + lines;
    return indices;
  }

  // `expr` of the padding, where it makes that element.
  Expr InPadding(Expr expr, const Nodes& element) const {
    Point point;
    for (size_t d = 0; d < element.size(); ++d) {
      const Expr index = window_.padding->outputs[0].indices[d];
      if (index.Is<Var>()) point[index] = element[d];
    }
    return Substitute(expr, point);
  }

  // Registers with the stretch of the image that starts at `first`, and that one vector spans.
  Buffer LoadPadded(const Nodes& first, Nodes& statements) {
    const Expr value = window_.padding->outputs[0].value;
    const Buffer line = p_.Registers("line", value.type(), {lanes_ * pitch_});
    statements.push_back(MakeAllocate(line));
    statements.push_back(p_.Vectorized(line.shape()[0], lanes_, [&](Expr x) {
      Nodes element = first;
      element.back() = element.back() + x;
      const std::span<const Node> choice = value.children();
      // The stretch ends with elements that no lane needs.
      const Expr exists = Lt(element.back(), window_.padding->spatial.back().extent);
      const Expr is_inside = Apply(Op::kAnd, {exists, InPadding(choice[0], element)});
      return MakeSeq(p_.store(),
                     {MakeAssign(line, {x}, choice[2]),
                      MakeIf(is_inside, MakeAssign(line, {x}, InPadding(choice[1], element)))});
    }));
    return line;
  }

  // A tile goes down its columns, which is no stream to the CPU's own prefetcher.
  Stmt PrefetchNextStrip(Expr first_row, int64_t height, Expr first_column) {
    if (!prefetches_ || !window_.padding) return {};
    Nodes corner = CornerOf(first_row, first_column), hints;
    for (const Axis& axis : stage_.reduce) {
      for (Expr& index : corner) index = Substitute(index, axis.var, axis.extent - 1);
    }
    for (const Load load : window_.padding->Loads()) {
      if (!Mentions(load, window_.padding->spatial.back().var)) continue;
      const int64_t line = kCacheLine / Bytes(load.type());
      hints.push_back(p_.Unrolled(height * window_.stride, [&](Expr row) {
        return p_.Unrolled(CeilDiv(lanes_ * pitch_, line), [&](Expr i) {
          Nodes element = Below(corner, row + (*ConstantInt(window_.slide.extent) - 1));
          element.back() = element.back() + i * line;
          return Prefetch(InPadding(load, element));
        });
      }));
    }
    hints.push_back(p_.Unrolled(height, [&](Expr row) {
      const Point point = {{rows_.var, first_row + row}, {columns_.var, first_column}};
      return Prefetch(Substitute(stage_.outputs[0].Element(), point));
    }));
    return MakeSeq(p_.store(), hints);
  }

  CpuPlanner& p_;
  const Window& window_;
  const Stage& stage_;
  const Axis rows_, columns_;
  const int64_t lanes_;
  // How far the image's last index moves with each column.
  const int64_t pitch_;
  bool prefetches_ = true;
};

// Whether the stage gives each element a constant or else little more than a load, by its place.
bool IsPadding(CpuPlanner& planner, const Stage& stage) {
  if (!stage.IsPointwise() || stage.outputs.size() != 1 || stage.spatial.empty()) return false;
  const Expr value = stage.outputs[0].value;
  if ((!AsCall(value, Op::kSelect) && !AsCall(value, Op::kIfThenElse)) || value.may_fault() ||
      value.children()[0].has_load() || !value.children()[2].Is<Constant>() ||
      ArithmeticCost(value.children()[1]) > 1 || !IsRepeatable(stage)) {
    return false;
  }
  return std::ranges::all_of(stage.Loads(), [&](Load load) {
    return Bytes(load.type()) >= planner.target().min_masked_bytes &&
           std::ranges::none_of(load.indices(), &Node::has_load) &&
           planner.FormAlong(load, stage.spatial.back(), planner.Lanes(stage)) <=
               LaneLayout::kContiguous;
  });
}

// Whether each axis of the padding is one index, and `image` is always an element that it makes.
bool Covers(CpuPlanner& planner, const Stage& padding, Load image) {
  Axes axes = padding.spatial;
  for (size_t d = 0; d < image.indices().size(); ++d) {
    const Expr made = padding.outputs[0].indices[d], read = image.indices()[d];
    if (made.Is<Constant>() && made == read) continue;
    if (axes.empty() || made != axes[0].var || planner.Bounds(read).low < 0 ||
        !planner.ProveAtMost(read + 1, axes[0].extent)) {
      return false;
    }
    axes.erase(axes.begin());
  }
  return axes.empty();
}

}  // namespace

std::optional<Window> FindWindow(CpuPlanner& planner, const Stage& stage) {
  const auto is_side = [](const Axis& axis) {
    const int64_t extent = ConstantInt(axis.extent).value_or(0);
    return 0 < extent && extent <= kMostSide;
  };
  if (stage.accumulators.size() != 1 || stage.spatial.size() < 2 ||
      !std::ranges::all_of(stage.reduce, is_side) || !IsRepeatable(stage)) {
    return std::nullopt;
  }
  const std::optional<std::vector<Combiner>> combiners = FindCombiners(stage);
  const Axis &rows = stage.spatial.end()[-2], &columns = stage.spatial.back();
  if (!combiners || ConstantInt(rows.extent).value_or(0) < 2 ||
      ConstantInt(columns.extent).value_or(0) < kLeastLanes ||
      ArithmeticCost(combiners->front().term) > kMostTermCost ||
      ArithmeticCost(stage.outputs[0].value) >= kLibraryCost ||
      planner.ChooseVectorAxis(stage, false).var != columns.var) {
    return std::nullopt;
  }
  for (const Load load : Collect<Load>(combiners->front().term)) {
    for (size_t d = 0; d + 1 < load.indices().size(); ++d) {
      const int64_t stride = SlopeOf(planner, load.indices()[d], rows.var);
      for (const Axis& axis : stage.reduce) {
        const int64_t dilation = SlopeOf(planner, load.indices()[d], axis.var);
        // Otherwise no two rows meet the same line.
        const bool overlaps = stride < dilation * *ConstantInt(axis.extent);
        if (overlaps && std::min(stride, dilation) > 0 &&
            std::max(stride, dilation) <= kMostStride) {
          return Window{stage, combiners->front(), load, d, axis, stride, dilation};
        }
      }
    }
  }
  return std::nullopt;
}

std::optional<Window> FindPaddedWindow(CpuPlanner& planner, const Sequence& sequence,
                                       size_t first) {
  const Steps& steps = sequence.steps;
  if (first + 1 == steps.size() || !steps[first + 1].stage ||
      steps[first + 1].stage->IsPointwise() || !IsPadding(planner, *steps[first].stage)) {
    return std::nullopt;
  }
  const Stage& padding = *steps[first].stage;
  const Buffer padded = padding.outputs[0].buffer;
  Stage stage = *steps[first + 1].stage;
  WidenAccumulators(stage);
  // Before axes are joined, while each index is plain.
  const std::vector<Load> loads = stage.LoadsOf(padded);
  const auto overwrites = [&](const Output& output) { return padding.Uses(output.buffer); };
  if (loads.size() != 1 || !Covers(planner, padding, loads[0]) ||
      std::ranges::any_of(stage.outputs, overwrites) ||
      !sequence.IsPrivateTo(padded, first, first + 2)) {
    return std::nullopt;
  }
  planner.NormalizeAxes(stage);
  if (FindContraction(planner, stage) || FindPanelProduct(planner, stage)) return std::nullopt;
  std::optional<Window> window = FindWindow(planner, stage);
  if (!window || window->image.buffer() != padded || Mentions(stage.accumulators[0].init, padded) ||
      std::ranges::any_of(stage.outputs,
                          [&](const Output& o) { return Mentions(o.value, padded); })) {
    return std::nullopt;
  }
  // Rows and columns each move one index, and a line is at most two vectors.
  const Var row = stage.spatial.end()[-2].var, column = stage.spatial.back().var;
  const std::span<const Node> indices = window->image.indices();
  const int64_t pitch = SlopeOf(planner, indices.back(), column);
  for (size_t d = 0; d < indices.size(); ++d) {
    const bool slides = Mentions(indices[d], row) || Mentions(indices[d], window->slide.var);
    if (slides != (d == window->dimension) ||
        Mentions(indices[d], column) != (d + 1 == indices.size())) {
      return std::nullopt;
    }
  }
  if (pitch != 1 && pitch != 2) return std::nullopt;
  window->padding = padding;
  return window;
}

Stmt EmitWindow(CpuPlanner& planner, const Window& window, Threads threads) {
  return WindowEmitter(planner, window).Emit(threads);
}

}  // namespace kiln
