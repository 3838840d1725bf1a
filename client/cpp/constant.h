#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::client {

// A value that a script would take from its closure: `128`, `"float16"`, `Constant::Tuple({4, 8})`.
class Constant {
 public:
  Constant() = default;  // None.
  explicit(false) Constant(bool truth) : expression_(truth ? "True" : "False") {}
  explicit(false) Constant(std::integral auto number) : expression_(std::to_string(number)) {}
  explicit(false) Constant(double number);
  // Text is UTF-8, and stays text whatever it holds.
  explicit(false) Constant(std::string_view text);
  explicit(false) Constant(const std::string& text) : Constant(std::string_view(text)) {}
  explicit(false) Constant(const char* text) : Constant(std::string_view(text)) {}

  static Constant Tuple(const std::vector<Constant>& items);
  static Constant List(const std::vector<Constant>& items);
  // A constant Python expression, such as "2 * 64". The daemon evaluates it.
  static Constant Expression(std::string expression);

  const std::string& expression() const { return expression_; }

 private:
  std::string expression_ = "None";
};

}  // namespace kiln::client
