#include "core/formats/print/programs.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/graph/draft.h"
#include "core/formats/graph/weights.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

// Null unless it is a Let of one.
Load ElementOf(Stmt statement) {
  const Expr value = statement.Is<Let>() ? Let(statement).value() : Expr();
  return (AsCall(value, Op::kCast) ? value.children()[0] : value).As<Load>();
}

// How many of the first statements are one R.tensor_to_shape.
size_t CountShapeReads(std::span<const Node> statements) {
  const Load first = ElementOf(statements[0]);
  if (!first || first.indices().size() != 1) return 0;
  const int64_t count = ConstantInt(first.buffer().shape()[0]).value_or(0);
  if (count > std::ssize(statements) || std::cmp_greater(count, kMaxRank)) return 0;
  for (int64_t i = 0; i < count; ++i) {
    const Load element = ElementOf(statements[i]);
    if (!element || element.buffer() != first.buffer() || ConstantInt(element.indices()[0]) != i) {
      return 0;
    }
  }
  return count;
}

class ProgramPrinter {
 public:
  ProgramPrinter(Naming& names, Declarations* declarations)
      : names_(names), declarations_(declarations) {}

  std::vector<std::string> Print(std::span<const Node> statements) && {
    while (!statements.empty()) {
      const size_t reads = CountShapeReads(statements);
      if (reads > 0) {
        PrintShapeReads(statements.first(reads));
      } else {
        PrintStatement(statements[0]);
      }
      statements = statements.subspan(std::max<size_t>(reads, 1));
    }
    return std::move(lines_);
  }

 private:
  void Line(const auto&... words) { lines_.push_back(absl::StrCat(words...)); }
  std::string Bind(Node name) { return names_.locals.Bind(name); }

  std::string Text(Node value) {
    if (value.Is<Storage>()) return Text(Storage(value).buffer());
    if (!value.Is<Tuple>()) return PrintExpression(value, names_);
    return value.children().empty() ? "R.tuple()" : TupleOf(value.children());
  }
  std::string Join(std::span<const Node> values) {
    return absl::StrJoin(values, ", ", [&](std::string* out, Node value) { *out += Text(value); });
  }
  std::string TupleOf(std::span<const Node> values) {
    return absl::StrCat("(", Join(values), values.size() == 1 ? ",)" : ")");
  }
  std::string TypeOf(Buffer tensor) {
    return absl::StrCat("R.Tensor(", TupleOf(tensor.shape()), ", ", Quote(Name(tensor.type())),
                        ")");
  }

  void PrintStatement(Stmt statement) {
    if (const Weight weight = statement.As<Weight>()) {
      const std::string type = TypeOf(weight.buffer());
      const bool is_held = declarations_ != nullptr && HoldsBytes(weight);
      Line(Bind(weight.buffer()), " = ",
           is_held ? declarations_->metadata.Print(weight, type) : CiteWeight(weight, type));
    } else if (statement.Is<KernelCall>()) {
      PrintCall(statement);
    } else if (statement.Is<Reshaped>()) {
      PrintReshape(statement);
    } else if (statement.Is<Placed>()) {
      PrintPlaced(statement);
    } else if (statement.Is<Exchange>()) {
      PrintExchange(statement);
    } else if (const Let let = statement.As<Let>()) {
      // A reader would only name anything simpler.
      const Load element = ElementOf(let);
      const std::string value = Text(element ? Expr(element) : let.value());
      Line(Bind(let.var()), element || let.value().Is<Call>() ? "" : ": T.let", " = ", value);
    } else if (statement.Is<Assert>()) {
      PrintAssert(statement);
    } else {
      Line("return ", Text(Yield(statement).value()));
    }
  }

  void PrintShapeReads(std::span<const Node> lets) {
    Nodes sizes;
    for (const Let let : lets) Line(Bind(sizes.emplace_back(let.var())), " = T.int64()");
    Line("_ = R.match_cast(R.tensor_to_shape(", Text(ElementOf(lets[0]).buffer()), "), R.Shape([",
         Join(sizes), "]))");
  }

  void PrintAssert(Assert check) {
    const Expr a = check.condition().children()[0], b = check.condition().children()[1];
    if (check.message() != kSizeMismatch || a == b || (a.Is<Constant>() && b.Is<Constant>())) {
      return Line("assert ", Text(check.condition()), ", ", Quote(check.message()));
    }
    Line("_ = R.match_cast(R.shape([", Text(a), "]), R.Shape([", Text(b), "]))");
  }

