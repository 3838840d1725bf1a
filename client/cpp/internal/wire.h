// Between the public headers' types and the protocol's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "client/cpp/inspection.h"
#include "client/cpp/module.h"
#include "client/cpp/source.h"
#include "client/cpp/tuning.h"
#include "kiln/v1/cache.pb.h"
#include "kiln/v1/service.pb.h"
#include "kiln/v1/tune.pb.h"

namespace kiln::client {

// A message with any other text is malformed, which ends a session. The error cites `what` and
// `name`, as in "the constant N".
absl::Status CheckUtf8(std::string_view what, std::string_view name, std::string_view value = "");

absl::Status ToWire(const Source& source, v1::Source& wire);
// All but the target.
absl::Status ToWire(const CompileOptions& options, v1::Options& wire);
absl::Status ToWire(const ShowOptions& options, v1::ShowRequest& request);
absl::Status ToWire(const TuneOptions& options, v1::TuneRequest& request);

template <typename Request>
absl::Status ToWire(const Source& source, const CompileOptions& options, Request& request) {
  KILN_RETURN_IF_ERROR(CheckUtf8("target", options.target));
  request.set_target(options.target);
  KILN_RETURN_IF_ERROR(ToWire(options, *request.mutable_options()));
  return ToWire(source, *request.mutable_source());
}

CompileOptions FromWire(const std::string& target, const v1::Options& wire);
Difference FromWire(const v1::Difference& wire);
Explanation FromWire(const v1::Explanation& wire);
Listing FromWire(const v1::ShowResponse& response);
Tuning FromWire(const v1::Tuning& wire);
std::vector<TunedKernel> FromWire(const v1::TuneResponse& response);
std::vector<Parameter> FromWire(const google::protobuf::RepeatedPtrField<v1::Parameter>& wire);

std::string OriginName(v1::Origin origin);
// Of a tensor that a program returned.
absl::StatusOr<TensorType> TypeOf(const Parameter& result, const v1::Results::Value& value);

}  // namespace kiln::client
