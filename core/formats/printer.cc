#include "core/formats/printer.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/formats/common/python.h"
#include "core/formats/print/expressions.h"
#include "core/formats/print/programs.h"
#include "core/formats/print/tiles.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"
#include "core/ir/program.h"
#include "core/ir/tile.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

constexpr std::string_view kLoopBuilders[] = {"T.serial", "T.parallel",       "T.vectorized",
                                              "T.unroll", "T.thread_binding", "T.lanes"};
static_assert(std::size(kLoopBuilders) == static_cast<size_t>(LoopKind::kLast) + 1);

constexpr std::string_view kAxisBuilders[] = {"spatial", "reduce", "scan", "opaque"};
static_assert(std::size(kAxisBuilders) == static_cast<size_t>(AxisKind::kLast) + 1);

bool IsPlain(For loop) {
  return loop && loop.loop_kind() == LoopKind::kSerial && loop.annotations().empty();
}

bool FitsGrid(For loop) { return IsPlain(loop) && ConstantInt(loop.begin()) == 0 && !loop.step(); }

// A constant bound in the type of the variable that it bounds, if it has the same value there.
Expr AsBoundOf(Var var, Expr bound) {
  const bool fits = bound.Is<Constant>() && python::Fits(ValueOf(bound).AsInt(), var.type());
  return fits ? Convert(var.type(), bound) : bound;
}

// TVM reads a symbol as int64 only from a TypeVar, which the whole file sees. So that none is taken
// for another of its name, all symbols in the file are TypeVars, or none is.
bool SuitsTypeVars(Function function, bool has_programs) {
  return std::ranges::all_of(function.symbols(), [&](Var symbol) {
    return symbol.type() == Type::kInt64 &&
           !(has_programs && std::ranges::count(kProgramWords, symbol.name()) != 0);
  });
}

bool IsProgramStatement(Stmt statement) {
  return statement.Is<Weight>() || statement.Is<KernelCall>() || statement.Is<Reshaped>() ||
         statement.Is<Placed>() || statement.Is<Exchange>() || statement.Is<Yield>();
}

// TVM's own check wants the source of each to be a DTensor.
bool Redistributes(Node root) {
  return root.Contains(Kind::kPlaced) &&
         !std::ranges::all_of(Collect<Placed>(root),
                              [](Placed placed) { return placed.is_hint(); });
}

class Printer {
 public:
  std::string Print(Node node) && {
    if (node.Is<Module>() || node.Is<Function>()) {
      PrintFile(node);
    } else if (node.Is<AnyStmt>()) {
      PrintStatement(node);
    } else if (node.Is<BlockAxis>()) {
      PrintAxis(node);
    } else if (IsMeshPart(node)) {
      return PrintMeshPart(node);
    } else {
      return Text(node);
    }
    return std::move(out_);
  }

  // Its first line is the heading.
  std::string Introduce(Node node) && {
    if (node.Is<Function>()) return Definition(node);
    if (node.Is<AnyParameter>()) return Declaration(node);
    return std::move(*this).Print(node);
  }

 private:
  std::string Text(Node node) { return PrintExpression(node, names_); }

  std::string Join(const auto& nodes, const auto& text_of) {
    return absl::StrJoin(nodes, ", ", [&](std::string* out, Node n) { *out += text_of(n); });
  }
  std::string Join(const auto& nodes) {
    return Join(nodes, [&](Node node) { return Text(node); });
  }
  std::string Dict(std::span<const Node> annotations) { return "{" + Join(annotations) + "}"; }

  void Line(const auto&... words) {
    out_.append(4 * depth_, ' ');
    absl::StrAppend(&out_, words..., "\n");
  }

  void Indented(absl::FunctionRef<void()> print) {
    const size_t start = out_.size();
    const NameScope scope(names_.locals);
    ++depth_;
    print();
    if (out_.size() == start) Line("T.evaluate(0)");
    --depth_;
  }
  void Suite(Stmt body) {
    Indented([&] { PrintStatement(body); });
  }

  std::string Bind(Node name) { return names_.locals.Bind(name); }