  void PrintReshape(Reshaped reshaped) {
    const std::span<const Node> sizes = reshaped.buffer().shape();
    std::string shape = absl::StrCat("R.shape([", Join(sizes), "])");
    // In the call itself, a 0 would copy an extent.
    if (std::ranges::any_of(sizes, [](Expr size) { return ConstantInt(size) == 0; })) {
      Line("_ = ", std::exchange(shape, "_"));
    }
    const std::string source = Text(reshaped.source());
    Line(Bind(reshaped.buffer()), " = R.reshape(", source, ", ", shape, ")");
  }

  void PrintPlaced(Placed placed) {
    const std::string arguments =
        absl::StrCat(Text(placed.source()), ", ",
                     declarations_ != nullptr ? declarations_->global_infos.Cite(placed.attrs())
                                              : PrintMeshPart(placed.attrs()));
    if (placed.is_hint()) {
      return Line(Bind(placed.buffer()), " = R.dist.annotate_sharding(", arguments, ")");
    }
    // TVM infers the type only if the source is a DTensor.
    Line(Bind(placed.buffer()), ": ", TypeOf(placed.buffer()), " = R.dist.redistribute(", arguments,
         ")");
  }

  // No reader takes this.
  void PrintExchange(Exchange exchange) {
    const auto print = [&](std::string* out, Shipment shipment) {
      absl::StrAppend(out, shipment.member(), ": ", Text(shipment.buffer()), ".flat[",
                      Text(shipment.elements()), "]");
    };
    for (const Node result : exchange.results()) Bind(result);
    Line(TupleOf(exchange.results()), " = exchange(sends={",
         absl::StrJoin(exchange.sends(), ", ", print), "}, receives={",
         absl::StrJoin(exchange.receives(), ", ", print), "})");
  }

  // Only TVM needs to be told what a kernel overwrites, so plain stores are all that count.
  bool Writes(Function kernel, size_t parameter) {
    if (searched_.insert(kernel).second) {
      for (const Assign store : Collect<Assign>(kernel)) written_.insert(store.buffer());
    }
    return written_.contains(kernel.parameters()[parameter]);
  }

  void PrintCall(KernelCall call) {
    const std::span<const Node> args = call.args(), results = call.results();
    const size_t inputs = results.empty()
                              ? args.size()
                              : std::ranges::find(args, MakeStorage(results[0])) - args.begin();
    Nodes outputs;
    std::vector<int64_t> overwritten;
    for (size_t i = 0; i < inputs; ++i) {
      if (!Writes(call.callee(), i)) continue;
      outputs.push_back(Storage(args[i]).buffer());
      overwritten.push_back(static_cast<int64_t>(i));
    }
    const bool is_in_place = !overwritten.empty();
    outputs.insert(outputs.end(), results.begin(), results.end());
    overwritten.resize(outputs.size(), -1);

    const std::string types = absl::StrJoin(
        outputs, ", ", [&](std::string* out, Buffer output) { *out += TypeOf(output); });
    std::string text =
        absl::StrCat(is_in_place ? "R.call_tir_inplace" : "R.call_tir", "(Module.",
                     names_.functions.Of(call.callee()), ", ", TupleOf(args.first(inputs)),
                     ", out_ty=", outputs.size() == 1 ? types : "[" + types + "]");
    if (is_in_place) {
      absl::StrAppend(&text, ", inplace_indices=[", absl::StrJoin(overwritten, ", "), "]");
    }
    const std::span<const Node> rest = args.subspan(std::min(inputs + results.size(), args.size()));
    if (!rest.empty()) absl::StrAppend(&text, ", tir_vars=", TupleOf(rest));
    for (const Node result : results) Bind(result);
    // TVM cannot unpack a tuple.
    Line(outputs.size() == 1 ? Text(outputs[0]) : "_", " = ", text, ")");
    for (size_t i = 0; outputs.size() > 1 && i < outputs.size(); ++i) {
      Line(Text(outputs[i]), " = _[", i, "]");
    }
  }

  Naming& names_;
  Declarations* const declarations_;
  std::vector<std::string> lines_;
  NodeSet searched_, written_;
};

}  // namespace

std::vector<std::string> PrintProgramStatements(std::span<const Node> statements, Naming& names,
                                                Declarations* declarations) {
  return ProgramPrinter(names, declarations).Print(statements);
}

}  // namespace kiln
