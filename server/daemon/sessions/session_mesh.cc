// How a Session becomes a member of a mesh. See Join, in service.proto.

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/daemon/sessions/session.h"

namespace kiln::server {

void Session::Join(const v1::Join& join) {
  if (membership_ ? membership_->has_joined() : has_begun_) {
    return Fail(v1::ERROR_KIND_BAD_ARGUMENT, "joining a mesh must be a session's first command");
  }
  if (const absl::Status status = TakeRound(join); !status.ok()) {
    Record(
        absl::IsInvalidArgument(status) ? v1::ERROR_KIND_BAD_ARGUMENT : v1::ERROR_KIND_LOAD_FAILED,
        status.message());
  }
  if (!error_) return;
  // Unless losing the executor has said it all.
  if (!error_->tensors_lost()) {
    last_loss_ = absl::StrCat("joining the mesh failed: ", error_->message());
    error_->set_message(last_loss_);
  }
  executors_.clear();
  has_left_mesh_ = true;
}

absl::Status Session::TakeRound(const v1::Join& join) {
  KILN_ASSIGN_OR_RETURN(const absl::Duration timeout, TimeoutFor(join.timeout_seconds()));
  if (!membership_) {
    KILN_ASSIGN_OR_RETURN(
        Membership applied,
        Membership::Apply(join, services_.meshes, services_.executors.host().threads()));
    current_ = membership_.emplace(std::move(applied)).place();
  }
  Executor& executor = executors_[current_];
  KILN_ASSIGN_OR_RETURN(*executor.batch.mutable_join(), membership_->Open(join));
  if (!executor.link) {
    KILN_ASSIGN_OR_RETURN(
        std::unique_ptr<Child> process,
        services_.executors.TakeMember(current_, services_.limits.memory, membership_->terms()));
    process->WorkFor(client_.caller.tenant);
    executor.link.emplace(std::move(process), membership_->terms().on_gpu(),
                          ExecutorLink::kMemberGrace);
  }
  Flush(Watched("joining the mesh", timeout));
  return absl::OkStatus();
}

absl::Status Session::CheckMemberIsAt(Place place) const {
  if (!membership_ || place == current_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the session is a member of a mesh on ",
                                                 current_.ToString(), ", and cannot use ",
                                                 place.ToString()));
}

bool Session::MeshForbids(const v1::Command& command) {
  if (has_left_mesh_) {
    Fail(v1::ERROR_KIND_TENSOR_LOST, absl::StrCat("the mesh ended earlier, when ", last_loss_));
    error_->set_tensors_lost(true);
  } else if (membership_ && !membership_->has_joined() && !command.has_join()) {
    Fail(v1::ERROR_KIND_BAD_ARGUMENT, "the session has not finished joining its mesh");
  }
  return error_.has_value();
}

}  // namespace kiln::server
