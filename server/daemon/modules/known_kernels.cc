#include "server/daemon/modules/known_kernels.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

std::optional<v1::KernelFacts> ParseLabel(std::string_view label) {
  v1::KernelFacts facts;
  if (facts.ParseFromString(label) && IsHash(facts.key())) return facts;
  return std::nullopt;
}

}  // namespace

std::optional<v1::KernelFacts> LocalFacts(Cache& cache, const EntryId& id) {
  if (const Blob blob = cache.memory().Peek(id.Name())) return ParseLabel(LabelOf(*blob));
  return ParseLabel(LabelOf(cache.disk().ReadStart(id.Name(), kLabelReach)));
}

std::vector<KnownKernel> RecentKernels(Cache& cache, size_t most) {
  std::vector<Cache::Listed> local = cache.ListLocally();
  std::erase_if(local, [](const auto& entry) { return entry.id.kind != EntryKind::kKernel; });
  std::ranges::sort(local, std::greater(), &Cache::Listed::used);
  local.resize(std::min(local.size(), most));

  std::vector<KnownKernel> kernels;
  const auto add = [&](std::optional<v1::KernelFacts> facts, absl::Time used) {
    if (facts) kernels.push_back({*std::move(facts), used});
  };
  for (const Cache::Listed& entry : local) add(LocalFacts(cache, entry.id), entry.used);
  if (ClusterTier* cluster = cache.cluster()) {
    for (const Label& label : cluster->RecentLabels()) add(ParseLabel(label.bytes), label.used);
  }
  std::ranges::stable_sort(kernels, std::greater(), &KnownKernel::used);

  absl::flat_hash_set<std::string> keys;
  std::vector<KnownKernel> distinct;
  for (KnownKernel& kernel : kernels) {
    if (keys.insert(kernel.facts.key()).second) distinct.push_back(std::move(kernel));
  }
  return distinct;
}

}  // namespace kiln::server
