#include "client/cpp/mesh.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/status_context.h"
#include "base/status_macros.h"
#include "client/cpp/internal/mesh_call.h"
#include "client/cpp/internal/mesh_state.h"
#include "client/cpp/internal/wire.h"

namespace kiln::client {
namespace {

absl::Status CheckOptions(const MeshOptions& options, const mesh::Grid& grid) {
  const auto invalid = [&](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat("the mesh ", grid.ToString(), words...));
  };
  if (!options.addresses.empty() && grid.size() % options.addresses.size() != 0) {
    return invalid(" cannot be divided evenly among ", options.addresses.size(), " addresses");
  }
  if (std::ranges::count(options.addresses, "") != 0) return invalid(" has an empty address");
  if (!options.gpus.empty() && options.gpus.size() != grid.size()) {
    return invalid(" needs a GPU for each member, so ", grid.size(), ", not ", options.gpus.size());
  }
  if (options.timeout <= absl::ZeroDuration()) return invalid(" needs a positive timeout");
  return CheckUtf8("target", options.target);
}

// One for each member.
absl::StatusOr<std::vector<std::shared_ptr<Connection>>> FindDaemons(
    const std::shared_ptr<Connection>& client, const std::vector<std::string>& addresses,
    uint32_t members) {
  if (addresses.empty()) {
    // Moves on from a daemon that has gone.
    KILN_RETURN_IF_ERROR(client->Call(v1::StatusRequest(), kPromptReply).status());
    return std::vector(members, client);
  }
  std::map<std::string, std::shared_ptr<Connection>> opened;
  std::vector<std::shared_ptr<Connection>> daemons;
  for (const std::string& address : addresses) {
    if (!opened.contains(address)) {
      absl::StatusOr<std::shared_ptr<Connection>> daemon = client->OpenAnother(address);
      if (!daemon.ok()) {
        return WithContext(daemon.status(), absl::StrCat("member ", daemons.size()));
      }
      opened[address] = *std::move(daemon);
    }
    daemons.insert(daemons.end(), members / addresses.size(), opened[address]);
  }
  return daemons;
}

// Its shards have ids, and are yet to be allocated.
absl::StatusOr<std::shared_ptr<const MeshTensor::State>> NewTensor(
    const std::shared_ptr<Mesh::State>& mesh, const TensorType& type, std::string_view text) {
  KILN_RETURN_IF_ERROR(type.ByteSize().status());
  KILN_ASSIGN_OR_RETURN(auto placement, ReadPlacement(text, mesh->grid, type.shape.size()));
  return std::make_shared<const MeshTensor::State>(
      mesh, Layout{mesh->grid, std::move(placement), type}, mesh->Reserve(Resource::kTensor));
}

// Without `replicas`, only the first holder of each part sends it.
absl::StatusOr<std::vector<Array>> Fetch(const MeshTensor::State& tensor, bool replicas) {
  Team& team = tensor.mesh->team;
  std::vector<Batch> batches(team.size());
  for (uint32_t member = 0; member < team.size(); ++member) {
    if (!replicas && tensor.layout.FirstHolder(member) != member) continue;
    batches[member].reads = {tensor.shards[member]->id()};
  }
  KILN_ASSIGN_OR_RETURN(std::vector<BatchResult> results, team.Transfer(batches));
  std::vector<Array> shards;
  for (uint32_t member = 0; member < team.size(); ++member) {
    shards.push_back(std::move(results[member].arrays[tensor.shards[member]->id()]));
  }
  return shards;
}

// A program that returns its argument, of any shape. Sharded, it is a redistribution.
absl::StatusOr<Program> IdentityFor(const TensorType& type, Mesh::State& mesh) {
  std::string script = "@R.function\ndef redistribute(x: R.Tensor((";
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    absl::StrAppend(&script, "\"n", axis, "\",");
  }
  absl::StrAppend(&script, "), \"", Info(type.dtype).name, "\")):\n    return x\n");
  const absl::MutexLock lock(mesh.mutex);
  if (const auto known = mesh.identities.find(script); known != mesh.identities.end()) {
    return known->second;
  }
  KILN_ASSIGN_OR_RETURN(const Module module,
                        mesh.compiler.Compile({script}, {.target = mesh.team.place(0).target}));
  return mesh.identities.emplace(script, module.programs().at(0)).first->second;
}

}  // namespace

