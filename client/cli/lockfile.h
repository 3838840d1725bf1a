// The modules that a program uses, as TOML that people can review. docs/lockfiles.md describes it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/inspection.h"

namespace kiln::client {

struct LockedModule {
  std::string handle;
  Recipe recipe;
  // Where the file has it. 0 if it is not from a file.
  int line = 0;
};

// `path` is for messages.
absl::StatusOr<std::vector<LockedModule>> ParseLockfile(std::string_view text,
                                                        const std::string& path);

// Sorts them, and keeps the first of any that differ only in their script's local names.
std::vector<LockedModule> Normalize(std::vector<LockedModule> modules);

std::string PrintLockfile(const std::vector<LockedModule>& modules);

}  // namespace kiln::client
