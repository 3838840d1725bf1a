// The expressions, variables, buffers and annotations of one function in TVM's JSON.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/formats/json/graph.h"
#include "core/ir/nodes.h"

namespace kiln::json {

// After a mistake, which the graph keeps, each method gives a stand-in that is safe to build with.
class ExpressionReader {
 public:
  explicit ExpressionReader(Store& store) : store_(store) {}

  Expr ReadExpr(Object object);
  Nodes ReadExprs(Object array);
  // Takes an ffi.Map.
  Nodes ReadAnnotations(Object map);
  // Null for what an annotation cannot hold, and Kiln has no use for.
  Node ReadDatum(Object object);

  // What an ir.Var stands for here: a Var or a Buffer. One that is not bound is made on the spot,
  // and is a parameter, a symbol, or a mistake for the verifier to find.
  Node Lookup(Object var);
  Buffer LookupBuffer(Object var);
  // TVM may bind one ir.Var in many places; each gets a node of its own.
  Node Bind(Object var);

  // Bindings that are made while it lives end with it. It also bounds the depth of recursion.
  class Scope {
   public:
    Scope(ExpressionReader& reader, Object object);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ExpressionReader& reader_;
    const size_t outer_;
  };

 private:
  Expr ReadOperand(Object object);
  Expr ReadConstant(Object object);
  Expr ReadCall(Object call);
  Expr ReadLet(Object let);
  Expr ApplyNamed(Object object, std::string_view name, Nodes args);
  Node MakeName(Object var);
  void CheckLayout(Object layout);
  void Define(Object var, Node meaning);
  Expr StandIn();

  Store& store_;
  absl::flat_hash_map<uint32_t, Node> names_;
  // The index of each bound ir.Var, and what it stood for before.
  std::vector<std::pair<uint32_t, Node>> hidden_;
  // The expressions read since a binding last began or ended.
  absl::flat_hash_map<uint32_t, Expr> known_;
  uint32_t depth_ = 0;
};

// Reports a node that is not `what`, by the name of its feature if it is one that Kiln lacks.
void RefuseNode(Object object, std::string_view what);

}  // namespace kiln::json
