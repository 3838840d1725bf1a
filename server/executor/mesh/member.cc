#include "server/executor/mesh/member.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes_text.h"
#include "base/status_macros.h"

namespace kiln::server {
namespace {

constexpr size_t kMostNamed = 8;
// More is given back after each launch.
constexpr uint64_t kMostKeptStaging = 16 << 20;

// The same at both ends of a parcel, and on any host.
uint64_t Postmark(uint32_t from, uint32_t to, uint64_t bytes) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t route = ((uint64_t{from} << 32 | to) + 1) * kOdd;
  return bytes * (std::rotl(route, 29) * kOdd | 1);
}

}  // namespace

Member::Member(const v1::Membership& terms, Links links, bool is_staged, Backend& backend,
               SessionMemory& memory)
    : member_(terms.introduction().member()),
      links_(std::move(links)),
      is_staged_(is_staged),
      backend_(backend),
      memory_(memory),
      votes_(terms.introduction().members()) {
  const auto parcel_of = [&](uint32_t member) {
    return Parcel{reinterpret_cast<std::byte*>(&votes_[member]), sizeof(Vote)};
  };
  for (uint32_t other = 0; other < members(); ++other) {
    own_vote_.push_back(other == member_ ? Parcel() : parcel_of(member_));
    other_votes_.push_back(other == member_ ? Parcel() : parcel_of(other));
  }
}

void Member::Begin(uint64_t exchanges, absl::Duration timeout) {
  exchanges_left_ = exchanges;
  patience_ = Patience(timeout);
}

absl::Status Member::End(absl::Status outcome) {
  if (is_lost()) return outcome;
  if (staging_bytes_ > kMostKeptStaging) {
    staging_ = nullptr;
    staging_bytes_ = 0;
  }
  if (outcome.ok() || exchanges_left_ == 0 || members() == 1) return outcome;
  if (!Poll({.failed = 1}).ok()) absl::StrAppend(&loss_, " (after ", outcome.message(), ")");
  return outcome;
}

absl::Status Member::Exchange(std::vector<Parcel> sends, std::vector<Parcel> receives) {
  const Parcel from = std::exchange(sends[member_], {}), to = std::exchange(receives[member_], {});
  if (from.bytes != to.bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a member sends itself ", from.bytes, " bytes, and expects ", to.bytes));
  }
  if (to.bytes > 0) KILN_RETURN_IF_ERROR(backend_.Copy(to.data, from.data, to.bytes));
  if (members() == 1) return absl::OkStatus();

  // Whatever could fail here comes before the vote.
  std::vector<Parcel> landings = receives;
  KILN_RETURN_IF_ERROR(is_staged_ ? Stage(sends, landings) : backend_.Wait());
  KILN_RETURN_IF_ERROR(Agree(sends, landings));
  KILN_RETURN_IF_ERROR(Carry(sends, landings));
  for (uint32_t other = 0; is_staged_ && other < members(); ++other) {
    const auto [data, bytes] = landings[other];
    KILN_RETURN_IF_ERROR(
        backend_.Write(receives[other].data, {reinterpret_cast<char*>(data), bytes}));
  }
  return absl::OkStatus();
}

absl::Status Member::Stage(std::span<Parcel> sends, std::span<Parcel> receives) {
  // An all-gather sends everyone the same.
  absl::flat_hash_map<std::pair<std::byte*, uint64_t>, uint64_t> offsets;
  uint64_t total = 0;
  for (const auto& [data, bytes] : sends) {
    if (bytes > 0 && offsets.try_emplace({data, bytes}, total).second) total += bytes;
  }
  uint64_t landing = total;
  for (const Parcel& parcel : receives) total += parcel.bytes;
  if (total > staging_bytes_) {
    staging_ = nullptr;
    staging_ = memory_.Allocate(total);
    staging_bytes_ = staging_ != nullptr ? total : 0;
    if (staging_ == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory for passing ", BytesText(total), " through the host"));
    }
  }
  for (const auto& [source, offset] : offsets) {
    char* const copy = reinterpret_cast<char*>(staging_.get() + offset);
    KILN_RETURN_IF_ERROR(backend_.ReadInto({copy, source.second}, source.first));
  }
  for (auto& [data, bytes] : sends) {
    if (bytes > 0) data = staging_.get() + offsets.at({data, bytes});
  }
  for (auto& [data, bytes] : receives) {
    data = staging_.get() + std::exchange(landing, landing + bytes);
  }
  return absl::OkStatus();
}

absl::Status Member::Agree(Team::Parcels sends, Team::Parcels receives) {
  Vote own{.exchanges_left = std::exchange(exchanges_left_, 0)};
  for (uint32_t other = 0; other < members(); ++other) {
    own.balance += Postmark(member_, other, sends[other].bytes) -
                   Postmark(other, member_, receives[other].bytes);
  }
  KILN_RETURN_IF_ERROR(Poll(own));
  // All have the same votes, and so come to the same verdict.
  const std::string failed = MembersWho([](const Vote& vote) { return vote.failed != 0; });
  if (!failed.empty()) return absl::UnavailableError(absl::StrCat(failed, " failed"));
  uint64_t balance = 0;
  for (const Vote& vote : votes_) balance += vote.balance;
  if (balance != 0 ||
      std::ranges::count(votes_, own.exchanges_left, &Vote::exchanges_left) != members()) {
    return absl::InvalidArgumentError(
        "the members disagree on what to exchange; each needs the same function, placements, "
        "shapes and scalars");
  }
  exchanges_left_ = own.exchanges_left - 1;
  return absl::OkStatus();
}

absl::Status Member::Carry(Team::Parcels sends, Team::Parcels receives) {
  Team& team = links_.device ? *links_.device : *links_.host;
  const absl::Status status = team.AllToAll(sends, receives, patience_);
  if (absl::IsDeadlineExceeded(status)) {
    return Lose("an exchange had not ended shortly before the deadline");
  }
  if (!status.ok()) return Lose(status.message());
  // UCC reports success though a connection has broken, and may hold the end of a message until it
  // is next called. Hearing from everyone again rules out both.
  return links_.use_network ? Poll({}) : absl::OkStatus();
}

absl::Status Member::Poll(Vote own) {
  own.round = ++round_;
  votes_[member_] = own;
  absl::Status status = links_.host->AllToAll(own_vote_, other_votes_, patience_);
  const std::string absent = MembersWho([&](const Vote& vote) { return vote.round != round_; });
  if (status.ok() && absent.empty()) return status;
  if (absl::IsUnavailable(status)) return Lose(status.message());
  const std::string who = absent.empty() ? "another member" : absent;
  return Lose(status.ok() ? absl::StrCat("the connection to ", who, " has broken")
                          : absl::StrCat(who, " had not come shortly before the deadline"));
}

std::string Member::MembersWho(absl::FunctionRef<bool(const Vote&)> holds) const {
  std::vector<uint32_t> found;
  for (uint32_t member = 0; member < members(); ++member) {
    if (holds(votes_[member])) found.push_back(member);
  }
  if (found.empty()) return "";
  const size_t named = std::min(found.size(), kMostNamed);
  return absl::StrCat(found.size() == 1 ? "member " : "members ",
                      absl::StrJoin(std::span(found).first(named), ", "),
                      named < found.size() ? " and others" : "");
}

absl::Status Member::Lose(std::string_view why) {
  loss_ = why;
  return absl::UnavailableError(why);
}

}  // namespace kiln::server
