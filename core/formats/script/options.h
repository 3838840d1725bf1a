// What a request may say of how its script is read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace kiln {

// They differ in what `x = e` means, and in a few spellings.
enum class Dialect : uint8_t { kClassic, kCurrent, kFork };

// For scripts. The other forms ignore them.
struct ReadOptions {
  // Told from the text, if absent.
  std::optional<Dialect> dialect;
  // By name, each as a constant Python expression: `128`, `"float16"`, `(4, 8)`. One stands in for
  // any definition of its name at the top of the file. Those that the script never uses are
  // ignored.
  std::map<std::string, std::string> constants;
};

}  // namespace kiln
