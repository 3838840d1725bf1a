#include "core/formats/json/function.h"

#include <string>
#include <vector>

#include "core/formats/common/launch_draft.h"
#include "core/formats/common/spellings.h"
#include "core/formats/common/terms.h"
#include "core/formats/graph/sizes.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::json {
namespace {

// Empty unless `value` calls an operator.
std::string_view OperatorNameOf(Object value) {
  if (value.kind() != "Call" || value["op"].kind() != "Op") return "";
  return Unqualified(value["op"].AsText());
}

// Fields are read in the order of their initialisers, which is that of their scopes.
class FunctionReader : ExpressionReader {
 public:
  explicit FunctionReader(ModuleContext& module) : ExpressionReader(module), store_(module.store) {}

  Function Read(Object function, std::optional<std::string_view> name) {
    if (function.kind() != "PrimFunc")
      RefuseNode(function, "a PrimFunc, a graph function or an IRModule");
    const Nodes parameters = ReadParameters(function);
    const Object attributes = function["attrs"];
    const Nodes annotations =
        attributes.IsNone() ? Nodes() : ReadAnnotations(attributes["__dict__"]);
    const String symbol = FindAnnotation(annotations, "global_symbol").As<String>();
    if (const Type type = ReadType(function["ret_type"]); type != Type::kVoid) result_ = type;
    return Function::Make(store_, {.name = name.value_or(symbol ? symbol.value() : "main"),
                                   .is_private = name && !symbol,
                                   .symbols = FindSymbols(parameters),
                                   .parameters = parameters,
                                   .annotations = annotations,
                                   .body = ReadBody(function["body"]),
                                   .type = result_.value_or(Type::kVoid)});
  }

 private:
  Stmt ReadBody(Object body) {
    const Scope scope(*this, body);
    if (body.kind() != "SeqStmt") return MakeSeq(store_, {ReadStatement(body)});
    Nodes statements;
    for (const Object item : body["seq"].Items()) statements.push_back(ReadStatement(item));
    return MakeSeq(store_, statements);
  }

  Stmt ReadOptionalBody(Object body) { return body.IsNone() ? Stmt() : ReadBody(body); }

  Stmt ReadStatement(Object object) {
    using Method = Stmt (FunctionReader::*)(Object);
    static constexpr std::pair<std::string_view, Method> kReaders[] = {
        {"For", &FunctionReader::ReadLoop},
        {"BufferStore", &FunctionReader::ReadStore},
        {"SBlockRealize", &FunctionReader::ReadBlock},
        {"SeqStmt", &FunctionReader::ReadBody},
        {"Bind", &FunctionReader::ReadBind},
        {"AllocBuffer", &FunctionReader::ReadAllocation},
        {"DeclBuffer", &FunctionReader::ReadView},
        {"IfThenElse", &FunctionReader::ReadIf},
        {"While", &FunctionReader::ReadWhile},
        {"AttrStmt", &FunctionReader::ReadAttribute},
        {"AssertStmt", &FunctionReader::ReadAssert},
        {"Evaluate", &FunctionReader::ReadEvaluate},
        {"ScopeIdDefStmt", &FunctionReader::ReadIds},
        {"TilePrimitiveCall", &FunctionReader::ReadTiles},
        {"Return", &FunctionReader::ReadReturn},
    };
    for (const auto& [kind, read] : kReaders) {
      if (kind == object.kind()) return (this->*read)(object);
    }
    if (object.kind() == "Break") return MakeJump(store_, JumpKind::kBreak);
    if (object.kind() == "Continue") return MakeJump(store_, JumpKind::kContinue);
    RefuseNode(object, "a statement");
    return {};
  }

  // TVM 0.25 has the body of a compose_op for its operands.
  Stmt ReadTiles(Object call) {
    if (!call.Get("op", "ir.Op").AsText().ends_with(".compose_op")) return ReadTileCall(call);
    Nodes statements;
    for (const Object item : call["args"].Items()) statements.push_back(ReadBody(item));
    return Compose::Make(store_, {.hints = ReadHints(call), .body = MakeSeq(store_, statements)});
  }

  Stmt ReadStore(Object store) {
    const bool has_mask = store.Has("predicate") && !store["predicate"].IsNone();
    return Assign::Make(store_, {.buffer = BufferOf(store),
                                 .indices = ReadExprs(store["indices"]),
                                 .value = ReadExpr(store["value"]),
                                 .mask = has_mask ? ReadExpr(store["predicate"]) : Expr()});
  }

