// Fits the operands of a call to the slots of an instruction.
#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/ptx.h"
#include "core/ir/refuse.h"
#include "core/ir/rules/gpu_rules.h"

namespace kiln::ptx {
namespace {

bool IsSink(Node operand) {
  return (operand.Is<Word>() || operand.Is<String>()) && operand.TextOf(0) == kSink;
}

bool IsDestination(const Slot& slot) { return slot.kind == Slot::kRegister && slot.is_written; }

// An integer's sign is not held against it. A written predicate may go to any integer.
bool Holds(const Slot& slot, Type type) {
  if (!IsScalar(type)) return false;
  if (type == slot.type) return true;
  if (slot.type == Type::kBool) return slot.is_written && IsInteger(type);
  if (Bits(type) > Bits(slot.type)) return slot.is_extended && IsInteger(type);
  if (Bits(type) < Bits(slot.type)) return false;
  return IsInteger(type) ? slot.is_bits || IsInteger(slot.type)
                         : slot.is_bits && !IsFloat(slot.type);
}

bool IsChoice(std::string_view choices, int64_t number) {
  const std::vector<std::string_view> ends = absl::StrSplit(choices, "..");
  if (int64_t last = 0; ends.size() == 2 && absl::SimpleAtoi(ends[1], &last)) {
    return number >= 0 && number <= last;
  }
  return absl::c_linear_search(absl::StrSplit(choices, '|'), absl::StrCat(number));
}

bool Suits(const Slot& slot, Node operand) {
  if (IsSink(operand)) return IsDestination(slot) && !slot.is_read;
  const Type type = operand.Is<AnyExpr>() ? operand.type() : Type::kVoid;
  switch (slot.kind) {
    case Slot::kRegister:
      return slot.is_written == type.is_pointer() && Holds(slot, type.pointee());
    case Slot::kMemory:
      if (type.is_pointer()) return slot.space != "tensor";
      return IsInteger(type) && Bits(type) == (slot.is_shared || slot.space == "tensor" ? 32 : 64);
    case Slot::kMap:
      return type == Type::kUInt64;
    case Slot::kPointer:
      return type.is_pointer() || type == Type::kUInt64;
    case Slot::kImmediate:
      return IsInteger(type);
  }
}

std::string Describe(const Slot& slot) {
  switch (slot.kind) {
    case Slot::kRegister:
      if (slot.type == Type::kVoid) return "T.ptx.SINK";
      return absl::StrCat(slot.is_written ? "an element of a buffer of " : "",
                          slot.is_bits && !IsFloat(slot.type)
                              ? absl::StrCat(Bits(slot.type), " bits")
                              : Name(slot.type));
    case Slot::kMemory:
      return absl::StrCat("a pointer or an address in ", slot.space.empty() ? "any" : slot.space,
                          " memory");
    case Slot::kMap:
      return "a T.cuda.tensor_map";
    case Slot::kPointer:
      return "a pointer";
    case Slot::kImmediate:
      return absl::StrCat("the constant ", slot.choices);
  }
}

Expr AsPredicate(Node operand) {
  return operand.Is<AnyExpr>() && IsInteger(operand.type()) ? Ne(operand, 0) : operand;
}

std::vector<Slot> Flatten(const Instruction& instruction) {
  std::vector<Slot> slots;
  for (const Slot& slot : instruction.slots) slots.insert(slots.end(), slot.count, slot);
  return slots;
}

// A number takes the type of its register, unless it is there for its bits.
Expr FitConstant(const Slot& slot, Expr constant) {
  const Value value = ValueOf(constant);
  if (IsFloat(slot.type) && !(slot.is_bits && value.type == Type::kUInt16)) {
    return Convert(slot.type, constant);
  }
  const WideInt limit = WideInt{1} << Bits(slot.type);
  const bool fits = IsInteger(value.type) && value.AsInt() < limit && value.AsInt() >= -limit / 2;
  return fits ? Convert(slot.type, constant) : constant;
}

// From what a script writes to what a Call holds. Null if it cannot suit.
Node Fit(const Slot& slot, Node operand) {
  Store& store = operand.store();
  if (IsSink(operand)) return MakeWord(store, kSink);
  const bool takes_address = slot.kind == Slot::kMemory || slot.kind == Slot::kPointer;
  if (!takes_address) operand = ElementIfLone(operand);
  if (IsDestination(slot)) {
    const Load element = operand.As<Load>();
    return element && IsScalar(element.type())
               ? MakeAddress(element.buffer(), element.fields().indices)
               : Expr();
  }
  if (operand.Is<Buffer>()) operand = MakeStorage(operand);
  if (slot.kind == Slot::kMemory) {
    if (slot.is_shared && AsCall(operand, Op::kSharedAddress)) operand = operand.children()[0];
    if (!operand.Is<Address>() || slot.space.empty()) return operand;
    // A view may have left its scope at the default.
    const std::string_view scope = Address(operand).buffer().scope();
    return scope == "global" || scope.substr(0, 5) == slot.space.substr(0, 5) ? operand : Expr();
  }
  if (slot.is_shared && operand.type().is_pointer()) {
    return Convert(slot.type, Apply(Op::kSharedAddress, {operand}));
  }
  const Expr constant = FoldToConstant(operand);
  if (!constant || slot.kind == Slot::kPointer || slot.kind == Slot::kMap) return operand;
  if (slot.kind == Slot::kRegister) return FitConstant(slot, constant);
  return FitConstant({.type = Type::kInt32}, constant);
}

// Gives the first instruction of that name that takes the operands, which `fit` may change.
absl::StatusOr<Instruction> Choose(Nodes& args, bool fit) {
  KILN_ASSIGN_OR_RETURN(std::vector<Instruction> candidates, Lookup(args[0].TextOf(0)));
  std::set<size_t> counts;
  std::string mismatch;
  size_t furthest = 0;
  for (Instruction& instruction : candidates) {
    const std::vector<Slot> slots = Flatten(instruction);
    const size_t optional = std::ranges::count(slots, true, &Slot::is_optional);
    Nodes operands(args.begin() + 1, args.end());
    const size_t omitted = fit && operands.size() + optional == slots.size() ? optional : 0;
    operands.insert(operands.begin(), omitted, MakeWord(args[0].store(), kSink));
    counts.insert({slots.size() - optional, slots.size()});
    if (operands.size() != slots.size()) continue;
    size_t i = 0;
    for (; i < slots.size(); ++i) {
      const Node operand = fit ? Fit(slots[i], operands[i]) : operands[i];
      if (!operand || !Suits(slots[i], operand)) break;
      operands[i] = operand;
    }
    if (i == slots.size()) {
      args.resize(1);
      args.insert(args.end(), operands.begin(), operands.end());
      return std::move(instruction);
    }
    if (const size_t number = i + 1 - omitted; number > furthest) {
      furthest = number;
      mismatch = absl::StrCat(
          Describe(slots[i]), " as operand ", number, ", not ",
          operands[i].Is<Address>()
              ? absl::StrCat("a pointer to ", Address(operands[i]).buffer().scope(), " memory")
              : DescribeOperand(operands[i]));
    }
  }
  if (mismatch.empty())
    mismatch = absl::StrCat(absl::StrJoin(counts, " or "), " operands, not ", args.size() - 1);
  return Refuse(args[0].TextOf(0), " takes ", mismatch);
}

}  // namespace

absl::StatusOr<Instruction> Decode(std::span<const Node> args) {
  Nodes copy(args.begin(), args.end());
  return Choose(copy, /*fit=*/false);
}

std::vector<Slot> SlotsByOperand(Call call) { return Flatten(*Decode(call.args())); }

absl::Status CheckImmediates(Call call, bool is_final) {
  const std::vector<Slot> slots = SlotsByOperand(call);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].kind != Slot::kImmediate) continue;
    const std::optional<int64_t> number = ConstantInt(call.args()[i + 1]);
    if (number ? IsChoice(slots[i].choices, *number) : !is_final) continue;
    return Refuse(call.args()[0].TextOf(0), " takes ", Describe(slots[i]), " as operand ", i + 1,
                  number ? absl::StrCat(", not ", *number)
                         : ", which may vary only with short loops of T.unroll");
  }
  return absl::OkStatus();
}

