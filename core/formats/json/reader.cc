#include "core/formats/json/reader.h"

#include <string>
#include <vector>

#include "core/formats/json/expressions.h"
#include "core/formats/json/graph.h"
#include "core/formats/spellings.h"
#include "core/ir/builder.h"

namespace kiln::json {
namespace {

// Fields are read in the order of their initialisers, which is that of their scopes.
class FunctionReader : ExpressionReader {
 public:
  explicit FunctionReader(Store& store) : ExpressionReader(store), store_(store) {}

  // A function outside a module has no name but its global_symbol.
  Function Read(Object function, std::string_view name) {
    if (function.type() != "tirx.PrimFunc") RefuseNode(function, "a PrimFunc or an IRModule");
    Nodes parameters;
    for (const Object parameter : function["params"].Items()) {
      parameters.push_back(Lookup(parameter));
    }
    const Object attributes = function["attrs"];
    const Nodes annotations =
        attributes.IsNone() ? Nodes() : ReadAnnotations(attributes["__dict__"]);
    const String symbol = FindAnnotation(annotations, "global_symbol").As<String>();
    if (name.empty()) name = symbol ? symbol.value() : "main";
    return Function::Make(store_, {.name = name,
                                   .is_private = !symbol,
                                   .symbols = FindSymbols(parameters),
                                   .parameters = parameters,
                                   .annotations = annotations,
                                   .body = ReadBody(function["body"])});
  }

 private:
  Stmt ReadBody(Object body) {
    const Scope scope(*this, body);
    if (body.type() != "tirx.SeqStmt") return MakeSeq(store_, {ReadStatement(body)});
    Nodes statements;
    for (const Object item : body["seq"].Items()) statements.push_back(ReadStatement(item));
    return MakeSeq(store_, statements);
  }

  Stmt ReadOptionalBody(Object body) { return body.IsNone() ? Stmt() : ReadBody(body); }

  Stmt ReadStatement(Object object) {
    using Method = Stmt (FunctionReader::*)(Object);
    static constexpr std::pair<std::string_view, Method> kReaders[] = {
        {"tirx.For", &FunctionReader::ReadLoop},
        {"tirx.BufferStore", &FunctionReader::ReadStore},
        {"s_tir.SBlockRealize", &FunctionReader::ReadBlock},
        {"tirx.SeqStmt", &FunctionReader::ReadBody},
        {"tirx.Bind", &FunctionReader::ReadBind},
        {"tirx.AllocBuffer", &FunctionReader::ReadAllocation},
        {"tirx.IfThenElse", &FunctionReader::ReadIf},
        {"tirx.While", &FunctionReader::ReadWhile},
        {"tirx.AttrStmt", &FunctionReader::ReadAttribute},
        {"tirx.AssertStmt", &FunctionReader::ReadAssert},
        {"tirx.Evaluate", &FunctionReader::ReadEvaluate},
    };
    for (const auto& [type, read] : kReaders) {
      if (type == object.type()) return (this->*read)(object);
    }
    RefuseNode(object, "a statement");
    return {};
  }

  Stmt ReadStore(Object store) {
    return Assign::Make(store_, {.buffer = LookupBuffer(store.Get("buffer", "ir.Var")),
                                 .indices = ReadExprs(store["indices"]),
                                 .value = ReadExpr(store["value"])});
  }

  Stmt ReadBind(Object bind) {
    return Let::Make(store_, {.value = ReadExpr(bind["value"]), .var = Bind(bind["var"])});
  }

  Stmt ReadAllocation(Object allocation) {
    return Allocate::Make(store_, {.buffer = Bind(allocation["buffer"])});
  }

  Stmt ReadIf(Object branch) {
    return If::Make(store_, {.condition = ReadExpr(branch["condition"]),
                             .then_body = ReadBody(branch["then_case"]),
                             .else_body = ReadOptionalBody(branch["else_case"])});
  }

  Stmt ReadWhile(Object loop) {
    return While::Make(store_,
                       {.condition = ReadExpr(loop["condition"]), .body = ReadBody(loop["body"])});
  }

  Stmt ReadAttribute(Object attribute) {
    const std::string_view key = attribute["attr_key"].AsText();
    if (LaunchesThreads(key)) {
      attribute.Fail("Kiln does not support native GPU kernels ('", key, "')");
    }
    const Node value = ReadDatum(attribute["value"]);
    const Stmt body = ReadBody(attribute["body"]);
    if (!value) return body;
    const Node annotation = Annotation::Make(store_, {.key = key, .value = value});
    return Annotated::Make(store_, {.annotations = {annotation}, .body = body});
  }

  Stmt ReadAssert(Object check) {
    std::string message;
    for (const Object part : check["message_parts"].Items()) message += part["value"].AsText();
    return Assert::Make(store_, {.condition = ReadExpr(check["condition"]), .message = message});
  }