  // Takes a module or a function.
  void PrintFile(Node root) {
    const std::vector<Function> functions = Collect<Function>(root);
    const bool has_programs = root.Contains(Kind::kYield);
    uses_type_vars_ = std::ranges::all_of(
        functions, [&](Function function) { return SuitsTypeVars(function, has_programs); });
    const bool is_class = root.Is<Module>() || functions.size() > 1 || root.Contains(Kind::kPlaced);
    if (is_class) {
      PrintClass(root, functions);
    } else {
      PrintFunction(root, Function(root).is_private());
    }
    const std::string metadata = declarations_.metadata.Definition();
    std::string top = absl::StrCat(metadata.empty() ? "" : "# import tvm\n",
                                   type_vars_.empty() ? "" : "# from typing import TypeVar\n",
                                   is_class ? "# from tvm.script import ir as I\n" : "",
                                   has_programs ? "# from tvm.script import relax as R\n" : "",
                                   "# from tvm.script import tirx as T\n\n", metadata);
    for (const std::string& name : type_vars_) {
      absl::StrAppend(&top, name, " = TypeVar(", Quote(name), ")\n");
    }
    out_.insert(0, top);
  }

  // Callees that `root` does not list come first, and are private.
  void PrintClass(Node root, std::span<const Function> all) {
    const Nodes listed = root.Is<Module>() ? Module(root).fields().functions : Nodes{root};
    // Entries are called by name, so they choose first.
    for (const Function function : listed) {
      if (!function.is_private()) names_.functions.Of(function);
    }
    Line("@I.ir_module", Redistributes(root) ? "(check_well_formed=False)" : "", "\nclass Module:");
    ++depth_;
    const size_t start = out_.size();
    const auto print = [&](Function function, bool is_private) {
      if (out_.size() != start) out_ += '\n';
      PrintFunction(function, is_private);
    };
    const NodeSet is_listed(listed.begin(), listed.end());
    for (const Function function : std::views::reverse(all)) {
      if (!is_listed.contains(function)) print(function, /*is_private=*/true);
    }
    for (const Function function : listed) print(function, function.is_private());
    const std::string meshes = declarations_.global_infos.Declaration();
    if (!meshes.empty()) out_.insert(start, absl::StrCat("    ", meshes, "\n\n"));
  }

  std::string Declaration(Node parameter, bool in_program = false) {
    if (parameter.Is<Var>()) return Text(parameter) + ": " + PrintType(parameter.type());
    return absl::StrCat(Text(parameter), in_program ? ": R.Tensor(" : ": T.Buffer(",
                        BufferArguments(parameter, /*in_signature=*/true), ")");
  }

  std::string Definition(Function function) {
    names_.locals = Naming().locals;
    const bool is_program = IsProgram(function);
    for (const std::string_view word : kProgramWords) {
      if (is_program) names_.locals.Reserve(word);
    }
    symbols_ = {function.symbols().begin(), function.symbols().end()};
    // Parameters are how callers name their arguments, so they choose first.
    for (const Node parameter : function.parameters()) Bind(parameter);
    for (const Node symbol : function.symbols()) Bind(symbol);
    return absl::StrCat(
        "def ", names_.functions.Of(function), "(",
        Join(function.parameters(),
             [&](Node parameter) { return Declaration(parameter, is_program); }),
        ")", function.type() == Type::kVoid ? "" : " -> " + PrintType(function.type()), ":");
  }

  void PrintSymbols(std::span<const Node> symbols) {
    for (const Var symbol : symbols) Line(Bind(symbol), " = ", PrintType(symbol.type()), "()");
  }

  void PrintFunction(Function function, bool is_private) {
    if (IsProgram(function)) {
      Line("@R.function", is_private ? "(private=True)" : "");
    } else {
      Line("@T.prim_func(", is_private ? "private=True, " : "", "s_tir=True)");
    }
    Line(Definition(function));
    Indented([&] {
      if (uses_type_vars_) {
        for (const Var symbol : function.symbols()) type_vars_.insert(Text(symbol));
      } else {
        PrintSymbols(function.symbols());
      }
      if (!function.annotations().empty()) Line("T.func_attr(", Dict(function.annotations()), ")");
      if (IsProgram(function)) return PrintProgram(function.body(), &declarations_);
      PrintStatement(function.body());
    });
  }

