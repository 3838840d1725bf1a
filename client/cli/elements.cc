#include "client/cli/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"

namespace kiln::client {
namespace {

constexpr size_t kPreviewLength = 6;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

constexpr uint64_t Ones(int count) { return (uint64_t{1} << count) - 1; }
int Width(const DTypeInfo& info) { return static_cast<int>(info.bytes) * 8; }
int ExponentBits(const DTypeInfo& info) { return Width(info) - 1 - info.mantissa_bits; }
int Bias(const DTypeInfo& info) { return static_cast<int>(Ones(ExponentBits(info) - 1)); }

uint64_t BitsAt(const Array& array, size_t index) {
  const size_t width = Info(array.type.dtype).bytes;
  uint64_t bits = 0;
  std::memcpy(&bits, &array.bytes[index * width], width);
  return bits;
}

int64_t SignExtend(uint64_t bits, const DTypeInfo& info) {
  const int unused = 64 - Width(info);
  return static_cast<int64_t>(bits << unused) >> unused;
}

double DecodeFloat(uint64_t bits, const DTypeInfo& info) {
  const uint64_t mantissa = bits & Ones(info.mantissa_bits);
  const uint64_t exponent = (bits >> info.mantissa_bits) & Ones(ExponentBits(info));
  const double sign = SignExtend(bits, info) < 0 ? -1 : 1;
  if (exponent == Ones(ExponentBits(info))) {
    // float8_e4m3fn has no infinities, and one NaN.
    if (info.dtype != DType::kFloat8E4M3) return mantissa == 0 ? sign * HUGE_VAL : kNaN;
    if (mantissa == Ones(info.mantissa_bits)) return kNaN;
  }
  const uint64_t significand = exponent == 0 ? mantissa : mantissa + Ones(info.mantissa_bits) + 1;
  const int scale = std::max(static_cast<int>(exponent), 1) - Bias(info) - info.mantissa_bits;
  return sign * std::ldexp(static_cast<double>(significand), scale);
}

std::string ElementText(const Array& array, size_t index) {
  if (array.type.dtype == DType::kBool) return BitsAt(array, index) != 0 ? "true" : "false";
  return std::visit([](auto number) { return absl::StrCat(number); }, NumberAt(array, index));
}

}  // namespace

size_t ElementCount(const Array& array) {
  return array.bytes.size() / Info(array.type.dtype).bytes;
}

double ElementAt(const Array& array, size_t index) {
  return std::visit([](auto number) { return static_cast<double>(number); },
                    NumberAt(array, index));
}

std::variant<int64_t, uint64_t, double> NumberAt(const Array& array, size_t index) {
  const DTypeInfo& info = Info(array.type.dtype);
  const uint64_t bits = BitsAt(array, index);
  if (info.type_class == DTypeClass::kFloat) return DecodeFloat(bits, info);
  if (info.type_class == DTypeClass::kSigned) return SignExtend(bits, info);
  return bits;
}

std::string Preview(const Array& array) {
  std::vector<std::string> words(std::min(ElementCount(array), kPreviewLength));
  for (size_t index = 0; index < words.size(); ++index) words[index] = ElementText(array, index);
  if (ElementCount(array) > kPreviewLength) words.emplace_back("...");
  return absl::StrCat("[", absl::StrJoin(words, ", "), "]");
}

Statistics Summarize(const Array& array) {
  Statistics statistics{.min = kNaN, .max = kNaN, .mean = kNaN, .nan_count = 0};
  const size_t count = ElementCount(array);
  double sum = 0;
  for (size_t index = 0; index < count; ++index) {
    const double value = ElementAt(array, index);
    if (std::isnan(value)) {
      ++statistics.nan_count;
      continue;
    }
    statistics.min = std::fmin(statistics.min, value);
    statistics.max = std::fmax(statistics.max, value);
    sum += value;
  }
  if (count > statistics.nan_count) {
    statistics.mean = sum / static_cast<double>(count - statistics.nan_count);
  }
  return statistics;
}

absl::StatusOr<Array> SampleArray(const TensorType& type) {
  KILN_ASSIGN_OR_RETURN(const size_t size, type.ByteSize());
  Array array{type, std::vector<std::byte>(size)};
  const DTypeInfo& info = Info(type.dtype);
  if (info.type_class != DTypeClass::kFloat) return array;
  std::mt19937_64 random(size);
  const uint64_t half = static_cast<uint64_t>(Bias(info) - 1) << info.mantissa_bits;
  for (size_t at = 0; at < size; at += info.bytes) {
    const uint64_t bits = half | (random() & Ones(info.mantissa_bits));
    std::memcpy(&array.bytes[at], &bits, info.bytes);
  }
  return array;
}

}  // namespace kiln::client
