// Decodes a kiln.v1.NodeTable entry by entry, for the readers of complete tables and of drafts.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/ir/node.h"

namespace kiln {

// Every digest covers it, so additions leave it as it is: see docs/compatibility.md.
inline constexpr uint32_t kTableVersion = 1;

// Ends the refusal of a name or a field that this build does not know.
inline constexpr std::string_view kPerhapsNewer = "; a newer Kiln may have written it";

// Whether the field's text may be any bytes, and so is among the table's blobs.
inline bool IsBinary(const FieldInfo& field) {
  return field.role == Role::kContent && field.name == "data";
}

// A TableNode whose kind is known, with a value for each field of that kind.
struct TableEntry {
  uint32_t number, line;
  Kind kind;
  std::string_view type_name;
  // Absent if no type has that name.
  std::optional<Type> type;
  // An operator is left as its text. Children are not checked, and lie in `children`.
  std::vector<FieldValue> fields;
  Nodes children;
  // The number of each of `children`.
  std::vector<uint32_t> cited;
  // For drafts.
  uint32_t like;
  bool is_bare;
};

// Gives what `make` makes of the last entry. Safe on any bytes, which follow the magic number.
absl::StatusOr<Node> ReadNodeTable(std::string_view bytes,
                                   absl::FunctionRef<absl::StatusOr<Node>(TableEntry&)> make);

}  // namespace kiln
