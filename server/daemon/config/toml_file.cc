#include "server/daemon/config/toml_file.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <sstream>

#include "absl/strings/str_cat.h"

#define TOML_EXCEPTIONS 0
#include "toml++/toml.h"

namespace kiln::server {
namespace {

std::string Text(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  std::ostringstream out;
  out << toml::toml_formatter(value, toml::format_flags::none);
  return out.str();
}

// The parser limits how deep tables nest.
void Flatten(const toml::table& table, const std::string& name, const std::filesystem::path& path,
             std::vector<TomlSetting>& settings) {
  for (const auto& [key, value] : table) {
    if (const toml::table* inner = value.as_table()) {
      Flatten(*inner, absl::StrCat(name, name.empty() ? "" : ".", key.str()), path, settings);
      continue;
    }
    TomlSetting& setting = settings.emplace_back(TomlSetting{
        absl::StrCat(path.native(), ":", key.source().begin.line), name, std::string(key.str())});
    if (const toml::array* items = value.as_array()) {
      // Text would print a nested one whole, and it may hold secrets.
      if (!std::all_of(items->begin(), items->end(), std::mem_fn(&toml::node::is_value))) continue;
      for (const toml::node& item : *items) setting.values.push_back(Text(item));
    } else {
      setting.values.push_back(Text(value));
    }
  }
}

}  // namespace

absl::StatusOr<std::vector<TomlSetting>> ReadToml(const std::filesystem::path& path) {
  std::ifstream file(path);
  file.peek();  // A directory opens, and fails only now.
  if (file.fail()) return absl::ErrnoToStatus(errno, "cannot read " + path.native());
  std::ostringstream text;
  text << file.rdbuf();
  const toml::parse_result parsed = toml::parse(text.view());
  if (parsed.failed()) {
    // The rest of the description quotes the file, which may hold secrets.
    const std::string_view description = parsed.error().description();
    const toml::source_position where = parsed.error().source().begin;
    return absl::InvalidArgumentError(
        absl::StrCat(path.native(), ":", where.line, ":", where.column, ": ",
                     description.substr(0, description.find(':')),
                     ". In TOML, text needs quotes, and a key may stand once"));
  }
  std::vector<TomlSetting> settings;
  Flatten(parsed.table(), "", path, settings);
  return settings;
}

}  // namespace kiln::server
