#include "core/formats/print/weights.h"

#include <cmath>
#include <cstring>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/common/python.h"
#include "core/formats/graph/saved_tensor.h"
#include "core/formats/graph/weights.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"

namespace kiln {
namespace {

constexpr size_t kMaxSpelledElements = 32;
constexpr std::string_view kConstantKind = "ir.GenericConst";

// Nothing if no literal has these very bytes.
std::optional<std::string> SpellElement(Type type, std::string_view bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), bytes.size());
  if (type == Type::kBool && bits > 1) return std::nullopt;
  if (type == Type::kBool) return bits != 0 ? "True" : "False";
  const Value value = Value::FromBits(type, bits);
  if (!IsFloat(type)) return absl::StrCat(absl::int128(value.AsInt()));
  const double exact = value.AsDouble();
  if (std::isnan(exact)) return std::nullopt;
  if (std::isinf(exact)) return exact > 0 ? "float(\"inf\")" : "float(\"-inf\")";
  const std::string brief = python::FloatText(
      Value::FromDouble(Type::kFloat32, exact).AsDouble() == exact ? static_cast<float>(exact)
                                                                   : 0.0F);
  double read = 0;
  const bool suffices = absl::SimpleAtod(brief, &read) && Value::FromDouble(type, read) == value;
  return suffices ? brief : python::FloatText(exact);
}

std::optional<std::string> Spell(Type type, std::span<const Node> shape, std::string_view bytes) {
  if (shape.empty()) return SpellElement(type, bytes);
  const size_t step = bytes.size() / *ConstantInt(shape[0]);
  std::vector<std::string> rows;
  for (; !bytes.empty(); bytes.remove_prefix(step)) {
    const std::optional<std::string> row = Spell(type, shape.subspan(1), bytes.substr(0, step));
    if (!row) return std::nullopt;
    rows.push_back(*row);
  }
  return absl::StrCat("[", absl::StrJoin(rows, ", "), "]");
}

// As tvm.ir.save_json writes it. Node 0 is None.
class JsonWriter {
 public:
  std::string Write(std::span<const Weight> weights) && {
    index_type_ = AddType(Type::kInt64);
    std::vector<size_t> constants;
    for (const Weight weight : weights) constants.push_back(AddConstant(weight));
    const size_t key = Add("ffi.String", "\"", kConstantKind, "\""), list = AddArray(constants);
    const size_t root = Add("ffi.Map", "[", key, ",", list, "]");
    absl::StrAppend(&out_, R"(],"root_index":)", root, "}");
    return std::move(out_);
  }

 private:
  size_t Add(std::string_view type, const auto&... data) {
    absl::StrAppend(&out_, R"(,{"type":")", type, R"(","data":)", data..., "}");
    return ++last_;
  }
  size_t AddObject(std::string_view type, const auto&... fields) {
    return Add(type, R"({"span":0,)", fields..., "}");
  }
  size_t AddArray(std::span<const size_t> items) {
    return Add("ffi.Array", "[", absl::StrJoin(items, ","), "]");
  }
  size_t AddType(Type type) { return AddObject("ir.PrimType", R"("dtype":")", Name(type), "\""); }

  size_t AddConstant(Weight weight) {
    std::vector<size_t> extents;
    for (const Expr extent : weight.buffer().shape()) {
      const size_t number = Add("int", *ConstantInt(extent));
      extents.push_back(AddObject("ir.IntImm", R"("ty":)", index_type_, R"(,"value":)", number));
    }
    const std::string values = absl::StrCat(R"("values":)", AddArray(extents));
    const std::string rank = absl::StrCat(R"(,"ndim":)", extents.size());
    const size_t shape_type = AddObject("relax.ShapeType", values, rank);
    const size_t shape = AddObject("relax.expr.ShapeExpr", R"("ty":)", shape_type, ",", values);
    const size_t dtype = AddType(weight.buffer().type());
    const size_t type = AddObject("relax.TensorType", R"("shape":)", shape, R"(,"dtype":)", dtype,
                                  R"(,"vdevice":0)", rank);
    const size_t tensor = Add("ffi.Tensor", "\"", absl::Base64Escape(SaveTensor(weight)), "\"");
    return AddObject(kConstantKind, R"("ty":)", type, R"(,"value":)", tensor);
  }

  std::string out_ = R"({"nodes":[{"type":"None"})";
  size_t last_ = 0, index_type_ = 0;
};

}  // namespace

std::string CiteWeight(Weight weight, std::string_view type) {
  return absl::StrCat("R.call_pure_packed(", Quote(kCiteWeight), ", R.str(", Quote(weight.hash()),
                      "), ty_args=", type, ")");
}

std::string Metadata::Print(Weight weight, std::string_view type) {
  const Buffer buffer = weight.buffer();
  const size_t count = weight.data().size() / Bytes(buffer.type());
  if (count > 0 && count <= kMaxSpelledElements) {
    if (const auto spelled = Spell(buffer.type(), buffer.shape(), weight.data())) {
      return absl::StrCat("R.const(", *spelled, ", ", Quote(Name(buffer.type())), ")");
    }
  }
  const auto [entry, is_new] =
      positions_.try_emplace(absl::StrCat(weight.hash(), type), weights_.size());
  if (is_new) weights_.push_back(weight);
  return absl::StrCat("metadata[", Quote(kConstantKind), "][", entry->second, "]");
}

std::string Metadata::Definition() const {
  if (weights_.empty()) return "";
  return absl::StrCat(R"(metadata = tvm.ir.load_json(""")", JsonWriter().Write(weights_),
                      "\"\"\")\n");
}

}  // namespace kiln
