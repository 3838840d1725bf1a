#include "core/formats/normal_form.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/formats/python.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

Node WithoutWidth(Node position) {
  if (!position.Is<Constant>()) return position;
  return Convert(python::LiteralType(ValueOf(position).AsInt()), position);
}

Expr WithPlainNan(Expr expr) {
  const bool is_nan =
      expr.Is<Constant>() && IsFloat(expr.type()) && std::isnan(ValueOf(expr).AsDouble());
  return is_nan ? Like(expr, NAN) : expr;
}

bool IsEmpty(Stmt statement) { return statement.Is<Seq>() && statement.children().empty(); }

std::string_view KeyOf(Node annotation) { return Annotation(annotation).key(); }

// Of two with one key, the later is kept, as in a Python dict.
Nodes Sorted(Nodes annotations) {
  std::ranges::reverse(annotations);
  std::ranges::stable_sort(annotations, {}, KeyOf);
  annotations.erase(std::ranges::unique(annotations, {}, KeyOf).begin(), annotations.end());
  return annotations;
}

Node NormalCall(Call call) {
  if (call.op() == Op::kCast) return WithPlainNan(Convert(call.type(), call.args()[0]));
  return call.op() == Op::kReinterpret ? Reinterpret(call.type(), call.args()[0]) : call;
}

Node NormalBuffer(Buffer buffer) {
  Buffer::Fields fields = Buffer(MapChildren(buffer, WithoutWidth)).fields();
  if (ConstantInt(fields.offset) == 0) fields.offset = {};
  if (fields.scope.empty()) fields.scope = "global";
  return buffer.With(fields);
}

// A script says `begin:begin + extent`, in which the two have met in one type.
Node NormalRange(Range range) {
  const Type type =
      Promote(WithoutWidth(range.begin()).type(), WithoutWidth(range.extent()).type());
  return MapChildren(range, [&](Expr bound) {
    return bound.Is<Constant>() ? WithoutWidth(bound) : Convert(type, bound);
  });
}

// A dict is a tuple of annotations, and a script has no other way to write one as a value.
Node AsValue(Node datum) {
  return datum.Is<Annotation>() ? Tuple::Make(datum.store(), {.items = {datum}}) : datum;
}

Node NormalAnnotation(Annotation annotation) {
  std::string_view rest = annotation.key();
  const std::string_view prefix = absl::ConsumePrefix(&rest, "tir.") ? "tirx." : "";
  return annotation.With({.key = absl::StrCat(prefix, rest), .value = AsValue(annotation.value())});
}

Node NormalTuple(Tuple tuple) {
  if (!std::ranges::all_of(tuple.items(), &Node::Is<Annotation>)) {
    return MapChildren(tuple, AsValue);
  }
  return tuple.With({.items = Sorted(tuple.fields().items)});
}

Node NormalAssign(Assign assign) {
  Assign::Fields fields = assign.fields();
  for (Expr& index : fields.indices) index = WithoutWidth(index);
  return assign.With(fields);
}

Node NormalLoop(For loop) {
  For::Fields fields = loop.fields();
  if (ConstantInt(fields.step) == 1) fields.step = {};
  if (fields.loop_kind != LoopKind::kThreadBound) fields.thread = {};
  fields.annotations = Sorted(std::move(fields.annotations));
  return loop.With(fields);
}

Node NormalIf(If branch) {
  if (!IsEmpty(branch.else_body())) return branch;
  return branch.With({.condition = branch.condition(), .then_body = branch.then_body()});
}

Node NormalBlock(Block block) {
  Block::Fields fields = block.fields();
  if (ConstantInt(fields.predicate) == 1) fields.predicate = {};
  fields.annotations = Sorted(std::move(fields.annotations));
  if (fields.predicate || fields.init || !fields.axes.empty() || !fields.reads.empty() ||
      !fields.writes.empty() || !fields.annotations.empty()) {
    return block.With(fields);
  }
  Nodes statements;
  for (const Buffer buffer : fields.allocations) statements.push_back(MakeAllocate(buffer));
  statements.push_back(fields.body);
  return MakeSeq(block.store(), statements);
}

Node NormalAnnotated(Annotated outer) {
  const Nodes own = Sorted(outer.fields().annotations);
  if (own.empty()) return outer.body();
  if (const Annotated inner = outer.body().As<Annotated>()) {
    Nodes both = inner.fields().annotations;
    both.insert(both.end(), own.begin(), own.end());
    both = Sorted(std::move(both));
    if (both.size() == own.size() + inner.annotations().size()) {
      return outer.With({.annotations = both, .body = inner.body()});
    }
  }
  return outer.With({.annotations = own, .body = outer.body()});
}

Node NormalFunction(Function function) {
  Function::Fields fields = function.fields();
  // TVM keeps as attributes what a script says in its `def` line and decorator.
  std::erase_if(fields.annotations, [](Annotation annotation) {
    return annotation.key() == "global_symbol" || annotation.key() == "s_tir";
  });
  fields.annotations = Sorted(std::move(fields.annotations));
  return function.With(fields);
}

Node NormalNode(Node node) {
  switch (node.kind()) {
    case Kind::kConstant:
      return WithPlainNan(node);
    case Kind::kCall:
      return NormalCall(node);
    case Kind::kBuffer:
      return NormalBuffer(node);
    case Kind::kLoad:
    case Kind::kBlockAxis:
      return MapChildren(node, WithoutWidth);
    case Kind::kRange:
      return NormalRange(node);
    case Kind::kAnnotation:
      return NormalAnnotation(node);
    case Kind::kTuple:
      return NormalTuple(node);
    case Kind::kSeq:
      return MakeSeq(node.store(), node.children());
    case Kind::kAssign:
      return NormalAssign(node);
    case Kind::kFor:
      return NormalLoop(node);
    case Kind::kIf:
      return NormalIf(node);
    case Kind::kBlock:
      return NormalBlock(node);
    case Kind::kAnnotated:
      return NormalAnnotated(node);
    case Kind::kEvaluate:
      return Evaluate(node).value().Is<Constant>() ? MakeSeq(node.store(), {}) : node;
    case Kind::kFunction:
      return NormalFunction(node);
    case Kind::kVar:
    case Kind::kString:
    case Kind::kRegion:
    case Kind::kLet:
    case Kind::kAllocate:
    case Kind::kWhile:
    case Kind::kAddress:
    case Kind::kStorage:
    case Kind::kInvoke:
    case Kind::kView:
    case Kind::kMatch:
    case Kind::kJump:
    case Kind::kReturn:
    case Kind::kAssert:
    case Kind::kModule:
      return node;
  }
}

}  // namespace

Module ToNormalForm(Module module) { return Rewrite(module, NormalNode); }

}  // namespace kiln
