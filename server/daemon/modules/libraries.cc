#include "server/daemon/modules/libraries.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/runtime/plan.h"
#include "server/daemon/modules/kernel_set.h"
#include "server/daemon/modules/launchable.h"
#include "server/daemon/modules/refusals.h"
#include "server/daemon/requests/target.h"

namespace kiln::server {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

// Gathers what the linker needs of a module.
class Parts {
 public:
  Parts(const KernelSet& kernels, Weights& store) : kernels_(kernels), store_(store) {}

  absl::Status Add(const v1::CanonicalFunction& function, CalleeNamer& namer) {
    v1::LinkJob::Function& added = *job.mutable_link()->add_functions();
    const v1::Plan& plan = Fill(added, function).plan();
    if (plan.has_whole()) {
      return absl::InvalidArgumentError("a library cannot hold a member's part of a mesh");
    }
    for (const v1::Plan::Callee& callee : plan.callees()) {
      Fill(*added.add_callees(), namer.Name(callee, function.names()));
    }
    for (const std::string& hash : runtime::WeightsOf(plan, function.names())) {
      if (weights.contains(hash)) continue;
      const Weights::Pin& pin = weights[hash] = store_.Find(hash);
      if (pin == nullptr) return MissingWeight(hash, function.names());
      v1::LinkJob::Weight& weight = *job.mutable_link()->add_weights();
      weight.set_hash(hash);
      weight.set_size(pin->size);
    }
    return absl::OkStatus();
  }

  v1::WorkerJob job;
  absl::flat_hash_map<std::string, Weights::Pin> weights;
  Refusals refusals;

 private:
  const v1::KernelImage& Fill(v1::LinkJob::Function& added, const v1::CanonicalFunction& function) {
    const v1::KernelImage& image = kernels_.Of(function.digest()).image;
    const auto [index, is_new] = images_.try_emplace(function.digest(), images_.size());
    if (is_new) *job.mutable_link()->add_images() = image;
    added.set_image(index->second);
    *added.mutable_names() = function.names();
    refusals.Add(image.refusals(), function.names());
    return image;
  }

  const KernelSet& kernels_;
  Weights& store_;
  absl::flat_hash_map<std::string, uint32_t> images_;  // By digest.
};

// Joins small pieces into chunks, and cuts large ones.
class Sender {
 public:
  explicit Sender(absl::FunctionRef<bool(const v1::LinkResponse&)> send) : send_(send) {}

  absl::Status Write(std::string_view bytes) {
    written_ += bytes.size();
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kChunkBytes - chunk_.data().size());
      chunk_.mutable_data()->append(part);
      bytes.remove_prefix(part.size());
      if (chunk_.data().size() == kChunkBytes) KILN_RETURN_IF_ERROR(Flush());
    }
    return absl::OkStatus();
  }

  absl::Status PadTo(uint64_t offset) { return Write(std::string(offset - written_, '\0')); }

  absl::Status Flush() {
    if (!send_(chunk_)) return CallerGone();
    chunk_.clear_data();
    return absl::OkStatus();
  }

 private:
  const absl::FunctionRef<bool(const v1::LinkResponse&)> send_;
  v1::LinkResponse chunk_;
  uint64_t written_ = 0;
};

}  // namespace

absl::Status LinkLibrary(Modules& modules, const v1::LinkRequest& request, const Caller& caller,
                         absl::FunctionRef<bool(const v1::LinkResponse&)> send) {
  KILN_ASSIGN_OR_RETURN(v1::Manifest manifest, modules.FindManifest(request.handle()));
  if (!request.target().empty()) {
    KILN_ASSIGN_OR_RETURN(*manifest.mutable_target(), NormalizeTarget(request.target()));
  }
  if (manifest.target() == "sim" || manifest.target() == "interpreter") {
    return absl::InvalidArgumentError(
        absl::StrCat("a module for the target '", manifest.target(),
                     "' runs only in the daemon; for a library, compile it for cpu or cuda"));
  }
  KILN_ASSIGN_OR_RETURN(const Build build, modules.BuildOf(manifest));
  const Functions functions{manifest.module(),
                            std::vector<Blob>(manifest.module().functions_size())};
  KILN_ASSIGN_OR_RETURN(const KernelSet kernels, modules.Gather(functions, build, caller));

  Parts parts(kernels, modules.weights());
  parts.job.mutable_link()->set_target(build.target);
  CalleeNamer namer(functions.outline);
  for (const v1::CanonicalFunction& function : functions.outline.functions()) {
    KILN_RETURN_IF_ERROR(parts.Add(function, namer));
  }
  if (!parts.refusals.empty()) return MistakesError(parts.refusals.ToDiagnostics());
  v1::LinkedLibrary linked;
  KILN_RETURN_IF_ERROR(modules.compiler().Ask(parts.job, linked, caller));
  if (linked.weight_offsets_size() != parts.job.link().weights_size()) {
    return absl::InternalError("the linker's answer is malformed");
  }

  Sender sender(send);
  KILN_RETURN_IF_ERROR(sender.Write(linked.head()));
  for (int index = 0; const v1::LinkJob::Weight& weight : parts.job.link().weights()) {
    KILN_RETURN_IF_ERROR(sender.PadTo(linked.weight_offsets(index++)));
    KILN_RETURN_IF_ERROR(modules.weights().Read(
        *parts.weights[weight.hash()], [&](std::string_view part) { return sender.Write(part); }));
  }
  return sender.Flush();
}

}  // namespace kiln::server
