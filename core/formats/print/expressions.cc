#include "core/formats/print/expressions.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/common/python.h"
#include "core/ir/builder.h"
#include "core/ir/layout.h"
#include "core/ir/ptx.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

using python::Precedence;

// The fewest digits that read back as the same value.
std::string FloatText(Value value) {
  const double number = value.AsDouble();
  if (std::isnan(number)) return R"("nan")";
  if (std::isinf(number)) return number < 0 ? R"("-inf")" : R"("inf")";
  const std::string brief = python::FloatText(static_cast<float>(number));
  double read = 0;
  // TVM refuses a literal beyond the largest value, even one that rounds to it.
  const bool suffices = absl::SimpleAtod(brief, &read) &&
                        Value::FromDouble(value.type, read) == value &&
                        std::abs(read) <= Value::Highest(value.type).AsDouble();
  return suffices ? brief : python::FloatText(number);
}

std::string NumberText(Value value) {
  if (IsFloat(value.type)) return FloatText(value);
  if (value.type == Type::kBool) return value.bits != 0 ? "True" : "False";
  return IsSigned(value.type) ? absl::StrCat(static_cast<int64_t>(value.bits))
                              : absl::StrCat(value.bits);
}

// Python's `and`, `or` and `not` ask for one truth, which a vector does not have.
bool IsLogicOnVectors(Call call) {
  return call.type().is_vector() &&
         (call.op() == Op::kAnd || call.op() == Op::kOr || call.op() == Op::kNot);
}

const python::Infix* InfixOf(Call call) {
  if (IsLogicOnVectors(call)) return nullptr;
  const auto* infix = std::ranges::find(python::kInfixes, call.op(), &python::Infix::op);
  // The language has `**` for literals alone.
  return infix == std::end(python::kInfixes) || infix->op == Op::kPow ? nullptr : infix;
}

Precedence PrecedenceOf(Node node) {
  const Call call = node.As<Call>();
  if (!call || IsLogicOnVectors(call)) return Precedence::kAtom;
  if (call.op() == Op::kNot) return Precedence::kNot;
  if (call.op() == Op::kBitNot) return Precedence::kUnary;
  const python::Infix* infix = InfixOf(call);
  return infix != nullptr ? infix->precedence : Precedence::kAtom;
}

// Whether the first operand of a binary call needs brackets. Comparisons would chain without them.
bool BracketsFirst(Call call) {
  if (InfixOf(call) == nullptr) return false;
  const Precedence own = PrecedenceOf(call), first = PrecedenceOf(call.args()[0]);
  return first < own || (first == own && own == Precedence::kComparison);
}

// TVM 0.27 knows a few operators only by their first alias.
std::string_view SpellingOf(Op op) {
  const bool is_aliased = op == Op::kRamp || op == Op::kBroadcast || op == Op::kVectorCombine;
  const OperatorInfo& info = Info(op);
  return is_aliased ? info.aliases.substr(0, info.aliases.find(' ')) : info.name;
}

// The type that goes before the operands, if any does.
std::string LeadingType(Call call) {
  const bool is_given = Info(call.op()).signature.result() == OperatorSignature::kGiven;
  if (!is_given && call.op() != Op::kVectorCombine) return "";
  const Type type = call.type();
  if (call.op() == Op::kUndef && type == Type::kInt32) return "";
  return type.is_pointer() && type != kHandleType ? PrintType(type) + ".ty" : Quote(Name(type));
}

std::string StepText(LayoutTerm term) {
  if (term.axis() == LayoutAxis::kMemory) return absl::StrCat(term.stride());
  return absl::StrCat(term.stride(), " @ Axis.",
                      tiles::kAxisNames[static_cast<size_t>(term.axis())]);
}

std::string TermsText(std::span<const Node> terms) {
  std::vector<std::string> extents, strides;
  for (const LayoutTerm term : terms) {
    extents.push_back(absl::StrCat(term.extent()));
    strides.push_back(StepText(term));
  }
  if (terms.size() == 1) return absl::StrCat("[", extents[0], ":", strides[0], "]");
  return absl::StrCat("[(", absl::StrJoin(extents, ", "), "):(", absl::StrJoin(strides, ", "),
                      ")]");
}

