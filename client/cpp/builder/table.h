// Nodes, and their encoding as a draft. proto/kiln/v1/ir.proto specifies it. Not for users.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "client/cpp/source.h"

namespace kiln::builder {

using Site = std::source_location;

class Node;
using NodeRef = std::shared_ptr<const Node>;
using NodeList = std::vector<NodeRef>;

// What a TableNode has beside its kind and its fields.
struct Traits {
  std::string type;
  NodeRef like;
  bool is_bare = false;
  Site site;
};

class Node {
 public:
  template <typename... Fields>
  static NodeRef Make(std::string_view kind, const Traits& traits, const Fields&... fields) {
    const auto node = std::make_shared<Node>(kind, traits);
    (node->Add(fields), ...);
    return node;
  }

  Node(std::string_view kind, Traits traits) : kind_(kind), traits_(std::move(traits)) {}
  // Does not recurse, since a flat sum is as deep as it is long.
  ~Node();

  // Whether it is a field of another node.
  bool is_cited() const { return is_cited_; }

  // The draft of which this is the root, named after the file that built it if just one did.
  client::Source Encode() const;

 private:
  class Encoder;
  using Field = std::variant<uint64_t, std::string, NodeRef>;

  void Add(uint64_t number) { fields_.emplace_back(number); }
  void Add(std::string_view text) { fields_.emplace_back(std::string(text)); }
  void Add(const NodeRef& child);
  void Add(const NodeList& children);
  void GiveUpChildren(NodeList& orphans) const;

  const std::string_view kind_;
  // These two change only as the node is destroyed.
  mutable Traits traits_;
  mutable std::vector<Field> fields_;
  mutable std::atomic<bool> is_cited_ = false;
};

}  // namespace kiln::builder
