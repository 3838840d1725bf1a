#include "core/formats/script/assignments.h"

#include <algorithm>

#include "core/formats/script/builders/builders.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/suite.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"

namespace kiln::script {
namespace {

bool IsStarred(const Syntax* syntax) { return syntax->form == Form::kStarred; }

// One value for each of a tuple of targets, of which one may be starred. After a mistake, Poison.
Operands Unpack(Context& context, const Syntax& targets, const Operand& packed) {
  Operands values = Iterate(context, packed);
  // As in TVM, the items of a T.meta_var are only named too.
  for (Operand& value : values) value.is_alias |= packed.is_alias;
  const size_t count = targets.children.size();
  const auto star = std::ranges::find_if(targets.children, IsStarred);
  if (star != targets.children.end() && values.size() + 1 >= count) {
    const auto first = values.begin() + (star - targets.children.begin());
    const auto last = first + (values.size() + 1 - count);
    const Operand rest = {context.MakeList(**star, {first, last}), *star};
    values.insert(values.erase(first, last), rest);
  }
  if (values.size() != count) {
    context.Fail(targets, kUnpackCount, "cannot unpack ", Counted(values.size(), "value"), " into ",
                 Counted(count, "name"));
  }
  if (context.failed()) values.assign(count, {Poison(), packed.at});
  context.Spend(targets, count);
  return values;
}

const Syntax& Unstarred(const Syntax* target) { return IsStarred(target) ? (*target)[0] : *target; }

// What assigning to a bare name stores to: a mutable local or, as in TVM, any buffer like one.
Load CellOf(const Context& context, const Syntax& target) {
  const Meaning* meaning = target.form == Form::kName ? context.scopes.Find(target.text) : nullptr;
  const Node* node = meaning != nullptr ? std::get_if<Node>(meaning) : nullptr;
  if (node == nullptr) return {};
  const Buffer buffer = node->Is<Load>() ? Load(*node).buffer() : node->As<Buffer>();
  return ElementIfLone(buffer).As<Load>();
}

// The bare name of a buffer of one element is that element, if the target can be stored to.
Operand Assigned(const Context& context, const Syntax& target, const Operand& value) {
  const bool stores = target.form == Form::kSubscript || CellOf(context, target);
  return stores && value.at != nullptr && value.at->form == Form::kName ? AsValue(value) : value;
}

// A number, a pointer or a vector, as opposed to what only the reader knows of.
bool IsValue(const Operand& operand) {
  return operand.IsBareNumber() || operand.NodeOf<AnyExpr>() || AsLoad(operand);
}

// A pointer is never mutable, so that it cannot outlive its buffer. `value` may be null.
void DeclareVariable(Context& context, const Syntax& name, Type type, Expr value, bool is_mutable) {
  Suite& suite = *context.place.suite;
  if (is_mutable && !type.is_pointer()) {
    const Load cell = suite.AllocateCell(name.text, type);
    if (value) EmitStore(context, {cell, &name}, {value, &name});
    context.scopes.Define(name, cell);
  } else if (value) {
    context.scopes.Define(name, suite.Bind(name.text, value));
  } else {
    context.scopes.Define(name, context.Fail(name, kBadAssignment, "'", name.text,
                                             "' is immutable, so it needs a value"));
  }
}

void DeclareAxis(Context& context, const Syntax& name, const NewAxis& axis) {
  const Suite* suite = context.place.suite;
  if (suite == nullptr || suite->block == nullptr) {
    context.scopes.Define(
        name, context.Fail(name, kMisplacedStatement, "an axis must be directly inside a block"));
    return;
  }
  BlockAxis::Fields fields = axis.unbound.fields();
  fields.var = MakeVar(context.store, name.text, axis.type);
  suite->block->axes.push_back(BlockAxis::Make(context.store, fields, suite->line));
  context.scopes.Define(name, fields.var);
}

void DefineBuffer(Context& context, const Syntax& name, Buffer buffer) {
  const Meaning* meaning = context.scopes.FindInInnermost(name.text);
  const Buffer earlier = meaning != nullptr ? Operand{*meaning}.NodeOf<Buffer>() : Node();
  if (earlier && earlier != buffer && earlier.name() == name.text && buffer.name() == name.text) {
    context.Fail(name, kRedefinition, "the buffer '", name.text,
                 "' is declared twice: first on line ", earlier.origin());
  }
  context.scopes.Define(name, buffer);
}

// In a native kernel, as in TVM, `row = A[i, 0:8]` names the region, and loads no vector.
bool NamesTile(const Context& context, const Operand& value) {
  return value.NodeOf<Region>() && context.dialect == Dialect::kCurrent &&
         context.place.suite->launch != nullptr;
}

void AssignName(Context& context, const Syntax& name, const Operand& value) {
  const bool is_variable = context.place.suite != nullptr && !value.is_alias && IsValue(value);
  if (const Load cell = is_variable || value.Is<Poison>() ? CellOf(context, name) : Load()) {
    EmitStore(context, {cell, &name}, value);
  } else if (is_variable && !NamesTile(context, value)) {
    const Expr expr = ToExpr(context, value);
    DeclareVariable(context, name, expr.type(), expr, context.dialect == Dialect::kCurrent);
    if (context.failed()) context.scopes.Define(name, Poison());
  } else if (ItemsOf(value).size() == 1 && ItemsOf(value)[0].Is<NewAxis>()) {
    DeclareAxis(context, name, *ItemsOf(value)[0].As<NewAxis>());
  } else if (value.Is<TileStatement>()) {
    context.scopes.Define(name, context.FailExpecting("a value", value, kBadTile));
  } else if (value.Is<BufferType>() && context.place.suite != nullptr && !value.is_alias) {
    context.scopes.Define(
        name, context.Fail(name, kBadAssignment,
                           "this is the type of a buffer: use T.alloc_buffer for storage"));
  } else {
    NameOnly(context, name, value);
  }
}

void AssignTo(Context& context, const Syntax& target, const Operand& value) {
  if (target.form == Form::kName)
    return AssignName(context, target, Assigned(context, target, value));
  if (target.form == Form::kSubscript && context.place.suite != nullptr) {
    return EmitStore(context, Elaborate(context, target), value);
  }
  if (target.form != Form::kTuple) return NameOnly(context, target, value);
  Operands values = Unpack(context, target, value);
  // As in Python, `a, b = b, a` reads both before it writes either.
  const auto may_store = [&](const Syntax* t) {
    return t->form != Form::kName || CellOf(context, *t);
  };
  if (context.place.suite != nullptr && std::ranges::any_of(target.children, may_store)) {
    for (size_t i = 0; i < values.size(); ++i) {
      Operand& item = values[i] = Assigned(context, target[i], values[i]);
      if (item.is_alias || !item.Is<Node>() || !IsValue(item)) continue;
      const Expr expr = ToExpr(context, item);
      if (expr.has_load()) item.meaning = context.place.suite->Bind("kept", expr);
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Attempt attempt(context, target[i], Attempt::kExpression);
    if (!context.stopped()) AssignTo(context, Unstarred(target.children[i]), values[i]);
  }
}

// The place is found once, even if finding it has an effect.
void AddAugmented(Context& context, const Syntax& statement) {
  Operand place = Elaborate(context, statement[0]);
  const bool is_store = statement[0].form == Form::kSubscript && context.place.suite != nullptr;
  if (const Load element = is_store ? AsLoad(place) : Load(); element && element.has_effect()) {
    place.meaning = MapChildren(element, [&](Node child) -> Node {
      return child.Is<AnyExpr>() && child.has_effect() ? context.place.suite->Bind("index", child)
                                                       : child;
    });
  }
  if (const Load cell = place.NodeOf<Buffer>() ? CellOf(context, statement[0]) : Load())
    place.meaning = cell;
  const Operand value = {ApplyInfix(context, statement, place, Elaborate(context, statement[1])),
                         &statement};
  if (is_store) return EmitStore(context, place, value);
  // What has failed keeps its old meaning.
  if (!context.failed()) AssignTo(context, statement[0], value);
}

// `x: T.int32`, `x: T.int32 = e`, `x: T.let = e` and `x: T.float32[4]`.
void AddDeclaration(Context& context, const Syntax& statement) {
  const Syntax& name = statement[0];
  if (name.form != Form::kName) {
    context.Fail(statement, kBadAssignment, "only a name can be annotated");
    return;
  }
  const Operand annotation = Elaborate(context, statement[1]);
  const bool has_value = statement.children[2] != nullptr;
  const Operand given =
      has_value ? ElaborateFor(context, name, statement[2]) : Operand{None(), &name};
  if (const BufferType* type = annotation.As<BufferType>(); type != nullptr && !has_value) {
    const Buffer buffer = NameBuffer(context, {type->unnamed}, name.text, name.location.line);
    context.place.suite->Emit<Allocate>({.buffer = buffer});
    return DefineBuffer(context, name, buffer);
  }
  // The annotation of a buffer, an axis or a constant only says what it is.
  if (given.Is<Poison>()) return NameOnly(context, name, given);
  const bool is_value = IsValue(annotation.Is<LetType>() ? AsValue(given) : given);
  if (has_value && !is_value && !annotation.Is<Type>()) return AssignName(context, name, given);
  if (given.Is<NewAxis>() || given.Is<NewSymbol>()) return AssignName(context, name, given);
  const LetType* let = annotation.As<LetType>();
  const Type type = let != nullptr ? let->type : ToType(context, annotation);
  Expr value;
  if (has_value)
    value = type == Type::kVoid ? ToExpr(context, given) : ToExpr(context, given, type);
  DeclareVariable(context, name, value ? value.type() : type, value,
                  let == nullptr && (!value || context.dialect != Dialect::kClassic));
  if (context.failed()) context.scopes.Define(name, Poison());
}

bool AreGiven(const Context& context, std::span<const Syntax* const> targets) {
  return std::ranges::all_of(targets, [&](const Syntax* target) {
    if (target->form == Form::kTuple) return AreGiven(context, target->children);
    const Meaning* meaning =
        target->form == Form::kName ? context.scopes.Find(target->text) : nullptr;
    return meaning != nullptr && std::holds_alternative<GivenConstant*>(*meaning);
  });
}

}  // namespace

void AddAssignment(Context& context, const Syntax& statement) {
  const bool is_outside = context.place.suite == nullptr;
  const std::span<const Syntax* const> targets =
      statement.children.first(statement.form == Form::kAssign ? statement.children.size() - 1 : 1);
  // The definition that a given constant replaces need not be one that Kiln can read.
  if (is_outside && context.scopes.Here().scope == 0 && AreGiven(context, targets)) return;
  if (statement.form == Form::kAugmented) return AddAugmented(context, statement);
  if (statement.form == Form::kAnnotated && !is_outside) return AddDeclaration(context, statement);
  if (statement.children.back() == nullptr) return;
  Operand value = ElaborateFor(context, statement[0], *statement.children.back());
  if (const NewSymbol* shared = targets.size() > 1 ? value.As<NewSymbol>() : nullptr) {
    value.meaning = context.MakeSymbol(statement[0].text, shared->type);
  }
  for (const Syntax* target : targets) AssignTo(context, *target, value);
}

Operand ElaborateFor(Context& context, const Syntax& target, const Syntax& value) {
  if (target.form == Form::kTuple && value.form == Form::kTuple &&
      target.children.size() == value.children.size() &&
      std::ranges::none_of(value.children, IsStarred)) {
    const Attempt attempt(context, value, Attempt::kExpression);
    Operands items;
    for (size_t i = 0; i < value.children.size() && !context.stopped(); ++i) {
      items.push_back(ElaborateFor(context, target[i], value[i]));
    }
    return {context.MakeList(value, items), &value};
  }
  if (target.form != Form::kName) return Elaborate(context, value);
  const Override assigned(context.place.assigned, &value);
  const Override assignee(context.place.assignee, target.text);
  return Elaborate(context, value);
}

void NameOnly(Context& context, const Syntax& target, const Operand& value) {
  if (target.form == Form::kTuple) {
    const Operands values = Unpack(context, target, value);
    for (size_t i = 0; i < values.size(); ++i)
      NameOnly(context, Unstarred(target.children[i]), values[i]);
  } else if (target.form != Form::kName) {
    context.Fail(target, kBadAssignment,
                 "only a name, or in a function an element of a buffer, can be assigned to");
  } else if (const NewSymbol* symbol = value.As<NewSymbol>()) {
    context.scopes.Define(target, context.MakeSymbol(target.text, symbol->type));
  } else if (const Buffer buffer = value.NodeOf<Buffer>()) {
    DefineBuffer(context, target, buffer);
  } else {
    context.scopes.Define(target, value.meaning);
  }
}

void EmitStore(Context& context, const Operand& place, const Operand& value) {
  const Load element =
      place.NodeOf<Region>() ? Load(ToExpr(context, place).As<Load>()) : AsLoad(place);
  if (!element) {
    context.FailExpecting("an element of a buffer to assign to", place, kBadAssignment);
    return;
  }
  context.place.suite->Emit<Assign>({.buffer = element.buffer(),
                                     .indices = element.fields().indices,
                                     .value = ToExpr(context, value, element.type())});
}

}  // namespace kiln::script
