// Random expressions as script text. Each has exactly the type that was asked for, stays in bounds,
// and has one right value: no operator is approximate, and no NaN's bits or zero's sign show.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "core/ir/type.h"

namespace kiln::test {

struct RandomExtent {
  std::string text;
  // It is at least this.
  int least;
};

struct RandomBuffer {
  std::string name;
  Type type;
  std::vector<RandomExtent> shape;
  // Buffers that may share memory have the same number.
  int storage;
  bool is_dense;
};

struct RandomVariable {
  std::string name;
  Type type;
  bool is_mutable = false;
  // Of a counter, which is in [0, limit). Else 0.
  int limit = 0;
};

struct RandomCallee {
  enum Passing : uint8_t { kValue, kRegion, kPointer };
  // A region or a pointer has this many elements, or more.
  static constexpr int kElements = 4;

  std::string name;
  std::vector<std::pair<Passing, Type>> parameters;
  Type result;
};

// What the expression in hand may use.
struct RandomScope {
  std::vector<RandomVariable> variables;
  std::vector<RandomBuffer> buffers;
  std::vector<RandomCallee> callees;
  bool allows_effects = true;
};

class RandomValues {
 public:
  explicit RandomValues(uint32_t seed);

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }
  template <typename T>
  T Pick(const std::vector<T>& items) {
    return items[Below(items.size())];
  }
  std::string Word(const std::vector<std::string>& words) { return Pick(words); }

  // Each seed keeps to a few, so that values meet.
  Type AnyType() { return Pick(types_); }
  int AnyLanes() { return Pick<int>({2, 2, 3, 4, 4, 4, 8}); }

  std::string Value(Type type, int depth);
  // A value that is fit to be stored: a float is small, and neither NaN nor -0.
  std::string Tame(Type type, int depth);
  std::string Pure(Type type, int depth);
  // Leaves room for `width` elements.
  std::string Index(const RandomExtent& extent, int depth, int width = 1);
  std::string Indices(const RandomBuffer& buffer, int depth, int lanes = 1);
  // Empty if no buffer suits.
  std::string Call(const RandomCallee& callee, int depth);
  std::string Pointer(Type type, int elements);

  RandomScope scope;

 private:
  std::string Literal(Type type);
  std::string Leaf(Type type, int depth);
  std::string Operation(Type type, int depth);
  std::string Condition(int lanes, int depth);
  std::string Rearranged(Type type, int depth);
  std::string Reinterpreted(Type type, int depth);
  std::string Effect(Type type, int depth);
  std::vector<RandomBuffer> Rows(Type type, int elements, bool must_be_dense) const;

  std::mt19937 random_;
  std::vector<Type> types_;
};

}  // namespace kiln::test
