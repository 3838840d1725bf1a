// What the parts of the verifier share. Internal to it.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/error_codes.h"
#include "core/ir/verifier.h"

namespace kiln {

// Keeps the first violation. Each check says whether there is none yet.
class Verdict {
 public:
  explicit Verdict(Provenance provenance) : is_input_(provenance == Provenance::kInput) {}

  bool is_input() const { return is_input_; }
  bool ok() const { return !violation_; }
  const std::optional<Violation>& violation() const { return violation_; }

  void Locate(Node node) {
    if (node.origin() != 0 && !node.Is<AnyParameter>()) origin_ = node.origin();
  }

  bool Require(bool condition, ErrorCode code, const auto&... words) {
    if (!condition && ok()) violation_ = {origin_, code, absl::StrCat(words...)};
    return ok();
  }
  bool Require(const absl::Status& status, ErrorCode code) {
    return Require(status.ok(), code, status.message());
  }

 private:
  const bool is_input_;
  std::optional<Violation> violation_;
  uint32_t origin_ = 0;
};

// Each node by itself: its fields, and then its types.
void VerifyNodes(Node root, Verdict& verdict);
// A tile call or a pipeline, whose children are verified. Any other node passes.
void VerifyTileNode(Node node, Verdict& verdict);
// Likewise a statement of a program.
void VerifyProgramNode(Node node, Verdict& verdict);
// A node of nodes.def's meshes, whose fields and children's fields are verified.
void VerifyMeshNode(Node node, Verdict& verdict);
// What a program may hold, in a function whose nodes are verified. A kernel passes.
void VerifyProgram(Function function, Verdict& verdict);
// Names, jumps and returns, in a function whose nodes are verified. Not in its callees.
void VerifyScopes(Function function, Verdict& verdict);

}  // namespace kiln
