#include "client/cli/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cli/json.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace kiln::client {
namespace {

// In the order of DType.
constexpr std::string_view kTypeCodes[] = {"BOOL", "I8",  "I16",  "I32",     "I64",
                                           "U8",   "U16", "U32",  "U64",     "F16",
                                           "F32",  "F64", "BF16", "F8_E4M3", "F8_E5M2"};
static_assert(std::size(kTypeCodes) == std::size(kDTypes));

std::string_view Text(const rapidjson::Value& value) {
  return {value.GetString(), value.GetStringLength()};
}

std::optional<std::vector<int64_t>> Sizes(const rapidjson::Value& entry, const char* key) {
  if (!entry.HasMember(key) || !entry[key].IsArray()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const rapidjson::Value& item : entry[key].GetArray()) {
    if (!item.IsInt64() || item.GetInt64() < 0) return std::nullopt;
    sizes.push_back(item.GetInt64());
  }
  return sizes;
}

absl::StatusOr<Array> ParseEntry(const rapidjson::Value& entry, std::string_view data) {
  absl::Status malformed = absl::InvalidArgumentError("lacks a valid dtype, shape or data_offsets");
  if (!entry.IsObject() || !entry.HasMember("dtype") || !entry["dtype"].IsString()) {
    return malformed;
  }
  const std::optional<std::vector<int64_t>> shape = Sizes(entry, "shape");
  const std::optional<std::vector<int64_t>> offsets = Sizes(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    return malformed;
  }
  const std::string_view code = Text(entry["dtype"]);
  const auto* known = std::ranges::find(kTypeCodes, code);
  if (known == std::end(kTypeCodes)) {
    return absl::InvalidArgumentError("has the unsupported dtype " + absl::CHexEscape(code));
  }

  const TensorType type{static_cast<DType>(known - kTypeCodes), *shape};
  KILN_ASSIGN_OR_RETURN(const size_t size, type.ByteSize());
  const size_t begin = offsets->front();
  const size_t end = offsets->back();
  if (end - begin != size) {
    return absl::InvalidArgumentError(absl::StrCat("is ", type.ToString(), ", which takes ", size,
                                                   " bytes, but its offsets span ", end - begin));
  }
  if (end > data.size()) {
    return absl::InvalidArgumentError(absl::StrCat("is truncated: it ends at byte ", end,
                                                   " of the data, which has ", data.size()));
  }
  const std::span<const std::byte> bytes = std::as_bytes(std::span(data)).subspan(begin, size);
  return Array{type, {bytes.begin(), bytes.end()}};
}

}  // namespace

absl::StatusOr<NamedArrays> ParseSafetensors(std::string_view file) {
  uint64_t length = 0;
  if (file.size() <= sizeof length || file[sizeof length] != '{') {
    return absl::InvalidArgumentError("not a .safetensors file");
  }
  std::memcpy(&length, file.data(), sizeof length);
  file.remove_prefix(sizeof length);
  if (length > file.size()) return absl::InvalidArgumentError("truncated within its header");

  rapidjson::Document header;
  header.Parse<rapidjson::kParseIterativeFlag>(std::string(file.substr(0, length)).c_str());
  if (header.HasParseError()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the header is not JSON: ", rapidjson::GetParseError_En(header.GetParseError())));
  }
  NamedArrays arrays;
  for (const auto& member : header.GetObject()) {
    const std::string_view name = Text(member.name);
    if (name == "__metadata__") continue;
    absl::StatusOr<Array> array = ParseEntry(member.value, file.substr(length));
    if (arrays.contains(name)) array = absl::InvalidArgumentError("appears twice");
    if (!array.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor '", absl::Utf8SafeCEscape(name), "' ", array.status().message()));
    }
    arrays.emplace(name, *std::move(array));
  }
  return arrays;
}

std::string SafetensorsHeader(const NamedArrays& arrays) {
  Json::Members entries;
  size_t offset = 0;
  for (const auto& [name, array] : arrays) {
    const size_t end = offset + array.bytes.size();
    entries.emplace_back(name, Json::Object({
                                   {"dtype", kTypeCodes[static_cast<int>(array.type.dtype)]},
                                   {"shape", Json::List(array.type.shape)},
                                   {"data_offsets", Json::List({offset, end})},
                               }));
    offset = end;
  }
  std::string json = Json::Object(entries).text();
  json.append(-json.size() % sizeof(uint64_t), ' ');
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

}  // namespace kiln::client
