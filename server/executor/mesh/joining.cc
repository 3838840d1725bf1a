#include "server/executor/mesh/joining.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"
#include "server/common/text.h"
#include "server/executor/mesh/enclosure.h"

namespace kiln::server {
namespace {

constexpr size_t kMostQuoted = 40;
constexpr size_t kToolchainDigits = 12;

// The executor's side of the rounds: each answers one Join, and waits for the next.
class Rounds {
 public:
  explicit Rounds(Channel& daemon) : daemon_(daemon) { Listen(); }

  const google::protobuf::RepeatedPtrField<std::string>& Trade(std::string_view contribution) {
    v1::Rendezvous rendezvous;
    rendezvous.set_contribution(contribution);
    Answer(std::move(rendezvous));
    Listen();
    return request_.join().gathered();
  }

  // As Fabric::Gather.
  std::string Gather(std::string_view contribution) {
    const auto& gathered = Trade(contribution);
    for (int member = 0; member < gathered.size(); ++member) {
      if (gathered[member].size() == contribution.size()) continue;
      Fail(absl::InvalidArgumentError(absl::StrCat("the contribution of member ", member, " has ",
                                                   gathered[member].size(), " bytes, not ",
                                                   contribution.size())));
    }
    return absl::StrJoin(gathered, "");
  }

  bool HoldsForAll(bool holds) { return Gather(holds ? "y" : "n").find('n') == std::string::npos; }

  void Finish() {
    v1::Rendezvous rendezvous;
    rendezvous.set_joined(true);
    rendezvous.set_pid(getpid());
    Answer(std::move(rendezvous));
  }

  [[noreturn]] void Fail(const absl::Status& why) {
    v1::ExecutorResponse response;
    v1::SessionError& error = *response.mutable_done()->mutable_error();
    error.set_message(why.message());
    error.set_kind(absl::IsInvalidArgument(why)     ? v1::ERROR_KIND_BAD_ARGUMENT
                   : absl::IsUnavailable(why)       ? v1::ERROR_KIND_ABANDONED
                   : absl::IsResourceExhausted(why) ? v1::ERROR_KIND_OUT_OF_MEMORY
                                                    : v1::ERROR_KIND_LOAD_FAILED);
    daemon_.Send(response).IgnoreError();
    std::_Exit(1);
  }

  // Of the round in progress.
  absl::Duration timeout() const { return absl::Seconds(request_.timeout_seconds()); }

 private:
  void Listen() {
    if (!daemon_.Receive(request_).ok()) std::_Exit(1);
  }

  void Answer(v1::Rendezvous rendezvous) {
    v1::ExecutorResponse response;
    *response.add_replies()->mutable_rendezvous() = std::move(rendezvous);
    response.mutable_done();
    if (!daemon_.Send(response).ok()) std::_Exit(1);
  }

  Channel& daemon_;
  v1::ExecutorRequest request_;
};

// Checks that all mean the same mesh, and would plan alike. True if any may use the network.
absl::StatusOr<bool> Introduce(const v1::Membership& terms, Rounds& rounds) {
  const v1::Introduction& own = terms.introduction();
  bool use_network = false;
  for (uint32_t member = 0; const std::string& bytes : rounds.Trade(own.SerializeAsString())) {
    const auto refuse = [&](const auto&... why) {
      return absl::InvalidArgumentError(absl::StrCat("member ", member, why...));
    };
    v1::Introduction other;
    if (!other.ParseFromString(bytes) || other.members() == 0) {
      return refuse(" has a contribution that is not one of the first round");
    }
    if (other.toolchain() != own.toolchain()) {
      return refuse(" is of another build of Kiln than member ", own.member(), ": toolchain ",
                    absl::CHexEscape(other.toolchain().substr(0, kToolchainDigits)), ", not ",
                    own.toolchain().substr(0, kToolchainDigits));
    }
    if (other.member() != member || other.members() != own.members()) {
      return refuse(" of ", own.members(), " has joined as member ", other.member(), " of ",
                    other.members());
    }
    if (other.target() != own.target()) {
      return refuse(" is on ", Shortened(other.target(), kMostQuoted), ", but member ",
                    own.member(), " is on ", own.target());
    }
    use_network |= other.has_network();
    ++member;
  }
  return use_network;
}

// UCC can report success after a connection has failed. So each member sends each other a run of
// numbers, too long to go in one piece, and adds up what it gets. That also makes every connection.
class KnownSum {
 public:
  KnownSum(uint32_t member, uint32_t members) : member_(member), numbers_(members * kCount) {
    std::iota(&numbers_[member * kCount], &numbers_[member * kCount] + kCount, member * kCount + 1);
  }

  std::span<char> bytes() {
    return {reinterpret_cast<char*>(numbers_.data()), numbers_.size() * sizeof(uint64_t)};
  }

  // The sends and the receives, for a copy of `bytes` that lies at `place`.
  std::pair<std::vector<Parcel>, std::vector<Parcel>> ParcelsAt(std::byte* place) const {
    constexpr uint64_t kBytes = kCount * sizeof(uint64_t);
    std::vector<Parcel> sends, receives;
    for (uint32_t other = 0; other < numbers_.size() / kCount; ++other) {
      sends.push_back({place + member_ * kBytes, other == member_ ? 0 : kBytes});
      receives.push_back({place + other * kBytes, other == member_ ? 0 : kBytes});
    }
    return {sends, receives};
  }

  // The first member whose numbers do not add up.
  std::optional<uint32_t> Wrong() const {
    for (uint64_t first = 0; first < numbers_.size(); first += kCount) {
      const uint64_t sum = std::reduce(&numbers_[first], &numbers_[first] + kCount);
      if (sum != kCount * first + kCount * (kCount + 1) / 2) return first / kCount;
    }
    return std::nullopt;
  }