  void PrintProgram(Stmt body, Declarations* declarations) {
    for (const std::string& line :
         PrintProgramStatements(StatementsOf(body), names_, declarations)) {
      Line(line);
    }
  }

  std::string BufferArguments(Buffer buffer, bool in_signature = false) {
    // Python would evaluate a signature before its symbols exist.
    const auto size = [&](Expr expr) {
      const bool is_known = expr.Is<Constant>() || (uses_type_vars_ && symbols_.contains(expr));
      return in_signature && !is_known ? Quote(Text(expr)) : Text(expr);
    };
    const auto tuple = [&](std::span<const Node> sizes) {
      return absl::StrCat("(", Join(sizes, size), sizes.size() == 1 ? ",)" : ")");
    };
    std::string text = absl::StrCat(tuple(buffer.shape()), ", ", Quote(Name(buffer.type())));
    if (!buffer.strides().empty()) absl::StrAppend(&text, ", strides=", tuple(buffer.strides()));
    if (buffer.offset()) absl::StrAppend(&text, ", elem_offset=", size(buffer.offset()));
    if (buffer.scope() != "global") absl::StrAppend(&text, ", scope=", Quote(buffer.scope()));
    if (buffer.align() != 0) absl::StrAppend(&text, ", align=", buffer.align());
    if (buffer.layout()) absl::StrAppend(&text, ", layout=", Text(buffer.layout()));
    return text;
  }

  void PrintBuffer(Buffer buffer, const auto&... call) { Line(Bind(buffer), " = ", call..., ")"); }

  void PrintMatch(Match match) {
    const std::string source = Text(match.source());
    PrintSymbols(match.symbols());
    PrintBuffer(match.buffer(), "T.match_buffer(", source, ", ", BufferArguments(match.buffer()));
  }

  void PrintAssign(Assign assign) {
    if (!assign.mask()) {
      Line(Text(MakeLoad(assign.buffer(), assign.fields().indices)), " = ", Text(assign.value()));
      return;
    }
    Nodes args = {assign.buffer(), assign.value()};
    args.insert(args.end(), assign.indices().begin(), assign.indices().end());
    Line("T.masked_store(", Join(args), ", ", Text(assign.mask()), ")");
  }

  void PrintStatement(Stmt statement) {
    if (statement.Is<Seq>()) {
      for (const Stmt item : statement.children()) PrintStatement(item);
    } else if (IsProgramStatement(statement)) {
      PrintProgram(statement, nullptr);
    } else if (statement.Is<For>()) {
      PrintLoops(statement);
    } else if (const While loop = statement.As<While>()) {
      Line("while ", Text(loop.condition()), ":");
      Suite(loop.body());
    } else if (statement.Is<If>()) {
      PrintIf(statement);
    } else if (statement.Is<Block>()) {
      PrintBlock(statement);
    } else if (statement.Is<Launch>()) {
      PrintLaunch(statement);
    } else if (const Annotated annotated = statement.As<Annotated>()) {
      Line("with T.attr(", Dict(annotated.annotations()), "):");
      Suite(annotated.body());
    } else if (const Compose compose = statement.As<Compose>()) {
      Line("with ", PrintTileNode(compose, names_), ":");
      Suite(compose.body());
    } else if (statement.Is<TileCall>()) {
      Line(PrintTileNode(statement, names_));
    } else if (statement.Is<AnyPipeline>()) {
      const std::string call = PrintTileNode(statement, names_);
      Line(Bind(PipelineFields(statement).var), " = ", call);
    } else {
      PrintSimpleStatement(statement);
    }
  }

