// Python's own functions, on constants.
#include "core/formats/common/python.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/formats/script/builders/builders.h"
#include "core/formats/script/calls.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/constants.h"
#include "core/formats/script/literals.h"

namespace kiln::script {
namespace {

Operand OnlyArgument(const Arguments& arguments) { return arguments.Bind({"x"}, 1)[0]; }

Poison RefuseConversion(Context& context, const Operand& operand) {
  if (!operand.NodeOf<AnyExpr>()) return context.FailExpecting("a number", operand);
  return context.Fail(*operand.at, kNotConstant,
                      "Python's conversions take constants alone: use T.Cast(dtype, x)");
}

Meaning BuildFloat(Context& context, const Arguments& arguments) {
  return ToFloat(context, OnlyArgument(arguments));
}

Meaning BuildInt(Context& context, const Arguments& arguments) {
  const Operand x = Folded(context, OnlyArgument(arguments));
  if (x.Is<WideInt>()) return x.meaning;
  if (x.Is<std::string_view>()) {
    int64_t number = 0;
    if (absl::SimpleAtoi(ToString(context, x), &number)) return WideInt{number};
    return context.Fail(*x.at, kBadConstant, "'", ToString(context, x), "' is not an integer");
  }
  if (!x.IsBareNumber()) return RefuseConversion(context, x);
  if (std::abs(FloatOf(x)) < 0x1p100) return static_cast<WideInt>(FloatOf(x));
  return context.Fail(*x.at, kBadConstant, "the number is too large for an integer, or is NaN");
}

Meaning BuildBool(Context& context, const Arguments& arguments) {
  const Operand x = Folded(context, OnlyArgument(arguments));
  const std::optional<bool> truth = TruthOf(x);
  return truth ? Meaning(*truth) : RefuseConversion(context, x);
}

Meaning BuildString(Context& context, const Arguments& arguments) {
  return context.MakeText(arguments.call(), Spell(context, OnlyArgument(arguments)));
}

Meaning BuildLength(Context& context, const Arguments& arguments) {
  const Operand x = OnlyArgument(arguments);
  if (x.IsSequence()) return WideInt{x.As<List>()->size};
  if (const Buffer buffer = x.NodeOf<Buffer>()) {
    return context.Fail(*x.at, kTypeMismatch, "len() takes no buffer: use ", buffer.name(),
                        ".shape[0]");
  }
  if (!x.Is<std::string_view>()) return WideInt{std::ssize(Iterate(context, x))};
  const std::string_view text = ToString(context, x);
  return WideInt{std::ssize(text) - std::ranges::count_if(text, python::IsContinuationByte)};
}

Meaning BuildAbs(Context& context, const Arguments& arguments) {
  const Operand x = OnlyArgument(arguments);
  if (!x.IsBareNumber()) return ApplyOperator(context, arguments.call(), Op::kMagnitude, {&x, 1});
  const WideInt sign = std::signbit(FloatOf(x)) ? -1 : 1;
  return ComputeInPython(context, arguments.call(), Op::kMul, x, {sign, x.at});
}

// On a value that is no constant, these are T.add, T.min and T.max.
Meaning Combine(Context& context, const Syntax& at, Op op, const Operand& a, const Operand& b) {
  if (!a.IsBareNumber() || !b.IsBareNumber()) return ApplyOperator(context, at, op, {{a, b}});
  if (op == Op::kAdd) return ComputeInPython(context, at, op, a, b);
  const Meaning is_better = ComputeInPython(context, at, op == Op::kMin ? Op::kLt : Op::kGt, b, a);
  return (std::get<bool>(is_better) ? b : a).meaning;
}

Meaning Reduce(Context& context, const Syntax& at, Op op, std::span<const Operand> items) {
  if (items.empty()) {
    return op == Op::kAdd ? Meaning(WideInt{0})
                          : context.Fail(at, kBadConstant, "there is nothing to choose from");
  }
  Operand result = items[0];
  for (const Operand& item : items.subspan(1))
    result.meaning = Combine(context, at, op, result, item);
  return result.meaning;
}

template <Op kOp>
Meaning BuildChoice(Context& context, const Arguments& arguments) {
  const std::span<const Operand> given = arguments.Variadic();
  if (given.size() != 1) return Reduce(context, arguments.call(), kOp, given);
  return Reduce(context, arguments.call(), kOp, Iterate(context, given[0]));
}

Meaning BuildSum(Context& context, const Arguments& arguments) {
  const auto [iterable, start] = arguments.Bind({"iterable", "start"}, 1);
  Operands items = Iterate(context, iterable);
  if (!start.Is<None>()) items.insert(items.begin(), start);
  return Reduce(context, arguments.call(), Op::kAdd, items);
}

Meaning BuildTuple(Context& context, const Arguments& arguments) {
  const Operand iterable = arguments.Bind({"iterable"}, 0)[0];
  return context.MakeList(arguments.call(),
                          iterable.Is<None>() ? Operands() : Iterate(context, iterable));
}

Meaning BuildReversed(Context& context, const Arguments& arguments) {
  Operands items = Iterate(context, OnlyArgument(arguments));
  std::ranges::reverse(items);
  return context.MakeList(arguments.call(), items);
}

Meaning BuildEnumerate(Context& context, const Arguments& arguments) {
  Operands items = Iterate(context, OnlyArgument(arguments));
  WideInt position = 0;
  for (Operand& item : items) {
    item.meaning = context.MakeList(arguments.call(), {{{position++, item.at}, item}});
  }
  return context.MakeList(arguments.call(), items);
}

Meaning BuildZip(Context& context, const Arguments& arguments) {
  std::vector<Operands> columns;
  for (const Operand& iterable : arguments.Variadic())
    columns.push_back(Iterate(context, iterable));
  Operands rows;
  const auto is_spent = [&](const Operands& column) { return column.size() == rows.size(); };
  while (!columns.empty() && std::ranges::none_of(columns, is_spent)) {
    Operands row;
    for (const Operands& column : columns) row.push_back(column[rows.size()]);
    rows.push_back({context.MakeList(arguments.call(), row), &arguments.call()});
  }
  return context.MakeList(arguments.call(), rows);
}

using enum Namespace;

constexpr Builder kBuilders[] = {
    {kPython, "float", BuildFloat},
    {kPython, "int", BuildInt},
    {kPython, "bool", BuildBool},
    {kPython, "str", BuildString},
    {kPython, "len", BuildLength},
    {kPython, "abs", BuildAbs},
    {kPython, "min", BuildChoice<Op::kMin>},
    {kPython, "max", BuildChoice<Op::kMax>},
    {kPython, "sum", BuildSum},
    {kPython, "tuple", BuildTuple},
    {kPython, "list", BuildTuple},
    {kPython, "reversed", BuildReversed},
    {kPython, "enumerate", BuildEnumerate},
    {kPython, "zip", BuildZip},
};

}  // namespace

std::span<const Builder> PythonBuilders() { return kBuilders; }

Meaning ToFloat(Context& context, const Operand& operand) {
  if (operand.Is<std::string_view>()) {
    double number = 0;
    if (absl::SimpleAtod(ToString(context, operand), &number)) return number;
    return context.Fail(*operand.at, kBadLiteral, "'", ToString(context, operand),
                        "' is not a number");
  }
  const Operand x = Folded(context, operand);
  return x.IsBareNumber() ? Meaning(FloatOf(x)) : RefuseConversion(context, x);
}

}  // namespace kiln::script
