#include "core/formats/protobuf/wire.h"

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/formats/protobuf/node_table.h"
#include "core/ir/traversal.h"
#include "google/protobuf/arena.h"
#include "kiln/v1/ir.pb.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic("\x89KILN\r\n\0", 8);

// Whether any other node is shared is an accident of its making, so each use is written anew. That
// goes for a call too, whose regions are not interned.
bool IsWrittenOnce(Node node) {
  return node.Is<AnyParameter>() || node.Is<Function>() ||
         (node.Is<AnyExpr>() && !node.Contains(Kind::kInvoke));
}

class Writer {
 public:
  explicit Writer(v1::NameTable* set_apart) : set_apart_(set_apart) {}

  std::string Write(Node root) {
    struct Frame {
      Node node;
      size_t next_child;
    };
    std::vector<Frame> frames = {{root, 0}};
    std::vector<uint32_t> written;
    while (!frames.empty()) {
      const Node node = frames.back().node;
      const size_t count = node.children().size();
      if (frames.back().next_child == count) {
        frames.pop_back();
        const uint32_t number = Append(node, std::span(written).last(count));
        written.resize(written.size() - count);
        written.push_back(number);
      } else if (const Node child = node.children()[frames.back().next_child++]; !child) {
        written.push_back(0);
      } else if (const auto found = Shared(child).find(child); found != Shared(child).end()) {
        written.push_back(found->second);
      } else {
        if (child.Is<Function>()) locals_.emplace_back();
        frames.push_back({child, 0});
      }
    }
    table_->set_version(kTableVersion);
    std::string bytes(kMagic);
    table_->AppendToString(&bytes);
    return bytes;
  }

 private:
  uint32_t Append(Node node, std::span<const uint32_t> children) {
    const KindInfo& kind = Info(node.kind());
    v1::TableNode& entry = *table_->add_nodes();
    const uint32_t number = table_->nodes_size();
    entry.set_kind(StringNumber(kind.name));
    if (node.type() != Type::kVoid) entry.set_type(TypeNumber(node.type()));
    for (size_t i = 0; i < kind.fields.size(); ++i) {
      const FieldInfo& field = kind.fields[i];
      if (field.is_operator) {
        entry.add_fields(StringNumber(Operators()[node.NumberOf(i)].name));
      } else if (field.form == FieldInfo::kNumber) {
        // Who else may call a function is no part of what it does.
        const bool is_left_out = set_apart_ != nullptr && field.name == "is_private";
        entry.add_fields(is_left_out ? 0 : node.NumberOf(i));
      } else if (field.role == Role::kName && set_apart_ != nullptr) {
        (*set_apart_->mutable_names())[number] = node.TextOf(i);
        entry.add_fields(0);
      } else if (field.role == Role::kContent && set_apart_ != nullptr) {
        if (!IsBinary(field)) (*set_apart_->mutable_weights())[number] = node.TextOf(i);
        entry.add_fields(0);
      } else if (IsBinary(field)) {
        entry.add_fields(BlobNumber(node.TextOf(i)));
      } else if (field.form == FieldInfo::kText) {
        entry.add_fields(StringNumber(node.TextOf(i)));
      } else {
        const size_t count = node.ChildrenOf(i).size();
        if (field.form == FieldInfo::kList) entry.add_fields(count);
        for (const uint32_t child : children.first(count)) entry.add_fields(child);
        children = children.subspan(count);
      }
    }
    // So that a kind can gain a last field, whose default is 0, and keep its digests.
    auto& words = *entry.mutable_fields();
    while (!words.empty() && *words.rbegin() == 0) words.RemoveLast();
    if (set_apart_ == nullptr) {
      entry.set_line(node.origin());
    } else if (node.origin() != 0 && node.Is<AnyStmt>()) {
      (*set_apart_->mutable_lines())[number] = node.origin();
    }
    if (IsWrittenOnce(node)) Shared(node)[node] = number;
    if (node.Is<Function>()) locals_.pop_back();
    return number;
  }

  NodeMap<uint32_t>& Shared(Node node) { return node.Is<Function>() ? functions_ : locals_.back(); }

  uint32_t TypeNumber(Type type) {
    uint32_t& number = types_[type];
    if (number == 0) number = StringNumber(Name(type));
    return number;
  }

  uint32_t StringNumber(std::string_view text) {
    if (text.empty()) return 0;
    if (const auto found = strings_.find(text); found != strings_.end()) return found->second;
    table_->add_strings(text);
    return strings_[*table_->strings().rbegin()] = table_->strings_size();
  }

  uint32_t BlobNumber(std::string_view bytes) {
    if (bytes.empty()) return 0;
    const auto [found, is_new] = blobs_.try_emplace(bytes, table_->blobs_size() + 1);
    if (is_new) table_->add_blobs(bytes);
    return found->second;
  }

  v1::NameTable* const set_apart_;
  google::protobuf::Arena arena_;
  v1::NodeTable* const table_ = google::protobuf::Arena::Create<v1::NodeTable>(&arena_);
  NodeMap<uint32_t> functions_;
  // For each function that is open. Whether two functions share a variable is an accident too.
  std::vector<NodeMap<uint32_t>> locals_{1};
  absl::flat_hash_map<Type, uint32_t> types_;
  absl::flat_hash_map<std::string_view, uint32_t> strings_, blobs_;
};

absl::Status RefuseUnknown(std::string_view what, std::string_view name) {
  return absl::InvalidArgumentError(
      absl::StrCat("has the unknown ", what, " '", name, "'", kPerhapsNewer));
}

absl::StatusOr<Node> MakeNode(Store& store, TableEntry& entry, const v1::NameTable* set_apart) {
  if (entry.like != 0 || entry.is_bare) return absl::InvalidArgumentError("belongs in a draft");
  if (!entry.type) return RefuseUnknown("type", entry.type_name);
  for (size_t i = 0; i < entry.fields.size(); ++i) {
    const FieldInfo& field = Info(entry.kind).fields[i];
    FieldValue& value = entry.fields[i];
    if (field.is_operator) {
      const std::optional<Op> op = FindOperator(value.text);
      if (!op) return RefuseUnknown("operator", value.text);
      value.number = static_cast<uint64_t>(*op);
    } else if (field.role == Role::kName && set_apart != nullptr) {
      const auto name = set_apart->names().find(entry.number);
      if (name != set_apart->names().end()) value.text = name->second;
    } else if (field.role == Role::kContent && !IsBinary(field) && set_apart != nullptr) {
      const auto hash = set_apart->weights().find(entry.number);
      if (hash != set_apart->weights().end()) value.text = hash->second;
    }
  }
  return store.Make(entry.kind, *entry.type, entry.fields,
                    set_apart != nullptr ? entry.number : entry.line);
}

}  // namespace

bool IsWire(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::string WriteWire(Node root, v1::NameTable* set_apart) { return Writer(set_apart).Write(root); }

absl::StatusOr<Node> ReadWire(Store& store, std::string_view bytes,
                              const v1::NameTable* set_apart) {
  if (!IsWire(bytes)) return absl::InvalidArgumentError("the protobuf magic number is missing");
  return ReadNodeTable(bytes.substr(kMagic.size()),
                       [&](TableEntry& entry) { return MakeNode(store, entry, set_apart); });
}

}  // namespace kiln
