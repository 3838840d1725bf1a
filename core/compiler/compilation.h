// What compiling and listing share: a target with its options, and the back end for it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/compiler/refusals.h"
#include "core/passes/passes.h"
#include "core/schedule/choices.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {

inline constexpr std::string_view kSimulator = "sim";
inline constexpr std::string_view kSimulatedTarget = "cuda:sm_90a";

inline bool IsGpuTarget(std::string_view target) {
  return target == kSimulator || target.starts_with("cuda:");
}

// What a back end makes. All are for people but kBinary, which a listing makes only to time it.
enum class Artifact : uint8_t { kNone, kSource, kAssembly, kBinary };

// One function on its way to machine code. Its passes() point into it.
class Compilation {
 public:
  Compilation() = default;
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;

  // Without it, there are no passes and no machine code, as for the interpreter.
  absl::Status Configure(std::string_view target, const v1::Options& options);
  // `choices` must outlive the passes.
  void RecordChoices(std::vector<TileChoice>& choices) { passes_.choices = &choices; }

  const Choices& decisions() const { return decisions_; }
  const PassOptions& passes() const { return passes_; }
  std::vector<Refusal>& refusals() { return refusals_; }
  bool is_gpu() const { return !passes_.gpu.architecture.empty(); }

  // Those that show before any pass.
  Refusals RefusalsOf(Function function) const;
  // Hands over those of the passes and the back end, and says whether there were any.
  bool IsRefused(Refusals& refusals);

  // Gives `image` its binary, and what loading that needs.
  absl::Status Finish(Function lowered, v1::KernelImage& image);
  absl::StatusOr<std::string> Generate(Function lowered, Artifact artifact);

 private:
  PassOptions passes_ = {.schedule = false};
  bool is_simulated_ = false, fast_math_ = false;
  std::vector<Refusal> refusals_;
  Choices decisions_;
  v1::GpuProgram program_;
};

}  // namespace kiln
