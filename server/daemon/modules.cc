#include "server/daemon/modules.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "core/runtime/plan.h"
#include "server/common/hash.h"
#include "server/daemon/kernel_set.h"
#include "server/daemon/module_description.h"
#include "server/daemon/parallel.h"
#include "server/daemon/target.h"

namespace kiln::server {
namespace {

absl::StatusOr<int> FindFunction(const v1::CanonicalModule& module, std::string_view name) {
  const auto name_of = [](const v1::CanonicalFunction& function) -> std::string_view {
    return function.names().function();
  };
  const auto found = std::ranges::lower_bound(module.functions(), name, {}, name_of);
  if (found != module.functions().end() && name_of(*found) == name) {
    return found - module.functions().begin();
  }
  std::vector<std::string_view> names;
  std::ranges::transform(module.functions(), std::back_inserter(names), name_of);
  return NoSuchKernel(name, names);
}

std::vector<ClusterTier::Named> FunctionEntries(const Functions& functions) {
  std::vector<ClusterTier::Named> entries;
  for (const v1::CanonicalFunction& function : functions.outline.functions()) {
    entries.emplace_back(EntryId{EntryKind::kFunction, function.digest()}.Name(),
                         functions.ir[entries.size()]);
  }
  return entries;
}

void AddListing(const v1::Listing& listing, std::string_view kernel, v1::ShowResponse& response) {
  const bool is_apart = !response.text().empty() && !listing.text().empty();
  absl::StrAppend(response.mutable_text(), is_apart ? "\n" : "", listing.text());
  for (const v1::PassReport& pass : listing.passes()) {
    (*response.add_passes() = pass).set_kernel(kernel);
  }
}

// Heads the code with a comment, at the stages that a tuning changes.
void MarkTuned(const v1::ShowRequest& request, const v1::Tuning& tuning, v1::Listing& listing) {
  constexpr std::pair<std::string_view, std::string_view> kComments[] = {
      {"schedule", "#"}, {"lowered", "#"}, {"llvm", ";"},
      {"asm", "#"},      {"cuda", "//"},   {"ptx", "//"}};
  for (const auto& [stage, comment] : kComments) {
    if (stage != request.stage() || tuning.choices().empty() || listing.text().empty()) continue;
    listing.set_text(absl::StrCat(comment, " Tuned for ", tuning.hardware(), ", with the choices ",
                                  absl::StrJoin(tuning.choices(), ", "), ".\n", listing.text()));
  }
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

// With no weights. Only a member's part can be refused here, since no Compile has seen it.
absl::StatusOr<Launchable> ToLaunchable(const v1::CanonicalFunction& function,
                                        const KernelSet::Member& own, const KernelSet& kernels) {
  const v1::Plan& plan = own.image.plan();
  // A member has a plan for a kernel too.
  const std::string_view kind = plan.has_whole()       ? "function"
                                : own.image.has_plan() ? "program"
                                                       : "kernel";
  Launchable launchable{
      .stored = own.cached.stored, .names = function.names(), .kind = kind, .key = own.key};
  launchable.entries = {{EntryKind::kKernel, own.key}, {EntryKind::kFunction, function.digest()}};
  if (own.tuned) launchable.entries.push_back(own.tuned->id);
  Refusals refusals;
  refusals.Add(own.image.refusals(), function.names());
  for (const v1::Plan::Callee& callee : plan.callees()) {
    const KernelSet::Member& member = kernels.Of(callee.digest());
    if (!member.image.refusals().empty()) {
      refusals.Add(member.image.refusals(), runtime::CalleeNames(callee, function.names()));
    }
    launchable.callees.push_back({member.key, member.cached.stored});
    launchable.entries.push_back({EntryKind::kKernel, member.key});
    launchable.entries.push_back({EntryKind::kFunction, callee.digest()});
    if (member.tuned) launchable.entries.push_back(member.tuned->id);
  }
  if (!refusals.empty()) return MistakesError(refusals.ToDiagnostics());
  return launchable;
}

absl::Status CheckShown(const v1::ShowRequest& request, const v1::ShowResponse& response) {
  if (!response.text().empty()) return absl::OkStatus();
  if (request.stage() == "plan") {
    return absl::InvalidArgumentError("only a program, an R.function, has the stage 'plan'");
  }
  if (request.stage() == "sharded") {
    return absl::InvalidArgumentError(
        "the stage 'sharded' needs a mesh: give its shape, or annotate the program");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status NoSuchKernel(std::string_view name, std::span<const std::string_view> names) {
  constexpr size_t kMostListed = 20;
  return absl::NotFoundError(
      absl::StrCat("the module has no kernel '", name, "'; it has ", names.empty() ? "none" : "",
                   absl::StrJoin(names.first(std::min(names.size(), kMostListed)), ", "),
                   names.size() > kMostListed ? ", ..." : ""));
}

absl::StatusOr<v1::CompileResponse> Modules::Compile(const v1::CompileRequest& request,
                                                     const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(
      Order order, OrderFromSource(request.source(), request.target(), request.options(), caller));
  v1::CompileResponse response;
  *response.mutable_diagnostics() = order.functions.outline.diagnostics();
  if (!response.diagnostics().empty()) return response;

  Refusals refusals;
  v1::CompiledModule& module = *response.mutable_module();
  KILN_ASSIGN_OR_RETURN(module, Fulfil(order, caller, refusals));
  if (!refusals.empty()) {
    response.clear_module();
    KILN_ASSIGN_OR_RETURN(*response.mutable_diagnostics(),
                          Quote(refusals, request.source(), caller));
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

absl::StatusOr<v1::ShowResponse> Modules::Show(const v1::ShowRequest& request,
                                               const Caller& caller) {
  if (request.sharding().ByteSizeLong() > 0 && request.stage() != "sharded" &&
      request.stage() != "plan") {
    return absl::InvalidArgumentError(
        "only the stages 'sharded' and 'plan' take a mesh or placements");
  }
  KILN_ASSIGN_OR_RETURN(const Order order, request.has_handle()
                                               ? OrderFromHandle(request.handle())
                                               : OrderFromSource(request.source(), request.target(),
                                                                 request.options(), caller));
  const v1::CanonicalModule& outline = order.functions.outline;
  v1::ShowResponse response;
  *response.mutable_diagnostics() = outline.diagnostics();
  if (!response.diagnostics().empty()) return response;

  KILN_ASSIGN_OR_RETURN(const std::vector<v1::CanonicalFunction> shown,
                        ChooseShown(request, order, caller));
  std::vector<v1::Listing> listings(shown.size());
  KILN_RETURN_IF_ERROR(ForEach(listings.size(), compiler_.workers(), caller, [&](size_t index) {
    v1::WorkerJob job;
    job.mutable_show()->set_stage(request.stage());
    job.mutable_show()->set_after(request.after());
    v1::WorkerJob::CompileJob& compile = *job.mutable_show()->mutable_compile();
    const std::optional<StoredTuning> tuned =
        compiler_.VariantOf(shown[index].digest(), order.build).tuned;
    (tuned ? order.build.Following(tuned->tuning) : order.build).AddTo(compile);
    if (request.has_sharding()) *compile.mutable_options()->mutable_sharding() = request.sharding();
    *compile.mutable_function() = shown[index];
    const absl::Status status = compiler_.Ask(job, listings[index], caller);
    if (tuned) MarkTuned(request, tuned->tuning, listings[index]);
    return InFunction(compile.function(), status);
  }));

  Refusals refusals;
  for (size_t index = 0; index < listings.size(); ++index) {
    const v1::NameTable& names = shown[index].names();
    refusals.Add(listings[index].refusals(), names);
    AddListing(listings[index], names.function(), response);
  }
  if (refusals.empty()) {
    KILN_RETURN_IF_ERROR(CheckShown(request, response));
    return response;
  }
  if (request.has_handle()) return MistakesError(refusals.ToDiagnostics());
  response.Clear();
  KILN_ASSIGN_OR_RETURN(*response.mutable_diagnostics(), Quote(refusals, request.source(), caller));
  return response;
}

absl::StatusOr<std::vector<v1::CanonicalFunction>> Modules::ChooseShown(
    const v1::ShowRequest& request, const Order& order, const Caller& caller) {
  const std::string& wanted = request.kernel();
  // A program's script has its kernels' in it, and its other stages are theirs.
  const bool is_whole =
      request.after().empty() && (request.stage() == "script" || request.stage() == "ir" ||
                                  request.stage() == "plan" || request.stage() == "sharded");
  std::vector<std::vector<v1::CanonicalFunction>> callees(order.functions.ir.size());
  if (!is_whole || (!wanted.empty() && !FindFunction(order.functions.outline, wanted).ok())) {
    KILN_ASSIGN_OR_RETURN(callees, CalleesOf(order, caller));
  }
  std::map<std::string_view, v1::CanonicalFunction> shown;
  std::vector<std::string_view> names;
  for (size_t index = 0; index < callees.size(); ++index) {
    const std::string& name = order.functions.outline.functions(index).names().function();
    const bool is_wanted = wanted.empty() || wanted == name;
    if (is_wanted) shown[name] = order.functions.Whole(index);
    names.push_back(name);
    for (const v1::CanonicalFunction& callee : callees[index]) {
      const std::string& own = callee.names().function();
      if (is_wanted || wanted == own) shown.try_emplace(own, callee);
      if (std::ranges::count(names, own) == 0) names.push_back(own);
    }
  }
  if (shown.empty()) return NoSuchKernel(wanted, names);
  std::vector<v1::CanonicalFunction> functions;
  for (auto& [name, function] : shown) functions.push_back(std::move(function));
  return functions;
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

absl::StatusOr<v1::FormatResponse> Modules::Format(const v1::FormatRequest& request,
                                                   const Caller& caller) {
  v1::WorkerJob job;
  v1::FormatResponse response;
  if (request.has_handle()) {
    KILN_ASSIGN_OR_RETURN(const v1::Manifest manifest, FindManifest(request.handle()));
    KILN_ASSIGN_OR_RETURN(const Functions functions, FunctionsOf(manifest));
    for (size_t index = 0; index < functions.ir.size(); ++index) {
      *job.mutable_print()->add_functions() = functions.Whole(index);
    }
    job.mutable_print()->set_form(request.form());
    response.set_digest(functions.outline.digest());
    response.set_target(manifest.target());
    *response.mutable_options() = manifest.options();
  } else {
    KILN_RETURN_IF_ERROR(CheckSource(request.source()));
    *job.mutable_format() = request;
  }
  KILN_RETURN_IF_ERROR(compiler_.Ask(job, *response.mutable_formatted(), caller));
  return response;
}

absl::StatusOr<v1::CompareResponse> Modules::Compare(const v1::CompareRequest& request,
                                                     const Caller& caller) {
  KILN_RETURN_IF_ERROR(CheckSource(request.a()));
  KILN_RETURN_IF_ERROR(CheckSource(request.b()));
  v1::WorkerJob job;
  *job.mutable_compare() = request;
  v1::CompareResponse response;
  KILN_RETURN_IF_ERROR(compiler_.Ask(job, *response.mutable_comparison(), caller));
  return response;
}

absl::StatusOr<v1::ListOperatorsResponse> Modules::ListOperators(const Caller& caller) {
  v1::WorkerJob job;
  job.mutable_list_operators();
  v1::ListOperatorsResponse response;
  KILN_RETURN_IF_ERROR(compiler_.Ask(job, *response.mutable_table(), caller));
  return response;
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

absl::StatusOr<Launchable> Modules::FindKernel(const v1::Manifest& manifest, const v1::Load& load,
                                               const Caller& caller) {
  const absl::StatusOr<int> index = FindFunction(manifest.module(), load.name());
  if (!index.ok()) return FindCallee(manifest, load, caller);
  KILN_ASSIGN_OR_RETURN(const Build build, BuildOf(manifest));
  Functions alone{.ir = {nullptr}};
  *alone.outline.add_functions() = manifest.module().functions(*index);
  return MakeLaunchable(alone, build, load, caller);
}

absl::StatusOr<Launchable> Modules::MakeLaunchable(const Functions& alone, Build build,
                                                   const v1::Load& load, const Caller& caller) {
  if (load.has_sharding()) *build.options.mutable_sharding() = load.sharding();
  const v1::CanonicalFunction& function = alone.outline.functions(0);
  KernelSet kernels(cache_, compiler_, alone, build);
  KILN_RETURN_IF_ERROR(kernels.Gather(caller, progress_));
  const KernelSet::Member& own =
      load.has_sharding() ? kernels.PartOf(function.digest()) : kernels.Of(function.digest());
  KILN_ASSIGN_OR_RETURN(Launchable launchable, ToLaunchable(function, own, kernels));
  for (const std::string& hash : runtime::WeightsOf(own.image.plan(), function.names())) {
    if (!launchable.weights.emplace_back(weights().Find(hash))) {
      return MissingWeight(hash, function.names());
    }
    launchable.entries.push_back({EntryKind::kWeight, hash});
  }
  return launchable;
}

absl::StatusOr<Launchable> Modules::FindCallee(const v1::Manifest& manifest, const v1::Load& load,
                                               const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Functions functions, FunctionsOf(manifest));
  KILN_ASSIGN_OR_RETURN(const Build build, BuildOf(manifest));
  KILN_ASSIGN_OR_RETURN(const auto callees,
                        CalleesOf({std::move(functions), manifest.target(), build}, caller));
  std::set<std::string_view> names;
  for (const v1::CanonicalFunction& function : manifest.module().functions()) {
    names.insert(function.names().function());
  }
  for (const v1::CanonicalFunction& callee : std::views::join(callees)) {
    const std::string& name = callee.names().function();
    names.insert(name);
    if (load.digest().empty() ? name != load.name() : callee.digest() != load.digest()) continue;
    Functions alone{.ir = {std::make_shared<std::string>(callee.ir())}};
    v1::CanonicalFunction& found = *alone.outline.add_functions() = callee;
    found.mutable_names()->set_function(load.name());
    return MakeLaunchable(alone, build, load, caller);
  }
  // To a session, NOT_FOUND would mean that compiling again helps.
  const std::vector<std::string_view> listed(names.begin(), names.end());
  return absl::InvalidArgumentError(NoSuchKernel(load.name(), listed).message());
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

absl::StatusOr<v1::CompiledModule> Modules::Fulfil(const Order& order, const Caller& caller,
                                                   Refusals& refusals) {
  KernelSet kernels(cache_, compiler_, order.functions, order.build);
  KILN_RETURN_IF_ERROR(kernels.Gather(caller, progress_));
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
