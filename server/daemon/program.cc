#include "server/daemon/program.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

// An ELF file's note segments, which hold its build id.
std::string ReadNotes(int fd) {
  constexpr size_t kMostNoteBytes = 4096;
  const auto read = [&](void* into, size_t bytes, uint64_t offset) {
    return pread(fd, into, bytes, offset) == static_cast<ssize_t>(bytes);
  };
  std::string notes;
  Elf64_Ehdr header{};
  if (!read(&header, sizeof header, 0)) return notes;
  for (int index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (!read(&segment, sizeof segment, header.e_phoff + index * sizeof segment)) break;
    if (segment.p_type != PT_NOTE) continue;
    std::string bytes(std::min(segment.p_filesz, kMostNoteBytes), '\0');
    if (read(bytes.data(), bytes.size(), segment.p_offset)) notes += bytes;
  }
  return notes;
}

}  // namespace

absl::StatusOr<Program> Program::Open(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "cannot open " + path.native());
  std::string hash = Hash({ReadNotes(file.get()), absl::StrCat(lseek(file.get(), 0, SEEK_END))});
  return Program{path, std::move(file), std::move(hash)};
}

absl::StatusOr<Installation> Installation::Find(const std::filesystem::path& kilnd) {
  std::error_code error;
  const std::filesystem::path directory = std::filesystem::canonical(kilnd, error).parent_path();
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find " + kilnd.native());
  KILN_ASSIGN_OR_RETURN(const Program daemon, Program::Open(kilnd));
  KILN_ASSIGN_OR_RETURN(Program worker, Program::Open(directory / "kiln-worker"));
  KILN_ASSIGN_OR_RETURN(Program executor, Program::Open(directory / "kiln-executor"));
  std::string build_id = Hash({daemon.hash, worker.hash, executor.hash});
  return Installation{std::move(worker), std::move(executor), std::move(build_id)};
}

}  // namespace kiln::server
