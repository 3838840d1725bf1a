#include "core/runtime/arguments.h"

#include <bit>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/runtime/abi.h"
#include "core/runtime/fault.h"
#include "core/runtime/signature.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kiln::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// From postfix text in which $N is slot N: "$3 2 mul".
v1::Size Size(std::string_view postfix) {
  v1::Size size;
  for (const std::string_view word : absl::StrSplit(postfix, ' ')) {
    int64_t number = 0;
    if (absl::SimpleAtoi(word, &number)) {
      size.add_steps()->set_constant(number);
    } else if (word[0] == '$' && absl::SimpleAtoi(word.substr(1), &number)) {
      size.add_steps()->set_slot(number);
    } else {
      size.add_steps()->set_operator_(word);
    }
  }
  return size;
}

class ArgumentsTest : public testing::Test {
 protected:
  ArgumentsTest() { names_.set_function("f"); }

  void Declare(v1::Slot& slot, const std::string& name, const std::string& dtype) {
    slot.set_node(names_.names_size() + 10);
    slot.set_dtype(dtype);
    (*names_.mutable_names())[slot.node()] = name;
  }
  void Scalar(const std::string& name, const std::string& dtype) {
    Declare(*signature_.add_parameters(), name, dtype);
  }
  void Symbol(const std::string& name, const std::string& dtype = "int64") {
    Declare(*signature_.add_symbols(), name, dtype);
  }
  v1::TensorType& Tensor(const std::string& name, const std::vector<std::string>& shape) {
    v1::Slot& slot = *signature_.add_parameters();
    Declare(slot, name, "float32");
    for (const std::string& extent : shape) *slot.mutable_tensor()->add_shape() = Size(extent);
    return *slot.mutable_tensor();
  }

  // C[m, 4] = A[m, k] B[k, 4]
  void Matmul() {
    Tensor("A", {"$3", "$4"});
    Tensor("B", {"$4", "4"});
    Tensor("C", {"$3", "4"}).set_written(true);
    Symbol("m", "int32");
    Symbol("k");
  }

  // Each has storage of its own.
  TensorArgument Array(const Extents& shape, const Extents& strides = {}, int64_t offset = 0) {
    return {memory_ + 256 * arrays_++, Type::kFloat32, *MakeLayout(shape, strides, offset)};
  }

  absl::StatusOr<Binding> Bind(const std::vector<Argument>& arguments) {
    return BindArguments({signature_, names_, arguments, symbols_});
  }
  absl::StatusOr<std::vector<TensorArgument>> Infer(const std::vector<Argument>& arguments) {
    return InferTensors({signature_, names_, arguments, symbols_});
  }
  std::string Error(const std::vector<Argument>& arguments) {
    return std::string(Bind(arguments).status().message());
  }

  v1::Signature signature_;
  v1::NameTable names_;
  google::protobuf::Map<std::string, int64_t> symbols_;
  std::byte memory_[8192];
  int arrays_ = 0;
};

TEST_F(ArgumentsTest, SlotsAreParametersThenSymbolsThenOverlap) {
  Matmul();
  const auto base = reinterpret_cast<uintptr_t>(memory_);
  EXPECT_THAT(Bind({Array({2, 3}), Array({3, 4}), Array({2, 4})})->slots,
              ElementsAre(base, base + 256, base + 512, 2, 3, 0));
}

TEST_F(ArgumentsTest, ErrorsSayWhatWasExpectedAndWhatCame) {
  Matmul();
  EXPECT_EQ(Error({Array({2, 3})}), "f takes 3 arguments (A, B, C), got 1");
  EXPECT_EQ(Error({Array({2, 3}), Array({5, 4}), Array({2, 4})}),
            "f: parameter 'B' expects shape (3, 4), got (5, 4); k = 3 from the shape of 'A'");
  EXPECT_EQ(Error({Array({2, 3}), int64_t{7}, Array({2, 4})}),
            "f: parameter 'B' expects a tensor of float32 with shape (k, 4), got the integer 7");
  EXPECT_THAT(Error({Array({6}), Array({3, 4}), Array({2, 4})}),
              HasSubstr("with shape (m, k), got a tensor of float32 with shape (6,)"));
  TensorArgument doubles = Array({2, 3});
  doubles.type = Type::kFloat64;
  EXPECT_THAT(Error({doubles, Array({3, 4}), Array({2, 4})}), HasSubstr("got a tensor of float64"));
  EXPECT_EQ(Error({Array({2, 3}, {1, 2}), Array({3, 4}), Array({2, 4})}),
            "f: parameter 'A' expects strides (3, 1), got (1, 2)");
  EXPECT_EQ(Error({Array({2, 3}, {}, 5), Array({3, 4}), Array({2, 4})}),
            "f: parameter 'A' expects element offset 0, got 5");
}

