#include "core/formats/script/constants.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/formats/common/python.h"
#include "core/formats/script/assignments.h"
#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/formats/script/literals.h"

namespace kiln::script {
namespace {

constexpr size_t kMaxItems = 1'000'000;

bool MayHold(Context& context, const Syntax& at, WideInt items) {
  if (items <= kMaxItems) return context.Spend(at, items);
  context.Fail(at, kLimit, "a constant exceeds the limit of ", kMaxItems, " items");
  return false;
}

bool IsObject(const Operand& operand) {
  return operand.MayNameType() || operand.Is<List>() || operand.Is<None>();
}

bool AreEqual(Context& context, const Operand& left, const Operand& right) {
  if (!context.Spend(*left.at, 1)) return false;
  if (left.MayNameType() && right.MayNameType())
    return Spell(context, left) == Spell(context, right);
  if (left.Is<List>() && right.Is<List>()) {
    return std::ranges::equal(
        left.As<List>()->items(), right.As<List>()->items(),
        [&](const Operand& a, const Operand& b) { return AreEqual(context, a, b); });
  }
  if (IsObject(left) || IsObject(right)) return left.Is<None>() && right.Is<None>();
  const Operand a = Folded(context, left), b = Folded(context, right);
  if (a.IsBareNumber() && b.IsBareNumber()) {
    return std::get<bool>(ComputeInPython(context, *a.at, Op::kEq, a, b));
  }
  if (a.Is<Node>() && b.Is<Node>() && *a.As<Node>() == *b.As<Node>()) return true;
  context.FailExpecting("a constant to compare", a.IsBareNumber() ? b : a, kNotConstant);
  return false;
}

// `parts`, one after another, `count` times over. They are all strings or all tuples.
Meaning Join(Context& context, const Syntax& at, std::span<const Operand> parts, int64_t count) {
  WideInt size = 0;
  for (const Operand& part : parts) {
    size += part.Is<List>() ? part.As<List>()->size : part.As<std::string_view>()->size();
  }
  if (size == 0) return parts[0].meaning;
  if (!MayHold(context, at, size * std::max<int64_t>(count, 0))) return Poison();
  Operands items;
  std::string text;
  for (; count > 0; --count) {
    for (const Operand& part : parts) {
      if (part.Is<List>()) {
        items.insert(items.end(), ItemsOf(part).begin(), ItemsOf(part).end());
      } else {
        text += *part.As<std::string_view>();
      }
    }
  }
  return parts[0].Is<List>() ? context.MakeList(at, items) : context.MakeText(at, text);
}

// The positions that a slice picks among `size`.
std::vector<int64_t> PositionsOf(Context& context, const Syntax& slice, int64_t size) {
  const auto part = [&](size_t i) -> std::optional<int64_t> {
    if (slice.children[i] == nullptr) return std::nullopt;
    return ToCount(context, Elaborate(context, slice[i]));
  };
  const std::optional<int64_t> start = part(0), stop = part(1);
  const int64_t step = std::clamp(part(2).value_or(1), -size - 1, size + 1);
  if (step == 0) context.Fail(slice, kBadConstant, "the step of a slice cannot be 0");
  const int64_t low = step > 0 ? 0 : -1, high = low + size;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, low, high) : otherwise;
  };
  const int64_t end = bound(stop, step > 0 ? high : low);
  std::vector<int64_t> positions;
  for (int64_t i = bound(start, step > 0 ? low : high);
       (step > 0 ? i < end : i > end) && !context.failed() && context.Spend(slice, 1); i += step) {
    positions.push_back(i);
  }
  return positions;
}

Meaning Slice(Context& context, const Syntax& slice, const Operand& object) {
  if (const auto* text = object.As<std::string_view>()) {
    std::string picked;
    for (const int64_t i : PositionsOf(context, slice, std::ssize(*text))) picked += (*text)[i];
    return context.MakeText(slice, picked);
  }
  const std::span<const Operand> items = ItemsOf(object);
  Operands picked;
  for (const int64_t i : PositionsOf(context, slice, std::ssize(items))) picked.push_back(items[i]);
  return context.MakeList(slice, picked);
}

