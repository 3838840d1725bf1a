// Turns the arguments of one call into a Launch, and the transfers around it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/internal/kernel_state.h"

namespace kiln::client {

// Borrows the kernel and the arguments. The executor checks dtypes and shapes; only what it cannot
// see is checked here.
class Call {
 public:
  static absl::StatusOr<Call> Bind(const Entry::State& kernel,
                                   const std::vector<Argument>& arguments,
                                   const LaunchOptions& options, uint32_t timed_runs);
  // The part of a call on a mesh that falls to one member, whose session this is.
  static absl::StatusOr<Call> BindMember(const Entry::State& kernel,
                                         std::shared_ptr<Session> session, uint32_t member,
                                         const std::vector<Argument>& arguments,
                                         const LaunchOptions& options, uint32_t timed_runs);

  const std::shared_ptr<Session>& session() const { return session_; }
  bool has_arrays() const { return !hosts_.empty() || !outputs_.empty(); }

  // Adds the launch of the loaded `kernel`, with its uploads and reads, and returns it.
  v1::Launch& AddTo(Batch& batch, uint64_t kernel) const;
  void UpdateArrays(BatchResult& result) const;

 private:
  // The caller's array, and the temporary tensor that stands in for it.
  struct HostTensor {
    uint64_t id;
    ArrayView array;
    std::string_view parameter;
    bool written;
  };

  Call(const Entry::State& kernel, std::shared_ptr<Session> session, std::optional<uint32_t> member)
      : kernel_(&kernel), session_(std::move(session)), member_(member) {}

  absl::Status Fill(const std::vector<Argument>& arguments, const LaunchOptions& options,
                    uint32_t timed_runs);
  absl::Status Add(const Parameter& parameter, const Argument& argument);
  absl::StatusOr<uint64_t> ResidentId(const Parameter& parameter, const Tensor& tensor) const;
  absl::StatusOr<uint64_t> HostId(const Parameter& parameter, const ArrayView& array);
  template <typename... Parts>
  absl::Status Refusal(const Parts&... parts) const;

  const Entry::State* kernel_;
  std::shared_ptr<Session> session_;
  std::optional<uint32_t> member_;
  v1::Launch launch_;
  std::vector<HostTensor> hosts_;
  std::vector<std::pair<uint64_t, Array*>> outputs_;
};

}  // namespace kiln::client
