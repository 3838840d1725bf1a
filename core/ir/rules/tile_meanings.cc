#include "core/ir/rules/tile_meanings.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ir/traversal.h"

namespace kiln::meanings {
namespace {

bool IsOne(Expr extent) { return ConstantInt(extent) == 1; }
bool Is(Expr number, double value) {
  return number.Is<Constant>() && ValueOf(number).ConvertTo(Type::kFloat64).AsDouble() == value;
}

Nodes ExtentsOf(Region region) {
  Nodes extents;
  for (const Range range : region.ranges()) extents.push_back(Convert(kIndexType, range.extent()));
  return extents;
}

std::string Text(Expr extent) {
  if (AsCall(extent, Op::kCast)) extent = extent.children()[0];
  if (extent.Is<Var>()) return std::string(Var(extent).name());
  return ConstantInt(extent) ? absl::StrCat(*ConstantInt(extent)) : "?";
}

std::string Text(const Nodes& extents) {
  const auto append = [](std::string* out, Expr extent) { out->append(Text(extent)); };
  return absl::StrCat("[", absl::StrJoin(extents, ", ", append), "]");
}

// Some points: a position and an extent along each dimension.
struct Box {
  Box WithoutOnes() const {
    Box kept;
    for (size_t d = 0; d < extents.size(); ++d) {
      if (!IsOne(extents[d])) kept.Add(positions[d], extents[d]);
    }
    return kept;
  }
  void Add(Expr position, Expr extent) {
    positions.push_back(position);
    extents.push_back(extent);
  }

  Nodes positions, extents;
};

Load ElementOf(Region region, Nodes positions) {
  for (size_t d = 0; d < positions.size(); ++d) {
    const Expr begin = Convert(kIndexType, Range(region.ranges()[d]).begin());
    if (ConstantInt(begin) == 0) continue;
    positions[d] = ConstantInt(positions[d]) == 0 ? begin : begin + positions[d];
  }
  return MakeLoad(region.buffer(), std::move(positions));
}

Expr IsInside(Load element) {
  Expr all = MakeBool(element.store(), true);
  for (size_t d = 0; d < element.indices().size(); ++d) {
    const Expr index = element.indices()[d];
    const Expr extent = Convert(kIndexType, element.buffer().shape()[d]);
    all = Apply(Op::kAnd, {all, Apply(Op::kAnd, {Ge(index, 0), Lt(index, extent)})});
  }
  return all;
}

// A narrow float is computed in float32, and rounded once.
Type Widened(Type type) {
  return IsNarrowFloat(type) ? Type::kFloat32 : type == Type::kBool ? Type::kInt32 : type;
}

Expr IdentityOf(Store& store, Op combiner, Type type) {
  if (combiner == Op::kAdd) return MakeNumber(store, 0, type);
  // An integer saturates.
  return MakeConstant(store, Value::FromDouble(type, combiner == Op::kMax ? -INFINITY : INFINITY));
}

// Builds the steps of one call, and keeps its first mistake.
class Meaning {
 public:
  explicit Meaning(TileCall call) : store_(call.store()), call_(call) {}

  Node operator[](std::string_view parameter) const { return OperandOf(call_, parameter); }
  TileStep& step() { return steps_.back(); }
  const Box& box() const { return box_; }

  void Require(bool condition, const auto&... words) {
    if (condition || !status_.ok()) return;
    status_ = absl::InvalidArgumentError(absl::StrCat(PrimitiveName(call_.op()), ": ", words...));
  }

  // Starts a step with a point for each element of the operand.
  void Over(std::string_view parameter) {
    const Region region = (*this)[parameter];
    steps_.emplace_back();
    box_ = {};
    for (const Expr extent : ExtentsOf(region)) box_.Add(NewAxis(step().spatial, extent), extent);
    step().target = ElementOf(region, box_.positions);
  }

  // The point's elements of those inputs, in the widest type among them and the target.
  Nodes Inputs(std::span<const std::string_view> parameters) {
    Nodes elements;
    Type type = step().target.type();
    for (const std::string_view parameter : parameters) {
      elements.push_back((*this)[parameter] ? Broadcast(parameter) : Expr());
      if (elements.back()) type = Promote(type, elements.back().type());
    }
    for (Expr& element : elements) element = element ? Convert(Widened(type), element) : element;
    return elements;
  }

