#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/modules/caching_compiler.h"
#include "server/daemon/requests/progress.h"

namespace kiln::server {

// Gives the kernels that a module's programs run their names. Where two programs derive different
// kernels of one name, the second gets a number.
class CalleeNamer {
 public:
  explicit CalleeNamer(const v1::CanonicalModule& outline);

  // With no `ir`. Call it for the programs in order.
  v1::CanonicalFunction Name(const v1::Plan::Callee& callee, const v1::NameTable& program);

 private:
  absl::flat_hash_map<std::string, std::string> digests_;  // By name.
};

// The kernels of some functions, and of the callees of those that are programs, each found or
// compiled once. It borrows all that it is given.
class KernelSet {
 public:
  struct Member {
    std::string key;
    CachedKernel cached;
    v1::KernelImage image;
    // The first who wanted it: a function, and if that is a program, perhaps its callee.
    int function;
    const v1::Plan::Callee* callee;
    std::optional<StoredTuning> tuned;
    double compile_seconds = 0;
  };

  // The IR of any function may be null, and is then looked for if it is needed. With a
  // sharding, each function gets one member's plan. Callees are compiled without it, so that
  // members whose shards are alike share them.
  KernelSet(Cache& cache, CachingCompiler& compiler, const Functions& functions,
            const Build& build);
  KernelSet(KernelSet&&) = default;

  // All the misses that it knows of compile in parallel. Those of a plan that missed come next.
  absl::Status Gather(const Caller& caller, ProgressBoard& board);
  const Member& Of(std::string_view digest) const { return *by_digest_.at(digest); }
  // In place of Of, for a function that has a sharding. It may also be its own callee.
  const Member& PartOf(std::string_view digest) const { return *parts_.at(digest); }

 private:
  absl::Status Want(const std::string& digest, int function, const v1::Plan::Callee* callee);
  const Build& BuildOf(const v1::Plan::Callee* callee) const {
    return callee != nullptr ? callee_build_ : build_;
  }
  // Gives it its key and its tuning, and its binary if the cache has that.
  void Look(Member& member, const std::string& digest);
  // Reads its image, and wants its callees.
  absl::Status Open(Member& member);
  absl::Status Compile(Member& member, const Caller& caller);

  Cache& cache_;
  CachingCompiler& compiler_;
  const Functions& functions_;
  const Build& build_;
  Build callee_build_;
  std::deque<Member> members_;
  absl::flat_hash_map<std::string_view, const Member*> by_digest_, parts_;
  std::vector<Member*> misses_;
  bool has_caught_up_ = false;
};

// A compile knows no names, so its error gains the function's here, unless the request is at fault.
absl::Status InFunction(const v1::CanonicalFunction& function, const absl::Status& status);
// The NOT_FOUND error for a handle.
absl::Status Evicted();

}  // namespace kiln::server