absl::StatusOr<Node> BuildPrinted(Store& store, std::string_view family, Nodes args) {
  const auto is_modifier = [](Node arg) { return arg.Is<String>() && !IsSink(arg); };
  const auto first = std::ranges::find_if(args, is_modifier);
  if (!std::all_of(first, args.end(), is_modifier)) {
    return Refuse("the modifiers of ", family, " must follow its operands");
  }
  Nodes strings(first, args.end());
  args.erase(first, args.end());
  // TVM prints an address as a pointer, and so a buffer's name is always its element.
  if (!strings.empty()) std::ranges::transform(args, args.begin(), ElementIfLone);
  std::string_view flags;
  if (!strings.empty()) flags = strings.back().TextOf(0), strings.pop_back();
  std::string name(family);
  for (const String modifier : strings) absl::StrAppend(&name, ".", modifier.value());
  // TVM joins the words of a mnemonic, as in shfl_sync.
  std::replace(name.begin(), std::ranges::find(name, '.'), '_', '.');
  std::erase_if(name,
                [last = '.'](char c) mutable { return std::exchange(last, c) == '.' && c == '.'; });

  Expr guard;
  std::vector<size_t> predicates;
  for (const std::string_view flag : absl::StrSplit(flags, ',', absl::SkipEmpty())) {
    size_t position = 0;
    const bool has_position = absl::SimpleAtoi(flag.substr(1), &position);
    if (flag == "pred" && !args.empty()) {
      guard = args.back();
      args.pop_back();
    } else if (has_position && flag[0] == 's' && position <= args.size()) {
      args.insert(args.begin() + static_cast<ptrdiff_t>(position), MakeWord(store, kSink));
    } else if (has_position && flag[0] == 'p') {
      predicates.push_back(position);
    } else if (flag != "keep") {
      return Refuse("'", flag, "' is not a flag of ", family, ": end its modifiers with \"\"");
    }
  }
  for (const size_t i : predicates) {
    if (i < args.size()) args[i] = AsPredicate(args[i]);
  }
  args.insert(args.begin(), String::Make(store, {.value = absl::StripSuffix(name, ".")}));
  absl::StatusOr<Node> call = BuildCall(store, Op::kPtx, std::move(args));
  if (!call.ok() || !guard) return call;
  return MakeIf(AsPredicate(guard), MakeEvaluate(*call));
}

}  // namespace kiln::ptx

namespace kiln::rules {

Built Instruction(const Application& use) {
  Nodes args(use.args.begin(), use.args.end());
  KILN_ASSIGN_OR_RETURN(const ptx::Instruction instruction, ptx::Choose(args, /*fit=*/true));
  args[0] = MakeWord(use.store, instruction.name);
  const Call call = Call::Make(use.store, {.op = use.op, .args = std::move(args)});
  KILN_RETURN_IF_ERROR(ptx::CheckImmediates(call, /*is_final=*/false));
  return Expr(call);
}

Inferred InstructionType(const Application& use) {
  KILN_RETURN_IF_ERROR(ptx::Decode(use.args).status());
  return Type::kVoid;
}

}  // namespace kiln::rules
