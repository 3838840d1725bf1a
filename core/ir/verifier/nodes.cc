#include <bit>

#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/launch.h"
#include "core/ir/layout.h"
#include "core/ir/ptx.h"
#include "core/ir/traversal.h"
#include "core/ir/verifier/verdict.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

using enum ErrorCode;

bool SuitsKind(Node node) {
  const Type type = node.type();
  if (node.Is<Constant>()) return IsScalar(type);
  if (node.Is<Buffer>()) return IsScalar(type.element());
  if (node.Is<Word>()) return type == Type::kVoid;
  if (node.Is<Function>() || node.Is<Call>() || node.Is<Invoke>()) return true;
  return node.Is<AnyExpr>() == (type != Type::kVoid);
}

class NodeVerifier {
 public:
  explicit NodeVerifier(Verdict& verdict) : verdict_(verdict) {}

  bool CheckForm(Node node) {
    verdict_.Locate(node);
    if (SuitsKind(node)) return CheckFields(node);
    return Require(false, kTypeMismatch, "a ", Info(node.kind()).name, " cannot have the type ",
                   Name(node.type()));
  }

  bool CheckFields(Node node) {
    const KindInfo& kind = Info(node.kind());
    for (size_t i = 0; i < kind.fields.size(); ++i) {
      const FieldInfo& field = kind.fields[i];
      if (field.form == FieldInfo::kNumber) {
        Require(node.NumberOf(i) <= field.max_number, kMalformed, kind.name, ".", field.name,
                " is out of range");
      } else if (field.form != FieldInfo::kText) {
        for (const Node child : node.ChildrenOf(i)) {
          // Anywhere else, a script would say a String.
          const bool is_stray_word = child.Is<Word>() && !node.Is<Call>();
          Require(child ? field.accepts(child) && !is_stray_word : field.role == Role::kOptional,
                  kMalformed, kind.name, ".", field.name, " cannot hold ",
                  child ? Info(child.kind()).name : "nothing");
        }
      }
    }
    return verdict_.ok();
  }

  bool CheckTypes(Node node) {
    verdict_.Locate(node);
    switch (node.kind()) {
      case Kind::kConstant:
        Require(Value::FromBits(node.type(), Constant(node).bits()) == ValueOf(node), kTypeMismatch,
                "a constant does not fit ", Info(node.type()).name);
        break;
      case Kind::kBuffer:
        CheckBuffer(node);
        break;
      case Kind::kLoad:
        CheckAccess(Load(node).buffer(), Load(node).indices(), node);
        break;
      case Kind::kAssign:
        CheckAssign(node);
        break;
      case Kind::kAddress:
        RequireNotSpread(Address(node).buffer());
        RequireRank(Address(node).buffer(), Address(node).indices().size());
        RequireIntegers(Address(node).indices(), "an index");
        [[fallthrough]];
      case Kind::kStorage:
        RequireType(node, node.children()[0].type().Pointer(), "this pointer");
        break;
      case Kind::kCall:
        CheckCall(node);
        break;
      case Kind::kInvoke:
        verdict_.Require(CheckArguments(Invoke(node).callee(), Invoke(node).args()), kBadArgument);
        RequireType(node, Invoke(node).callee().type(), "the result");
        break;
      case Kind::kRange:
        RequireIntegers(node.children(), "a bound of a range");
        RequireNoEffect(node, "a range");
        break;
      case Kind::kRegion:
        RequireRank(Region(node).buffer(), Region(node).ranges().size());
        break;
      case Kind::kBlockAxis:
        RequireIntegers({{BlockAxis(node).var(), BlockAxis(node).value()}}, "an axis");
        RequireNoEffect(node, "a block's header");
        break;
      case Kind::kLet:
        RequireType(Let(node).value(), Let(node).var().type(), "the value");
        break;
      case Kind::kView:
        Require(View(node).pointer().type().is_pointer(), kTypeMismatch, "'",
                View(node).buffer().name(), "' needs a pointer to its storage");
        break;
      case Kind::kMatch:
        verdict_.Require(CheckMatch(Match(node).buffer(), Match(node).source()), kBadMatch);
        break;
      case Kind::kFor:
        CheckLoop(node);
        break;
      case Kind::kLaunch:
        CheckLaunch(node);
        break;
      case Kind::kBlock:
        RequireNoEffect(Block(node).predicate(), "a block's header");
        [[fallthrough]];
      case Kind::kWhile:
      case Kind::kIf:
      case Kind::kAssert:
        RequireType(node.children()[0], Type::kBool, "a condition");
        break;
      case Kind::kAnnotation:
        RequireNoEffect(node, "an annotation");
        break;
      case Kind::kFunction:
        Require(!node.type().is_pointer(), kBadReturn, "a function cannot return a pointer");
        break;
      case Kind::kWeight:
      case Kind::kKernelCall:
      case Kind::kReshaped:
        VerifyProgramNode(node, verdict_);
        break;
      case Kind::kDeviceMesh:
      case Kind::kPlacement:
      case Kind::kDistributionAttrs:
      case Kind::kPlaced:
      case Kind::kExchange:
      case Kind::kShipment:
        VerifyMeshNode(node, verdict_);
        break;
      case Kind::kVar:
      case Kind::kWord:
      case Kind::kTileLayout:
      case Kind::kLayoutTerm:
      case Kind::kString:
      case Kind::kTuple:
      case Kind::kSeq:
      case Kind::kAllocate:
      case Kind::kJump:
      case Kind::kReturn:
      case Kind::kAnnotated:
      case Kind::kEvaluate:
      case Kind::kTileCall:
      case Kind::kCompose:
      case Kind::kPipeline:
      case Kind::kCopyPipeline:
      case Kind::kYield:
      case Kind::kModule:
        break;
    }
    return verdict_.ok();
  }

