// The graph of objects in TVM's JSON: {"root_index": i, "nodes": [{"type": key, "data": ...}]}.
//
// Its accessors check all that they touch. They keep the first mistake, and from then on give
// None, zero and empty lists, so that any walk soon ends.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/ir/error_codes.h"
#include "core/ir/value.h"
#include "core/ir/verifier.h"
#include "rapidjson/fwd.h"

namespace kiln::json {

class Graph;

inline std::string_view Unqualified(std::string_view name) {
  return name.substr(name.find('.') + 1);
}

// A handle on one node of a graph, which must outlive it.
class Object {
 public:
  uint32_t index() const { return index_; }
  std::string_view type() const { return type_; }
  // The type without its namespace, which moves between versions: "Add", of "prim.Add".
  std::string_view kind() const { return Unqualified(type_); }
  // Whether its graph has no mistake yet.
  bool ok() const;
  bool IsNone() const { return type_ == "None"; }

  bool Has(std::string_view key) const;
  // The node that a field cites. It must come earlier, so there are no cycles.
  Object operator[](std::string_view key) const;
  // The same, but None unless it has this type.
  Object Get(std::string_view key, std::string_view type) const;
  // Fields that hold their values themselves.
  int64_t Integer(std::string_view key) const;
  bool Bool(std::string_view key) const;
  double Float(std::string_view key) const;
  std::string_view Text(std::string_view key) const;

  // The items of an ffi.Array, and the keys and values of an ffi.Map. None has none.
  std::vector<Object> Items() const;
  std::vector<std::pair<Object, Object>> Entries() const;
  // Nodes that are one value.
  WideInt AsInteger() const;
  std::vector<int64_t> AsIntegers() const;
  double AsFloat() const;
  bool AsBool() const;
  std::string_view AsText() const;

  // Names this node, and then says `words`.
  [[gnu::cold, gnu::noinline]] void Refuse(ErrorCode code, const auto&... words) const {
    Report(code, absl::StrCat(words...));
  }
  void Fail(const auto&... words) const { Refuse(ErrorCode::kMalformed, words...); }
  void FailUnsupported(const auto&... words) const { Refuse(ErrorCode::kUnsupported, words...); }
  // Reports a node of another type.
  bool Expect(std::string_view type) const;

 private:
  friend class Graph;

  Object(Graph& graph, uint32_t index, std::string_view type, const rapidjson::Value& data)
      : graph_(&graph), index_(index), type_(type), data_(&data) {}

  const rapidjson::Value& Field(std::string_view key) const;
  Object Cited(const rapidjson::Value& index, std::string_view key) const;
  std::vector<Object> Elements(std::string_view type) const;
  std::string_view TextOf(const rapidjson::Value& value, std::string_view key) const;
  void Report(ErrorCode code, std::string_view message) const;

  Graph* graph_;
  uint32_t index_;
  std::string_view type_;
  const rapidjson::Value* data_;
};

class Graph {
 public:
  explicit Graph(std::string_view text);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  Object Root();
  const std::optional<Violation>& mistake() const { return mistake_; }

 private:
  friend class Object;

  Object At(uint32_t index);
  Object Nothing();
  void Fail(std::string_view message, ErrorCode code = ErrorCode::kMalformed);
  // A graph may stand for a far larger tree, so each step of a walk is counted.
  void Spend(size_t steps);

  std::unique_ptr<rapidjson::Document> document_;
  const rapidjson::Value* nodes_ = nullptr;
  std::optional<Violation> mistake_;
  size_t spent_ = 0;
};

}  // namespace kiln::json
