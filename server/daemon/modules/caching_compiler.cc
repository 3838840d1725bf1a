#include "server/daemon/modules/caching_compiler.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/cuda_version.h"
#include "base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/common/hash.h"
#include "server/common/text.h"
#include "server/daemon/requests/target.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// So that a client that retries cannot keep the workers on a job that will never finish.
constexpr absl::Duration kRememberRefusals = absl::Seconds(30);
constexpr absl::Duration kFirstClaimPause = absl::Milliseconds(4);
constexpr absl::Duration kMostClaimPause = absl::Milliseconds(100);
constexpr absl::Duration kLookPeriod = absl::Milliseconds(250);
constexpr size_t kMostNameBytes = 200;
constexpr size_t kNvrtcHashDigits = 16;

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

CachedKernel ToKernel(Cache::Lookup found) { return {std::move(found.blob), OriginOf(found.tier)}; }

absl::Status NotInCache(const Build& build) {
  // Neither `kiln explain` nor a lockfile knows of placements.
  const bool is_part = build.options.has_sharding();
  return absl::FailedPreconditionError(absl::StrCat(
      is_part ? "its part for this mesh and these placements" : "it", " is not in the cache for ",
      build.target, ", and the daemon runs with --cache-only; ",
      is_part ? "run it so on a daemon that compiles, and import all of that one's cache"
              : "`kiln explain` says why it missed, and `kiln warm` compiles ahead of time"));
}

// Runs `compute` for all of one tenant's callers who want `key`, in the name of the first. Other
// tenants do not join them, or they would wait behind all that this one has in the queue.
template <typename T>
SingleFlight<T>::Outcome Share(SingleFlight<T>& flights, const std::string& key,
                               const Caller& caller, const auto& compute) {
  while (true) {
    auto outcome = flights.Run(key + caller.tenant, caller.gone,
                               [&](const auto& gone) { return compute(caller.Until(gone)); });
    // The queue may refuse the first for having too much in it, which is no fault of the others.
    if (!outcome.joined || !RetryDelay(outcome.value.status())) return outcome;
  }
}

}  // namespace

v1::Origin OriginOf(Tier tier) {
  constexpr v1::Origin kOrigins[] = {v1::ORIGIN_MEMORY, v1::ORIGIN_DISK, v1::ORIGIN_CLUSTER};
  return kOrigins[static_cast<int>(tier)];
}

v1::CanonicalFunction Functions::Whole(size_t index) const {
  v1::CanonicalFunction function = outline.functions(static_cast<int>(index));
  function.set_ir(*ir[index]);
  return function;
}

void Build::AddTo(v1::WorkerJob::CompileJob& job) const {
  job.set_target(target);
  *job.mutable_options() = options;
}

Build Build::Following(const v1::Tuning& tuning) const {
  Build tuned = *this;
  *tuned.options.mutable_choices() = tuning.choices();
  return tuned;
}

absl::StatusOr<Functions> CachingCompiler::Read(const v1::Source& source, const Caller& caller) {
  const EntryId alias{EntryKind::kSource, Alias(source, toolchain_)};
  if (std::optional<Functions> known = Recall(cache_.Get(alias).blob)) return *std::move(known);
  return Share(reading_, alias.hash, caller,
               [&](const Caller& all) -> absl::StatusOr<Functions> {
                 std::optional<Functions> known = Recall(cache_.GetAgain(alias).blob);
                 return known ? *std::move(known) : Digest(alias, source, all);
               })
      .value;
}

std::optional<Functions> CachingCompiler::Recall(const Blob& outline_bytes) {
  v1::CanonicalModule outline;
  if (outline_bytes == nullptr || !outline.ParseFromString(*outline_bytes)) return std::nullopt;
  // Reading the source again brings back those that it holds.
  for (const auto& [hash, no_bytes] : outline.weights()) {
    if (!cache_.weights().Has(hash)) return std::nullopt;
  }
  return Recall(std::move(outline));
}

std::optional<Functions> CachingCompiler::Recall(v1::CanonicalModule outline) {
  Functions functions{std::move(outline)};
  for (const v1::CanonicalFunction& function : functions.outline.functions()) {
    functions.ir.push_back(cache_.Get({EntryKind::kFunction, function.digest()}).blob);
    if (functions.ir.back() == nullptr) return std::nullopt;
  }
  return functions;
}

