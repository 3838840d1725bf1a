#include "server/daemon/dashboard/kernel_views.h"

#include <map>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/runtime/signature.h"
#include "server/common/hash.h"
#include "server/daemon/admin/explain.h"
#include "server/daemon/modules/refusals.h"
#include "server/daemon/modules/stored.h"

namespace kiln::server {
namespace {

struct Subject {
  v1::StoredKernel stored;
  v1::CanonicalFunction function;
};

absl::StatusOr<Subject> Find(Cache& cache, const std::string& key) {
  if (!IsHash(key)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a key is ", kHashDigits, " hexadecimal digits, not '", key, "'"));
  }
  Subject subject;
  const Blob stored = cache.Peek({EntryKind::kKernel, key}).blob;
  if (stored == nullptr || !subject.stored.ParseFromString(*stored)) {
    return absl::NotFoundError("the kernel is unknown or has been evicted");
  }
  subject.function = FunctionOf(subject.stored);
  const Blob ir = cache.Peek({EntryKind::kFunction, subject.function.digest()}).blob;
  if (ir == nullptr) return absl::NotFoundError("the kernel's function has been evicted");
  subject.function.set_ir(*ir);
  return subject;
}

std::string SizesText(const v1::StoredKernel& kernel, const v1::Tally& tally) {
  const v1::Signature& signature = kernel.image().signature();
  std::string text;
  for (int slot = 0; slot < signature.parameters_size() + signature.symbols_size(); ++slot) {
    if (!tally.slots().contains(slot)) continue;
    absl::StrAppend(&text, text.empty() ? "" : ", ",
                    runtime::SlotName(signature, kernel.names(), slot), "=",
                    tally.slots().at(slot));
  }
  return text;
}

}  // namespace

absl::StatusOr<v1::ShowKernelResponse> ShowKernel(Daemon& daemon,
                                                  const v1::ShowKernelRequest& request,
                                                  const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Subject subject, Find(daemon.cache(), request.key()));
  v1::WorkerJob job;
  v1::WorkerJob::ShowJob& show = *job.mutable_show();
  show.set_stage(request.stage());
  show.set_after(request.after());
  *show.mutable_compile()->mutable_function() = subject.function;
  show.mutable_compile()->set_target(subject.stored.facts().target());
  *show.mutable_compile()->mutable_options() = subject.stored.facts().options();
  v1::Listing listing;
  KILN_RETURN_IF_ERROR(daemon.compiler().Ask(job, listing, caller));

  v1::ShowKernelResponse response;
  v1::ShowResponse& shown = *response.mutable_shown();
  Refusals refusals;
  refusals.Add(listing.refusals(), subject.function.names());
  *shown.mutable_diagnostics() = refusals.ToDiagnostics();
  shown.set_text(listing.text());
  *shown.mutable_passes() = listing.passes();
  return response;
}

absl::StatusOr<v1::ExplainKernelResponse> ExplainKernel(Daemon& daemon, const std::string& key,
                                                        const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Subject subject, Find(daemon.cache(), key));
  v1::ExplainKernelResponse response;
  KILN_ASSIGN_OR_RETURN(*response.mutable_explanation(),
                        ExplainPastMiss(daemon, subject.function, subject.stored.facts(), caller));
  return response;
}

absl::StatusOr<v1::ProfileKernelResponse> ProfileKernel(Daemon& daemon, const std::string& key,
                                                        const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(const Subject subject, Find(daemon.cache(), key));
  const Ledger::Account account = daemon.metrics().ledger().Find(key).value_or(Ledger::Account());
  v1::ProfileKernelResponse response;
  if (!account.runs.empty() && !subject.stored.image().has_plan()) {
    v1::WorkerJob job;
    job.mutable_work()->set_ir(subject.function.ir());
    for (const Ledger::Runs& runs : std::views::reverse(account.runs)) {
      *job.mutable_work()->add_tallies() = runs.tally;
    }
    KILN_RETURN_IF_ERROR(daemon.compiler().Ask(job, response, caller));
  }
  *response.mutable_use() = account.use;
  int index = 0;
  for (const auto& [place, tally] : std::views::reverse(account.runs)) {
    if (index == response.profiles_size()) response.add_profiles();
    v1::Profile& profile = *response.mutable_profiles(index++);
    profile.set_device(place.ToString());
    profile.set_gpu(place.gpu);
    profile.set_sizes(SizesText(subject.stored, tally));
    *profile.mutable_times() = tally.times();
  }
  return response;
}

}  // namespace kiln::server
