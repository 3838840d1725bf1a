#include "server/daemon/modules/inspection.h"

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "server/daemon/requests/parallel.h"

namespace kiln::server {
namespace {

// The functions and callees that the request is about.
absl::StatusOr<std::vector<v1::CanonicalFunction>> ChooseShown(Modules& modules,
                                                               const v1::ShowRequest& request,
                                                               const Modules::Order& order,
                                                               const Caller& caller) {
  const std::string& wanted = request.kernel();
  // A program's script has its kernels' in it, and its other stages are theirs.
  const bool is_whole =
      request.after().empty() && (request.stage() == "script" || request.stage() == "ir" ||
                                  request.stage() == "plan" || request.stage() == "sharded");
  std::vector<std::vector<v1::CanonicalFunction>> callees(order.functions.ir.size());
  if (!is_whole || (!wanted.empty() && FindFunction(order.functions.outline, wanted) == nullptr)) {
    KILN_ASSIGN_OR_RETURN(callees, modules.CalleesOf(order, caller));
  }
  std::map<std::string_view, v1::CanonicalFunction> shown;
  std::vector<std::string_view> names;
  for (size_t index = 0; index < callees.size(); ++index) {
    const std::string& name = order.functions.outline.functions(index).names().function();
    const bool is_wanted = wanted.empty() || wanted == name;
    if (is_wanted) shown[name] = order.functions.Whole(index);
    names.push_back(name);
    for (const v1::CanonicalFunction& callee : callees[index]) {
      const std::string& own = callee.names().function();
      if (is_wanted || wanted == own) shown.try_emplace(own, callee);
      names.push_back(own);
    }
  }
  if (shown.empty()) return NoSuchKernel(wanted, names);
  std::vector<v1::CanonicalFunction> functions;
  for (auto& [name, function] : shown) functions.push_back(std::move(function));
  return functions;
}

// Heads the code with a comment, at the stages that a tuning changes.
void MarkTuned(const v1::ShowRequest& request, const v1::Tuning& tuning, v1::Listing& listing) {
  constexpr std::pair<std::string_view, std::string_view> kComments[] = {
      {"schedule", "#"}, {"lowered", "#"}, {"llvm", ";"},
      {"asm", "#"},      {"cuda", "//"},   {"ptx", "//"}};
  for (const auto& [stage, comment] : kComments) {
    if (stage != request.stage() || tuning.choices().empty() || listing.text().empty()) continue;
    listing.set_text(absl::StrCat(comment, " Tuned for ", tuning.hardware(), ", with the choices ",
                                  absl::StrJoin(tuning.choices(), ", "), ".\n", listing.text()));
  }
}

absl::Status List(CachingCompiler& compiler, const v1::ShowRequest& request,
                  const v1::CanonicalFunction& function, const Build& build, const Caller& caller,
                  v1::Listing& listing) {
  v1::WorkerJob job;
  job.mutable_show()->set_stage(request.stage());
  job.mutable_show()->set_after(request.after());
  v1::WorkerJob::CompileJob& compile = *job.mutable_show()->mutable_compile();
  const std::optional<StoredTuning> tuned = compiler.VariantOf(function.digest(), build).tuned;
  (tuned ? build.Following(tuned->tuning) : build).AddTo(compile);
  if (request.has_sharding()) *compile.mutable_options()->mutable_sharding() = request.sharding();
  *compile.mutable_function() = function;
  KILN_RETURN_IF_ERROR(InFunction(function, compiler.Ask(job, listing, caller)));
  if (tuned) MarkTuned(request, tuned->tuning, listing);
  return absl::OkStatus();
}

void AddListing(const v1::Listing& listing, std::string_view kernel, v1::ShowResponse& response) {
  const bool is_apart = !response.text().empty() && !listing.text().empty();
  absl::StrAppend(response.mutable_text(), is_apart ? "\n" : "", listing.text());
  for (const v1::PassReport& pass : listing.passes()) {
    (*response.add_passes() = pass).set_kernel(kernel);
  }
}

absl::Status CheckShown(const v1::ShowRequest& request, const v1::ShowResponse& response) {
  if (!response.text().empty()) return absl::OkStatus();
  if (request.stage() == "plan") {
    return absl::InvalidArgumentError("only a program, an R.function, has the stage 'plan'");
  }
  if (request.stage() == "sharded") {
    return absl::InvalidArgumentError(
        "the stage 'sharded' needs a mesh: give its shape, or annotate the program");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ShowResponse> Show(Modules& modules, const v1::ShowRequest& request,
                                      const Caller& caller) {
  if (request.sharding().ByteSizeLong() > 0 && request.stage() != "sharded" &&
      request.stage() != "plan") {
    return absl::InvalidArgumentError(
        "only the stages 'sharded' and 'plan' take a mesh or placements");
  }
  KILN_ASSIGN_OR_RETURN(const Modules::Order order, modules.OrderFor(request, caller));
  const v1::CanonicalModule& outline = order.functions.outline;
  v1::ShowResponse response;
  *response.mutable_diagnostics() = outline.diagnostics();
  if (!response.diagnostics().empty()) return response;

  KILN_ASSIGN_OR_RETURN(const std::vector<v1::CanonicalFunction> shown,
                        ChooseShown(modules, request, order, caller));
  std::vector<v1::Listing> listings(shown.size());
  KILN_RETURN_IF_ERROR(
      ForEach(listings.size(), modules.compiler().workers(), caller, [&](size_t index) {
        return List(modules.compiler(), request, shown[index], order.build, caller,
                    listings[index]);
      }));

  Refusals refusals;
  for (size_t index = 0; index < listings.size(); ++index) {
    const v1::NameTable& names = shown[index].names();
    refusals.Add(listings[index].refusals(), names);
    AddListing(listings[index], names.function(), response);
  }
  if (refusals.empty()) {
    KILN_RETURN_IF_ERROR(CheckShown(request, response));
    return response;
  }
  if (request.has_handle()) return MistakesError(refusals.ToDiagnostics());
  response.Clear();
  KILN_ASSIGN_OR_RETURN(*response.mutable_diagnostics(),
                        modules.Quote(refusals, request.source(), caller));
  return response;
}

absl::StatusOr<v1::FormatResponse> Format(Modules& modules, const v1::FormatRequest& request,
                                          const Caller& caller) {
  v1::WorkerJob job;
  v1::FormatResponse response;
  if (request.has_handle()) {
    KILN_ASSIGN_OR_RETURN(const v1::Manifest manifest, modules.FindManifest(request.handle()));
    KILN_ASSIGN_OR_RETURN(const Functions functions, modules.FunctionsOf(manifest));
    for (size_t index = 0; index < functions.ir.size(); ++index) {
      *job.mutable_print()->add_functions() = functions.Whole(index);
    }
    job.mutable_print()->set_form(request.form());
    response.set_digest(functions.outline.digest());
    response.set_target(manifest.target());
    *response.mutable_options() = manifest.options();
  } else {
    KILN_RETURN_IF_ERROR(modules.CheckSource(request.source()));
    *job.mutable_format() = request;
  }
  KILN_RETURN_IF_ERROR(modules.compiler().Ask(job, *response.mutable_formatted(), caller));
  return response;
}

absl::StatusOr<v1::CompareResponse> Compare(Modules& modules, const v1::CompareRequest& request,
                                            const Caller& caller) {
  KILN_RETURN_IF_ERROR(modules.CheckSource(request.a()));
  KILN_RETURN_IF_ERROR(modules.CheckSource(request.b()));
  v1::WorkerJob job;
  *job.mutable_compare() = request;
  v1::CompareResponse response;
  KILN_RETURN_IF_ERROR(modules.compiler().Ask(job, *response.mutable_comparison(), caller));
  return response;
}

absl::StatusOr<v1::ListOperatorsResponse> ListOperators(Modules& modules, const Caller& caller) {
  v1::WorkerJob job;
  job.mutable_list_operators();
  v1::ListOperatorsResponse response;
  KILN_RETURN_IF_ERROR(modules.compiler().Ask(job, *response.mutable_table(), caller));
  return response;
}

}  // namespace kiln::server
