#pragma once

#include <cstdlib>
#include <string>

namespace kiln::client {

// Empty if it is not set.
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline std::string GivenOrVariable(const std::string& given, const char* name) {
  return given.empty() ? Variable(name) : given;
}

}  // namespace kiln::client
