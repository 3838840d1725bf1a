// The entry points that compile a canonical function.
#include "base/status_macros.h"
#include "core/compiler.h"
#include "core/compiler/compilation.h"
#include "core/formats/canonical.h"
#include "core/ir/entry.h"
#include "core/ir/program.h"
#include "core/mesh/sharding.h"
#include "core/passes/pipeline.h"
#include "core/program/planner.h"
#include "core/signature.h"

namespace kiln {

absl::StatusOr<v1::KernelImage> CompileIfProgram(std::string_view canonical_ir,
                                                 std::string_view target,
                                                 const v1::Options& options) {
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function function, LoadCanonical(store, canonical_ir));
  const bool has_plan = IsProgram(function) || options.has_sharding();
  return has_plan ? Compile(canonical_ir, target, options) : v1::KernelImage();
}

absl::StatusOr<v1::KernelImage> Compile(std::string_view canonical_ir, std::string_view target,
                                        const v1::Options& options) {
  const bool is_interpreted = target == "interpreter";
  Compilation compilation;
  if (!is_interpreted) KILN_RETURN_IF_ERROR(compilation.Configure(target, options));
  Store store;
  KILN_ASSIGN_OR_RETURN(const Function function, LoadCanonical(store, canonical_ir));
  if (options.has_sharding()) {
    return mesh::PlanMember(function, options.sharding(), compilation.passes());
  }
  if (IsProgram(function)) return PlanProgram(function, compilation.passes());
  v1::KernelImage image, refused;
  *refused.mutable_refusals() = compilation.RefusalsOf(function);
  if (!refused.refusals().empty()) return refused;

  const Function entry = AsEntry(function);
  *image.mutable_signature() = SignatureOf(entry);
  if (is_interpreted) {
    image.set_interpreted_ir(canonical_ir);
    KILN_RETURN_IF_ERROR(LowerForInterpreter(entry, compilation.refusals()).status());
    return compilation.IsRefused(*refused.mutable_refusals()) ? refused : image;
  }
  KILN_ASSIGN_OR_RETURN(const Function lowered, LowerQuickly(entry, compilation.passes()));
  if (compilation.IsRefused(*refused.mutable_refusals())) return refused;
  KILN_RETURN_IF_ERROR(compilation.Finish(lowered, image));
  return compilation.IsRefused(*refused.mutable_refusals()) ? refused : image;
}

}  // namespace kiln
