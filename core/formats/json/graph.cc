#include "core/formats/json/graph.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/numbers.h"
#include "core/formats/common/diagnostics.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace kiln::json {
namespace {

constexpr unsigned kParseFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                                 rapidjson::kParseFullPrecisionFlag;
// A step is a member searched or a few bytes of text read; a node of IR takes about ten.
constexpr size_t kMaxSteps = size_t{10} * kMaxNodes;

const rapidjson::Value& Null() {
  static const absl::NoDestructor<rapidjson::Value> kNull;
  return *kNull;
}

const rapidjson::Value& Member(const rapidjson::Value& object, std::string_view key) {
  if (!object.IsObject()) return Null();
  const auto found =
      object.FindMember(rapidjson::Value(rapidjson::StringRef(key.data(), key.size())));
  return found == object.MemberEnd() ? Null() : found->value;
}

size_t CostOfSearching(const rapidjson::Value& object) {
  return object.IsObject() ? object.MemberCount() : 1;
}

std::string_view View(const rapidjson::Value& string) {
  return {string.GetString(), string.GetStringLength()};
}

}  // namespace

Graph::Graph(std::string_view text) : document_(std::make_unique<rapidjson::Document>()) {
  if (document_->Parse<kParseFlags>(text.data(), text.size()).HasParseError()) {
    Fail(absl::StrCat("bad JSON at byte ", document_->GetErrorOffset(), ": ",
                      rapidjson::GetParseError_En(document_->GetParseError())));
  }
}

Graph::~Graph() = default;

Object Graph::Root() {
  nodes_ = &Member(*document_, "nodes");
  const rapidjson::Value& root = Member(*document_, "root_index");
  if (!nodes_->IsArray() || !root.IsUint() || root.GetUint() >= nodes_->Size()) {
    Fail("this JSON is not from tvm.ir.save_json: it needs 'nodes', and a 'root_index' among them");
    return Nothing();
  }
  return At(root.GetUint());
}

Object Graph::At(uint32_t index) {
  const rapidjson::Value& node = (*nodes_)[index];
  const rapidjson::Value& type = Member(node, "type");
  if (!type.IsString()) Fail(absl::StrCat("JSON node ", index, " has no 'type'"));
  Spend(CostOfSearching(node));
  return mistake_ ? Nothing() : Object(*this, index, View(type), Member(node, "data"));
}

Object Graph::Nothing() { return {*this, 0, "None", Null()}; }

void Graph::Fail(std::string_view message, ErrorCode code) {
  if (!mistake_) mistake_ = {0, code, std::string(message)};
}

void Graph::Spend(size_t steps) {
  spent_ += steps;
  if (spent_ > kMaxSteps && !mistake_) {
    Fail(absl::StrCat("the source exceeds the limit of ", kMaxNodes, " nodes"), ErrorCode::kLimit);
  }
}

void Object::Report(ErrorCode code, std::string_view message) const {
  graph_->Fail(absl::StrCat("JSON node ", index_, " (", type_, "): ", message), code);
}

bool Object::ok() const { return !graph_->mistake_; }

bool Object::Expect(std::string_view type) const {
  if (type_ != type) Fail("expected ", type);
  return type_ == type;
}

bool Object::Has(std::string_view key) const {
  graph_->Spend(CostOfSearching(*data_));
  return !Member(*data_, key).IsNull();
}

const rapidjson::Value& Object::Field(std::string_view key) const {
  graph_->Spend(CostOfSearching(*data_));
  const rapidjson::Value& field = Member(*data_, key);
  if (field.IsNull()) Fail("'", key, "' is missing");
  return field;
}

Object Object::Cited(const rapidjson::Value& index, std::string_view key) const {
  if (index.IsUint() && index.GetUint() < index_) return graph_->At(index.GetUint());
  Fail("'", key, "' must hold the index of an earlier node");
  return graph_->Nothing();
}

Object Object::operator[](std::string_view key) const { return Cited(Field(key), key); }

Object Object::Get(std::string_view key, std::string_view type) const {
  const Object cited = (*this)[key];
  if (cited.type_ == type) return cited;
  Fail("'", key, "' must cite ", type, ", not ", cited.type_);
  return graph_->Nothing();
}

int64_t Object::Integer(std::string_view key) const {
  const rapidjson::Value& field = Field(key);
  if (field.IsInt64()) return field.GetInt64();
  Fail("'", key, "' must be an integer");
  return 0;
}

bool Object::Bool(std::string_view key) const {
  return Object(*graph_, index_, type_, Field(key)).AsBool();
}

double Object::Float(std::string_view key) const {
  return Object(*graph_, index_, type_, Field(key)).AsFloat();
}

std::string_view Object::Text(std::string_view key) const { return TextOf(Field(key), key); }

std::string_view Object::AsText() const { return TextOf(*data_, "data"); }

std::string_view Object::TextOf(const rapidjson::Value& value, std::string_view key) const {
  if (value.IsString() && ok()) {
    const std::string_view text = View(value);
    graph_->Spend(text.size() / 4);
    if (ValidPrefix(text).size() == text.size()) return text;
  }
  Fail("'", key, "' must be a string of UTF-8");
  return {};
}

std::vector<Object> Object::Elements(std::string_view type) const {
  std::vector<Object> elements;
  if (IsNone() || !Expect(type)) return elements;
  if (!data_->IsArray()) Fail("'data' must be a list");
  if (!ok()) return elements;
  elements.reserve(data_->Size());
  for (const rapidjson::Value& index : data_->GetArray()) elements.push_back(Cited(index, "data"));
  return elements;
}

std::vector<Object> Object::Items() const { return Elements("ffi.Array"); }

std::vector<std::pair<Object, Object>> Object::Entries() const {
  const std::vector<Object> elements = Elements("ffi.Map");
  if (elements.size() % 2 != 0) Fail("a key has no value");
  std::vector<std::pair<Object, Object>> entries;
  for (size_t i = 1; i < elements.size(); i += 2)
    entries.emplace_back(elements[i - 1], elements[i]);
  return entries;
}

WideInt Object::AsInteger() const {
  if (data_->IsInt64()) return data_->GetInt64();
  if (data_->IsUint64()) return data_->GetUint64();
  // An ffi.BigInt.
  if (uint64_t number = 0; data_->IsString() && absl::SimpleAtoi(AsText(), &number)) return number;
  Fail("expected an integer of at most 64 bits");
  return 0;
}

std::vector<int64_t> Object::AsIntegers() const {
  std::vector<int64_t> integers;
  if (!data_->IsArray()) Fail("'data' must be a list");
  if (!ok()) return integers;
  graph_->Spend(data_->Size());
  for (const rapidjson::Value& item : data_->GetArray()) {
    if (!item.IsInt64()) Fail("'data' must hold integers");
    integers.push_back(item.IsInt64() ? item.GetInt64() : 0);
  }
  return integers;
}

double Object::AsFloat() const {
  if (data_->IsNumber()) return data_->GetDouble();
  Fail("expected a float");
  return 0;
}

bool Object::AsBool() const {
  if (!data_->IsBool()) Fail("expected true or false");
  return data_->IsTrue();
}

}  // namespace kiln::json
