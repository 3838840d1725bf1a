#include "server/daemon/modules/rebuilder.h"

#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "server/daemon/modules/known_kernels.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

// A kernel that nobody has used for this long is not hot.
constexpr absl::Duration kMostAge = absl::Hours(7 * 24);
constexpr absl::Duration kBusyPause = absl::Milliseconds(100);
// Labels to read for each kernel to rebuild: a restart halfway finds the new ones in front.
constexpr size_t kLabelsPerKernel = 4;

}  // namespace

Rebuilder::Rebuilder(Cache& cache, CachingCompiler& compiler, const WorkerPool& workers, int most)
    : cache_(cache), compiler_(compiler), workers_(workers), thread_(&Rebuilder::Run, this, most) {}

Rebuilder::~Rebuilder() {
  stopping_.Notify();
  thread_.join();
}

void Rebuilder::Run(int most) {
  if (most == 0) return;
  const Caller caller{.tenant = "kilnd", .request_id = "rebuild", .gone = [this] {
                        return stopping_.HasBeenNotified();
                      }};
  const Scoped logging = LogAs(caller);
  absl::flat_hash_set<std::string> keys;
  for (const auto& [old, used] : RecentKernels(cache_, kLabelsPerKernel * most)) {
    if (std::ssize(keys) == most || absl::Now() - used > kMostAge) break;
    if (!compiler_.IsStale(old)) continue;
    v1::Options options = old.options();
    // They would mean something else to this toolchain.
    options.clear_choices();
    const absl::StatusOr<Build> build = compiler_.BuildFor(old.target(), options);
    if (!build.ok() || !keys.insert(CachingCompiler::Key(old.digest(), *build)).second) continue;
    while (!workers_.HasIdleCompiler() && !stopping_.WaitForNotificationWithTimeout(kBusyPause)) {
    }
    if (caller.gone()) return;
    Rebuild(old, *build, caller);
  }
  if (rebuilds_ > 0) spdlog::info("rebuilt {} kernels of other toolchains", rebuilds_.load());
}

void Rebuilder::Rebuild(const v1::KernelFacts& old, const Build& build, const Caller& caller) {
  if (cache_.Peek({EntryKind::kKernel, CachingCompiler::Key(old.digest(), build)}).blob) return;
  // Unlike its label, the entry is checked. It also has the names.
  const Blob entry = cache_.Peek({EntryKind::kKernel, old.key()}).blob;
  const Blob ir = cache_.Get({EntryKind::kFunction, old.digest()}).blob;
  v1::StoredKernel stored;
  if (ir == nullptr || entry == nullptr || !stored.ParseFromString(*entry)) return;

  v1::CanonicalFunction function;
  function.set_digest(old.digest());
  *function.mutable_names() = stored.names();
  const absl::StatusOr<CachedKernel> kernel = compiler_.Compile(function, *ir, build, caller);
  if (kernel.ok()) {
    rebuilds_ += kernel->origin == v1::ORIGIN_COMPILED ? 1 : 0;
  } else if (!caller.gone()) {
    spdlog::warn("cannot rebuild {}: {}", old.name(), kernel.status().message());
  }
}

}  // namespace kiln::server
