#include "server/daemon/modules/modules.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/daemon/modules/module_description.h"
#include "server/daemon/modules/stored.h"
#include "server/daemon/requests/target.h"

namespace kiln::server {
namespace {

std::vector<ClusterTier::Named> FunctionEntries(const Functions& functions) {
  std::vector<ClusterTier::Named> entries;
  for (const v1::CanonicalFunction& function : functions.outline.functions()) {
    entries.emplace_back(EntryId{EntryKind::kFunction, function.digest()}.Name(),
                         functions.ir[entries.size()]);
  }
  return entries;
}

// The module's digest covers its functions' names and digests, and so how many parameters each has.
std::string Handle(const v1::CompiledModule& module, std::string_view target,
                   const v1::Options& options) {
  const std::string option_bytes = options.SerializeAsString();
  std::vector<std::string_view> parts = {module.digest(), target, option_bytes};
  for (const v1::Kernel& kernel : module.kernels()) {
    for (const v1::Parameter& parameter : kernel.parameters()) parts.push_back(parameter.name());
  }
  for (const v1::Program& program : module.programs()) {
    const v1::Kernel& entry = program.entry();
    for (const v1::Parameter& parameter : entry.parameters()) parts.push_back(parameter.name());
    const auto& weights = entry.names().weights();
    const std::map<uint32_t, std::string_view> in_order(weights.begin(), weights.end());
    for (const auto& [node, hash] : in_order) parts.push_back(hash);
  }
  return Hash(parts);
}

}  // namespace

const v1::CanonicalFunction* FindFunction(const v1::CanonicalModule& module,
                                          std::string_view name) {
  const auto name_of = [](const v1::CanonicalFunction& function) -> std::string_view {
    return function.names().function();
  };
  const auto found = std::ranges::lower_bound(module.functions(), name, {}, name_of);
  return found != module.functions().end() && name_of(*found) == name ? &*found : nullptr;
}

absl::Status NoSuchKernel(std::string_view name, std::span<const std::string_view> names) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string_view> listed;
  for (const std::string_view other : names) {
    if (listed.size() > kMostListed || std::ranges::count(listed, other) > 0) continue;
    listed.push_back(listed.size() < kMostListed ? other : "...");
  }
  return absl::NotFoundError(absl::StrCat("the module has no kernel '", name, "'; it has ",
                                          listed.empty() ? "none" : absl::StrJoin(listed, ", ")));
}

absl::StatusOr<v1::CompileResponse> Modules::Compile(const v1::Source& source,
                                                     std::string_view target,
                                                     const v1::Options& options,
                                                     const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Order order, OrderFromSource(source, target, options, caller));
  v1::CompileResponse response;
  *response.mutable_diagnostics() = order.functions.outline.diagnostics();
  if (!response.diagnostics().empty()) return response;

  Refusals refusals;
  v1::CompiledModule& module = *response.mutable_module();
  KILN_ASSIGN_OR_RETURN(module, Fulfil(order, caller, refusals));
  if (!refusals.empty()) {
    response.clear_module();
    KILN_ASSIGN_OR_RETURN(*response.mutable_diagnostics(), Quote(refusals, source, caller));
    return response;
  }
  if (order.functions.stored.valid()) order.functions.stored.wait();
  module.set_handle(Handle(module, order.target, order.build.options));
  if (cache_.Get({EntryKind::kModule, module.handle()}).blob == nullptr) {
    // They may date from before the store last lost its entries, and the handle is void without.
    cache_.Share(FunctionEntries(order.functions));
    v1::Manifest manifest;
    *manifest.mutable_module() = std::move(order.functions.outline);
    manifest.mutable_module()->clear_weights();
    manifest.set_target(order.target);
    *manifest.mutable_options() = order.build.options;
    cache_.Put({EntryKind::kModule, module.handle()}, manifest.SerializeAsString());
  }
  return response;
}

absl::StatusOr<v1::DigestResponse> Modules::Digest(const v1::DigestRequest& request,
                                                   const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Functions functions, Read(request.source(), caller));
  v1::DigestResponse response;
  response.set_digest(functions.outline.digest());
  *response.mutable_diagnostics() = functions.outline.diagnostics();
  return response;
}

absl::StatusOr<v1::OpenResponse> Modules::Open(const std::string& handle, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Order order, OrderFromHandle(handle));
  v1::OpenResponse response;
  Refusals refusals;
  KILN_ASSIGN_OR_RETURN(*response.mutable_module(), Fulfil(order, caller, refusals));
  if (!refusals.empty()) return MistakesError(refusals.ToDiagnostics());
  response.mutable_module()->set_handle(handle);
  return response;
}

absl::Status Modules::PutWeights(absl::FunctionRef<bool(v1::PutWeightsRequest&)> receive) {
  Weights::Receiver receiver(cache_.weights());
  for (v1::PutWeightsRequest part; receive(part);) {
    KILN_RETURN_IF_ERROR(receiver.Add(part.hash(), part.size(), part.data()));
  }
  return receiver.Finish();
}