  Expr Broadcast(std::string_view parameter) {
    const Region region = (*this)[parameter].As<Region>();
    if (!region) return (*this)[parameter];
    const Nodes extents = ExtentsOf(region);
    Nodes positions(extents.size(), Zero()), requirements;
    bool fits = true;
    for (size_t back = 1; back <= extents.size() && fits; ++back) {
      const size_t d = extents.size() - back, along = box_.extents.size() - back;
      if (IsOne(extents[d])) continue;
      fits = back <= box_.extents.size() && !IsOne(box_.extents[along]) &&
             Agree(extents[d], box_.extents[along], requirements);
      if (fits) positions[d] = box_.positions[along];
    }
    if (fits) return Keep(requirements), ElementOf(region, positions);
    const Load same = SameElement(region, box_);
    Require(bool(same), parameter, " has the shape ", Text(extents),
            ", which does not broadcast to dst's ", Text(box_.extents));
    return same ? Expr(same) : Zero();
  }

  // Null unless the region has the box's extents, once 1s are dropped.
  Load SameElement(Region region, const Box& whole) {
    const Box box = whole.WithoutOnes();
    Nodes positions, requirements;
    size_t used = 0;
    for (const Expr extent : ExtentsOf(region)) {
      if (IsOne(extent)) {
        positions.push_back(Zero());
        continue;
      }
      if (used == box.extents.size() || !Agree(extent, box.extents[used], requirements)) return {};
      positions.push_back(box.positions[used++]);
    }
    if (used != box.extents.size()) return {};
    return Keep(requirements), ElementOf(region, positions);
  }

  Expr Named(std::string_view parameter, const Nodes& elements) const {
    const std::string name = absl::StrCat("tile.", String((*this)[parameter]).value());
    return Info(*FindOperator(name)).expand(elements);
  }

  // src * scale + bias.
  Expr Affine() {
    const Nodes in = Inputs({{"src", "scale", "bias"}});
    if (in[1] && in[2]) return MultiplyAdd(in);
    return in[1] ? in[0] * in[1] : in[2] ? in[0] + in[2] : in[0];
  }

  void Set(Expr value) { step().value = Convert(step().target.type(), value); }

  // Adds a step, and gives its result.
  Expr Reduce(std::string_view to, std::string_view from, std::string_view name, Tuple axes) {
    const Region source = (*this)[from];
    const Nodes extents = ExtentsOf(source);
    steps_.emplace_back();
    Nodes positions;
    Box rest;
    for (size_t d = 0; d < extents.size(); ++d) {
      const bool reduces = std::ranges::count(axes.items(), static_cast<int64_t>(d), ConstantInt);
      positions.push_back(NewAxis(reduces ? step().reduce : step().spatial, extents[d]));
      if (!reduces) rest.Add(positions[d], extents[d]);
    }
    step().target =
        RepeatsResults(to, extents, rest) ? Repeated(to, axes, rest) : ElementInOrder(to, rest);
    const Op combiner = name == "sum" ? Op::kAdd : name == "max" ? Op::kMax : Op::kMin;
    const Type type = Widened(Promote(step().target.type(), source.buffer().type()));
    return Accumulate(Total(combiner, Convert(type, ElementOf(source, positions))));
  }

