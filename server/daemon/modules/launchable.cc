#include "server/daemon/modules/launchable.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/daemon/modules/stored.h"

namespace kiln::server {
namespace {

absl::StatusOr<std::string> ImageBytes(const Blob& stored) {
  KILN_ASSIGN_OR_RETURN(v1::KernelImage image, ImageOf(stored));
  if (image.has_plan()) {
    for (v1::Plan::Callee& callee : *image.mutable_plan()->mutable_callees()) callee.clear_ir();
  }
  return image.SerializeAsString();
}

v1::ExecutorRequest::Code WeightPart(uint64_t id, std::string_view bytes) {
  v1::ExecutorRequest::Code code;
  code.set_kernel(id);
  code.set_weight_part(bytes);
  return code;
}

// Sends the wanted weight, and gives what the executor wants after it.
absl::StatusOr<v1::WantedWeight> SendWeight(v1::WantedWeight wanted, const v1::NameTable& names,
                                            uint64_t id, Weights& weights, SendCode send) {
  const auto hash = names.weights().find(wanted.node());
  if (hash == names.weights().end()) return absl::InternalError("the executor wants no weight");
  const Weights::Pin weight = weights.Find(hash->second);
  if (weight == nullptr || (weight->size != wanted.bytes() && weights.IsDamaged(weight->hash))) {
    return MissingWeight(hash->second, names);
  }
  if (weight->size != wanted.bytes()) {
    return absl::InvalidArgumentError(
        absl::StrCat(names.function(), ": the weight ", weight->hash, " has ", weight->size,
                     " bytes, but its shape and dtype call for ", wanted.bytes()));
  }
  KILN_RETURN_IF_ERROR(weights.Read(*weight, [&](std::string_view part) {
    KILN_ASSIGN_OR_RETURN(wanted, send(WeightPart(id, part)));
    return absl::OkStatus();
  }));
  return wanted;
}

}  // namespace

std::string Launchable::Title() const { return absl::StrCat(kind, " '", names.function(), "'"); }

uint64_t Launchable::Bytes() const {
  uint64_t bytes = stored->size() + names.SpaceUsedLong();
  for (const Callee& callee : callees) bytes += callee.stored->size();
  return bytes;
}

void Launchable::Rename(const v1::NameTable& other) {
  names.set_function(other.function());
  *names.mutable_names() = other.names();
  *names.mutable_lines() = other.lines();
}

absl::Status MissingWeight(const std::string& hash, const v1::NameTable& program) {
  return absl::NotFoundError(
      absl::StrCat(program.function(), ": the daemon lacks the weight ", hash,
                   "; compile the model again with its weights, and see that --cache-size and "
                   "--cache-entries hold them all"));
}

absl::Status LoadIntoExecutor(const Launchable& launchable, uint64_t id, Weights& weights,
                              SendCode send) {
  v1::ExecutorRequest::Code code;
  code.set_kernel(id);
  code.set_key(launchable.key);
  *code.mutable_names() = launchable.names;
  KILN_ASSIGN_OR_RETURN(*code.mutable_image(), ImageBytes(launchable.stored));
  for (const auto& [key, stored] : launchable.callees) {
    v1::ExecutorRequest::Code::Callee& callee = *code.add_callees();
    callee.set_key(key);
    KILN_ASSIGN_OR_RETURN(*callee.mutable_image(), ImageBytes(stored));
  }
  KILN_RETURN_IF_ERROR(send(std::move(code)).status());
  if (launchable.callees.empty() && launchable.weights.empty()) return absl::OkStatus();

  absl::StatusOr<v1::WantedWeight> wanted = send(WeightPart(id, ""));
  while (wanted.ok() && wanted->node() != 0) {
    wanted = SendWeight(*wanted, launchable.names, id, weights, send);
  }
  // So that one more compile learns of all that are lost.
  if (absl::IsNotFound(wanted.status())) {
    for (const Weights::Pin& weight : launchable.weights) weights.IsDamaged(weight->hash);
  }
  return wanted.status();
}

}  // namespace kiln::server
