#include "server/cache/cache.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

std::string EntryName(EntryKind kind, std::string_view hash) {
  constexpr std::string_view kSuffixes[] = {".source", ".function", ".kernel", ".module"};
  return absl::StrCat(hash, kSuffixes[static_cast<int>(kind)]);
}

}  // namespace

Cache::Lookup Cache::Get(EntryKind kind, std::string_view hash) {
  const std::string name = EntryName(kind, hash);
  if (Blob blob = memory_.Get(name)) return {std::move(blob)};
  Blob blob = IsHash(hash) ? disk_.Get(name) : nullptr;
  if (blob != nullptr) memory_.Put(name, blob);
  return {std::move(blob), true};
}

Blob Cache::Put(EntryKind kind, std::string_view hash, std::string content) {
  const std::string name = EntryName(kind, hash);
  Blob blob = std::make_shared<const std::string>(std::move(content));
  disk_.Put(name, *blob);
  memory_.Put(name, blob);
  return blob;
}

void Cache::Sync() {
  for (const auto& [name, blob] : memory_.TakeHits()) {
    if (!disk_.Touch(name)) disk_.Put(name, *blob);
  }
}

}  // namespace kiln::server
