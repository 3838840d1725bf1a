#include "client/cli/bundle.h"

#include <fcntl.h>
#include <zstd.h>

#include <cerrno>
#include <filesystem>
#include <limits>
#include <memory>

#include "absl/strings/str_cat.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "client/cli/words.h"
#include "client/cpp/internal/files.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl.h"
#include "kiln/v1/cache.pb.h"

namespace kiln::client {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using google::protobuf::io::FileInputStream;

constexpr std::string_view kMagic = "kiln bundle ";
constexpr std::string_view kVersion = "1\n";
constexpr size_t kMessageLimit = std::numeric_limits<int32_t>::max();

class BundleWriter {
 public:
  explicit BundleWriter(FILE* file) : file_(file) {
    ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_checksumFlag, 1);
    Put(kMagic);
    Put(kVersion);
  }

  uint64_t bytes() const { return bytes_; }

  absl::Status Add(const v1::PackedEntry& entry) {
    const std::string plain = entry.SerializeAsString();
    std::string frame(ZSTD_compressBound(plain.size()), '\0');
    const size_t size =
        ZSTD_compress2(zstd_.get(), frame.data(), frame.size(), plain.data(), plain.size());
    if (ZSTD_isError(size) != 0) return absl::InternalError(ZSTD_getErrorName(size));
    PutRecord(std::string_view(frame).substr(0, size));
    return absl::OkStatus();
  }

  void End() { PutRecord(""); }

 private:
  void PutRecord(std::string_view record) {
    uint8_t size[sizeof(uint32_t)];
    CodedOutputStream::WriteLittleEndian32ToArray(record.size(), size);
    Put({reinterpret_cast<const char*>(size), sizeof size});
    Put(record);
  }

  // The file remembers a failure.
  void Put(std::string_view data) { bytes_ += std::fwrite(data.data(), 1, data.size(), file_); }

  FILE* const file_;
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> zstd_{ZSTD_createCCtx(),
                                                                   ZSTD_freeCCtx};
  uint64_t bytes_ = 0;
};

class BundleReader {
 public:
  static absl::StatusOr<BundleReader> Open(const std::string& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return absl::ErrnoToStatus(errno, path);
    BundleReader reader(path, file);
    if (reader.Take(kMagic.size()) != kMagic) return reader.Refusal("is not a Kiln bundle");
    if (reader.Take(kVersion.size()) != kVersion) {
      return reader.Refusal(
          "is a bundle of another version than 1, which this `kiln` reads; upgrade Kiln");
    }
    return reader;
  }

  // False at the end.
  absl::StatusOr<bool> Next(v1::PackedEntry& entry) {
    uint32_t size = 0;
    if (!CodedInputStream(input_.get()).ReadLittleEndian32(&size)) return Refusal("is cut short");
    if (size == 0 && Take(1).empty()) return false;
    if (size == 0 || size > kMessageLimit) return Refusal("is damaged");
    const std::string frame = Take(size);
    if (frame.empty()) return Refusal("is cut short");
    const size_t plain_size = ZSTD_getFrameContentSize(frame.data(), frame.size());
    if (plain_size > kMessageLimit) return Refusal("is damaged");
    const auto plain = std::make_unique_for_overwrite<char[]>(plain_size);
    if (ZSTD_decompress(plain.get(), plain_size, frame.data(), frame.size()) != plain_size ||
        !entry.ParseFromString(std::string_view(plain.get(), plain_size))) {
      return Refusal("is damaged");
    }
    return true;
  }

 private:
  BundleReader(std::string path, int file)
      : path_(std::move(path)), input_(std::make_unique<FileInputStream>(file)) {
    input_->SetCloseOnDelete(true);
  }

  // Empty unless the file has that many bytes left.
  std::string Take(size_t count) {
    std::string bytes;
    if (!CodedInputStream(input_.get()).ReadString(&bytes, static_cast<int>(count))) bytes.clear();
    return bytes;
  }

  absl::Status Refusal(std::string_view fault) const {
    if (input_->GetErrno() != 0) return absl::ErrnoToStatus(input_->GetErrno(), path_);
    return absl::InvalidArgumentError(absl::StrCat(path_, " ", fault));
  }

  std::string path_;
  std::unique_ptr<FileInputStream> input_;
};

}  // namespace

absl::StatusOr<Report> ExportBundle(const Cache& cache, const v1::Selection& selection,
                                    const std::string& path) {
  uint64_t entries = 0, kernels = 0, bytes = 0;
  std::string last_id;
  KILN_RETURN_IF_ERROR(SaveFileWith(path, [&](FILE* file) -> absl::Status {
    BundleWriter writer(file);
    KILN_RETURN_IF_ERROR(cache.Export(selection, [&](const v1::PackedEntry& entry) {
      if (std::ferror(file) != 0) return absl::ErrnoToStatus(errno, path);
      // A large weight comes in parts.
      if (entry.kind() != "weight" || entry.id() != last_id) ++entries;
      last_id = entry.id();
      kernels += entry.kind() == "kernel" ? 1 : 0;
      return writer.Add(entry);
    }));
    writer.End();
    bytes = writer.bytes();
    return absl::OkStatus();
  }));
  return Report{
      absl::StrCat("exported ", Entries(entries), " with ", Count(kernels, "kernel"), " to ", path,
                   " (", BytesText(bytes), ")\n"),
      Json::Object(
          {{"output", path}, {"entries", entries}, {"kernels", kernels}, {"bytes", bytes}})};
}

absl::Status CheckBundle(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_fifo(path, ignored)) return absl::OkStatus();
  KILN_ASSIGN_OR_RETURN(BundleReader reader, BundleReader::Open(path));
  for (v1::PackedEntry entry;;) {
    KILN_ASSIGN_OR_RETURN(const bool more, reader.Next(entry));
    if (!more) return absl::OkStatus();
  }
}

absl::StatusOr<v1::ImportResponse> ImportBundle(const Cache& cache, const std::string& path) {
  KILN_ASSIGN_OR_RETURN(BundleReader reader, BundleReader::Open(path));
  return cache.Import([&](v1::PackedEntry& entry) { return reader.Next(entry); });
}

}  // namespace kiln::client
