#include "core/formats/json/tensors.h"

#include <string>

#include "absl/strings/escaping.h"
#include "core/formats/common/diagnostics.h"
#include "core/formats/graph/saved_tensor.h"

namespace kiln::json {
namespace {

// Of a constant of TVM 0.27 or 0.25. Any other node is its own.
Object ContentOf(Object object) {
  if (object.kind() == "GenericConst") return object["value"];
  return object.kind() == "expr.Constant" ? object["data"] : object;
}

}  // namespace

bool IsTensor(Object object) { return ContentOf(object).type() == "ffi.Tensor"; }

Weight ReadTensor(Store& store, Object object) {
  const Object tensor = ContentOf(object);
  std::string bytes;
  if (!absl::Base64Unescape(tensor.AsText(), &bytes)) tensor.Fail("'data' must be base64");
  const absl::StatusOr<Weight> weight = LoadTensor(store, bytes);
  if (!weight.ok()) tensor.Refuse(CodeOf(weight.status()), weight.status().message());
  return weight.value_or(Weight());
}

}  // namespace kiln::json
