// The ways in which a setting can be given. config.cc, which alone includes this, says which exist.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "base/bytes_text.h"
#include "server/daemon/config/toml_file.h"

namespace kiln::server {

inline std::string Variable(const std::string& name) {
  return std::string(absl::NullSafeStringView(std::getenv(name.c_str())));
}

// Declares settings: each is a flag, a variable and a key of the same name. Errors are thrown, as
// CLI11 throws its own.
class Settings {
 public:
  explicit Settings(CLI::App& app) : app_(app) {}

  template <typename T>
  CLI::Option* Add(const std::string& flag, T& value, const std::string& help) {
    return WithVariable(app_.add_option(flag, value, help)->capture_default_str());
  }

  CLI::Option* AddSwitch(const std::string& flag, bool& on, const std::string& help) {
    return WithVariable(app_.add_flag(flag, on, help));
  }

  CLI::Option* AddCount(const std::string& flag, int& count, const std::string& help,
                        int least = 1) {
    return Add(flag, count, help)->check(CLI::Range(least, 1'000'000).description(""));
  }

  // Makes it absolute, since the user's daemon leaves its directory.
  CLI::Option* AddPath(const std::string& flag, std::filesystem::path& path,
                       const std::string& help) {
    const auto set = [flag, &path](const std::string& text) {
      if (text.starts_with('~')) throw CLI::ValidationError(flag, "only a shell expands ~");
      path = text.empty() ? "" : std::filesystem::absolute(text);
    };
    return WithVariable(app_.add_option_function<std::string>(flag, set, help))
        ->type_name(kPathType)
        ->default_str(path);
  }

  // Drops the line ending that a secret brings from a file.
  void AddSecret(const std::string& flag, std::string& secret, const std::string& help) {
    const auto set = [flag, &secret](const std::string& text) {
      secret = absl::StripAsciiWhitespace(text);
      if (secret.empty()) throw CLI::ValidationError(flag, "it is empty");
    };
    WithVariable(app_.add_option_function<std::string>(flag, set, help));
  }

  CLI::Option* AddSize(const std::string& flag, uint64_t& bytes, const std::string& help) {
    // CLI11 would wrap a negative size round to a huge one.
    const CLI::Validator not_negative(
        [](const std::string& text) { return text.starts_with('-') ? "a size is 0 or more" : ""; },
        "");
    return Add(flag, bytes, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
        ->transform(not_negative)
        ->type_name("SIZE")
        ->default_str(BytesText(bytes));
  }

  CLI::Option* AddSeconds(const std::string& flag, absl::Duration& time, const std::string& help) {
    const auto set = [flag, &time](const double& seconds) {
      if (!(seconds > 0)) throw CLI::ValidationError(flag, "a time is more than 0 seconds");
      time = absl::Seconds(seconds);
    };
    return WithVariable(app_.add_option_function<double>(flag, set, help))
        ->type_name("SECONDS")
        ->default_str(absl::StrCat(absl::ToDoubleSeconds(time)));
  }

  // Call after parsing, which passes over a variable with a bad value in silence.
  void RefuseBadVariables() {
    for (CLI::Option* option : app_.get_options()) {
      const std::string value = Variable(option->get_envname());
      if (option->empty() && !value.empty()) Set(*option, value, option->get_envname());
    }
  }

  // Fills in what no flag or variable gave.
  void ReadFile(const std::filesystem::path& file) {
    const absl::StatusOr<std::vector<TomlSetting>> settings = ReadToml(file);
    if (!settings.ok()) throw CLI::ValidationError(std::string(settings.status().message()));
    for (const auto& [where, table, key, values] : *settings) {
      // So `[tls]` and `cert`, or `tls_cert`, is `tls-cert` too.
      const std::string name = absl::StrReplaceAll(
          table.empty() ? key : absl::StrCat(table, "-", key), {{"_", "-"}, {".", "-"}});
      if (name.starts_with("tokens-") || (name == "tokens" && values.size() != 1)) {
        throw CLI::ValidationError(where, "tokens is the path of a file, which has the tables");
      }
      CLI::Option* option = app_.get_option_no_throw("--" + name);
      if (option == nullptr || option->get_envname().empty() || name == "config") {
        throw CLI::ValidationError(where, absl::StrCat("there is no setting '", name,
                                                       "'; the keys are the names of flags"));
      }
      if (values.size() != 1) throw CLI::ValidationError(where, name + " takes one value");
      if (!option->empty()) continue;
      const bool is_path =
          option->get_type_name() == kPathType && !values[0].empty() && !values[0].starts_with('~');
      Set(*option, is_path ? (file.parent_path() / values[0]).native() : values[0], where);
    }
  }

 private:
  static constexpr char kPathType[] = "PATH";

  static CLI::Option* WithVariable(CLI::Option* option) {
    const std::string name = absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}});
    return option->envname("KILN_" + absl::AsciiStrToUpper(name));
  }

  // `source` names where the value is from.
  static void Set(CLI::Option& option, const std::string& value, const std::string& source) {
    try {
      option.add_result(value)->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(source, error.what());
    }
  }

  CLI::App& app_;
};

}  // namespace kiln::server
