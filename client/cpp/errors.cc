#include "client/cpp/errors.h"

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

// A longer source line is shown only around the caret.
constexpr size_t kExcerptWidth = 160;
// With a file's name after it, the key of a payload that holds its diagnostics.
constexpr std::string_view kMistakesIn = "kiln/mistakes/";
// Every failure that the daemon sent has this payload.
constexpr std::string_view kRequestId = "kiln/request-id";
constexpr std::string_view kRetryMilliseconds = "kiln/retry-milliseconds";

absl::Status WithPayload(absl::Status status, const google::protobuf::Message& payload) {
  status.SetPayload(payload.GetTypeName(), payload.SerializeAsCord());
  return status;
}

bool ReadPayload(const absl::Status& status, google::protobuf::Message& payload) {
  const std::optional<absl::Cord> bytes = status.GetPayload(payload.GetTypeName());
  return bytes && payload.ParseFromString(*bytes);
}

// As many blanks as a terminal takes to show the UTF-8 `text`. Tabs stay tabs.
std::string Blanks(const std::string& text) {
  // For this thread alone, whatever the program's own locale is.
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(kUtf8);
  std::wstring characters(text.size(), 0);
  std::mbstowcs(characters.data(), text.c_str(), characters.size());
  std::string blanks;
  for (const wchar_t character : characters) {
    // What is not printable has the width -1, and the padding has 0.
    blanks += character == '\t' ? "\t" : std::string(std::abs(wcwidth(character)), ' ');
  }
  uselocale(previous);
  return blanks;
}

// The source line, and under it a caret, unless the line was cut short of that. Columns count
// characters, not bytes.
std::string Excerpt(std::string_view line, size_t caret) {
  const size_t start = caret >= kExcerptWidth ? caret - kExcerptWidth / 2 : 0;
  std::string excerpt;
  std::string before_caret;
  size_t characters = 0;
  for (const char byte : line) {
    characters += (byte & 0xc0) != 0x80 ? 1 : 0;
    if (characters <= start || characters > start + kExcerptWidth) continue;
    excerpt += byte;
    if (characters <= caret) before_caret += byte;
  }
  if (line.empty() || characters < caret) return "";
  return absl::StrCat("\n", excerpt, "\n", Blanks(before_caret), "^");
}

std::string Render(std::string_view file, const v1::Diagnostic& diagnostic) {
  std::string text(file);
  for (const uint32_t number : {diagnostic.line(), diagnostic.column()}) {
    if (number != 0) absl::StrAppend(&text, ":", number);
  }
  return absl::StrCat(text, ": error: ", diagnostic.message(), " [", diagnostic.code(), "]",
                      Excerpt(diagnostic.source_line(), std::max(diagnostic.column(), 1U) - 1));
}

std::string PayloadText(const absl::Status& status, std::string_view key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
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

absl::Status CompileError(std::initializer_list<Mistakes> files) {
  std::vector<std::string> texts;
  for (const auto& [file, diagnostics] : files) {
    for (const v1::Diagnostic& one : diagnostics) texts.push_back(Render(file, one));
  }
  if (texts.empty()) return absl::OkStatus();
  absl::Status status = absl::InvalidArgumentError(absl::StrJoin(texts, "\n"));
  for (const auto& [file, diagnostics] : files) {
    const std::string key = absl::StrCat(kMistakesIn, file);
    v1::CompileResponse payload;
    *payload.mutable_diagnostics() = diagnostics;
    // Two sources may have one name, and messages that are joined are merged.
    absl::Cord bytes = status.GetPayload(key).value_or(absl::Cord());
    bytes.Append(payload.SerializeAsCord());
    status.SetPayload(key, std::move(bytes));
  }
  return status;
}

std::vector<Diagnostic> DiagnosticsOf(const absl::Status& status) {
  std::vector<Diagnostic> diagnostics;
  status.ForEachPayload([&](std::string_view key, const absl::Cord& bytes) {
    v1::CompileResponse payload;
    if (!absl::ConsumePrefix(&key, kMistakesIn) || !payload.ParseFromString(bytes)) return;
    for (const v1::Diagnostic& one : payload.diagnostics()) {
      diagnostics.push_back({static_cast<int>(one.line()), static_cast<int>(one.column()),
                             one.message(), one.source_line(), one.code(), std::string(key)});
    }
  });
  // Payloads come in any order.
  std::ranges::stable_sort(diagnostics, {}, &Diagnostic::file);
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

absl::Status WithTensorsLost(absl::Status status) {
  v1::SessionError payload;
  ReadPayload(status, payload);
  payload.set_tensors_lost(true);
  return WithPayload(std::move(status), payload);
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

absl::Status DaemonError(absl::Status status, std::string_view request_id,
                         std::string_view retry_milliseconds) {
  status.SetPayload(kRequestId, absl::Cord(request_id));
  if (absl::IsResourceExhausted(status) && !retry_milliseconds.empty()) {
    status.SetPayload(kRetryMilliseconds, absl::Cord(retry_milliseconds));
  }
  return status;
}

std::optional<absl::Duration> RetryAfterOf(const absl::Status& status) {
  uint32_t milliseconds = 0;
  if (!absl::SimpleAtoi(PayloadText(status, kRetryMilliseconds), &milliseconds))
    return std::nullopt;
  return absl::Milliseconds(milliseconds);
}

std::string RequestIdOf(const absl::Status& status) { return PayloadText(status, kRequestId); }

bool IsAccessError(const absl::Status& status) {
  return (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) &&
         status.GetPayload(kRequestId);
}

bool IsCacheMiss(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) && status.GetPayload(kRequestId);
}

}  // namespace kiln::client
