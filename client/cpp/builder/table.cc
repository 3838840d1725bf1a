#include "client/cpp/builder/table.h"

#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::builder {
namespace {

constexpr std::string_view kMagic("\x89KILN\r\n\1", 8);
constexpr uint32_t kVersion = 1;

}  // namespace

class Node::Encoder {
 public:
  client::Source Encode(const Node& root) {
    std::vector<std::pair<const Node*, bool>> pending = {{&root, false}};
    while (!pending.empty()) {
      const Node* const node = pending.back().first;
      if (numbers_.contains(node)) {
        pending.pop_back();
      } else if (std::exchange(pending.back().second, true)) {
        Append(*node);
      } else {
        for (const Field& field : std::views::reverse(node->fields_)) {
          if (const auto* child = std::get_if<NodeRef>(&field)) {
            pending.emplace_back(child->get(), false);
          }
        }
        pending.emplace_back(node->traits_.like.get(), false);
      }
    }
    table_.set_version(kVersion);
    client::Source source = {.data = std::string(kMagic)};
    table_.AppendToString(&source.data);
    source.name = files_.size() == 1 ? *files_.begin() : "<builder>";
    return source;
  }

 private:
  void Append(const Node& node) {
    v1::TableNode& entry = *table_.add_nodes();
    entry.set_kind(Word(node.kind_));
    entry.set_type(Word(node.traits_.type));
    entry.set_like(Word(node.traits_.like));
    entry.set_is_bare(node.traits_.is_bare);
    entry.set_line(node.traits_.site.line());
    for (const Field& field : node.fields_) {
      entry.add_fields(std::visit([&](const auto& value) { return Word(value); }, field));
    }
    if (entry.line() != 0) files_.insert(node.traits_.site.file_name());
    numbers_[&node] = table_.nodes_size();
  }

  static uint64_t Word(uint64_t number) { return number; }
  uint64_t Word(const NodeRef& node) { return numbers_.at(node.get()); }
  uint64_t Word(std::string_view text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    if (is_new) table_.add_strings(text);
    return entry->second;
  }

  v1::NodeTable table_;
  absl::flat_hash_map<const Node*, uint32_t> numbers_ = {{nullptr, 0}};
  absl::flat_hash_map<std::string_view, uint32_t> strings_ = {{"", 0}};
  absl::flat_hash_set<std::string_view> files_;
};

Node::~Node() {
  NodeList orphans;
  GiveUpChildren(orphans);
  while (!orphans.empty()) {
    const NodeRef orphan = std::move(orphans.back());
    orphans.pop_back();
    if (orphan.use_count() == 1) orphan->GiveUpChildren(orphans);
  }
}

void Node::GiveUpChildren(NodeList& orphans) const {
  if (traits_.like) orphans.push_back(std::move(traits_.like));
  for (Field& field : fields_) {
    if (auto* child = std::get_if<NodeRef>(&field)) orphans.push_back(std::move(*child));
  }
  fields_.clear();
}

void Node::Add(const NodeRef& child) {
  if (child) child->is_cited_ = true;
  fields_.emplace_back(child);
}

void Node::Add(const NodeList& children) {
  Add(children.size());
  for (const NodeRef& child : children) Add(child);
}

client::Source Node::Encode() const { return Encoder().Encode(*this); }

}  // namespace kiln::builder
