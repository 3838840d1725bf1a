#include "server/daemon/frontend/logging.h"

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"
#include "spdlog/formatter.h"
#include "spdlog/mdc.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

using Fields = std::vector<std::pair<std::string_view, std::string_view>>;

std::string JsonLine(const Fields& fields) {
  rapidjson::StringBuffer line;
  rapidjson::Writer writer(line);
  writer.StartObject();
  for (const auto& [name, value] : fields) {
    writer.Key(name.data(), name.size());
    writer.String(value.data(), value.size());
  }
  writer.EndObject();
  return line.GetString();
}

// Escaped, since a client's text must not be able to start a line of its own.
std::string TextLine(const Fields& fields) {
  constexpr size_t kUnnamed = 3;
  std::string line;
  for (size_t index = 0; index < fields.size(); ++index) {
    const auto& [name, value] = fields[index];
    absl::StrAppend(&line, index == 0 ? "" : " ", index < kUnnamed ? "" : absl::StrCat(name, "="));
    for (const char& byte : value) {
      const std::string_view piece(&byte, 1);
      absl::StrAppend(&line, absl::ascii_iscntrl(byte) ? absl::CEscape(piece) : piece);
    }
  }
  return line;
}

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(std::string (*write)(const Fields&)) : write_(write) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const std::string time =
        absl::FormatTime("%FT%H:%M:%E3SZ", absl::FromChrono(entry.time), absl::UTCTimeZone());
    const auto level = spdlog::level::to_string_view(entry.level);
    Fields fields = {{"time", time},
                     {"level", {level.data(), level.size()}},
                     {"message", {entry.payload.data(), entry.payload.size()}}};
    for (const auto& [name, value] : spdlog::mdc::get_context()) fields.emplace_back(name, value);
    out.append(write_(fields) + "\n");
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LineFormatter>(write_);
  }

 private:
  std::string (*write_)(const Fields&);
};

// gRPC and protobuf log through Abseil.
class LibrarySink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const bool notable = entry.log_severity() > absl::LogSeverity::kInfo;
    spdlog::log(notable ? spdlog::level::warn : spdlog::level::debug, "{}: {}",
                entry.source_basename(), entry.text_message());
  }
};

}  // namespace

void StartLogging(const Config& config) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("kilnd"));
  spdlog::set_level(spdlog::level::from_str(config.log_level));
  spdlog::set_formatter(
      std::make_unique<LineFormatter>(config.log_format == "json" ? JsonLine : TextLine));

  static absl::NoDestructor<LibrarySink> sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
  // gRPC's threads outlive main. Registered after spdlog's logger, this runs before it is freed.
  std::atexit([] { absl::RemoveLogSink(sink.get()); });
}

}  // namespace kiln::server
