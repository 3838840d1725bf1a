#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/children/executor_pool.h"
#include "server/daemon/modules/caching_compiler.h"
#include "server/daemon/modules/kernel_set.h"
#include "server/daemon/modules/refusals.h"
#include "server/daemon/requests/progress.h"

namespace kiln::server {

// Compiles whole modules, gives them handles, and finds them again by those. Thread-safe.
class Modules {
 public:
  // A module, and how the client asked for it to be compiled.
  struct Order {
    Functions functions;
    std::string target;  // Not resolved.
    Build build;
  };

  // It borrows all that it is given.
  Modules(Cache& cache, CachingCompiler& compiler, Metrics& metrics, ExecutorPool& executors,
          uint64_t max_source)
      : cache_(cache),
        compiler_(compiler),
        metrics_(metrics),
        executors_(executors),
        max_source_(max_source) {}

  // The calls of service.proto.

  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request,
                                              const Caller& caller) {
    return Compile(request.source(), request.target(), request.options(), caller);
  }
  absl::StatusOr<v1::DigestResponse> Digest(const v1::DigestRequest& request, const Caller& caller);
  absl::StatusOr<v1::OpenResponse> Open(const std::string& handle, const Caller& caller);
  // `receive` is false once the stream has ended.
  absl::Status PutWeights(absl::FunctionRef<bool(v1::PutWeightsRequest&)> receive);
  const ProgressBoard& progress() const { return progress_; }

  // For any request that has a handle, or else a source, a target and options.

  absl::StatusOr<Order> OrderFor(const auto& request, const Caller& caller) {
    if (request.has_handle()) return OrderFromHandle(request.handle());
    return OrderFromSource(request.source(), request.target(), request.options(), caller);
  }
  absl::StatusOr<v1::CompileResponse> CompileOrOpen(const auto& request, const Caller& caller) {
    if (!request.has_handle()) {
      return Compile(request.source(), request.target(), request.options(), caller);
    }
    absl::StatusOr<v1::OpenResponse> opened = Open(request.handle(), caller);
    if (!opened.ok()) return opened.status();
    v1::CompileResponse response;
    *response.mutable_module() = std::move(*opened->mutable_module());
    return response;
  }

  // The steps that other calls are made of.

  absl::Status CheckSource(const v1::Source& source) const;
  absl::StatusOr<Order> OrderFromSource(const v1::Source& source, std::string_view target,
                                        const v1::Options& options, const Caller& caller);
  absl::StatusOr<v1::Manifest> FindManifest(const std::string& handle);
  absl::StatusOr<Functions> FunctionsOf(const v1::Manifest& manifest);
  // What the manifest's target means on this host.
  absl::StatusOr<Build> BuildOf(const v1::Manifest& manifest);
  // For each function, the kernels that it runs if it is a program. This compiles none of them.
  absl::StatusOr<std::vector<std::vector<v1::CanonicalFunction>>> CalleesOf(const Order& order,
                                                                            const Caller& caller);
  // Compiles whatever the cache lacks. The result borrows `functions` and `build`.
  absl::StatusOr<KernelSet> Gather(const Functions& functions, const Build& build,
                                   const Caller& caller);
  // Has a worker find the refusals' lines in the source.
  absl::StatusOr<Diagnostics> Quote(const Refusals& refusals, const v1::Source& source,
                                    const Caller& caller);
  // Keeps a kernel's entries from looking unused while a session only launches it.
  void Keep(std::span<const EntryId> entries) { cache_.Keep(entries); }
  CachingCompiler& compiler() { return compiler_; }
  Weights& weights() { return cache_.weights(); }

 private:
  absl::StatusOr<v1::CompileResponse> Compile(const v1::Source& source, std::string_view target,
                                              const v1::Options& options, const Caller& caller);
  absl::StatusOr<Functions> Read(const v1::Source& source, const Caller& caller);
  absl::StatusOr<Order> OrderFromHandle(const std::string& handle);
  absl::StatusOr<Build> Resolve(std::string target, const v1::Options& options);
  // All but the handle. The module is of no use if this adds to `refusals`.
  absl::StatusOr<v1::CompiledModule> Fulfil(const Order& order, const Caller& caller,
                                            Refusals& refusals);

  Cache& cache_;
  CachingCompiler& compiler_;
  Metrics& metrics_;
  ExecutorPool& executors_;
  const uint64_t max_source_;
  ProgressBoard progress_;
};

// Null if the module has no public function of that name.
const v1::CanonicalFunction* FindFunction(const v1::CanonicalModule& module, std::string_view name);

// The NOT_FOUND error for a name that is not among `names`, which may repeat.
absl::Status NoSuchKernel(std::string_view name, std::span<const std::string_view> names);

}  // namespace kiln::server
