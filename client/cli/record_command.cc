// `kiln record`.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/failures.h"
#include "client/cli/lockfile.h"
#include "client/cli/module_argument.h"
#include "client/cli/subprocess.h"
#include "client/cli/words.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/files.h"
#include "kiln/v1/cache.pb.h"

namespace kiln::client {
namespace {

struct Usage {
  // Each handle, with the address of a daemon that had it.
  std::map<std::string, std::string> handles;
  int exit_code = 0;
};

absl::StatusOr<std::vector<LockedModule>> LoadExisting(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status()) || (text.ok() && text->empty())) {
    return std::vector<LockedModule>();
  }
  KILN_RETURN_IF_ERROR(text.status());
  return ParseLockfile(*text, path);
}

// So that the command's clients connect as the flags say.
void SetVariables(const ConnectOptions& options) {
  const auto set = [](const char* name, const std::string& value) {
    if (!value.empty()) setenv(name, value.c_str(), 1);
  };
  // The command may change its directory.
  const auto set_path = [&](const char* name, const std::string& path) {
    if (!path.empty()) set(name, std::filesystem::absolute(path));
  };
  set("KILN_ADDRESS", options.address);
  set("KILN_TOKEN", options.token);
  set_path("KILN_SERVER_CA", options.server_ca);
  set_path("KILN_CLIENT_CERT", options.client_cert);
  set_path("KILN_CLIENT_KEY", options.client_key);
  if (options.insecure) set("KILN_INSECURE", *options.insecure ? "1" : "0");
}

absl::StatusOr<Usage> UsedByCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const TemporaryFolder folder, MakeTemporaryFolder());
  const std::string journal = std::filesystem::absolute(*folder / "handles");
  KILN_RETURN_IF_ERROR(SaveFile(journal, {}));
  SetVariables(invocation.connection);
  setenv("KILN_RECORD", journal.c_str(), 1);

  Usage usage;
  KILN_ASSIGN_OR_RETURN(usage.exit_code, RunToEnd(invocation.command));
  KILN_ASSIGN_OR_RETURN(const std::string lines, ReadFile(journal));
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    usage.handles.insert(
        std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(' ', 1))));
  }
  return usage;
}

absl::StatusOr<Usage> UsedLately(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Client client, ConnectToOne(invocation.connection));
  v1::Selection selection;
  selection.set_kind("module");
  selection.set_used_within_seconds(invocation.choice.used_within_seconds);
  KILN_ASSIGN_OR_RETURN(const v1::ListResponse list, client.cache().List(selection, /*limit=*/0));
  Usage usage;
  for (const v1::Entry& entry : list.entries()) usage.handles[entry.id()] = client.route().address;
  return usage;
}

// Asks the daemon that had a handle; or, if that has gone, whichever the command line names.
class RecipeFinder {
 public:
  explicit RecipeFinder(const ConnectOptions& options) : options_(options) {}

  absl::StatusOr<Recipe> Find(const std::string& handle, const std::string& address) {
    absl::StatusOr<Recipe> recipe = Ask(handle, address);
    return absl::IsUnavailable(recipe.status()) ? Ask(handle, options_.address) : recipe;
  }

 private:
  absl::StatusOr<Recipe> Ask(const std::string& handle, const std::string& address) {
    if (!clients_.contains(address)) {
      ConnectOptions options = options_;
      options.address = address;
      clients_.emplace(address, Client::Connect(options));
    }
    KILN_ASSIGN_OR_RETURN(const Client client, clients_.at(address));
    return HeedingRetryHints([&] { return client.RecipeOf(handle); });
  }

  const ConnectOptions& options_;
  std::map<std::string, absl::StatusOr<Client>> clients_;
};

}  // namespace

absl::StatusOr<Report> RecordCommand(const Invocation& invocation) {
  const std::string& path = invocation.module;
  const bool from_cache = invocation.choice.used_within_seconds != 0;
  if (invocation.command.empty() != from_cache) {
    return absl::InvalidArgumentError("give either `-- COMMAND...` or --used-within");
  }
  // A long run must not end in finding that its record cannot be kept.
  KILN_RETURN_IF_ERROR(LoadExisting(path).status());
  const std::filesystem::path parent = std::filesystem::path(path).parent_path() / ".";
  const int directory = open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0 || access(parent.c_str(), W_OK) != 0) return absl::ErrnoToStatus(errno, path);
  const absl::Cleanup close_directory = [directory] { close(directory); };

  KILN_ASSIGN_OR_RETURN(const Usage usage,
                        from_cache ? UsedLately(invocation) : UsedByCommand(invocation));
  std::vector<LockedModule> used;
  absl::Status first_failure;
  RecipeFinder finder(invocation.connection);
  for (const auto& [handle, address] : usage.handles) {
    absl::StatusOr<Recipe> recipe = finder.Find(handle, address);
    first_failure.Update(recipe.status());
    if (recipe.ok()) used.push_back({handle, *std::move(recipe)});
  }

  // Other recordings may be ending too.
  flock(directory, LOCK_EX);
  KILN_ASSIGN_OR_RETURN(std::vector<LockedModule> modules, LoadExisting(path));
  const size_t before = Normalize(modules).size();
  modules.insert(modules.end(), used.begin(), used.end());
  modules = Normalize(std::move(modules));
  KILN_RETURN_IF_ERROR(SaveFile(path, {PrintLockfile(modules)}));
  if (!first_failure.ok()) {
    return WithContext(first_failure,
                       absl::StrCat("could not record ", usage.handles.size() - used.size(), " of ",
                                    Count(usage.handles.size(), "module")));
  }

  const size_t added = modules.size() - before;
  const std::string summary = absl::StrCat("recorded ", Count(used.size(), "module"), ", ", added,
                                           " new; ", path, " holds ", modules.size(), "\n");
  // Then stdout is the command's.
  if (!from_cache && !invocation.json) std::cerr << "kiln: " << summary;
  return Report{.text = from_cache ? summary : "",
                .json = Json::Object({{"lockfile", path},
                                      {"recorded", used.size()},
                                      {"added", added},
                                      {"modules", modules.size()},
                                      {"exit_code", usage.exit_code}}),
                .exit_code = usage.exit_code};
}

}  // namespace kiln::client
