#include "core/formats/script/builders.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/formats/python.h"
#include "core/formats/script/coercions.h"
#include "core/ir/builder.h"

namespace kiln::script {
namespace {

// Python's float(): of a number, or of "inf", "-inf" or "nan".
Meaning ToFloat(Context& context, const Operand& operand) {
  if (const auto* text = operand.As<std::string_view>()) {
    double number = 0;
    if (absl::SimpleAtod(*text, &number)) return number;
    return context.Fail(*operand.at, "'", *text, "' is not a number");
  }
  if (!operand.IsBareNumber()) return context.FailExpecting("a literal", operand);
  return ValueOf(ToExpr(context, operand, Type::kFloat64)).AsDouble();
}

// T.float32(x): a literal, or else a cast.
Meaning Construct(Context& context, Type type, const Operand& value) {
  if (value.Is<std::string_view>() && IsFloat(type)) {
    return ToExpr(context, {ToFloat(context, value), value.at}, type);
  }
  if (value.Is<WideInt>() && !IsFloat(type) && !python::Fits(*value.As<WideInt>(), type)) {
    return context.Fail(*value.at, "the integer does not fit ", Name(type));
  }
  return ToExpr(context, value, type);
}

Meaning BuildFloat(Context& context, const Arguments& arguments) {
  return ToFloat(context, arguments.Bind({"x"}, 1)[0]);
}

Meaning BuildConstant(Context& context, const Arguments& arguments) {
  const auto [value, dtype] = arguments.Bind({"value", "dtype"}, 1);
  if (dtype.Is<None>()) return ToExpr(context, value);
  return Construct(context, ToType(context, dtype), value);
}

Meaning BuildCast(Context& context, const Arguments& arguments) {
  const auto [dtype, value] = arguments.Bind({"dtype", "value"}, 2);
  return ToExpr(context, value, ToType(context, dtype));
}

Meaning BuildCastOfValue(Context& context, const Arguments& arguments) {
  const auto [value, dtype] = arguments.Bind({"value", "dtype"}, 2);
  return ToExpr(context, value, ToType(context, dtype));
}

Meaning BuildReinterpret(Context& context, const Arguments& arguments) {
  const auto [dtype, value] = arguments.Bind({"dtype", "value"}, 2);
  const Type type = ToType(context, dtype);
  const Expr operand = ToExpr(context, value);
  const absl::StatusOr<Type> result = ResultType(Op::kReinterpret, {{operand}}, type);
  if (!result.ok()) return context.Fail(arguments.call(), result.status().message());
  return Reinterpret(type, operand);
}

template <Value (*kExtreme)(Type)>
Meaning BuildExtreme(Context& context, const Arguments& arguments) {
  return MakeConstant(context.store, kExtreme(ToType(context, arguments.Bind({"dtype"}, 1)[0])));
}

Meaning BuildInfinity(Context& context, const Arguments& arguments) {
  const Type type = ToType(context, arguments.Bind({"dtype"}, 1)[0]);
  if (!IsFloat(type) || !Info(type).has_infinity) {
    return context.Fail(arguments.call(), Name(type), " has no infinity");
  }
  return MakeConstant(context.store, Value::FromDouble(type, INFINITY));
}

// T.Let(body, where={symbol: value}). Expressions are pure, so the value is substituted.
Meaning BuildLet(Context& context, const Arguments& arguments) {
  const auto [body, where] = arguments.Bind({"expr", "where"}, 2);
  const List* dict = where.As<List>();
  const Var var =
      dict != nullptr && dict->is_dict && dict->size == 2 ? dict->items()[0].NodeOf<Var>() : Node();
  if (!var) return context.FailExpecting("a dict from one symbol to its value", where);
  const Expr expr = ToExpr(context, body);
  context.Spend(arguments.call(), expr.tree_size());
  return Substitute(expr, var, ToExpr(context, dict->items()[1], var.type()));
}

// One variable serves all the functions that name it, each of which binds it for itself.
Meaning BuildTypeVar(Context& context, const Arguments& arguments) {
  const std::string_view name = ToString(context, arguments.Bind({"name", "bound"}, 1)[0]);
  return MakeVar(context.store, name, Type::kInt64);
}

// Says nothing that Kiln needs: the request names the target.
Meaning BuildNothing(Context& /*context*/, const Arguments& /*arguments*/) { return None(); }

using enum Namespace;

constexpr Builder kValueBuilders[] = {
    {kPython, "float", BuildFloat},
    {kPython, "TypeVar", BuildTypeVar},
    {kTyping, "TypeVar", BuildTypeVar},
    {kT, "const", BuildConstant},
    {kT, "Cast", BuildCast},
    {kT, "IntImm", BuildCast},
    {kT, "FloatImm", BuildCast},
    {kT, "cast", BuildCastOfValue},
    {kT, "reinterpret", BuildReinterpret},
    {kT, "min_value", BuildExtreme<Value::Lowest>},
    {kT, "max_value", BuildExtreme<Value::Highest>},
    {kT, "infinity", BuildInfinity},
    {kT, "Let", BuildLet},
    {kT, "target", BuildNothing},
    {kI, "module_attrs", BuildNothing},
};

struct Member {
  Namespace space;
  // Separated by spaces.
  std::string_view names;
  Meaning meaning;
};

constexpr Member kMembers[] = {
    {kPackages, "tvm", kTvm},
    {kPackages, "typing", kTyping},
    {kPackages, "__future__", Unsupported{"this import"}},
    {kTvm, "script", kScript},
    {kScript, "tir tirx", kT},
    {kScript, "ir", kI},
    {kScript, "relax", kR},
    {kScript, "ir_module", ModuleDecorator{}},
    {kPython, "T", kT},
    {kPython, "I", kI},
    {kPython, "R", kR},
    {kI, "ir_module", ModuleDecorator{}},
    {kT, "prim_func", FunctionDecorator{}},
    {kT, "axis", kAxis},
    {kT, "handle", HandleType{}},
    {kT, "let", LetType{}},

    {kR, "function", Unsupported{"R.function, or any graph function of Relax"}},
    {kT, "macro inline", Unsupported{"macros"}},
    {kT, "function ir_module Tensor dynamic", Unsupported{"the fork's dialect"}},
    {kT, "ramp Ramp broadcast Broadcast Shuffle", Unsupported{"vector types"}},
    {kBuffer, "vload vstore", Unsupported{"vector types"}},
    {kT, "decl_buffer allocate address_of tvm_access_ptr", Unsupported{"views and pointers"}},
    {kBuffer, "data view permute local ptr_to access_ptr", Unsupported{"views and pointers"}},
    {kT, "call_extern call_pure_extern call_packed call_intrin call_llvm_pure_intrin",
     Unsupported{"calls to external functions"}},
    {kT, "device_entry launch_thread env_thread cta_id warp_id thread_id lane_id cuda ptx",
     Unsupported{"native GPU kernels"}},
    {kT, "tile cta warp wg", Unsupported{"tile primitives"}},
    {kPython, "Tx Axis", Unsupported{"tile primitives"}},
};

using MemberMap = absl::flat_hash_map<std::pair<Namespace, std::string_view>, Meaning>;

// Where two have one name, the earlier stands, so a builder overrides an operator.
MemberMap AllMembers() {
  MemberMap all;
  for (const std::span<const Builder> builders : {{kValueBuilders}, StatementBuilders()}) {
    for (const Builder& builder : builders) {
      all.try_emplace({builder.space, builder.name}, &builder);
    }
  }
  for (const Member& member : kMembers) {
    for (const std::string_view name : absl::StrSplit(member.names, ' ')) {
      all.try_emplace({member.space, name}, member.meaning);
    }
  }
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    all.try_emplace({kT, info.name}, info.type);
  }
  for (const auto& [name, spelling] : Spellings()) all.try_emplace({kT, name}, &spelling);
  return all;
}

}  // namespace

