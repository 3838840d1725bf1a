// Compiled modules, and their kernels and programs. All are cheap to copy, thread-safe, and may
// outlive their Client.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/array.h"
#include "client/cpp/mesh.h"
#include "client/cpp/tensor.h"
#include "client/cpp/tuning.h"

namespace kiln::v1 {
class Program;
}  // namespace kiln::v1

namespace kiln::client {

class Library;
struct Provenance;

// The arrays that a source cites by `kiln.weight`. A Module keeps them, to send again.
using Weights = std::vector<std::shared_ptr<const Array>>;

struct Parameter {
  std::string name;
  std::string dtype;
  // Otherwise it is a scalar.
  bool tensor = false;
  // A tensor's extents as text: "128", "n * 2".
  std::vector<std::string> shape;
  bool written = false;

  // As in "float32[n, 4]" or "int64".
  std::string TypeText() const;
};

// A tensor of zeros whose shape the executor infers from the other arguments and the symbols.
// After the launch it is fetched into `*array`.
struct Output {
  Array* array;
  // How it lies during a call on a mesh.
  std::string placement = {};
};

// A call on a mesh replicates its arrays, and takes no Tensor.
using Argument = std::variant<ArrayView, Tensor, MeshTensor, Output, int64_t, uint64_t, double>;

// What a kernel returns. A float of any width is a double.
using Scalar = std::variant<bool, int64_t, uint64_t, double>;

struct LaunchOptions {
  // The daemon has a limit of its own.
  absl::Duration timeout = absl::InfiniteDuration();
  // Values for the symbols that no argument gives.
  std::map<std::string, int64_t> symbols;
  // Where to run it, if no argument is a MeshTensor.
  std::optional<Mesh> mesh;
};

// What kernels and programs share.
class Entry {
 public:
  struct State;

  const std::string& name() const;
  // Its cache key, into which no name or line enters.
  const std::string& key() const;
  // Where the daemon found it: "compiled", "joined", "memory", "disk" or "cluster".
  std::string origin() const;
  const std::vector<Parameter>& parameters() const;

  // Calls it `repeat` times, and returns each run's seconds, by the clock of what ran it.
  absl::StatusOr<std::vector<double>> Time(const std::vector<Argument>& arguments, int repeat,
                                           const LaunchOptions& options = {}) const;

  // Starts it after earlier launches, on Tensors and numbers only. Client::Wait returns any failure
  // that the executor finds. What it returns is dropped.
  absl::Status Enqueue(const std::vector<Argument>& arguments,
                       const LaunchOptions& options = {}) const;

 protected:
  explicit Entry(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::shared_ptr<State>& state() const { return state_; }

 private:
  friend class MeshCall;

  std::shared_ptr<State> state_;
};

class Kernel : public Entry {
 public:
  // The dtype of the scalar that it returns. Empty if it returns nothing.
  const std::string& result() const;
  // Absent unless it had been tuned for the daemon's hardware.
  std::optional<Tuning> tuning() const;

  // Runs it, and updates the arrays that it writes. On failure they are left as they were.
  absl::Status operator()(const std::vector<Argument>& arguments,
                          const LaunchOptions& options = {}) const;

  // The same, for a kernel that returns a scalar.
  absl::StatusOr<Scalar> Evaluate(const std::vector<Argument>& arguments,
                                  const LaunchOptions& options = {}) const;

 private:
  friend class Client;

  explicit Kernel(std::shared_ptr<State> state) : Entry(std::move(state)) {}
};

// What one kernel takes of one run of a program.
struct KernelTime {
  std::string name;
  int calls = 0;
  // Of all those calls together: the median over the runs.
  double seconds = 0;
};

// A graph function, which runs in one round trip. Tuples among its parameters and its results are
// flattened.
class Program : public Entry {
 public:
  // An integer is a size. A call on a mesh returns MeshTensors.
  using Result = std::variant<Tensor, MeshTensor, int64_t>;
  using Fetched = std::variant<Array, int64_t>;

  // Each is named by its place in the source's tuples: "output" alone, or "output_0", "output_1_0".
  const std::vector<Parameter>& results() const { return *results_; }

  // Runs it, and updates the arrays that it writes. The results stay on the server.
  absl::StatusOr<std::vector<Result>> operator()(const std::vector<Argument>& arguments,
                                                 const LaunchOptions& options = {}) const;
  // The same, but the results come back with the reply.
  absl::StatusOr<std::vector<Fetched>> Fetch(const std::vector<Argument>& arguments,
                                             const LaunchOptions& options = {}) const;

  // Calls it `repeat` times, and returns what each kernel took, the costliest first. On a mesh,
  // that is of the member whose kernels took longest.
  absl::StatusOr<std::vector<KernelTime>> Profile(const std::vector<Argument>& arguments,
                                                  int repeat,
                                                  const LaunchOptions& options = {}) const;

 private:
  friend class Client;

  Program(std::shared_ptr<State> state, const v1::Program& compiled);

  std::shared_ptr<const std::vector<Parameter>> results_;
};

class Module {
 public:
  // What Client::Open takes, in any process, and after the daemon restarts.
  const std::string& handle() const { return handle_; }
  const std::string& digest() const { return digest_; }
  // As the daemon resolved it, such as "cpu:x86-64-v3".
  const std::string& target() const { return target_; }
  // The public ones, and those that its programs run. Sorted by name, as the programs are.
  const std::vector<Kernel>& kernels() const { return kernels_; }
  const std::vector<Program>& programs() const { return programs_; }

  absl::StatusOr<Kernel> Find(std::string_view name) const;
  absl::StatusOr<Program> FindProgram(std::string_view name) const;

  // Brings its public kernels and programs into this process, compiled for this CPU. Each call
  // makes a new Library (library.h).
  absl::StatusOr<Library> Load() const;
  // Writes a shared library for Library::Open or TVM-FFI, weights and all. An existing file is
  // replaced whole or not at all.
  absl::Status Export(const std::string& path) const;

 private:
  friend class Client;

  Module() = default;

  std::shared_ptr<const Provenance> provenance_;
  std::string handle_;
  std::string digest_;
  std::string target_;
  std::vector<Kernel> kernels_;
  std::vector<Program> programs_;
};

}  // namespace kiln::client
