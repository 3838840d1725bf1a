// The values that a command line gives to the parameters and symbols of a kernel or a program.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/assignments.h"
#include "client/cli/commands.h"
#include "client/cli/safetensors.h"
#include "client/cpp/module.h"

namespace kiln::client {

class Bindings {
 public:
  // Reads the assignments and the --inputs files. An assignment wins over those files.
  static absl::StatusOr<Bindings> Parse(const Invocation& invocation);

  // Nothing if the parameter was given no value.
  absl::StatusOr<std::optional<Array>> TensorFor(const Parameter& parameter) const;
  absl::StatusOr<std::optional<Argument>> ScalarFor(const Parameter& parameter) const;

  // The assignments that name no parameter of `entry` are its symbols.
  absl::StatusOr<LaunchOptions> OptionsFor(const Entry& entry) const;

  // For each entry, the assignments whose names are among its parameters or in its shapes. Refuses
  // one that none of several takes.
  absl::StatusOr<std::vector<Bindings>> ShareAmong(const std::vector<Entry>& entries) const;

  // The symbols in the entry's shapes that neither an assignment nor a given tensor settles.
  std::set<std::string> UnknownSizes(const Entry& entry) const;

  // The error for a parameter that needs a value, and has none.
  absl::Status Missing(const Entry& entry, const Parameter& parameter) const;

 private:
  Assignments assignments_;
  std::shared_ptr<NamedArrays> inputs_ = std::make_shared<NamedArrays>();
  double timeout_seconds_ = 0;
};

}  // namespace kiln::client
