#include "client/cpp/internal/session.h"

#include <algorithm>
#include <array>

#include "absl/time/clock.h"
#include "base/mailbox/bulk.h"
#include "base/status_macros.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/mailbox_stream.h"
#include "client/cpp/internal/progress_reporter.h"
#include "client/cpp/internal/replies.h"
#include "client/cpp/internal/wire_errors.h"

namespace kiln::client {
namespace {

using mailbox::kBulkBytes;

// A gRPC message costs as much as dozens of small launches.
constexpr absl::Duration kGatherTime = absl::Microseconds(200);
constexpr size_t kMostGatheredBytes = size_t{8} << 10;

// Such an array is sent in requests of its own, after one that allocates it.
bool IsBulk(const ArrayView& array) { return array.bytes().size() >= mailbox::kLeastBulkBytes; }

std::string_view Chars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The commands that follow a batch's own.
void AppendClosing(const Batch& batch, std::string& bytes) {
  static constexpr std::string_view kWait("\x0a\x02\x3a\x00", 4);
  v1::SessionRequest closing;
  for (const uint64_t id : batch.reads) closing.add_commands()->mutable_read()->set_tensor(id);
  if (!batch.temporaries.empty()) {
    closing.add_commands()->mutable_free()->mutable_tensors()->Assign(batch.temporaries.begin(),
                                                                      batch.temporaries.end());
  }
  closing.AppendToString(&bytes);
  bytes += kWait;
}

absl::Status WhyEnded(Stream& stream) {
  absl::Status status = stream.Finish();
  return status.ok() ? absl::UnavailableError("the daemon ended the session") : status;
}

}  // namespace

void AddAllocate(uint64_t tensor, const TensorType& type, const Place& place,
                 v1::SessionRequest& request) {
  v1::Allocate& allocate = *request.add_commands()->mutable_allocate();
  allocate.set_tensor(tensor);
  allocate.set_dtype(Info(type.dtype).name);
  allocate.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  allocate.set_target(place.target);
  allocate.set_gpu(place.gpu);
}

absl::StatusOr<std::shared_ptr<Session>> Session::Open(std::shared_ptr<Channel> channel,
                                                       ProgressCallback progress) {
  std::unique_ptr<Stream> stream = channel->OpenStream<v1::SessionRequest>();
  v1::SessionResponse greeting;
  if (!stream->Read(greeting)) return WhyEnded(*stream);
  const bool attached = AttachMailbox(channel->replica(), greeting.session(), stream);
  return MakeParentOnly<Session>(std::move(channel), std::move(stream), greeting.session(),
                                 /*gathers=*/!attached, std::move(progress));
}

Session::Session(std::shared_ptr<Channel> channel, std::unique_ptr<Stream> stream, std::string name,
                 bool gathers, ProgressCallback progress)
    : channel_(std::move(channel)),
      name_(std::move(name)),
      gathers_(gathers),
      progress_(std::move(progress)),
      stream_(std::move(stream)),
      alarm_(kGatherTime, [this] {
        const absl::MutexLock turn(turn_);
        SendGathered();
      }) {}

// The alarm may be waiting to write.
Session::~Session() { stream_->Abort(); }

bool Session::Spent() {
  if (unreported_) return false;
  // Whoever has the turn is listening already.
  if (turn_.try_lock()) {
    while (end_.ok() && stream_->Readable()) {
      Replies news(progress_);
      Receive(news);
    }
    turn_.unlock();
  }
  return !unreported_ && (ended_ || (draining_ && live_tensors_ == 0));
}

absl::StatusOr<BatchResult> Session::Run(const Batch& batch) {
  const absl::MutexLock turn(turn_);
  unreported_ = false;
  KILN_RETURN_IF_ERROR(std::exchange(deferred_, absl::OkStatus()));
  return Exchange(batch);
}

absl::Status Session::RunAside(const Batch& batch) {
  const absl::MutexLock turn(turn_);
  if (enqueued_) deferred_ = Exchange({}).status();
  // If it has ended, this call says so.
  unreported_ = !deferred_.ok() && end_.ok();
  return Exchange(batch).status();
}

void Session::Enqueue(const v1::SessionRequest& launch) {
  const absl::MutexLock turn(turn_);
  unreported_ = true;
  if (!deferred_.ok()) return;
  SendFrees();
  Post(launch);
  enqueued_ = true;
}

absl::Status Session::Wait() { return unreported_ ? Run({}).status() : absl::OkStatus(); }

void Session::Drop(uint64_t id, bool kernel) {
  if (Forked()) return;
  {
    const absl::MutexLock lock(mutex_);
    if (!dropped_) dropped_.emplace();
    kernel ? dropped_->add_kernels(id) : dropped_->add_tensors(id);
  }
  if (turn_.try_lock()) {
    SendFrees();
    turn_.unlock();
  }
}

absl::Status Session::Cancel() {
  if (ended_) return absl::OkStatus();
  v1::CancelRequest request;
  request.set_session(name_);
  request.set_requests(requests_promised_);
  absl::Status status = channel_->Call(request, {.timeout = kPromptReply}).status();
  if (status.ok()) requests_cancelled_ = request.requests();
  if (!absl::IsUnavailable(status)) return status;
  // A draining daemon takes no new call, but a kernel also ends with its session.
  if (!unreported_ && turn_.try_lock()) {
    turn_.unlock();  // Nothing runs.
  } else {
    stream_->Abort();
  }
  return absl::OkStatus();
}

absl::StatusOr<BatchResult> Session::Exchange(const Batch& batch) {
  enqueued_ = false;
  SendFrees();
  SendGathered();
  SendBatch(batch);
  return ReceiveReplies();
}

void Session::SendBatch(const Batch& batch) {
  size_t total = 0, sent = 0, requests = 1;
  for (const auto& [tensor, array] : batch.uploads) {
    total += array.bytes().size();
    if (IsBulk(array)) requests += 1 + (array.bytes().size() + kBulkBytes - 1) / kBulkBytes;
  }
  Promise(requests);

  v1::SessionRequest request;
  ProgressReporter reporter(progress_);
  for (const auto& [tensor, array] : batch.uploads) {
    AddAllocate(tensor, array.type(), batch.place, request);
    const std::string_view bytes = Chars(array.bytes());
    v1::Write write;
    write.set_tensor(tensor);
    if (!IsBulk(array)) {
      write.set_data(bytes);
      *request.add_commands()->mutable_write() = std::move(write);
      continue;
    }
    Send(std::exchange(request, {}));
    for (size_t offset = 0; offset < bytes.size() && end_.ok(); offset += kBulkBytes) {
      // Every promised request must go, but a cancelled one needs no data.
      const bool cancelled = requests_cancelled_ >= requests_promised_;
      const std::string_view data = bytes.substr(offset, cancelled ? 0 : kBulkBytes);
      write.set_offset(offset);
      const std::string preamble = mailbox::BulkPreamble(mailbox::kWritePath, write, data.size());
      SendBytes(std::array<std::string_view, 2>{preamble, data});
      ++bulk_moved_;
      reporter.Report({Progress::Doing::kSending, sent += data.size(), total});
    }
  }
  // Requests merge when their bytes are joined, which is quicker than copying their commands.
  std::string last = request.SerializeAsString();
  batch.request.AppendToString(&last);
  AppendClosing(batch, last);
  SendBytes(std::array<std::string_view, 1>{last});
}

absl::StatusOr<BatchResult> Session::ReceiveReplies() {
  for (Replies replies(progress_); Receive(replies); ++bulk_moved_) {
    if (replies.done()) return std::move(replies).Take();
  }
  return end_;
}

void Session::Send(const v1::SessionRequest& request) {
  if (end_.ok() && !stream_->Write(request)) NoteEnd();
}

void Session::SendBytes(Stream::Parts parts) {
  if (end_.ok() && !stream_->WriteBytes(parts)) NoteEnd();
}

void Session::Post(const v1::SessionRequest& commands) {
  if (gathered_.empty()) {
    Promise(1);
    if (!gathers_ || absl::Now() - last_post_ > kGatherTime) {
      Send(commands);
      if (gathers_) last_post_ = absl::Now();
      return;
    }
    alarm_.Set();
  }
  commands.AppendToString(&gathered_);
  if (gathered_.size() >= kMostGatheredBytes) SendGathered();
}

void Session::SendGathered() {
  if (gathered_.empty()) return;
  SendBytes(std::array<std::string_view, 1>{gathered_});
  gathered_.clear();
  last_post_ = absl::Now();
}

void Session::SendFrees() {
  std::optional<v1::Free> dropped;
  {
    const absl::MutexLock lock(mutex_);
    dropped.swap(dropped_);
  }
  if (!dropped) return;
  v1::SessionRequest request;
  *request.add_commands()->mutable_free() = *std::move(dropped);
  Post(request);
}

bool Session::Receive(Replies& replies) {
  const auto add = [&](Stream::Parts response) { return replies.Add(response); };
  if (end_.ok() && !stream_->ReadBytes(add)) NoteEnd();
  if (replies.draining()) draining_ = true;
  return end_.ok();
}

void Session::NoteEnd() {
  end_ = DisconnectedError(WhyEnded(*stream_).message());
  ended_ = true;
}

}  // namespace kiln::client
