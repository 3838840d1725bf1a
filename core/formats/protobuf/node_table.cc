#include "core/formats/protobuf/node_table.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/ir/verifier.h"
#include "google/protobuf/arena.h"
#include "kiln/v1/ir.pb.h"

namespace kiln {
namespace {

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
class Decoder {
 public:
  explicit Decoder(const v1::NodeTable& table)
      : table_(table), kinds_(table.strings_size() + 1), types_(table.strings_size() + 1) {
    types_[0] = Type::kVoid;
  }

  absl::StatusOr<Node> Read(absl::FunctionRef<absl::StatusOr<Node>(TableEntry&)> make) {
    for (const v1::TableNode& encoded : table_.nodes()) {
      Decode(encoded);
      if (!status_.ok()) return status_;
      const absl::StatusOr<Node> node = make(entry_);
      if (!node.ok()) return Malformed("node ", entry_.number, " ", node.status().message());
      nodes_.push_back(*node);
    }
    return nodes_.back();
  }

 private:
  void Decode(const v1::TableNode& encoded) {
    entry_.number = nodes_.size();
    entry_.line = encoded.line();
    entry_.like = Cite(encoded.like());
    entry_.is_bare = encoded.is_bare();
    entry_.type_name = Text(encoded.type());
    const std::string_view kind_name = Text(encoded.kind());
    if (!status_.ok()) return;

    std::optional<Type>& type = types_[encoded.type()];
    if (!type) type = ParseType(entry_.type_name);
    entry_.type = type;
    std::optional<Kind>& kind = kinds_[encoded.kind()];
    if (!kind) kind = FindKind(kind_name);
    if (!kind) return Fail("has the unknown kind '", kind_name, "'", kPerhapsNewer);
    entry_.kind = *kind;

    words_ = {encoded.fields().data(), static_cast<size_t>(encoded.fields_size())};
    // Field values point into this, so it must not grow while they are read.
    entry_.children.clear();
    entry_.children.reserve(words_.size() + Info(*kind).fields.size());
    entry_.cited.clear();
    entry_.fields.clear();
    for (const FieldInfo& field : Info(*kind).fields) entry_.fields.push_back(DecodeField(field));
    // A field that a later Kiln has added means nothing while it is 0.
    if (std::ranges::any_of(words_, [](uint64_t word) { return word != 0; })) {
      Fail("has too many fields for a ", kind_name, kPerhapsNewer);
    }
  }

  FieldValue DecodeField(const FieldInfo& field) {
    if (IsBinary(field)) return {.text = Blob(NextWord())};
    if (field.is_operator || field.form == FieldInfo::kText) return {.text = Text(NextWord())};
    if (field.form == FieldInfo::kNumber) return {.number = NextWord()};
    const size_t first = entry_.children.size();
    const uint64_t count = field.form == FieldInfo::kList ? NextWord() : 1;
    if (field.form == FieldInfo::kList && count > words_.size()) Fail("has too few fields");
    for (uint64_t i = 0; i < count && status_.ok(); ++i) {
      entry_.children.push_back(nodes_[entry_.cited.emplace_back(Cite(NextWord()))]);
    }
    return {.nodes = std::span(entry_.children).subspan(first)};
  }

  uint64_t NextWord() {
    return words_.empty() ? 0 : std::exchange(words_, words_.subspan(1)).front();
  }

  uint32_t Cite(uint64_t node) {
    if (node < nodes_.size()) return node;
    Fail("cites node ", node, ", which does not precede it");
    return 0;
  }

  std::string_view Text(uint64_t string) {
    if (string > static_cast<uint64_t>(table_.strings_size())) {
      Fail("cites string ", string, ", of ", table_.strings_size());
    } else if (string != 0) {
      return table_.strings(static_cast<int>(string - 1));
    }
    return {};
  }

  std::string_view Blob(uint64_t blob) {
    if (blob > static_cast<uint64_t>(table_.blobs_size())) {
      Fail("cites blob ", blob, ", of ", table_.blobs_size());
    } else if (blob != 0) {
      return table_.blobs(static_cast<int>(blob - 1));
    }
    return {};
  }

  void Fail(const auto&... words) {
    if (status_.ok()) status_ = Malformed("node ", nodes_.size(), " ", words...);
  }

  const v1::NodeTable& table_;
  // What each string has been found to name.
  std::vector<std::optional<Kind>> kinds_;
  std::vector<std::optional<Type>> types_;
  absl::Status status_;
  Nodes nodes_ = {Node()};
  std::span<const uint64_t> words_;
  TableEntry entry_ = {};
};

}  // namespace

absl::StatusOr<Node> ReadNodeTable(std::string_view bytes,
                                   absl::FunctionRef<absl::StatusOr<Node>(TableEntry&)> make) {
  google::protobuf::Arena arena;
  auto& table = *google::protobuf::Arena::Create<v1::NodeTable>(&arena);
  if (!table.ParseFromString(bytes)) {
    return Malformed("it is cut short, or is not a kiln.v1.NodeTable");
  }
  if (table.version() != kTableVersion) {
    return Malformed("its version is ", table.version(), ", and this Kiln reads ", kTableVersion,
                     table.version() > kTableVersion ? kPerhapsNewer : "");
  }
  if (table.nodes().empty()) return Malformed("it has no nodes");
  if (std::cmp_greater(table.nodes_size(), kMaxNodes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the source exceeds the limit of ", kMaxNodes, " nodes"));
  }
  return Decoder(table).Read(make);
}

}  // namespace kiln
