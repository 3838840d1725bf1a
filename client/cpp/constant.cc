#include "client/cpp/constant.h"

#include <cmath>
#include <format>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::client {
namespace {

// With a comma after each, as a tuple of one needs.
std::string Items(const std::vector<Constant>& items) {
  return absl::StrJoin(items, "", [](std::string* out, const Constant& item) {
    absl::StrAppend(out, item.expression(), ",");
  });
}

}  // namespace

Constant::Constant(double number)
    : expression_(std::isfinite(number) ? std::format("{:#}", number)
                                        : std::format("float('{}')", number)) {}

Constant::Constant(std::string_view text)
    : expression_(absl::StrCat("'", absl::Utf8SafeCHexEscape(text), "'")) {}

Constant Constant::Tuple(const std::vector<Constant>& items) {
  return Expression(absl::StrCat("(", Items(items), ")"));
}

Constant Constant::List(const std::vector<Constant>& items) {
  return Expression(absl::StrCat("[", Items(items), "]"));
}

Constant Constant::Expression(std::string expression) {
  Constant constant;
  constant.expression_ = std::move(expression);
  return constant;
}

}  // namespace kiln::client
