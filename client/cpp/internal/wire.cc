#include "client/cpp/internal/wire.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "utf8_validity.h"

namespace kiln::client {
namespace {

// Of a larger tensor of floats only the shape is sent, since its elements hardly affect a time.
constexpr size_t kMostFloatBytes = size_t{4} << 20;

// In the order of Check.
constexpr v1::BoundsCheck kChecks[] = {v1::BOUNDS_CHECK_DATA, v1::BOUNDS_CHECK_ALL,
                                       v1::BOUNDS_CHECK_NONE};

// Leniently, beyond ASCII. No script could use any other name, so it would be ignored in silence.
bool IsIdentifier(std::string_view name) {
  const auto in_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
  };
  return !name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, in_word);
}

absl::Status FillArgument(const TuneOptions::Example& example, v1::RunArgument& argument) {
  if (const auto* integer = std::get_if<int64_t>(&example)) argument.set_integer(*integer);
  if (const auto* real = std::get_if<double>(&example)) argument.set_real(*real);
  const auto* array = std::get_if<ArrayView>(&example);
  if (array == nullptr) return absl::OkStatus();
  KILN_RETURN_IF_ERROR(array->Validate());
  v1::HostTensor& tensor = *argument.mutable_tensor();
  tensor.set_dtype(Info(array->type().dtype).name);
  tensor.mutable_shape()->Assign(array->type().shape.begin(), array->type().shape.end());
  if (array->bytes().size() <= kMostFloatBytes || !absl::StrContains(tensor.dtype(), "float")) {
    tensor.set_data(array->bytes().data(), array->bytes().size());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckUtf8(std::string_view what, std::string_view name, std::string_view value) {
  if (utf8_range::IsStructurallyValid(name) && utf8_range::IsStructurallyValid(value)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the ", what, " ", absl::CHexEscape(name), " is not UTF-8"));
}

absl::Status ToWire(const Source& source, v1::Source& wire) {
  // In the order of Dialect.
  constexpr v1::Dialect kDialects[] = {v1::DIALECT_CLASSIC, v1::DIALECT_CURRENT, v1::DIALECT_FORK};
  wire.set_data(source.data);
  if (source.dialect) wire.set_dialect(kDialects[static_cast<int>(*source.dialect)]);
  for (const auto& [name, constant] : source.constants) {
    KILN_RETURN_IF_ERROR(CheckUtf8("constant", name, constant.expression()));
    if (!IsIdentifier(name)) {
      return absl::InvalidArgumentError("a constant's name must be an identifier, not '" + name +
                                        "'");
    }
    (*wire.mutable_constants())[name] = constant.expression();
  }
  return absl::OkStatus();
}

absl::Status ToWire(const CompileOptions& options, v1::Options& wire) {
  if (options.opt != 1 && options.opt != 2) {
    return absl::InvalidArgumentError(absl::StrCat("opt must be 1 or 2, not ", options.opt));
  }
  wire.set_opt(options.opt);
  if (options.check) wire.set_check(kChecks[static_cast<int>(*options.check)]);
  wire.set_fast_math(options.fast_math);
  return absl::OkStatus();
}

absl::Status ToWire(const ShowOptions& options, v1::ShowRequest& request) {
  KILN_RETURN_IF_ERROR(CheckUtf8("stage", options.stage));
  KILN_RETURN_IF_ERROR(CheckUtf8("entry", options.entry));
  KILN_RETURN_IF_ERROR(CheckUtf8("pass", options.after));
  request.set_stage(options.stage);
  request.set_kernel(options.entry);
  request.set_after(options.after);
  if (options.mesh.empty() && options.placements.empty() && !options.member) {
    return absl::OkStatus();
  }
  v1::Sharding& sharding = *request.mutable_sharding();
  sharding.mutable_mesh()->Assign(options.mesh.begin(), options.mesh.end());
  for (const auto& [name, placement] : options.placements) {
    KILN_RETURN_IF_ERROR(CheckUtf8("placement of", name, placement));
    (*sharding.mutable_named())[name] = placement;
  }
  sharding.set_member(options.member.value_or(0));
  return absl::OkStatus();
}

absl::Status ToWire(const TuneOptions& options, v1::TuneRequest& request) {
  if (options.budget <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the budget must be positive, not ", absl::FormatDuration(options.budget)));
  }
  request.set_budget_seconds(absl::ToDoubleSeconds(options.budget));
  KILN_RETURN_IF_ERROR(CheckUtf8("entry", options.entry));
  request.set_kernel(options.entry);
  request.set_forget(options.forget);
  for (const auto& [name, value] : options.symbols) {
    KILN_RETURN_IF_ERROR(CheckUtf8("symbol", name));
    (*request.mutable_symbols())[name] = value;
  }
  for (const auto& [name, example] : options.arguments) {
    KILN_RETURN_IF_ERROR(CheckUtf8("parameter", name));
    const absl::Status status = FillArgument(example, (*request.mutable_arguments())[name]);
    if (!status.ok()) return WithContext(status, "'" + name + "'");
  }
  return absl::OkStatus();
}

CompileOptions FromWire(const std::string& target, const v1::Options& wire) {
  CompileOptions options = {.fast_math = wire.fast_math()};
  if (!target.empty()) options.target = target;
  if (wire.opt() != 0) options.opt = static_cast<int>(wire.opt());
  if (const auto* check = std::ranges::find(kChecks, wire.check()); check != std::end(kChecks)) {
    options.check = static_cast<Check>(check - kChecks);
  }
  return options;
}

Difference FromWire(const v1::Difference& wire) {
  const auto side = [](const v1::Difference::Side& one) {
    return Difference::Side{one.text(), static_cast<int>(one.line())};
  };
  return {wire.path(), side(wire.a()), side(wire.b())};
}

Explanation FromWire(const v1::Explanation& wire) {
  Explanation explanation = {.kernel = wire.kernel(), .key = wire.key()};
  if (wire.origin() != v1::ORIGIN_UNSPECIFIED) explanation.origin = OriginName(wire.origin());
  if (wire.has_tuning()) explanation.tuning = FromWire(wire.tuning());
  if (!wire.has_nearest()) return explanation;
  Explanation::Nearest nearest = {wire.nearest().name(), wire.nearest().key(), wire.likeness()};
  for (const v1::Mismatch& one : wire.mismatches()) {
    nearest.mismatches.push_back({one.what(), one.requested(), one.cached()});
  }
  if (wire.has_difference()) nearest.difference = FromWire(wire.difference());
  explanation.nearest = std::move(nearest);
  return explanation;
}

Listing FromWire(const v1::ShowResponse& response) {
  Listing listing{response.text()};
  for (const v1::PassReport& pass : response.passes()) {
    listing.passes.push_back(
        {pass.kernel(), pass.name(), pass.seconds(), pass.nodes(), pass.changed()});
  }
  return listing;
}

Tuning FromWire(const v1::Tuning& wire) {
  return {.hardware = wire.hardware(),
          .choices = {wire.choices().begin(), wire.choices().end()},
          .untuned_seconds = wire.untuned_seconds(),
          .seconds = wire.seconds(),
          .candidates = wire.candidates(),
          .sizes = wire.sizes()};
}

std::vector<TunedKernel> FromWire(const v1::TuneResponse& response) {
  std::vector<TunedKernel> kernels;
  for (const v1::TunedKernel& wire : response.kernels()) {
    TunedKernel& kernel = kernels.emplace_back(wire.name(), wire.outcome(), wire.reason());
    if (wire.has_tuning()) kernel.tuning = FromWire(wire.tuning());
    for (const v1::DiscardedCandidate& one : wire.discarded()) {
      kernel.discarded.push_back({{one.choices().begin(), one.choices().end()}, one.reason()});
    }
    kernel.complete = wire.complete();
  }
  return kernels;
}

std::vector<Parameter> FromWire(const google::protobuf::RepeatedPtrField<v1::Parameter>& wire) {
  std::vector<Parameter> parameters;
  for (const v1::Parameter& one : wire) {
    parameters.push_back({.name = one.name(),
                          .dtype = one.dtype(),
                          .tensor = one.tensor(),
                          .shape = {one.shape().begin(), one.shape().end()},
                          .written = one.written()});
  }
  return parameters;
}

std::string OriginName(v1::Origin origin) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Origin_Name(origin), "ORIGIN_"));
}

absl::StatusOr<TensorType> TypeOf(const Parameter& result, const v1::Results::Value& value) {
  const std::optional<DType> dtype = ParseDType(result.dtype);
  if (!dtype) return absl::UnimplementedError("this client lacks the dtype " + result.dtype);
  return TensorType{*dtype, {value.shape().begin(), value.shape().end()}};
}

}  // namespace kiln::client
