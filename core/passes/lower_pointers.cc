// No pointer is stored or returned, so the buffers that each may point into are known, and an
// access through one becomes an access to those. Afterwards only parameters can share memory.
#include <algorithm>
#include <bit>

#include "core/analysis/simplifier.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/passes/flat_buffer.h"
#include "core/passes/index_guard.h"
#include "core/passes/passes.h"
#include "core/runtime/abi.h"

namespace kiln {
namespace {

constexpr int kWidestElement = 8;
constexpr int64_t kMaxElements = int64_t{1} << 56;

// A power of two that surely divides the integer, up to kWidestElement.
int KnownFactor(Expr expr) {
  NodeMap<int> factors;
  WalkBottomUp(expr, [&](Node node) {
    const std::span<const Node> args = node.children();
    int factor = 1;
    if (node.Is<Constant>() && IsInteger(node.type())) {
      factor = 1 << std::countr_zero(Constant(node).bits() | kWidestElement);
    } else if (AsCall(node, Op::kMul) && IsInteger(node.type())) {
      factor = std::min(factors[args[0]] * factors[args[1]], kWidestElement);
    } else if (AsCall(node, Op::kAdd) || AsCall(node, Op::kSub) || AsCall(node, Op::kCast)) {
      factor = IsInteger(node.type()) ? std::min(factors[args[0]], factors[args.back()]) : 1;
    }
    factors[node] = factor;
  });
  return factors[expr];
}

// The bits of a value as an unsigned integer, and back.
Expr ToWord(Expr value) {
  const Type word = StorageType(value.type());
  return value.type() == Type::kBool ? Convert(word, value) : Reinterpret(word, value);
}
Expr FromWord(Type type, Expr word) {
  return type == Type::kBool ? Convert(type, word) : Reinterpret(type, word);
}

// A native kernel chooses the width of each access, and a GPU's operators take addresses.
bool NeedsPointers(Function function) {
  const auto is_pointer = [](Expr operand) { return operand.type().is_pointer(); };
  return function.Contains(Kind::kLaunch) ||
         std::ranges::any_of(Collect<Call>(function), [&](Call call) {
           return CastsAddress(call) ||
                  (IsGpuOnly(call.op()) && std::ranges::any_of(call.args(), is_pointer));
         });
}

class PointerLowerer {
 public:
  PointerLowerer(Function function, CheckedIndices checked)
      : store_(function.store()), function_(function), guard_(checked) {}

  // The first run only learns how each storage is used, which decides its new type.
  Function Run() {
    Lower(function_.body());
    Simplifier simplifier(function_);
    Function::Fields fields = function_.fields();
    for (const Buffer owner : Collect<Buffer>(function_)) {
      const auto uses = uses_.find(owner);
      if (uses == uses_.end() || !uses->second.through_pointer) continue;
      const bool is_parameter = std::ranges::count(fields.parameters, owner) != 0;
      flat_[owner] = Retype(FlatBuffer(simplifier, owner, is_parameter), uses->second);
    }
    for (Node& parameter : fields.parameters) parameter = Flat(parameter);
    is_survey_ = false;
    fields.body = Lower(function_.body());
    return function_.With(fields);
  }

 private:
  struct Place {
    // The buffers that it may be in, and the position of the one that it is in.
    Nodes owners;
    Expr owner;
    Expr bytes;
    int alignment = kWidestElement;
  };

  struct Uses {
    // Void if there are several.
    Type type;
    int unit = 0;
    bool through_pointer = false;
  };

  Expr Int(int64_t number) { return MakeInt(store_, number); }
  Node Flat(Node owner) const { return flat_.contains(owner) ? flat_.at(owner) : owner; }

  Buffer Retype(Buffer flat, const Uses& uses) {
    Buffer::Fields fields = flat.fields();
    fields.type = uses.unit == Bytes(uses.type) ? uses.type : UnsignedType(uses.unit);
    if (uses.unit != Bytes(flat.type())) {
      fields.shape = {FloorDiv(Min(fields.shape[0], kMaxElements) * Bytes(flat.type()), uses.unit)};
    }
    return flat.With(fields);
  }

  Stmt Lower(Stmt statement) {
    guard_.Enter(statement);
    line_ = statement.origin();
    places_of_statement_.clear();
    Nodes statements;
    if (const View view = statement.As<View>()) {
      Declare(view.buffer(), view.pointer(), statements);
    } else if (const Let let = statement.As<Let>(); let && let.var().type().is_pointer()) {
      Declare(let.var(), let.value(), statements);
    } else if (statement.Is<Assign>()) {
      LowerAssign(statement, statements);
    } else if (const Allocate allocate = statement.As<Allocate>()) {
      return allocate.With({.buffer = Flat(allocate.buffer())});
    } else if (statement.Is<Evaluate>() && statement.children()[0].type().is_pointer()) {
      Pin(PlaceOf(statement.children()[0]).bytes, statements);
    } else {
      const Stmt lowered = MapChildren(statement, [&](Node child) {
        return child.Is<AnyStmt>() ? Lower(child) : LowerValue(child);
      });
      return lowered.Is<Seq>() ? MakeSeq(store_, lowered.children()) : lowered;
    }
    return MakeSeq(store_, statements);
  }

