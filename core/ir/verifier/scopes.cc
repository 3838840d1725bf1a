#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/layout.h"
#include "core/ir/tile.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier/verdict.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

using enum ErrorCode;

// Whether no path reaches the end of it.
bool AlwaysLeaves(Stmt statement) {
  if (statement.Is<Seq>()) return std::ranges::any_of(statement.children(), AlwaysLeaves);
  if (const If branch = statement.As<If>()) {
    return AlwaysLeaves(branch.then_body()) && AlwaysLeaves(branch.else_body());
  }
  if (const While loop = statement.As<While>()) {
    return ConstantInt(loop.condition()) == 1 && !JumpsOut(loop.body(), JumpKind::kBreak);
  }
  if (const Block block = statement.As<Block>()) {
    return !block.predicate() && AlwaysLeaves(block.body());
  }
  if (statement.Is<Annotated>()) return AlwaysLeaves(Annotated(statement).body());
  if (statement.Is<Assert>()) return ConstantInt(Assert(statement).condition()) == 0;
  return statement.Is<Return>();
}

class ScopeVerifier {
 public:
  ScopeVerifier(Function function, Verdict& verdict) : function_(function), verdict_(verdict) {}

  void Run() {
    verdict_.Locate(function_);
    CheckParameters();
    for (const Node annotation : function_.annotations()) CheckUses(annotation);
    CheckScopes(function_.body(), {});
    verdict_.Locate(function_);
    if (function_.type() == Type::kVoid || !verdict_.is_input() || !verdict_.ok()) return;
    verdict_.Require(AlwaysLeaves(function_.body()), kBadReturn, "'", function_.name(),
                     "' can reach its end without returning a value");
  }

 private:
  struct Place {
    uint32_t nesting = 0;
    bool in_loop = false;
    bool in_launch = false;
  };

  void CheckParameters() {
    for (const Node symbol : function_.symbols()) Bind(symbol);
    // A shape may use an integer parameter that comes after it.
    for (const Node parameter : function_.parameters()) {
      if (parameter.Is<Var>()) Bind(parameter);
    }
    NodeSet defined;
    for (const Node parameter : function_.parameters()) {
      if (!parameter.Is<Buffer>()) continue;
      Bind(parameter);
      defined.insert(parameter.children().begin(), parameter.children().end());
      if (!verdict_.is_input()) continue;
      const Buffer buffer = parameter;
      verdict_.Require(!buffer.type().is_vector() || (buffer.strides().empty() && !buffer.offset()),
                       kUnsupported, "'", buffer.name(),
                       "' has vector elements, so as a parameter it can have no strides or offset");
      if (buffer.layout() && tiles::ShapeOf(buffer.shape())) {
        const tiles::Layout layout = tiles::FromNode(buffer.layout());
        verdict_.Require(tiles::Span(layout) <= tiles::Count(*tiles::ShapeOf(buffer.shape())) &&
                             !buffer.offset(),
                         kBadShape, "the layout of the parameter '", buffer.name(),
                         "' must stay within its tensor, with no gaps, copies or offset");
      }
      Walk(parameter, [&](Node node) {
        return verdict_.Require(node.category() == Category::kPart || IsSizeArithmetic(node),
                                kBadShape, "the shape of '", NameOf(parameter),
                                "' may use only integer + - * // % min and max");
      });
    }
    if (!verdict_.is_input()) return;
    verdict_.Require(std::ranges::equal(function_.symbols(), FindSymbols(function_.parameters())),
                     kMalformed, "the function's symbols are not those of its parameters");
    for (const Var symbol : function_.symbols()) {
      verdict_.Require(defined.contains(symbol), kUndefinedSymbol, "no argument defines '",
                       symbol.name(), "': it must be a parameter, or alone be an extent of one");
    }
  }

  void Bind(Node name) {
    for (const Expr size : name.children()) CheckUses(size);
    in_scope_.insert(name);
    verdict_.Require(ever_bound_.insert(name).second, kRedefinition, "'", NameOf(name),
                     "' is bound twice");
    bindings_.push_back(name);
  }

  // `takes` is that of the parameter, for an operand of a tile call.
  void CheckUses(Node root, Takes takes = Takes::kValue) {
    Walk(root, [&](Node node) {
      if (AsCall(node, Op::kTileIndex)) {
        verdict_.Require(takes == Takes::kFormula, kBadTile,
                         "tile_index can stand only in the pred of a select");
      } else if (takes != Takes::kPipeline && verdict_.is_input() && pipelines_.contains(node)) {
        verdict_.Require(false, kBadTile, "the pipeline '", NameOf(node), "' is no value");
      }
      if (!node.Is<AnyParameter>()) return verdict_.ok() && !node.Is<Function>();
      verdict_.Require(in_scope_.contains(node), kOutOfScope, "'", NameOf(node),
                       "' is used outside its scope");
      return false;
    });
  }

