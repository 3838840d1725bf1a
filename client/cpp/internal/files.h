// Whole files. Every error names its path.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kiln::client {

absl::StatusOr<std::string> ReadFile(const std::string& path);

// An existing file is replaced whole or not at all. `write` need not check its writes.
absl::Status SaveFileWith(const std::string& path, absl::FunctionRef<absl::Status(FILE*)> write);
// The same, with the parts in order.
absl::Status SaveFile(const std::string& path, const std::vector<std::string_view>& parts);

// A private folder with a new name, which is removed with all that it holds.
using TemporaryFolder = std::shared_ptr<const std::filesystem::path>;
absl::StatusOr<TemporaryFolder> MakeTemporaryFolder();

}  // namespace kiln::client