  Expr Pin(Expr value, Nodes& statements) {
    if (value.children().empty()) return value;
    const Var var = MakeVar(store_, "place", value.type());
    guard_.Enter(statements.emplace_back(MakeLet(var, value, line_)));
    return var;
  }

  void Declare(Node name, Expr pointer, Nodes& statements) {
    Place place = PlaceOf(pointer);
    place.owner = Pin(place.owner, statements);
    place.bytes = Pin(place.bytes, statements);
    places_[name] = std::move(place);
  }

  Place StartOf(Buffer buffer) {
    const auto view = places_.find(buffer);
    if (view != places_.end()) return view->second;
    const auto number = numbers_.try_emplace(buffer, numbers_.size()).first->second;
    return {.owners = {buffer}, .owner = Int(number), .bytes = Int(0)};
  }

  Place Moved(Place place, Expr bytes) {
    place.alignment = std::min(place.alignment, KnownFactor(bytes));
    place.bytes = place.bytes + Convert(kIndexType, bytes);
    return place;
  }

  Place ElementOf(Buffer buffer, std::span<const Node> indices) {
    Expr position = Int(0);
    for (size_t d = 0; d < indices.size(); ++d) {
      const Expr index = Convert(kIndexType, LowerValue(indices[d]));
      position = buffer.strides().empty()
                     ? position * Convert(kIndexType, buffer.shape()[d]) + index
                     : position + index * Convert(kIndexType, buffer.strides()[d]);
    }
    if (buffer.offset()) position = position + Convert(kIndexType, buffer.offset());
    return Moved(StartOf(buffer), position * Bytes(buffer.type()));
  }

  Place PlaceOf(Expr pointer) {
    if (pointer.Is<Var>()) return places_.at(pointer);
    if (!places_of_statement_.contains(pointer)) {
      Place place = ComputePlace(pointer);
      places_of_statement_[pointer] = std::move(place);
    }
    return places_of_statement_.at(pointer);
  }

  Place ComputePlace(Expr pointer) {
    const std::span<const Node> args = pointer.children();
    if (pointer.Is<Storage>()) return StartOf(args[0]);
    if (pointer.Is<Address>()) return ElementOf(args[0], args.subspan(1));
    if (AsCall(pointer, Op::kReinterpret)) return PlaceOf(args[0]);
    if (AsCall(pointer, Op::kAddBytes)) return Moved(PlaceOf(args[0]), LowerValue(args[1]));
    const Expr condition = LowerValue(args[0]);
    Place place = PlaceOf(args[1]);
    const Place other = PlaceOf(args[2]);
    for (const Node owner : other.owners) {
      if (std::ranges::count(place.owners, owner) == 0) place.owners.push_back(owner);
    }
    if (place.owner != other.owner) place.owner = Select(condition, place.owner, other.owner);
    place.bytes = Select(condition, place.bytes, other.bytes);
    place.alignment = std::min(place.alignment, other.alignment);
    return place;
  }

  void Record(const Place& place, Type type, bool through_pointer) {
    for (const Node owner : place.owners) {
      Uses& uses = uses_.try_emplace(owner, Uses{type, kWidestElement}).first->second;
      if (uses.type != type) uses.type = Type::kVoid;
      uses.unit = std::min({uses.unit, place.alignment, Bytes(type)});
      uses.through_pointer |= through_pointer;
    }
  }

  // Whether an access to it stays as it is.
  bool IsDirect(Buffer buffer) {
    if (places_.contains(buffer)) return false;
    if (is_survey_) Record(StartOf(buffer), buffer.type(), false);
    return !flat_.contains(buffer);
  }

  // The first of the units of `owner` that a value of `type` takes up.
  Load FirstUnit(Buffer owner, const Place& place, Type type, bool is_checked) {
    const Buffer flat = Flat(owner);
    const int unit = Bytes(flat.type()), count = Bytes(type) / unit;
    const Expr index = FloorDiv(place.bytes, unit), size = flat.shape()[0];
    if (!is_checked) return MakeLoad(flat, {index});
    if (count == 1) return MakeLoad(flat, {guard_.Guard(index, size, owner, kWholeStorage)});
    // A fault counts whole values, which need not start at a multiple of their size.
    const Expr whole = FloorDiv(index, count), skew = FloorMod(index, count);
    const Expr checked = guard_.Guard(whole, FloorDiv(size - skew, count), owner, kWholeStorage);
    return MakeLoad(flat, {checked == whole ? index : checked * count + skew});
  }

