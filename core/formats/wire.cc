#include "core/formats/wire.h"

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier.h"
#include "google/protobuf/arena.h"
#include "kiln/v1/ir.pb.h"
#include "kiln/v1/kernel.pb.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic("\x89KILN\r\n\0", 8);
constexpr uint32_t kVersion = 1;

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
    table_->set_version(kVersion);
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
      } else if (field.form == FieldInfo::kText) {
        entry.add_fields(StringNumber(node.TextOf(i)));
      } else {
        const size_t count = node.ChildrenOf(i).size();
        if (field.form == FieldInfo::kList) entry.add_fields(count);
        for (const uint32_t child : children.first(count)) entry.add_fields(child);
        children = children.subspan(count);
      }
    }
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

  v1::NameTable* const set_apart_;
  google::protobuf::Arena arena_;
  v1::NodeTable* const table_ = google::protobuf::Arena::Create<v1::NodeTable>(&arena_);
  NodeMap<uint32_t> functions_;
  // For each function that is open. Whether two functions share a variable is an accident too.
  std::vector<NodeMap<uint32_t>> locals_{1};
  absl::flat_hash_map<Type, uint32_t> types_;
  absl::flat_hash_map<std::string_view, uint32_t> strings_;
};

absl::Status Malformed(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat("bad protobuf module: ", words...));
}

std::optional<Kind> FindKind(std::string_view name) {
  for (size_t i = 0; i < Kinds().size(); ++i) {
    if (Kinds()[i].name == name) return static_cast<Kind>(i);
  }
  return std::nullopt;
}

// After a mistake, each step gives a harmless value, and the node is not made.
class Reader {
 public:
  Reader(Store& store, const v1::NodeTable& table, const v1::NameTable* set_apart)
      : store_(store), table_(table), set_apart_(set_apart) {}

  absl::StatusOr<Node> Read() {
    for (const v1::TableNode& entry : table_.nodes()) {
      nodes_.push_back(ReadNode(entry));
      if (!status_.ok()) return status_;
    }
    return nodes_.back();
  }

 private:
  Node ReadNode(const v1::TableNode& entry) {
    const Kind kind = Resolve(entry.kind(), "kind", FindKind);
    const Type type = entry.type() == 0 ? Type::kVoid : Resolve(entry.type(), "type", ParseType);
    words_ = {entry.fields().data(), static_cast<size_t>(entry.fields_size())};
    // Field values point into this, so it must not grow while they are read.
    children_.clear();
    children_.reserve(words_.size() + Info(kind).fields.size());
    values_.clear();
    for (const FieldInfo& field : Info(kind).fields) values_.push_back(ReadField(field));
    if (!words_.empty()) Fail("has too many fields for a ", Info(kind).name);
    if (!status_.ok()) return {};
    return store_.Make(kind, type, values_, set_apart_ != nullptr ? number() : entry.line());
  }

  FieldValue ReadField(const FieldInfo& field) {
    if (field.is_operator) {
      return {.number = static_cast<uint64_t>(Resolve(NextWord(), "operator", FindOperator))};
    }
    if (field.form == FieldInfo::kNumber) return {.number = NextWord()};
    if (field.form == FieldInfo::kText) {
      const std::string_view text = Text(NextWord());
      if (field.role != Role::kName || set_apart_ == nullptr) return {.text = text};
      const auto name = set_apart_->names().find(number());
      return {.text = name == set_apart_->names().end() ? text : name->second};
    }
    const size_t first = children_.size();
    const uint64_t count = field.form == FieldInfo::kList ? NextWord() : 1;
    for (uint64_t i = 0; i < count && status_.ok(); ++i) {
      const uint64_t child = NextWord();
      if (child >= number()) Fail("cites node ", child, ", which does not precede it");
      children_.push_back(status_.ok() ? nodes_[child] : Node());
    }
    return {.nodes = std::span(children_).subspan(first)};
  }

  uint64_t NextWord() {
    if (words_.empty()) {
      Fail("has too few fields");
      return 0;
    }
    return std::exchange(words_, words_.subspan(1)).front();
  }

  std::string_view Text(uint64_t string) {
    if (string > static_cast<uint64_t>(table_.strings_size())) {
      Fail("cites string ", string, ", of ", table_.strings_size());
    } else if (string != 0) {
      return table_.strings(static_cast<int>(string - 1));
    }
    return {};
  }

  template <typename T>
  T Resolve(uint64_t string, std::string_view what, std::optional<T> (*find)(std::string_view)) {
    const std::optional<T> found = find(Text(string));
    if (!found) Fail("has the unknown ", what, " '", Text(string), "'");
    return found.value_or(T{});
  }

  void Fail(const auto&... words) {
    if (status_.ok()) status_ = Malformed("node ", number(), " ", words...);
  }

  // Of the node that is being read.
  uint32_t number() const { return nodes_.size(); }

  Store& store_;
  const v1::NodeTable& table_;
  const v1::NameTable* const set_apart_;
  absl::Status status_;
  Nodes nodes_ = {Node()};
  std::span<const uint64_t> words_;
  Nodes children_;
  std::vector<FieldValue> values_;
};

}  // namespace

bool IsWire(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::string WriteWire(Node root, v1::NameTable* set_apart) { return Writer(set_apart).Write(root); }

absl::StatusOr<Node> ReadWire(Store& store, std::string_view bytes,
                              const v1::NameTable* set_apart) {
  if (!IsWire(bytes)) return Malformed("the magic number is missing");
  google::protobuf::Arena arena;
  auto& table = *google::protobuf::Arena::Create<v1::NodeTable>(&arena);
  if (!table.ParseFromString(bytes.substr(kMagic.size()))) {
    return Malformed("it is cut short, or is not a kiln.v1.NodeTable");
  }
  if (table.version() != kVersion) {
    return Malformed("its version is ", table.version(), ", and this Kiln reads ", kVersion);
  }
  if (table.nodes().empty()) return Malformed("it has no nodes");
  if (std::cmp_greater(table.nodes_size(), kMaxNodes)) {
    return Malformed("it exceeds the limit of ", kMaxNodes, " nodes");
  }
  return Reader(store, table, set_apart).Read();
}

}  // namespace kiln
