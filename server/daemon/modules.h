#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "kiln/v1/service.pb.h"
#include "server/cache/cache.h"
#include "server/daemon/caching_compiler.h"
#include "server/daemon/refusals.h"

namespace kiln::server {

// Whether the client has stopped waiting. Called only on the thread that it was given to.
using Abandoned = absl::FunctionRef<bool()>;

// The calls of service.proto that deal in whole modules and their handles. Thread-safe.
class Modules {
 public:
  // What a session needs to launch a kernel. `names` points into a Manifest.
  struct Launchable {
    Blob image;
    const v1::NameTable* names;
  };

  Modules(Cache& cache, CachingCompiler& compiler, std::string host_cpu, uint64_t max_source)
      : cache_(cache),
        compiler_(compiler),
        host_cpu_(std::move(host_cpu)),
        max_source_(max_source) {}

  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request,
                                              Abandoned abandoned);
  absl::StatusOr<v1::DigestResponse> Digest(const v1::DigestRequest& request);
  absl::StatusOr<v1::OpenResponse> Open(const std::string& handle, Abandoned abandoned);
  absl::StatusOr<v1::ShowResponse> Show(const v1::ShowRequest& request, Abandoned abandoned);
  absl::StatusOr<v1::FormatResponse> Format(const v1::FormatRequest& request);
  absl::StatusOr<v1::CompareResponse> Compare(const v1::CompareRequest& request);
  absl::StatusOr<v1::ListOperatorsResponse> ListOperators();

  absl::StatusOr<v1::Manifest> FindManifest(const std::string& handle);
  // Compiles the kernel again if it has been evicted.
  absl::StatusOr<Launchable> FindKernel(const v1::Manifest& manifest, std::string_view name);

 private:
  // A module, and how the client asked for it to be compiled.
  struct Order {
    Functions functions;
    std::string target;  // Not resolved.
    Build build;
  };

  absl::Status CheckSource(const v1::Source& source) const;
  absl::StatusOr<Functions> Read(const v1::Source& source);
  absl::StatusOr<Order> OrderFromSource(const v1::Source& source, std::string_view target,
                                        const v1::Options& options);
  absl::StatusOr<Order> OrderFromHandle(const std::string& handle);
  // All but the handle. The module is of no use if this adds to `refusals`.
  absl::StatusOr<v1::CompiledModule> Fulfil(const Order& order, Abandoned abandoned,
                                            Refusals& refusals);
  // Has a worker find the refusals' lines in the source.
  absl::StatusOr<Diagnostics> Quote(const Refusals& refusals, const v1::Source& source);

  Cache& cache_;
  CachingCompiler& compiler_;
  const std::string host_cpu_;
  const uint64_t max_source_;
};

// The NOT_FOUND error for a name that is not among `names`.
absl::Status NoSuchKernel(std::string_view name, std::span<const std::string_view> names);

}  // namespace kiln::server
