#include "core/mesh/boundary.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "core/formats/common/spellings.h"
#include "core/ir/builder.h"
#include "core/mesh/routes.h"
#include "core/program/storages.h"

namespace kiln::mesh {
namespace {

absl::Status Bad(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// `tensor` is null for a scalar.
absl::StatusOr<std::optional<Placement>> ReadPlacement(std::string_view text, Buffer tensor,
                                                       const Grid& grid) {
  if (text.empty()) return std::nullopt;
  if (!tensor) return Bad("a scalar has no placement");
  KILN_ASSIGN_OR_RETURN(Placement placement, ParsePlacement(text));
  KILN_RETURN_IF_ERROR(CheckPlacement(placement, grid, tensor.shape().size()));
  if (tensor.type() == Type::kBool && placement != Settled(placement)) {
    return Bad("a tensor of bool cannot be a partial result");
  }
  return placement;
}

}  // namespace

absl::StatusOr<std::optional<Grid>> GridOf(Function program, const v1::Sharding& sharding) {
  std::optional<Grid> grid;
  if (!sharding.mesh().empty()) {
    KILN_ASSIGN_OR_RETURN(grid, Grid::Make(sharding.mesh()));
  }
  DeviceMesh first;
  for (const Stmt statement : StatementsOf(program.body())) {
    if (!statement.Is<Placed>()) continue;
    const DeviceMesh cited = Placed(statement).attrs().device_mesh();
    if (!first) first = cited;
    if (cited != first && (cited.shape().size() != first.shape().size() ||
                           !std::ranges::equal(cited.children(), first.children()))) {
      return Bad("the annotations cite two meshes, and a program runs on one");
    }
  }
  if (first) {
    std::vector<int64_t> shape;
    for (const Expr extent : first.shape()) shape.push_back(*ConstantInt(extent));
    KILN_ASSIGN_OR_RETURN(const Grid declared, Grid::Make(shape));
    if (grid && grid->shape() != shape) {
      return Bad("the annotations are for a mesh of ", declared.ToString(), ", not ",
                 grid->ToString());
    }
    grid = declared;
  }
  if (grid && sharding.member() >= grid->size()) {
    return Bad("the mesh ", grid->ToString(), " has no member ", sharding.member());
  }
  return grid;
}

absl::StatusOr<Boundary> BoundaryOf(Function program, const Grid& grid,
                                    const v1::Sharding& sharding) {
  const std::span<const Node> parameters = program.parameters();
  const Nodes results = ResultsOf(program);
  if (std::cmp_greater(sharding.parameters_size(), parameters.size()) ||
      std::cmp_greater(sharding.results_size(), results.size())) {
    return Bad("there are ", parameters.size(), " parameters and ", results.size(),
               " results, but placements for ", sharding.parameters_size(), " and ",
               sharding.results_size());
  }
  std::vector<std::string> texts(sharding.parameters().begin(), sharding.parameters().end());
  texts.resize(parameters.size());
  for (const auto& [name, text] : std::map(sharding.named().begin(), sharding.named().end())) {
    const auto found = std::ranges::find(parameters, name, NameOf);
    if (found == parameters.end()) {
      Suggestion suggestion(name);
      for (const Node parameter : parameters) suggestion.Consider(NameOf(parameter));
      return Bad("there is no parameter '", name, "' to place", suggestion.Text());
    }
    texts[found - parameters.begin()] = text;
  }

  Boundary boundary;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto placement = ReadPlacement(texts[i], parameters[i].As<Buffer>(), grid);
    const std::string_view name = NameOf(parameters[i]);
    KILN_RETURN_IF_ERROR(
        WithContext(placement.status(), name.empty() ? absl::StrCat("parameter ", i + 1)
                                                     : absl::StrCat("parameter '", name, "'")));
    boundary.parameters.push_back(*placement);
  }
  for (int i = 0; i < sharding.results_size(); ++i) {
    const auto placement = ReadPlacement(sharding.results(i), TensorOf(results[i]), grid);
    KILN_RETURN_IF_ERROR(WithContext(placement.status(), absl::StrCat("result ", i + 1)));
    boundary.results.push_back(*placement);
  }
  boundary.results.resize(results.size());
  return boundary;
}

}  // namespace kiln::mesh
