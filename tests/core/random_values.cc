#include "tests/core/random_values.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "core/ir/value.h"

namespace kiln::test {

using absl::StrCat;
using absl::Substitute;

RandomValues::RandomValues(uint32_t seed) : random_(seed), types_({Type::kInt32}) {
  for (int i = 0; i < 2; ++i) types_.push_back(kTypes[1 + Below(std::size(kTypes) - 1)].type);
  if (OneIn(2)) types_.emplace_back(Type::kFloat32);
}

std::string RandomValues::Literal(Type type) {
  if (type.is_vector())
    return Substitute("T.broadcast($0, $1)", Literal(type.element()), type.lanes());
  if (type == Type::kBool) return Word({"T.bool(True)", "T.bool(False)"});
  if (IsFloat(type)) return Substitute("T.$0($1)", Name(type), (Below(33) - 16) / 4.0);
  if (OneIn(12)) return Substitute("T.$0_value('$1')", Word({"min", "max"}), Name(type));
  return Substitute("T.$0($1)", Name(type), Below(12) - (IsSigned(type) ? 4 : 0));
}

std::string RandomValues::Index(const RandomExtent& extent, int depth, int width) {
  const int places = extent.least - width + 1;
  if (depth > 0 && OneIn(3)) {
    return Substitute("($0) % ($1 - $2)", Value(Type::kInt32, depth - 1), extent.text, width - 1);
  }
  std::vector<RandomVariable> counters = scope.variables;
  std::erase_if(counters, [](const RandomVariable& variable) { return variable.limit == 0; });
  if (counters.empty() || OneIn(5)) return StrCat(Below(places));
  const RandomVariable counter = Pick(counters);
  if (counter.limit > places) return Substitute("($0 + $1) % $2", counter.name, Below(3), places);
  return OneIn(4) ? StrCat(places - 1, " - ", counter.name) : counter.name;
}

std::string RandomValues::Indices(const RandomBuffer& buffer, int depth, int lanes) {
  std::vector<std::string> indices;
  for (const RandomExtent& extent : buffer.shape) {
    if (lanes == 1 || &extent != &buffer.shape.back()) {
      indices.push_back(Index(extent, depth));
    } else if (const int stride = 1 + Below(2), width = (lanes - 1) * stride + 1;
               width <= extent.least && !OneIn(4)) {
      indices.push_back(Substitute("T.ramp(T.Cast('int32', $0), $1, $2)",
                                   Index(extent, depth, width), stride, lanes));
    } else {
      indices.push_back(Substitute("($0) % T.Cast('int32', $1)",
                                   Value(Type(Type::kInt32).WithLanes(lanes), depth - 1),
                                   extent.text));
    }
  }
  return indices.empty() ? "()" : absl::StrJoin(indices, ", ");
}

std::string RandomValues::Leaf(Type type, int depth) {
  const auto cast = [&](const std::string& text, Type from) {
    return from == type ? text : Substitute("T.Cast('$0', $1)", Name(type), text);
  };
  if (!scope.buffers.empty() && depth >= 0 && !OneIn(3)) {
    const RandomBuffer buffer = Pick(scope.buffers);
    const int lanes = type.lanes() / buffer.type.lanes();
    if (lanes * buffer.type.lanes() == type.lanes() && (lanes == 1 || !buffer.shape.empty())) {
      return cast(StrCat(buffer.name, "[", Indices(buffer, depth, lanes), "]"),
                  buffer.type.WithLanes(type.lanes()));
    }
  }
  std::vector<RandomVariable> variables = scope.variables;
  std::erase_if(variables, [&](const RandomVariable& v) { return v.type.lanes() != type.lanes(); });
  if (variables.empty() || OneIn(4)) return Literal(type);
  const RandomVariable variable = Pick(variables);
  return cast(variable.name, variable.type);
}

std::string RandomValues::Tame(Type type, int depth) {
  if (!IsFloat(type.element())) return Value(type, depth);
  return Substitute("(T.min(T.max($0, -96), 96) + 0)", Value(type, depth));
}

std::string RandomValues::Pure(Type type, int depth) {
  const bool allowed = std::exchange(scope.allows_effects, false);
  const std::string text = Tame(type, depth);
  scope.allows_effects = allowed;
  return text;
}

std::string RandomValues::Condition(int lanes, int depth) {
  const Type truth = Type(Type::kBool).WithLanes(lanes), compared = AnyType().WithLanes(lanes);
  switch (Below(6)) {
    case 0:
      return Substitute("T.$0($1, $2)", Word({"And", "Or"}), Value(truth, depth),
                        lanes > 1 ? Pure(truth, depth) : Value(truth, depth));
    case 1:
      return Substitute("T.Not($0)", Value(truth, depth));
    default:
      return Substitute("($0 $1 $2)", Value(compared, depth),
                        Word({"<", "<=", ">", ">=", "==", "!="}), Value(compared, depth));
  }
}

std::string RandomValues::Operation(Type type, int depth) {
  if (type.element() == Type::kBool) return Condition(type.lanes(), depth);
  const bool is_float = IsFloat(type.element());
  const auto operand = [&] { return Value(type, depth); };
  switch (Below(6)) {
    case 0:
      return Substitute("T.$0($1, $2)", Word({"min", "max"}), operand(), operand());
    case 1:
      return Substitute("T.$0($1)",
                        is_float ? Word({"floor", "ceil", "trunc", "round", "abs", "sqrt"})
                                 : Word({"abs", "popcount", "bitwise_not"}),
                        operand());
    case 2:
      return Substitute("T.$0($1, $2)",
                        is_float
                            ? Word({"div", "copysign", "nextafter"})
                            : Word({"floordiv", "floormod", "truncdiv", "truncmod", "shift_left",
                                    "shift_right", "bitwise_and", "bitwise_or", "bitwise_xor"}),
                        operand(), Tame(type, depth));
    default:
      return Substitute("($0 $1 $2)", operand(), Word({"+", "-", "*"}), operand());
  }
}

std::string RandomValues::Rearranged(Type type, int depth) {
  const int lanes = type.lanes();
  if (lanes > 1 && OneIn(2)) {
    const Type element = type.element();
    if (IsInteger(element) && OneIn(2)) {
      return Substitute("T.ramp($0, $1, $2)", Value(element, depth), Value(element, depth), lanes);
    }
    if (OneIn(2)) return Substitute("T.broadcast($0, $1)", Value(element, depth), lanes);
    const int first = 1 + Below(lanes - 1);
    return Substitute("T.vector_combine($0, $1)", Value(type.WithLanes(first), depth),
                      Value(type.WithLanes(lanes - first), depth));
  }
  const int sources = AnyLanes();
  std::vector<int> picks(lanes);
  std::ranges::generate(picks, [&] { return Below(sources); });
  return Substitute("T.Shuffle([$0], [$1])", Value(type.WithLanes(sources), depth),
                    absl::StrJoin(picks, ", "));
}

std::string RandomValues::Reinterpreted(Type type, int depth) {
  const Type from = AnyType();
  if (!IsInteger(type.element()) || from == Type::kBool || Bits(type) % Bits(from) != 0) return {};
  return Substitute("T.reinterpret('$0', $1)", Name(type),
                    Tame(from.WithLanes(Bits(type) / Bits(from)), depth));
}

std::vector<RandomBuffer> RandomValues::Rows(Type type, int elements, bool must_be_dense) const {
  std::vector<RandomBuffer> rows = scope.buffers;
  std::erase_if(rows, [&](const RandomBuffer& buffer) {
    return buffer.type != type || buffer.shape.empty() || buffer.shape.back().least < elements ||
           (must_be_dense && !buffer.is_dense);
  });
  return rows;
}

std::string RandomValues::Pointer(Type type, int elements) {
  const std::vector<RandomBuffer> rows = Rows(type, elements, elements > 1);
  if (rows.empty()) return {};
  const bool allowed = std::exchange(scope.allows_effects, false);
  const auto address = [&] {
    RandomBuffer buffer = Pick(rows);
    RandomExtent& last = buffer.shape.back();
    last = {StrCat(last.least - elements + 1), last.least - elements + 1};
    return Substitute("T.address_of($0[$1])", buffer.name, Indices(buffer, 1));
  };
  const std::string text = OneIn(4) ? Substitute("T.if_then_else($0, $1, $2)",
                                                 Value(Type::kBool, 1), address(), address())
                                    : address();
  scope.allows_effects = allowed;
  return text;
}

std::string RandomValues::Call(const RandomCallee& callee, int depth) {
  std::vector<std::string> args;
  for (const auto& [passing, type] : callee.parameters) {
    const std::vector<RandomBuffer> rows = Rows(type, RandomCallee::kElements, false);
    if (passing == RandomCallee::kValue) {
      args.push_back(Value(type, depth));
    } else if (passing == RandomCallee::kPointer) {
      args.push_back(Pointer(type, RandomCallee::kElements));
    } else if (rows.empty()) {
      return {};
    } else {
      const RandomBuffer buffer = Pick(rows);
      std::string region;
      for (size_t d = 0; d + 1 < buffer.shape.size(); ++d) {
        absl::StrAppend(&region, Index(buffer.shape[d], 0), ", ");
      }
      const int begin = Below(buffer.shape.back().least - RandomCallee::kElements + 1);
      args.push_back(
          Substitute("$0[$1$2:$3]", buffer.name, region, begin, buffer.shape.back().text));
    }
    if (args.back().empty()) return {};
  }
  return Substitute("Module.$0($1)", callee.name, absl::StrJoin(args, ", "));
}

std::string RandomValues::Effect(Type type, int depth) {
  if (!scope.allows_effects) return {};
  if (IsInteger(type) && OneIn(4)) {
    const std::string pointer = Pointer(type, 1);
    return pointer.empty() ? pointer
                           : Substitute("T.atomic_add($0, $1)", pointer, Value(type, depth));
  }
  if (scope.callees.empty()) return {};
  const RandomCallee callee = Pick(scope.callees);
  if (callee.result == Type::kVoid || callee.result.lanes() != type.lanes()) return {};
  const std::string call = Call(callee, depth);
  return call.empty() ? call : Substitute("T.Cast('$0', $1)", Name(type), call);
}

std::string RandomValues::Value(Type type, int depth) {
  if (depth-- <= 0) return Leaf(type, depth + 1);
  std::string text;
  switch (Below(16)) {
    case 0: {
      const bool by_lane = type.is_vector() && OneIn(2);
      const auto arm = [&] { return by_lane ? Pure(type, depth) : Value(type, depth); };
      return Substitute("T.$0($1, $2, $3)", Word({"if_then_else", "Select"}),
                        Condition(by_lane ? type.lanes() : 1, depth), arm(), arm());
    }
    case 1:
      return Substitute("T.Cast('$0', $1)", Name(type),
                        Value(AnyType().WithLanes(type.lanes()), depth));
    case 2:
    case 3:
      if (type.is_vector() || OneIn(4)) text = Rearranged(type, depth);
      break;
    case 4:
      text = Reinterpreted(type, depth);
      break;
    case 5:
    case 6:
    case 7:
      text = Effect(type, depth);
      break;
    case 8:
    case 9:
      return Leaf(type, depth + 1);
    default:
      break;
  }
  return text.empty() ? Operation(type, depth) : text;
}

}  // namespace kiln::test