  // `access` gives an expression or a statement for one owner; this picks among them.
  Node ForOwner(const Place& place, absl::FunctionRef<Node(Buffer)> access) {
    Node chosen = access(place.owners[0]);
    for (const Buffer owner : std::span(place.owners).subspan(1)) {
      const Expr is_here = Eq(place.owner, numbers_.at(owner));
      chosen = chosen.Is<AnyStmt>() ? If::Make(store_, {is_here, access(owner), chosen}, line_)
                                    : Select(is_here, access(owner), chosen);
    }
    return chosen;
  }

  Expr LowerValue(Expr expr) {
    return Rewrite(
        expr,
        [&](Node node) -> Node {
          if (node.Is<Load>() && !IsDirect(Load(node).buffer())) return LowerLoad(node);
          if (AsCall(node, Op::kAtomicAdd)) return LowerAtomic(node);
          if (AsCall(node, Op::kPrefetchAt)) return LowerPrefetch(node);
          return node.has_load() && !node.Is<Buffer>() ? Node() : node;
        },
        [](Node node) { return node; });
  }

  Expr LowerLoad(Load load) {
    const Type type = load.type();
    const Place place = ElementOf(load.buffer(), load.indices());
    if (is_survey_) return Record(place, type, true), load;
    return ForOwner(place, [&](Buffer owner) -> Expr {
      const Load first = FirstUnit(owner, place, type, owner != load.buffer());
      if (first.type() == type) return first;
      Expr word = Convert(StorageType(type), first);
      for (int i = 1; i < Bytes(type) / Bytes(first.type()); ++i) {
        const Expr unit = MakeLoad(first.buffer(), {first.indices()[0] + i});
        word = word | ShiftLeft(Convert(word.type(), unit), i * Bits(unit.type()));
      }
      return FromWord(type, word);
    });
  }

  void LowerAssign(Assign assign, Nodes& statements) {
    const Buffer buffer = assign.buffer();
    if (IsDirect(buffer)) {
      statements.push_back(MapChildren(assign, [&](Node child) { return LowerValue(child); }));
      return;
    }
    const Type type = buffer.type();
    Expr value = LowerValue(assign.value());
    Place place = ElementOf(buffer, assign.indices());
    if (is_survey_) return Record(place, type, true);
    if (std::ranges::any_of(place.owners,
                            [&](Node o) { return Bytes(Flat(o).type()) < Bytes(type); })) {
      value = Pin(value, statements);
      place.bytes = Pin(place.bytes, statements);
    }
    statements.push_back(ForOwner(place, [&](Buffer owner) {
      const Load first = FirstUnit(owner, place, type, owner != buffer);
      if (first.type() == type)
        return MakeAssign(first.buffer(), {first.indices()[0]}, value, line_);
      Nodes stores;
      for (int i = 0; i < Bytes(type) / Bytes(first.type()); ++i) {
        stores.push_back(MakeAssign(first.buffer(), {first.indices()[0] + i},
                                    ShiftRight(ToWord(value), i * Bits(first.type())), line_));
      }
      return MakeSeq(store_, stores);
    }));
  }

  Expr LowerAtomic(Call call) {
    const Place place = PlaceOf(call.args()[0]);
    const Expr addend = LowerValue(call.args()[1]);
    if (is_survey_) return Record(place, call.type(), true), call;
    return ForOwner(place, [&](Buffer owner) {
      return Apply(Op::kAtomicAddElement, {FirstUnit(owner, place, call.type(), true), addend});
    });
  }

  // A hint is not worth a change of type, or a choice.
  Expr LowerPrefetch(Call call) {
    const Place place = PlaceOf(call.args()[0]);
    const Buffer owner = place.owners[0];
    if (is_survey_) {
      return Record({.owners = {owner}}, owner.type(), true), call;
    }
    return Apply(Op::kPrefetch, {FirstUnit(owner, place, Flat(owner).type(), false)});
  }

  Store& store_;
  const Function function_;
  IndexGuard guard_;
  bool is_survey_ = true;
  uint32_t line_ = 0;
  // Of views and pointer variables.
  NodeMap<Place> places_;
  NodeMap<Place> places_of_statement_;
  // Of the buffers that own storage.
  NodeMap<int64_t> numbers_;
  NodeMap<Uses> uses_;
  NodeMap<Node> flat_;
};

}  // namespace

Function LowerPointers(Function function, const PassOptions& options) {
  if (!function.Contains(Kind::kAddress) && !function.Contains(Kind::kStorage)) return function;
  if (!options.gpu.architecture.empty() && NeedsPointers(function)) return function;
  // This puts the places that read no memory where they are used.
  return LowerBlocks(PointerLowerer(function, options.checked).Run(), options);
}

}  // namespace kiln
