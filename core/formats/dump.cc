#include "core/formats/dump.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/print/expressions.h"
#include "core/formats/printer.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

std::string FieldText(Node node, size_t index, const NodeMap<size_t>& numbers) {
  const auto cite = [&](std::string* out, Node child) {
    *out += child ? absl::StrCat("%", numbers.at(child)) : "none";
  };
  const FieldInfo& field = Info(node.kind()).fields[index];
  switch (field.form) {
    case FieldInfo::kOne:
      return absl::StrJoin(node.ChildrenOf(index), "", cite);
    case FieldInfo::kList:
      return "[" + absl::StrJoin(node.ChildrenOf(index), ", ", cite) + "]";
    case FieldInfo::kNumber:
      return field.is_operator ? std::string(Operators()[node.NumberOf(index)].name)
                               : absl::StrCat(node.NumberOf(index));
    case FieldInfo::kText:
      if (node.Is<Weight>() && field.name == "data") {
        return absl::StrCat(node.TextOf(index).size(), " bytes");
      }
      return Quote(node.TextOf(index));
  }
}

}  // namespace

std::string DumpFields(Node root) {
  std::string out;
  NodeMap<size_t> numbers;
  WalkBottomUp(root, [&](Node node) {
    const KindInfo& kind = Info(node.kind());
    const size_t number = numbers.size() + 1;
    numbers[node] = number;
    absl::StrAppend(&out, "%", number, " = ", kind.name);
    if (node.type() != Type::kVoid) absl::StrAppend(&out, " ", Name(node.type()));
    for (size_t i = 0; i < kind.fields.size(); ++i) {
      absl::StrAppend(&out, " ", kind.fields[i].name, "=", FieldText(node, i, numbers));
    }
    if (node.Is<Constant>() && IsFloat(node.type())) out += "  # " + PrintScript(node);
    out += '\n';
  });
  return out;
}

}  // namespace kiln
