#include "core/ir/verifier.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ir/traversal.h"

namespace kiln {
namespace {

// A bracket holds up to one operator of each precedence, and a statement up to three nodes.
constexpr uint32_t kMaxNesting = 2 * kMaxBracketNesting + 3 * kMaxStatementNesting;

std::string_view NameOf(Node name) {
  return name.Is<Var>() ? Var(name).name() : Buffer(name).name();
}

// What a launch can compute from its arguments before the kernel starts.
bool IsSizeArithmetic(Node node) {
  if (!IsInteger(node.type())) return false;
  if (!node.Is<Call>()) return !node.Is<Load>();
  constexpr Op kAllowed[] = {Op::kAdd,      Op::kSub,      Op::kMul, Op::kFloorDiv, Op::kFloorMod,
                             Op::kTruncDiv, Op::kTruncMod, Op::kMin, Op::kMax,      Op::kCast};
  return std::ranges::count(kAllowed, Call(node).op()) != 0;
}

class Verifier {
 public:
  explicit Verifier(Provenance provenance) : is_input_(provenance == Provenance::kInput) {}

  std::optional<Violation> Run(Node root) {
    origin_ = root.origin();
    Require(root.Is<Module>() || root.Is<Function>(), "expected a module or a function");
    Require(!is_input_ || root.tree_size() <= kMaxNodes, "the source exceeds the limit of ",
            kMaxNodes, " nodes");
    Require(!is_input_ || root.nesting() <= kMaxNesting, "the source exceeds the limit of ",
            kMaxBracketNesting, " nested brackets or ", kMaxStatementNesting, " nested statements");
    Walk(root, [&](Node node) { return CheckFields(node); });
    Walk(root, [&](Node node) { return !violation_ && CheckTypes(node); });
    if (violation_) return violation_;
    if (root.Is<Function>()) {
      CheckFunction(root);
    } else {
      CheckModule(root);
    }
    return violation_;
  }

 private:
  bool Require(bool condition, const auto&... words) {
    if (!condition && !violation_) violation_ = {origin_, absl::StrCat(words...)};
    return !violation_;
  }

  void Locate(Node node) {
    if (node.origin() != 0 && !node.Is<Var>() && !node.Is<Buffer>()) origin_ = node.origin();
  }

  bool CheckFields(Node node) {
    Locate(node);
    const KindInfo& kind = Info(node.kind());
    const bool is_typed = node.Is<AnyExpr>() || node.Is<Buffer>();
    Require(is_typed == (node.type() != Type::kVoid), "a ", kind.name, " cannot have the type ",
            Name(node.type()));
    for (size_t i = 0; i < kind.fields.size(); ++i) {
      const FieldInfo& field = kind.fields[i];
      if (field.form == FieldInfo::kNumber) {
        Require(node.NumberOf(i) <= field.max_number, kind.name, ".", field.name,
                " is out of range");
      } else if (field.form != FieldInfo::kText) {
        for (const Node child : node.ChildrenOf(i)) {
          Require(child ? field.accepts(child) : field.role == Role::kOptional, kind.name, ".",
                  field.name, " cannot hold ", child ? Info(child.kind()).name : "nothing");
        }
      }
    }
    return !violation_;
  }

  void RequireType(Expr expr, Type type, std::string_view what) {
    if (!expr) return;
    Require(expr.type() == type, what, " must be ", Name(type), ", not ", Name(expr.type()));
  }

  void RequireIntegers(std::span<const Node> exprs, std::string_view what) {
    for (const Expr expr : exprs) {
      if (!expr) continue;
      Require(IsInteger(expr.type()), what, " must be an integer, not ", Name(expr.type()));
    }
  }

  void RequireRank(Buffer buffer, size_t count) {
    Require(count == buffer.shape().size(), "'", buffer.name(), "' has ", buffer.shape().size(),
            " dimensions, but ", count, " indices are given");
  }

  void CheckAccess(Buffer buffer, std::span<const Node> indices, Expr value) {
    RequireRank(buffer, indices.size());
    RequireIntegers(indices, "an index");
    RequireType(value, buffer.type(), "an element of this buffer");
  }

  void CheckBuffer(Buffer buffer) {
    RequireIntegers(buffer.children(), "a size");
    // A buffer counts as one node of whatever mentions it.
    Require(!is_input_ || buffer.tree_size() <= kMaxNodes, "the shape of '", buffer.name(),
            "' exceeds the limit of ", kMaxNodes, " nodes");
    Require(buffer.shape().size() <= kMaxRank, "'", buffer.name(), "' exceeds the limit of ",
            kMaxRank, " dimensions");
    Require(buffer.strides().empty() || buffer.strides().size() == buffer.shape().size(), "'",
            buffer.name(), "' needs one stride for each dimension");
    for (const Expr extent : buffer.shape()) {
      Require(ConstantInt(extent).value_or(0) >= 0, "'", buffer.name(), "' has a negative extent");
    }
  }

  void CheckCall(Call call) {
    Require(!is_input_ || !Info(call.op()).internal, Info(call.op()).name, " is internal to Kiln");
    const absl::StatusOr<Type> type = ResultType(call.op(), call.args(), call.type());
    if (Require(type.ok(), type.status().message())) RequireType(call, *type, "the result");
  }

  void CheckLoop(For loop) {
    RequireIntegers({{loop.var()}}, "a loop variable");
    for (const Expr bound : {loop.begin(), loop.extent(), loop.step()}) {
      RequireType(bound, loop.var().type(), "a bound of this loop");
    }
    Require(ConstantInt(loop.step()).value_or(1) > 0, "a loop's step must be positive");
    if (loop.loop_kind() == LoopKind::kLanes) {
      Require(!is_input_ && ConstantInt(loop.extent()).value_or(0) > 0, "a bad loop of lanes");
    }
  }