TEST_F(ArgumentsTest, ASymbolMustFitItsType) {
  Matmul();
  EXPECT_EQ(Error({Array({int64_t{1} << 31, 0}), Array({0, 4}), Array({2, 4})}),
            "f: symbol 'm' expects int32 (-2147483648 to 2147483647), got 2147483648 from the "
            "shape of 'A'");
}

TEST_F(ArgumentsTest, ALaterParameterMayDefineWhatAnEarlierOneUses) {
  Tensor("A", {"$3 2 mul $2 add"});
  Tensor("B", {"$3"});
  Scalar("pad", "int32");
  Symbol("n");
  EXPECT_TRUE(Bind({Array({7}), Array({3}), int64_t{1}}).ok());
  EXPECT_THAT(Error({Array({7}), Array({3}), int64_t{2}}),
              HasSubstr("expects shape (8,), got (7,); n = 3 from the shape of 'B'; pad = 2"));
}

TEST_F(ArgumentsTest, StridesAndOffsetsDefineSymbols) {
  v1::TensorType& type = Tensor("A", {"2", "3"});
  *type.add_strides() = Size("$1");
  *type.add_strides() = Size("1");
  *type.mutable_element_offset() = Size("$2");
  Symbol("s");
  Symbol("o");
  EXPECT_THAT(Bind({Array({2, 3}, {8, 1}, 5)})->slots, ElementsAre(testing::_, 8, 5, 0));
  EXPECT_THAT(Error({Array({2, 3}, {8, 2})}), HasSubstr("expects strides (8, 1), got (8, 2)"));
}

TEST_F(ArgumentsTest, StridesThatAddressNothingAreFree) {
  Matmul();
  EXPECT_TRUE(Bind({Array({1, 3}, {99, 1}), Array({3, 4}), Array({1, 4})}).ok());
  EXPECT_TRUE(Bind({Array({0, 3}, {7, 7}), Array({3, 4}), Array({0, 4})}).ok());
}

TEST_F(ArgumentsTest, Scalars) {
  Scalar("i", "int8");
  Scalar("u", "uint64");
  Scalar("x", "float16");
  Scalar("flag", "bool");
  constexpr uint64_t kMost = std::numeric_limits<uint64_t>::max();
  const int64_t one = 1;
  EXPECT_THAT(Bind({-one, kMost, 2 * one, one})->slots,
              ElementsAre(kMost, kMost, std::bit_cast<uint64_t>(2.0), 1, 0));
  EXPECT_EQ(Error({128 * one, one, 0.5, one}),
            "f: parameter 'i' expects int8 (-128 to 127), got 128");
  EXPECT_THAT(Error({one, -one, 0.5, one}), HasSubstr("'u' expects uint64"));
  EXPECT_THAT(Error({one, one, 0.5, 2 * one}), HasSubstr("'flag' expects bool (0 to 1), got 2"));
  EXPECT_EQ(Error({1.5, one, 0.5, one}),
            "f: parameter 'i' expects a scalar of int8, got the float 1.5");
  EXPECT_THAT(Error({one, one, Array({}), one}), HasSubstr("'x' expects a scalar of float16"));
}

TEST_F(ArgumentsTest, OverlapsAreFlaggedCopiedOrRefused) {
  Tensor("A", {"4"});
  Tensor("B", {"4"}).set_written(true);
  Tensor("C", {"4"}).set_written(true);
  const TensorArgument x = Array({4});
  const TensorArgument y = Array({4});
  TensorArgument after_x = x;
  after_x.storage += 16;
  EXPECT_EQ(Bind({x, y, x})->slots.back(), 1);
  EXPECT_EQ(Bind({x, y, after_x})->slots.back(), 0);
  TensorArgument within_x = x;
  within_x.storage += 4;
  EXPECT_EQ(Bind({x, y, within_x})->slots.back(), 2);
  EXPECT_THAT(Bind({x, y, x})->snapshots, IsEmpty());

  signature_.set_noalias(true);
  EXPECT_THAT(Bind({x, y, x})->snapshots, ElementsAre(0));
  EXPECT_EQ(Bind({x, y, x})->slots.back(), 0);
  EXPECT_THAT(Error({x, y, y}), HasSubstr("parameter 'B' overlaps parameter 'C'"));
}

