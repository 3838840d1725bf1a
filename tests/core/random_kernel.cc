#include "tests/core/random_kernel.h"

#include <algorithm>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "tests/core/harness.h"

namespace kiln::test {
namespace {

using absl::StrCat;
using absl::Substitute;

struct Extent {
  std::string text;
  int64_t value;
};

// A dimension of a tensor, or a loop, with what indexes it in the stage in hand.
struct Dimension {
  Extent extent;
  std::string index;
};
using Dimensions = std::vector<Dimension>;

std::string Extents(const Dimensions& dimensions) {
  std::string text;
  for (const Dimension& dimension : dimensions) absl::StrAppend(&text, dimension.extent.text, ", ");
  return text;
}

std::string Indices(const Dimensions& dimensions) {
  if (dimensions.empty()) return "()";
  return absl::StrJoin(dimensions, ", ",
                       [](std::string* out, const Dimension& d) { *out += d.index; });
}

int64_t Points(const Dimensions& dimensions) {
  int64_t points = 1;
  for (const Dimension& dimension : dimensions) {
    points *= std::max<int64_t>(dimension.extent.value, 1);
  }
  return points;
}

Dimensions operator+(Dimensions a, const Dimensions& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Extent Fixed(int64_t value) { return {StrCat(value), value}; }

class Generator {
 public:
  Generator(uint32_t seed, int64_t max_points) : random_(seed), max_points_(max_points) {}

  RandomKernel Run() {
    type_ =
        Pick<std::string>({"float32", "float32", "float32", "int32", "float64", "int8", "int64"});
    for (const char* symbol : {"n", "m"}) {
      symbols_[symbol] =
          Pick<int64_t>({1, 2, 5, 8, 13, 16, 37, 70, max_points_ > 100'000 ? 700 : 3});
    }
    parameters_ = {"sizes: T.Buffer((n, m), 'int8')"};
    for (int64_t rank = 1 + Below(4); rank > 0; --rank) shape_.push_back(NewLoop(shape_));
    Shuffle(shape_);
    current_ = Input(shape_);
    for (int64_t stages = 1 + Below(4); stages > 0; --stages) AddStage(stages == 1);
    return {Script(absl::StrJoin(parameters_, ", "), allocations_ + body_, !OneIn(8)), symbols_};
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool OneIn(int64_t count) { return Below(count) == 0; }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  void Shuffle(Dimensions& dimensions) {
    for (int64_t i = 1; i < std::ssize(dimensions); ++i) {
      std::swap(dimensions[i], dimensions[Below(i + 1)]);
    }
  }

  Dimension Loop(const Extent& extent) { return {extent, StrCat("v", names_++)}; }

  // A loop that fits the budget beside `others`.
  Dimension NewLoop(const Dimensions& others) {
    const int64_t room = max_points_ / Points(others);
    const auto symbol = Pick<std::string>({"n", "m"});
    if (OneIn(4) && symbols_[symbol] <= room) return Loop({symbol, symbols_[symbol]});
    const auto extent = Pick<int64_t>(
        {1, 2, 3, 4, 6, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64, 67, 130, 384, 1031, 9000});
    return Loop(Fixed(extent <= room ? extent : 1 + Below(std::clamp<int64_t>(room, 1, 40))));
  }

  std::string Input(const Dimensions& dimensions, const std::string& type = "") {
    std::string name = StrCat("x", names_++);
    parameters_.push_back(Substitute("$0: T.Buffer(($1), '$2')", name, Extents(dimensions),
                                     type.empty() ? type_ : type));
    return name;
  }

  static std::string At(const std::string& tensor, const Dimensions& dimensions) {
    return StrCat(tensor, "[", Indices(dimensions), "]");
  }

  Dimensions SomeOf(Dimensions dimensions) {
    std::erase_if(dimensions, [&](const Dimension&) { return OneIn(3); });
    if (OneIn(3)) Shuffle(dimensions);
    return dimensions;
  }

  std::string Constant(int64_t value) { return Substitute("T.$0($1)", type_, value); }

  std::string Operand(const Dimensions& loops) {
    if (!earlier_.empty() && OneIn(2)) {
      // An earlier tensor, if each of its dimensions has a loop.
      auto [name, dimensions] = Pick(earlier_);
      const auto has_loop = [&](const Dimension& d) {
        return std::ranges::count(loops, d.index, &Dimension::index) != 0;
      };
      if (std::ranges::all_of(dimensions, has_loop)) return At(name, dimensions);
    }
    if (!loops.empty() && OneIn(5)) {
      return Substitute("T.Cast('$0', $1 % 5)", type_, Pick(loops).index);
    }
    const Dimensions dimensions = SomeOf(loops);
    return At(Input(dimensions), dimensions);
  }

  std::string Map(const std::string& value, const Dimensions& loops) {
    const std::string other = Operand(loops);
    return Substitute(Pick<std::string>({"($0 + $1)", "($0 * $1)", "($1 - $0)", "T.max($0, $1)",
                                         "T.Select($0 < $1, $0, $2)"}),
                      value, other, Constant(2));
  }

  // Changes one dimension of the result, and how the current tensor is read along it.
  std::string Reindex(Dimensions& spatial, Dimensions& reduce) {
    Dimensions read = shape_;
    const int64_t d = Below(std::ssize(shape_));
    const auto [size, value] = shape_[d].extent;
    const bool is_fixed = size == StrCat(value), has_room = 3 * Points(shape_) <= max_points_;
    const auto resize = [&](const std::string& text, int64_t new_value) {
      spatial[d] = Loop(is_fixed ? Fixed(new_value) : Extent{text, new_value});
      return spatial[d].index;
    };
    const int64_t kind = Below(6);
    if (kind == 0 && has_room) {
      const std::string i = resize(StrCat(size, " + 2"), value + 2);
      read[d].index = StrCat(i, " - 1");
      return Substitute("T.if_then_else(1 <= $0 and $0 < $1 + 1, $2, $3)", i, size,
                        At(current_, read), Constant(1));
    }
    if (kind == 1 && value >= 3 && has_room) {
      const int64_t stride = 1 + Below(2);
      reduce = {Loop(Fixed(3))};
      const std::string i =
          resize(Substitute("($0 - 3) // $1 + 1", size, stride), (value - 3) / stride + 1);
      read[d].index = Substitute("$0 * $1 + $2", i, stride, reduce[0].index);
    } else if (kind == 2 && has_room) {
      read[d].index = StrCat(resize(Substitute("($0) * 2", size), value * 2), " // 2");
    } else if (kind == 3 && d > 0) {
      const Extent outer = shape_[d - 1].extent;
      spatial[d] = Loop({Substitute("($0) * ($1)", outer.text, size), outer.value * value});
      read[d - 1].index = Substitute("$0 // ($1)", spatial[d].index, size);
      read[d].index = Substitute("$0 % ($1)", spatial[d].index, size);
      spatial.erase(spatial.begin() + d - 1);
    } else if (kind == 4) {
      read[d].index = Substitute("$0 % ($1)", At(Input({shape_[d]}, "int32"), {shape_[d]}), size);
    } else {
      read[d].index = Substitute("$0 - 1 - $1", size, shape_[d].index);
    }
    return At(current_, read);
  }

  void AddStage(bool is_last) {
    Dimensions spatial = shape_, reduce;
    std::string value = At(current_, shape_);
    const int64_t kind = Below(5);
    if (kind <= 1 && !shape_.empty()) {
      value = Reindex(spatial, reduce);
    } else if (kind <= 3 && !shape_.empty()) {
      for (int count = 1 + OneIn(3); count > 0 && !spatial.empty(); --count) {
        const auto chosen =
            OneIn(2) ? spatial.end() - 1 : spatial.begin() + Below(std::ssize(spatial));
        reduce.push_back(*chosen);
        spatial.erase(chosen);
      }
    }
    const bool contracts = !reduce.empty() && OneIn(2);
    if (contracts) {
      const Dimension column = NewLoop(spatial + reduce);
      Dimensions weights = reduce + Dimensions{column};
      if (!spatial.empty() && OneIn(4)) weights.push_back(spatial[0]);
      Shuffle(weights);
      spatial.push_back(column);
      value = StrCat(value, " * ", At(Input(weights), weights));
    } else {
      for (int64_t maps = Below(3); maps > 0; --maps) value = Map(value, spatial + reduce);
      if (OneIn(4)) spatial.push_back(NewLoop(spatial + reduce));
    }
    if (OneIn(3)) Shuffle(spatial);
    earlier_.emplace_back(current_, shape_);
    shape_ = spatial;
    const bool is_parameter = is_last || OneIn(6);
    if (is_parameter) {
      current_ = Input(shape_);
    } else {
      current_ = StrCat("t", names_++);
      absl::StrAppend(&allocations_, Substitute("$0 = T.sblock_alloc_buffer(($1), '$2')\n",
                                                current_, Extents(shape_), type_));
    }
    // The last of these depends on the order of its steps.
    const auto step =
        contracts ? "$0 + $1"
                  : Pick<std::string>({"$0 + $1", "T.max($0, $1)", "T.min($1, $0)", "$1 - $0"});
    // A parameter has contents to add to.
    const bool updates = is_parameter && OneIn(3);
    if (updates || !reduce.empty()) value = Substitute(step, At(current_, shape_), value);
    WriteNest(spatial, reduce, value, !updates && !reduce.empty());
  }

  void WriteNest(const Dimensions& spatial, const Dimensions& reduce, const std::string& value,
                 bool has_init) {
    Dimensions loops = spatial + reduce;
    if (loops.empty()) loops = {Loop(Fixed(1))};
    if (OneIn(4)) Shuffle(loops);
    std::string counters, axes;
    for (const Dimension& loop : loops) {
      const bool reduces = std::ranges::count(reduce, loop.index, &Dimension::index) != 0;
      absl::StrAppend(&counters, counters.empty() ? "i" : ", i", loop.index);
      absl::StrAppend(&axes, Substitute("    $0 = T.axis.$1($2, i$0)\n", loop.index,
                                        reduces ? "reduce" : "spatial", loop.extent.text));
    }
    const std::string element = At(current_, shape_);
    absl::StrAppend(&body_, "for ", counters, " in T.grid(", Extents(loops),
                    "):\n  with T.sblock('b'):\n", axes);
    if (has_init)
      absl::StrAppend(&body_, "    with T.init():\n      ", element, " = ", Constant(Below(3)),
                      "\n");
    absl::StrAppend(&body_, "    ", element, " = ", value, "\n");
  }

  std::mt19937 random_;
  const int64_t max_points_;
  std::string type_;
  std::map<std::string, int64_t> symbols_;
  std::vector<std::string> parameters_;
  std::string allocations_, body_;
  int names_ = 0;
  // The tensor that the next stage reads.
  std::string current_;
  Dimensions shape_;
  std::vector<std::pair<std::string, Dimensions>> earlier_;
};

}  // namespace

RandomKernel MakeRandomKernel(uint32_t seed, int64_t max_points) {
  return Generator(seed, max_points).Run();
}

}  // namespace kiln::test