  Stmt ReadBind(Object bind) {
    const Object var = bind["var"], value = bind["value"];
    if (FindOperator(OperatorNameOf(value)) == Op::kAllocWorkspace)
      return ReadWorkspace(var, value);
    return Let::Make(store_, {.value = ReadAs(TypeOf(var), value), .var = Bind(var)});
  }

  Stmt ReadWorkspace(Object var, Object call) {
    const std::vector<Object> args = call["args"].Items();
    if (const absl::Status counted = CheckCount(Op::kAllocWorkspace, args.size()); !counted.ok()) {
      call.Fail(counted.message());
      return {};
    }
    const Buffer bytes =
        MakeBuffer(store_, var["name"].AsText(), Type::kUInt8, {ReadSize(args[2])});
    const Expr pointer = Reinterpret(TypeOf(var), MakeStorage(bytes));
    return MakeSeq(store_,
                   {MakeAllocate(bytes), Let::Make(store_, {.value = pointer, .var = Bind(var)})});
  }

  Stmt ReadAllocation(Object allocation) {
    return Allocate::Make(store_, {.buffer = BindStorage(allocation["buffer"])});
  }

  Stmt ReadView(Object view) {
    const Object buffer = view["buffer"];
    return View::Make(store_, {.pointer = ReadExpr((view.Has("data") ? view : buffer)["data"]),
                               .buffer = Bind(buffer)});
  }

  Stmt ReadMatch(Object match) {
    return Match::Make(store_, {.source = ReadRegion(match["source"]),
                                .symbols = BindSymbols(match["buffer"]),
                                .buffer = BindStorage(match["buffer"])});
  }

  Stmt ReadReturn(Object exit) { return ReturnOf(exit["value"]); }

  Stmt ReturnOf(Object value) {
    // TVM has no bare `return`, and `return 0` stands for it.
    const Expr expr = ReadExpr(value);
    const bool is_nothing = expr.type() == Type::kInt32 && ConstantInt(expr) == 0;
    if (!result_) result_ = is_nothing ? Type::kVoid : expr.type();
    if (result_ != Type::kVoid) return Return::Make(store_, {.value = ReadAs(*result_, value)});
    return Return::Make(store_, {.value = is_nothing ? Expr() : expr});
  }

  Expr ReadCondition(Object condition) { return AsCondition(ReadExpr(condition)); }

  Stmt ReadIf(Object branch) {
    return If::Make(store_, {.condition = ReadCondition(branch["condition"]),
                             .then_body = ReadBody(branch["then_case"]),
                             .else_body = ReadOptionalBody(branch["else_case"])});
  }

  Stmt ReadWhile(Object loop) {
    return While::Make(
        store_, {.condition = ReadCondition(loop["condition"]), .body = ReadBody(loop["body"])});
  }

  Stmt ReadAttribute(Object attribute) {
    const std::string_view key = attribute["attr_key"].AsText();
    if (LaunchesThreads(key)) return ReadLaunch(attribute);
    if (key == kDeviceEntryKey) return ReadDeviceEntry(attribute);
    if (key == kSharedBytesKey && launch_ != nullptr) {
      launch_->ReserveShared(ReadSize(attribute["value"]));
      return ReadBody(attribute["body"]);
    }
    if (attribute["node"].kind() == "CommReducer") {
      const std::optional<Object> outer = std::exchange(reducer, attribute["node"]);
      const Stmt body = ReadBody(attribute["body"]);
      reducer = outer;
      return body;
    }
    const Node value = ReadDatum(attribute["value"]);
    const Stmt body = ReadBody(attribute["body"]);
    if (!value) return body;
    const Node annotation = Annotation::Make(store_, {.key = key, .value = value});
    return Annotated::Make(store_, {.annotations = {annotation}, .body = body});
  }

  Stmt ReadDeviceEntry(Object attribute) {
    LaunchDraft draft(store_);
    LaunchDraft* const outer = std::exchange(launch_, &draft);
    const Stmt body = ReadBody(attribute["body"]);
    launch_ = outer;
    const absl::StatusOr<Launch> launch = draft.Finish(body, 0);
    if (!launch.ok()) attribute.Fail(launch.status().message());
    return launch.ok() ? Stmt(*launch) : body;
  }

