// Chooses the names under which variables, buffers and functions are printed.
#pragma once

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/ir/traversal.h"

namespace kiln {

// No two nodes that are in scope together get one name.
class Names {
 public:
  explicit Names(absl::flat_hash_set<std::string> reserved = {}) : taken_(std::move(reserved)) {}

  void Reserve(std::string_view name) { taken_.emplace(name); }

  // Names the node until the innermost NameScope ends.
  std::string Bind(Node node);
  // A node that is not bound gets a name for good.
  std::string Of(Node node);

 private:
  friend class NameScope;

  std::string Choose(Node node);

  NodeMap<std::string> chosen_;
  absl::flat_hash_set<std::string> taken_;
  // The last suffix given to each stem, so that many namesakes take linear time.
  absl::flat_hash_map<std::string, int> suffixes_;
  Nodes bound_;
};

// Functions are reached through their module, so no local name hides one.
struct Naming {
  Names functions;
  Names locals{{"T", "I", "Module", "TypeVar", "range"}};
};

class NameScope {
 public:
  explicit NameScope(Names& names) : names_(names), outer_(names.bound_.size()) {}
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  Names& names_;
  const size_t outer_;
};

}  // namespace kiln
