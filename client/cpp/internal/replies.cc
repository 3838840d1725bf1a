#include "client/cpp/internal/replies.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/mailbox/bulk.h"
#include "base/status_macros.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

// The usual answer to a launch: a Done with no error.
constexpr std::string_view kDoneAlone("\x12\x02\x1a\x00", 4);
constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
constexpr size_t kKeptHeapBytes = size_t{16} << 20;

// Faulting in small pages would take longer than the transfer.
void PreferHugePages(const std::byte* storage, size_t bytes) {
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(storage) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(storage) + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

// Having freed a block of this size, glibc keeps twice as much. It would otherwise give gRPC's
// buffers back to the system, and fault them in again, for every chunk.
void KeepBuffersInHeap() {
  void* volatile block = std::malloc(kKeptHeapBytes);
  std::free(block);
}

absl::Status Prepare(const v1::Chunk& first, Array& array) {
  const std::optional<DType> dtype = ParseDType(first.dtype());
  if (!dtype) return absl::UnimplementedError("this client lacks the dtype " + first.dtype());
  array.type = {*dtype, {first.shape().begin(), first.shape().end()}};
  KILN_ASSIGN_OR_RETURN(const size_t size, array.type.ByteSize());
  array.bytes.reserve(size);
  PreferHugePages(array.bytes.data(), size);
  if (size > kKeptHeapBytes) KeepBuffersInHeap();
  return absl::OkStatus();
}

}  // namespace

bool Replies::Add(Stream::Parts response) {
  if (response.size() == 1 && response.front() == kDoneAlone) return done_ = true;
  if (AddBulk(response)) return true;
  v1::SessionResponse parsed;
  if (!parsed.ParseFromString(absl::StrJoin(response, ""))) return false;
  draining_ |= parsed.draining();
  for (const v1::Reply& reply : parsed.replies()) AddReply(reply);
  return true;
}

absl::StatusOr<BatchResult> Replies::Take() && {
  KILN_RETURN_IF_ERROR(status_);
  return std::move(result_);
}

bool Replies::AddBulk(Stream::Parts response) {
  size_t size = 0;
  for (const std::string_view part : response) size += part.size();
  if (size < mailbox::kLeastBulkBytes) return false;
  v1::Chunk chunk;
  const std::optional<size_t> start =
      mailbox::ReadBulkPreamble(mailbox::kChunkPath, response.front(), size, chunk);
  if (!start) return false;
  Array& array = ArrayFor(chunk);
  Append(response.front().substr(*start), array);
  for (const std::string_view part : response.subspan(1)) Append(part, array);
  return true;
}

void Replies::AddReply(const v1::Reply& reply) {
  if (reply.has_chunk()) Append(reply.chunk().data(), ArrayFor(reply.chunk()));
  for (const uint64_t nanoseconds : reply.timings().nanoseconds()) {
    result_.seconds.push_back(static_cast<double>(nanoseconds) / 1e9);
  }
  for (const v1::KernelTimings& one : reply.timings().kernels()) {
    result_.kernel_timings.push_back(one);
  }
  if (reply.has_result()) result_.returned = reply.result();
  if (reply.has_results()) result_.results = reply.results();
  if (reply.has_rendezvous()) result_.rendezvous = reply.rendezvous();
  if (reply.done().has_error()) status_ = LaunchError(reply.done().error());
  done_ |= reply.has_done();
}

Array& Replies::ArrayFor(const v1::Chunk& chunk) {
  Array& array = result_.arrays[chunk.tensor()];
  if (chunk.offset() == 0) status_.Update(Prepare(chunk, array));
  return array;
}

void Replies::Append(std::string_view data, Array& array) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(data));
  array.bytes.insert(array.bytes.end(), bytes.data(), bytes.data() + bytes.size());
  if (const size_t total = array.bytes.capacity(); total > mailbox::kBulkBytes) {
    reporter_.Report({Progress::Doing::kReceiving, array.bytes.size(), total});
  }
}

}  // namespace kiln::client
