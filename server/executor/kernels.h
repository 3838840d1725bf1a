#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/lru.h"
#include "server/executor/cpu_context.h"
#include "server/executor/linker.h"

namespace kiln::server {

// A session's kernels, by id. Only those used lately stay linked, since each takes some of the
// process's limited mappings. For one thread. Errors are FAILED_PRECONDITION.
class Kernels {
 public:
  // Valid until the next call.
  struct Ready {
    const v1::Signature& signature;
    const v1::NameTable& names;
    const CpuKernel& code;
  };

  absl::Status Load(const v1::ExecutorRequest::Code& code);
  absl::StatusOr<Ready> Find(uint64_t id);
  void Free(uint64_t id);

 private:
  struct Kernel {
    v1::KernelImage image;
    v1::NameTable names;
  };

  Linker linker_;
  absl::flat_hash_map<uint64_t, Kernel> kernels_;
  Lru<uint64_t, CpuKernel> linked_;
};

}  // namespace kiln::server