  Stmt ReadEvaluate(Object evaluate) {
    return Evaluate::Make(store_, {.value = ReadExpr(evaluate["value"])});
  }

  Stmt ReadLoop(Object loop) {
    const Scope scope(*this, loop);
    // TVM numbers the kinds as LoopKind does.
    const int64_t kind = loop.Integer("kind");
    if (kind < 0 || kind > static_cast<int>(LoopKind::kThreadBound)) loop.Fail("'kind' is unknown");
    const Object step = loop["step"], thread = loop["thread_binding"];
    For::Fields fields = {.loop_kind = static_cast<LoopKind>(kind),
                          .begin = ReadExpr(loop["min"]),
                          .extent = ReadExpr(loop["extent"]),
                          .step = step.IsNone() ? Expr() : ReadExpr(step),
                          .thread = thread.IsNone() ? "" : thread["thread_tag"].AsText(),
                          .annotations = ReadAnnotations(loop["annotations"]),
                          .var = Bind(loop["loop_var"]),
                          .body = ReadBody(loop["body"])};
    // TVM lets a bound be narrower than the variable.
    for (Expr* bound : {&fields.begin, &fields.extent, &fields.step}) {
      if (*bound && IsInteger(bound->type())) *bound = Convert(fields.var.type(), *bound);
    }
    return For::Make(store_, fields);
  }

  Range ReadRange(Object range) {
    range.Expect("ir.Range");
    return Range::Make(store_,
                       {.begin = ReadExpr(range["min"]), .extent = ReadExpr(range["extent"])});
  }

  Nodes ReadRegions(Object array) {
    Nodes regions;
    for (const Object region : array.Items()) {
      Region::Fields fields = {.buffer = LookupBuffer(region.Get("source", "ir.Var"))};
      for (const Object range : region["region"].Items()) fields.ranges.push_back(ReadRange(range));
      regions.push_back(Region::Make(store_, fields));
    }
    return regions;
  }

  static AxisKind ReadAxisKind(Object axis) {
    // TVM's 1 is a thread's index, which no block has.
    const int64_t number = axis.Integer("iter_type");
    if (number < 0 || number == 1 || number > 4) axis.Fail("'iter_type' is not that of an axis");
    return static_cast<AxisKind>(number == 0 ? 0 : number - 1);
  }

  Nodes ReadAxes(Object realize, Object block) {
    const Nodes values = ReadExprs(realize["iter_values"]);
    const std::vector<Object> variables = block["iter_vars"].Items();
    if (values.size() != variables.size()) {
      realize.Fail("'iter_values' must have one value for each of the block's 'iter_vars'");
      return {};
    }
    Nodes axes;
    for (const Object axis : variables) {
      axes.push_back(BlockAxis::Make(store_, {.axis_kind = ReadAxisKind(axis),
                                              .domain = ReadRange(axis["dom"]),
                                              .value = values[axes.size()],
                                              .var = Bind(axis["var"])}));
    }
    return axes;
  }

  Stmt ReadBlock(Object realize) {
    const Scope scope(*this, realize);
    const Object block = realize.Get("block", "s_tir.SBlock");
    for (const Object match : block["match_buffers"].Items()) RefuseNode(match, "a match");
    Block::Fields fields = {.name = block["name_hint"].AsText(),
                            .predicate = ReadExpr(realize["predicate"]),
                            .axes = ReadAxes(realize, block),
                            .reads = ReadRegions(block["reads"]),
                            .writes = ReadRegions(block["writes"]),
                            .annotations = ReadAnnotations(block["annotations"])};
    for (const Object buffer : block["alloc_buffers"].Items()) {
      fields.allocations.push_back(Bind(buffer));
    }
    fields.init = ReadOptionalBody(block["init"]);
    fields.body = ReadBody(block["body"]);
    return Block::Make(store_, fields);
  }

  Store& store_;
};

}  // namespace

absl::StatusOr<Node> ReadModule(Store& store, std::string_view text) {
  Graph graph(text);
  const Object root = graph.Root();
  Nodes functions;
  if (root.type() == "ir.IRModule") {
    const std::vector<Object> entries = root["functions"].Entries();
    for (size_t i = 0; i < entries.size() && graph.status().ok(); i += 2) {
      const std::string_view name = entries[i]["name_hint"].AsText();
      functions.push_back(FunctionReader(store).Read(entries[i + 1], name));
    }
  } else {
    functions.push_back(FunctionReader(store).Read(root, ""));
  }
  if (!graph.status().ok()) return graph.status();
  return Node(Module::Make(store, {.functions = std::move(functions)}));
}

}  // namespace kiln::json
