#include "client/cpp/cache.h"

#include "base/status_macros.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/progress_reporter.h"

namespace kiln::client {
namespace {

template <typename Request>
Request Selecting(const v1::Selection& selection) {
  Request request;
  *request.mutable_selection() = selection;
  return request;
}

}  // namespace

absl::StatusOr<v1::ListResponse> Cache::List(const v1::Selection& selection, uint32_t limit) const {
  auto request = Selecting<v1::ListRequest>(selection);
  request.set_limit(limit);
  return connection_->Call(request);
}

absl::StatusOr<v1::DescribeResponse> Cache::Describe(const std::string& id) const {
  v1::DescribeRequest request;
  request.set_id(id);
  return connection_->Call(request);
}

absl::StatusOr<v1::EvictResponse> Cache::Evict(const v1::Selection& selection) const {
  return connection_->Call(Selecting<v1::EvictRequest>(selection));
}

absl::StatusOr<v1::VerifyResponse> Cache::Verify(const v1::Selection& selection) const {
  return connection_->Call(Selecting<v1::VerifyRequest>(selection));
}

absl::Status Cache::Export(const v1::Selection& selection,
                           const std::function<absl::Status(const v1::PackedEntry&)>& take) const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  const std::shared_ptr<Channel> channel = connection_->channel();
  const std::unique_ptr<Stream> stream = channel->OpenStream<v1::ExportRequest>();
  stream->Write(Selecting<v1::ExportRequest>(selection));
  stream->EndWrites();
  ProgressReporter reporter(channel->progress());
  uint64_t bytes = 0;
  for (v1::ExportResponse response; stream->Read(response);) {
    KILN_RETURN_IF_ERROR(take(response.entry()));
    reporter.Report({Progress::Doing::kReceiving, bytes += response.entry().content().size()});
  }
  return stream->Finish();
}

absl::StatusOr<v1::ImportResponse> Cache::Import(
    const std::function<absl::StatusOr<bool>(v1::PackedEntry&)>& next) const {
  KILN_RETURN_IF_ERROR(CheckNotForked());
  const std::shared_ptr<Channel> channel = connection_->channel();
  const std::unique_ptr<Stream> stream = channel->OpenStream<v1::ImportRequest>();
  ProgressReporter reporter(channel->progress());
  uint64_t bytes = 0;
  for (v1::ImportRequest request;;) {
    KILN_ASSIGN_OR_RETURN(const bool more, next(*request.mutable_entry()));
    if (!more || !stream->Write(request)) break;
    reporter.Report({Progress::Doing::kSending, bytes += request.entry().content().size()});
  }
  stream->EndWrites();
  v1::ImportResponse response;
  stream->Read(response);
  KILN_RETURN_IF_ERROR(stream->Finish());
  return response;
}

}  // namespace kiln::client