void Arguments::Bind(std::span<const std::string_view> parameters, size_t required,
                     std::span<Operand> bound) const {
  if (positional_ > parameters.size()) {
    context_.Fail(*operands_[parameters.size()].at, "too many arguments for ", name());
  }
  std::ranges::copy(operands_.first(std::min(positional_, bound.size())), bound.begin());
  for (const Operand& operand : operands_.subspan(positional_)) {
    const size_t i = std::ranges::find(parameters, operand.at->text) - parameters.begin();
    if (i == parameters.size()) {
      context_.Fail(*operand.at, name(), " has no argument named '", operand.at->text, "'");
    } else if (std::exchange(bound[i], operand).at != nullptr) {
      context_.Fail(*operand.at, "the argument '", parameters[i], "' is given twice");
    }
  }
  for (size_t i = 0; i < bound.size(); ++i) {
    if (bound[i].at != nullptr) continue;
    bound[i].at = &call_;
    if (i < required) context_.Fail(call_, name(), " needs the argument '", parameters[i], "'");
  }
}

std::span<const Operand> Arguments::Variadic() const {
  if (positional_ < operands_.size()) {
    context_.Fail(*operands_[positional_].at, name(), " takes no arguments by name");
  }
  return operands_.first(positional_);
}

const Meaning* FindMember(Namespace space, std::string_view name) {
  static const absl::NoDestructor<MemberMap> kAll(AllMembers());
  const auto found = kAll->find(std::pair(space, name));
  return found == kAll->end() ? nullptr : &found->second;
}

Meaning Invoke(Context& context, const Operand& callee, const Arguments& arguments) {
  if (const Type* type = callee.As<Type>()) {
    const Operand value = arguments.Bind({"expr", "is_size_var"}, 0)[0];
    return value.Is<None>() ? NewSymbol{*type} : Construct(context, *type, value);
  }
  if (const auto* builder = callee.As<const Builder*>()) {
    const Syntax& call = arguments.call();
    if ((*builder)->place == Builder::kInBlock && context.block == nullptr) {
      return context.Fail(call, (*builder)->space == kAxis ? "T.axis." : "T.", (*builder)->name,
                          " must be directly inside a block");
    }
    if ((*builder)->place == Builder::kInFunction && context.function == nullptr) {
      return context.Fail(call, arguments.name(), " must be inside a function");
    }
    return (*builder)->build(context, arguments);
  }
  if (callee.Is<FunctionDecorator>()) {
    const Operand is_private =
        arguments.Bind({"func", "private", "check_well_formed", "s_tir"}, 0)[1];
    return FunctionDecorator{!is_private.Is<None>() && ToBool(context, is_private)};
  }
  if (callee.Is<HandleType>() || callee.Is<ModuleDecorator>()) return callee.meaning;
  return context.Fail(*callee.at, Describe(callee), " cannot be called");
}

}  // namespace kiln::script