// Positions count characters, and these are bytes.
bool IsAscii(Context& context, const Operand& operand) {
  return std::ranges::all_of(ToString(context, operand), [](char c) { return (c & 0x80) == 0; });
}

// Runs the clauses of a comprehension from `next` on.
void Comprehend(Context& context, const Syntax& comprehension, size_t next, Operands& items) {
  const Attempt attempt(context, comprehension, Attempt::kExpression);
  if (context.stopped()) return;
  if (next == comprehension.children.size()) {
    items.push_back(Elaborate(context, comprehension[0]));
    if (items.size() > kMaxItems) MayHold(context, comprehension, items.size());
    return;
  }
  const Syntax& clause = comprehension[next];
  if (clause.form != Form::kClause) {
    const Operand condition = Folded(context, Elaborate(context, clause));
    const std::optional<bool> holds = TruthOf(condition);
    if (!holds) context.FailExpecting("a constant condition", condition, kNotConstant);
    if (holds == true) Comprehend(context, comprehension, next + 1, items);
    return;
  }
  for (const Operand& item : Iterate(context, Elaborate(context, clause[1]))) {
    NameOnly(context, clause[0], item);
    if (context.failed()) return;
    Comprehend(context, comprehension, next + 1, items);
  }
}

}  // namespace

std::optional<bool> TruthOf(const Operand& operand) {
  if (operand.IsBareNumber()) return FloatOf(operand) != 0;
  if (const auto* text = operand.As<std::string_view>()) return !text->empty();
  if (const List* list = operand.As<List>()) return list->size != 0;
  return operand.Is<None>() ? std::optional(false) : std::nullopt;
}

std::string Spell(Context& context, const Operand& operand) {
  if (operand.Is<std::string_view>()) return std::string(ToString(context, operand));
  if (const Type* type = operand.As<Type>()) return Name(*type);
  if (operand.Is<None>()) return "None";
  const Operand folded = Folded(context, operand);
  if (const bool* truth = folded.As<bool>()) return *truth ? "True" : "False";
  if (const double* number = folded.As<double>()) return python::FloatText(*number);
  if (const WideInt* number = folded.As<WideInt>()) return absl::StrCat(absl::int128(*number));
  if (operand.IsSequence() && context.Spend(*operand.at, operand.As<List>()->size)) {
    const auto append = [&](std::string* text, const Operand& item) {
      *text += Spell(context, item);
    };
    return absl::StrCat("(", absl::StrJoin(ItemsOf(operand), ", ", append), ")");
  }
  // As TVM would show it in a message.
  if (const Node name = operand.NodeOf<AnyParameter>()) {
    return std::string(ToString(context, {NameOf(name), operand.at}));
  }
  context.FailExpecting("a constant to put in a string", operand, kNotConstant);
  return "";
}

Operands Iterate(Context& context, const Operand& iterable) {
  Operands items;
  if (const List* list = iterable.As<List>()) {
    if (!context.Spend(*iterable.at, list->size)) return items;
    for (size_t i = 0; i < list->size; i += list->is_dict ? 2 : 1)
      items.push_back(list->items()[i]);
    return items;
  }
  if (!iterable.Is<NewLoop>()) {
    context.FailExpecting("a tuple or a range", iterable);
    return items;
  }
  const For loop = iterable.As<NewLoop>()->header;
  const auto count = [&](Expr expr) -> WideInt { return ToCount(context, {expr, iterable.at}); };
  const WideInt begin = count(loop.begin()), extent = count(loop.extent());
  const WideInt step = loop.step() ? count(loop.step()) : 1;
  if (step == 0) context.Fail(*iterable.at, kBadConstant, "the step of a range cannot be 0");
  if (context.failed()) return items;
  const WideInt size = std::max<WideInt>((extent + step - (step > 0 ? 1 : -1)) / step, 0);
  if (!MayHold(context, *iterable.at, size)) return items;
  for (WideInt i = 0; i < size; ++i) items.push_back({begin + i * step, iterable.at});
  return items;
}

