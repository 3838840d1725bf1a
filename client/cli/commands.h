// What each subcommand of `kiln` does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/exit_code.h"
#include "client/cli/json.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/inspection.h"
#include "client/cpp/source.h"

namespace kiln::client {

// Which of the cache's entries. See Selection in cache.proto.
struct EntryChoice {
  std::vector<std::string> ids;
  std::string kind;
  double used_within_seconds = 0;
  double unused_for_seconds = 0;
  bool stale = false;
  std::optional<bool> cluster;
  bool all = false;

  bool narrows() const {
    return !ids.empty() || !kind.empty() || used_within_seconds != 0 || unused_for_seconds != 0 ||
           stale;
  }
};

// The command line. Each subcommand reads its own part.
struct Invocation {
  ConnectOptions connection;
  bool json = false;
  // A file, a handle or an entry's id.
  std::string module;
  // The second file of a diff.
  std::string other_module;
  // NAME=EXPRESSION
  std::vector<std::string> definitions;
  std::optional<Dialect> dialect;
  CompileOptions options;
  std::string entry;
  std::string stage = "script";
  std::string after;
  Form form = Form::kScript;
  std::string operator_name;
  std::string shell;
  // NAME=VALUE
  std::vector<std::string> assignments;
  std::vector<std::string> inputs;
  std::vector<std::string> weights;
  // Such as "2x2".
  std::optional<std::string> mesh;
  // NAME=PLACEMENT
  std::vector<std::string> placements;
  std::vector<std::string> mesh_addresses;
  std::optional<uint32_t> member;
  std::string output;
  EntryChoice choice;
  // What to record.
  std::vector<std::string> command;
  // To warm for, beside the recorded ones.
  std::vector<std::string> targets;
  bool forget = false;
  bool no_browser = false;
  // Zero leaves each of these to its default.
  double budget_seconds = 0;
  double timeout_seconds = 0;
  int repeat = 0;
  uint32_t limit = 0;
};

// An outcome, for people and for programs.
struct Report {
  std::string text;
  Json json;
  // A command that did its job may still have bad news: a difference, or damage.
  int exit_code = kSuccess;
};

using Command = absl::StatusOr<Report> (*)(const Invocation&);

absl::StatusOr<Report> CompileCommand(const Invocation& invocation);
absl::StatusOr<Report> ShowCommand(const Invocation& invocation);
absl::StatusOr<Report> DiffCommand(const Invocation& invocation);
absl::StatusOr<Report> FormatCommand(const Invocation& invocation);
absl::StatusOr<Report> OpsCommand(const Invocation& invocation);
absl::StatusOr<Report> RunCommand(const Invocation& invocation);
absl::StatusOr<Report> BenchCommand(const Invocation& invocation);
absl::StatusOr<Report> TuneCommand(const Invocation& invocation);
absl::StatusOr<Report> ExplainCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheListCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheStatsCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheShowCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheEvictCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheVerifyCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheExportCommand(const Invocation& invocation);
absl::StatusOr<Report> CacheImportCommand(const Invocation& invocation);
absl::StatusOr<Report> RecordCommand(const Invocation& invocation);
absl::StatusOr<Report> WarmCommand(const Invocation& invocation);
absl::StatusOr<Report> CompletionCommand(const Invocation& invocation);
absl::StatusOr<Report> DoctorCommand(const Invocation& invocation);
absl::StatusOr<Report> StatusCommand(const Invocation& invocation);
absl::StatusOr<Report> UiCommand(const Invocation& invocation);
absl::StatusOr<Report> StopCommand(const Invocation& invocation);

}  // namespace kiln::client
