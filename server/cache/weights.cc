#include "server/cache/weights.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"

namespace kiln::server {
namespace {

constexpr uint64_t kPartBytes = uint64_t{1} << 20;
constexpr uint64_t kMostSharedBytes = uint64_t{1} << 20;
constexpr absl::Duration kSharePeriod = absl::Minutes(1);

constexpr absl::Duration kHoldTime = absl::Minutes(5);
constexpr uint64_t kMostHeldBytes = uint64_t{4} << 30;
// Of all weights that are in memory, whether they are arriving, held or pinned.
constexpr uint64_t kMostMemoryBytes = uint64_t{1} << 30;

std::string NameOf(const std::string& hash) { return EntryId{EntryKind::kWeight, hash}.Name(); }

// The rest are for connections and children.
uint64_t FilesToSpare() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<uint64_t>(files.rlim_cur / 4, 1 << 16);
}

}  // namespace

absl::Status Weights::Receiver::Add(const std::string& hash, uint64_t size, std::string_view data) {
  if (!hash.empty() || size != 0 || !weight_) {
    KILN_RETURN_IF_ERROR(Finish());
    KILN_RETURN_IF_ERROR(Begin(hash, size));
  }
  if (data.size() > weight_->size - received_) {
    return absl::InvalidArgumentError(
        absl::StrCat("the weight ", weight_->hash, " goes on past its ", weight_->size, " bytes"));
  }
  KILN_RETURN_IF_ERROR(Append(data));
  return received_ == weight_->size ? End() : absl::OkStatus();
}

absl::Status Weights::Receiver::Finish() const {
  if (!weight_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the weight ", weight_->hash, " ends after ",
                                                 received_, " of its ", weight_->size, " bytes"));
}

absl::Status Weights::Receiver::Begin(const std::string& hash, uint64_t size) {
  if (!IsHash(hash)) {
    return absl::InvalidArgumentError(absl::StrCat("a weight starts with its SHA-256, as ",
                                                   kHashDigits, " lowercase hexadecimal digits"));
  }
  if (size > kMostHeldBytes && !weights_.disk_.CanKeep(size)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a weight of ", BytesText(size), " does not fit the cache (--cache-size)"));
  }
  weight_ = Weight{.hash = hash, .size = size};
  hasher_.emplace();
  absl::StatusOr<DiskTier::Draft> draft = weights_.disk_.Begin(NameOf(hash), hash);
  if (!draft.ok()) return MoveToMemory(draft.status());
  draft_.emplace(*std::move(draft));
  return absl::OkStatus();
}

absl::Status Weights::Receiver::Append(std::string_view data) {
  if (draft_) {
    drafted_ += data.size();
    const uint64_t in_drafts = weights_.in_drafts_ += data.size();
    if (in_drafts > kMostHeldBytes && !weights_.disk_.CanKeep(in_drafts - kMostHeldBytes)) {
      return absl::ResourceExhaustedError(
          "the weights that are arriving at once do not fit the cache (--cache-size)");
    }
    const absl::Status written = draft_->Append(data);
    if (!written.ok()) KILN_RETURN_IF_ERROR(MoveToMemory(written));
  }
  if (!draft_) weight_->bytes->append(data);
  hasher_->Add(data);
  received_ += data.size();
  return absl::OkStatus();
}

absl::Status Weights::Receiver::MoveToMemory(const absl::Status& cause) {
  weights_.disk_.CountError(cause);
  std::optional<Scoped> counted = weights_.CountMemory(weight_->size);
  if (!counted) {
    return absl::ResourceExhaustedError(
        absl::StrCat(cause.message(), " (--cache-dir), and the daemon holds at most ",
                     BytesText(kMostMemoryBytes), " of weights in memory"));
  }
  weight_->counted = *std::move(counted);
  std::string& bytes = weight_->bytes.emplace();
  bytes.reserve(weight_->size);
  bytes.resize(received_);
  if (draft_ && !DiskTier::ReadPart(draft_->file(), 0, bytes)) {
    return absl::ResourceExhaustedError(absl::StrCat(cause.message(), " (--cache-dir)"));
  }
  draft_.reset();
  return absl::OkStatus();
}

