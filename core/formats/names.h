// Chooses the names under which variables and buffers are printed.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/ir/traversal.h"

namespace kiln {

// The nearest thing to `name` that Python allows as one.
std::string AsIdentifier(std::string_view name, std::string_view if_empty);

// No two nodes that are in scope together get one name.
class Names {
 public:
  // Names the node until the innermost NameScope ends.
  std::string Bind(Node node);
  // A node that is not bound gets a name for good.
  std::string Of(Node node);

 private:
  friend class NameScope;

  std::string Choose(Node node);

  NodeMap<std::string> chosen_;
  absl::flat_hash_set<std::string> taken_ = {"T", "I", "range"};
  // The last suffix given to each stem, so that many namesakes take linear time.
  absl::flat_hash_map<std::string, int> suffixes_;
  Nodes bound_;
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
