// A module's public kernels and programs, loaded into this process. Both classes are cheap to copy,
// are thread-safe, and need no daemon. The code is unloaded with the last of them.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/array.h"
#include "client/cpp/module.h"

namespace kiln::client {

struct DlpackDeleter {
  void operator()(DLManagedTensorVersioned* tensor) const { tensor->deleter(tensor); }
};
// It may outlive its Library. One that a program has written in place views that argument.
using DlpackTensor = std::unique_ptr<DLManagedTensorVersioned, DlpackDeleter>;

// A kernel or a program. It works on the tensors' own memory, and a failure is a LaunchFailure.
class LibraryFunction {
 public:
  // All are borrowed. A DLTensor may always be written, and the others say whether they may.
  using Argument = std::variant<const DLTensor*, const DLManagedTensorVersioned*, ArrayView,
                                int64_t, uint64_t, double>;
  using Result = std::variant<DlpackTensor, bool, int64_t, uint64_t, double>;

  const std::string& name() const { return name_; }
  // A program's are flattened.
  const std::vector<Parameter>& parameters() const { return parameters_; }

  // Returns a kernel's scalar, if it has one, or a program's results, flattened. On a GPU the work
  // is queued on `stream`, a CUstream or cudaStream_t.
  absl::StatusOr<std::vector<Result>> operator()(std::span<const Argument> arguments,
                                                 void* stream = nullptr) const;
  absl::StatusOr<std::vector<Result>> operator()(std::initializer_list<Argument> arguments,
                                                 void* stream = nullptr) const {
    return (*this)(std::span(arguments), stream);
  }

 private:
  friend class Library;
  struct Code;

  LibraryFunction() = default;

  std::shared_ptr<const Code> code_;
  int32_t index_ = 0;
  uint32_t results_ = 0;
  std::string name_;
  std::vector<Parameter> parameters_;
};

class Library {
 public:
  // Loads what Module::Export or `kiln compile -o` wrote, as the file is now.
  static absl::StatusOr<Library> Open(const std::string& path) { return Open(path, false); }

  // Such as "cpu:x86-64-v3".
  const std::string& target() const { return target_; }
  // Sorted by name.
  const std::vector<LibraryFunction>& functions() const { return functions_; }
  absl::StatusOr<LibraryFunction> Find(std::string_view name) const;

 private:
  friend class Module;

  Library() = default;

  // No other code loads a private file.
  static absl::StatusOr<Library> Open(const std::string& path, bool is_private);

  std::string target_;
  std::vector<LibraryFunction> functions_;
};

}  // namespace kiln::client
