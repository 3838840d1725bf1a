#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "server/cache/disk_tier.h"
#include "server/cache/memory_tier.h"
#include "server/cache/tier.h"

namespace kiln::server {

// Each kind has hashes of its own, so that a client's handle can name nothing but a module.
enum class EntryKind : uint8_t {
  kSource,    // A CanonicalModule without IR, by the hash of a source and the toolchain.
  kFunction,  // Canonical IR, by its digest.
  kKernel,    // A KernelImage, by its key.
  kModule,    // A Manifest, by its handle.
};

// Memory in front of disk. Nothing here fails: trouble is a counted miss. Thread-safe.
class Cache {
 public:
  struct Lookup {
    Blob blob;  // Null on a miss.
    bool from_disk = false;
  };

  Cache(const std::filesystem::path& directory, Budget memory, Budget disk)
      : memory_(memory), disk_(directory, disk) {}

  // A hit in memory makes no system call. `hash` may be anything.
  Lookup Get(EntryKind kind, std::string_view hash);
  // The entry is on disk when this returns. `hash` must satisfy IsHash.
  Blob Put(EntryKind kind, std::string_view hash, std::string content);

  // Tells the disk tier of the hits in memory, so that it evicts those last. Call it now and then.
  void Sync();

  TierStats memory_stats() const { return memory_.stats(); }
  TierStats disk_stats() { return disk_.stats(); }

 private:
  MemoryTier memory_;
  DiskTier disk_;
};

}  // namespace kiln::server