absl::StatusOr<Functions> CachingCompiler::Digest(const EntryId& alias, const v1::Source& source,
                                                  const Caller& caller) {
  v1::WorkerJob job;
  *job.mutable_digest() = source;
  Functions functions;
  KILN_RETURN_IF_ERROR(RunJob(alias.hash, job, functions.outline, caller));
  ++digests_;
  if (!functions.outline.diagnostics().empty()) return functions;
  for (auto& [hash, bytes] : *functions.outline.mutable_weights()) {
    if (!cache_.weights().Has(hash)) KILN_RETURN_IF_ERROR(cache_.weights().Put(hash, bytes));
    std::string().swap(bytes);
  }
  absl::flat_hash_map<std::string, Blob> by_digest;
  std::vector<std::pair<EntryId, Blob>> entries;
  for (v1::CanonicalFunction& function : *functions.outline.mutable_functions()) {
    if (!IsHash(function.digest())) return absl::InternalError("the compiler gave a bad digest");
    const EntryId id{EntryKind::kFunction, function.digest()};
    Blob& ir = by_digest[function.digest()];
    if (ir == nullptr) ir = cache_.Get(id).blob;
    if (ir == nullptr) {
      ir = std::make_shared<std::string>(std::move(*function.mutable_ir()));
      entries.emplace_back(id, ir);
    }
    functions.ir.push_back(ir);
    function.clear_ir();
  }
  entries.emplace_back(alias, std::make_shared<std::string>(functions.outline.SerializeAsString()));
  functions.stored = cache_.StartPutting(std::move(entries));
  return functions;
}

absl::StatusOr<Build> CachingCompiler::BuildFor(const std::string& target,
                                                const v1::Options& options) {
  if (!IsGpuTarget(target)) return Build{target, options, toolchain_};
  KILN_ASSIGN_OR_RETURN(const Nvrtc nvrtc, workers_.FindNvrtc());
  return Build{target, options,
               absl::StrCat(toolchain_, "+nvrtc-", CudaVersionText(nvrtc.report.version()), "-",
                            nvrtc.hash.substr(0, kNvrtcHashDigits))};
}

bool CachingCompiler::IsStale(const v1::KernelFacts& facts) {
  if (!facts.toolchain().starts_with(toolchain_)) return true;
  const absl::StatusOr<Build> build = BuildFor(facts.target(), facts.options());
  return !build.ok() || build->toolchain != facts.toolchain();
}

std::string CachingCompiler::Key(std::string_view digest, const Build& build) {
  return Hash({digest, build.target, build.options.SerializeAsString(), build.toolchain});
}

Variant CachingCompiler::VariantOf(std::string_view digest, const Build& build) {
  Variant untuned{Key(digest, build)};
  std::optional<StoredTuning> tuned = tunings_.Find(untuned.key, build.target);
  if (!tuned) return untuned;
  std::string key = Key(digest, build.Following(tuned->tuning));
  if (cache_only_ && cache_.Peek({EntryKind::kKernel, key}).blob == nullptr) return untuned;
  return {std::move(key), std::move(tuned)};
}

CachedKernel CachingCompiler::Find(const std::string& key) {
  return ToKernel(cache_.Get({EntryKind::kKernel, key}));
}

absl::StatusOr<CachedKernel> CachingCompiler::Compile(const v1::CanonicalFunction& function,
                                                      const std::string& ir, const Build& build,
                                                      const Caller& caller) {
  const Miss miss{{EntryKind::kKernel, Key(function.digest(), build)}, function, ir, build};
  if (cache_only_) return NotInCache(build);
  auto [kernel, joined] = Share(compiling_, miss.id.hash, caller,
                                [&](const Caller& all) { return CompileOnce(miss, all); });
  // It was not in memory a moment ago, so another tenant's call has put it there.
  if (kernel.ok() &&
      (kernel->origin == v1::ORIGIN_MEMORY || (joined && kernel->origin == v1::ORIGIN_COMPILED))) {
    kernel->origin = v1::ORIGIN_JOINED;
  }
  return kernel;
}