  // Adds a step for d = a @ b, and gives the sum.
  Expr Multiply(std::string_view result) {
    for (const std::string_view parameter : {result, {"A"}, {"B"}, {"C"}, {"SFA"}, {"SFB"}}) {
      const Region region = (*this)[parameter];
      if (!region || IsMatrix(region)) continue;
      Require(false, parameter, " must be a matrix, but has the shape ", Text(ExtentsOf(region)));
    }
    Over(result);
    if (!status_.ok()) return Zero();
    const auto [d, a, b] = TileProduct::Of(call_);
    const Expr m = box_.positions[d.row_dimension], n = box_.positions[d.column_dimension];
    const Expr depth = Convert(kIndexType, a.columns()), k = NewAxis(step().reduce, depth);
    Require(Fits(a, d.rows(), depth) && Fits(b, depth, d.columns()), "a ", Text(Sides(a)), " by a ",
            Text(Sides(b)), " matrix cannot give ", result, "'s shape ", Text(Sides(d)),
            call_.op() == Op::kTileGemm ? "" : "; B is taken as [N, K]");
    Type type = Promote(step().target.type(), Promote(TypeOf(a), TypeOf(b)));
    for (const Region factors : {(*this)["SFA"], (*this)["SFB"]}) {
      if (factors) type = Promote(type, factors.buffer().type());
    }
    type = IsFloat(type) ? Widened(type) : Promote(type, Type::kInt32);
    const Expr left = Convert(type, MakeLoad(a.region.buffer(), a.IndicesAt(m, k)));
    const Expr right = Convert(type, MakeLoad(b.region.buffer(), b.IndicesAt(k, n)));
    const Expr scaled = ByBlocks(left, "SFA", {{m, k}, {d.rows(), depth}});
    return Total(Op::kAdd, scaled * ByBlocks(right, "SFB", {{n, k}, {d.columns(), depth}}));
  }

  // With the target's old value, if the call asks for that.
  Expr Accumulate(Expr total) {
    const Expr accum = (*this)["accum"];
    if (!accum || Is(accum, 0) || !status_.ok()) return total;
    const Expr both = Apply(step().combiner, {Convert(total.type(), step().target), total});
    return accum.Is<Constant>() ? both : Apply(Op::kIfThenElse, {accum, both, total});
  }

  absl::StatusOr<TileSteps> Finish(Expr value) {
    if (!status_.ok()) return status_;
    Set(value);
    return std::move(steps_);
  }

 private:
  static Nodes Sides(const TileMatrix& matrix) { return {matrix.rows(), matrix.columns()}; }
  static Type TypeOf(const TileMatrix& matrix) { return matrix.region.buffer().type(); }

  Expr Zero() const { return MakeInt(store_, 0); }

  Expr NewAxis(TileAxes& axes, Expr extent) {
    if (IsOne(extent)) return Zero();
    return axes.emplace_back(MakeVar(store_, &axes == &step().reduce ? "k" : "i"), extent).var;
  }

  static bool Agree(Expr a, Expr b, Nodes& requirements) {
    a = Convert(kIndexType, a), b = Convert(kIndexType, b);
    if (a != b && (!a.Is<Constant>() || !b.Is<Constant>())) requirements.push_back(Eq(a, b));
    return a == b || !a.Is<Constant>() || !b.Is<Constant>();
  }
  void Keep(const Nodes& requirements) {
    step().requirements.insert(step().requirements.end(), requirements.begin(), requirements.end());
  }
  bool Fits(const TileMatrix& matrix, Expr rows, Expr columns) {
    return Agree(matrix.rows(), rows, step().requirements) &&
           Agree(matrix.columns(), columns, step().requirements);
  }

  Expr CountOf(const Nodes& extents) const {
    Expr count = MakeInt(store_, 1);
    for (const Expr extent : extents) {
      const std::optional<int64_t> a = ConstantInt(count), b = ConstantInt(extent);
      count = a && b ? MakeNumber(store_, WideInt{*a} * *b, kIndexType) : count * extent;
    }
    return count;
  }

  // With TVM's thread_reduce, a result may keep the reduced dimensions, with a place for each lane.
  bool RepeatsResults(std::string_view parameter, const Nodes& source, const Box& rest) const {
    const Nodes extents = ExtentsOf((*this)[parameter]);
    const Node hint = FindAnnotation(call_.hints(), "thread_reduce");
    return hint && ConstantInt(hint).value_or(0) != 0 && extents.size() == source.size() &&
           CountOf(extents) != CountOf(rest.extents);
  }

  Load Repeated(std::string_view parameter, Tuple axes, const Box& rest) {
    const Region region = (*this)[parameter];
    const Nodes extents = ExtentsOf(region);
    Nodes positions;
    for (size_t d = 0, kept = 0; d < extents.size(); ++d) {
      if (std::ranges::count(axes.items(), static_cast<int64_t>(d), ConstantInt) != 0) {
        positions.push_back(NewAxis(step().spatial, extents[d]));
        continue;
      }
      Require(Agree(extents[d], rest.extents[kept], step().requirements), parameter,
              " has the shape ", Text(extents), ", but reducing those axes leaves ",
              Text(rest.extents));
      positions.push_back(rest.positions[kept++]);
    }
    return ElementOf(region, positions);
  }

