// How a Session works through its mailbox: by lending it to an executor whenever it can.

#include <algorithm>
#include <utility>

#include "server/daemon/sessions/loan_watch.h"
#include "server/daemon/sessions/session.h"

namespace kiln::server {
namespace {

constexpr size_t kMostSpellings = 8;
constexpr size_t kMostSpellingBytes = 256;

// Whether an executor would only hand the next command back, at the cost of a round trip.
bool StartsForDaemon(const SessionMailbox& mailbox) {
  constexpr size_t kMostPeekedBytes = 16 << 10;
  const Bookmark& next = mailbox.bookmark();
  const std::optional<v1::SessionRequest> request = mailbox.Peek(next.request, kMostPeekedBytes);
  if (!request || std::cmp_greater_equal(next.commands, request->commands_size())) return false;
  const v1::Command& command = request->commands(next.commands);
  return command.has_load() || !command.free().kernels().empty();
}

}  // namespace

void Session::Executor::NoteSpelling(const v1::Allocate& allocate) {
  const auto same = [&](const v1::Allocate& known) {
    return known.target() == allocate.target() && known.gpu() == allocate.gpu();
  };
  if (allocate.target().size() > kMostSpellingBytes || std::ranges::any_of(spellings, same)) return;
  if (spellings.size() == kMostSpellings) spellings.erase(spellings.begin());
  v1::Allocate& spelling = spellings.emplace_back();
  spelling.set_target(allocate.target());
  spelling.set_gpu(allocate.gpu());
}

void Session::Serve(Parser parse) {
  SessionMailbox& mailbox = *client_.mailbox;
  while (!client_gone_ && mailbox.AwaitRequest()) {
    if (CanLend() && !StartsForDaemon(mailbox) && Lend()) continue;
    const Bookmark start = mailbox.bookmark();
    const std::optional<std::string> bytes = mailbox.TakeRequest();
    v1::SessionRequest request;
    if (!bytes || !parse(*bytes, request) ||
        std::cmp_greater(start.commands, request.commands_size())) {
      return client_.hang_up();
    }
    request.mutable_commands()->DeleteSubrange(0, start.commands);
    requests_ = start.requests;
    Execute(std::move(request));
  }
}

// A member has no mailbox, and would spin on a core that its neighbours need.
bool Session::CanLend() const {
  const auto executor = executors_.find(current_);
  return executor != executors_.end() && executor->second.link && !error_ && !membership_ &&
         !client_.mailbox->recalled();
}

bool Session::Lend() {
  const Scoped busy = control_.MarkBusy();
  SessionMailbox& mailbox = *client_.mailbox;
  Executor& executor = executors_[current_];
  v1::ExecutorRequest request;
  request.set_bytes_elsewhere(BytesElsewhere(current_));
  v1::LoanTerms& terms = *request.mutable_loan();
  terms.set_timeout_seconds(absl::ToDoubleSeconds(services_.limits.launch_timeout));
  terms.set_spin(mailbox.attached() && services_.executors.host().threads() > 1);
  terms.mutable_places()->Assign(executor.spellings.begin(), executor.spellings.end());

  const auto title_of = [&](uint64_t id) {
    const auto kernel = kernels_.find(id);
    return kernel == kernels_.end() ? "a kernel" : kernel->second.Title();
  };
  LoanWatch watch(mailbox, services_.limits.launch_timeout, title_of,
                  [this] { control_.CountAhead(); });
  bool declined = false;
  const auto hear = [&](v1::ExecutorResponse& answer) {
    if (!answer.has_done()) return !(client_gone_ = client_.caller.gone());
    declined = answer.loan().declined();
    for (const uint64_t tensor : answer.loan().dropped()) {
      for (auto& [place, other] : executors_) {
        if (place == current_) other.tensors.erase(tensor);
        if (place != current_) Drop(other, tensor);
      }
    }
    for (const uint64_t id : answer.loan().launched()) {
      if (const auto kernel = kernels_.find(id); kernel != kernels_.end()) Keep(kernel->second);
    }
    answer.clear_replies();
    return Hear(current_, answer);
  };
  const std::optional<v1::SessionError> loss =
      executor.link->Lend(request, watch,
                          {.hear = hear,
                           .client_gone = [&] { return client_gone_ = client_.caller.gone(); },
                           .cancelled_requests = [&] { return control_.cancelled_requests(); }});
  control_.CountLentLaunches();
  if (loss) {
    LoseExecutor(current_, *loss);
    control_.ForgetCountedAhead();
  }
  if (const std::optional<Standing> standing = mailbox.board().Read()) {
    mailbox.Resume(standing->bookmark);
  } else {
    // Nothing says which commands have run, and none may run twice.
    client_gone_ = true;
    client_.hang_up();
  }
  Flush();
  return !declined;
}

}  // namespace kiln::server
