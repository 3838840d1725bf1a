#include "core/compiler/outline.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/analysis/simplifier.h"
#include "core/formats/print/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/launch.h"

namespace kiln {
namespace {

constexpr std::string_view kLoopWords[] = {"for",    "parallel", "vectorize",
                                           "unroll", "bind",     "lanes"};
static_assert(std::size(kLoopWords) == static_cast<size_t>(LoopKind::kLast) + 1);

constexpr size_t kMostColumns = 60;

// An outline is not read back, so it needs neither the types of constants nor the module's name.
std::string Plain(std::string script) {
  constexpr std::string_view kTyped = "T.int64(";
  for (size_t start = 0; (start = script.find(kTyped, start)) != std::string::npos;) {
    const size_t end = script.find_first_not_of("-0123456789", start + kTyped.size());
    if (script[end] == ')') script.erase(end, 1).erase(start, kTyped.size());
    ++start;
  }
  return absl::StrReplaceAll(script, {{"T.", ""}});
}

class Outliner {
 public:
  explicit Outliner(Function function) : function_(function), simplifier_(function) {}

  std::string Print() && {
    for (const Node parameter : function_.parameters()) names_.locals.Bind(parameter);
    Nest(function_.body());
    return std::move(out_);
  }

 private:
  std::string Text(Node node) { return Plain(PrintExpression(node, names_)); }
  // The edges of tiles make for long extents and conditions, which say little.
  std::string Brief(Expr expr) {
    std::string text = Text(expr);
    if (text.size() <= kMostColumns) return text;
    constexpr int64_t kMostUsefulBound = 1 << 16;
    if (IsSigned(expr.type()) && simplifier_.Bounds(expr).high <= kMostUsefulBound) {
      return absl::StrCat("up to ", simplifier_.Bounds(expr).high);
    }
    return text.substr(0, text.rfind(' ', kMostColumns)) + " ...";
  }
  std::string Join(std::span<const Node> nodes) {
    return absl::StrJoin(nodes, ", ", [&](std::string* out, Node node) { *out += Text(node); });
  }

  // Copies of one statement, as unrolling by hand leaves, get one line.
  void Line(const auto&... words) {
    std::string line = absl::StrCat(std::string(2 * depth_, ' '), words..., "\n");
    if (line != last_) out_ += line;
    last_ = std::move(line);
  }

  void Nest(Stmt body) {
    const NameScope scope(names_.locals);
    ++depth_;
    Outline(body);
    --depth_;
  }

  void OutlineLoop(For loop) {
    const NameScope scope(names_.locals);
    const std::string extent = Brief(loop.extent());
    simplifier_.SetRange(loop.var(), loop.extent());
    Line(kLoopWords[static_cast<int>(loop.loop_kind())], " ", names_.locals.Bind(loop.var()),
         " in ", extent, loop.thread().empty() ? "" : " to ", loop.thread(), ":");
    Nest(loop.body());
  }

  void OutlineBranch(If branch) {
    if (AsCall(branch.condition(), Op::kTensorsOverlap) ||
        AsCall(branch.condition(), Op::kTensorsOverlapPartly)) {
      Line("# A call whose tensors overlap runs the loops as written.");
      if (branch.else_body()) Outline(branch.else_body());
      return;
    }
    Line("if ", Brief(branch.condition()), ":");
    Nest(branch.then_body());
    if (!branch.else_body()) return;
    Line("else:");
    Nest(branch.else_body());
  }

  // The buffers that it reads, itself or through variables.
  Nodes SourcesOf(Expr value) {
    Nodes buffers;
    const auto add = [&](Node buffer) {
      if (std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
    };
    Walk(value, [&](Node node) {
      if (node.Is<Load>()) add(Load(node).buffer());
      if (node.Is<Var>()) std::ranges::for_each(sources_[node], add);
      return node.Is<AnyExpr>();
    });
    return buffers;
  }

  void OutlineStore(Assign store) {
    const Nodes read = SourcesOf(store.value());
    Line(Text(store.buffer()), " <- ", read.empty() ? Brief(store.value()) : Join(read));
  }

  void Outline(Stmt statement) {
    if (statement.Is<For>()) return OutlineLoop(statement);
    if (statement.Is<Assign>()) return OutlineStore(statement);
    if (statement.Is<If>() &&
        (statement.Contains(Kind::kFor) || statement.Contains(Kind::kLaunch))) {
      return OutlineBranch(statement);
    }
    if (const Launch launch = statement.As<Launch>()) {
      Line("launch grid (", Join(launch.extents().first(kFirstThreadAxis)), "), block (",
           Join(launch.extents().subspan(kFirstThreadAxis)), "):");
      return Nest(launch.body());
    }
    if (const While loop = statement.As<While>()) {
      Line("while ", Brief(loop.condition()), ":");
      return Nest(loop.body());
    }
    if (const Allocate allocate = statement.As<Allocate>()) {
      const Buffer buffer = allocate.buffer();
      return Line("allocate ", names_.locals.Bind(buffer), ": ", Name(buffer.type()), "[",
                  Join(buffer.shape()), "]", buffer.scope() == "global" ? "" : " in ",
                  buffer.scope() == "global" ? "" : buffer.scope());
    }
    if (const Let let = statement.As<Let>()) sources_[let.var()] = SourcesOf(let.value());
    if (const TileCall call = statement.As<TileCall>()) return Line(Info(call.op()).name);
    if (const Evaluate effect = statement.As<Evaluate>(); effect && effect.value().Is<Call>()) {
      return Line(Info(Call(effect.value()).op()).name);
    }
    for (const Node child : statement.children()) {
      if (child.Is<AnyStmt>()) Outline(child);
    }
  }

  const Function function_;
  Simplifier simplifier_;
  Naming names_;
  NodeMap<Nodes> sources_;
  std::string out_, last_;
  int depth_ = 0;
};

}  // namespace

std::string PrintOutline(Function function) { return Outliner(function).Print(); }

}  // namespace kiln
