// `kiln status` and `kiln stop`. Neither starts a daemon.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "client/cli/commands.h"
#include "client/cpp/client.h"
#include "kiln/v1/service.pb.h"

namespace kiln::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Lists every field, so that a counter added to the protocol appears by itself.
Report Describe(const Message& message, std::string_view prefix) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::string text;
  Json::Members members;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    const std::string path = absl::StrCat(prefix, field->name());
    const auto add = [&](const auto& value) {
      absl::StrAppendFormat(&text, "%-20s %v\n", path, value);
      members.emplace_back(field->name(), value);
    };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE: {
        Report nested = Describe(reflection.GetMessage(message, field), path + ".");
        text += nested.text;
        members.emplace_back(field->name(), std::move(nested.json));
        break;
      }
      case FieldDescriptor::CPPTYPE_STRING:
        add(reflection.GetString(message, field));
        break;
      case FieldDescriptor::CPPTYPE_UINT32:
        add(reflection.GetUInt32(message, field));
        break;
      case FieldDescriptor::CPPTYPE_UINT64:
        add(reflection.GetUInt64(message, field));
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        add(reflection.GetDouble(message, field));
        break;
      default:
        break;
    }
  }
  return {text, Json::Object(members)};
}

absl::StatusOr<Client> ConnectToRunning(const Invocation& invocation) {
  return Client::Connect({.address = invocation.address, .start_daemon = false});
}

}  // namespace

absl::StatusOr<Report> StatusCommand(const Invocation& invocation) {
  KILN_ASSIGN_OR_RETURN(const Client client, ConnectToRunning(invocation));
  KILN_ASSIGN_OR_RETURN(const v1::StatusResponse status, client.Status());
  return Describe(status, "");
}

absl::StatusOr<Report> StopCommand(const Invocation& invocation) {
  const absl::StatusOr<Client> client = ConnectToRunning(invocation);
  // The user's daemon also exits by itself, so its absence is no error.
  if (absl::IsUnavailable(client.status()) && invocation.address.empty()) {
    return Report{"no daemon is running\n", Json::Object({{"stopped", false}})};
  }
  KILN_RETURN_IF_ERROR(client.status());
  KILN_ASSIGN_OR_RETURN(const int pid, client->StopDaemon());
  return Report{absl::StrCat("stopped the daemon (pid ", pid, ")\n"),
                Json::Object({{"stopped", true}, {"pid", pid}})};
}

}  // namespace kiln::client
