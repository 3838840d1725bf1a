#include "core/mesh/sharding.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/entry.h"
#include "core/ir/program.h"
#include "core/ir/verifier.h"
#include "core/mesh/boundary.h"
#include "core/mesh/listing.h"
#include "core/mesh/member.h"
#include "core/mesh/propagation.h"
#include "core/program/planner.h"
#include "core/program/rewrites.h"
#include "core/program/storages.h"
#include "core/signature.h"

namespace kiln::mesh {
namespace {

// A kernel becomes a program that calls it. A reshape that is a kernel becomes a view.
Function AsProgram(Function function) {
  if (IsProgram(function)) return AliasCopies(function, {});
  Store& store = function.store();
  const Function kernel = AsEntry(function), twin = Instantiate(kernel);
  Function::Fields fields = {.name = twin.name(), .symbols = twin.fields().symbols};
  Nodes arguments;
  for (Node parameter : twin.parameters()) {
    if (const Buffer tensor = parameter.As<Buffer>()) {
      Nodes shape;
      for (const Expr extent : tensor.shape()) shape.push_back(Convert(kIndexType, extent));
      parameter = TensorLike(tensor, shape);
    }
    fields.parameters.push_back(parameter);
    arguments.push_back(parameter.Is<Buffer>() ? MakeStorage(parameter) : parameter);
  }
  fields.body = MakeSeq(store, {KernelCall::Make(store, {.callee = kernel, .args = arguments}),
                                Yield::Make(store, {.value = Tuple::Make(store, {})})});
  return twin.With(fields);
}

// A program with every choice made.
struct Sharded {
  Sharded(Function whole, Grid mesh, const Boundary& boundary)
      : program(whole),
        grid(std::move(mesh)),
        simplifier(program),
        graph(MakeGraph(program, grid, boundary, simplifier)) {
    Propagate(graph, grid, traffic);
  }

  Member MemberAt(uint32_t member) {
    return MakeMember(program, graph, grid, member, simplifier, traffic);
  }

  const Function program;
  const Grid grid;
  Simplifier simplifier;
  Traffic traffic{grid, simplifier};
  Graph graph;
};

// Moves the extents that a Member returns after its results into the plan's `whole`.
void DescribeResults(const Sharded& sharded, v1::Plan& plan) {
  const Nodes results = ResultsOf(sharded.program);
  const auto is_result = [](const Operation& at) { return at.kind == Operation::Kind::kResult; };
  auto operation = sharded.graph.operations.begin();
  int extent = std::ssize(results);
  for (const Node result : results) {
    v1::Plan::Whole::Result& whole = *plan.mutable_whole()->add_results();
    if (!TensorOf(result)) continue;
    operation = std::find_if(operation, sharded.graph.operations.end(), is_result);
    whole.set_placement(ToString(*operation++->fixed));
    for (size_t d = 0; d < TensorOf(result).shape().size(); ++d) {
      *whole.add_shape() = plan.results(extent++).size();
    }
  }
  plan.mutable_results()->erase(plan.results().begin() + std::ssize(results), plan.results().end());
  v1::Grouping grouping = plan.grouping().items(0);
  *plan.mutable_grouping() = std::move(grouping);
}

}  // namespace

absl::StatusOr<v1::KernelImage> PlanMember(Function function, const v1::Sharding& sharding,
                                           const PassOptions& options) {
  const Function program = AsProgram(function);
  KILN_ASSIGN_OR_RETURN(const std::optional<Grid> grid, GridOf(program, sharding));
  if (!grid) return absl::InvalidArgumentError("a member's plan needs the shape of its mesh");
  KILN_ASSIGN_OR_RETURN(const Boundary boundary, BoundaryOf(program, *grid, sharding));
  Sharded sharded(program, *grid, boundary);
  const Function part = sharded.MemberAt(sharding.member()).program;
  if (const std::optional<Violation> violation = Verify(part, Provenance::kPass)) {
    return absl::InternalError(absl::StrCat("a bug in Kiln: after sharding, ", violation->message));
  }
  KILN_ASSIGN_OR_RETURN(v1::KernelImage image, PlanProgram(part, options));
  if (!image.has_plan()) return image;
  v1::Signature& signature = *image.mutable_plan()->mutable_whole()->mutable_signature();
  signature = SignatureOf(AsEntry(function));
  signature.set_noalias(true);
  DescribeResults(sharded, *image.mutable_plan());
  return image;
}

absl::StatusOr<std::string> ShowSharding(Function function, const v1::Sharding& sharding,
                                         const v1::NameTable& names) {
  const Function program = AsProgram(function);
  KILN_ASSIGN_OR_RETURN(const std::optional<Grid> grid, GridOf(program, sharding));
  if (!grid) return "";
  KILN_ASSIGN_OR_RETURN(const Boundary boundary, BoundaryOf(program, *grid, sharding));
  Sharded sharded(program, *grid, boundary);
  return ListSharding(sharded.graph, sharded.grid, sharded.MemberAt(0).movements, sharded.traffic,
                      names);
}

absl::StatusOr<v1::Sharding> WithoutNames(Function function, v1::Sharding sharding) {
  const Function program = AsProgram(function);
  KILN_ASSIGN_OR_RETURN(const std::optional<Grid> grid, GridOf(program, sharding));
  if (!grid) return sharding;
  KILN_ASSIGN_OR_RETURN(const Boundary boundary, BoundaryOf(program, *grid, sharding));
  sharding.clear_named();
  sharding.clear_parameters();
  for (const std::optional<Placement>& placement : boundary.parameters) {
    sharding.add_parameters(placement ? ToString(*placement) : "");
  }
  return sharding;
}

}  // namespace kiln::mesh
