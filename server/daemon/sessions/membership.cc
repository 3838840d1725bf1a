#include "server/daemon/sessions/membership.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/mesh.h"
#include "base/status_macros.h"
#include "server/daemon/requests/target.h"

namespace kiln::server {
namespace {

using Texts = google::protobuf::RepeatedPtrField<std::string>;

absl::Status Bad(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckNumbers(const v1::Join& join) {
  if (join.members() < 1 || join.members() > mesh::kMaxMembers) {
    return Bad("a mesh must have from 1 to ", mesh::kMaxMembers, " members, not ", join.members());
  }
  if (join.member() >= join.members()) {
    return Bad("a mesh of ", join.members(), " has no member ", join.member());
  }
  if (join.neighbours() < 1 || join.neighbours() > join.members()) {
    return Bad("a daemon must have from 1 to ", join.members(), " of the members, not ",
               join.neighbours());
  }
  return absl::OkStatus();
}

absl::Status NormalizePlacements(const Texts& given, Texts& normal) {
  for (const std::string& text : given) {
    std::string& added = *normal.Add();
    if (text.empty()) continue;
    KILN_ASSIGN_OR_RETURN(const mesh::Placement placement, mesh::ParsePlacement(text));
    added = mesh::ToString(placement);
  }
  while (!normal.empty() && normal.rbegin()->empty()) normal.RemoveLast();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Membership> Membership::Apply(const v1::Join& join, const MeshPolicy& policy,
                                             uint32_t threads) {
  KILN_RETURN_IF_ERROR(CheckNumbers(join));
  KILN_ASSIGN_OR_RETURN(const std::string target, NormalizeTarget(join.target()));
  const Place place = Place::Of(target, join.gpu());

  v1::Membership terms;
  terms.set_spans_daemons(join.neighbours() < join.members());
  if (terms.spans_daemons() && policy.has_tenants && policy.network.empty()) {
    return absl::FailedPreconditionError(
        "a daemon with tokens meets the members of other daemons only with --mesh-network");
  }
  terms.set_on_gpu(place.kind == Place::Kind::kCuda);
  // NCCL meets over TCP, even within a host.
  if (terms.spans_daemons() || terms.on_gpu()) terms.set_network(policy.network);
  const uint32_t wanted = join.threads() > 0 ? join.threads() : threads / join.neighbours();
  terms.set_threads(std::clamp(wanted, 1U, threads));

  v1::Introduction& introduction = *terms.mutable_introduction();
  introduction.set_member(join.member());
  introduction.set_members(join.members());
  introduction.set_toolchain(policy.toolchain);
  introduction.set_target(terms.on_gpu() ? "cuda" : place.ToString());
  introduction.set_has_network(!terms.network().empty());
  introduction.set_nonce(RandomName());
  return Membership(policy, std::move(terms), place);
}

absl::StatusOr<v1::Join> Membership::Open(const v1::Join& join) {
  const v1::Introduction& own = terms_.introduction();
  const uint32_t expected = contribution_.empty() ? 0 : own.members();
  if (std::cmp_not_equal(join.gathered_size(), expected)) {
    return Bad("this round needs ", expected, " contributions, not ", join.gathered_size());
  }
  v1::Join opened;
  std::vector<std::string_view> history = {rounds_};
  for (uint32_t member = 0; const std::string_view bytes : join.gathered()) {
    const std::string_view contribution = bytes.substr(std::min(bytes.size(), kHashDigits));
    // Only the daemon that has signed one can check it. Hashing hides how near a guess has come.
    const bool is_signed =
        bytes.size() >= kHashDigits &&
        (terms_.spans_daemons() ||
         Hash({bytes.substr(0, kHashDigits)}) == Hash({SignatureOf(member, contribution)}));
    if (!is_signed || (member == own.member() && bytes != contribution_)) {
      return Bad("contribution ", member, " is not what that member gave in the last round");
    }
    opened.add_gathered(contribution);
    history.push_back(bytes);
    ++member;
  }
  rounds_ = Hash(history);
  return opened;
}

void Membership::Sign(v1::Rendezvous& answer) {
  has_joined_ = answer.joined();
  if (has_joined_) return;
  contribution_ =
      SignatureOf(terms_.introduction().member(), answer.contribution()) + answer.contribution();
  answer.set_contribution(contribution_);
}

std::string Membership::SignatureOf(uint32_t member, std::string_view contribution) const {
  return Hash({policy_.secret, Hash({rounds_, absl::StrCat(member), contribution})});
}

absl::StatusOr<v1::Sharding> Membership::Normalize(const v1::Sharding& sharding) const {
  const v1::Introduction& own = terms_.introduction();
  KILN_ASSIGN_OR_RETURN(const mesh::Grid grid, mesh::Grid::Make(sharding.mesh()));
  if (grid.size() != own.members() || sharding.member() != own.member()) {
    return Bad("the sharding is for member ", sharding.member(), " of the mesh ", grid.ToString(),
               ", but the session is member ", own.member(), " of ", own.members());
  }
  if (!sharding.named().empty()) return Bad("a Load takes placements in order, not by name");
  v1::Sharding normal;
  *normal.mutable_mesh() = sharding.mesh();
  normal.set_member(sharding.member());
  KILN_RETURN_IF_ERROR(NormalizePlacements(sharding.parameters(), *normal.mutable_parameters()));
  KILN_RETURN_IF_ERROR(NormalizePlacements(sharding.results(), *normal.mutable_results()));
  return normal;
}

}  // namespace kiln::server
