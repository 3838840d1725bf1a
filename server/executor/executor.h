#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/runtime/arguments.h"
#include "kiln/v1/internal.pb.h"
#include "server/common/channel.h"
#include "server/executor/cpu_context.h"
#include "server/executor/kernels.h"
#include "server/executor/storage.h"

namespace kiln::server {

// Holds one session's tensors, and carries out its commands. For one thread.
class Executor {
 public:
  Executor(const v1::ExecutorSetup& setup, int threads, Kernels& kernels, Channel& daemon);

  // Answers requests until the daemon hangs up.
  void Serve();

 private:
  struct Tensor {
    Storage storage;
    Type type;
    runtime::Layout layout;

    uint64_t bytes() const { return layout.end * Bytes(type); }
  };

  absl::Status Execute(const v1::Command& command);
  absl::Status Allocate(const v1::Allocate& allocate);
  absl::Status Write(const v1::Write& write);
  absl::Status Read(const v1::Read& read);
  absl::Status Launch(const v1::Launch& launch);
  void Free(const v1::Free& free);

  absl::StatusOr<runtime::Argument> Resolve(const v1::Argument& argument);
  absl::Status Run(const Kernels::Ready& kernel, const runtime::Call& call,
                   runtime::Binding binding, uint32_t timed_runs);
  absl::StatusOr<Tensor*> FindTensor(uint64_t id);
  absl::StatusOr<Tensor> MakeTensor(Type type, const runtime::Layout& layout);
  std::string MemoryUse() const;
  absl::Status Flush();

  const std::string earlier_loss_;
  Kernels& kernels_;
  Channel& daemon_;
  SessionMemory memory_;
  CpuContext context_;
  absl::flat_hash_map<uint64_t, Tensor> tensors_;
  v1::ExecutorResponse response_;
  size_t response_bytes_ = 0;  // Of the tensor data in it.
};

}  // namespace kiln::server
