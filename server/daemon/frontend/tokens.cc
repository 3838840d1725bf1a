#include "server/daemon/frontend/tokens.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/daemon/config/toml_file.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

using NamedRight = std::pair<std::string_view, Rights>;

constexpr NamedRight kRightNames[] = {
    {"compile", kCompile}, {"launch", kLaunch}, {"admin", kAdmin}};

constexpr std::string_view kOwnTenant = "default";

// What the settings say of one tenant.
struct Grant {
  std::string where;
  std::optional<std::vector<std::string>> tokens;
  std::optional<Rights> rights;
};

absl::Status Mistake(std::string_view where, const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(where, ": ", words...));
}

absl::StatusOr<Rights> ReadRights(const TomlSetting& setting) {
  Rights rights = 0;
  for (const std::string& name : setting.values) {
    const auto* found = std::ranges::find(kRightNames, name, &NamedRight::first);
    if (found == std::end(kRightNames)) {
      return Mistake(setting.where, "a right is compile, launch or admin, not '", name, "'");
    }
    rights |= found->second;
  }
  return rights;
}

absl::StatusOr<std::map<std::string, Grant>> ReadGrants(const std::filesystem::path& file) {
  KILN_ASSIGN_OR_RETURN(const std::vector<TomlSetting> settings, ReadToml(file));
  std::map<std::string, Grant> grants;
  for (const TomlSetting& setting : settings) {
    // Neither the key nor the value is quoted, since a misplaced one may be a token.
    if (setting.table.empty() || (setting.key != "token" && setting.key != "rights")) {
      return Mistake(setting.where, "each tenant has a [table], with the keys token and rights");
    }
    Grant& grant = grants[setting.table];
    grant.where = setting.where;
    if (setting.key == "token") {
      grant.tokens = setting.values;
    } else {
      KILN_ASSIGN_OR_RETURN(grant.rights, ReadRights(setting));
    }
  }
  return grants;
}

// Unlike the time of writing, this also moves when the file is replaced or made readable.
absl::Time VersionOf(const std::filesystem::path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return absl::TimeFromTimespec(status.st_ctim);
}

}  // namespace

std::vector<std::string_view> NamesOf(Rights rights) {
  std::vector<std::string_view> names;
  for (const auto& [name, right] : kRightNames) {
    if ((rights & right) != 0) names.push_back(name);
  }
  return names;
}

absl::Status Require(const Tenant& tenant, Rights rights, std::string_view what) {
  if ((tenant.rights & rights) != 0) return absl::OkStatus();
  const std::string names = absl::StrJoin(NamesOf(rights), " or ");
  return absl::PermissionDeniedError(absl::StrCat(what, " needs the right ", names,
                                                  ", which the token of ", tenant.name, " lacks"));
}

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Load(const AccessSettings& settings) {
  std::unique_ptr<Tokens> tokens(new Tokens(settings));
  KILN_RETURN_IF_ERROR(tokens->Read());
  return tokens;
}

absl::Status Tokens::Read() {
  std::vector<std::pair<std::string, Grant>> grants;
  if (!settings_.token.empty()) {
    grants.emplace_back(kOwnTenant, Grant{"--token", std::vector{settings_.token}, kEveryRight});
  }
  if (!settings_.tokens_file.empty()) {
    read_version_ = VersionOf(settings_.tokens_file);
    KILN_ASSIGN_OR_RETURN(const auto listed, ReadGrants(settings_.tokens_file));
    // More likely a file that is half written than a wish to admit nobody.
    if (listed.empty()) return Mistake(settings_.tokens_file.native(), "it has no tokens");
    grants.insert(grants.end(), listed.begin(), listed.end());
  }

  Tenants tenants;
  for (const auto& [name, grant] : grants) {
    if (!grant.tokens || !grant.rights) {
      return Mistake(grant.where, name, " needs both a token and rights");
    }
    for (const std::string& token : *grant.tokens) {
      if (token.empty() || !std::ranges::all_of(token, absl::ascii_isgraph)) {
        return Mistake(grant.where, "a token is printable ASCII, with no spaces");
      }
      const auto [known, is_new] = tenants.try_emplace(Hash({token}), Tenant{name, *grant.rights});
      if (!is_new)
        return Mistake(grant.where, name, " has the token of ", known->second.name,
                       known->second.name == kOwnTenant ? " (--token)" : "");
    }
  }
  const absl::MutexLock lock(mutex_);
  tenants_ = std::move(tenants);
  return absl::OkStatus();
}

void Tokens::Reload() {
  if (settings_.tokens_file.empty() || VersionOf(settings_.tokens_file) == read_version_) return;
  if (const absl::Status status = Read(); !status.ok()) {
    return spdlog::error("keeping the old tokens: {}", status.message());
  }
  spdlog::info("read {} again", settings_.tokens_file.native());
}

absl::StatusOr<Tenant> Tokens::Identify(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "the daemon needs a bearer token; set KILN_TOKEN, or send the header 'authorization: "
        "Bearer TOKEN'");
  }
  const std::string hash = Hash({absl::StripAsciiWhitespace(authorization.substr(kScheme.size()))});
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = tenants_.find(hash);
  if (found == tenants_.end()) return absl::UnauthenticatedError("the daemon knows no such token");
  return found->second;
}

}  // namespace kiln::server