absl::StatusOr<std::vector<std::vector<v1::CanonicalFunction>>> Modules::CalleesOf(
    const Order& order, const Caller& caller) {
  CalleeNamer namer(order.functions.outline);
  std::vector<std::vector<v1::CanonicalFunction>> callees(order.functions.ir.size());
  for (size_t index = 0; index < callees.size(); ++index) {
    const v1::CanonicalFunction& function = order.functions.outline.functions(index);
    const EntryId key{EntryKind::kKernel, CachingCompiler::Key(function.digest(), order.build)};
    v1::KernelImage image;
    if (const Blob stored = cache_.Peek(key).blob) {
      KILN_ASSIGN_OR_RETURN(image, ImageOf(stored));
    } else {
      v1::WorkerJob job;
      order.build.AddTo(*job.mutable_plan());
      job.mutable_plan()->mutable_function()->set_ir(*order.functions.ir[index]);
      KILN_RETURN_IF_ERROR(InFunction(function, compiler_.Ask(job, image, caller)));
    }
    for (const v1::Plan::Callee& callee : image.plan().callees()) {
      callees[index].emplace_back(namer.Name(callee, function.names())).set_ir(callee.ir());
    }
  }
  return callees;
}

absl::StatusOr<v1::Manifest> Modules::FindManifest(const std::string& handle) {
  if (!IsHash(handle)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a handle is ", kHashDigits, " hexadecimal digits, not '", handle, "'"));
  }
  const Blob blob = cache_.Get({EntryKind::kModule, handle}).blob;
  v1::Manifest manifest;
  if (blob == nullptr || !manifest.ParseFromString(*blob)) return Evicted();
  return manifest;
}

absl::Status Modules::CheckSource(const v1::Source& source) const {
  if (!v1::Dialect_IsValid(source.dialect())) {
    return absl::InvalidArgumentError(absl::StrCat("there is no dialect ", source.dialect()));
  }
  uint64_t bytes = ContentOf(source).size();
  for (const auto& [name, value] : source.constants()) bytes += name.size() + value.size();
  if (bytes <= max_source_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the source has ", bytes,
                                                   " bytes, and the limit is ",
                                                   BytesText(max_source_), " (--max-source)"));
}

absl::StatusOr<Functions> Modules::Read(const v1::Source& source, const Caller& caller) {
  KILN_RETURN_IF_ERROR(CheckSource(source));
  return compiler_.Read(source, caller);
}

absl::StatusOr<Modules::Order> Modules::OrderFromSource(const v1::Source& source,
                                                        std::string_view target,
                                                        const v1::Options& options,
                                                        const Caller& caller) {
  Order order;
  KILN_ASSIGN_OR_RETURN(order.target, NormalizeTarget(target));
  KILN_ASSIGN_OR_RETURN(const v1::Options normal, NormalizeOptions(options, order.target));
  KILN_ASSIGN_OR_RETURN(order.build, Resolve(order.target, normal));
  KILN_ASSIGN_OR_RETURN(order.functions, Read(source, caller));
  return order;
}

absl::StatusOr<Modules::Order> Modules::OrderFromHandle(const std::string& handle) {
  KILN_ASSIGN_OR_RETURN(const v1::Manifest manifest, FindManifest(handle));
  KILN_ASSIGN_OR_RETURN(Functions functions, FunctionsOf(manifest));
  KILN_ASSIGN_OR_RETURN(Build build, BuildOf(manifest));
  return Order{std::move(functions), manifest.target(), std::move(build)};
}

absl::StatusOr<Functions> Modules::FunctionsOf(const v1::Manifest& manifest) {
  std::optional<Functions> functions = compiler_.Recall(manifest.module());
  if (!functions) return Evicted();
  return *std::move(functions);
}

absl::StatusOr<Build> Modules::BuildOf(const v1::Manifest& manifest) {
  // A newer Kiln may have written it.
  KILN_ASSIGN_OR_RETURN(const v1::Options options,
                        NormalizeOptions(manifest.options(), manifest.target()));
  return Resolve(manifest.target(), options);
}

absl::StatusOr<Build> Modules::Resolve(std::string target, const v1::Options& options) {
  if (target == "cpu") absl::StrAppend(&target, ":", executors_.host().cpu());
  if (target == "cuda") {
    const v1::CudaStatus cuda = executors_.FindGpus();
    if (cuda.gpus().empty()) {
      return absl::UnimplementedError(absl::StrCat(
          "the target 'cuda' means the daemon's GPU, and it has none (", cuda.gpu_problem(),
          "); compile for an architecture, such as cuda:sm_90a, or run on sim"));
    }
    absl::StrAppend(&target, ":", cuda.gpus(0).architecture());
  }
  return compiler_.BuildFor(target, options);
}

absl::StatusOr<KernelSet> Modules::Gather(const Functions& functions, const Build& build,
                                          const Caller& caller) {
  KernelSet kernels(cache_, compiler_, functions, build);
  KILN_RETURN_IF_ERROR(kernels.Gather(caller, progress_));
  return kernels;
}

absl::StatusOr<v1::CompiledModule> Modules::Fulfil(const Order& order, const Caller& caller,
                                                   Refusals& refusals) {
  KILN_ASSIGN_OR_RETURN(const KernelSet kernels, Gather(order.functions, order.build, caller));
  v1::CompiledModule module =
      DescribeModule(order.functions.outline, kernels, weights(), metrics_, refusals);
  module.set_target(order.build.target);
  return module;
}

absl::StatusOr<Diagnostics> Modules::Quote(const Refusals& refusals, const v1::Source& source,
                                           const Caller& caller) {
  v1::WorkerJob job;
  *job.mutable_quote()->mutable_source() = source;
  *job.mutable_quote()->mutable_diagnostics() = refusals.ToDiagnostics();
  v1::CanonicalModule quoted;
  KILN_RETURN_IF_ERROR(compiler_.Ask(job, quoted, caller));
  return quoted.diagnostics();
}

}  // namespace kiln::server
