// Builds JSON text from the inside out.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace kiln::client {

class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  explicit(false) Json(std::string_view text);
  explicit(false) Json(const std::string& text) : Json(std::string_view(text)) {}
  explicit(false) Json(const char* text) : Json(std::string_view(text)) {}
  // JSON has no infinities or NaN; they become null.
  explicit(false) Json(double number);
  explicit(false) Json(bool truth) : text_(truth ? "true" : "false") {}
  explicit(false) Json(std::integral auto number) : text_(absl::StrCat(number)) {}

  // `text` is JSON already.
  static Json Verbatim(std::string text);
  static Json Object(const Members& members);
  static Json List(const std::vector<Json>& items);
  template <typename T>
  static Json List(const std::vector<T>& items) {
    return List(std::vector<Json>(items.begin(), items.end()));
  }

  const std::string& text() const { return text_; }

 private:
  Json() = default;

  std::string text_;
};

}  // namespace kiln::client
