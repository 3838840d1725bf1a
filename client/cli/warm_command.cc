// `kiln warm`.
#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "client/cli/bundle.h"
#include "client/cli/commands.h"
#include "client/cli/failures.h"
#include "client/cli/lockfile.h"
#include "client/cli/progress_bar.h"
#include "client/cli/words.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/files.h"
#include "kiln/v1/cache.pb.h"

namespace kiln::client {
namespace {

constexpr size_t kCallsAtOnce = 32;
constexpr std::chrono::milliseconds kBarDelay{500};
constexpr std::chrono::milliseconds kBarInterval{100};

// One module for one target.
struct Job {
  const LockedModule* locked;
  std::string target;
  // Absent if it was never started.
  std::optional<absl::StatusOr<Module>> outcome;
};

// In Kiln's spelling or in TVM's.
bool IsCuda(std::string_view target) {
  return absl::StrContains(target, "cuda") || target.starts_with("nvidia/");
}

// A GPU's module may not compile for a CPU. And named architectures stand in for the daemon's own,
// so that a machine with no GPU can warm.
std::set<std::string> TargetsOf(const std::string& recorded, const std::vector<std::string>& more) {
  std::set<std::string> targets(more.begin(), more.end());
  if (IsCuda(recorded) || recorded == "sim") std::erase_if(targets, std::not_fn(IsCuda));
  if (recorded != "cuda" || targets.empty()) targets.insert(recorded);
  return targets;
}

absl::StatusOr<Module> Compile(const Client& client, const Job& job) {
  const Recipe& recipe = job.locked->recipe;
  CompileOptions options = recipe.options;
  options.target = job.target;
  const Source source = {.data = recipe.source(), .name = "script"};
  KILN_ASSIGN_OR_RETURN(Module compiled,
                        HeedingRetryHints([&] { return client.Warm(source, options); }));
  if (compiled.digest() == recipe.digest) return compiled;
  return absl::InvalidArgumentError(absl::StrCat("its script has the digest ", compiled.digest(),
                                                 ", not the recorded one; record it again"));
}

// Starts no job after one has failed.
void CompileAll(const Client& client, std::vector<Job>& jobs, bool show_bar) {
  std::atomic<size_t> next = 0, done = 0;
  const auto work = [&] {
    for (size_t i = 0; (i = next++) < jobs.size(); ++done) {
      if (!jobs[i].outcome.emplace(Compile(client, jobs[i])).ok()) next = jobs.size();
    }
  };
  std::vector<std::future<void>> callers(std::min(jobs.size(), kCallsAtOnce));
  for (std::future<void>& caller : callers) caller = std::async(std::launch::async, work);
  if (!show_bar) return;
  auto due = std::chrono::steady_clock::now() + kBarDelay;
  bool drawn = false;
  for (const std::future<void>& caller : callers) {
    for (; caller.wait_until(due) != std::future_status::ready; due += kBarInterval) {
      DrawBar("compiling", done, jobs.size(), "modules");
      drawn = true;
    }
  }
  if (drawn) EraseBar();
}

// Counts each key once, under its resolved target.
Report Summarize(const std::vector<Module>& modules, size_t recorded) {
  struct Keys {
    std::set<std::string> all, compiled;
  };
  std::map<std::string, Keys> targets;
  for (const Module& one : modules) {
    Keys& keys = targets[one.target()];
    for (const Kernel& kernel : one.kernels()) {
      keys.all.insert(kernel.key());
      if (kernel.origin() == "compiled") keys.compiled.insert(kernel.key());
    }
  }
  std::string text = absl::StrCat("warmed ", Count(recorded, "module"), "\n");
  std::vector<Json> rows;
  for (const auto& [target, keys] : targets) {
    absl::StrAppendFormat(&text, "  %-20s %s: %d compiled, %d cached\n", target,
                          Count(keys.all.size(), "kernel"), keys.compiled.size(),
                          keys.all.size() - keys.compiled.size());
    rows.push_back(Json::Object(
        {{"target", target}, {"kernels", keys.all.size()}, {"compiled", keys.compiled.size()}}));
  }
  return {text, Json::List(rows)};
}

}  // namespace

absl::StatusOr<Report> WarmCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const std::string file, ReadFile(invocation.module));
  KILN_ASSIGN_OR_RETURN(const auto recorded, ParseLockfile(file, invocation.module));
  std::vector<Job> jobs;
  for (const LockedModule& locked : recorded) {
    for (const std::string& target : TargetsOf(locked.recipe.options.target, invocation.targets)) {
      jobs.push_back({&locked, target});
    }
  }

  ConnectOptions connection = invocation.connection;
  const bool show_bar = std::exchange(connection.progress, nullptr) != nullptr;
  // One daemon must hold all that it is to export.
  connection.fail_over = invocation.output.empty();
  KILN_ASSIGN_OR_RETURN(const Client client, Client::Connect(connection));
  CompileAll(client, jobs, show_bar);

  std::vector<Module> modules;
  v1::Selection selection;
  for (const auto& [locked, target, outcome] : jobs) {
    // Jobs start in order, so a failure comes before any that was left out.
    if (!outcome->ok()) {
      return WithContext(outcome->status(), absl::StrCat(invocation.module, ":", locked->line,
                                                         ": the module, for ", target));
    }
    selection.add_ids(modules.emplace_back(**outcome).handle());
  }
  const Report targets = Summarize(modules, recorded.size());
  std::string text = targets.text;
  Json::Members members = {{"modules", recorded.size()}, {"targets", targets.json}};
  if (!invocation.output.empty()) {
    // An empty selection would mean the whole cache.
    if (jobs.empty()) {
      return absl::InvalidArgumentError(invocation.module + " has no module to export");
    }
    KILN_ASSIGN_OR_RETURN(const Report bundle, HeedingRetryHints([&] {
                            return ExportBundle(client.cache(), selection, invocation.output);
                          }));
    text += bundle.text;
    members.emplace_back("bundle", bundle.json);
  }
  return Report{text, Json::Object(members)};
}

}  // namespace kiln::client
