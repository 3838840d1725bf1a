#include "server/daemon/requests/target.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace kiln::server {
namespace {

// TVM's attributes that say nothing about the code that Kiln should make.
constexpr std::string_view kIgnoredAttributes[] = {
    "device",
    "from_device",
    "host",
    "jit",
    "keys",
    "libs",
    "model",
    "num-cores",
    "opt-level",
    "tag",
    "target_device_type",
};
// Those that only repeat what follows from a GPU's architecture.
constexpr std::string_view kGpuAttributes[] = {
    "l2_cache_size_bytes",   "max_num_threads",     "max_shared_memory_per_block",
    "max_threads_per_block", "registers_per_block", "thread_warp_size",
};

// How TVM's tags start, after "nvidia/", and their architectures. The first that matches applies.
constexpr std::pair<std::string_view, std::string_view> kGpuTags[] = {
    {"nvidia-a100", "sm_80"},   {"nvidia-a30", "sm_80"},        {"nvidia-a", "sm_86"},
    {"rtx-a", "sm_86"},         {"geforce-rtx-30", "sm_86"},    {"jetson-agx-orin", "sm_87"},
    {"jetson-orin", "sm_87"},   {"geforce-rtx-40", "sm_89"},    {"nvidia-h100", "sm_90a"},
    {"nvidia-b100", "sm_100a"}, {"jetson-agx-thor", "sm_110a"}, {"geforce-rtx-50", "sm_120"},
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

// "llvm -mcpu=znver3", "cpu:znver3", "cuda:sm_80"
Spelling ReadWords(std::string_view text) {
  const std::vector<std::string_view> words =
      absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty());
  const std::vector<std::string> head = absl::StrSplit(words[0], absl::MaxSplits(':', 1));
  Spelling spelling{head[0]};
  if (head.size() > 1) spelling.attributes[head[0] == "cuda" ? "arch" : "mcpu"] = head[1];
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

absl::Status CheckIgnored(std::string_view attribute, std::string_view advice) {
  if (std::ranges::count(kIgnoredAttributes, attribute) > 0 || attribute.starts_with("feature.")) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the target's attribute '", attribute, "' is not supported; ", advice));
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
    } else {
      KILN_RETURN_IF_ERROR(CheckIgnored(name, "name a CPU with mcpu"));
    }
  }
  if (cpu.empty()) return absl::InvalidArgumentError("the target's CPU has an empty name");
  return cpu == "native" ? "cpu" : absl::StrCat("cpu:", cpu);
}

bool IsArchitecture(std::string_view name) {
  if (name.ends_with('a') || name.ends_with('f')) name.remove_suffix(1);
  return absl::ConsumePrefix(&name, "sm_") && (name.size() == 2 || name.size() == 3) &&
         name[0] != '0' && std::ranges::all_of(name, absl::ascii_isdigit);
}

absl::StatusOr<std::string> CudaTarget(const Spelling& spelling) {
  std::string architecture = "native";
  for (const auto& [name, value] : spelling.attributes) {
    if (name == "arch") {
      architecture = value;
    } else if (std::ranges::count(kGpuAttributes, name) == 0) {
      KILN_RETURN_IF_ERROR(CheckIgnored(name, "name an architecture with arch"));
    }
  }
  if (architecture == "native") return "cuda";
  if (IsArchitecture(architecture)) return absl::StrCat("cuda:", architecture);
  const bool is_number = !architecture.empty() && absl::ascii_isdigit(architecture[0]);
  return absl::InvalidArgumentError(
      absl::StrCat("'", architecture, "' is not a GPU architecture, such as sm_80 or sm_90a",
                   is_number ? "; a GPU is chosen when connecting, with gpu or --gpu" : ""));
}

}  // namespace

absl::StatusOr<std::string> NormalizeTarget(std::string_view spelling) {
  const std::string_view text = absl::StripAsciiWhitespace(spelling);
  if (text.empty()) return "cpu";
  KILN_ASSIGN_OR_RETURN(Spelling read, text[0] == '{' ? ReadJson(text) : ReadWords(text));
  if (read.kind == "cpu" || read.kind == "llvm") return CpuTarget(read);
  if (read.kind == "cuda") return CudaTarget(read);
  if ((read.kind == "interpreter" || read.kind == "sim") && read.attributes.empty()) {
    return read.kind;
  }
  for (const auto& [start, architecture] : kGpuTags) {
    if (!read.kind.starts_with(absl::StrCat("nvidia/", start))) continue;
    read.attributes.try_emplace("arch", architecture);
    return CudaTarget(read);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown target '", text,
                   "'; use cpu, cpu:NAME, cuda, cuda:ARCHITECTURE, sim or interpreter"));
}

bool IsGpuTarget(std::string_view target) { return target == "sim" || target.starts_with("cuda"); }

absl::StatusOr<v1::Options> NormalizeOptions(const v1::Options& options, std::string_view target) {
  if (!options.unknown_fields().empty()) {
    return absl::UnimplementedError(absl::StrCat("this daemon does not know option ",
                                                 options.unknown_fields().field(0).number(),
                                                 ", which is of a newer Kiln; upgrade it"));
  }
  if (options.opt() > 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt()));
  }
  if (!v1::BoundsCheck_IsValid(options.check())) {
    return absl::InvalidArgumentError("check must be data, all or none");
  }
  v1::Options normal;
  normal.set_opt(options.opt() == 0 ? 2 : options.opt());
  // NVRTC deletes some invalid accesses, which the simulator would then never see.
  const v1::BoundsCheck usual = target == "sim" ? v1::BOUNDS_CHECK_ALL : v1::BOUNDS_CHECK_DATA;
  normal.set_check(options.check() == v1::BOUNDS_CHECK_UNSPECIFIED ? usual : options.check());
  normal.set_fast_math(options.fast_math());
  return normal;
}

}  // namespace kiln::server
