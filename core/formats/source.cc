#include "core/formats/source.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/formats/common/diagnostics.h"
#include "core/formats/graph/weights.h"
#include "core/formats/json/reader.h"
#include "core/formats/normal/normal_form.h"
#include "core/formats/protobuf/draft.h"
#include "core/formats/protobuf/wire.h"
#include "core/formats/script/reader.h"
#include "core/ir/error_codes.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"

namespace kiln {
namespace {

// Locations and protobuf count in 32 bits. The daemon has a lower limit of its own.
constexpr size_t kMaxSourceBytes = INT32_MAX;

// With the function that it is in, if any.
using Finding = std::pair<Violation, Function>;

// Of a verified function: whether a launch could call it.
std::optional<Violation> CheckEntry(Function function) {
  if (function.name().empty()) {
    return Violation{function.origin(), ErrorCode::kMalformed, "a function has no name"};
  }
  const auto is_vector = [](Node node) { return !node.Is<Buffer>() && node.type().is_vector(); };
  if (function.is_private() ||
      (!is_vector(function) && std::ranges::none_of(function.parameters(), is_vector))) {
    return std::nullopt;
  }
  return Violation{function.origin(), ErrorCode::kBadEntry,
                   absl::StrCat("'", function.name(),
                                "' is public, so it cannot take or return a vector: use a buffer, "
                                "or make it private")};
}

// The verifier finds a callee's mistake in each of its callers too.
Finding Blame(Violation violation, Function function) {
  std::vector<Function> innermost_first = Collect<Function>(function);
  std::ranges::sort(innermost_first, {}, &Node::id);
  innermost_first.pop_back();
  for (const Function callee : innermost_first) {
    if (const std::optional<Violation> own = Verify(callee, Provenance::kInput))
      return {*own, callee};
  }
  return {std::move(violation), function};
}

// What every form must satisfy once it is read. The verifier stops at its first violation, so after
// one it is asked about each function.
std::vector<Finding> CheckModule(Module module) {
  const std::optional<Violation> first = Verify(module, Provenance::kInput);
  const bool has_large_programs =
      first && first->code == ErrorCode::kLimit && module.Contains(Kind::kKernelCall);
  if (module.tree_size() > kMaxNodes || has_large_programs) return {{*first, {}}};
  std::vector<Finding> findings;
  for (const Node function : module.functions()) {
    if (!function.Is<Function>() || findings.size() == kMaxDiagnostics) break;
    std::optional<Violation> own = first ? Verify(function, Provenance::kInput) : std::nullopt;
    if (!own) own = CheckEntry(function);
    if (!own) continue;
    Finding finding = Blame(*std::move(own), function);
    if (std::ranges::count(findings, finding.second, &Finding::second) == 0) {
      findings.push_back(std::move(finding));
    }
  }
  if (first && findings.empty()) findings.emplace_back(*first, Function());
  return findings;
}

using Normalized = std::variant<Module, Violation>;

// Of a module in which CheckModule finds nothing.
Normalized Normalize(Module module) {
  const std::span<const Node> functions = module.functions();
  if (functions.empty()) {
    return Violation{0, ErrorCode::kNoEntry,
                     "the source has no @T.prim_func function, and no public @R.function"};
  }
  if (std::ranges::all_of(functions, [](Function function) { return function.is_private(); })) {
    return Violation{functions[0].origin(), ErrorCode::kNoEntry,
                     "the source has no public function: each is private, or has no global_symbol"};
  }
  const absl::StatusOr<Module> normal = ToNormalForm(module);
  if (normal.ok()) return *normal;
  return Violation{0, ErrorCode::kLimit, std::string(normal.status().message())};
}

ReadResult FromScript(Store& store, std::string_view text, const ReadOptions& options) {
  Reporter reporter(text);
  const auto report = [&](const Violation& violation) {
    reporter.Report({.line = violation.origin}, violation.code, violation.message);
  };
  if (const Module module = script::ReadModule(store, text, options, reporter)) {
    for (const auto& [violation, function] : CheckModule(module)) report(violation);
    if (reporter.empty()) {
      const Normalized normal = Normalize(module);
      if (std::holds_alternative<Module>(normal)) return {.module = std::get<Module>(normal)};
      report(std::get<Violation>(normal));
    }
  }
  return {.diagnostics = std::move(reporter).Take()};
}

enum class Encoding : uint8_t { kDraft, kWire, kJson };

// A draft's lines are those of the program that built it. The other forms have none.
ReadResult FromNodes(const std::variant<Node, Violation>& read, Encoding encoding) {
  ReadResult refusal;
  const auto report = [&](const Violation& violation, Function function = {}) {
    const std::string where = function ? absl::StrCat("in function '", function.name(), "': ") : "";
    refusal.diagnostics.push_back(Diagnose(violation.code, where + violation.message));
    if (encoding == Encoding::kDraft) refusal.diagnostics.back().line = violation.origin;
  };
  if (std::holds_alternative<Violation>(read)) {
    report(std::get<Violation>(read));
    return refusal;
  }
  const Node root = std::get<Node>(read);
  const Module module =
      root.Is<Module>() ? Module(root) : Module::Make(root.store(), {.functions = {root}});
  for (const auto& [violation, function] : CheckModule(module)) report(violation, function);
  // The reader of JSON has computed the hashes itself.
  if (refusal.diagnostics.empty() && encoding != Encoding::kJson) {
    if (const std::optional<Violation> violation = CheckHashes(module)) report(*violation);
  }
  if (refusal.diagnostics.empty()) {
    const Normalized normal = Normalize(module);
    if (std::holds_alternative<Module>(normal)) return {.module = std::get<Module>(normal)};
    report(std::get<Violation>(normal));
  }
  return refusal;
}

ReadResult FromWire(const absl::StatusOr<Node>& root) {
  if (root.ok()) return FromNodes(*root, Encoding::kWire);
  return {.diagnostics = {Diagnose(CodeOf(root.status()), root.status().message())}};
}

}  // namespace

ReadResult ReadSource(Store& store, std::string_view source, const ReadOptions& options) {
  if (source.size() > kMaxSourceBytes) {
    return {.diagnostics = {Diagnose(ErrorCode::kLimit, "the source exceeds the limit of 2 GiB")}};
  }
  if (IsDraft(source)) return FromNodes(ReadDraft(store, source), Encoding::kDraft);
  if (IsWire(source)) return FromWire(ReadWire(store, source));
  const std::string_view text = absl::StripPrefix(source, "\uFEFF");
  if (absl::StripLeadingAsciiWhitespace(text).starts_with('{')) {
    return FromNodes(json::ReadModule(store, text), Encoding::kJson);
  }
  return FromScript(store, text, options);
}

Diagnostic DiagnoseLine(std::string_view source, uint32_t line, ErrorCode code,
                        std::string_view message) {
  // JSON has no lines, and those of the binary forms are of some other file.
  if (line == 0 || IsDraft(source) || IsWire(source)) {
    Diagnostic diagnostic = Diagnose(code, message);
    diagnostic.line = line;
    return diagnostic;
  }
  Reporter reporter(absl::StripPrefix(source, "\uFEFF"));
  reporter.Report({.line = line}, code, message);
  return std::move(reporter).Take()[0];
}

}  // namespace kiln