// Takes a layout, or one of its terms.
std::string LayoutText(Node node) {
  const TileLayout layout = node.As<TileLayout>();
  if (!layout) return TermsText({&node, 1});
  std::string text = "T.TileLayout(T.S" + TermsText(layout.shard());
  if (!layout.replicas().empty()) text += " + T.R" + TermsText(layout.replicas());
  for (const LayoutTerm offset : layout.offsets()) text += " + " + StepText(offset);
  if (layout.swizzle_bits() == 0) return text + ")";
  return absl::StrCat("T.ComposeLayout(", layout.swizzle_base(), ", ", layout.swizzle_bits(), ", ",
                      layout.swizzle_distance(), ", ", text, ")",
                      layout.swizzles_outer() ? ", swizzle_inner=False)" : ")");
}

class ExpressionPrinter {
 public:
  explicit ExpressionPrinter(Naming& names) : names_(names) {}

  std::string Take() && { return std::move(out_); }

  void Print(Node node, Precedence at_least = Precedence::kConditional) {
    const bool is_bracketed = PrecedenceOf(node) < at_least;
    if (is_bracketed) out_ += '(';
    if (node.Is<Call>()) {
      PrintCall(node);
    } else if (node.Is<Constant>()) {
      PrintConstant(node, /*may_be_bare=*/true);
    } else if (node.Is<AnyParameter>()) {
      out_ += names_.locals.Of(node);
    } else if (node.Is<Load>() || node.Is<Region>()) {
      PrintSubscript(node);
    } else if (node.Is<Address>()) {
      out_ += "T.address_of(";
      PrintSubscript(node);
      out_ += ')';
    } else if (node.Is<Storage>()) {
      Print(Storage(node).buffer());
      out_ += ".data";
    } else if (node.Is<Invoke>()) {
      PrintInvoke(node);
    } else if (node.Is<TileLayout>() || node.Is<LayoutTerm>()) {
      out_ += LayoutText(node);
    } else if (node.Is<Range>()) {
      PrintRange(node);
    } else {
      PrintDatum(node);
    }
    if (is_bracketed) out_ += ')';
  }

 private:
  void PrintList(std::string_view open, std::span<const Node> items, std::string_view close) {
    out_ += open;
    for (const Node& item : items) {
      if (&item != items.data()) out_ += ", ";
      Print(item);
    }
    out_ += close;
  }

  void PrintSubscript(Node access) {
    Print(access.children()[0]);
    PrintList("[", access.children().subspan(1), access.children().size() == 1 ? "()]" : "]");
  }

  [[gnu::noinline]] void PrintInvoke(Invoke invoke) {
    Nodes args = invoke.fields().args;
    for (Node& arg : args) {
      if (arg.Is<Region>() && IsWhole(arg)) arg = Region(arg).buffer();
    }
    out_.append("Module.").append(names_.functions.Of(invoke.callee()));
    PrintList("(", args, ")");
  }

  [[gnu::noinline]] void PrintConstant(Constant constant, bool may_be_bare) {
    const std::string number = NumberText(ValueOf(constant));
    const bool is_bare = may_be_bare && constant.type() == Type::kInt32;
    out_ += is_bare ? number : absl::StrCat("T.", Name(constant.type()), "(", number, ")");
  }

  void PrintRange(Range range) {
    Print(range.begin());
    if (ConstantInt(range.extent()) == 1) return;
    out_ += ':';
    Print(EndOf(range.begin(), range.extent()));
  }

  void PrintDatum(Node datum) {
    if (datum.Is<String>() || datum.Is<Word>()) {
      out_ += Quote(datum.TextOf(0));
    } else if (const Annotation annotation = datum.As<Annotation>()) {
      out_ += Quote(annotation.key()) + ": ";
      const Node value = annotation.value();
      if (value.Is<Constant>() && value.type() == Type::kBool) {
        out_ += NumberText(ValueOf(value));
      } else {
        Print(value);
      }
    } else {
      const bool is_dict = !datum.children().empty() && datum.children()[0].Is<Annotation>();
      PrintList(is_dict ? "{" : "[", datum.children(), is_dict ? "}" : "]");
    }
  }

