#include "server/daemon/children/installation.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/status_macros.h"
#include "server/common/hash.h"

namespace kiln::server {
namespace {

// The linker's hash of an ELF file, which stripping or relocating it leaves alone. Empty if it has
// none.
std::string ReadBuildId(int fd) {
  constexpr size_t kMostIdBytes = 64;
  const auto read = [&](void* into, size_t bytes, uint64_t offset) {
    return pread(fd, into, bytes, offset) == static_cast<ssize_t>(bytes);
  };
  const auto padded = [](uint64_t bytes) { return (bytes + 3) & ~uint64_t{3}; };
  Elf64_Ehdr header{};
  if (!read(&header, sizeof header, 0)) return "";
  for (int index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (!read(&segment, sizeof segment, header.e_phoff + index * sizeof segment)) break;
    if (segment.p_type != PT_NOTE) continue;
    Elf64_Nhdr note{};
    for (uint64_t at = segment.p_offset;
         at < segment.p_offset + segment.p_filesz && read(&note, sizeof note, at);
         at += padded(note.n_descsz)) {
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type != NT_GNU_BUILD_ID || note.n_descsz > kMostIdBytes) continue;
      std::string id(note.n_descsz, '\0');
      if (read(id.data(), id.size(), at)) return id;
    }
  }
  return "";
}

}  // namespace

absl::StatusOr<Executable> Executable::Open(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "cannot open " + path.native());
  const std::string build_id = ReadBuildId(file.get());
  if (build_id.empty()) return absl::FailedPreconditionError(path.native() + " has no build id");
  return Executable{path, std::move(file), Hash({build_id})};
}

absl::StatusOr<Installation> Installation::Find(const std::filesystem::path& kilnd) {
  std::error_code error;
  const std::filesystem::path directory = std::filesystem::canonical(kilnd, error).parent_path();
  if (error) return absl::ErrnoToStatus(error.value(), "cannot find " + kilnd.native());
  KILN_ASSIGN_OR_RETURN(const Executable daemon, Executable::Open(kilnd));
  KILN_ASSIGN_OR_RETURN(Executable worker, Executable::Open(directory / "kiln-worker"));
  KILN_ASSIGN_OR_RETURN(Executable executor, Executable::Open(directory / "kiln-executor"));
  std::string build_id = Hash({daemon.hash, worker.hash, executor.hash});
  return Installation{std::move(worker), std::move(executor), std::move(build_id)};
}

}  // namespace kiln::server
