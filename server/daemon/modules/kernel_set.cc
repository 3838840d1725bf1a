#include "server/daemon/modules/kernel_set.h"

#include <atomic>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "core/runtime/plan.h"
#include "server/common/hash.h"
#include "server/common/stopwatch.h"
#include "server/daemon/modules/stored.h"
#include "server/daemon/requests/parallel.h"

namespace kiln::server {
namespace {

// Says whether a caller has gone, from an answer that may be a moment old. Each job asks several
// times, and gRPC's answer can take a tenth of a small one. Thread-safe.
class Lookout {
 public:
  explicit Lookout(const Caller& caller) : caller_(caller) {}

  bool HasGone() {
    constexpr int64_t kPeriodNanoseconds = 5'000'000;
    const int64_t now = absl::ToInt64Nanoseconds(age_.Elapsed());
    if (int64_t due = due_;
        now >= due && due_.compare_exchange_strong(due, now + kPeriodNanoseconds)) {
      if (caller_.gone()) gone_ = true;
    }
    return gone_;
  }

 private:
  const Caller& caller_;
  const Stopwatch age_;
  std::atomic<int64_t> due_ = 0;
  std::atomic<bool> gone_ = false;
};

}  // namespace

absl::Status InFunction(const v1::CanonicalFunction& function, const absl::Status& status) {
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  return WithContext(status, function.names().function());
}

absl::Status Evicted() {
  return absl::NotFoundError("the handle is unknown or has been evicted; compile its source again");
}

CalleeNamer::CalleeNamer(const v1::CanonicalModule& outline) {
  for (const v1::CanonicalFunction& function : outline.functions()) {
    digests_.emplace(function.names().function(), function.digest());
  }
}

v1::CanonicalFunction CalleeNamer::Name(const v1::Plan::Callee& callee,
                                        const v1::NameTable& program) {
  v1::CanonicalFunction function;
  function.set_digest(callee.digest());
  *function.mutable_names() = runtime::CalleeNames(callee, program);
  const std::string stem = function.names().function();
  std::string& name = *function.mutable_names()->mutable_function();
  for (int count = 2; digests_.try_emplace(name, callee.digest()).first->second != callee.digest();
       ++count) {
    name = absl::StrCat(stem, "_", count);
  }
  return function;
}

KernelSet::KernelSet(Cache& cache, CachingCompiler& compiler, const Functions& functions,
                     const Build& build)
    : cache_(cache),
      compiler_(compiler),
      functions_(functions),
      build_(build),
      callee_build_(build) {
  callee_build_.options.clear_sharding();
}

absl::Status KernelSet::Gather(const Caller& caller, ProgressBoard& board) {
  for (int index = 0; index < functions_.outline.functions_size(); ++index) {
    KILN_RETURN_IF_ERROR(Want(functions_.outline.functions(index).digest(), index, nullptr));
  }
  if (misses_.empty()) return absl::OkStatus();
  ProgressBoard::Count progress;
  const Scoped posted = board.Post(caller, progress);
  Lookout lookout(caller);
  const Caller watched = caller.Until([&] { return lookout.HasGone(); });
  while (!misses_.empty()) {
    const std::vector<Member*> misses = std::exchange(misses_, {});
    progress.total += misses.size();
    KILN_RETURN_IF_ERROR(ForEach(misses.size(), compiler_.workers(), watched, [&](size_t miss) {
      KILN_RETURN_IF_ERROR(Compile(*misses[miss], watched));
      ++progress.done;
      return absl::OkStatus();
    }));
    for (Member* member : misses) KILN_RETURN_IF_ERROR(Open(*member));
  }
  return absl::OkStatus();
}

absl::Status KernelSet::Want(const std::string& digest, int function,
                             const v1::Plan::Callee* callee) {
  const Build& build = BuildOf(callee);
  auto& known = build.options.has_sharding() ? parts_ : by_digest_;
  if (known.contains(digest)) return absl::OkStatus();
  if (!IsHash(digest)) return absl::InternalError("the compiler gave a bad digest");
  Member& member = members_.emplace_back(Member{.function = function, .callee = callee});
  known.emplace(digest, &member);
  Look(member, digest);
  // A call that has gone to the cluster anyway need not wait to hear of a new tuning.
  const v1::Origin origin = member.cached.origin;
  if (origin != v1::ORIGIN_MEMORY && origin != v1::ORIGIN_DISK &&
      !std::exchange(has_caught_up_, true)) {
    compiler_.tunings().CatchUp();
    Look(member, digest);
  }
  if (member.cached.stored != nullptr) return Open(member);
  misses_.push_back(&member);
  return absl::OkStatus();
}

void KernelSet::Look(Member& member, const std::string& digest) {
  Variant variant = compiler_.VariantOf(digest, BuildOf(member.callee));
  member.tuned = std::move(variant.tuned);
  if (variant.key == member.key) return;
  member.key = std::move(variant.key);
  member.cached = compiler_.Find(member.key);
}

absl::Status KernelSet::Open(Member& member) {
  KILN_ASSIGN_OR_RETURN(v1::StoredKernel kernel, ParseKernel(member.cached.stored));
  member.image = std::move(*kernel.mutable_image());
  member.compile_seconds = kernel.facts().compile_seconds();
  if (member.callee != nullptr && member.image.has_plan()) {
    return absl::InternalError("a plan calls a program");
  }
  for (const v1::Plan::Callee& callee : member.image.plan().callees()) {
    KILN_RETURN_IF_ERROR(Want(callee.digest(), member.function, &callee));
  }
  return absl::OkStatus();
}

absl::Status KernelSet::Compile(Member& member, const Caller& caller) {
  const v1::CanonicalFunction* function = &functions_.outline.functions(member.function);
  v1::CanonicalFunction callee;
  Blob ir = functions_.ir[member.function];
  if (member.callee != nullptr) {
    callee.set_digest(member.callee->digest());
    *callee.mutable_names() = runtime::CalleeNames(*member.callee, function->names());
    function = &callee;
    // Explaining a miss, and rebuilding after an upgrade, start from this entry.
    const EntryId id{EntryKind::kFunction, callee.digest()};
    ir = cache_.Get(id).blob;
    if (ir == nullptr) ir = cache_.Put(id, member.callee->ir());
  }
  if (ir == nullptr) ir = cache_.Get({EntryKind::kFunction, function->digest()}).blob;
  if (ir == nullptr) return Evicted();
  const Build& build = BuildOf(member.callee);
  absl::StatusOr<CachedKernel> kernel = compiler_.Compile(
      *function, *ir, member.tuned ? build.Following(member.tuned->tuning) : build, caller);
  if (!kernel.ok()) return InFunction(*function, kernel.status());
  member.cached = *std::move(kernel);
  return absl::OkStatus();
}

}  // namespace kiln::server
