#include "client/cpp/internal/replicas.h"

#include <netdb.h>

#include <algorithm>
#include <memory>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kiln::client {
namespace {

constexpr int kChances = 2;
constexpr std::string_view kUnix = "unix:";

bool IsAddress(std::string_view address) {
  if (address.starts_with(kUnix)) return address != kUnix;
  const size_t colon = address.rfind(':');
  const auto in_host = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-[]:").find(c) != std::string_view::npos;
  };
  uint32_t port = 0;
  return colon != 0 && colon != std::string_view::npos && std::ranges::all_of(address, in_host) &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX;
}

Replica TcpReplica(const std::string& address, const addrinfo& found, std::string_view port) {
  char digits[NI_MAXHOST] = "";
  getnameinfo(found.ai_addr, found.ai_addrlen, digits, sizeof digits, nullptr, 0, NI_NUMERICHOST);
  const std::string_view ip = digits;
  return {.address = address,
          .target = found.ai_family == AF_INET ? absl::StrCat("ipv4:", ip, ":", port)
                                               : absl::StrCat("ipv6:[", ip, "]:", port),
          .tcp = true,
          .local = ip == "::1" || ip.starts_with("127.")};
}

}  // namespace

std::string Replica::ToString() const {
  const std::string socket = target.substr(target.find(':') + 1);
  return tcp && socket != address ? absl::StrCat(address, " (", socket, ")") : address;
}

absl::StatusOr<std::vector<std::string>> SplitAddresses(std::string_view text) {
  std::vector<std::string> addresses = absl::StrSplit(text, ',', absl::SkipWhitespace());
  if (addresses.empty()) addresses.emplace_back(text);
  for (std::string& address : addresses) {
    absl::StripAsciiWhitespace(&address);
    if (!IsAddress(address)) {
      return absl::InvalidArgumentError(
          absl::StrCat("bad address '", address, "': expected unix:PATH or HOST:PORT"));
    }
  }
  return addresses;
}

absl::StatusOr<std::set<Replica>> Resolve(const std::string& address) {
  if (std::string_view path = address; absl::ConsumePrefix(&path, kUnix)) {
    // gRPC reads a URI.
    const std::string escaped = absl::StrReplaceAll(
        absl::StripPrefix(path, "//"), {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}, {",", "%2C"}});
    return std::set{Replica{address, absl::StrCat(kUnix, escaped)}};
  }
  const size_t colon = address.rfind(':');
  const std::string host = absl::StrReplaceAll(address.substr(0, colon), {{"[", ""}, {"]", ""}});
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", address, ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::set<Replica> replicas;
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    replicas.insert(TcpReplica(address, *found, address.substr(colon + 1)));
  }
  return replicas;
}

void Search::Note(const Replica& replica, const absl::Status& failure, bool final) {
  failures_[replica] += final ? kChances : 1;
  reasons_[replica.ToString()] = failure.message();
  if (absl::IsResourceExhausted(failure)) refusal_ = failure;
}

void Search::NoteUnresolved(const std::string& address, const absl::Status& failure) {
  reasons_[address] = failure.message();
}

std::vector<Replica> Search::Remaining(const std::set<Replica>& replicas) const {
  std::vector<Replica> left;
  for (const Replica& replica : replicas) {
    if (Untried(replica) || failures_.at(replica) < kChances) left.push_back(replica);
  }
  std::ranges::shuffle(left, std::random_device());
  std::ranges::stable_partition(left, [this](const Replica& one) { return Untried(one); });
  return left;
}

absl::Status Search::Failure() const {
  if (!refusal_.ok()) return refusal_;
  const auto reason = [](std::string* out, const auto& entry) { out->append(entry.second); };
  return absl::UnavailableError(absl::StrJoin(reasons_, "\n", reason));
}

}  // namespace kiln::client