TEST_F(ArgumentsTest, NewTensorsTakeTheirShapesFromTheRest) {
  Matmul();
  EXPECT_THAT(Infer({Array({2, 3}), Array({3, 4}), NewTensor()})->at(0).layout.shape,
              ElementsAre(2, 4));
  const std::vector<Argument> all_new(3, NewTensor());
  symbols_["m"] = 5;
  EXPECT_THAT(Infer(all_new).status().message(), HasSubstr("'A' depends on symbol 'k'"));
  symbols_["k"] = 6;
  EXPECT_THAT(Infer(all_new)->at(0).layout.shape, ElementsAre(5, 6));
  EXPECT_THAT(Error({Array({2, 6}), Array({6, 4}), Array({2, 4})}), HasSubstr("; m = 5"));
  symbols_["k"] = -1;
  EXPECT_THAT(Infer(all_new).status().message(), HasSubstr("negative extent"));
  symbols_["q"] = 1;
  EXPECT_EQ(Infer(all_new).status().message(), "f has no symbol 'q'");
}

TEST_F(ArgumentsTest, SizesPrintWithTheBracketsThatTheyNeed) {
  Symbol("n");
  const auto text = [&](std::string_view size) { return SizeText(Size(size), signature_, names_); };
  EXPECT_EQ(text("$0 2 mul 1 add"), "n * 2 + 1");
  EXPECT_EQ(text("$0 3 add 4 floordiv"), "(n + 3) // 4");
  EXPECT_EQ(text("9 $0 1 sub sub 2 max"), "max(9 - (n - 1), 2)");
}

TEST_F(ArgumentsTest, ASymbolWithNoNameIsCalledAfterWhatDefinesIt) {
  v1::TensorType& tensor = Tensor("p", {"4", "$1"});
  *tensor.mutable_element_offset() = Size("$2");
  signature_.add_symbols()->set_dtype("int8");
  Symbol("");
  EXPECT_EQ(SlotName(signature_, names_, 2), "p.elem_offset");
  EXPECT_THAT(Error({1.0}), HasSubstr("with shape (4, p.shape[1])"));
  symbols_["p.shape[1]"] = 3;
  EXPECT_THAT(Infer({NewTensor()})->front().layout.shape, ElementsAre(4, 3));
}

TEST(SizeTest, DivisionsRoundAsNamedAndOverflowIsCaught) {
  const auto value = [](std::string_view size) { return EvaluateSize(Size(size), {}); };
  EXPECT_EQ(value("-7 2 floordiv"), -4);
  EXPECT_EQ(value("-7 2 floormod"), 1);
  EXPECT_EQ(value("7 -2 floormod"), -1);
  EXPECT_EQ(value("-7 2 truncdiv"), -3);
  EXPECT_EQ(value("-7 2 truncmod"), -1);
  EXPECT_EQ(value("7 0 floordiv"), 0);
  EXPECT_EQ(value("4294967296 4294967296 mul 1 min"), std::nullopt);
}

TEST(LayoutTest, SpansAreExactAndBounded) {
  EXPECT_EQ(MakeLayout({})->end, 1);
  EXPECT_EQ(MakeLayout(Extents{3, 0})->end, 0);
  EXPECT_EQ(MakeLayout(Extents{2, 3}, Extents{10, 2}, 1)->end, 16);
  EXPECT_FALSE(MakeLayout(Extents{kMaxExtent, kMaxExtent, kMaxExtent, kMaxExtent}).ok());
  EXPECT_FALSE(MakeLayout(Extents{3}, Extents{kMaxExtent}).ok());
  EXPECT_FALSE(MakeLayout(Extents{3}, Extents{-1}).ok());
  EXPECT_FALSE(MakeLayout(Extents{3, 3}, Extents{1}).ok());
}

TEST(FaultTest, CitesTheCallersNamesAndLines) {
  v1::NameTable names;
  names.set_function("take");
  (*names.mutable_names())[2] = "table";
  (*names.mutable_lines())[7] = 12;
  const auto kind = [](FaultKind kind) { return static_cast<int64_t>(kind); };
  EXPECT_EQ(
      DescribeFault({kind(FaultKind::kOutOfBounds), 7, 2, 0, 99, 50}, names),
      "take, line 12: index 99 is out of bounds for dimension 0 of 'table', whose extent is 50");
  EXPECT_EQ(DescribeFault({.kind = kind(FaultKind::kAssertion), .message = "n is odd"}, names),
            "take: assertion failed: n is odd");
}

}  // namespace
}  // namespace kiln::runtime
