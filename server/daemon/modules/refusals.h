// What a compile job refuses cites nodes by number. This tells it in one caller's lines.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln::server {

using Diagnostics = google::protobuf::RepeatedPtrField<v1::Diagnostic>;

// The refusals of a module's functions.
class Refusals {
 public:
  void Add(const google::protobuf::RepeatedPtrField<v1::Refusal>& refusals,
           const v1::NameTable& names);

  bool empty() const { return found_.empty(); }
  // The first hundred by line, with only their lines and messages.
  Diagnostics ToDiagnostics() const;

 private:
  // A set, since each caller of a function repeats its refusals.
  std::set<std::pair<uint32_t, std::string>> found_;
};

// For the calls whose replies have no diagnostics.
absl::Status MistakesError(const Diagnostics& diagnostics);

}  // namespace kiln::server