  Stmt ReadIds(Object statement) {
    const Object definition = statement["def"];
    const int64_t scope = definition.Integer("scope");
    if (launch_ == nullptr || scope < 0 || scope > static_cast<int>(IdScope::kLast)) {
      definition.Fail("expected a known scope, after a device entry");
      return {};
    }
    const std::vector<Object> names = definition["def_ids"].Items();
    const absl::StatusOr<Nodes> ids =
        launch_->Declare(static_cast<IdScope>(scope), ReadExprs(definition["extents"]));
    if (!ids.ok() || ids->size() != names.size()) {
      definition.Fail(ids.ok() ? "there must be one id for each extent" : ids.status().message());
      return {};
    }
    Nodes lets;
    for (const Object name : names) {
      const Expr id = (*ids)[lets.size()];
      const Type type = TypeOf(name);
      lets.push_back(Let::Make(
          store_, {.value = IsInteger(type) ? Convert(type, id) : id, .var = Bind(name)}));
    }
    return MakeSeq(store_, lets);
  }

  Stmt ReadLaunch(Object attribute) {
    const Scope scope(*this, attribute);
    const Object thread = attribute["node"];
    const Type type = TypeOf(thread["var"]);
    return For::Make(store_, {.loop_kind = LoopKind::kThreadBound,
                              .begin = MakeInt(store_, 0, IsInteger(type) ? type : kIndexType),
                              .extent = ReadAs(type, attribute["value"]),
                              .thread = thread["thread_tag"].AsText(),
                              .var = Bind(thread["var"]),
                              .body = ReadBody(attribute["body"])});
  }

  Stmt ReadAssert(Object check) {
    std::string message;
    for (const Object part : check["message_parts"].Items()) message += part["value"].AsText();
    return Assert::Make(store_,
                        {.condition = ReadCondition(check["condition"]), .message = message});
  }

  Stmt ReadEvaluate(Object evaluate) {
    const Object value = evaluate["value"];
    const std::string_view name = OperatorNameOf(value);
    if (name == "break_loop") return MakeJump(store_, JumpKind::kBreak);
    if (name == "continue_loop") return MakeJump(store_, JumpKind::kContinue);
    if (name == "ret") {
      if (const std::vector<Object> args = value["args"].Items(); args.size() == 1) {
        return ReturnOf(args[0]);
      }
    }
    const Node result = value.kind() == "Call" ? ReadCall(value) : ReadExpr(value);
    return result.Is<AnyStmt>() ? result : Evaluate::Make(store_, {.value = result});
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
      if (!*bound || !IsInteger(bound->type()) || !IsInteger(fields.var.type())) continue;
      *bound = Convert(fields.var.type(), *bound);
    }
    return For::Make(store_, fields);
  }

  Nodes ReadRegions(Object array) {
    Nodes regions;
    for (const Object region : array.Items()) regions.push_back(ReadRegion(region));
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
    const Object block = realize["block"];
    if (block.kind() != "SBlock") RefuseNode(block, "a block");
    Block::Fields fields = {.name = block["name_hint"].AsText(),
                            .predicate = ReadCondition(realize["predicate"]),
                            .axes = ReadAxes(realize, block)};
    for (const Object buffer : block["alloc_buffers"].Items()) {
      fields.allocations.push_back(BindStorage(buffer));
    }
    for (const Object match : block["match_buffers"].Items()) {
      fields.matches.push_back(ReadMatch(match));
    }
    fields.reads = ReadRegions(block["reads"]);
    fields.writes = ReadRegions(block["writes"]);
    fields.annotations = ReadAnnotations(block["annotations"]);
    fields.init = ReadOptionalBody(block["init"]);
    fields.body = ReadBody(block["body"]);
    return Block::Make(store_, fields);
  }

  Store& store_;
  // Null outside a device entry.
  LaunchDraft* launch_ = nullptr;
  // Where none is declared, the first `return` decides, as in a script.
  std::optional<Type> result_;
};

}  // namespace

Function ReadFunction(ModuleContext& module, Object function,
                      std::optional<std::string_view> name) {
  const Function read = FunctionReader(module).Read(function, name);
  return function.ok() ? WithArithmeticSizes(read) : read;
}

}  // namespace kiln::json
