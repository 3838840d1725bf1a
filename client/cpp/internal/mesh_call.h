// Runs a kernel or a program on a mesh: as one Call for each member, of that member's part of it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/internal/call.h"
#include "client/cpp/internal/mesh_state.h"

namespace kiln::client {

// Absent for a call on one device.
std::optional<Mesh> MeshOf(const std::vector<Argument>& arguments, const LaunchOptions& options);

// Borrows the arguments.
class MeshCall {
 public:
  // As the Run for one device. It gives member 0's result, with the slowest member's times.
  static absl::StatusOr<BatchResult> Run(const Mesh& mesh, Entry::State& entry,
                                         const std::vector<Argument>& arguments,
                                         const LaunchOptions& options, uint32_t timed_runs,
                                         std::optional<Amend> amend);

  // The results lie as `placements` say, or else as suits the program.
  static absl::StatusOr<std::vector<Program::Result>> RunProgram(
      const Mesh& mesh, const Program& program, const std::vector<Argument>& arguments,
      const LaunchOptions& options, const std::vector<std::string>& placements = {});

 private:
  MeshCall(const Mesh& mesh, Entry::State& entry, const std::vector<Argument>& arguments,
           const LaunchOptions& options)
      : mesh_(*mesh.state_), entry_(entry), arguments_(arguments), options_(options) {}

  absl::StatusOr<BatchResult> Execute(uint32_t timed_runs, const std::vector<std::string>& results,
                                      std::optional<Amend> amend);
  absl::StatusOr<mesh::Placement> PlacementOf(const Parameter& parameter,
                                              const Argument& argument) const;
  absl::StatusOr<Resources> Load(const std::vector<std::string>& results);
  absl::Status UpdateArrays(const Call& first, const std::vector<Batch>& launches,
                            std::vector<Batch> reads);

  Mesh::State& mesh_;
  Entry::State& entry_;
  const std::vector<Argument>& arguments_;
  const LaunchOptions& options_;
  // One for each argument, and empty for a scalar.
  std::vector<mesh::Placement> placements_;
};

}  // namespace kiln::client
