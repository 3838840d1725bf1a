#include "server/daemon/admin/selection.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/daemon/modules/known_kernels.h"

namespace kiln::server {
namespace {

constexpr size_t kLeastIdDigits = 4;

// By name, so that those whose ids start alike are together.
using Entries = std::map<std::string, Cache::Listed>;

absl::Status Check(const v1::Selection& selection) {
  for (const std::string& id : selection.ids()) {
    if (id.size() < kLeastIdDigits || id.size() > kHashDigits ||
        !std::ranges::all_of(id, absl::ascii_isxdigit)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "an id is ", kLeastIdDigits, " to ", kHashDigits, " hexadecimal digits, not '", id, "'"));
    }
  }
  if (!selection.kind().empty() && !ParseKind(selection.kind())) {
    return absl::InvalidArgumentError(
        absl::StrCat("the kind is kernel, module, function, source, weight or tuning, not '",
                     selection.kind(), "'"));
  }
  if (!(selection.used_within_seconds() >= 0 && selection.unused_for_seconds() >= 0)) {
    return absl::InvalidArgumentError("an age cannot be negative");
  }
  return absl::OkStatus();
}

absl::StatusOr<Entries> ListAll(Cache& cache, bool in_cluster) {
  cache.Sync();
  Entries entries;
  for (Cache::Listed& entry : cache.ListLocally()) entries.emplace(entry.id.Name(), entry);
  if (!in_cluster) return entries;
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> names, cache.cluster()->List());
  for (const std::string& name : names) {
    const std::optional<EntryId> id = EntryId::Parse(name);
    if (!id) continue;
    std::vector<Tier>& tiers = entries.try_emplace(name, Cache::Listed{*id}).first->second.tiers;
    // A scan may repeat a key.
    if (std::ranges::count(tiers, Tier::kCluster) == 0) tiers.push_back(Tier::kCluster);
  }
  return entries;
}

absl::StatusOr<Entries> WithIds(const Entries& all, const v1::Selection& selection) {
  Entries named;
  for (const std::string& id : selection.ids()) {
    const std::string start = absl::AsciiStrToLower(id);
    const auto first = all.lower_bound(start);
    const auto last = all.lower_bound(start + "~");
    if (first == last) return absl::NotFoundError(absl::StrCat("no entry's id starts with ", id));
    named.insert(first, last);
  }
  return named;
}

bool HasAge(const v1::Selection& selection, absl::Time used) {
  const double within = selection.used_within_seconds();
  const double unused = selection.unused_for_seconds();
  if (used == absl::UnixEpoch()) return within == 0 && unused == 0;
  const double age = std::max(absl::ToDoubleSeconds(absl::Now() - used), 0.0);
  return (within == 0 || age <= within) && age >= unused;
}

}  // namespace

absl::StatusOr<std::vector<v1::Entry>> SelectEntries(Cache& cache, const v1::Selection& selection,
                                                     CachingCompiler& compiler) {
  KILN_RETURN_IF_ERROR(Check(selection));
  const bool in_cluster = selection.cluster() && cache.cluster() != nullptr;
  KILN_ASSIGN_OR_RETURN(Entries candidates, ListAll(cache, in_cluster));
  if (!selection.ids().empty()) {
    KILN_ASSIGN_OR_RETURN(candidates, WithIds(candidates, selection));
  }
  std::map<std::string, KnownKernel> labelled;
  for (KnownKernel& kernel : in_cluster ? RecentKernels(cache, 0) : std::vector<KnownKernel>()) {
    labelled.emplace(kernel.facts.key(), kernel);
  }

  std::vector<std::pair<absl::Time, v1::Entry>> chosen;
  for (auto& [name, listed] : candidates) {
    v1::Entry entry;
    entry.set_id(listed.id.hash);
    entry.set_kind(KindName(listed.id.kind));
    if (!selection.kind().empty() && entry.kind() != selection.kind()) continue;
    if (const auto found = labelled.find(entry.id()); found != labelled.end()) {
      *entry.mutable_kernel() = found->second.facts;
      listed.used = std::max(listed.used, found->second.used);
    } else if (listed.id.kind == EntryKind::kKernel) {
      if (auto facts = LocalFacts(cache, listed.id)) *entry.mutable_kernel() = *std::move(facts);
    } else if (listed.id.kind == EntryKind::kTuning) {
      const Blob content = cache.Peek(listed.id).blob;
      if (!content || !entry.mutable_tuning()->ParseFromString(*content)) entry.clear_tuning();
    }
    if (!HasAge(selection, listed.used)) continue;
    if (selection.stale() && !(entry.has_kernel() && compiler.IsStale(entry.kernel()))) continue;

    if (entry.has_kernel()) entry.mutable_kernel()->clear_sketch();
    for (const Tier tier : listed.tiers) entry.add_tiers(TierName(tier));
    entry.set_bytes(listed.bytes);
    entry.set_last_used(absl::ToUnixSeconds(listed.used));
    chosen.emplace_back(listed.used, std::move(entry));
  }
  std::ranges::stable_sort(chosen, std::greater(), [](const auto& one) { return one.first; });
  std::vector<v1::Entry> entries;
  for (auto& [used, entry] : chosen) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace kiln::server