 private:
  bool Require(bool condition, ErrorCode code, const auto&... words) {
    return verdict_.Require(condition, code, words...);
  }

  void RequireType(Expr expr, Type type, std::string_view what) {
    if (!expr || expr.type() == type) return;
    Require(false, kTypeMismatch, what, " must be ", Name(type), ", not ", Name(expr.type()));
  }

  void RequireIntegers(std::span<const Node> exprs, std::string_view what) {
    for (const Expr expr : exprs) {
      if (!expr || IsInteger(expr.type())) continue;
      Require(false, kIndexType, what, " must be an integer, not ", Name(expr.type()));
    }
  }

  void RequireRank(Buffer buffer, size_t count) {
    Require(count == buffer.shape().size(), kIndexCount, "'", buffer.name(), "' has ",
            buffer.shape().size(), " dimensions, but ", count, " indices are given");
  }

  void RequireNoEffect(Node node, std::string_view where) {
    Require(!node || !node.has_effect(), kMisplacedEffect, "a call or an atomic cannot stand in ",
            where, "; give its result a name first");
  }

  void RequireNotSpread(Buffer buffer) {
    Require(
        !tiles::IsSpread(buffer), kBadArgument, "'", buffer.name(),
        "' is spread over threads, so it cannot be indexed; use .local() for this thread's share");
  }

  void CheckLayout(Buffer buffer) {
    Buffer::Fields fields = buffer.fields();
    const tiles::Layout layout = tiles::FromNode(buffer.layout());
    if (!verdict_.Require(tiles::SetLayout(buffer.store(), fields, layout), kBadShape)) return;
    Require(buffer.strides().empty() && !buffer.type().is_vector(), kBadShape, "'", buffer.name(),
            "' has a layout, so it can have neither strides nor vector elements");
    Require(buffer.scope() == "local" || !tiles::IsSpread(buffer), kBadShape, "'", buffer.name(),
            "' must be local to be spread over threads");
  }

  void CheckAccess(Buffer buffer, std::span<const Node> indices, Expr value) {
    RequireNotSpread(buffer);
    RequireRank(buffer, indices.size());
    const bool ends_in_vector = !indices.empty() && IsInteger(indices.back().type().element());
    RequireIntegers(indices.first(indices.size() - ends_in_vector), "an index");
    const Type type = AccessType(buffer, indices);
    Require(type != Type::kVoid, kLimit, "an access exceeds the limit of ", kMaxLanes, " lanes");
    RequireType(value, type, "an element of this buffer");
  }

  void CheckAssign(Assign assign) {
    CheckAccess(assign.buffer(), assign.indices(), assign.value());
    if (!assign.mask() || !verdict_.ok()) return;
    const int lanes = assign.value().type().lanes() / assign.buffer().type().lanes();
    RequireType(assign.mask(), Type(Type::kBool).WithLanes(lanes), "the mask");
    RequireNoEffect(assign, "a masked store");
  }

