// `kiln doctor`.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/failures.h"
#include "client/cli/words.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/user_daemon.h"
#include "kiln/v1/service.pb.h"

namespace kiln::client {
namespace {

constexpr char kProbe[] = R"(
@T.prim_func
def kiln_doctor(x: T.int64) -> T.int64:
    return x * 2
)";

class Checkup {
 public:
  explicit Checkup(const ConnectOptions& options) : options_(options) {}

  void Examine(std::string_view address) {
    options_.address = address;
    if (!text_.empty()) text_ += "\n";
    if (address.empty())
      Add("ok", "address", "none is set, so the user's daemon serves, by " + FindKilnd());
    const absl::StatusOr<Client> client = Client::Connect(options_);
    const absl::Status reached = client.ok() ? DescribeDaemon(*client) : client.status();
    if (!reached.ok()) return Add("failure", "daemon", WithAdvice(reached));
    DescribeRoute(client->route());
    TryKernel(*client);
    AskDaemon(*client);
  }

  Report report() const {
    return {.text = text_,
            .json = Json::Object({{"ok", !failed_}, {"findings", Json::List(findings_)}}),
            .exit_code = failed_ ? kFailure : kSuccess};
  }

 private:
  void Add(std::string_view verdict, std::string_view part, std::string_view detail) {
    failed_ |= verdict == "failure";
    absl::StrAppendFormat(&text_, "%-8s %-12s %s\n", verdict, part,
                          absl::StrReplaceAll(detail, {{"\n  ", "; "}, {"\n", "; "}}));
    findings_.push_back(Json::Object(
        {{"address", options_.address}, {"part", part}, {"verdict", verdict}, {"detail", detail}}));
  }

  std::string WithAdvice(const absl::Status& failure) const {
    std::string text(failure.message());
    if (IsAccessError(failure)) return text + "; check --token or KILN_TOKEN";
    if (!absl::IsUnavailable(failure)) return text;
    return text + (options_.address.empty()
                       ? "; run kilnd by hand to see why it does not serve"
                       : "; check that kilnd serves there, or give no address to use your own");
  }

  absl::Status DescribeDaemon(const Client& client) {
    KILN_ASSIGN_OR_RETURN(const auto status, HeedingRetryHints([&] { return client.Status(); }));
    Add("ok", "daemon",
        absl::StrCat("pid ", status.pid(), " answers at ", client.route().address,
                     status.cache_only() ? ", from its cache only" : ""));
    return absl::OkStatus();
  }

  void DescribeRoute(const Route& route) {
    const std::string_view token = route.token ? ", with a token" : ", with no token";
    if (route.tls) {
      Add("ok", "connection", absl::StrCat(route.client_certificate ? "mutual TLS" : "TLS", token));
    } else if (route.local) {
      Add("ok", "connection", absl::StrCat("plain text within this machine", token));
    } else {
      Add("warning", "connection",
          absl::StrCat("plain text that the network can read", token, "; use TLS, not --insecure"));
    }
  }

  // What the client is not meant to do is no failure.
  void AddFailure(std::string_view part, const absl::Status& failure) {
    const bool by_design = IsAccessError(failure) || IsCacheMiss(failure);
    Add(by_design ? "skipped" : "failure", part, failure.message());
  }

  void TryKernel(const Client& client) {
    const auto compiled = HeedingRetryHints([&] { return client.Compile({kProbe}); });
    if (!compiled.ok()) {
      AddFailure("compile", compiled.status());
      return Add("skipped", "launch", "there is no kernel to try");
    }
    const Kernel& kernel = compiled->kernels().front();
    Add("ok", "compile",
        absl::StrCat("a kernel for ", compiled->target(), " (", kernel.origin(), ")"));
    const absl::StatusOr<Scalar> result = kernel.Evaluate({21});
    if (!result.ok()) return AddFailure("launch", result.status());
    const bool right = *result == Scalar(int64_t{42});
    Add(right ? "ok" : "failure", "launch",
        right ? "it gave the right result" : "it gave a wrong result; try `kiln cache verify`");
  }

  void AskDaemon(const Client& client) {
    const auto diagnosis = HeedingRetryHints([&] { return client.Diagnose(); });
    if (!diagnosis.ok()) return AddFailure("diagnosis", diagnosis.status());
    for (const v1::Finding& finding : diagnosis->findings()) {
      Add(LastWord(v1::Verdict_Name(finding.verdict())), finding.part(), finding.detail());
    }
  }

  ConnectOptions options_;
  std::string text_;
  std::vector<Json> findings_;
  bool failed_ = false;
};

}  // namespace

absl::StatusOr<Report> DoctorCommand(const Invocation& invocation) {
  const std::string& given = invocation.connection.address;
  std::vector<std::string_view> addresses = absl::StrSplit(given, ',', absl::SkipWhitespace());
  if (addresses.empty()) addresses = {given};
  Checkup checkup(invocation.connection);
  for (const std::string_view address : addresses) checkup.Examine(address);
  return checkup.report();
}

}  // namespace kiln::client
