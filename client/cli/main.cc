// The `kiln` command: parses the command line, and prints the outcome.
#include <algorithm>
#include <iostream>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cpp/errors.h"

namespace kiln::client {
namespace {

enum ExitCode : uint8_t {
  kSuccess = 0,
  kFailure = 1,
  kUsage = 2,
  kBadSource = 3,
  kLaunchFailed = 4,
  kNoDaemon = 5,
};

constexpr char kFooter[] =
    "Exit codes: 2 a bad command line or file, 3 mistakes in the source, 4 a failed launch, "
    "5 no daemon, 1 any other failure.";

int Fail(const absl::Status& status, bool json) {
  ExitCode code = kFailure;
  Json::Members error = {{"message", status.message()}};
  if (const std::vector<Diagnostic> diagnostics = DiagnosticsOf(status); !diagnostics.empty()) {
    code = kBadSource;
    std::vector<Json> items;
    for (const Diagnostic& one : diagnostics) {
      items.push_back(Json::Object({{"line", one.line},
                                    {"column", one.column},
                                    {"message", one.message},
                                    {"source_line", one.source_line}}));
    }
    error.emplace_back("diagnostics", Json::List(items));
  } else if (const std::optional<LaunchFailure> failure = LaunchFailureOf(status)) {
    code = kLaunchFailed;
    error.emplace_back("kind", failure->kind);
  } else if (absl::IsUnavailable(status)) {
    code = kNoDaemon;
  } else if (absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
             absl::IsPermissionDenied(status) || absl::IsFailedPrecondition(status) ||
             absl::IsUnimplemented(status)) {
    code = kUsage;
  }
  std::cerr << (code == kBadSource ? "" : "kiln: ") << status.message() << '\n';
  if (json) std::cout << Json::Object({{"error", Json::Object(error)}}).text() << '\n';
  return code;
}

class CommandLine {
 public:
  CommandLine() {
    app_.footer(kFooter);
    app_.require_subcommand(0, 1);
    app_.add_option("--address", invocation_.address,
                    "HOST:PORT or unix:PATH; else your own daemon")
        ->envname("KILN_ADDRESS");
    app_.add_flag("--json", json_, "Print the outcome as one line of JSON");

    AddModuleCommand("compile", "Compile a module, and print its handle", CompileCommand);

    CLI::App& run = AddLaunchCommand("run", "Run a kernel on tensors in files", RunCommand);
    run.add_option("-o,--output", invocation_.output,
                   "Save the written tensors as .safetensors, or one as .npy");

    CLI::App& show = AddModuleCommand("show", "Print a stage of compilation", ShowCommand);
    show.add_option("--stage", invocation_.stage, "script (the default), lowered, llvm or asm");
    show.add_option("--entry", invocation_.entry, "One kernel; else all");

    CLI::App& bench = AddLaunchCommand("bench", "Time kernels, making up inputs", BenchCommand);
    bench.add_option("--repeat", invocation_.repeat, "How many runs to time")
        ->check(CLI::Range(1, 1'000'000));

    AddCommand("status", "Describe the daemon", StatusCommand);
    AddCommand("stop", "Stop the daemon", StopCommand);
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      const bool json = std::count(argv, argv + argc, std::string_view("--json")) != 0;
      return Fail(absl::InvalidArgumentError(
                      absl::StrCat(absl::StripPrefix(error.what(), "kiln: "), " (see --help)")),
                  json);
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return kUsage;
    }
    const absl::StatusOr<Report> report = command_(invocation_);
    if (!report.ok()) return Fail(report.status(), json_);
    std::cout << (json_ ? report->json.text() + "\n" : report->text) << std::flush;
    return std::cout ? kSuccess : Fail(absl::DataLossError("cannot write the output"), false);
  }

 private:
  using Command = absl::StatusOr<Report> (*)(const Invocation&);

  CLI::App& AddCommand(const char* name, const char* description, Command command) {
    CLI::App& subcommand = *app_.add_subcommand(name, description);
    subcommand.callback([this, command] { command_ = command; });
    // So that --address and --json may follow it.
    subcommand.fallthrough();
    return subcommand;
  }

  CLI::App& AddModuleCommand(const char* name, const char* description, Command command) {
    CLI::App& subcommand = AddCommand(name, description, command);
    CompileOptions& options = invocation_.options;
    subcommand
        .add_option("FILE", invocation_.module,
                    "TVMScript, TVM's JSON or Kiln's protobuf, gzipped or not; or a handle")
        ->required();
    subcommand.add_option("--target", options.target, "cpu (the default), cpu:NAME or interpreter");
    subcommand.add_option("--opt", options.opt, "2 (the default) schedules loops; 1 keeps them")
        ->check(CLI::IsMember({1, 2}));
    static const std::map<std::string, Check> kChecks = {
        {"data", Check::kData}, {"all", Check::kAll}, {"none", Check::kNone}};
    subcommand
        .add_option_function<std::string>(
            "--check", [&options](const std::string& word) { options.check = kChecks.at(word); },
            "Which indices to check; by default, those that depend on data")
        ->check(CLI::IsMember(kChecks));
    subcommand.add_flag("--fast-math", options.fast_math, "Let float arithmetic be reassociated");
    return subcommand;
  }

  CLI::App& AddLaunchCommand(const char* name, const char* description, Command command) {
    CLI::App& subcommand = AddModuleCommand(name, description, command);
    subcommand.add_option("ARGUMENTS", invocation_.assignments,
                          "A=a.npy for a tensor; n=3 for a scalar or a symbolic size");
    subcommand.add_option("--entry", invocation_.entry, "Which kernel");
    subcommand.add_option("--inputs", invocation_.inputs, "Tensors by name, as .safetensors")
        ->allow_extra_args(false);
    subcommand.add_option("--timeout", invocation_.timeout_seconds, "In seconds")
        ->check(CLI::PositiveNumber);
    return subcommand;
  }

  CLI::App app_{"Compiles and runs tensor kernels through a Kiln daemon.", "kiln"};
  Invocation invocation_;
  Command command_ = nullptr;
  bool json_ = false;
};

}  // namespace
}  // namespace kiln::client

int main(int argc, char** argv) { return kiln::client::CommandLine().Run(argc, argv); }
