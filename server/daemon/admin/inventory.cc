#include "server/daemon/admin/inventory.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "server/common/hash.h"
#include "server/daemon/admin/selection.h"
#include "server/daemon/modules/stored.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

EntryId IdOf(const v1::Entry& entry) { return {*ParseKind(entry.kind()), entry.id()}; }

std::string Checksum(const v1::PackedEntry& entry) {
  return Hash({entry.id(), entry.kind(), entry.content()});
}

v1::ExportResponse Pack(const EntryId& id, std::string_view content) {
  v1::ExportResponse response;
  v1::PackedEntry& packed = *response.mutable_entry();
  packed.set_id(id.hash);
  packed.set_kind(KindName(id.kind));
  packed.set_content(content);
  packed.set_checksum(Checksum(packed));
  return response;
}

absl::Status CheckUnambiguous(const std::string& id, const std::vector<v1::Entry>& entries) {
  const auto matches = std::ranges::count_if(
      entries, [&](const v1::Entry& entry) { return absl::StartsWithIgnoreCase(entry.id(), id); });
  if (matches <= 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(matches, " ids start with ", id, "; give more digits"));
}

bool Matches(const v1::Entry& entry, std::string_view search) {
  const std::vector<std::string_view> words = absl::StrSplit(search, ' ', absl::SkipEmpty());
  return std::ranges::all_of(words, [&](std::string_view word) {
    return absl::StartsWithIgnoreCase(entry.id(), word) ||
           absl::StrContainsIgnoreCase(entry.kernel().name(), word) ||
           absl::StrContainsIgnoreCase(entry.kernel().target(), word);
  });
}

}  // namespace

absl::StatusOr<std::vector<v1::Entry>> Inventory::Select(const v1::Selection& selection) {
  return SelectEntries(cache_, selection, daemon_.compiler());
}

std::vector<EntryId> Inventory::PartsOf(EntryKind kind, const Blob& content) {
  if (kind == EntryKind::kKernel) {
    return {{EntryKind::kFunction, Parsed<v1::StoredKernel>(content).facts().digest()}};
  }
  // For a daemon with other hardware.
  if (kind == EntryKind::kTuning) return {{EntryKind::kKernel, Parsed<v1::Tuning>(content).key()}};
  std::vector<EntryId> parts;
  if (kind != EntryKind::kModule) return parts;
  const auto manifest = Parsed<v1::Manifest>(content);
  const absl::StatusOr<Build> build = daemon_.modules().BuildOf(manifest);
  const auto add_kernel = [&](const std::string& digest) {
    const Variant variant = daemon_.compiler().VariantOf(digest, *build);
    if (variant.tuned) parts.push_back(variant.tuned->id);
    parts.push_back({EntryKind::kKernel, variant.key});
  };
  for (const v1::CanonicalFunction& function : manifest.module().functions()) {
    parts.push_back({EntryKind::kFunction, function.digest()});
    for (const auto& [node, hash] : function.names().weights()) {
      parts.push_back({EntryKind::kWeight, hash});
    }
    if (!build.ok()) continue;
    add_kernel(function.digest());
    const auto kernel = Parsed<v1::StoredKernel>(cache_.Peek(parts.back()).blob);
    for (const v1::Plan::Callee& callee : kernel.image().plan().callees()) {
      add_kernel(callee.digest());
    }
  }
  return parts;
}

std::vector<EntryId> Inventory::KernelsOf(const v1::Entry& entry) {
  const EntryId id = IdOf(entry);
  if (id.kind != EntryKind::kModule) return {};
  std::vector<EntryId> parts = PartsOf(id.kind, cache_.Peek(id).blob);
  absl::flat_hash_set<std::string> seen;
  std::erase_if(parts, [&](const EntryId& part) {
    return part.kind != EntryKind::kKernel || !seen.insert(part.hash).second;
  });
  return parts;
}

std::vector<EntryId> Inventory::CalleesOf(const EntryId& kernel) {
  const auto stored = Parsed<v1::StoredKernel>(cache_.Peek(kernel).blob);
  Build build{stored.facts().target(), stored.facts().options(), stored.facts().toolchain()};
  build.options.clear_sharding();
  std::vector<EntryId> callees;
  for (const v1::Plan::Callee& callee : stored.image().plan().callees()) {
    callees.push_back(
        {EntryKind::kKernel, daemon_.compiler().VariantOf(callee.digest(), build).key});
  }
  return callees;
}

void Inventory::AddUse(v1::Entry& entry) {
  if (const auto account = daemon_.metrics().ledger().Find(entry.id())) {
    *entry.mutable_use() = account->use;
  }
}

