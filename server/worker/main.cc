// kiln-worker: runs the compiler for kilnd, one job at a time.

#include <string>
#include <utility>

#include "core/compiler.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/child_main.h"
#include "server/common/status.h"

namespace kiln::server {
namespace {

absl::StatusOr<std::string> RunJob(const v1::WorkerJob& job) {
  switch (job.job_case()) {
    case v1::WorkerJob::kDigest:
      return DigestSource(job.digest()).SerializeAsString();
    case v1::WorkerJob::kCompile: {
      const v1::WorkerJob::CompileJob& compile = job.compile();
      KILN_ASSIGN_OR_RETURN(const v1::KernelImage image,
                            Compile(compile.function().ir(), compile.target(), compile.options()));
      return image.SerializeAsString();
    }
    case v1::WorkerJob::kShow:
      return Show(job.show().function(), job.show().target(), job.show().options(), job.stage());
    case v1::WorkerJob::JOB_NOT_SET:
      break;
  }
  return "";
}

void Serve(Channel& daemon) {
  for (v1::WorkerJob job; daemon.Receive(job).ok();) {
    absl::StatusOr<std::string> output = RunJob(job);
    v1::WorkerResult result;
    result.set_code(output.status().raw_code());
    result.set_output(output.ok() ? *std::move(output) : std::string(output.status().message()));
    if (!daemon.Send(result).ok()) return;
  }
}

}  // namespace
}  // namespace kiln::server

int main() { return kiln::server::ChildMain("kiln-worker", kiln::server::Serve); }
