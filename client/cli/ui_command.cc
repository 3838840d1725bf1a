// `kiln ui`.
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/ticket.h"
#include "client/cli/commands.h"
#include "client/cpp/client.h"
#include "kiln/v1/dashboard.pb.h"

namespace kiln::client {
namespace {

constexpr std::string_view kPagePrefix = "kiln-ui-", kPageSuffix = ".html";

std::string Variable(const char* name, const char* fallback) {
  const std::string_view value = absl::NullSafeStringView(std::getenv(name));
  return std::string(value.empty() ? fallback : value);
}

// The daemon chose it, and it goes to another program and into a page.
bool IsPlainLink(std::string_view link) {
  return (link.starts_with("http://") || link.starts_with("https://")) &&
         std::ranges::all_of(link, [](char c) {
           return absl::ascii_isalnum(c) ||
                  std::string_view(".-_:/[]#=").find(c) != std::string::npos;
         });
}

// Only the browser knows when it has read its page, so each run removes those that have expired.
void RemoveOldPages(const std::filesystem::path& folder) {
  const auto expiry = std::filesystem::file_time_type::clock::now() - kTicketLife;
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = file.path().filename();
    if (name.starts_with(kPagePrefix) && name.ends_with(kPageSuffix) &&
        file.last_write_time(ignored) < expiry) {
      unlink(file.path().c_str());
    }
  }
}

// Other users can read a browser's command line, so a link with a ticket reaches it in a file.
absl::StatusOr<std::string> WriteForwardingPage(std::string_view link) {
  const std::string folder = Variable("XDG_RUNTIME_DIR", "/tmp");
  RemoveOldPages(folder);
  std::string path = absl::StrCat(folder, "/", kPagePrefix, "XXXXXX", kPageSuffix);
  const int file = mkostemps(path.data(), kPageSuffix.size(), O_CLOEXEC);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot write " + path);
  const std::string page =
      absl::StrCat("<!doctype html><meta http-equiv=\"refresh\" content=\"0; url=", link, "\">\n");
  const bool written = write(file, page.data(), page.size()) == std::ssize(page);
  if (close(file) != 0 || !written) return absl::ErrnoToStatus(errno, "cannot write " + path);
  return path;
}

// Does not wait, since some browsers run until their window closes.
absl::Status StartBrowser(const v1::OpenDashboardResponse& dashboard, const std::string& link) {
  std::string browser = Variable("BROWSER", "xdg-open"), page = link;
  if (!dashboard.ticket().empty()) {
    KILN_ASSIGN_OR_RETURN(page, WriteForwardingPage(link));
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  // Or whoever reads this command's output would wait for the browser too.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  }
  char* const arguments[] = {browser.data(), page.data(), nullptr};
  const int error = posix_spawnp(nullptr, arguments[0], &files, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0 && page != link) unlink(page.c_str());
  return absl::ErrnoToStatus(error, "cannot run " + browser);
}

}  // namespace

absl::StatusOr<Report> UiCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Client client, Client::Connect(invocation.connection));
  KILN_ASSIGN_OR_RETURN(const v1::OpenDashboardResponse dashboard, client.OpenDashboard());
  const std::string link = absl::StrCat(
      dashboard.url(), dashboard.ticket().empty() ? "" : "#ticket=", dashboard.ticket());
  if (!IsPlainLink(link)) return absl::InternalError("the daemon gave a malformed URL");
  if (!invocation.no_browser) {
    if (const absl::Status status = StartBrowser(dashboard, link); !status.ok()) {
      std::cerr << "kiln: " << status.message() << "; open the link yourself\n";
    }
  }
  return Report{link + "\n", Json::Object({{"url", link}})};
}

}  // namespace kiln::client
