// The `kiln` command: parses the command line, and prints the outcome.
#include <algorithm>
#include <iostream>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/command_line/completion.h"
#include "client/cli/commands.h"
#include "client/cli/failures.h"
#include "client/cli/flags.h"

namespace kiln::client {
namespace {

class CommandLine {
 public:
  CommandLine() { DeclareCommands(app_, invocation_, command_); }

  int Run(int argc, char** argv) {
    if (AnswerCompletion(app_, argc, argv)) return kSuccess;
    static char help_flag[] = "--help";
    if (argc > 1 && std::string_view(argv[1]) == "help") argv[1] = help_flag;
    // CLI11 would take a recorded command's words apart at brackets and commas.
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    if (dashes != end && std::find(argv, dashes, std::string_view("record")) != dashes) {
      invocation_.command.assign(dashes + 1, end);
      argc = static_cast<int>(dashes - argv);
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      const bool json = std::count(argv, argv + argc, std::string_view("--json")) != 0;
      return PrintFailure(Explain(error), json);
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return kUsage;
    }
    const absl::StatusOr<Report> report = command_(invocation_);
    const int failure = Print(report);
    // As in diff(1), where 1 is taken.
    if (failure == kFailure && command_ == DiffCommand) return kUsage;
    return failure == kSuccess ? report->exit_code : failure;
  }

 private:
  int Print(const absl::StatusOr<Report>& report) const {
    if (!report.ok()) return PrintFailure(report.status(), invocation_.json);
    std::cout << (invocation_.json ? report->json.text() + "\n" : report->text) << std::flush;
    if (!std::cout) return PrintFailure(absl::DataLossError("cannot write the output"), false);
    return kSuccess;
  }

  absl::Status Explain(const CLI::ParseError& error) const {
    const CLI::App* command = &app_;
    std::string name = app_.get_name();
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands().front();
      absl::StrAppend(&name, " ", command->get_name());
    }
    std::string cause(absl::StripPrefix(error.what(), "kiln: "));
    // CLI11 would call a mistyped command an extra argument, and lists none.
    const auto append = [](std::string* out, const CLI::App* one) { *out += one->get_name(); };
    const std::string choices = absl::StrJoin(command->get_subcommands({}), ", ", append);
    const std::vector<std::string> extras = app_.remaining(/*recurse=*/true);
    if (!choices.empty() && !extras.empty() && !extras[0].starts_with('-')) {
      cause = absl::StrCat("'", extras[0], "' is none of the commands ", choices);
    } else if (!choices.empty() && error.get_name() == "RequiredError") {
      cause = "give one of the commands " + choices;
    }
    return absl::InvalidArgumentError(absl::StrCat(cause, " (see `", name, " --help`)"));
  }

  CLI::App app_{"Compiles and runs tensor kernels through a Kiln daemon.", "kiln"};
  Invocation invocation_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace kiln::client

int main(int argc, char** argv) {
  // gRPC would log each failed handshake above the command's own message. GRPC_VERBOSITY still can.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  return kiln::client::CommandLine().Run(argc, argv);
}