absl::Status Weights::Receiver::End() {
  if (const std::string actual = hasher_->Finish(); actual != weight_->hash) {
    return absl::InvalidArgumentError(
        absl::StrCat("the bytes sent as the weight ", weight_->hash, " have the SHA-256 ", actual));
  }
  if (draft_) {
    if (weights_.disk_.CanKeep(received_)) weights_.disk_.Commit(*draft_);
    weight_->file = draft_->TakeFile();
  }
  const Pin pin = weights_.Adopt(*std::move(weight_));
  Reset();
  weights_.Hold(pin);
  weights_.Share(*pin);
  return absl::OkStatus();
}

void Weights::Receiver::Reset() {
  weight_.reset();
  draft_.reset();
  received_ = 0;
  weights_.in_drafts_ -= std::exchange(drafted_, 0);
}

Weights::Weights(DiskTier& disk, ClusterTier* cluster)
    : disk_(disk), cluster_(cluster), most_files_(FilesToSpare()) {}

absl::Status Weights::Put(const std::string& hash, std::string_view bytes) {
  return Receiver(*this).Add(hash, bytes.size(), bytes);
}

bool Weights::Has(const std::string& hash) {
  if (!IsHash(hash)) return false;
  bool is_held = false;
  {
    const absl::MutexLock lock(mutex_);
    if (Held* held = held_.Find(hash)) {
      held->age = Stopwatch();
      is_held = true;
    }
  }
  if (!is_held && !disk_.SizeOf(NameOf(hash)) && !FetchFromCluster(hash)) return false;
  Keep(hash);
  return true;
}

Weights::Pin Weights::Find(const std::string& hash) {
  Pin pin = Peek(hash);
  if (pin == nullptr && IsHash(hash) && FetchFromCluster(hash)) pin = Peek(hash);
  if (pin != nullptr) Keep(hash);
  return pin;
}

Weights::Pin Weights::Peek(const std::string& hash) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = pinned_.find(hash); found != pinned_.end()) {
      if (Pin pin = found->second.lock()) return pin;
    }
  }
  const std::optional<uint64_t> size = IsHash(hash) ? disk_.SizeOf(NameOf(hash)) : std::nullopt;
  if (!size) return nullptr;
  Weight weight{.hash = hash, .size = *size};
  if (files_ < most_files_) weight.file = disk_.Open(NameOf(hash));
  return Adopt(std::move(weight));
}

absl::Status Weights::Read(const Weight& weight,
                           absl::FunctionRef<absl::Status(std::string_view)> take) {
  const bool is_closed = !weight.bytes && !weight.file.valid();
  const Descriptor opened = is_closed ? disk_.Open(NameOf(weight.hash)) : Descriptor();
  Sha256 hasher;
  std::string part;
  for (uint64_t offset = 0;; offset += part.size()) {
    part.resize(std::min(kPartBytes, weight.size - offset));
    if (weight.bytes) {
      weight.bytes->copy(part.data(), part.size(), offset);
    } else if (!DiskTier::ReadPart(is_closed ? opened : weight.file, offset, part)) {
      break;
    }
    hasher.Add(part);
    const bool is_last = offset + part.size() == weight.size;
    if (is_last && hasher.Finish() != weight.hash) break;
    KILN_RETURN_IF_ERROR(take(part));
    if (is_last) return absl::OkStatus();
  }
  const absl::Status lost =
      absl::NotFoundError(absl::StrCat("the weight ", weight.hash, " is damaged in the cache"));
  disk_.CountError(lost);
  disk_.Remove(NameOf(weight.hash));
  Release(weight.hash);
  const absl::MutexLock lock(mutex_);
  pinned_.erase(weight.hash);
  return lost;
}