  // The operand's element that has the point's place in row-major order.
  Load ElementInOrder(std::string_view parameter, const Box& box) {
    const Region region = (*this)[parameter];
    if (const Load same = SameElement(region, box)) return same;
    const Nodes extents = ExtentsOf(region);
    Require(Agree(CountOf(extents), CountOf(box.extents), step().requirements), parameter,
            " has the shape ", Text(extents), ", but reducing those axes leaves ",
            Text(box.extents));
    Expr place = Zero();
    for (size_t d = 0; d < box.extents.size(); ++d)
      place = place * box.extents[d] + box.positions[d];
    Nodes positions(extents.size());
    for (size_t d = extents.size(); d-- > 0; place = FloorDiv(place, extents[d])) {
      positions[d] = d == 0 ? place : FloorMod(place, extents[d]);
    }
    return ElementOf(region, positions);
  }

  Expr Total(Op combiner, Expr term) {
    step().combiner = combiner;
    step().term = term;
    step().identity = IdentityOf(store_, combiner, term.type());
    return step().total = MakeVar(store_, "total", term.type());
  }

  // `at` is a row and a step of k.
  Expr ByBlocks(Expr factor, std::string_view parameter, const Box& at) {
    if (!(*this)[parameter]) return factor;
    const TileMatrix scales = TileMatrix::Of((*this)[parameter]);
    const int64_t blocks = ConstantInt(scales.columns()).value_or(0);
    const int64_t depth = ConstantInt(at.extents[1]).value_or(0);
    const bool divides = blocks > 0 && depth > 0 && depth % blocks == 0;
    Require(divides && Agree(scales.rows(), at.extents[0], step().requirements), parameter,
            " has the shape ", Text(Sides(scales)), ", which is no whole blocks of ",
            Text(at.extents));
    if (!divides) return factor;
    const Nodes indices =
        scales.IndicesAt(at.positions[0], FloorDiv(at.positions[1], depth / blocks));
    return factor * Convert(factor.type(), MakeLoad(scales.region.buffer(), indices));
  }

