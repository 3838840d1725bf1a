#include "client/cli/tensor_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/elements.h"
#include "client/cli/npy.h"
#include "client/cli/safetensors.h"
#include "client/cpp/internal/files.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kiln::client {
namespace {

using ::testing::HasSubstr;
using std::string_literals::operator""s;

Array ArrayOf(DType dtype, std::vector<int64_t> shape, std::string_view bytes) {
  const std::span<const std::byte> raw = std::as_bytes(std::span(bytes));
  return {{dtype, std::move(shape)}, {raw.begin(), raw.end()}};
}

Array Counting(DType dtype, std::vector<int64_t> shape) {
  Array array{{dtype, std::move(shape)}};
  for (size_t i = 0; i < *array.type.ByteSize(); ++i) array.bytes.push_back(std::byte(i));
  return array;
}

std::string LittleEndian(uint64_t value, size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

std::string Npy(std::string_view header, std::string_view data, char version = 1) {
  return absl::StrCat("\x93NUMPY", std::string{version, 0},
                      LittleEndian(header.size(), version == 1 ? 2 : 4), header, data);
}

std::string Safetensors(std::string_view header, std::string_view data) {
  return absl::StrCat(LittleEndian(header.size(), 8), header, data);
}

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

std::string Scratch(const std::string& name) { return testing::TempDir() + name; }

TEST(Npy, ReadsEveryVersion) {
  for (const char version : {1, 2, 3}) {
    EXPECT_EQ(
        ParseNpy(Npy("{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }", "abcd", version))
            .value(),
        ArrayOf(DType::kInt16, {2}, "abcd"));
  }
  EXPECT_THAT(ErrorOf(ParseNpy(Npy("{}", "", 4))), HasSubstr("version 4"));
}

TEST(Npy, ReadsOtherWritersHeaders) {
  EXPECT_EQ(ParseNpy(Npy(R"({"shape":(1L, 2L),"fortran_order":False,"descr":"u1"})", "ab")).value(),
            ArrayOf(DType::kUInt8, {1, 2}, "ab"));
}

TEST(Npy, TransposesFortranOrder) {
  EXPECT_EQ(
      ParseNpy(Npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2)}", "agciekbhdjfl"))
          .value(),
      ArrayOf(DType::kUInt8, {2, 3, 2}, "abcdefghijkl"));
}

TEST(Npy, SwapsBigEndian) {
  EXPECT_EQ(
      ParseNpy(Npy("{'descr': '>f4', 'fortran_order': False, 'shape': (2,)}", "abcdefgh")).value(),
      ArrayOf(DType::kFloat32, {2}, "dcbahgfe"));
}

TEST(Npy, UntypedBytesTakeOnlyTypesThatNumPyLacks) {
  const std::string file = Npy("{'descr': '<V2', 'fortran_order': False, 'shape': ()}", "ab");
  EXPECT_EQ(ParseNpy(file, DType::kBFloat16).value(), ArrayOf(DType::kBFloat16, {}, "ab"));
  EXPECT_THAT(ErrorOf(ParseNpy(file, DType::kFloat16)), HasSubstr("'V2'"));
  EXPECT_THAT(ErrorOf(ParseNpy(file, DType::kFloat8E4M3)), HasSubstr("'V2'"));
}

TEST(Npy, RefusesBadHeaders) {
  const auto error = [](std::string_view descr, std::string_view shape) {
    return ErrorOf(ParseNpy(
        Npy(absl::StrCat("{'descr': ", descr, ", 'fortran_order': False, 'shape': ", shape, "}"),
            "data")));
  };
  EXPECT_THAT(error("'<c8'", "(1,)"), HasSubstr("'c8'"));
  EXPECT_THAT(error("'|O'", "(1,)"), HasSubstr("'O'"));
  EXPECT_THAT(error("[('x', '<f4')]", "(1,)"), HasSubstr("structured"));
  EXPECT_THAT(error("'<f4'", "(-1,)"), HasSubstr("negative"));
  EXPECT_THAT(error("'<f4'", "(x,)"), HasSubstr("bad shape"));
  EXPECT_THAT(error("'<f4'", "3"), HasSubstr("lacks"));
  EXPECT_THAT(error("'<f4'", "(4294967296, 4294967296)"), HasSubstr("too large"));
  EXPECT_THAT(error("'<f4'", "(1000000000000,)"), HasSubstr("truncated"));
}

TEST(Safetensors, SkipsMetadataAndFollowsOffsets) {
  const NamedArrays arrays = ParseSafetensors(Safetensors(R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "BF16", "shape": [], "data_offsets": [1, 3]},
      "b": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}  )",
                                                          "\1xy"))
                                 .value();
  EXPECT_EQ(arrays, (NamedArrays{{"a", ArrayOf(DType::kBFloat16, {}, "xy")},
                                 {"b", ArrayOf(DType::kBool, {1}, "\1")}}));
}

TEST(Safetensors, RefusesBadEntriesByName) {
  const auto error = [](std::string_view entry) {
    return ErrorOf(ParseSafetensors(Safetensors(absl::StrCat(R"({"w": )", entry, "}"), "data")));
  };
  EXPECT_THAT(error("3"), HasSubstr("'w' lacks"));
  EXPECT_THAT(error(R"({"dtype": "U8", "shape": [-1], "data_offsets": [0, 1]})"),
              HasSubstr("'w' lacks"));
  EXPECT_THAT(error(R"({"dtype": "C64", "shape": [], "data_offsets": [0, 8]})"), HasSubstr("C64"));
  EXPECT_THAT(error(R"({"dtype": "U8", "shape": [3], "data_offsets": [0, 2]})"),
              HasSubstr("takes 3 bytes"));
  EXPECT_THAT(error(R"({"dtype": "U8", "shape": [3], "data_offsets": [2, 5]})"),
              HasSubstr("truncated"));
  EXPECT_THAT(error(std::string(1'000'000, '[')), HasSubstr("not JSON"));
}

