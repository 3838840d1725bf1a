#include "server/daemon/config.h"

#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/common/resources.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kAttachedIdleTimeout = absl::Minutes(30);

std::string Variable(const std::string& name) {
  return std::string(absl::NullSafeStringView(std::getenv(name.c_str())));
}

std::filesystem::path DefaultCacheDir() {
  if (const auto cache = Variable("XDG_CACHE_HOME"); !cache.empty()) return cache + "/kiln/cache";
  if (const auto home = Variable("HOME"); !home.empty()) return home + "/.cache/kiln/cache";
  return {};
}

// Declares settings: each is a flag, and a variable of the same name.
class Settings {
 public:
  explicit Settings(CLI::App& app) : app_(app) {}

  template <typename T>
  CLI::Option* Add(const std::string& flag, T& value, const std::string& help) {
    return WithVariable(app_.add_option(flag, value, help)->capture_default_str());
  }

  void AddCount(const std::string& flag, int& count, const std::string& help) {
    Add(flag, count, help)->check(CLI::Range(1, 1'000'000).description(""));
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
      if (!option->empty() || value.empty()) continue;
      try {
        option->add_result(value)->run_callback();
      } catch (const CLI::ParseError& error) {
        throw CLI::ValidationError(option->get_envname(), error.what());
      }
    }
  }

  static CLI::Option* WithVariable(CLI::Option* option) {
    const std::string name = absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}});
    return option->envname("KILN_" + absl::AsciiStrToUpper(name));
  }

 private:
  CLI::App& app_;
};

}  // namespace

std::variant<Config, int> ParseConfig(int argc, const char* const* argv) {
  Config config;
  config.cache_dir = DefaultCacheDir();
  config.compile.workers = UsableCpus();
  config.session.memory = UsableMemory() / 2;

  CLI::App app("Compiles, caches and launches tensor kernels.", "kilnd");
  Settings settings(app);
  settings.Add("--listen", config.listen, "unix:PATH or HOST:PORT; by default, the user's socket")
      ->envname("KILN_ADDRESS");
  Settings::WithVariable(
      app.add_flag("--insecure", config.insecure, "Allow an address beyond loopback"));
  CLI::Option* attach = app.add_flag_callback(
      "--attach", [&] { config.mode = Config::Mode::kAttach; },
      "Start the user's daemon unless it runs, print its address and exit");
  app.add_flag_callback(
         "--print-address", [&] { config.mode = Config::Mode::kPrintAddress; },
         "Print the address of the user's daemon and exit")
      ->excludes(attach);
  const CLI::Option* idle_timeout =
      settings
          .AddSeconds("--idle-timeout", config.idle_timeout,
                      "Exit when idle this long; by default never, or 1800 with --attach")
          ->default_str("");
  settings.Add("--log-level", config.log_level, "The least severe messages to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));

  settings.Add("--cache-dir", config.cache_dir, "Where the cache lives")
      ->type_name("DIR")
      ->required(config.cache_dir.empty());
  settings.AddSize("--cache-size", config.disk_cache.bytes, "The cache's budget on disk");
  settings.AddSize("--cache-memory", config.memory_cache.bytes, "The cache's budget in memory");
  settings.Add("--cache-entries", config.disk_cache.entries, "The most entries in each of the two");

  settings.AddCount("--workers", config.compile.workers, "How many compiles run at once");
  settings.AddCount("--max-queue", config.compile.max_queue, "How many jobs may wait for a worker");
  settings.AddSize("--max-source", config.max_source, "The largest source");
  settings.AddSeconds("--compile-timeout", config.compile.timeout, "The longest compile");
  settings.AddSize("--compile-memory", config.compile.memory, "The most memory for a compile");

  settings.AddCount("--max-sessions", config.session.max_sessions, "How many sessions may be open");
  settings.AddSeconds("--launch-timeout", config.session.launch_timeout, "The longest launch");
  settings.AddSize("--session-memory", config.session.memory, "The most memory for a session");

  try {
    app.parse(argc, argv);
    settings.RefuseBadVariables();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  config.memory_cache.entries = config.disk_cache.entries;
  // Absolute and with no trailing slash, since it enters the name of the user's socket.
  config.cache_dir =
      std::filesystem::absolute(config.cache_dir / ".").lexically_normal().parent_path();
  if (config.mode != Config::Mode::kServe) config.listen.clear();
  if (config.mode == Config::Mode::kAttach && idle_timeout->empty()) {
    config.idle_timeout = kAttachedIdleTimeout;
  }
  return config;
}

}  // namespace kiln::server
