// One executor's worth of tensors and kernels, and the launches enqueued on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/array.h"
#include "client/cpp/internal/alarm.h"
#include "client/cpp/internal/channel.h"

namespace kiln::client {

// Where a tensor lives or a kernel runs. Only "cuda" heeds the GPU's number.
struct Place {
  std::string target;
  uint32_t gpu = 0;
};

// Steps that take one round trip, in the order of these fields.
struct Batch {
  std::vector<std::pair<uint64_t, ArrayView>> uploads;
  v1::SessionRequest request;
  std::vector<uint64_t> reads;
  // Freed even on failure.
  std::vector<uint64_t> temporaries;
  Place place;  // Of the uploads.
};

struct BatchResult {
  std::map<uint64_t, Array> arrays;
  std::vector<double> seconds;
  std::vector<v1::KernelTimings> kernel_timings;
  v1::Scalar returned;
  v1::Results results;
  std::optional<v1::Rendezvous> rendezvous;
};

class Replies;

// Thread-safe; calls take turns, as they would in the executor. Whatever has a reply goes in a
// batch's last request, so a write never waits on a read.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(std::shared_ptr<Channel> channel,
                                                       ProgressCallback progress);

  // If it `gathers`, commands that come in quick succession and have no reply share a request.
  Session(std::shared_ptr<Channel> channel, std::unique_ptr<Stream> stream, std::string name,
          bool gathers, ProgressCallback progress);
  ~Session();

  Channel& channel() const { return *channel_; }
  // Whether it has ended or soon will, and a new session could take its place unnoticed.
  bool Spent() ABSL_LOCKS_EXCLUDED(turn_);
  // Tensors and kernels are numbered together.
  uint64_t NewId() { return ++last_id_; }

  // Runs a batch that may use what enqueued launches wrote, unless one of them failed.
  absl::StatusOr<BatchResult> Run(const Batch& batch) ABSL_LOCKS_EXCLUDED(turn_);
  // Runs a batch that depends on no launch, and leaves their errors for a later call.
  absl::Status RunAside(const Batch& batch) ABSL_LOCKS_EXCLUDED(turn_);
  // After a failure, launches are skipped until it has been returned.
  void Enqueue(const v1::SessionRequest& launch) ABSL_LOCKS_EXCLUDED(turn_);
  absl::Status Wait() ABSL_LOCKS_EXCLUDED(turn_);

  // None of these waits for its turn.
  void Free(uint64_t tensor) { Drop(tensor, /*kernel=*/false); }
  void Unload(uint64_t kernel) { Drop(kernel, /*kernel=*/true); }
  absl::Status Cancel();
  // Ends it, and any call that is in progress.
  void Abort() { stream_->Abort(); }
  // Counts the parts of large tensors, which tells a long transfer from one that has stalled.
  uint64_t bulk_moved() const { return bulk_moved_; }

 private:
  friend class Resource;

  void Drop(uint64_t id, bool kernel) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<BatchResult> Exchange(const Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void SendBatch(const Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  absl::StatusOr<BatchResult> ReceiveReplies() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  // Counts requests before they leave, so that a Cancel covers the whole of a batch.
  void Promise(uint64_t requests) { requests_promised_ += requests; }
  // These do nothing once the stream has ended.
  void Send(const v1::SessionRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void SendBytes(Stream::Parts parts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  // Sends commands that have no reply, now or in a moment.
  void Post(const v1::SessionRequest& commands) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void SendGathered() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void SendFrees() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  bool Receive(Replies& replies) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);
  void NoteEnd() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_);

  const std::shared_ptr<Channel> channel_;
  const std::string name_;
  const bool gathers_;
  const ProgressCallback progress_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<uint64_t> requests_promised_ = 0;
  std::atomic<uint64_t> requests_cancelled_ = 0;  // Those that the daemon has agreed to skip.
  std::atomic<uint64_t> live_tensors_ = 0;
  std::atomic<uint64_t> bulk_moved_ = 0;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> draining_ = false;
  // Whether a caller has yet to learn how enqueued launches went.
  std::atomic<bool> unreported_ = false;

  absl::Mutex turn_ ABSL_ACQUIRED_BEFORE(mutex_);
  // Only Abort needs no turn.
  const std::unique_ptr<Stream> stream_;
  absl::Status end_ ABSL_GUARDED_BY(turn_);
  absl::Status deferred_ ABSL_GUARDED_BY(turn_);
  bool enqueued_ ABSL_GUARDED_BY(turn_) = false;
  std::string gathered_ ABSL_GUARDED_BY(turn_);
  absl::Time last_post_ ABSL_GUARDED_BY(turn_);

  absl::Mutex mutex_;
  std::optional<v1::Free> dropped_ ABSL_GUARDED_BY(mutex_);
  Alarm alarm_;  // Sends what has gathered.
};

// A tensor or a loaded kernel, which its session holds until this is destroyed.
class Resource {
 public:
  enum Kind : uint8_t { kTensor, kKernel };

  // It takes over `id`, or else gets a new one.
  Resource(std::shared_ptr<Session> session, Kind kind, uint64_t id = 0)
      : session_(std::move(session)), id_(id != 0 ? id : session_->NewId()), kind_(kind) {
    if (kind_ == kTensor) ++session_->live_tensors_;
  }
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource() {
    if (kind_ == kTensor) --session_->live_tensors_;
    kind_ == kTensor ? session_->Free(id_) : session_->Unload(id_);
  }

  Session& session() const { return *session_; }
  uint64_t id() const { return id_; }

 private:
  const std::shared_ptr<Session> session_;
  const uint64_t id_;
  const Kind kind_;
};

void AddAllocate(uint64_t tensor, const TensorType& type, const Place& place,
                 v1::SessionRequest& request);

}  // namespace kiln::client