  Store& store_;
  const TileCall call_;
  TileSteps steps_;
  // Of the latest call of Over.
  Box box_;
  absl::Status status_;
};

absl::StatusOr<TileSteps> ThenReduce(Meaning& meaning, Expr value) {
  meaning.Set(value);
  return meaning.Finish(
      meaning.Reduce("red", "dst", String(meaning["reduce_op"]).value(), meaning["reduce_axes"]));
}

}  // namespace

Nodes AsFloats(std::span<const Node> elements) {
  Nodes floats;
  for (const Expr x : elements)
    floats.push_back(IsFloat(x.type()) ? x : Convert(Type::kFloat32, x));
  return floats;
}

Node Reciprocal(std::span<const Node> elements) {
  const Expr x = AsFloats(elements)[0];
  return Like(x, 1) / x;
}

Node Silu(std::span<const Node> elements) {
  const Expr x = AsFloats(elements)[0];
  return x / (Apply(Op::kExp, {x * -1}) + 1);
}

Node MultiplyAdd(std::span<const Node> elements) {
  return IsFloat(elements[0].type()) ? OnNumbers<Op::kMulAdd>(elements)
                                     : elements[0] * elements[1] + elements[2];
}

absl::StatusOr<TileSteps> Copy(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  TileStep& step = meaning.step();
  const Region source = meaning["src"];
  meaning.Require(source.buffer().type() == step.target.type(), "dst is ", Name(step.target.type()),
                  " but src is ", Name(source.buffer().type()), "; use cast to convert");
  const Load element = meaning.SameElement(source, meaning.box());
  meaning.Require(bool(element), "dst has the shape ", Text(meaning.box().extents), " but src has ",
                  Text(ExtentsOf(source)));
  if (!element || TextHint(call, kOutOfBoundsHint).empty()) return meaning.Finish(element);
  if (step.target.buffer().scope() == "global") step.guard = IsInside(step.target);
  if (source.buffer().scope() != "global") return meaning.Finish(element);
  return meaning.Finish(Apply(Op::kIfThenElse, {IsInside(element), element, Like(element, 0)}));
}

absl::StatusOr<TileSteps> Cast(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  return meaning.Finish(meaning.Broadcast(meaning["src"] ? "src" : "value"));
}

absl::StatusOr<TileSteps> Zero(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  return meaning.Finish(MakeInt(call.store(), 0));
}

absl::StatusOr<TileSteps> Elementwise(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  const OperatorInfo& info = Info(TileCall(call).op());
  std::vector<std::string_view> inputs;
  for (const Parameter& input : info.signature.parameters().subspan(1))
    inputs.push_back(input.name);
  return meaning.Finish(info.expand(meaning.Inputs(inputs)));
}

absl::StatusOr<TileSteps> Scaled(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  return meaning.Finish(Info(TileCall(call).op()).expand({{meaning.Affine()}}));
}

absl::StatusOr<TileSteps> Choice(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  const Nodes& positions = meaning.box().positions;
  const Expr holds = Rewrite(meaning["pred"], [&](Node node) {
    if (!AsCall(node, Op::kTileIndex)) return node;
    const auto dimension = static_cast<size_t>(ConstantInt(node.children()[0]).value_or(-1));
    meaning.Require(dimension < positions.size(), "pred uses an index that dst lacks");
    return dimension < positions.size() ? Convert(node.type(), positions[dimension]) : node;
  });
  const Type type = meaning.step().target.type();
  const Expr a = Convert(type, meaning.Broadcast("a"));
  return meaning.Finish(Select(holds, a, Convert(type, meaning.Broadcast("b"))));
}

absl::StatusOr<TileSteps> Chain(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  const Nodes in = meaning.Inputs({{"data", "x", "y"}});
  const Expr first = meaning.Named("op0", {in[0], in[1]}), y = Convert(first.type(), in[2]);
  return meaning.Finish(
      meaning.Named("op1", IsSet(call, "reverse1") ? Nodes{y, first} : Nodes{first, y}));
}

absl::StatusOr<TileSteps> Reduction(Node call) {
  Meaning meaning(call);
  return meaning.Finish(
      meaning.Reduce("dst", "src", PrimitiveName(TileCall(call).op()), meaning["axes"]));
}

absl::StatusOr<TileSteps> NegatedReduction(Node call) {
  Meaning meaning(call);
  return meaning.Finish(
      meaning.Reduce("dst", "src", String(meaning["reduce_op"]).value(), meaning["reduce_axes"]) *
      -1);
}

absl::StatusOr<TileSteps> BinaryThenReduction(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  return ThenReduce(meaning, meaning.Named("binary_op", meaning.Inputs({{"a", "b"}})));
}

absl::StatusOr<TileSteps> UnaryThenReduction(Node call) {
  Meaning meaning(call);
  meaning.Over("dst");
  return ThenReduce(meaning, meaning.Named("unary_op", {meaning.Affine()}));
}

absl::StatusOr<TileSteps> Product(Node call) {
  Meaning meaning(call);
  Expr value = meaning.Multiply("D");
  const Load old = meaning.SameElement(meaning["C"], meaning.box());
  meaning.Require(bool(old), "C has the shape ", Text(ExtentsOf(meaning["C"])), " but D has ",
                  Text(meaning.box().extents));
  // A whole number leaves integers as they are.
  const auto times = [](Expr x, Expr factor) {
    if (Is(factor, 1)) return x;
    const bool is_whole =
        factor.Is<Constant>() &&
        Is(factor, ValueOf(Convert(x.type(), factor)).ConvertTo(Type::kFloat64).AsDouble());
    const Type type = is_whole ? x.type() : Widened(Promote(x.type(), factor.type()));
    return Convert(type, x) * Convert(type, factor);
  };
  value = times(value, meaning["alpha"]);
  if (!old || Is(meaning["beta"], 0)) return meaning.Finish(value);
  const Expr kept =
      times(Convert(Widened(Promote(value.type(), old.type())), old), meaning["beta"]);
  return meaning.Finish(kept + Convert(kept.type(), value));
}

absl::StatusOr<TileSteps> AsyncProduct(Node call) {
  Meaning meaning(call);
  return meaning.Finish(meaning.Accumulate(meaning.Multiply("C")));
}

}  // namespace kiln::meanings
