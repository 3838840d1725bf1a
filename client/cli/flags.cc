#include "client/cli/flags.h"

#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/command_line/completion.h"
#include "base/command_line/examples.h"
#include "base/version.h"
#include "client/cli/progress_bar.h"
#include "client/cli/words.h"

namespace kiln::client {
namespace {

constexpr char kSourceForms[] =
    "TVMScript, TVM's JSON or Kiln's protobuf, gzipped or not; - for stdin";
constexpr char kAssignment[] = "NAME=PATH|NUMBER";

// An option that takes one of some words, and sets `target` to what that word means.
template <typename T, typename Target>
void AddChoice(CLI::App& command, const char* name, Target& target,
               const std::map<std::string, T>& meanings, const char* description) {
  command
      .add_option_function<std::string>(
          name, [&target, meanings](const std::string& word) { target = meanings.at(word); },
          description)
      ->check(CLI::IsMember(meanings));
}

// The shell completes these as files.
template <typename Paths>
CLI::Option* AddPath(CLI::App& command, const char* name, Paths& paths,
                     const std::string& description) {
  return command.add_option(name, paths, description)->type_name("PATH")->allow_extra_args(false);
}

void SuggestTargets(CLI::Option& option) {
  Suggest(option, "TARGET",
          {"cpu", "cpu:x86-64-v3", "cpu:x86-64-v4", "cuda", "cuda:sm_80", "cuda:sm_90a",
           "cuda:sm_100a", "sim", "interpreter"});
}

// CLI11's own message quotes the range of a double.
std::string CheckPositive(const std::string& text) {
  return CLI::PositiveNumber(text).empty() ? "" : "expected a positive number, got " + text;
}

CLI::Option* AddTime(CLI::App& command, const char* name, double& seconds,
                     const char* description) {
  const std::map<std::string, double> units = {
      {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  return command.add_option(name, seconds, description)
      ->transform(CLI::AsNumberWithUnit(units))
      ->check(CheckPositive)
      ->option_text("TIME");
}

void AddAge(CLI::App& command, const char* name, double& seconds, const char* description) {
  AddTime(command, name, seconds, description)->option_text("AGE");
}

// The parser's callbacks outlive it, so none may capture `this`.
class Declarer {
 public:
  Declarer(CLI::App& app, Invocation& invocation, Command& chosen)
      : app_(app), invocation_(invocation), chosen_(chosen) {}

  void AddAll() {
    SetExamples(app_,
                {"kiln compile matmul.py", "kiln run matmul.py A=a.npy B=b.npy", "kiln run --help"},
                DescribeExitCodes());
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", absl::StrCat("kiln ", kVersion));
    app_.add_flag("--json", invocation_.json, "Print the outcome as one line of JSON");
    AddConnectionOptions();

    AddCompileCommands();
    AddShowCommand();
    AddTuneCommand();
    AddReadingCommands();
    AddCacheCommands();
    AddLockfileCommands();
    AddDaemonCommands();
    AddCommand("completion", "Print a shell's completion of kiln and kilnd", CompletionCommand,
               {"eval \"$(kiln completion bash)\"   # in ~/.bashrc",
                "eval \"$(kiln completion zsh)\"    # in ~/.zshrc, after compinit",
                "kiln completion fish | source    # in ~/.config/fish/config.fish"})
        .add_option("SHELL", invocation_.shell)
        ->check(CLI::IsMember({"bash", "fish", "zsh"}))
        ->required();
  }

 private:
  void AddConnectionOptions() {
    ConnectOptions& options = invocation_.connection;
    options.progress = TerminalProgress();
    app_.add_option("--address", options.address,
                    "HOST:PORT or unix:PATH, or several with commas; else your own daemon")
        ->envname("KILN_ADDRESS");
    app_.add_option("--token", options.token, "Others can read a command line: prefer KILN_TOKEN");
    AddPath(app_, "--server-ca", options.server_ca, "The CA to trust, as PEM (KILN_SERVER_CA)");
    AddPath(app_, "--client-cert", options.client_cert, "For mutual TLS (KILN_CLIENT_CERT)");
    AddPath(app_, "--client-key", options.client_key, "Its key (KILN_CLIENT_KEY)");
    app_.add_flag("--insecure", options.insecure,
                  "Allow plain text beyond loopback (KILN_INSECURE)");
  }

  CLI::App& AddCommand(const char* name, const char* description, Command command,
                       Examples examples) {
    return AddCommand(app_, name, description, command, examples);
  }

  CLI::App& AddCommand(CLI::App& parent, const char* name, const char* description, Command command,
                       Examples examples) {
    CLI::App& subcommand = *parent.add_subcommand(name, description);
    SetExamples(subcommand, examples);
    subcommand.callback([&chosen = chosen_, command] { chosen = command; });
    // So that --address and --json may follow it.
    subcommand.fallthrough();
    return subcommand;
  }

  CLI::App& AddSourceCommand(const char* name, const char* description, Command command,
                             Examples examples) {
    CLI::App& subcommand = AddCommand(name, description, command, examples);
    subcommand
        .add_option("-D,--define", invocation_.definitions,
                    "A constant for the script: N=128, DTYPE=float16, 'TILE=(4, 8)'")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);
    AddChoice<Dialect>(
        subcommand, "--dialect", invocation_.dialect,
        {{"classic", Dialect::kClassic}, {"current", Dialect::kCurrent}, {"fork", Dialect::kFork}},
        "Which TVMScript it is; by default, told from the text");
    return subcommand;
  }

  CLI::App& AddModuleCommand(const char* name, const char* description, Command command,
                             Examples examples) {
    CLI::App& subcommand = AddSourceCommand(name, description, command, examples);
    CompileOptions& options = invocation_.options;
    AddPath(subcommand, "FILE", invocation_.module, absl::StrCat(kSourceForms, "; or a handle"))
        ->required();
    SuggestTargets(*subcommand.add_option(
        "--target", options.target,
        "cpu (the default), cpu:NAME, cuda, cuda:sm_NN, sim or interpreter"));
    subcommand.add_option("--opt", options.opt, "2 (the default) schedules loops; 1 keeps them")
        ->check(CLI::IsMember({1, 2}));
    AddChoice<Check>(
        subcommand, "--check", options.check, ChecksByName(),
        "Which indices to check; by default, all on sim, else those that depend on data");
    subcommand.add_flag("--fast-math", options.fast_math, "Let float arithmetic be reassociated");
    return subcommand;
  }

  void AddCompileCommands() {
    CLI::App& compile = AddWeights(
        AddModuleCommand("compile", "Compile a module, and print its handle", CompileCommand,
                         {"kiln compile matmul.py",
                          "kiln compile matmul.py -D k=64 --target cpu:x86-64-v3 -o matmul.so"}));
    AddPath(compile, "-o,--output", invocation_.output, "Also write it as a shared library");

    CLI::App& run = AddLaunchCommand(
        "run", "Run a kernel or a program on files", RunCommand,
        {"kiln run matmul.py A=a.npy B=b.npy -o c.npy",
         "kiln run matmul.py A=a.npy B=b.npy --target sim   # finds a GPU kernel's races",
         "kiln run matmul.py A=a.npy B=b.npy --mesh 2 --place 'A=S[0]'"});
    AddPath(run, "-o,--output", invocation_.output,
            "Save the results and written tensors as .safetensors, or one as .npy");

    AddLaunchCommand("bench", "Time kernels, making up inputs", BenchCommand,
                     {"kiln bench matmul.py m=256 n=256 k=256"})
        .add_option("--repeat", invocation_.repeat, "How many runs to time")
        ->check(CLI::Range(1, 1'000'000));
  }

  void AddReadingCommands() {
    CLI::App& diff = AddSourceCommand("diff", "Find where two modules first differ", DiffCommand,
                                      {"kiln diff matmul.py renamed.py"});
    AddPath(diff, "A", invocation_.module, kSourceForms)->required();
    AddPath(diff, "B", invocation_.other_module, "Likewise")->required();

    CLI::App& format =
        AddSourceCommand("fmt", "Print a module as a normal script", FormatCommand,
                         {"kiln fmt matmul.py", "kiln fmt matmul.py --to protobuf -o matmul.pb"});
    AddPath(format, "FILE", invocation_.module, kSourceForms)->required();
    AddPath(format, "-o,--output", invocation_.output,
            "Write it to this file; comments and macros are not kept");
    AddChoice<Form>(format, "--to", invocation_.form,
                    {{"script", Form::kScript}, {"protobuf", Form::kProtobuf}},
                    "Which form; by default, a script");

    AddCommand("ops", "List the operators and types, or describe one", OpsCommand,
               {"kiln ops", "kiln ops exp"})
        .add_option("NAME", invocation_.operator_name, "An operator, an alias or a type");
    AddModuleCommand("explain", "Say why each kernel would hit or miss", ExplainCommand,
                     {"kiln explain matmul.py --opt 1"});
  }

  void AddDaemonCommands() {
    AddCommand("doctor", "Check the connection, the daemon and all it needs", DoctorCommand,
               {"kiln doctor"});
    AddCommand("status", "Describe the daemon", StatusCommand, {"kiln status --json"});
    AddCommand("ui", "Open the daemon's dashboard in a browser", UiCommand,
               {"kiln ui", "kiln ui --no-browser"})
        .add_flag("--no-browser", invocation_.no_browser, "Only print the link");
    AddCommand("stop", "Stop the daemon", StopCommand, {"kiln stop"});
  }

  void AddShowCommand() {
    CLI::App& show = AddModuleCommand(
        "show", "Print a stage of compilation", ShowCommand,
        {"kiln show matmul.py --stage asm", "kiln show matmul.py --target cuda:sm_90a --stage cuda",
         "kiln show matmul.py --passes"});
    CLI::Option* stage =
        show.add_option("--stage", invocation_.stage,
                        "script (the default), ir (every field), plan (a program's steps), "
                        "sharded (how it runs on a mesh), tiles (each tile call's variant), "
                        "schedule (the loops that it chose), lowered, llvm, asm, cuda or ptx");
    Suggest(*stage, "STAGE",
            {"script", "ir", "plan", "sharded", "tiles", "schedule", "lowered", "llvm", "asm",
             "cuda", "ptx"});
    show.add_option("--after", invocation_.after, "Stop after this pass")->type_name("PASS");
    show.add_flag_callback(
            "--passes", [&shown = invocation_.stage] { shown = "passes"; },
            "List each pass with its time and its effect, in place of the code")
        ->excludes(stage);
    show.add_option("--entry", invocation_.entry, "One kernel or program; else all");
    AddMesh(show, "For sharded and plan: a mesh such as 4 or 2x2; else the program's own");
    AddPlacements(show, "How a tensor lies on the mesh: 'A=S[0], R'; else as suits the function");
    show.add_option("--member", invocation_.member, "Whose plan on the mesh; by default, 0's");
  }

  void AddTuneCommand() {
    CLI::App& tune = AddModuleCommand(
        "tune", "Time each kernel's candidates, and keep the best", TuneCommand,
        {"kiln tune matmul.py m=64 n=256 k=256 --budget 1s", "kiln tune matmul.py --forget"});
    CLI::Option* arguments = tune.add_option("ARGUMENTS", invocation_.assignments,
                                             "n=3 for a symbolic size; A=a.npy for an example")
                                 ->type_name(kAssignment);
    tune.add_option("--entry", invocation_.entry, "One kernel or program; else all");
    CLI::Option* inputs =
        AddPath(tune, "--inputs", invocation_.inputs, "Examples by name, as .safetensors");
    CLI::Option* budget = AddTime(tune, "--budget", invocation_.budget_seconds,
                                  "For all kernels together, such as 30s (the default) or 5m");
    tune.add_flag("--forget", invocation_.forget, "Drop the tunings, throughout the cluster")
        ->excludes(arguments, inputs, budget);
  }

  CLI::Option* AddMesh(CLI::App& command, const char* description) {
    return command.add_option("--mesh", invocation_.mesh, description)->type_name("SHAPE");
  }

  CLI::Option* AddPlacements(CLI::App& command, const char* description) {
    return command.add_option("--place", invocation_.placements, description)
        ->type_name("NAME=PLACEMENT")
        ->allow_extra_args(false);
  }

  CLI::App& AddWeights(CLI::App& command) {
    AddPath(command, "--weights", invocation_.weights,
            "The tensors that the source cites by kiln.weight, as .safetensors");
    return command;
  }

  CLI::App& AddLaunchCommand(const char* name, const char* description, Command command,
                             Examples examples) {
    CLI::App& subcommand = AddWeights(AddModuleCommand(name, description, command, examples));
    subcommand.add_option("--gpu", invocation_.connection.gpu,
                          "Which of the daemon's GPUs, for the target cuda; by default, 0");
    subcommand
        .add_option("ARGUMENTS", invocation_.assignments,
                    "A=a.npy for a tensor; n=3 for a scalar or a symbolic size")
        ->type_name(kAssignment);
    subcommand.add_option("--entry", invocation_.entry, "Which kernel or program");
    AddPath(subcommand, "--inputs", invocation_.inputs, "Tensors by name, as .safetensors");
    AddTime(subcommand, "--timeout", invocation_.timeout_seconds,
            "The launch's deadline, in seconds or such as 500ms");
    CLI::Option* mesh = AddMesh(subcommand, "Run on a mesh of executors, such as 4 or 2x2");
    AddPlacements(subcommand, "How a tensor lies on the mesh: 'A=S[0], R'; else replicated")
        ->needs(mesh);
    subcommand
        .add_option("--mesh-addresses", invocation_.mesh_addresses,
                    "The daemons that share the members equally, with commas")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->needs(mesh);
    return subcommand;
  }

  CLI::App& AddEntryChoice(CLI::App& command) {
    EntryChoice& choice = invocation_.choice;
    command.add_option("ID", choice.ids, "Keys, handles or digests, or their first digits");
    command.add_option("--kind", choice.kind, "Only entries of this kind")
        ->check(CLI::IsMember({"kernel", "module", "function", "source", "weight", "tuning"}));
    AddAge(command, "--used-within", choice.used_within_seconds, "Such as 90s, 30m, 24h or 7d");
    AddAge(command, "--unused-for", choice.unused_for_seconds, "Likewise");
    command.add_flag("--stale", choice.stale, "Only kernels that another toolchain compiled");
    command.add_flag("--cluster,!--no-cluster", choice.cluster,
                     "Take in the cluster's entries; by default, only when evicting by id");
    return command;
  }

  void AddCacheCommands() {
    CLI::App& cache = *app_.add_subcommand("cache", "Look into the cache, and move its entries");
    cache.require_subcommand(1)->fallthrough();
    SetExamples(cache, {"kiln cache stats", "kiln cache ls --help"});
    AddEntryChoice(AddCommand(cache, "ls", "List entries, the last used first", CacheListCommand,
                              {"kiln cache ls --kind kernel --used-within 24h"}))
        .add_option("--limit", invocation_.limit, "At most this many");
    AddCommand(cache, "stats", "Count each tier's entries, hits and misses", CacheStatsCommand,
               {"kiln cache stats"});
    AddCommand(cache, "show", "Describe one entry, with its script", CacheShowCommand,
               {"kiln cache show \"$(kiln compile matmul.py | head -n 1)\""})
        .add_option("ID", invocation_.module, "Or its first digits")
        ->required();
    AddEntryChoice(AddCommand(cache, "evict", "Remove entries", CacheEvictCommand,
                              {"kiln cache evict --unused-for 30d", "kiln cache evict --stale"}))
        .add_flag("--all", invocation_.choice.all, "Every entry");
    AddEntryChoice(AddCommand(cache, "verify", "Find and remove damage", CacheVerifyCommand,
                              {"kiln cache verify"}));
    CLI::App& pack = AddCommand(cache, "export", "Write entries to a bundle", CacheExportCommand,
                                {"kiln cache export kernels.bundle --used-within 7d"});
    AddPath(pack, "BUNDLE,-o,--output", invocation_.output, "The file to write")->required();
    AddEntryChoice(pack);
    CLI::App& unpack = AddCommand(cache, "import", "Store the entries of a bundle that you trust",
                                  CacheImportCommand, {"kiln cache import kernels.bundle"});
    AddPath(unpack, "BUNDLE", invocation_.module, "From `cache export` or `warm`")->required();
  }

  void AddLockfileCommands() {
    CLI::App& record = AddCommand(
        "record", "Add the modules that a command uses to a lockfile", RecordCommand,
        {"kiln record kiln.lock -- python serve.py", "kiln record kiln.lock --used-within 24h"});
    record.usage("kiln record LOCKFILE -- COMMAND...\nkiln record LOCKFILE --used-within AGE");
    AddPath(record, "LOCKFILE", invocation_.module, "Such as kiln.lock")->required();
    AddAge(record, "--used-within", invocation_.choice.used_within_seconds,
           "Take the modules that the daemon served in this time, such as 24h");

    CLI::App& warm = AddCommand("warm", "Compile a lockfile's modules", WarmCommand,
                                {"kiln warm kiln.lock --target cpu:x86-64-v3 -o kernels.bundle"});
    AddPath(warm, "LOCKFILE", invocation_.module, "From `record`")->required();
    SuggestTargets(
        *warm.add_option("--target", invocation_.targets, "One more, beside each module's own")
             ->allow_extra_args(false));
    AddPath(warm, "-o,--output", invocation_.output, "Export them to this bundle");
  }

  CLI::App& app_;
  Invocation& invocation_;
  Command& chosen_;
};

}  // namespace

void DeclareCommands(CLI::App& app, Invocation& invocation, Command& chosen) {
  Declarer(app, invocation, chosen).AddAll();
}

}  // namespace kiln::client
