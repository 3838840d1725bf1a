// Meshes, and the tensors that are spread over them. Both are cheap to copy, thread-safe, and may
// outlive their Client.
//
// A placement has an entry for each axis of the mesh, as in "S[0], R". "R" replicates the tensor,
// "S[k]" splits its axis k as numpy.array_split does, and with "P[sum]", "P[prod]", "P[min]" or
// "P[max]" it is that reduction of what the members hold. An empty one replicates along every axis.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/array.h"

namespace kiln::client {

class MeshTensor;

struct MeshOptions {
  std::string target = "cpu";
  // A daemon for each member, or fewer, which take equal blocks of consecutive members. Empty means
  // the client's own. They get the client's credentials.
  std::vector<std::string> addresses;
  // For each member's kernels on the CPU. 0 shares each daemon's out among its members.
  uint32_t threads = 0;
  // For "cuda", one for each member. Empty numbers each daemon's members from the client's GPU on.
  std::vector<uint32_t> gpus;
  // How long a member may take to join, and how long a transfer may stand still.
  absl::Duration timeout = absl::Seconds(60);
};

struct MeshMember {
  std::string address;
  // Only "cuda" heeds it.
  uint32_t gpu = 0;
  // Of its executor, on its host.
  int pid = 0;
};

// A grid of executors, which Client::MakeMesh starts. Its calls take turns. An error names the
// member that caused it; after one with `tensors_lost`, the mesh is at an end.
class Mesh {
 public:
  struct State;

  const std::vector<int64_t>& shape() const;
  // In row-major order.
  const std::vector<MeshMember>& members() const;

  absl::StatusOr<MeshTensor> Upload(const ArrayView& array, std::string_view placement = "") const;
  absl::StatusOr<MeshTensor> Zeros(const TensorType& type, std::string_view placement = "") const;

  // Ends it now, and not with the last of its copies and tensors.
  void Close() const;

  bool operator==(const Mesh&) const = default;

 private:
  friend class Client;
  friend class MeshCall;
  friend class MeshTensor;

  explicit Mesh(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// A kernel or a program that is given one runs on its mesh. Copies name the same tensor, which is
// freed with the last.
class MeshTensor {
 public:
  struct State;

  Mesh mesh() const;
  // Of the whole tensor.
  const TensorType& type() const;
  std::string placement() const;

  // Fetches the whole tensor.
  absl::StatusOr<Array> Read() const;
  // Fetches what each member holds.
  absl::StatusOr<std::vector<Array>> Shards() const;
  // A new tensor with the same elements, which go from member to member.
  absl::StatusOr<MeshTensor> Redistribute(std::string_view placement) const;

 private:
  friend class Call;
  friend class Mesh;
  friend class MeshCall;

  explicit MeshTensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace kiln::client
