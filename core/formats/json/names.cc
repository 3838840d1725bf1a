// Types, variables and buffers. In 0.27 a buffer is a variable with a buffer's type. In 0.25 it is
// a node of its own, whose `data` is a variable that points to its storage.
#include <algorithm>
#include <ranges>

#include "core/formats/common/spellings.h"
#include "core/formats/json/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/verifier.h"

namespace kiln::json {
namespace {

// A bracket, with an operator in it, is two levels; a statement with its sequence is up to three.
constexpr uint32_t kMaxDepth = 2 * kMaxBracketNesting + 3 * kMaxStatementNesting;

Type ReadDtype(Object holder) {
  const std::string_view name = holder.Text("dtype");
  if (name.empty() || name == "void") return Type::kVoid;
  if (const std::optional<Type> parsed = ParseType(name)) return *parsed;
  holder.Fail(WhyNotAType(name));
  return Type::kInt32;
}

// The node that has a buffer's shape.
Object DescriptionOf(Object buffer) { return buffer.kind() == "Buffer" ? buffer : buffer["ty"]; }

// Whether `product` is a times b, as TVM writes and folds it.
bool IsProduct(Expr product, Expr a, Expr b) {
  if (product.Is<Constant>() && ConstantInt(a) && ConstantInt(b)) {
    return ValueOf(product).AsInt() == WideInt{*ConstantInt(a)} * *ConstantInt(b);
  }
  if (ConstantInt(a) == 1 || ConstantInt(b) == 1) return product == (ConstantInt(a) == 1 ? b : a);
  const Call call = AsCall(product, Op::kMul);
  if (!call) return false;
  const Nodes factors = {Convert(call.type(), a), Convert(call.type(), b)};
  return std::ranges::is_permutation(call.args(), factors);
}

bool IsSameSize(Expr a, Expr b) {
  return a == b || (ConstantInt(a) && ConstantInt(a) == ConstantInt(b));
}

}  // namespace

Type ReadType(Object type) {
  if (type.kind() == "PrimType") return ReadDtype(type);
  if (type.kind() == "PointerType") {
    return ReadDtype(type.Get("element_type", "ir.PrimType")).Pointer();
  }
  if (type.kind() != "TupleType" || !type["fields"].Items().empty()) RefuseNode(type, "a type");
  return Type::kVoid;
}

Type TypeOf(Object expr) {
  if (expr.Has("ty")) return ReadType(expr["ty"]);
  const bool is_pointer =
      expr.Has("type_annotation") && expr["type_annotation"].kind() == "PointerType";
  return is_pointer ? ReadType(expr["type_annotation"]) : ReadDtype(expr);
}

ExpressionReader::Scope::Scope(ExpressionReader& reader, Object object)
    : reader_(reader), outer_(reader.hidden_.size()) {
  if (++reader_.module_.depth <= kMaxDepth) return;
  object.Refuse(ErrorCode::kLimit, "the source exceeds the limit of ", kMaxBracketNesting,
                " nested brackets or ", kMaxStatementNesting, " nested statements");
}

ExpressionReader::Scope::~Scope() {
  --reader_.module_.depth;
  for (auto& hidden = reader_.hidden_; hidden.size() > outer_; hidden.pop_back()) {
    reader_.names_[hidden.back().first] = hidden.back().second;
    reader_.known_.clear();
  }
}

Nodes ExpressionReader::ReadParameters(Object function) {
  absl::flat_hash_map<uint32_t, Object> buffers;
  if (function.Has("buffer_map")) {
    for (const auto& [handle, buffer] : function["buffer_map"].Entries()) {
      buffers.emplace(handle.index(), buffer);
    }
  }
  Nodes parameters;
  for (const Object parameter : function["params"].Items()) {
    const auto found = buffers.find(parameter.index());
    parameters_.insert((found == buffers.end() ? parameter : found->second).index());
    parameters.push_back(found == buffers.end() ? Lookup(parameter) : BindStorage(found->second));
  }
  return parameters;
}

Nodes ExpressionReader::ReadSizes(Object array) {
  Nodes sizes;
  for (const Object item : array.Items()) sizes.push_back(ReadSize(item));
  return sizes;
}

Expr ExpressionReader::ReadSize(Object object) {
  const Expr size = ReadExpr(object);
  if (IsInteger(size.type())) return size;
  object.Fail("a size must be an integer, not ", Name(size.type()));
  return StandIn();
}

// TVM gives a buffer a row-major layout by default, and a permuted view one that only has strides.
// These two may have symbolic sizes.
void ExpressionReader::ApplyLayout(Object layout, Buffer::Fields& buffer) {
  if (layout.IsNone()) return;
  bool is_plain = layout.kind() == "TileLayout" && layout["replica"].Items().empty() &&
                  layout["offset"].Entries().empty();
  Nodes extents, strides;
  for (const Object digit : is_plain ? layout["shard"].Items() : std::vector<Object>()) {
    is_plain &= digit["axis"].AsText() == "m";
    extents.push_back(ReadSize(digit["extent"]));
    strides.push_back(ReadSize(digit["stride"]));
  }
  bool is_row_major = strides.empty() || ConstantInt(strides.back()) == 1;
  for (size_t d = 1; d < strides.size(); ++d) {
    is_row_major &= IsProduct(strides[d - 1], strides[d], extents[d]);
  }
  if (is_plain && is_row_major) return;
  if (is_plain && std::ranges::equal(extents, buffer.shape, IsSameSize)) {
    buffer.strides = std::move(strides);
  } else if (const absl::Status fits = tiles::SetLayout(store_, buffer, ReadLayout(layout));
             !fits.ok()) {
    layout.Fail(fits.message());
  }
}

Node ExpressionReader::MakeName(Object name) {
  const Scope scope(*this, name);
  const bool is_own_node = name.kind() == "Buffer";
  if (!is_own_node && name.kind() != "Var") RefuseNode(name, "a variable or a buffer");
  const std::string_view text = name["name"].AsText();
  if (!is_own_node && !(name.Has("ty") && name["ty"].kind() == "BufferType")) {
    const Type type = TypeOf(name);
    if (type == Type::kVoid) name.Fail("a variable cannot be void");
    return MakeVar(store_, text, type == Type::kVoid ? Type::kInt32 : type);
  }
  const Object buffer = DescriptionOf(name);
  Buffer::Fields fields = {
      .name = text,
      .shape = ReadSizes(buffer["shape"]),
      .strides = ReadSizes(buffer["strides"]),
      .offset = ReadSize(buffer["elem_offset"]),
      .scope = (is_own_node ? buffer["data"]["type_annotation"] : buffer)["storage_scope"].AsText(),
      .type = is_own_node ? ReadDtype(buffer) : ReadType(buffer["dtype"])};
  if (!IsScalar(fields.type.element())) {
    buffer.Fail("a buffer cannot hold ", Name(std::exchange(fields.type, Type::kInt32)));
  }
  if (ConstantInt(fields.offset) == 0) fields.offset = {};
  if (fields.scope != "global" && !fields.scope.empty()) {
    fields.align = std::clamp<int64_t>(buffer.Integer("data_alignment"), 0, UINT32_MAX);
  }
  const bool declares_strides = !fields.strides.empty();
  ApplyLayout(buffer["layout"], fields);
  const Buffer made = Buffer::Make(store_, fields);
  return parameters_.contains(name.index()) && !declares_strides ? tiles::AsParameter(made) : made;
}

Node ExpressionReader::Lookup(Object name) {
  if (const Node known = names_[name.index()]) return known;
  const Node made = MakeName(name);
  return names_[name.index()] = made;
}

Buffer ExpressionReader::BufferOf(Object access) {
  const Object name = access[access.Has("source") ? "source" : "buffer"];
  if (const Buffer buffer = Lookup(name).As<Buffer>()) return buffer;
  name.Fail("expected a buffer");
  return MakeBuffer(store_, "", Type::kInt32, {});
}

Node ExpressionReader::Bind(Object name) {
  const Node made = MakeName(name);
  Define(name, made);
  return made;
}

Node ExpressionReader::BindStorage(Object buffer) {
  const Node made = Bind(buffer);
  if (buffer.Has("data") && made.Is<Buffer>()) Define(buffer["data"], MakeStorage(made));
  return made;
}

Nodes ExpressionReader::BindSymbols(Object buffer) {
  const Object description = DescriptionOf(buffer);
  std::vector<Object> sizes = description["shape"].Items();
  std::ranges::copy(description["strides"].Items(), std::back_inserter(sizes));
  sizes.push_back(description["elem_offset"]);
  Nodes symbols;
  for (const Object size : sizes) {
    if (size.kind() == "Var" && !names_[size.index()]) symbols.push_back(Bind(size));
  }
  return symbols;
}

void ExpressionReader::Define(Object name, Node meaning) {
  hidden_.emplace_back(name.index(), std::exchange(names_[name.index()], meaning));
  known_.clear();
}

}  // namespace kiln::json