absl::StatusOr<Mesh> Client::MakeMesh(const std::vector<int64_t>& shape,
                                      const MeshOptions& options) const {
  KILN_ASSIGN_OR_RETURN(const mesh::Grid grid, mesh::Grid::Make(shape));
  KILN_RETURN_IF_ERROR(CheckOptions(options, grid));
  KILN_ASSIGN_OR_RETURN(const auto daemons,
                        FindDaemons(connection_, options.addresses, grid.size()));
  // On the client's own, its other calls could wait behind the sessions for ever.
  const std::shared_ptr<Channel> spare = connection_->SpareChannel();
  std::vector<std::shared_ptr<Channel>> channels;
  for (const std::shared_ptr<Connection>& daemon : daemons) {
    channels.push_back(daemon == connection_ ? spare : daemon->channel());
  }
  auto state = std::make_shared<Mesh::State>(grid, connection_, Client(daemons.front()));
  KILN_RETURN_IF_ERROR(state->team.Join(channels, options));
  return Mesh(std::move(state));
}

Resources Mesh::State::Reserve(Resource::Kind kind) const {
  Resources resources;
  for (uint32_t member = 0; member < team.size(); ++member) {
    resources.push_back(std::make_shared<Resource>(team.session(member), kind));
  }
  return resources;
}

const std::vector<int64_t>& Mesh::shape() const { return state_->grid.shape(); }
const std::vector<MeshMember>& Mesh::members() const { return state_->team.members(); }
void Mesh::Close() const { state_->team.Close(); }

absl::StatusOr<MeshTensor> Mesh::Upload(const ArrayView& array, std::string_view placement) const {
  KILN_RETURN_IF_ERROR(array.Validate());
  KILN_ASSIGN_OR_RETURN(auto tensor, NewTensor(state_, array.type(), placement));
  const Layout& layout = tensor->layout;
  if (std::ranges::any_of(layout.placement, &mesh::Spread::is_partial)) {
    KILN_ASSIGN_OR_RETURN(const MeshTensor reduced,
                          Upload(array, mesh::ToString(layout.Reduced().placement)));
    return reduced.Redistribute(placement);
  }
  Team& team = state_->team;
  std::vector<Array> copies(team.size());
  std::vector<Batch> batches;
  for (uint32_t member = 0; member < team.size(); ++member) {
    const uint32_t first = layout.FirstHolder(member);
    const ArrayView shard = first == member ? layout.Cut(array, member, copies[member])
                                            : batches[first].uploads.front().second;
    batches.push_back(
        {.uploads = {{tensor->shards[member]->id(), shard}}, .place = team.place(member)});
  }
  KILN_RETURN_IF_ERROR(team.Transfer(batches).status());
  return MeshTensor(std::move(tensor));
}

// Zeros also reduce to zeros, so any placement will do.
absl::StatusOr<MeshTensor> Mesh::Zeros(const TensorType& type, std::string_view placement) const {
  KILN_ASSIGN_OR_RETURN(auto tensor, NewTensor(state_, type, placement));
  Team& team = state_->team;
  std::vector<Batch> batches(team.size());
  for (uint32_t member = 0; member < team.size(); ++member) {
    AddAllocate(tensor->shards[member]->id(), tensor->layout.ShardType(member), team.place(member),
                batches[member].request);
  }
  KILN_RETURN_IF_ERROR(team.Transfer(batches).status());
  return MeshTensor(std::move(tensor));
}

Mesh MeshTensor::mesh() const { return Mesh(state_->mesh); }
const TensorType& MeshTensor::type() const { return state_->layout.type; }
std::string MeshTensor::placement() const { return mesh::ToString(state_->layout.placement); }

absl::StatusOr<Array> MeshTensor::Read() const {
  const Layout& layout = state_->layout;
  if (std::ranges::any_of(layout.placement, &mesh::Spread::is_partial)) {
    KILN_ASSIGN_OR_RETURN(const MeshTensor reduced,
                          Redistribute(mesh::ToString(layout.Reduced().placement)));
    return reduced.Read();
  }
  KILN_ASSIGN_OR_RETURN(std::vector<Array> shards, Fetch(*state_, /*replicas=*/false));
  return layout.Join(std::move(shards));
}

absl::StatusOr<std::vector<Array>> MeshTensor::Shards() const {
  return Fetch(*state_, /*replicas=*/true);
}

absl::StatusOr<MeshTensor> MeshTensor::Redistribute(std::string_view placement) const {
  KILN_ASSIGN_OR_RETURN(const mesh::Placement wanted,
                        ReadPlacement(placement, state_->mesh->grid, type().shape.size()));
  KILN_ASSIGN_OR_RETURN(const Program identity, IdentityFor(type(), *state_->mesh));
  KILN_ASSIGN_OR_RETURN(const auto results, MeshCall::RunProgram(mesh(), identity, {*this}, {},
                                                                 {mesh::ToString(wanted)}));
  return std::get<MeshTensor>(results.front());
}

}  // namespace kiln::client