bool Weights::IsDamaged(const std::string& hash) {
  const Pin pin = Peek(hash);
  return pin != nullptr && !Read(*pin, [](std::string_view) { return absl::OkStatus(); }).ok();
}

void Weights::Keep(const std::string& hash) {
  const absl::MutexLock lock(mutex_);
  used_.insert(hash);
}

void Weights::Sync() {
  absl::flat_hash_set<std::string> used, unshared;
  {
    const absl::MutexLock lock(mutex_);
    while (held_.size() > 0 && held_.begin()->second.age.Elapsed() > kHoldTime) ReleaseOldest();
    absl::erase_if(pinned_, [](const auto& entry) { return entry.second.expired(); });
    if (shared_age_.Elapsed() > kSharePeriod) {
      shared_.clear();
      shared_age_ = Stopwatch();
    }
    used.swap(used_);
    for (const std::string& hash : used) {
      if (cluster_ != nullptr && !shared_.contains(hash)) unshared.insert(hash);
    }
  }
  for (const std::string& hash : used) disk_.Touch(NameOf(hash));
  for (const std::string& hash : unshared) {
    if (const Pin pin = Peek(hash)) Share(*pin);
  }
}

void Weights::Release(const std::string& hash) {
  const absl::MutexLock lock(mutex_);
  if (const Held* held = held_.Peek(hash)) held_bytes_ -= held->pin->size;
  held_.Erase(hash);
  used_.erase(hash);
  shared_.erase(hash);
}

Weights::Pin Weights::Adopt(Weight weight) {
  if (weight.file.valid()) {
    ++files_;
    weight.counted = Scoped([this] { --files_; });
  }
  Pin pin = std::make_shared<const Weight>(std::move(weight));
  const absl::MutexLock lock(mutex_);
  std::weak_ptr<const Weight>& known = pinned_[pin->hash];
  // Those who have pinned the first count on its being found.
  if (Pin first = known.lock(); first != nullptr && (first->bytes || first->file.valid())) {
    return first;
  }
  known = pin;
  return pin;
}

void Weights::Hold(Pin pin) {
  const std::string hash = pin->hash;
  Release(hash);
  if (pin->size > kMostHeldBytes) return;
  const absl::MutexLock lock(mutex_);
  if (held_.Peek(hash) != nullptr) return;
  held_bytes_ += pin->size;
  held_.Insert(hash, {std::move(pin)});
  while (held_bytes_ > kMostHeldBytes || held_.size() > most_files_) ReleaseOldest();
}

void Weights::ReleaseOldest() { held_bytes_ -= held_.PopOldest().pin->size; }

std::optional<Scoped> Weights::CountMemory(uint64_t bytes) {
  if (bytes > kMostMemoryBytes) return std::nullopt;
  const absl::MutexLock lock(mutex_);
  while (in_memory_ + bytes > kMostMemoryBytes) {
    if (held_.size() == 0) return std::nullopt;
    ReleaseOldest();
  }
  in_memory_ += bytes;
  return Scoped([this, bytes] { in_memory_ -= bytes; });
}

bool Weights::FetchFromCluster(const std::string& hash) {
  const Blob bytes = cluster_ == nullptr ? nullptr : cluster_->Read(NameOf(hash)).blob;
  return bytes != nullptr && Put(hash, *bytes).ok();
}

void Weights::Share(const Weight& weight) {
  if (cluster_ == nullptr) return;
  bool is_done = weight.size > kMostSharedBytes;
  if (!is_done && cluster_->store().write_health().ok()) {
    static_assert(kMostSharedBytes <= kPartBytes);
    const absl::Status read = Read(weight, [&](std::string_view whole) {
      const ClusterTier::Named entry(NameOf(weight.hash), std::make_shared<std::string>(whole));
      is_done = cluster_->Refresh({&entry, 1});
      return absl::OkStatus();
    });
    if (!read.ok()) return;
  }
  const absl::MutexLock lock(mutex_);
  (is_done ? shared_ : used_).insert(weight.hash);
}

}  // namespace kiln::server