// A worker's turn comes before the claim. So a lease lasts only as long as its compile, and a key
// goes to whichever tenant or daemon has a worker first.
absl::StatusOr<CachedKernel> CachingCompiler::CompileOnce(const Miss& miss, const Caller& caller) {
  const std::string& key = miss.id.hash;
  Cache::Lookup found;
  Stopwatch looked;
  const auto is_cached = [&] {
    looked = Stopwatch();
    found = cache_.GetAgain(miss.id);
    return found.blob != nullptr;
  };
  absl::Duration patience = workers_.limits().timeout;
  while (true) {
    for (absl::Duration pause = kFirstClaimPause;
         patience > absl::ZeroDuration() && claims_.IsTaken(key);
         pause = std::min(pause * 1.5, kMostClaimPause)) {
      if (caller.gone()) return CallerGone();
      absl::SleepFor(pause);
      patience -= pause;
    }
    if (is_cached()) return ToKernel(found);

    KILN_RETURN_IF_ERROR(RecentRefusal(key));
    // Another may compile it while this waits.
    const auto needless = [&] {
      return caller.gone() || (looked.Elapsed() > kLookPeriod && is_cached());
    };
    const absl::StatusOr<Scoped> turn =
        workers_.Enter(v1::WorkerJob::kCompile, caller.Until(needless));
    if (found.blob != nullptr) return ToKernel(found);
    KILN_RETURN_IF_ERROR(turn.status());
    const std::optional<Scoped> claim = claims_.TryTake(key);
    if (!claim && patience > absl::ZeroDuration()) continue;
    // Its last holder published before letting go, as this one will.
    return is_cached() ? ToKernel(found) : CompileHere(miss, caller);
  }
}

absl::StatusOr<CachedKernel> CachingCompiler::CompileHere(const Miss& miss, const Caller& caller) {
  v1::WorkerJob job;
  job.mutable_compile()->mutable_function()->set_ir(miss.ir);
  miss.build.AddTo(*job.mutable_compile());
  const Stopwatch stopwatch;
  v1::StoredKernel kernel;
  KILN_RETURN_IF_ERROR(RunInTurn(miss.id.hash, job, kernel, caller));
  const absl::Duration took = stopwatch.Elapsed();

  v1::KernelFacts& facts = *kernel.mutable_facts();
  facts.set_key(miss.id.hash);
  facts.set_digest(miss.function.digest());
  facts.set_target(miss.build.target);
  *facts.mutable_options() = miss.build.options;
  facts.set_toolchain(miss.build.toolchain);
  facts.set_name(Shortened(miss.function.names().function(), kMostNameBytes));
  facts.set_compile_seconds(absl::ToDoubleSeconds(took));
  facts.set_compiled_at(absl::ToUnixMicros(absl::Now()));
  *kernel.mutable_names() = miss.function.names();

  ++compiles_;
  metrics_.TimeCompile(took);
  spdlog::info("compiled {} for {} in {:.1f} ms, as {}", facts.name(), facts.target(),
               absl::ToDoubleMilliseconds(took), facts.key());
  return CachedKernel{cache_.Put(miss.id, kernel.SerializeAsString()), v1::ORIGIN_COMPILED};
}

absl::Status CachingCompiler::Ask(const v1::WorkerJob& job, google::protobuf::Message& output,
                                  const Caller& caller) {
  return RunJob(HashJob(job), job, output, caller);
}

absl::Status CachingCompiler::RunJob(const std::string& hash, const v1::WorkerJob& job,
                                     google::protobuf::Message& output, const Caller& caller) {
  KILN_RETURN_IF_ERROR(RecentRefusal(hash));
  KILN_ASSIGN_OR_RETURN(const Scoped turn, workers_.Enter(job.job_case(), caller));
  return RunInTurn(hash, job, output, caller);
}

absl::Status CachingCompiler::RunInTurn(const std::string& hash, const v1::WorkerJob& job,
                                        google::protobuf::Message& output, const Caller& caller) {
  const absl::StatusOr<std::string> bytes = workers_.Run(job, caller);
  if (WorkerPool::IsOverLimit(bytes.status())) {
    const absl::MutexLock lock(mutex_);
    refusals_[hash] = {bytes.status()};
  }
  if (!bytes.ok() || output.ParseFromString(*bytes)) return bytes.status();
  return absl::InternalError("the compiler's answer is malformed");
}

absl::Status CachingCompiler::RecentRefusal(const std::string& hash) {
  const absl::MutexLock lock(mutex_);
  absl::erase_if(refusals_,
                 [](const auto& old) { return old.second.age.Elapsed() > kRememberRefusals; });
  const auto found = refusals_.find(hash);
  return found == refusals_.end() ? absl::OkStatus() : found->second.status;
}

}  // namespace kiln::server
