#include "server/daemon/modules/tunings.h"

#include <cpuid.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/common/hash.h"
#include "server/daemon/modules/stored.h"

namespace kiln::server {
namespace {

constexpr absl::Duration kWatchPeriod = absl::Milliseconds(500);
constexpr size_t kHardwareDigits = 16;

// The ids of one kernel's tunings start alike, but unlike its key, so that neither makes the
// other's first digits ambiguous.
std::string_view StemOf(std::string_view key) { return key.substr(kHardwareDigits); }

EntryId IdOf(std::string_view key, std::string_view hardware) {
  return {EntryKind::kTuning,
          absl::StrCat(StemOf(key), Hash({hardware}).substr(0, kHardwareDigits))};
}

// With its family and model, since a virtual machine may give many CPUs one name.
std::string ReadCpuModel() {
  constexpr uint32_t kFirstNameLeaf = 0x80000002;
  // The last word stays 0, and ends the text.
  std::array<uint32_t, 13> name{};
  for (uint32_t leaf = 0; leaf < 3; ++leaf) {
    uint32_t* const words = &name[leaf * 4];
    __get_cpuid(kFirstNameLeaf + leaf, &words[0], &words[1], &words[2], &words[3]);
  }
  uint32_t version = 0, unused = 0;
  __get_cpuid(1, &version, &unused, &unused, &unused);
  const uint32_t family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
  const uint32_t model = (version >> 4 & 0xf) | (version >> 12 & 0xf0);
  return absl::StrCat(absl::StripAsciiWhitespace(reinterpret_cast<const char*>(name.data())),
                      " (family ", family, ", model ", model, ")");
}

}  // namespace

Tunings::Tunings(Cache& cache, ExecutorPool& executors) : cache_(cache), executors_(executors) {
  for (const std::string& name : cache.disk().ListTunings()) {
    if (std::optional<EntryId> id = EntryId::Parse(name)) announced_.emplace(id->hash, 0);
  }
  if (cache.cluster() == nullptr) return;
  CatchUp();
  watcher_ = std::thread(&Tunings::Watch, this);
}

Tunings::~Tunings() {
  stopping_.Notify();
  if (watcher_.joinable()) watcher_.join();
}

absl::StatusOr<std::string> Tunings::HardwareFor(std::string_view target) {
  if (target.starts_with("cpu")) {
    // In a virtual machine, each CPUID is a trap.
    static const std::string model = ReadCpuModel();
    const uint32_t threads = executors_.host().threads();
    return absl::StrCat(model, ", ", threads, threads == 1 ? " thread" : " threads");
  }
  if (!target.starts_with("cuda")) {
    return absl::InvalidArgumentError(absl::StrCat(
        "times on the target '", target, "' say nothing about hardware; tune for cpu or cuda"));
  }
  const v1::CudaStatus cuda = executors_.FindGpus();
  if (!cuda.gpus().empty()) return cuda.gpus(0).name();
  return absl::UnimplementedError(absl::StrCat(
      "tuning for ", target, " takes a GPU, and the daemon has none (", cuda.gpu_problem(), ")"));
}

std::optional<StoredTuning> Tunings::Find(const std::string& key, std::string_view target) {
  {
    const absl::MutexLock lock(mutex_);
    const auto first = announced_.lower_bound(StemOf(key));
    if (first == announced_.end() || !first->first.starts_with(StemOf(key))) return std::nullopt;
  }
  const absl::StatusOr<std::string> hardware = HardwareFor(target);
  if (!hardware.ok()) return std::nullopt;
  EntryId id = IdOf(key, *hardware);
  int64_t announced = 0;
  {
    const absl::MutexLock lock(mutex_);
    const auto found = announced_.find(id.hash);
    if (found == announced_.end()) return std::nullopt;
    announced = found->second;
  }
  v1::Tuning tuning = Read(id, announced);
  if (tuning.candidates() == 0) return std::nullopt;
  return StoredTuning{std::move(id), std::move(tuning)};
}

v1::Tuning Tunings::Read(const EntryId& id, int64_t announced) {
  v1::Tuning tuning = Parsed<v1::Tuning>(cache_.GetAgain(id).blob);
  ClusterTier* const cluster = cache_.cluster();
  if (cluster == nullptr || (tuning.time() == announced && announced != 0)) return tuning;
  if (tuning.time() < announced) {
    if (const Blob shared = cluster->Read(id.Name()).blob) tuning = Adopt(id, *shared);
  }
  const bool was_asked = cluster->store().health().ok();
  const absl::MutexLock lock(mutex_);
  const auto known = announced_.find(id.hash);
  if (known == announced_.end() || known->second != announced) return tuning;
  if (tuning.time() > announced) {
    unannounced_.insert(id.hash);
  } else if (was_asked && tuning.time() == 0) {
    announced_.erase(known);
  } else if (was_asked) {
    // Even if the store has lost a later one, which is then not asked for at each hit.
    known->second = tuning.time();
  }
  return tuning;
}

v1::Tuning Tunings::Adopt(const EntryId& id, const std::string& content) {
  v1::Tuning given;
  if (!given.ParseFromString(content)) given.Clear();
  const absl::MutexLock writing(writing_);
  Blob local = cache_.Read(Tier::kMemory, id).blob;
  if (local == nullptr) local = cache_.Read(Tier::kDisk, id).blob;
  v1::Tuning own = Parsed<v1::Tuning>(local);
  const bool is_later = given.time() > own.time();
  if (is_later) cache_.PutLocally(id, content);
  const absl::MutexLock lock(mutex_);
  announced_.try_emplace(id.hash, 0);
  return is_later ? given : own;
}

v1::Tuning Tunings::Publish(v1::Tuning tuning) {
  const EntryId id = IdOf(tuning.key(), tuning.hardware());
  CatchUp();
  // Later than any other, even one from a host whose clock is ahead.
  int64_t latest = Parsed<v1::Tuning>(cache_.Peek(id).blob).time();
  {
    const absl::MutexLock lock(mutex_);
    if (announced_.contains(id.hash)) latest = std::max(latest, announced_[id.hash]);
  }
  tuning.set_time(std::max(absl::ToUnixMillis(absl::Now()), latest + 1));
  Adopt(id, tuning.SerializeAsString());
  if (cache_.cluster() == nullptr) return tuning;
  {
    const absl::MutexLock lock(mutex_);
    unannounced_.insert(id.hash);
  }
  Announce();
  return tuning;
}

void Tunings::CatchUp() {
  ClusterTier* const cluster = cache_.cluster();
  if (cluster == nullptr) return;
  const std::optional<std::string> edition = cluster->TuningsEdition();
  const auto is_known = [&] {
    const absl::MutexLock lock(mutex_);
    return edition == edition_;
  };
  if (!edition || is_known()) return;
  const absl::MutexLock alone(catching_up_);
  if (is_known()) return;
  // Read after the edition, so that it is at least as new.
  const std::optional<std::vector<ClusterTier::Revision>> revisions = cluster->ListTunings();
  if (!revisions) return;
  const absl::MutexLock lock(mutex_);
  for (auto& [hash, time] : announced_) time = 0;
  for (const auto& [hash, time] : *revisions) announced_[hash] = time;
  edition_ = *edition;
}

void Tunings::Announce() {
  if (!cache_.cluster()->store().write_health().ok()) return;
  std::set<std::string> hashes;
  {
    const absl::MutexLock lock(mutex_);
    hashes.swap(unannounced_);
  }
  for (const std::string& hash : hashes) {
    const Blob content = cache_.Peek({EntryKind::kTuning, hash}).blob;
    const int64_t time = Parsed<v1::Tuning>(content).time();
    {
      const absl::MutexLock lock(mutex_);
      if (time <= announced_[hash]) continue;
    }
    const bool is_taken = cache_.cluster()->PutTuning({hash, time}, content);
    const absl::MutexLock lock(mutex_);
    if (is_taken) {
      announced_[hash] = std::max(announced_[hash], time);
    } else {
      unannounced_.insert(hash);
    }
  }
}

void Tunings::Watch() {
  while (!stopping_.WaitForNotificationWithTimeout(kWatchPeriod)) {
    CatchUp();
    Announce();
  }
}

}  // namespace kiln::server