  void PrintSimpleStatement(Stmt statement) {
    if (statement.Is<Assign>()) {
      PrintAssign(statement);
    } else if (const Let let = statement.As<Let>()) {
      const std::string value = Text(let.value());
      Line(Bind(let.var()), ": T.let[", PrintType(let.var().type()), "] = ", value);
    } else if (const Allocate allocate = statement.As<Allocate>()) {
      PrintBuffer(allocate.buffer(), "T.alloc_buffer(", BufferArguments(allocate.buffer()));
    } else if (const View view = statement.As<View>()) {
      const std::string arguments = BufferArguments(view.buffer());
      PrintBuffer(view.buffer(), "T.decl_buffer(", arguments, ", data=", Text(view.pointer()));
    } else if (statement.Is<Match>()) {
      PrintMatch(statement);
    } else if (const Jump jump = statement.As<Jump>()) {
      Line(jump.jump_kind() == JumpKind::kBreak ? "break" : "continue");
    } else if (const Return exit = statement.As<Return>()) {
      // TVM has no bare `return`.
      Line("return ", exit.value() ? Text(exit.value()) : "0");
    } else if (const Assert check = statement.As<Assert>()) {
      Line("assert ", Text(check.condition()), ", ", Quote(check.message()));
    } else if (const Expr value = Evaluate(statement).value(); value.type() == Type::kVoid) {
      Line(Text(value));
    } else {
      Line("T.evaluate(", Text(value), ")");
    }
  }

  // Less the extents of 1 at the end.
  std::string Dimensions(std::span<const Node> extents) {
    while (extents.size() > 1 && ConstantInt(extents.back()) == 1) {
      extents = extents.first(extents.size() - 1);
    }
    return extents.size() == 1 ? Text(extents[0]) : "(" + Join(extents) + ")";
  }

  void PrintLaunch(Launch launch) {
    std::string config =
        absl::StrCat("grid=", Dimensions(launch.extents().first(kFirstThreadAxis)),
                     ", block=", Dimensions(launch.extents().subspan(kFirstThreadAxis)));
    if (!launch.cluster().empty()) config += ", cluster=" + Dimensions(launch.cluster());
    if (launch.shared_bytes()) config += ", dynamic_smem_bytes=" + Text(launch.shared_bytes());
    Line("with T.device_entry(launch=T.cuda.LaunchConfig(", config, ")):");
    Suite(launch.body());
  }

  void PrintIf(If branch) {
    for (std::string_view keyword = "if "; branch; keyword = "elif ") {
      Line(keyword, Text(branch.condition()), ":");
      Suite(branch.then_body());
      const Stmt rest = branch.else_body();
      branch = rest.As<If>();
      if (rest && !branch) {
        Line("else:");
        Suite(rest);
      }
    }
  }

  std::string LoopCall(For loop) {
    const std::string_view builder = kLoopBuilders[static_cast<size_t>(loop.loop_kind())];
    std::string text = absl::StrCat(IsPlain(loop) ? "range" : builder, "(");
    if (ConstantInt(loop.begin()) != 0 || loop.step()) text += Text(loop.begin()) + ", ";
    text += Text(EndOf(loop.begin(), loop.extent()));
    if (loop.step()) absl::StrAppend(&text, IsPlain(loop) ? ", " : ", step=", Text(loop.step()));
    if (loop.loop_kind() == LoopKind::kThreadBound) text += ", thread=" + Quote(loop.thread());
    if (!loop.annotations().empty()) text += ", annotations=" + Dict(loop.annotations());
    return text + ")";
  }

  void PrintLoops(For outermost) {
    std::vector<For> nest = {outermost};
    while (FitsGrid(outermost) && FitsGrid(nest.back().body().As<For>())) {
      const For inner = nest.back().body();
      const auto bounds_inner = [&](For outer) { return Mentions(inner.extent(), outer.var()); };
      if (std::ranges::any_of(nest, bounds_inner)) break;
      nest.push_back(inner);
    }
    const std::string call =
        nest.size() == 1
            ? LoopCall(outermost)
            : "T.grid(" + Join(nest, [&](For loop) { return Text(loop.extent()); }) + ")";
    const NameScope scope(names_.locals);
    Line("for ", Join(nest, [&](For loop) { return Bind(loop.var()); }), " in ", call, ":");
    for (const For loop : nest) loops_[loop.var()] = loop;
    Suite(nest.back().body());
    for (const For loop : nest) loops_.erase(loop.var());
  }

