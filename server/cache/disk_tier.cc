#include "server/cache/disk_tier.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "server/common/hash.h"
#include "spdlog/spdlog.h"

namespace kiln::server {
namespace {

namespace fs = std::filesystem;

// A file is this, a checksum of its name and content, and the content. Nothing is synced: after a
// power cut, the checksum makes a torn file a miss.
constexpr std::string_view kMagic = "KILN-CACHE-1";
constexpr size_t kHeaderBytes = kMagic.size() + kHashDigits;
constexpr std::string_view kVersionDirectory = "v1";

// A file being written is its entry's name, this and six random characters.
constexpr std::string_view kPartial = ".partial-";
constexpr absl::Duration kAbandonedAfter = absl::Minutes(10);

std::string Header(std::string_view name, std::string_view content) {
  return absl::StrCat(kMagic, Hash({name, content}));
}

bool Exceeds(const Budget& usage, const Budget& budget) {
  return usage.bytes > budget.bytes || usage.entries > budget.entries;
}

Budget Tenth(const Budget& budget) { return {budget.bytes / 10, budget.entries / 10}; }
Budget operator+(const Budget& a, const Budget& b) {
  return {a.bytes + b.bytes, a.entries + b.entries};
}
Budget operator-(const Budget& a, const Budget& b) {
  return {a.bytes - b.bytes, a.entries - b.entries};
}

struct File {
  std::string path;
  uint64_t bytes;
  absl::Time used;
};

// Every file that is named like an entry. Whatever else is there is not the cache's to touch.
std::vector<File> ListFiles(const fs::path& root) {
  std::vector<File> files;
  std::error_code error;
  for (fs::recursive_directory_iterator it(root, fs::directory_options::skip_permission_denied,
                                           error);
       !error && it != fs::end(it); it.increment(error)) {
    struct stat status{};
    if (!IsHash(it->path().filename().native().substr(0, kHashDigits))) continue;
    if (lstat(it->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back({it->path(), static_cast<uint64_t>(status.st_size),
                     absl::TimeFromTimespec(status.st_mtim)});
  }
  return files;
}

}  // namespace

DiskTier::DiskTier(const fs::path& directory, Budget budget)
    : root_(directory / kVersionDirectory), budget_(budget) {}

fs::path DiskTier::PathOf(const std::string& name) const {
  return root_ / name.substr(0, 2) / name;
}

Blob DiskTier::Get(const std::string& name) {
  const fs::path path = PathOf(name);
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!file.is_open()) {
    ++misses_;
    return nullptr;
  }
  if (bytes >= kHeaderBytes && bytes <= budget_.bytes) {
    std::string header(kHeaderBytes, '\0');
    auto content = std::make_shared<std::string>(bytes - kHeaderBytes, '\0');
    file.read(header.data(), header.size()).read(content->data(), content->size());
    if (file && header == Header(name, *content)) {
      Touch(name);
      ++hits_;
      return content;
    }
  }
  spdlog::warn("dropping the damaged cache entry {}", path.native());
  fs::remove(path, error);
  ++errors_;
  ++misses_;
  return nullptr;
}

void DiskTier::Put(const std::string& name, std::string_view content) {
  const Budget entry{kHeaderBytes + content.size(), 1};
  if (Exceeds(entry, budget_)) return;
  if (const absl::Status status = Write(name, content); !status.ok()) {
    // A full disk fails every write, and must not fill the log too.
    if (std::has_single_bit(++errors_)) spdlog::warn("{}", status.message());
    return;
  }
  const absl::MutexLock lock(mutex_);
  written_since_ = written_since_ + entry;
  if (!surveyed_ || Exceeds(*surveyed_ + written_since_, budget_) ||
      Exceeds(written_since_, Tenth(budget_))) {
    Survey();
  }
}

absl::Status DiskTier::Write(const std::string& name, std::string_view content) const {
  const fs::path path = PathOf(name);
  const auto failure = [&] {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path.native()));
  };
  std::error_code reported_by_mkostemp;
  fs::create_directories(root_.parent_path(), reported_by_mkostemp);
  // Private, since whoever can write an entry can run code.
  for (const fs::path& directory : {root_, path.parent_path()}) mkdir(directory.c_str(), S_IRWXU);
  std::string partial = absl::StrCat(path.native(), kPartial, "XXXXXX");
  const int fd = mkostemp(partial.data(), O_CLOEXEC);
  if (fd < 0) return failure();
  FILE* file = fdopen(fd, "wb");
  const auto write = [&](std::string_view bytes) {
    return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  };
  const bool written = write(Header(name, content)) && write(content);
  if (std::fclose(file) == 0 && written && std::rename(partial.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status status = failure();
  std::remove(partial.c_str());
  return status;
}

bool DiskTier::Touch(const std::string& name) {
  return utimensat(AT_FDCWD, PathOf(name).c_str(), nullptr, 0) == 0 || errno != ENOENT;
}

void DiskTier::Survey() {
  std::vector<File> entries;
  Budget usage;
  for (File& file : ListFiles(root_)) {
    if (!absl::StrContains(fs::path(file.path).filename().native(), kPartial)) {
      usage = usage + Budget{file.bytes, 1};
      entries.push_back(std::move(file));
    } else if (absl::Now() - file.used > kAbandonedAfter) {
      std::remove(file.path.c_str());
    }
  }
  if (Exceeds(usage, budget_)) {
    std::ranges::sort(entries, {}, &File::used);
    for (const File& entry : entries) {
      // Leave room, so that the next write needs no survey.
      if (!Exceeds(usage, budget_ - Tenth(budget_))) break;
      if (std::remove(entry.path.c_str()) == 0) ++evictions_;
      usage = usage - Budget{entry.bytes, 1};
    }
  }
  surveyed_ = usage;
  written_since_ = {};
}

TierStats DiskTier::stats() {
  const absl::MutexLock lock(mutex_);
  if (!surveyed_) Survey();
  const Budget usage = *surveyed_ + written_since_;
  return {usage.bytes, usage.entries, hits_, misses_, evictions_, errors_};
}

}  // namespace kiln::server
