#include "client/cli/tensor_files.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cli/npy.h"
#include "client/cpp/internal/files.h"

namespace kiln::client {
namespace {

template <typename T>
absl::StatusOr<T> InFile(const std::string& path, absl::StatusOr<T> parsed) {
  if (parsed.ok()) return parsed;
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", parsed.status().message()));
}

}  // namespace

bool IsNpyPath(std::string_view path) { return absl::EndsWithIgnoreCase(path, ".npy"); }

absl::StatusOr<Array> LoadNpy(const std::string& path, std::optional<DType> untyped_as) {
  KILN_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  return InFile(path, ParseNpy(content, untyped_as));
}

absl::StatusOr<NamedArrays> LoadSafetensors(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  return InFile(path, ParseSafetensors(content));
}

absl::Status SaveArrays(const std::string& path, const NamedArrays& arrays) {
  if (absl::EndsWithIgnoreCase(path, ".npz")) {
    return absl::InvalidArgumentError(path + ": .npz is not written; use .npy or .safetensors");
  }
  const bool npy = IsNpyPath(path);
  if (npy && arrays.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": a .npy file holds one tensor, not ",
                                                   arrays.size(), "; use .safetensors"));
  }
  const std::string header =
      npy ? NpyHeader(arrays.begin()->second.type) : SafetensorsHeader(arrays);
  std::vector<std::string_view> parts = {header};
  for (const auto& [name, array] : arrays) {
    parts.emplace_back(reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size());
  }
  return SaveFile(path, parts);
}

}  // namespace kiln::client
