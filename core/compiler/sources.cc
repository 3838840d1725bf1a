// The entry points that read, write, compare and count, and compile nothing.
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/analysis/work.h"
#include "core/compiler.h"
#include "core/formats/canonical.h"
#include "core/formats/compare.h"
#include "core/formats/printer.h"
#include "core/formats/protobuf/wire.h"
#include "core/formats/sketch.h"
#include "core/formats/source.h"
#include "core/ir/entry.h"
#include "core/ir/error_codes.h"
#include "core/runtime/signature.h"
#include "core/signature.h"

namespace kiln {
namespace {

using Diagnostics = google::protobuf::RepeatedPtrField<v1::Diagnostic>;

std::string_view ContentOf(const v1::Source& source) {
  return source.has_text() ? source.text() : source.data();
}

std::optional<Dialect> DialectOf(const v1::Source& source) {
  if (source.dialect() == v1::DIALECT_CLASSIC) return Dialect::kClassic;
  if (source.dialect() == v1::DIALECT_CURRENT) return Dialect::kCurrent;
  if (source.dialect() == v1::DIALECT_FORK) return Dialect::kFork;
  return std::nullopt;
}

void Append(const Diagnostic& found, Diagnostics& diagnostics) {
  v1::Diagnostic& diagnostic = *diagnostics.Add();
  diagnostic.set_line(found.line);
  diagnostic.set_column(found.column);
  diagnostic.set_code(Info(found.code).name);
  diagnostic.set_message(found.message);
  diagnostic.set_source_line(found.source_line);
}

// Null if it adds to `diagnostics`.
Module Read(Store& store, const v1::Source& source, Diagnostics& diagnostics) {
  const ReadResult read =
      ReadSource(store, ContentOf(source),
                 {.dialect = DialectOf(source),
                  .constants = {source.constants().begin(), source.constants().end()}});
  for (const Diagnostic& found : read.diagnostics) Append(found, diagnostics);
  return read.module;
}

void Describe(const Difference::Side& side, v1::Difference::Side& out) {
  out.set_text(side.text);
  out.set_line(side.line);
}

v1::Comparison Compare(Node a, Node b) {
  v1::Comparison comparison;
  if (const std::optional<Difference> found = FindDifference(a, b)) {
    v1::Difference& difference = *comparison.mutable_difference();
    difference.set_path(found->path);
    Describe(found->a, *difference.mutable_a());
    Describe(found->b, *difference.mutable_b());
  }
  return comparison;
}

// In a canonical function, a node has its number for a line.
void RestoreLine(const v1::NameTable& names, v1::Difference::Side& side) {
  side.set_line(runtime::LineOf(names, side.line()));
}

// Of each public function, by its name.
std::map<std::string_view, std::vector<std::string_view>> ParameterNames(Module module) {
  std::map<std::string_view, std::vector<std::string_view>> names;
  for (const Function function : module.functions()) {
    if (function.is_private()) continue;
    for (const Node parameter : function.parameters()) {
      names[function.name()].push_back(NameOf(parameter));
    }
  }
  return names;
}

using Writer = std::string (*)(Node module);

absl::StatusOr<Writer> WriterOf(std::string_view form) {
  if (form.empty() || form == "script") return &PrintScript;
  if (form == "protobuf") return +[](Node module) { return WriteWire(module); };
  return absl::InvalidArgumentError(
      absl::StrCat("the form must be script or protobuf, not '", form, "'"));
}

}  // namespace

v1::CanonicalModule DigestSource(const v1::Source& source) {
  Store store;
  v1::CanonicalModule mistakes;
  const Module module = Read(store, source, *mistakes.mutable_diagnostics());
  return module ? Canonicalize(module) : mistakes;
}

absl::StatusOr<v1::Formatted> FormatSource(const v1::Source& source, std::string_view form) {
  KILN_ASSIGN_OR_RETURN(const Writer write, WriterOf(form));
  Store store;
  v1::Formatted formatted;
  if (const Module module = Read(store, source, *formatted.mutable_diagnostics())) {
    formatted.set_data(write(module));
  }
  return formatted;
}

absl::StatusOr<v1::Formatted> FormatFunctions(
    const google::protobuf::RepeatedPtrField<v1::CanonicalFunction>& functions,
    std::string_view form) {
  KILN_ASSIGN_OR_RETURN(const Writer write, WriterOf(form));
  Store store;
  KILN_ASSIGN_OR_RETURN(const Module module, LoadCanonicalModule(store, functions));
  v1::Formatted formatted;
  formatted.set_data(write(module));
  Store rereading;
  const Module reread = ReadSource(rereading, formatted.data(), {}).module;
  formatted.set_renames_parameters(!reread || ParameterNames(reread) != ParameterNames(module));
  return formatted;
}

v1::Comparison CompareSources(const v1::Source& a, const v1::Source& b) {
  // Each has a store of its own, since the limit on nodes is for one source.
  Store a_store, b_store;
  v1::Comparison comparison;
  const Module first = Read(a_store, a, *comparison.mutable_a_diagnostics());
  const Module second = Read(b_store, b, *comparison.mutable_b_diagnostics());
  return first && second ? Compare(first, second) : comparison;
}

absl::StatusOr<v1::Comparison> CompareFunctions(const v1::CanonicalFunction& a,
                                                const v1::CanonicalFunction& b) {
  Store a_store, b_store;
  KILN_ASSIGN_OR_RETURN(const Function first, LoadCanonical(a_store, a.ir(), &a.names()));
  KILN_ASSIGN_OR_RETURN(const Function second, LoadCanonical(b_store, b.ir(), &b.names()));
  v1::Comparison comparison = Compare(first, second);
  if (comparison.has_difference()) {
    RestoreLine(a.names(), *comparison.mutable_difference()->mutable_a());
    RestoreLine(b.names(), *comparison.mutable_difference()->mutable_b());
  }
  return comparison;
}

absl::StatusOr<std::vector<uint32_t>> SketchFunction(std::string_view canonical_ir) {
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function function, LoadCanonical(store, canonical_ir));
  return Sketch(function);
}

absl::StatusOr<std::vector<RunWork>> CountWork(std::string_view canonical_ir,
                                               const std::vector<SlotValues>& runs) {
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function function, LoadCanonical(store, canonical_ir));
  const Function entry = AsEntry(function);
  const NodeMap<uint32_t> slots = SlotsOf(entry);
  std::vector<RunWork> counted;
  for (const SlotValues& values : runs) {
    NodeMap<int64_t> sizes;
    for (const auto& [name, slot] : slots) {
      if (!name.Is<Var>() || !IsInteger(name.type())) continue;
      if (const auto value = values.find(slot); value != values.end()) sizes[name] = value->second;
    }
    const Work work = WorkOf(entry, sizes);
    counted.push_back({work.operations, work.bytes});
  }
  return counted;
}

v1::CanonicalModule QuoteRefusals(const v1::Source& source, const Diagnostics& refusals) {
  v1::CanonicalModule quoted;
  for (const v1::Diagnostic& refusal : refusals) {
    Append(
        DiagnoseLine(ContentOf(source), refusal.line(), ErrorCode::kUnsupported, refusal.message()),
        *quoted.mutable_diagnostics());
  }
  return quoted;
}

}  // namespace kiln
