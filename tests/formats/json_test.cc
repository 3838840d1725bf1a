#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "tests/formats/helpers.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

// Writes TVM's JSON for `def f(i: T.int32)`.
class Json {
 public:
  int Add(std::string_view type, std::string_view data) {
    nodes_.push_back(absl::Substitute(R"({"type": "$0", "data": $1})", type, data));
    return static_cast<int>(nodes_.size()) - 1;
  }
  int Text(std::string_view text) { return Add("ffi.String", absl::StrCat("\"", text, "\"")); }
  int Binary(std::string_view type, int a, int b) {
    return Add(type, absl::Substitute(R"({"a": $0, "b": $1})", a, b));
  }
  int Evaluate(int value) {
    return Add("tirx.Evaluate", absl::Substitute(R"({"value": $0})", value));
  }
  int Bind(int var, int value) {
    return Add("tirx.Bind", absl::Substitute(R"({"var": $0, "value": $1})", var, value));
  }
  int Array(const std::vector<int>& items) {
    return Add("ffi.Array", "[" + absl::StrJoin(items, ",") + "]");
  }
  int Seq(const std::vector<int>& items) {
    return Add("tirx.SeqStmt", absl::Substitute(R"({"seq": $0})", Array(items)));
  }

  int Function(int body) {
    const int map = Add("ffi.Map", absl::Substitute("[$0, $1]", Text("global_symbol"), Text("f")));
    const int attrs = Add("ir.DictAttrs", absl::Substitute(R"({"__dict__": $0})", map));
    return Add("tirx.PrimFunc", absl::Substitute(R"({"params": $0, "attrs": $1, "body": $2})",
                                                 Array({i}), attrs, body));
  }
  std::string Save(int root) const {
    return absl::Substitute(R"({"root_index": $0, "nodes": [$1]})", root,
                            absl::StrJoin(nodes_, ","));
  }
  std::string SaveBody(int body) { return Save(Function(body)); }

 private:
  std::vector<std::string> nodes_;

 public:
  const int int32 = Add("ir.PrimType", R"({"dtype": "int32"})");
  const int i = Add("ir.Var", absl::Substitute(R"({"name": $0, "ty": $1})", Text("i"), int32));
};

std::string Script(std::string_view body) {
  return absl::StrCat("@T.prim_func\ndef f(i: T.int32):\n ", body);
}

TEST(Json, HasTheDigestOfItsScript) {
  EXPECT_EQ(DigestOf(Sampler("json")), DigestOf(Sampler("txt")));
  EXPECT_EQ(DigestOf("\uFEFF\r\n" + Sampler("json")), DigestOf(Sampler("txt")));
}

TEST(Json, AModuleNamesItsFunctions) {
  Json json;
  const int function = json.Function(json.Evaluate(json.i));
  const int name =
      json.Add("ir.GlobalVar", absl::Substitute(R"({"name_hint": $0})", json.Text("g")));
  const int map = json.Add("ffi.Map", absl::Substitute("[$0, $1]", name, function));
  const int module = json.Add("ir.IRModule", absl::Substitute(R"({"functions": $0})", map));
  EXPECT_EQ(DigestOf(json.Save(module)), DigestOf("@T.prim_func\ndef g(i: T.int32): i"));
}

TEST(Json, EachBindingOfOneVariableIsItsOwn) {
  Json json;
  const int square = json.Binary("prim.Mul", json.i, json.i);
  const int inner = json.Seq({json.Bind(json.i, square), json.Evaluate(square)});
  EXPECT_EQ(DigestOf(json.SaveBody(json.Seq({inner, inner, json.Evaluate(square)}))),
            DigestOf(Script("a: T.let = i * i; a * a; b: T.let = i * i; b * b; i * i")));
}

TEST(Json, AFlatSumIsOrdinary) {
  Json json;
  int sum = json.i;
  for (int term = 0; term < 20'000; ++term) sum = json.Binary("prim.Add", sum, json.i);
  EXPECT_EQ(DigestOf(json.SaveBody(json.Evaluate(sum))),
            DigestOf(Script("i" + Repeat(" + i", 20'000))));
}

TEST(Json, InputPastTheLimitsIsRefused) {
  Json json;
  int deep = json.i, wide = json.i;
  for (int level = 0; level < 20'000; ++level) deep = json.Binary("prim.Add", json.i, deep);
  for (int level = 0; level < 60; ++level) wide = json.Binary("prim.Add", wide, wide);
  EXPECT_THAT(RefusalOf(json.SaveBody(json.Evaluate(deep))), HasSubstr("1000 nested brackets"));
  EXPECT_THAT(RefusalOf(json.SaveBody(json.Evaluate(wide))), HasSubstr("10000000 nodes"));
  EXPECT_THAT(RefusalOf("{\"nodes\": " + Repeat("[", 1'000'000)), HasSubstr("bad JSON"));
}

TEST(Json, AMistakeNamesItsNodeAndKey) {
  const auto refusal = [](std::string_view type, std::string_view data) {
    Json json;
    return RefusalOf(json.SaveBody(json.Evaluate(json.Add(type, data))));
  };
  EXPECT_EQ(refusal("prim.Add", R"({"a": 2})"), "0:0: JSON node 3 (prim.Add): 'b' is missing");
  for (const std::string_view index : {"3", "99", "-1", "1.5", "\"2\""}) {
    EXPECT_EQ(refusal("prim.Add", absl::Substitute(R"({"a": $0, "b": 2})", index)),
              "0:0: JSON node 3 (prim.Add): 'a' must hold the index of an earlier node");
  }
  EXPECT_THAT(refusal("prim.Add", R"({"a": 1, "b": 2})"),
              HasSubstr("node 1 (ffi.String): expected an expression"));
  EXPECT_THAT(refusal("prim.And", R"({"a": 2, "b": 2})"), HasSubstr("takes bools, not int32"));
  EXPECT_THAT(refusal("prim.Ramp", "{}"), HasSubstr("does not support vector types"));
  EXPECT_EQ(refusal("ir.Var", R"({"name": 1, "ty": 0})"),
            "0:0: in function 'f': 'i' is used outside its scope");
  EXPECT_THAT(RefusalOf("{}"), HasSubstr("not from tvm.ir.save_json"));
}

}  // namespace
}  // namespace kiln
