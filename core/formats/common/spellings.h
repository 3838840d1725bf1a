// Words that scripts and JSON have in common, and what to say of one that is misspelt.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

// Finds the known word that is nearest to an unknown one. It refers to both.
class Suggestion {
 public:
  explicit Suggestion(std::string_view unknown) : unknown_(unknown) {}

  void Consider(std::string_view known);
  // "; did you mean 'word'?", or nothing if no word is near.
  std::string Text() const;

 private:
  std::string_view unknown_, best_;
  size_t distance_ = SIZE_MAX;
};

// Whether an attribute of a statement with this key launches threads, and so is more than a hint.
bool LaunchesThreads(std::string_view key);

// The message for a name that ParseType refuses.
std::string WhyNotAType(std::string_view name);

}  // namespace kiln
