#include "core/ir/type.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kiln {

std::string Name(Type type) {
  if (type == kHandleType) return "handle";
  std::string name(Info(type).name);
  if (type.pointee().is_vector()) absl::StrAppend(&name, "x", type.pointee().lanes());
  return type.is_pointer() ? name + "*" : name;
}

std::optional<Type> ParseScalarType(std::string_view name) {
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    if (info.name == name) return info.type;
  }
  return std::nullopt;
}

std::optional<Type> ParseType(std::string_view name) {
  if (name == "handle") return kHandleType;
  const bool is_pointer = absl::ConsumeSuffix(&name, "*");
  int lanes = 1;
  if (const size_t cross = name.find('x'); cross != std::string_view::npos) {
    // Kiln's vscale is 1.
    const std::string_view count = absl::StripPrefix(name.substr(cross + 1), "vscalex");
    if (!absl::SimpleAtoi(count, &lanes) || lanes < 1 || lanes > kMaxLanes) return std::nullopt;
    name = name.substr(0, cross);
  }
  const std::optional<Type> element = ParseScalarType(name == "uint1" ? "bool" : name);
  if (!element) return std::nullopt;
  return is_pointer ? element->WithLanes(lanes).Pointer() : element->WithLanes(lanes);
}

}  // namespace kiln
