#include "server/daemon/modules/loading.h"

#include <memory>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "core/runtime/plan.h"

namespace kiln::server {
namespace {

absl::StatusOr<v1::CanonicalFunction> FindCallee(Modules& modules, const v1::Manifest& manifest,
                                                 const Build& build, const v1::Load& load,
                                                 const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Functions functions, modules.FunctionsOf(manifest));
  KILN_ASSIGN_OR_RETURN(
      auto callees, modules.CalleesOf({std::move(functions), manifest.target(), build}, caller));
  std::vector<std::string_view> names;
  for (const v1::CanonicalFunction& function : manifest.module().functions()) {
    names.push_back(function.names().function());
  }
  for (v1::CanonicalFunction& callee : std::views::join(callees)) {
    names.push_back(callee.names().function());
    if (load.digest().empty() ? names.back() == load.name() : callee.digest() == load.digest()) {
      callee.mutable_names()->set_function(load.name());
      return std::move(callee);
    }
  }
  // To a session, NOT_FOUND would mean that compiling again helps.
  return absl::InvalidArgumentError(NoSuchKernel(load.name(), names).message());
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

}  // namespace

absl::StatusOr<Launchable> FindLaunchable(Modules& modules, const v1::Manifest& manifest,
                                          const v1::Load& load, const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(Build build, modules.BuildOf(manifest));
  Functions alone{.ir = {nullptr}};
  v1::CanonicalFunction& function = *alone.outline.add_functions();
  if (const v1::CanonicalFunction* found = FindFunction(manifest.module(), load.name())) {
    function = *found;
  } else {
    KILN_ASSIGN_OR_RETURN(function, FindCallee(modules, manifest, build, load, caller));
    alone.ir[0] = std::make_shared<std::string>(function.ir());
  }
  if (load.has_sharding()) *build.options.mutable_sharding() = load.sharding();
  KILN_ASSIGN_OR_RETURN(const KernelSet kernels, modules.Gather(alone, build, caller));
  const KernelSet::Member& own =
      load.has_sharding() ? kernels.PartOf(function.digest()) : kernels.Of(function.digest());
  KILN_ASSIGN_OR_RETURN(Launchable launchable, ToLaunchable(function, own, kernels));
  for (const std::string& hash : runtime::WeightsOf(own.image.plan(), function.names())) {
    if (!launchable.weights.emplace_back(modules.weights().Find(hash))) {
      return MissingWeight(hash, function.names());
    }
    launchable.entries.push_back({EntryKind::kWeight, hash});
  }
  return launchable;
}

}  // namespace kiln::server
