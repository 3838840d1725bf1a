#include "server/daemon/requests/host_tensor.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/ir/type.h"
#include "core/runtime/layout.h"

namespace kiln::server {
namespace {

// Up to here, a double holds every integer.
constexpr int64_t kMostExact = int64_t{1} << 53;

// Calls `visit` with a value of the C++ type for `type`, if there is one.
void WithNativeType(Type type, const auto& visit) {
  if (type == Type::kFloat32) visit(float{});
  if (type == Type::kFloat64) visit(double{});
  if (type == Type::kInt8) visit(int8_t{});
  if (type == Type::kInt16) visit(int16_t{});
  if (type == Type::kInt32) visit(int32_t{});
  if (type == Type::kInt64) visit(int64_t{});
  if (type == Type::kUInt8 || type == Type::kBool) visit(uint8_t{});
  if (type == Type::kUInt16) visit(uint16_t{});
  if (type == Type::kUInt32) visit(uint32_t{});
  if (type == Type::kUInt64) visit(uint64_t{});
}

bool Fits(double value, Type type) {
  if (IsFloat(type)) return true;
  const double end = std::ldexp(1, Bits(type) - IsSigned(type));
  return value == std::trunc(value) && std::abs(value) <= kMostExact && value < end &&
         value >= (IsSigned(type) ? -end : 0);
}

}  // namespace

absl::Status ValuesToData(v1::HostTensor& tensor) {
  const auto refuse = [](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat(why...));
  };
  const std::optional<Type> type = ParseScalarType(tensor.dtype());
  if (!type) return refuse("unknown dtype '", tensor.dtype(), "'");
  KILN_ASSIGN_OR_RETURN(const runtime::Layout layout, runtime::MakeLayout(tensor.shape()));
  const std::string shape = runtime::TupleText(layout.shape);
  if (tensor.values().empty()) {
    if (std::ssize(tensor.data()) == layout.end * Bytes(*type)) return absl::OkStatus();
    return refuse("shape ", shape, " needs ", layout.end * Bytes(*type), " bytes of data, got ",
                  tensor.data().size());
  }
  if (!tensor.data().empty()) return refuse("it has both data and values");
  if (IsNarrowFloat(*type)) {
    return refuse("a tensor of ", tensor.dtype(), " needs data, not values");
  }
  if (tensor.values_size() != layout.end) {
    return refuse("shape ", shape, " needs ", layout.end, " values, got ", tensor.values_size());
  }
  for (const double value : tensor.values()) {
    if (!Fits(value, *type)) return refuse(value, " is not a value of ", tensor.dtype());
  }
  WithNativeType(*type, [&]<typename T>(T element) {
    for (const double value : tensor.values()) {
      element = static_cast<T>(value);
      tensor.mutable_data()->append(reinterpret_cast<const char*>(&element), sizeof element);
    }
  });
  tensor.clear_values();
  return absl::OkStatus();
}

void DataToValues(v1::HostTensor& tensor) {
  WithNativeType(ParseScalarType(tensor.dtype()).value_or(Type::kVoid), [&]<typename T>(T element) {
    for (size_t at = 0; at + sizeof(T) <= tensor.data().size(); at += sizeof(T)) {
      std::memcpy(&element, &tensor.data()[at], sizeof element);
      if constexpr (std::is_integral_v<T>) {
        if (std::cmp_greater(element, kMostExact) || std::cmp_less(element, -kMostExact)) {
          return tensor.clear_values();
        }
      }
      tensor.add_values(static_cast<double>(element));
    }
    tensor.clear_data();
  });
}

}  // namespace kiln::server
