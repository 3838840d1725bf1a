#include "client/cli/json.h"

#include <cmath>
#include <format>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"
#include "utf8_validity.h"

namespace kiln::client {

Json::Json(std::string_view text) {
  // A path may hold any bytes, and JSON only UTF-8.
  std::string escaped;
  if (!utf8_range::IsStructurallyValid(text)) text = escaped = absl::CHexEscape(text);
  rapidjson::StringBuffer buffer;
  rapidjson::Writer(buffer).String(text.empty() ? "" : text.data(), text.size());
  text_ = buffer.GetString();
}

Json::Json(double number) : text_(std::isfinite(number) ? std::format("{}", number) : "null") {}

Json Json::Verbatim(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json Json::Object(const Members& members) {
  const auto append = [](std::string* out, const auto& member) {
    absl::StrAppend(out, Json(member.first).text_, ": ", member.second.text_);
  };
  return Verbatim(absl::StrCat("{", absl::StrJoin(members, ", ", append), "}"));
}

Json Json::List(const std::vector<Json>& items) {
  const auto append = [](std::string* out, const Json& item) { out->append(item.text_); };
  return Verbatim(absl::StrCat("[", absl::StrJoin(items, ", ", append), "]"));
}

}  // namespace kiln::client