  void CheckBuffer(Buffer buffer) {
    RequireIntegers(SizesOf(buffer), "a size");
    RequireNoEffect(buffer, "a buffer's shape");
    if (buffer.layout()) CheckLayout(buffer);
    constexpr uint32_t kMaxAlignment = 4096;
    Require(std::has_single_bit(AlignmentOf(buffer)) && buffer.align() <= kMaxAlignment, kBadShape,
            "the alignment of '", buffer.name(), "' must be a power of two, up to ", kMaxAlignment);
    // A buffer counts as one node of whatever mentions it.
    Require(!verdict_.is_input() || buffer.tree_size() <= kMaxNodes, kLimit, "the shape of '",
            buffer.name(), "' exceeds the limit of ", kMaxNodes, " nodes");
    Require(buffer.shape().size() <= kMaxRank || !verdict_.is_input(), kLimit, "'", buffer.name(),
            "' exceeds the limit of ", kMaxRank, " dimensions");
    Require(buffer.strides().empty() || buffer.strides().size() == buffer.shape().size(), kBadShape,
            "'", buffer.name(), "' needs one stride for each dimension");
    for (const Expr extent : buffer.shape()) {
      Require(ConstantInt(extent).value_or(0) >= 0, kBadShape, "'", buffer.name(),
              "' has a negative extent");
    }
  }

  void CheckCall(Call call) {
    const OperatorInfo& info = Info(call.op());
    if (!Require(info.presence == Presence::kNode ||
                     (info.presence == Presence::kInternal && !verdict_.is_input()),
                 kMalformed, info.name, " cannot be the operator of a Call")) {
      return;
    }
    const absl::StatusOr<Type> type =
        ResultType({call.store(), call.op(), call.args(), call.type()});
    if (verdict_.Require(type.status(), kBadArgument)) RequireType(call, *type, "the result");
    if (verdict_.ok() && verdict_.is_input() && call.op() == Op::kPtx) {
      verdict_.Require(ptx::CheckImmediates(call, /*is_final=*/false), kBadArgument);
    }
    if (!verdict_.ok() || info.effect != Effect::kLazy) return;
    for (const Expr arm : call.args().subspan(1)) {
      if (call.args()[0].type().is_vector()) RequireNoEffect(arm, "some lanes of a vector");
      if (arm.type().is_pointer()) RequireNoEffect(arm, "a choice of pointers");
    }
  }

  void CheckLoop(For loop) {
    RequireIntegers({{loop.var()}}, "a loop variable");
    for (const Expr bound : {loop.begin(), loop.extent(), loop.step()}) {
      RequireType(bound, loop.var().type(), "a bound of this loop");
    }
    Require(ConstantInt(loop.step()).value_or(1) > 0, kBadLoop, "a loop's step must be positive");
    if (loop.loop_kind() == LoopKind::kLanes) {
      Require(!verdict_.is_input() && ConstantInt(loop.extent()).value_or(0) > 0, kMalformed,
              "a bad loop of lanes");
    }
  }

  void CheckLaunch(Launch launch) {
    Require(launch.extents().size() == kThreadTags.size() &&
                (launch.cluster().empty() || launch.cluster().size() == kFirstThreadAxis),
            kMalformed, "a launch has six extents, and none or three for its clusters");
    const std::span<const Node> sizes = launch.children().first(launch.children().size() - 1);
    RequireIntegers(sizes, "a size of a launch");
    for (const Expr size : sizes) RequireNoEffect(size, "a size of a launch");
    for (const Expr extent : sizes.first(sizes.size() - 1)) {
      Require(!verdict_.is_input() || ConstantInt(extent).value_or(1) > 0, kBadLaunch,
              "an extent of a launch must be positive");
    }
  }

  Verdict& verdict_;
};

}  // namespace

void VerifyNodes(Node root, Verdict& verdict) {
  NodeVerifier verifier(verdict);
  Walk(root, [&](Node node) { return verdict.ok() && verifier.CheckForm(node); });
  Walk(root, [&](Node node) { return verdict.ok() && verifier.CheckTypes(node); });
  Walk(root, [&](Node node) {
    const bool has_tiles = node.Contains(Kind::kTileCall) || node.Contains(Kind::kPipeline) ||
                           node.Contains(Kind::kCopyPipeline);
    if (has_tiles && verdict.ok()) VerifyTileNode(node, verdict);
    return has_tiles && verdict.ok();
  });
}

std::optional<Violation> VerifyFields(Node node) {
  Verdict verdict(Provenance::kInput);
  NodeVerifier(verdict).CheckFields(node);
  return verdict.violation();
}

std::optional<Violation> VerifyNode(Node node) {
  Verdict verdict(Provenance::kInput);
  if (NodeVerifier verifier(verdict); verifier.CheckForm(node) && verifier.CheckTypes(node)) {
    VerifyTileNode(node, verdict);
  }
  return verdict.violation();
}

}  // namespace kiln