  [[gnu::noinline]] void OpenCall(Call call) {
    const std::string type = LeadingType(call);
    absl::StrAppend(&out_, "T.", SpellingOf(call.op()), "(", type,
                    type.empty() || call.args().empty() ? "" : ", ");
  }

  void PrintCall(Call call) {
    if (const std::vector<Call> spine = SpineOf(call); !spine.empty()) {
      PrintSpine(spine);
    } else if (call.op() == Op::kPtx) {
      PrintInstruction(call);
    } else if (call.op() == Op::kShuffle) {
      const Call joined = AsCall(call.args()[0], Op::kVectorCombine);
      PrintList("T.Shuffle([", joined ? joined.args() : call.args().first(1), "], ");
      PrintList("[", call.args().subspan(1), "])");
    } else if (PrecedenceOf(call) != Precedence::kAtom) {
      out_ += call.op() == Op::kNot ? "not " : "~";
      PrintFirstOperand(call, PrecedenceOf(call));
    } else {
      OpenCall(call);
      PrintList("", call.args(), ")");
    }
  }

  [[gnu::noinline]] void PrintInstruction(Call call) {
    const std::vector<ptx::Slot> slots = ptx::SlotsByOperand(call);
    Nodes operands;
    for (size_t i = 0; i < slots.size(); ++i) {
      const Expr operand = call.args()[i + 1];
      const Address place =
          slots[i].kind == ptx::Slot::kRegister ? operand.As<Address>() : Address();
      if (slots[i].is_optional && !slots[i].is_group && operand.Is<Word>()) continue;
      operands.push_back(place ? MakeLoad(place.buffer(), place.fields().indices) : operand);
    }
    PrintList("T.ptx[" + Quote(Word(call.args()[0]).text()) + "](", operands, ")");
  }

  // An operator on bare literals alone would be computed when it is read.
  void PrintFirstOperand(Call call, Precedence at_least) {
    if (std::ranges::all_of(call.args(), &Node::Is<Constant>)) {
      PrintConstant(call.args()[0], /*may_be_bare=*/false);
    } else {
      Print(call.args()[0], at_least);
    }
  }

  void PrintSpine(const std::vector<Call>& spine) {
    for (const Call call : std::views::reverse(spine)) {
      if (InfixOf(call) == nullptr) OpenCall(call);
      if (BracketsFirst(call)) out_ += '(';
    }
    PrintFirstOperand(spine.front(), Precedence::kConditional);
    for (const Call call : spine) {
      if (const python::Infix* infix = InfixOf(call)) {
        out_.append(BracketsFirst(call) ? ") " : " ").append(infix->symbol).append(" ");
        Print(call.args()[1], python::Tighter(infix->precedence));
      } else {
        PrintList(", ", call.args().subspan(1), ")");
      }
    }
  }

  Naming& names_;
  std::string out_;
};

}  // namespace

std::string PrintExpression(Node node, Naming& names) {
  ExpressionPrinter printer(names);
  printer.Print(node);
  return std::move(printer).Take();
}

std::string PrintType(Type type) {
  if (!type.is_pointer() || type == kHandleType) return "T." + Name(type);
  return "T.handle(" + Quote(Name(type.pointee())) + ")";
}

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

bool IsWhole(Region region) {
  return std::ranges::equal(region.ranges(), region.buffer().shape(), [](Range range, Expr size) {
    return ConstantInt(range.begin()) == 0 && range.extent() == size;
  });
}

Expr EndOf(Expr begin, Expr extent) {
  if (ConstantInt(begin) == 0) return extent;
  const Type type = Promote(begin.type(), extent.type());
  if (begin.Is<Constant>() && extent.Is<Constant>()) {
    const WideInt end = ValueOf(begin).AsInt() + ValueOf(extent).AsInt();
    if (python::Fits(end, type)) return MakeConstant(begin.store(), Value::FromInt(type, end));
  }
  return Convert(type, begin) + Convert(type, extent);
}

}  // namespace kiln
