#include "client/cpp/errors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cpp/wire_errors.h"

namespace kiln::client {
namespace {

// A longer source line is shown only around the caret.
constexpr size_t kExcerptWidth = 160;

absl::Status WithPayload(absl::Status status, const google::protobuf::Message& payload) {
  status.SetPayload(payload.GetTypeName(), payload.SerializeAsCord());
  return status;
}

bool ReadPayload(const absl::Status& status, google::protobuf::Message& payload) {
  const std::optional<absl::Cord> bytes = status.GetPayload(payload.GetTypeName());
  return bytes && payload.ParseFromString(*bytes);
}

// The source line, and under it a caret. Columns count characters, not bytes.
std::string Excerpt(std::string_view line, size_t caret) {
  const size_t start = caret >= kExcerptWidth ? caret - kExcerptWidth / 2 : 0;
  std::string excerpt;
  std::string indent;
  size_t characters = 0;
  for (const char byte : line) {
    const bool starts_character = (byte & 0xc0) != 0x80;
    characters += starts_character ? 1 : 0;
    if (characters <= start || characters > start + kExcerptWidth) continue;
    excerpt += byte;
    if (starts_character && characters <= caret) indent += byte == '\t' ? '\t' : ' ';
  }
  return absl::StrCat(excerpt, "\n", indent, "^");
}

std::string Render(std::string_view file, const v1::Diagnostic& diagnostic) {
  std::string text(file);
  for (const uint32_t number : {diagnostic.line(), diagnostic.column()}) {
    if (number != 0) absl::StrAppend(&text, ":", number);
  }
  absl::StrAppend(&text, ": error: ", diagnostic.message());
  if (diagnostic.source_line().empty()) return text;
  const size_t caret = std::max(diagnostic.column(), 1U) - 1;
  return absl::StrCat(text, "\n", Excerpt(diagnostic.source_line(), caret));
}

absl::StatusCode CodeOf(v1::ErrorKind kind) {
  switch (kind) {
    case v1::ERROR_KIND_UNSPECIFIED:
      return absl::StatusCode::kUnavailable;
    case v1::ERROR_KIND_BAD_ARGUMENT:
      return absl::StatusCode::kInvalidArgument;
    case v1::ERROR_KIND_DEADLINE:
      return absl::StatusCode::kDeadlineExceeded;
    case v1::ERROR_KIND_CANCELLED:
      return absl::StatusCode::kCancelled;
    case v1::ERROR_KIND_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case v1::ERROR_KIND_TENSOR_LOST:
      return absl::StatusCode::kDataLoss;
    case v1::ERROR_KIND_NOT_FOUND:
      return absl::StatusCode::kNotFound;
    default:
      return absl::StatusCode::kAborted;
  }
}

}  // namespace

absl::Status CompileError(std::string_view file,
                          const google::protobuf::RepeatedPtrField<v1::Diagnostic>& diagnostics) {
  if (diagnostics.empty()) return absl::OkStatus();
  v1::CompileResponse payload;
  *payload.mutable_diagnostics() = diagnostics;
  const auto render = [&](std::string* out, const auto& one) { out->append(Render(file, one)); };
  return WithPayload(absl::InvalidArgumentError(absl::StrJoin(diagnostics, "\n", render)), payload);
}

std::vector<Diagnostic> DiagnosticsOf(const absl::Status& status) {
  v1::CompileResponse payload;
  if (!ReadPayload(status, payload)) return {};
  std::vector<Diagnostic> diagnostics;
  for (const v1::Diagnostic& one : payload.diagnostics()) {
    diagnostics.push_back({static_cast<int>(one.line()), static_cast<int>(one.column()),
                           one.message(), one.source_line()});
  }
  return diagnostics;
}

absl::Status LaunchError(v1::ErrorKind kind, std::string_view message, bool tensors_lost) {
  v1::SessionError payload;
  payload.set_kind(kind);
  payload.set_tensors_lost(tensors_lost);
  return WithPayload(absl::Status(CodeOf(kind), message), payload);
}

absl::Status LaunchError(const v1::SessionError& error) {
  return LaunchError(error.kind(), error.message(), error.tensors_lost());
}

absl::Status DisconnectedError(std::string_view reason) {
  return LaunchError(v1::ERROR_KIND_UNSPECIFIED,
                     absl::StrCat("the session and its tensors were lost: ", reason),
                     /*tensors_lost=*/true);
}

std::optional<LaunchFailure> LaunchFailureOf(const absl::Status& status) {
  v1::SessionError payload;
  if (!ReadPayload(status, payload)) return std::nullopt;
  const std::string_view kind =
      payload.kind() == v1::ERROR_KIND_UNSPECIFIED
          ? "disconnected"
          : absl::StripPrefix(v1::ErrorKind_Name(payload.kind()), "ERROR_KIND_");
  return LaunchFailure{absl::AsciiStrToLower(kind), payload.tensors_lost()};
}

}  // namespace kiln::client
