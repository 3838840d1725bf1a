// What the copies of a Mesh share, and those of a MeshTensor.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/shards.h"
#include "client/cpp/internal/team.h"

namespace kiln::client {

// One for each member.
using Resources = std::vector<std::shared_ptr<Resource>>;

struct Mesh::State {
  State(mesh::Grid shape, std::shared_ptr<Connection> client, Client first_daemon)
      : grid(std::move(shape)), compiler(std::move(first_daemon)), team(std::move(client)) {}

  // Gives each member a new id.
  Resources Reserve(Resource::Kind kind) const;

  const mesh::Grid grid;
  const Client compiler;
  Team team;

  absl::Mutex mutex;
  // The programs that redistribute, by their scripts.
  std::map<std::string, Program> identities ABSL_GUARDED_BY(mutex);
  // By entry, and then by serialised Sharding.
  std::map<std::weak_ptr<Entry::State>, std::map<std::string, Resources>, std::owner_less<>> loaded
      ABSL_GUARDED_BY(mutex);
};

struct MeshTensor::State {
  std::shared_ptr<Mesh::State> mesh;
  Layout layout;
  Resources shards;
};

}  // namespace kiln::client