v1::WorkerJob::PrintJob Inventory::FunctionsOf(const EntryId& id) {
  v1::WorkerJob::PrintJob job;
  if (id.kind == EntryKind::kWeight) return job;
  const Blob content = cache_.Peek(id).blob;
  if (id.kind == EntryKind::kModule) {
    *job.mutable_functions() = Parsed<v1::Manifest>(content).module().functions();
  } else if (id.kind == EntryKind::kKernel) {
    *job.add_functions() = FunctionOf(Parsed<v1::StoredKernel>(content));
  } else if (id.kind == EntryKind::kFunction) {
    job.add_functions()->set_digest(id.hash);
  }
  for (v1::CanonicalFunction& function : *job.mutable_functions()) {
    const Blob ir = cache_.Peek({EntryKind::kFunction, function.digest()}).blob;
    if (ir == nullptr) return {};
    function.set_ir(*ir);
  }
  return job;
}

absl::StatusOr<v1::ListResponse> Inventory::List(const v1::ListRequest& request) {
  KILN_ASSIGN_OR_RETURN(std::vector<v1::Entry> entries, Select(request.selection()));
  std::erase_if(entries, [&](const v1::Entry& entry) { return !Matches(entry, request.search()); });
  v1::ListResponse response;
  response.set_total(entries.size());
  if (request.limit() != 0) entries.resize(std::min<size_t>(entries.size(), request.limit()));
  for (v1::Entry& entry : entries) AddUse(*response.add_entries() = std::move(entry));
  return response;
}

absl::StatusOr<v1::DescribeResponse> Inventory::Describe(const v1::DescribeRequest& request,
                                                         const Caller& caller) {
  v1::Selection selection;
  selection.set_cluster(cache_.cluster() != nullptr && cache_.cluster()->store().health().ok());
  selection.add_ids(request.id());
  KILN_ASSIGN_OR_RETURN(const std::vector<v1::Entry> entries, Select(selection));
  KILN_RETURN_IF_ERROR(CheckUnambiguous(request.id(), entries));
  v1::DescribeResponse response;
  AddUse(*response.mutable_entry() = entries[0]);

  const bool is_kernel = IdOf(entries[0]).kind == EntryKind::kKernel;
  for (const EntryId& id : is_kernel ? CalleesOf(IdOf(entries[0])) : KernelsOf(entries[0])) {
    v1::Entry& kernel = *response.add_kernels();
    kernel.set_id(id.hash);
    kernel.set_kind(KindName(id.kind));
    AddUse(kernel);
    for (const Tier tier : kTiers) {
      const Blob content = cache_.Read(tier, id).blob;
      if (content == nullptr) continue;
      kernel.add_tiers(TierName(tier));
      kernel.set_bytes(content->size());
      *kernel.mutable_kernel() = Parsed<v1::StoredKernel>(content).facts();
      kernel.mutable_kernel()->clear_sketch();
    }
  }
  v1::WorkerJob job;
  *job.mutable_print() = FunctionsOf(IdOf(entries[0]));
  if (job.print().functions().empty()) return response;
  v1::Formatted script;
  KILN_RETURN_IF_ERROR(daemon_.compiler().Ask(job, script, caller));
  response.set_script(script.data());
  return response;
}

absl::StatusOr<v1::EvictResponse> Inventory::Evict(const v1::EvictRequest& request) {
  KILN_ASSIGN_OR_RETURN(const std::vector<v1::Entry> entries, Select(request.selection()));
  for (const std::string& id : request.selection().ids()) {
    KILN_RETURN_IF_ERROR(CheckUnambiguous(id, entries));
  }
  ClusterTier* const cluster = request.selection().cluster() ? cache_.cluster() : nullptr;
  absl::flat_hash_set<std::string> names;
  std::vector<EntryId> doomed;
  v1::EvictResponse response;
  for (const v1::Entry& entry : entries) {
    doomed.push_back(IdOf(entry));
    names.insert(doomed.back().Name());
    response.set_bytes(response.bytes() + entry.bytes());
  }
  // A kernel of a module that is merely old may be in use through another.
  for (const v1::Entry& entry : request.selection().ids().empty() ? decltype(entries)() : entries) {
    for (const EntryId& kernel : KernelsOf(entry)) {
      const Cache::Lookup found = cache_.Peek(kernel);
      if (found.blob == nullptr || (found.tier == Tier::kCluster && cluster == nullptr)) continue;
      if (!names.insert(kernel.Name()).second) continue;
      doomed.push_back(kernel);
      response.set_bytes(response.bytes() + found.blob->size());
    }
  }
  for (const EntryId& id : doomed) {
    cache_.RemoveLocally(id);
    if (cluster != nullptr) cluster->Remove(id.Name());
  }
  response.set_entries(doomed.size());
  spdlog::info("evicted {} entries", doomed.size());
  return response;
}