std::optional<Meaning> ComputeOnObjects(Context& context, const Syntax& at, Op op,
                                        const Operand& left, const Operand& right) {
  if (!IsObject(left) && !IsObject(right)) return std::nullopt;
  if (op == Op::kEq || op == Op::kNe) return AreEqual(context, left, right) == (op == Op::kEq);
  const auto joins = [](const Operand& x) { return x.IsSequence() || x.Is<std::string_view>(); };
  if (op == Op::kAdd && joins(left) && joins(right) && left.Is<List>() == right.Is<List>()) {
    return Join(context, at, {{left, right}}, 1);
  }
  if (op == Op::kMul && joins(left)) return Join(context, at, {&left, 1}, ToCount(context, right));
  if (op == Op::kMul && joins(right)) return Join(context, at, {&right, 1}, ToCount(context, left));
  return context.Fail(at, kTypeMismatch, "'", at.text, "' cannot take ", Describe(left), " and ",
                      Describe(right));
}

Meaning SubscriptConstant(Context& context, const Syntax& subscript, const Operand& object) {
  if (subscript.children.size() != 2) {
    return context.Fail(subscript, kIndexCount, Describe(object), " takes one index");
  }
  const auto* text = object.As<std::string_view>();
  if (text != nullptr && !IsAscii(context, object)) {
    return context.Fail(subscript, kUnsupported, "only a string of ASCII can be indexed");
  }
  if (subscript[1].form == Form::kSlice && !object.IsDict())
    return Slice(context, subscript[1], object);
  const Operand index = Elaborate(context, subscript[1]);
  const std::span<const Operand> items =
      text != nullptr ? std::span<const Operand>() : object.As<List>()->items();
  if (object.IsDict()) {
    for (size_t i = items.size(); i > 0 && !context.failed(); i -= 2) {
      if (AreEqual(context, index, items[i - 2])) return items[i - 1].meaning;
    }
    return context.Fail(*index.at, kBadConstant, "the dict has no such key");
  }
  const int64_t size = text != nullptr ? std::ssize(*text) : std::ssize(items);
  const int64_t position = ToCount(context, index);
  if (position < -size || position >= size) {
    return context.Fail(*index.at, kBadConstant, "the index ", position, " is outside ",
                        Describe(object), " of length ", size);
  }
  const int64_t i = (position + size) % size;
  return text != nullptr ? Meaning(text->substr(i, 1)) : items[i].meaning;
}

Meaning ElaborateTest(Context& context, const Syntax& test) {
  const Operand left = Elaborate(context, test[0]), right = Elaborate(context, test[1]);
  const bool wanted = !absl::StrContains(test.text, "not");
  if (test.text.starts_with("is")) return AreEqual(context, left, right) == wanted;
  if (right.Is<std::string_view>()) {
    const std::string_view part = ToString(context, left), whole = ToString(context, right);
    return context.Spend(test, part.size() * whole.size() / 32) &&
           absl::StrContains(whole, part) == wanted;
  }
  const auto is_left = [&](const Operand& item) { return AreEqual(context, left, item); };
  return std::ranges::any_of(Iterate(context, right), is_left) == wanted;
}

Meaning ElaborateComprehension(Context& context, const Syntax& comprehension) {
  const Scope scope(context.scopes);
  const Override repeated(context.place.in_comprehension, true);
  Operands items;
  Comprehend(context, comprehension, 1, items);
  return context.MakeList(comprehension, items);
}

}  // namespace kiln::script