  bool CheckTypes(Node node) {
    Locate(node);
    switch (node.kind()) {
      case Kind::kConstant:
        Require(Value::FromBits(node.type(), Constant(node).bits()) == ValueOf(node),
                "a constant does not fit ", Name(node.type()));
        break;
      case Kind::kBuffer:
        CheckBuffer(node);
        break;
      case Kind::kLoad:
        CheckAccess(Load(node).buffer(), Load(node).indices(), node);
        break;
      case Kind::kAssign:
        CheckAccess(Assign(node).buffer(), Assign(node).indices(), Assign(node).value());
        break;
      case Kind::kCall:
        CheckCall(node);
        break;
      case Kind::kRange:
        RequireIntegers(node.children(), "a bound of a range");
        break;
      case Kind::kRegion:
        RequireRank(Region(node).buffer(), Region(node).ranges().size());
        break;
      case Kind::kBlockAxis:
        RequireIntegers({{BlockAxis(node).var(), BlockAxis(node).value()}}, "an axis");
        break;
      case Kind::kLet:
        RequireType(Let(node).value(), Let(node).var().type(), "the value");
        break;
      case Kind::kFor:
        CheckLoop(node);
        break;
      case Kind::kWhile:
      case Kind::kIf:
      case Kind::kBlock:
      case Kind::kAssert:
        RequireType(node.children()[0], Type::kBool, "a condition");
        break;
      case Kind::kVar:
      case Kind::kString:
      case Kind::kTuple:
      case Kind::kAnnotation:
      case Kind::kSeq:
      case Kind::kAllocate:
      case Kind::kAnnotated:
      case Kind::kEvaluate:
      case Kind::kFunction:
      case Kind::kModule:
        break;
    }
    return !violation_;
  }

  void CheckModule(Module module) {
    absl::flat_hash_set<std::string_view> names;
    for (const Function function : module.functions()) {
      Locate(function);
      Require(names.insert(function.name()).second, "two functions are named '", function.name(),
              "'");
      CheckFunction(function);
    }
  }

  void CheckFunction(Function function) {
    Locate(function);
    ever_bound_.clear();
    for (const Node symbol : function.symbols()) Bind(symbol);
    // A shape may use an integer parameter that comes after it.
    for (const Node parameter : function.parameters()) {
      if (parameter.Is<Var>()) Bind(parameter);
    }
    NodeSet defined;
    for (const Node parameter : function.parameters()) {
      if (!parameter.Is<Buffer>()) continue;
      Bind(parameter);
      defined.insert(parameter.children().begin(), parameter.children().end());
      Walk(parameter, [&](Node node) {
        return Require(node == parameter || IsSizeArithmetic(node), "the shape of '",
                       NameOf(parameter), "' may use only integer + - * // % min and max");
      });
    }
    if (is_input_) {
      Require(std::ranges::equal(function.symbols(), FindSymbols(function.parameters())),
              "the function's symbols are not those of its parameters");
      for (const Var symbol : function.symbols()) {
        Require(defined.contains(symbol), "no argument defines '", symbol.name(),
                "': it must be a parameter, or alone be an extent of one");
      }
    }
    for (const Node annotation : function.annotations()) CheckUses(annotation);
    CheckScopes(function.body(), 0);
    Unbind(0);
  }

  void Bind(Node name) {
    for (const Expr size : name.children()) CheckUses(size);
    in_scope_.insert(name);
    Require(ever_bound_.insert(name).second, "'", NameOf(name), "' is bound twice");
    bindings_.push_back(name);
  }

  void Unbind(size_t kept) {
    for (; bindings_.size() > kept; bindings_.pop_back()) in_scope_.erase(bindings_.back());
  }

  void CheckUses(Node root) {
    Walk(root, [&](Node node) {
      if (!node.Is<AnyParameter>()) return !violation_;
      Require(in_scope_.contains(node), "'", NameOf(node), "' is used outside its scope");
      return false;
    });
  }

  void CheckScopes(Node node, uint32_t nesting) {
    Locate(node);
    if (!Require(!is_input_ || nesting <= kMaxStatementNesting, "the source exceeds the limit of ",
                 kMaxStatementNesting, " nested statements")) {
      return;
    }
    const size_t outer = bindings_.size();
    const std::span<const FieldInfo> fields = Info(node.kind()).fields;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].accepts == nullptr) continue;
      for (const Node child : node.ChildrenOf(i)) {
        if (fields[i].role == Role::kBinder) {
          Bind(child);
        } else if (child.Is<AnyStmt>() || child.Is<BlockAxis>()) {
          Require(node.Is<Seq>() || !(child.Is<Let>() || child.Is<Allocate>()),
                  "a declaration must be in a sequence");
          CheckScopes(child, nesting + !node.Is<Seq>());
        } else {
          CheckUses(child);
        }
      }
    }
    // These bind for their parent.
    if (!node.Is<Let>() && !node.Is<Allocate>() && !node.Is<BlockAxis>()) Unbind(outer);
  }

  const bool is_input_;
  std::optional<Violation> violation_;
  uint32_t origin_ = 0;
  Nodes bindings_;
  NodeSet in_scope_;
  NodeSet ever_bound_;
};

}  // namespace

std::optional<Violation> Verify(Node root, Provenance provenance) {
  return Verifier(provenance).Run(root);
}

}  // namespace kiln
