// The entry points that take a source.
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/compiler.h"
#include "core/formats/canonical.h"
#include "core/formats/compare.h"
#include "core/formats/printer.h"
#include "core/formats/source.h"
#include "core/formats/wire.h"
#include "core/ir/error_codes.h"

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

}  // namespace

v1::CanonicalModule DigestSource(const v1::Source& source) {
  Store store;
  v1::CanonicalModule mistakes;
  const Module module = Read(store, source, *mistakes.mutable_diagnostics());
  return module ? Canonicalize(module) : mistakes;
}

absl::StatusOr<v1::Formatted> FormatSource(const v1::Source& source, std::string_view form) {
  const bool as_script = form.empty() || form == "script";
  if (!as_script && form != "protobuf") {
    return absl::InvalidArgumentError(
        absl::StrCat("the form must be script or protobuf, not '", form, "'"));
  }
  Store store;
  v1::Formatted formatted;
  if (const Module module = Read(store, source, *formatted.mutable_diagnostics())) {
    formatted.set_data(as_script ? PrintScript(module) : WriteWire(module));
  }
  return formatted;
}

v1::Comparison CompareSources(const v1::Source& a, const v1::Source& b) {
  // Each has a store of its own, since the limit on nodes is for one source.
  Store a_store, b_store;
  v1::Comparison comparison;
  const Module first = Read(a_store, a, *comparison.mutable_a_diagnostics());
  const Module second = Read(b_store, b, *comparison.mutable_b_diagnostics());
  if (!first || !second) return comparison;
  if (const std::optional<Difference> found = FindDifference(first, second)) {
    v1::Difference& difference = *comparison.mutable_difference();
    difference.set_path(found->path);
    Describe(found->a, *difference.mutable_a());
    Describe(found->b, *difference.mutable_b());
  }
  return comparison;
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
