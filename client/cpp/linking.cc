// Fetches a module from the daemon as a shared library.
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "base/host_cpu.h"
#include "base/status_macros.h"
#include "client/cpp/internal/files.h"
#include "client/cpp/internal/kernel_state.h"
#include "client/cpp/internal/progress_reporter.h"
#include "client/cpp/library.h"
#include "kiln/v1/library.pb.h"

namespace kiln::client {
namespace {

// A library asks for AMX itself, if it uses it.
std::string OwnCpu() { return "cpu:" + HostCpu(HasAmx()); }

absl::Status Download(Channel& channel, const v1::LinkRequest& request, const CallOptions& options,
                      FILE* file) {
  const std::unique_ptr<Stream> stream = channel.OpenStream<v1::LinkRequest>();
  stream->Write(request);
  stream->EndWrites();
  ProgressReporter reporter(channel.progress());
  uint64_t bytes = 0;
  for (v1::LinkResponse response; stream->Read(response);) {
    if (options.cancelled()) return absl::CancelledError("the call was cancelled");
    std::fwrite(response.data().data(), 1, response.data().size(), file);
    reporter.Report({Progress::Doing::kReceiving, bytes += response.data().size()});
  }
  return stream->Finish();
}

absl::Status Save(const Provenance& provenance, const std::string& target,
                  const std::string& path) {
  v1::LinkRequest request;
  request.set_handle(provenance.handle);
  request.set_target(target);
  const CallOptions options = {.cancelled = provenance.connection->CancelledFromNow()};
  return provenance.connection->OnAnyReplica([&](const std::shared_ptr<Channel>& channel) {
    const auto attempt = [&] {
      return SaveFileWith(path,
                          [&](FILE* file) { return Download(*channel, request, options, file); });
    };
    absl::Status status = attempt();
    if (!absl::IsNotFound(status) || !provenance.submission.can_restore()) return status;
    KILN_RETURN_IF_ERROR(provenance.submission.Send(*channel, options).status());
    return attempt();
  });
}

}  // namespace

absl::Status Module::Export(const std::string& path) const { return Save(*provenance_, "", path); }

absl::StatusOr<Library> Module::Load() const {
  KILN_ASSIGN_OR_RETURN(const TemporaryFolder folder, MakeTemporaryFolder());
  const std::string path = *folder / absl::StrCat(handle_, ".so");
  KILN_RETURN_IF_ERROR(Save(*provenance_, target_.starts_with("cpu") ? OwnCpu() : "", path));
  return Library::Open(path, /*is_private=*/true);
}

}  // namespace kiln::client