absl::StatusOr<v1::VerifyResponse> Inventory::Verify(const v1::VerifyRequest& request,
                                                     const Caller& caller) {
  KILN_ASSIGN_OR_RETURN(std::vector<v1::Entry> entries, Select(request.selection()));
  v1::VerifyResponse response;
  response.set_checked(entries.size());
  for (v1::Entry& entry : entries) {
    if (caller.gone()) return CallerGone();
    const auto listed = std::exchange(*entry.mutable_tiers(), {});
    for (const Tier tier : kTiers) {
      if (std::ranges::count(listed, TierName(tier)) == 0) continue;
      const EntryId id = IdOf(entry);
      const bool may_be_huge = id.kind == EntryKind::kWeight && tier == Tier::kDisk;
      if (may_be_huge ? cache_.weights().IsDamaged(id.hash) : cache_.Read(tier, id).damaged) {
        entry.add_tiers(TierName(tier));
      }
    }
    if (!entry.tiers().empty()) *response.add_damaged() = std::move(entry);
  }
  return response;
}

absl::Status Inventory::Export(const v1::ExportRequest& request,
                               absl::FunctionRef<bool(const v1::ExportResponse&)> send) {
  KILN_ASSIGN_OR_RETURN(const std::vector<v1::Entry> entries, Select(request.selection()));
  const bool by_id = !request.selection().ids().empty();
  std::vector<EntryId> pending;
  std::ranges::transform(entries, std::back_inserter(pending), IdOf);
  absl::flat_hash_set<std::string> seen;
  while (!pending.empty()) {
    const EntryId id = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(id.Name()).second) continue;
    if (id.kind == EntryKind::kWeight) {
      KILN_RETURN_IF_ERROR(ExportWeight(id, send));
      continue;
    }
    const Blob content = cache_.Peek(id).blob;
    if (content == nullptr) continue;
    for (EntryId& part : PartsOf(id.kind, content)) {
      // A module is whole without its weights, which any client may send.
      const bool is_vital = id.kind == EntryKind::kModule && part.kind != EntryKind::kWeight;
      if (by_id && is_vital && cache_.Peek(part).blob == nullptr) {
        return absl::NotFoundError(absl::StrCat(
            "the cache lacks a ", KindName(part.kind), " of the module ", id.hash,
            "; compile it again, with a --cache-size and --cache-entries that hold all of it"));
      }
      pending.push_back(std::move(part));
    }
    if (!send(Pack(id, *content))) return CallerGone();
  }
  return absl::OkStatus();
}

absl::Status Inventory::ExportWeight(const EntryId& id,
                                     absl::FunctionRef<bool(const v1::ExportResponse&)> send) {
  const Weights::Pin weight = cache_.weights().Find(id.hash);
  if (weight == nullptr) return absl::OkStatus();
  v1::PutWeightsRequest part;
  part.set_hash(id.hash);
  part.set_size(weight->size);
  return cache_.weights().Read(*weight, [&](std::string_view bytes) {
    part.set_data(bytes);
    const std::string content = std::exchange(part, {}).SerializeAsString();
    return send(Pack(id, content)) ? absl::OkStatus() : CallerGone();
  });
}

absl::StatusOr<v1::ImportResponse> Inventory::Import(
    absl::FunctionRef<bool(v1::ImportRequest&)> receive) {
  v1::ImportResponse response;
  absl::flat_hash_set<std::string> lost;
  Weights::Receiver weights(cache_.weights());
  for (v1::ImportRequest request; receive(request);) {
    v1::PackedEntry& packed = *request.mutable_entry();
    const std::optional<EntryId> id = EntryId::Parse(absl::StrCat(packed.id(), ".", packed.kind()));
    const bool is_sound = packed.checksum() == Checksum(packed);
    if (!id || !is_sound) {
      const bool is_new = is_sound && !ParseKind(packed.kind());
      return absl::InvalidArgumentError(absl::StrCat(
          "entry ", response.entries() + 1, " of the bundle is ",
          is_new ? "of an unknown kind; a newer Kiln may have written it" : "damaged"));
    }
    lost.insert(id->Name());
    if (id->kind == EntryKind::kWeight) {
      v1::PutWeightsRequest part;
      if (!part.ParseFromString(packed.content())) part.Clear();
      KILN_RETURN_IF_ERROR(weights.Add(part.hash(), part.size(), part.data()));
      response.set_entries(response.entries() + (part.hash().empty() ? 0 : 1));
      continue;
    }
    response.set_entries(response.entries() + 1);
    if (id->kind == EntryKind::kTuning) {
      daemon_.tunings().Adopt(*id, packed.content());
      continue;
    }
    const Blob content = cache_.PutLocally(*id, std::move(*packed.mutable_content()));
    if (id->kind != EntryKind::kKernel) continue;
    response.set_kernels(response.kernels() + 1);
    if (daemon_.compiler().IsStale(Parsed<v1::StoredKernel>(content).facts())) {
      response.set_stale_kernels(response.stale_kernels() + 1);
    }
  }
  KILN_RETURN_IF_ERROR(weights.Finish());
  for (const Cache::Listed& entry : cache_.ListLocally()) lost.erase(entry.id.Name());
  if (!lost.empty()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the cache could not keep ", lost.size(), " of the ", response.entries(),
                     " entries; check --cache-dir, --cache-size and --cache-entries"));
  }
  spdlog::info("imported {} entries", response.entries());
  return response;
}

}  // namespace kiln::server
