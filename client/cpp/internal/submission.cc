#include "client/cpp/internal/submission.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/cpp/internal/progress_reporter.h"
#include "openssl/sha.h"

namespace kiln::client {
namespace {

constexpr size_t kPartBytes = 1 << 20;

std::string HashOf(const Array& array) {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(array.bytes.data()), array.bytes.size(),
         reinterpret_cast<unsigned char*>(hash.data()));
  return absl::BytesToHexString(hash);
}

}  // namespace

absl::StatusOr<Submission> Submission::Make(Request request, const Weights& weights) {
  Submission submission(std::move(request));
  for (const std::shared_ptr<const Array>& weight : weights) {
    if (!weight) return absl::InvalidArgumentError("a weight is null");
    submission.weights_.emplace(HashOf(*weight), weight);
  }
  return submission;
}

absl::StatusOr<v1::CompileResponse> Submission::Send(Channel& channel,
                                                     const CallOptions& options) const {
  KILN_ASSIGN_OR_RETURN(v1::CompileResponse response, Ask(channel, options));
  if (const Names& missing = response.module().missing_weights(); !missing.empty()) {
    KILN_RETURN_IF_ERROR(CheckHolds(missing));
    KILN_RETURN_IF_ERROR(Put(missing, channel, options));
  }
  return response;
}

absl::StatusOr<v1::CompileResponse> Submission::Ask(Channel& channel,
                                                    const CallOptions& options) const {
  if (const auto* compile = std::get_if<v1::CompileRequest>(&request_)) {
    return channel.Call(*compile, options);
  }
  KILN_ASSIGN_OR_RETURN(v1::OpenResponse opened,
                        channel.Call(std::get<v1::OpenRequest>(request_), options));
  v1::CompileResponse response;
  response.mutable_module()->Swap(opened.mutable_module());
  return response;
}

absl::Status Submission::CheckHolds(const Names& names) const {
  std::vector<std::string> absent(names.begin(), names.end());
  std::erase_if(absent, [&](const std::string& name) { return weights_.contains(name); });
  if (absent.empty()) return absl::OkStatus();
  const bool opened = std::holds_alternative<v1::OpenRequest>(request_);
  return absl::NotFoundError(
      absl::StrCat("the daemon lacks the module's weight ", absent.front(),
                   absent.size() > 1 ? absl::StrCat(" and ", absent.size() - 1, " more") : "", "; ",
                   opened ? "compile the model again, or " : "", "give the weights"));
}

absl::Status Submission::Put(const Names& names, Channel& channel,
                             const CallOptions& options) const {
  uint64_t total = 0, sent = 0;
  for (const std::string& name : names) total += weights_.at(name)->bytes.size();
  const std::unique_ptr<Stream> stream = channel.OpenStream<v1::PutWeightsRequest>();
  ProgressReporter reporter(channel.progress());
  for (const std::string& name : names) {
    std::span<const std::byte> rest = weights_.at(name)->bytes;
    v1::PutWeightsRequest request;
    request.set_hash(name);
    request.set_size(rest.size());
    do {
      if (options.cancelled && options.cancelled()) {
        return absl::CancelledError("the call was cancelled");
      }
      const size_t size = std::min(kPartBytes, rest.size());
      request.set_data(rest.data(), size);
      if (!stream->Write(request)) return stream->Finish();
      request.Clear();
      rest = rest.subspan(size);
      reporter.Report({Progress::Doing::kSending, sent += size, total});
    } while (!rest.empty());
  }
  stream->EndWrites();
  return stream->Finish();
}

}  // namespace kiln::client