TEST(Files, EveryTruncationIsRefused) {
  const std::string npy = NpyHeader({DType::kInt8, {4}}) + "abcd";
  const std::string safetensors = SafetensorsHeader({{"x", Counting(DType::kInt8, {4})}}) + "abcd";
  ASSERT_TRUE(ParseNpy(npy).ok());
  ASSERT_TRUE(ParseSafetensors(safetensors).ok());
  for (size_t size = 0; size < npy.size(); ++size) {
    EXPECT_FALSE(ParseNpy(npy.substr(0, size)).ok()) << size;
  }
  for (size_t size = 0; size < safetensors.size(); ++size) {
    EXPECT_FALSE(ParseSafetensors(safetensors.substr(0, size)).ok()) << size;
  }
}

TEST(Files, EveryDTypeAndRankSurvivesBothFormats) {
  NamedArrays all;
  for (const DTypeInfo& info : kDTypes) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {3}, {2, 0}, {2, 1, 3}}) {
      const Array array = Counting(info.dtype, shape);
      ASSERT_TRUE(SaveArrays(Scratch("one.npy"), {{"x", array}}).ok());
      EXPECT_EQ(LoadNpy(Scratch("one.npy"), info.dtype).value(), array);
      all.emplace("a \"quoted\"\n" + array.type.ToString(), array);
    }
  }
  ASSERT_TRUE(SaveArrays(Scratch("all.safetensors"), all).ok());
  EXPECT_EQ(LoadSafetensors(Scratch("all.safetensors")).value(), all);
}

TEST(Files, SavingFollowsLinksAndAFailureKeepsTheOldFile) {
  const Array array = Counting(DType::kInt8, {2});
  std::filesystem::create_symlink(Scratch("real.npy"), Scratch("link.npy"));
  ASSERT_TRUE(SaveArrays(Scratch("real.npy"), {{"x", Counting(DType::kInt8, {1})}}).ok());
  ASSERT_TRUE(SaveArrays(Scratch("link.npy"), {{"x", array}}).ok());
  EXPECT_THAT(SaveArrays(Scratch("real.npy"), {{"x", array}, {"y", array}}).message(),
              HasSubstr("one tensor"));
  EXPECT_EQ(LoadNpy(Scratch("real.npy"), std::nullopt).value(), array);
}

TEST(Files, ANameMayBeAsLongAsTheSystemAllowsAndEndInCapitals) {
  const Array array = Counting(DType::kInt8, {2});
  const std::string path = Scratch(std::string(NAME_MAX - 4, 'x') + ".NPY");
  ASSERT_EQ(SaveArrays(path, {{"x", array}}), absl::OkStatus());
  EXPECT_EQ(LoadNpy(path, std::nullopt).value(), array);
}

TEST(FilesDeathTest, AProcessThatIsKilledWhileItSavesLeavesNothing) {
  const std::string folder = Scratch("interrupted");
  std::filesystem::create_directory(folder);
  if (close(open(folder.c_str(), O_TMPFILE | O_WRONLY, 0)) != 0) {
    GTEST_SKIP() << "this file system has no nameless files";
  }
  const auto die = [](FILE* /*file*/) { return absl::ErrnoToStatus(std::raise(SIGKILL), "alive"); };
  EXPECT_EXIT(SaveFileWith(folder + "/all.bundle", die).IgnoreError(),
              ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST(Elements, DecodesNarrowFloats) {
  const auto value = [](DType dtype, uint64_t bits) {
    return ElementAt(ArrayOf(dtype, {}, LittleEndian(bits, Info(dtype).bytes)), 0);
  };
  EXPECT_EQ(value(DType::kFloat16, 0xc100), -2.5);
  EXPECT_EQ(value(DType::kFloat16, 0x0001), 0x1p-24);
  EXPECT_EQ(value(DType::kBFloat16, 0x3fc0), 1.5);
  EXPECT_EQ(value(DType::kFloat8E4M3, 0x7e), 448);
  EXPECT_TRUE(std::isnan(value(DType::kFloat8E4M3, 0x7f)));
  EXPECT_EQ(value(DType::kFloat8E5M2, 0xfc), -HUGE_VAL);
  EXPECT_EQ(value(DType::kFloat64, 0x3fb999999999999a), 0.1);
  EXPECT_EQ(Preview(ArrayOf(DType::kInt8, {7}, "\xff\0\1\2\3\4\5"s)), "[-1, 0, 1, 2, 3, 4, ...]");
}

TEST(Elements, SamplesAreNormalFloatsAndValidIndices) {
  for (const DTypeInfo& info : kDTypes) {
    const Statistics statistics = Summarize(SampleArray({info.dtype, {100}}).value());
    if (info.type_class == DTypeClass::kFloat) {
      EXPECT_TRUE(0.5 <= statistics.min && statistics.min < statistics.max && statistics.max < 1)
          << info.name;
    } else {
      EXPECT_TRUE(statistics.min == 0 && statistics.max == 0) << info.name;
    }
  }
}

}  // namespace
}  // namespace kiln::client
