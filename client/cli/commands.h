// What each subcommand of `kiln` does.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/json.h"
#include "client/cpp/inspection.h"
#include "client/cpp/source.h"

namespace kiln::client {

// The command line. Each subcommand reads its own part.
struct Invocation {
  std::string address;
  bool json = false;
  // A file, or a handle.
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
  // NAME=VALUE
  std::vector<std::string> assignments;
  std::vector<std::string> inputs;
  std::string output;
  // Zero leaves each of these to its default.
  double timeout_seconds = 0;
  int repeat = 0;
};

// An outcome, for people and for programs.
struct Report {
  std::string text;
  Json json;
  // Whether a diff found a difference.
  bool differs = false;
};

absl::StatusOr<Report> CompileCommand(const Invocation& invocation);
absl::StatusOr<Report> ShowCommand(const Invocation& invocation);
absl::StatusOr<Report> DiffCommand(const Invocation& invocation);
absl::StatusOr<Report> FormatCommand(const Invocation& invocation);
absl::StatusOr<Report> OpsCommand(const Invocation& invocation);
absl::StatusOr<Report> RunCommand(const Invocation& invocation);
absl::StatusOr<Report> BenchCommand(const Invocation& invocation);
absl::StatusOr<Report> StatusCommand(const Invocation& invocation);
absl::StatusOr<Report> StopCommand(const Invocation& invocation);

}  // namespace kiln::client
