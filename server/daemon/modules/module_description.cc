#include "server/daemon/modules/module_description.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/runtime/plan.h"
#include "core/runtime/signature.h"

namespace kiln::server {
namespace {

void DescribeSignature(const v1::Signature& signature, v1::Kernel& kernel) {
  kernel.set_result(signature.result());
  for (const v1::Slot& slot : signature.parameters()) {
    const v1::TensorType& tensor = slot.tensor();
    v1::Parameter& parameter = *kernel.add_parameters();
    parameter.set_name(runtime::NodeName(kernel.names(), slot.node()));
    parameter.set_dtype(slot.dtype());
    parameter.set_tensor(slot.has_tensor());
    parameter.set_written(tensor.written());
    parameter.set_strided(!tensor.strides().empty() || tensor.has_element_offset());
    for (const v1::Size& extent : tensor.shape()) {
      parameter.add_shape(runtime::SizeText(extent, signature, kernel.names()));
    }
  }
}

void DescribeResults(const v1::KernelImage& image, v1::Program& program) {
  const v1::Plan& plan = image.plan();
  const v1::Signature signature = runtime::WithFetchedSymbols(image.signature(), plan);
  *program.mutable_grouping() = plan.grouping();
  for (const v1::Plan::Value& value : plan.results()) {
    v1::Parameter& result = *program.add_results();
    result.set_tensor(value.has_tensor());
    result.set_dtype(value.has_tensor() ? plan.tensors(value.tensor()).dtype() : "int64");
    if (!value.has_tensor()) continue;
    for (const v1::Size& extent : plan.tensors(value.tensor()).shape()) {
      result.add_shape(runtime::SizeText(extent, signature, program.entry().names()));
    }
  }
}

// Of the names that share a compile, the first caused it, and the others joined.
class Origins {
 public:
  explicit Origins(Metrics& metrics) : metrics_(metrics) {}

  v1::Origin Of(const std::string& name, const KernelSet::Member& member) {
    const auto [entry, is_new] = by_name_.try_emplace(name, member.cached.origin);
    if (!is_new) return entry->second;
    if (!told_.insert(&member).second && entry->second == v1::ORIGIN_COMPILED) {
      entry->second = v1::ORIGIN_JOINED;
    }
    metrics_.CountKernel(member.key, entry->second, member.compile_seconds);
    return entry->second;
  }

 private:
  Metrics& metrics_;
  absl::flat_hash_map<std::string, v1::Origin> by_name_;
  absl::flat_hash_set<const KernelSet::Member*> told_;
};

}  // namespace

v1::CompiledModule DescribeModule(const v1::CanonicalModule& outline, const KernelSet& kernels,
                                  Weights& weights, Metrics& metrics, Refusals& refusals) {
  Origins origins(metrics);
  const auto describe = [&](const v1::CanonicalFunction& function) {
    const KernelSet::Member& member = kernels.Of(function.digest());
    v1::Kernel kernel;
    kernel.set_name(function.names().function());
    kernel.set_key(member.key);
    if (member.tuned) *kernel.mutable_tuning() = member.tuned->tuning;
    kernel.set_digest(function.digest());
    kernel.set_origin(origins.Of(kernel.name(), member));
    *kernel.mutable_names() = function.names();
    refusals.Add(member.image.refusals(), kernel.names());
    DescribeSignature(member.image.signature(), kernel);
    return kernel;
  };

  v1::CompiledModule module;
  module.set_digest(outline.digest());
  CalleeNamer namer(outline);
  absl::flat_hash_set<std::string> cited;
  for (const v1::CanonicalFunction& function : outline.functions()) {
    const v1::KernelImage& image = kernels.Of(function.digest()).image;
    if (!image.has_plan()) {
      *module.add_kernels() = describe(function);
      continue;
    }
    v1::Program& program = *module.add_programs();
    *program.mutable_entry() = describe(function);
    DescribeResults(image, program);
    for (const v1::Plan::Callee& callee : image.plan().callees()) {
      (*program.add_kernels() = describe(namer.Name(callee, function.names()))).clear_names();
    }
    for (const std::string& hash : runtime::WeightsOf(image.plan(), function.names())) {
      if (cited.insert(hash).second && !weights.Has(hash)) module.add_missing_weights(hash);
    }
  }
  return module;
}

}  // namespace kiln::server
