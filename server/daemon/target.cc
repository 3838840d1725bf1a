#include "server/daemon/target.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace kiln::server {
namespace {

// TVM's attributes that say nothing about the code that Kiln should make.
constexpr std::string_view kIgnoredAttributes[] = {
    "device", "host", "jit", "keys", "libs", "model", "num-cores", "opt-level", "tag",
};

struct Spelling {
  std::string kind;
  std::map<std::string, std::string> attributes;
};

// {"kind": "llvm", "mcpu": "znver3"}
absl::StatusOr<Spelling> ReadJson(std::string_view text) {
  rapidjson::Document json;
  if (json.Parse<rapidjson::kParseIterativeFlag>(text.data(), text.size()).HasParseError()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the target is not valid JSON: ", rapidjson::GetParseError_En(json.GetParseError())));
  }
  Spelling spelling;
  for (const auto& [name, value] : json.GetObject()) {
    spelling.attributes[name.GetString()] = value.IsString() ? value.GetString() : "";
  }
  const auto kind = spelling.attributes.extract("kind");
  if (!kind) return absl::InvalidArgumentError("the target has no \"kind\"");
  spelling.kind = kind.mapped();
  return spelling;
}

// "llvm -mcpu=znver3", "cpu:znver3"
Spelling ReadWords(std::string_view text) {
  const std::vector<std::string_view> words =
      absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty());
  const std::vector<std::string> head = absl::StrSplit(words[0], absl::MaxSplits(':', 1));
  Spelling spelling{head[0]};
  if (head.size() > 1) spelling.attributes["mcpu"] = head[1];
  for (size_t i = 1; i < words.size(); ++i) {
    std::pair<std::string, std::string> option = absl::StrSplit(words[i], absl::MaxSplits('=', 1));
    if (!absl::StrContains(words[i], '=') && i + 1 < words.size() && words[i + 1][0] != '-') {
      option.second = words[++i];
    }
    option.first.erase(0, option.first.find_first_not_of('-'));
    spelling.attributes[option.first] = option.second;
  }
  return spelling;
}

absl::StatusOr<std::string> CpuTarget(const Spelling& spelling) {
  std::string cpu = "native";
  for (const auto& [name, value] : spelling.attributes) {
    if (name == "mcpu") {
      cpu = value == "generic" ? "x86-64" : value;
    } else if (name == "mtriple") {
      if (value.starts_with("x86_64")) continue;
      return absl::UnimplementedError(
          absl::StrCat("the triple '", value, "' is not supported by this build, only x86_64"));
    } else if (std::ranges::count(kIgnoredAttributes, name) == 0 && !name.starts_with("feature.")) {
      return absl::InvalidArgumentError(absl::StrCat("the target's attribute '", name,
                                                     "' is not supported; name a CPU with mcpu"));
    }
  }
  if (cpu.empty()) return absl::InvalidArgumentError("the target's CPU has an empty name");
  return cpu == "native" ? "cpu" : absl::StrCat("cpu:", cpu);
}

}  // namespace

absl::StatusOr<std::string> NormalizeTarget(std::string_view spelling) {
  const std::string_view text = absl::StripAsciiWhitespace(spelling);
  if (text.empty()) return "cpu";
  KILN_ASSIGN_OR_RETURN(const Spelling read, text[0] == '{' ? ReadJson(text) : ReadWords(text));
  if (read.kind == "cpu" || read.kind == "llvm") return CpuTarget(read);
  if (read.kind == "interpreter" && read.attributes.empty()) return read.kind;
  constexpr std::string_view kChoices = "; use cpu, cpu:NAME or interpreter";
  if (read.kind == "cuda" || read.kind == "sim") {
    return absl::UnimplementedError(
        absl::StrCat("the target '", read.kind, "' is not supported by this build", kChoices));
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown target '", text, "'", kChoices));
}

std::string ResolveTarget(std::string_view target, std::string_view host_cpu) {
  return target == "cpu" ? absl::StrCat("cpu:", host_cpu) : std::string(target);
}

absl::StatusOr<v1::Options> NormalizeOptions(const v1::Options& options) {
  if (options.opt() > 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt()));
  }
  if (!v1::BoundsCheck_IsValid(options.check())) {
    return absl::InvalidArgumentError("check must be data, all or none");
  }
  v1::Options normal;
  normal.set_opt(options.opt() == 0 ? 2 : options.opt());
  normal.set_check(options.check() == v1::BOUNDS_CHECK_UNSPECIFIED ? v1::BOUNDS_CHECK_DATA
                                                                   : options.check());
  normal.set_fast_math(options.fast_math());
  return normal;
}

}  // namespace kiln::server