  void CheckTileCall(TileCall call) {
    const std::span<const Parameter> parameters = Info(call.op()).signature.parameters();
    for (size_t i = 0; i < parameters.size(); ++i)
      CheckUses(call.operands()[i], parameters[i].takes);
    for (const Node hint : call.hints()) CheckUses(hint);
    const Node var = OperandOf(call, "pipeline");
    if (!var || !verdict_.Require(pipelines_.contains(var), kBadTile, PrimitiveName(call.op()),
                                  ": '", NameOf(var), "' is not a pipeline")) {
      return;
    }
    verdict_.Require(!IsCopy(call) || pipelines_.at(var).Is<CopyPipeline>(), kBadTile, "copy: '",
                     NameOf(var), "' is no CopyPipeline; make it with Tx.alloc_copy_pipeline");
  }

  void CheckStatement(Node node, Place place) {
    if (const Jump jump = node.As<Jump>()) {
      verdict_.Require(place.in_loop, kJumpOutsideLoop, "'",
                       jump.jump_kind() == JumpKind::kBreak ? "break" : "continue",
                       "' is outside any loop");
    } else if (const Return exit = node.As<Return>()) {
      const Type type = exit.value() ? exit.value().type() : Type::kVoid;
      if (place.in_launch) {
        verdict_.Require(!exit.value() || !verdict_.is_input(), kBadReturn,
                         "a GPU thread cannot return a value");
        return;
      }
      verdict_.Require(type == function_.type() && !(exit.value() && type == Type::kVoid),
                       kBadReturn, "'", function_.name(), "' returns ", Name(function_.type()),
                       ", not ", Name(type));
    } else if (node.Is<AnyPipeline>()) {
      pipelines_[node.children().back()] = node;
    } else if (node.Is<Launch>()) {
      verdict_.Require(!place.in_launch, kMisplacedStatement, "a launch cannot hold another");
    } else if (const Match match = node.As<Match>()) {
      for (const Var symbol : match.symbols()) {
        verdict_.Require(std::ranges::count(match.buffer().children(), symbol) != 0,
                         kUndefinedSymbol, "the region does not define '", symbol.name(),
                         "': it must alone be an extent, a stride or the offset");
      }
    }
  }

  void CheckScopes(Node node, Place place) {
    verdict_.Locate(node);
    CheckStatement(node, place);
    if (!verdict_.Require(!verdict_.is_input() || place.nesting <= kMaxStatementNesting, kLimit,
                          "the source exceeds the limit of ", kMaxStatementNesting,
                          " nested statements")) {
      return;
    }
    if (node.Is<TileCall>()) return CheckTileCall(node);
    const Place inside = {
        place.nesting + !node.Is<Seq>(),
        (place.in_loop && !node.Is<Launch>()) || node.Is<For>() || node.Is<While>(),
        place.in_launch || node.Is<Launch>()};
    const size_t outer = bindings_.size();
    const std::span<const FieldInfo> fields = Info(node.kind()).fields;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].accepts == nullptr) continue;
      for (const Node child : node.ChildrenOf(i)) {
        if (fields[i].role == Role::kBinder) {
          Bind(child);
        } else if (child.Is<AnyStmt>() || child.Is<BlockAxis>()) {
          verdict_.Require(fields[i].form == FieldInfo::kList || !child.Is<AnyDeclaration>(),
                           kMalformed, "a declaration must be in a sequence");
          CheckScopes(child, inside);
        } else {
          CheckUses(child);
        }
      }
    }
    // These bind for their parent.
    if (node.Is<AnyDeclaration>() || node.Is<BlockAxis>()) return;
    for (; bindings_.size() > outer; bindings_.pop_back()) in_scope_.erase(bindings_.back());
  }

  const Function function_;
  Verdict& verdict_;
  Nodes bindings_;
  NodeSet in_scope_;
  NodeSet ever_bound_;
  // By their variables.
  NodeMap<Stmt> pipelines_;
};

}  // namespace

void VerifyScopes(Function function, Verdict& verdict) { ScopeVerifier(function, verdict).Run(); }

}  // namespace kiln