 private:
  static constexpr uint64_t kCount = 2 * Ucc::kMostEagerBytes / sizeof(uint64_t);

  const uint32_t member_;
  std::vector<uint64_t> numbers_;
};

absl::Status CheckHosts(const v1::Introduction& own, Team& team, absl::Duration timeout) {
  KnownSum sum(own.member(), own.members());
  const auto [sends, receives] = sum.ParcelsAt(reinterpret_cast<std::byte*>(sum.bytes().data()));
  absl::Status status = team.AllToAll(sends, receives, Patience(timeout));
  const std::optional<uint32_t> wrong = sum.Wrong();
  if (absl::IsUnavailable(status) || (status.ok() && !wrong)) return status;
  return absl::UnavailableError(
      absl::StrCat("cannot reach ", wrong ? absl::StrCat("member ", *wrong) : "another member",
                   status.ok() ? "" : " before the deadline"));
}

// Gives `links` a team for the GPU's memory, if that works for all members.
absl::Status TryDevices(const v1::Introduction& own, Backend& backend, Rounds& rounds,
                        Member::Links& links) {
  KILN_ASSIGN_OR_RETURN(Team team, Team::Form(*links.fabric, UCC_MEMORY_TYPE_CUDA));
  KnownSum sum(own.member(), own.members());
  const Memory place = backend.Allocate(sum.bytes().size()).value_or(nullptr);
  const auto [sends, receives] = sum.ParcelsAt(place.get());
  const bool is_ready = place != nullptr &&
                        backend.Write(place.get(), {sum.bytes().data(), sum.bytes().size()}).ok() &&
                        backend.Wait().ok() && team.CanCarry(sends, receives);
  if (!rounds.HoldsForAll(is_ready)) return absl::OkStatus();
  const bool is_right = team.AllToAll(sends, receives, Patience(rounds.timeout() / 2)).ok() &&
                        backend.ReadInto(sum.bytes(), place.get()).ok() && !sum.Wrong();
  if (rounds.HoldsForAll(is_right)) {
    links.device.emplace(std::move(team));
  } else {
    links.pinned.push_back(place);
  }
  return absl::OkStatus();
}

absl::Status Connect(const v1::Membership& terms, const Ucc& ucc, Backend& backend, Rounds& rounds,
                     Member::Links& links) {
  const v1::Introduction& own = terms.introduction();
  KILN_ASSIGN_OR_RETURN(links.use_network, Introduce(terms, rounds));
  if (own.members() == 1) return absl::OkStatus();
  links.fabric = std::make_unique<Fabric>(
      ucc, own.member(), own.members(), [&](std::string_view part) { return rounds.Gather(part); });
  KILN_RETURN_IF_ERROR(links.fabric->Open());
  KILN_ASSIGN_OR_RETURN(Team team, Team::Form(*links.fabric, UCC_MEMORY_TYPE_HOST));
  KILN_RETURN_IF_ERROR(CheckHosts(own, links.host.emplace(std::move(team)), rounds.timeout()));
  // None may shut its doors while another is still knocking.
  rounds.Gather("y");
  return terms.on_gpu() ? TryDevices(own, backend, rounds, links) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Ucc> PrepareToJoin(const v1::Membership& terms, SystemCalls device_calls,
                                  v1::HostReport& report) {
  absl::StatusOr<Ucc> ucc = Ucc::Open();
  if (!ucc.ok()) {
    report.set_mesh_problem(ucc.status().message());
    return ucc;
  }
  report.set_ucc(ucc->ucc_get_version_string());
  report.set_landlock_problem(LimitFilesToJoin(terms, ucc->Folder()).message());
  const absl::Status confined = ConfineToJoin(terms, device_calls);
  report.set_confined(confined.ok());
  report.set_confinement(confined.message());
  return ucc;
}

std::unique_ptr<Member> JoinMesh(const v1::ExecutorSetup& setup, SystemCalls device_calls,
                                 v1::HostReport report, Channel& daemon, Backend& backend,
                                 SessionMemory& memory) {
  const v1::Membership& terms = setup.membership();
  const absl::StatusOr<Ucc> ucc = PrepareToJoin(terms, device_calls, report);
  if (!daemon.Send(report).ok() || !ucc.ok()) std::_Exit(1);

  Rounds rounds(daemon);
  if (const uint64_t bytes = Ucc::SharedBytes(terms.introduction().members());
      !memory.Reserve(bytes)) {
    rounds.Fail(absl::ResourceExhaustedError(
        absl::StrCat("its buffers need ", BytesText(bytes), ", and a session may have ",
                     BytesText(memory.limit()), " (--session-memory)")));
  }
  Member::Links links;
  absl::Status status = Connect(terms, *ucc, backend, rounds, links);
  // NCCL opens files and sockets whenever it likes. A GPU's kernel can make no system call.
  if (status.ok() && report.confined() && !links.device) {
    status = ConfineAsJoined(terms, device_calls);
  }
  if (absl::IsUnavailable(status) && terms.spans_daemons() && terms.network().empty()) {
    status = absl::UnavailableError(absl::StrCat(
        status.message(), "; a member reaches other hosts only if its daemon has --mesh-network"));
  }
  if (!status.ok()) rounds.Fail(status);
  rounds.Finish();
  const bool is_staged = setup.simulator() || (terms.on_gpu() && !links.device);
  return std::make_unique<Member>(terms, std::move(links), is_staged, backend, memory);
}

}  // namespace kiln::server
