// kiln-worker: runs the compiler for kilnd, one job at a time.

#include <string>
#include <utility>

#include "core/compiler.h"
#include "core/operator_table.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/child_main.h"

namespace kiln::server {
namespace {

template <typename Output>
absl::StatusOr<std::string> Serialized(const absl::StatusOr<Output>& output) {
  if (!output.ok()) return output.status();
  return output->SerializeAsString();
}

absl::StatusOr<std::string> RunJob(const v1::WorkerJob& job) {
  switch (job.job_case()) {
    case v1::WorkerJob::kDigest:
      return DigestSource(job.digest()).SerializeAsString();
    case v1::WorkerJob::kCompile: {
      const v1::WorkerJob::CompileJob& compile = job.compile();
      return Serialized(Compile(compile.function().ir(), compile.target(), compile.options()));
    }
    case v1::WorkerJob::kShow: {
      const v1::WorkerJob::CompileJob& compile = job.show().compile();
      return Serialized(Show(compile.function(), compile.target(), compile.options(),
                             {.stage = job.show().stage(), .after = job.show().after()}));
    }
    case v1::WorkerJob::kQuote:
      return QuoteRefusals(job.quote().source(), job.quote().diagnostics()).SerializeAsString();
    case v1::WorkerJob::kFormat:
      return Serialized(FormatSource(job.format().source(), job.format().form()));
    case v1::WorkerJob::kCompare:
      return CompareSources(job.compare().a(), job.compare().b()).SerializeAsString();
    case v1::WorkerJob::kListOperators:
      return DescribeOperators().SerializeAsString();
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
