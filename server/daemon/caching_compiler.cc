#include "server/daemon/caching_compiler.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/common/hash.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// So that a client that retries cannot keep the workers on a job that will never finish.
constexpr absl::Duration kRememberRefusals = absl::Seconds(30);

// Hashes all that decides what a source means.
std::string Alias(const v1::Source& source, std::string_view toolchain) {
  const std::string dialect = absl::StrCat(source.dialect());
  std::vector<std::string_view> parts = {toolchain, ContentOf(source), dialect};
  const std::map<std::string_view, std::string_view> sorted(source.constants().begin(),
                                                            source.constants().end());
  for (const auto& [name, value] : sorted) parts.insert(parts.end(), {name, value});
  return Hash(parts);
}

std::string HashJob(const v1::WorkerJob& job) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    job.SerializeToCodedStream(&coded);
  }
  return Hash({bytes});
}

}  // namespace

void Build::AddTo(v1::WorkerJob::CompileJob& job) const {
  job.set_target(target);
  *job.mutable_options() = options;
}

absl::StatusOr<Functions> CachingCompiler::Read(const v1::Source& source) {
  const std::string alias = Alias(source, toolchain_);
  if (std::optional<Functions> known = FindSource(alias)) return *std::move(known);
  const auto read = [&]() -> absl::StatusOr<Functions> {
    if (std::optional<Functions> known = FindSource(alias)) return *std::move(known);
    return Digest(alias, source);
  };
  return reading_.Run(alias, read).value;
}

std::optional<Functions> CachingCompiler::FindSource(const std::string& alias) {
  const Blob blob = cache_.Get(EntryKind::kSource, alias).blob;
  v1::CanonicalModule outline;
  if (blob == nullptr || !outline.ParseFromString(*blob)) return std::nullopt;
  return Recall(std::move(outline));
}

std::optional<Functions> CachingCompiler::Recall(v1::CanonicalModule outline) {
  Functions functions{std::move(outline)};
  for (const v1::CanonicalFunction& function : functions.outline.functions()) {
    functions.ir.push_back(cache_.Get(EntryKind::kFunction, function.digest()).blob);
    if (functions.ir.back() == nullptr) return std::nullopt;
  }
  return functions;
}

absl::StatusOr<Functions> CachingCompiler::Digest(const std::string& alias,
                                                  const v1::Source& source) {
  v1::WorkerJob job;
  *job.mutable_digest() = source;
  KILN_ASSIGN_OR_RETURN(const std::string output, RunJob(alias, job));
  ++digests_;
  Functions functions;
  if (!functions.outline.ParseFromString(output)) {
    return absl::InternalError("the compiler's account of the source is malformed");
  }
  if (!functions.outline.diagnostics().empty()) return functions;
  for (v1::CanonicalFunction& function : *functions.outline.mutable_functions()) {
    if (!IsHash(function.digest())) return absl::InternalError("the compiler gave a bad digest");
    Blob ir = cache_.Get(EntryKind::kFunction, function.digest()).blob;
    if (ir == nullptr) ir = cache_.Put(EntryKind::kFunction, function.digest(), function.ir());
    functions.ir.push_back(std::move(ir));
    function.clear_ir();
  }
  cache_.Put(EntryKind::kSource, alias, functions.outline.SerializeAsString());
  return functions;
}

std::string CachingCompiler::Key(std::string_view digest, const Build& build) const {
  return Hash({digest, build.target, build.options.SerializeAsString(), toolchain_});
}

CachedKernel CachingCompiler::Find(const std::string& key) {
  Cache::Lookup found = cache_.Get(EntryKind::kKernel, key);
  return {std::move(found.blob), found.from_disk ? v1::ORIGIN_DISK : v1::ORIGIN_MEMORY};
}

absl::StatusOr<CachedKernel> CachingCompiler::Compile(const std::string& key, const std::string& ir,
                                                      const Build& build) {
  auto [kernel, joined] = compiling_.Run(key, [&]() -> absl::StatusOr<CachedKernel> {
    if (CachedKernel found = Find(key); found.image != nullptr) return found;
    v1::WorkerJob job;
    job.mutable_compile()->mutable_function()->set_ir(ir);
    build.AddTo(*job.mutable_compile());
    const Stopwatch stopwatch;
    KILN_ASSIGN_OR_RETURN(std::string image, RunJob(key, job));
    ++compiles_;
    spdlog::debug("compiled {} for {} in {:.1f} ms", key, build.target,
                  absl::ToDoubleMilliseconds(stopwatch.Elapsed()));
    return CachedKernel{cache_.Put(EntryKind::kKernel, key, std::move(image)), v1::ORIGIN_COMPILED};
  });
  if (joined && kernel.ok() && kernel->origin == v1::ORIGIN_COMPILED) {
    kernel->origin = v1::ORIGIN_JOINED;
  }
  return kernel;
}

absl::Status CachingCompiler::Ask(const v1::WorkerJob& job, google::protobuf::Message& output) {
  KILN_ASSIGN_OR_RETURN(const std::string bytes, RunJob(HashJob(job), job));
  if (output.ParseFromString(bytes)) return absl::OkStatus();
  return absl::InternalError("the compiler's answer is malformed");
}

absl::StatusOr<std::string> CachingCompiler::RunJob(const std::string& hash,
                                                    const v1::WorkerJob& job) {
  {
    const absl::MutexLock lock(mutex_);
    absl::erase_if(refusals_,
                   [](const auto& old) { return old.second.age.Elapsed() > kRememberRefusals; });
    if (const auto found = refusals_.find(hash); found != refusals_.end()) {
      return found->second.status;
    }
  }
  absl::StatusOr<std::string> output = workers_.Run(job);
  if (WorkerPool::IsOverLimit(output.status())) {
    const absl::MutexLock lock(mutex_);
    refusals_[hash] = {output.status()};
  }
  return output;
}

}  // namespace kiln::server