  // Whether the axis is just a loop's variable under another name.
  bool IsRemapped(BlockAxis axis) const {
    const auto found = loops_.find(axis.value());
    return found != loops_.end() && axis.axis_kind() <= AxisKind::kReduce &&
           axis.var().type() == axis.value().type() &&
           AsBoundOf(axis.var(), axis.domain().begin()) == found->second.begin() &&
           AsBoundOf(axis.var(), axis.domain().extent()) == found->second.extent();
  }

  void PrintRemap(std::span<const Node> axes) {
    std::string kinds;
    for (const BlockAxis axis : axes) kinds += axis.axis_kind() == AxisKind::kSpatial ? 'S' : 'R';
    const std::string values = Join(axes, [&](BlockAxis axis) { return Text(axis.value()); });
    Line(Join(axes, [&](BlockAxis axis) { return Bind(axis.var()); }), " = T.axis.remap(",
         Quote(kinds), ", [", values, "])");
  }

  void PrintAxis(BlockAxis axis) {
    const Var var = axis.var();
    Expr begin = AsBoundOf(var, axis.domain().begin());
    Expr extent = AsBoundOf(var, axis.domain().extent());
    if (begin.type() != extent.type()) {
      begin = axis.domain().begin();
      extent = axis.domain().extent();
    }
    const Expr end = EndOf(begin, extent);
    std::string text = ConstantInt(begin) == 0 ? Text(end) : "(" + Join(Nodes{begin, end}) + ")";
    absl::StrAppend(&text, ", ", Text(axis.value()));
    if (end.type() != var.type()) absl::StrAppend(&text, ", dtype=", Quote(Name(var.type())));
    Line(Bind(var), " = T.axis.", kAxisBuilders[static_cast<size_t>(axis.axis_kind())], "(", text,
         ")");
  }

  void PrintAxes(std::span<const Node> axes) {
    while (!axes.empty()) {
      const size_t run =
          std::ranges::find_if_not(axes, [&](Node a) { return IsRemapped(a); }) - axes.begin();
      if (run > 1) {
        PrintRemap(axes.first(run));
      } else {
        PrintAxis(axes[0]);
      }
      axes = axes.subspan(std::max<size_t>(run, 1));
    }
  }

  void PrintBlock(Block block) {
    Line("with T.sblock(", Quote(block.name()), "):");
    Indented([&] {
      PrintAxes(block.axes());
      if (block.predicate()) Line("T.where(", Text(block.predicate()), ")");
      for (const Buffer buffer : block.allocations()) {
        PrintBuffer(buffer, "T.sblock_alloc_buffer(", BufferArguments(buffer));
      }
      for (const Match match : block.matches()) PrintMatch(match);
      if (!block.infer_reads()) Line("T.reads(", Join(block.reads()), ")");
      if (!block.infer_writes()) Line("T.writes(", Join(block.writes()), ")");
      if (!block.annotations().empty()) Line("T.sblock_attr(", Dict(block.annotations()), ")");
      if (block.init()) {
        Line("with T.init():");
        Suite(block.init());
      }
      // A match in the block's own suite would be read as part of its header.
      const bool needs_suite = std::ranges::any_of(StatementsOf(block.body()), &Node::Is<Match>);
      PrintStatement(needs_suite ? Stmt(Annotated::Make(block.store(), {.body = block.body()}))
                                 : block.body());
    });
  }

  std::string out_;
  int depth_ = 0;
  Naming names_;
  Declarations declarations_;
  NodeSet symbols_;
  bool uses_type_vars_ = false;
  std::set<std::string> type_vars_;
  // The loops around the statement that is being printed, by their variables.
  NodeMap<For> loops_;
};

}  // namespace

std::string PrintScript(Node node) { return Printer().Print(node); }

std::string PrintHeading(Node node) {
  constexpr size_t kMaxLength = 200;
  std::string text = Printer().Introduce(node);
  text.resize(std::min(text.size(), text.find('\n')));
  if (text.size() <= kMaxLength) return text.empty() ? "pass" : text;
  size_t length = kMaxLength;
  while (length > 0 && python::IsContinuationByte(text[length])) --length;
  return text.substr(0, length) + "...";
}

}  // namespace kiln
