// Each node is verified as it is made, so the rules of calls.h and terms.h see sound operands only.
#include "core/formats/protobuf/draft.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/formats/common/diagnostics.h"
#include "core/formats/common/python.h"
#include "core/formats/common/terms.h"
#include "core/formats/common/tile_draft.h"
#include "core/formats/protobuf/node_table.h"
#include "core/ir/builder.h"
#include "core/ir/calls.h"
#include "core/ir/error_codes.h"
#include "core/ir/traversal.h"
#include "core/ir/verify_node.h"

namespace kiln {
namespace {

using enum ErrorCode;

constexpr std::string_view kMagic("\x89KILN\r\n\1", 8);

// The symbols of a Match are those of its buffer that nothing before it binds.
Function WithMatchedSymbols(Function function) {
  if (!function.Contains(Kind::kMatch)) return function;
  NodeSet bound;
  NodeMap<Node> completed;
  Walk(function, [&](Node node) {
    if (const Match match = node.As<Match>()) {
      Match::Fields fields = match.fields();
      for (const Node size : match.buffer().children()) {
        if (size.Is<Var>() && bound.insert(size).second) fields.symbols.push_back(size);
      }
      completed[match] = match.With(fields);
    }
    const std::span<const FieldInfo> fields = Info(node.kind()).fields;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].role != Role::kBinder) continue;
      bound.insert(node.ChildrenOf(i).begin(), node.ChildrenOf(i).end());
    }
    return node == function || node.Is<AnyStmt>();
  });
  return Rewrite(
      function,
      [&](Node node) {
        if (node.Is<Match>()) return completed.at(node);
        return node == function || node.Is<AnyStmt>() ? Node() : node;
      },
      [](Node node) { return node; });
}

// After a mistake, each step gives null, and entries are read only to find where the mistake lies.
class Completer {
 public:
  explicit Completer(Store& store) : store_(store) {}

  const std::optional<Violation>& violation() const { return violation_; }

  Node Add(TableEntry& entry) {
    const bool is_first_mistake = ok();
    Term term;
    if (ok()) term = entry.is_bare ? BareNumber(entry) : Term{Complete(entry)};
    if (ok()) Verify(term.node);
    if (store_.size() > kMaxNodes) FailAtLimit();
    terms_.push_back(term);
    lines_.push_back(entry.line);
    const auto holds_mistake = [&](uint32_t child) -> bool { return holds_mistake_[child]; };
    holds_mistake_.push_back(!ok() && (is_first_mistake || holds_mistake(entry.like) ||
                                       std::ranges::any_of(entry.cited, holds_mistake)));
    if (holds_mistake_.back()) Locate(entry);
    return term.node;
  }

 private:
  Term BareNumber(const TableEntry& entry) {
    if (entry.kind != Kind::kConstant || !entry.type || !IsScalar(*entry.type)) {
      return {Fail(kMalformed, "only a number can be bare")};
    }
    const Value value = Value::FromBits(*entry.type, entry.fields[0].number);
    return IsFloat(value.type) ? Term::BareFloat(store_, value.AsDouble())
                               : Term::BareInteger(store_, value.AsInt());
  }

  Node Complete(TableEntry& entry) {
    if (!entry.type) return Fail(kTypeMismatch, "'", entry.type_name, "' is not a type");
    operands_.clear();
    for (const uint32_t child : entry.cited) operands_.push_back(terms_[child]);
    if (entry.kind == Kind::kCall || entry.kind == Kind::kInvoke) {
      if (std::ranges::count(entry.cited, 0) != 0) return Fail(kMalformed, "an operand is absent");
      if (entry.kind == Kind::kInvoke) return CompleteInvoke();
      const Node result = CompleteCall(entry.fields[0].text, *entry.type);
      return result.Is<AnyStmt>() ? OnLine(result, entry.line) : result;
    }
    if (entry.kind == Kind::kTileCall && !ResolvePrimitive(entry.fields[0])) return {};
    FitChildren(entry);
    const Node like = terms_[entry.like].Alone();
    const Type type = !like              ? *entry.type
                      : like.Is<Range>() ? Range(like).extent().type()
                                         : like.type();
    const Node draft = store_.Make(entry.kind, type, entry.fields, entry.line);
    if (const std::optional<Violation> violation = VerifyFields(draft)) {
      return Fail(violation->code, violation->message);
    }
    return CompleteFields(draft);
  }

  bool ResolvePrimitive(FieldValue& field) {
    const std::optional<Op> op = FindOperator(field.text);
    if (!op || Info(*op).presence != Presence::kTile) {
      Fail(kMalformed, "there is no tile primitive '", field.text, "'");
      return false;
    }
    field.number = static_cast<uint64_t>(*op);
    return true;
  }

  // Makes each child what its field wants, where the one may stand for the other.
  void FitChildren(TableEntry& entry) {
    size_t position = 0;
    for (size_t i = 0; i < entry.fields.size(); ++i) {
      const FieldInfo& field = Info(entry.kind).fields[i];
      for (size_t count = entry.fields[i].nodes.size(); count > 0; --count, ++position) {
        // An attribute keeps all the digits of a bare float.
        const bool is_datum = Info(entry.kind).category == Category::kDatum;
        const Term term = operands_[position];
        Node& child = entry.children[position];
        child = is_datum ? term.node : term.Alone();
        if (child && !field.accepts(child))
          child = StandIn(entry, field, child, lines_[entry.cited[position]]);
      }
    }
  }

  Node StandIn(const TableEntry& entry, const FieldInfo& field, Node child, uint32_t line) {
    if (entry.kind == Kind::kFor && child.Is<Range>()) {
      return field.name == "begin" ? Range(child).begin() : Range(child).extent();
    }
    if (entry.kind == Kind::kRegion && child.Is<AnyExpr>()) return Verify(PointRange(child));
    if (entry.kind == Kind::kSeq && child.Is<AnyExpr>()) {
      return Evaluate::Make(store_, {.value = child}, line);
    }
    const Region region = AsRegion(child);
    return region && field.accepts(region) ? VerifyRanges(region) : child;
  }

  // `draft` has children of the right kinds, which are `operands_` as they were written.
  Node CompleteFields(Node draft) {
    switch (draft.kind()) {
      case Kind::kLoad:
        return MakeLoad(Load(draft).buffer(), Load(draft).fields().indices);
      case Kind::kAddress:
        return MakeAddress(Address(draft).buffer(), Address(draft).fields().indices);
      case Kind::kStorage:
        return MakeStorage(Storage(draft).buffer());
      case Kind::kAssign:
        return CompleteAssign(draft);
      case Kind::kFor:
        return CompleteLoop(draft);
      case Kind::kWhile:
      case Kind::kIf:
      case Kind::kAssert: {
        Nodes children(draft.children().begin(), draft.children().end());
        children[0] = AsCondition(children[0]);
        return draft.WithChildren(children);
      }
      case Kind::kBlock:
        return CompleteBlock(draft);
      case Kind::kTileCall:
        return CompleteTileCall(draft);
      case Kind::kFunction:
        return CompleteFunction(draft);
      default:
        return draft;
    }
  }

  Node CompleteCall(std::string_view name, Type given) {
    const size_t count = operands_.size();
    if (name == ":" && (count == 1 || count == 2)) {
      const Node start = count == 2 ? operands_[0].Alone() : Node();
      return Check(ErrorCode::kIndexType, RangeBetween(start, operands_.back().Alone()));
    }
    if (name == "-" && count == 1) return Check(kTypeMismatch, Negate(operands_[0].Alone()));
    if (name == "not" && count == 1) {
      return Check(kTypeMismatch, PromoteAndApply(Op::kNot, {AsCondition(operands_[0].Alone())}));
    }
    if (const python::Infix* infix =
            count == 2 && !name.empty() ? python::FindInfix(name) : nullptr) {
      return Check(kTypeMismatch, ApplyInfix(infix->op, operands_[0], operands_[1]));
    }
    const std::optional<Op> op = FindOperator(name);
    if (!op) return Fail(kMalformed, "there is no operator '", name, "' of ", count, " operands");
    if (op == Op::kCast && count == 1) return Converted(given, operands_[0]);
    const OperatorSignature& signature = Info(*op).signature;
    for (size_t i = 0; i < count && signature.Admits(count); ++i) {
      const Takes takes = signature.ParameterOf(i, count).takes;
      Term& term = operands_[i];
      if (takes == Takes::kLiteral || takes == Takes::kAnything) Spend(term.node);
      if (takes == Takes::kCondition) term = {AsCondition(term.Alone())};
      const bool takes_pointer = takes == Takes::kPointer || takes == Takes::kDestination ||
                                 takes == Takes::kSharedAddress;
      if (takes_pointer && term.node.Is<Buffer>()) term = {MakeStorage(term.node)};
    }
    return ok() ? Check(kBadArgument, BuildCall(store_, *op, Meet(operands_), given)) : Node();
  }

  Node CompleteInvoke() {
    const Function callee = operands_[0].node.As<Function>();
    if (!callee) return Fail(kMalformed, "only a function can be called");
    Nodes args;
    for (const Term& term : std::span(operands_).subspan(1)) {
      const bool is_extra = args.size() >= callee.parameters().size();
      const Node parameter = is_extra ? Node() : callee.parameters()[args.size()];
      if (parameter.Is<Buffer>()) Spend(parameter);
      const bool is_element = parameter.Is<Buffer>() && term.node.Is<Load>();
      // The call converts a bare float from all its digits.
      args.push_back(is_element ? VerifyRanges(AsRegion(term.node)) : term.node);
    }
    return ok() ? Check(kBadArgument, BuildInvoke(callee, std::move(args))) : Node();
  }

  Node CompleteAssign(Assign assign) {
    Assign::Fields fields = assign.fields();
    const Node place = Verify(MakeLoad(fields.buffer, fields.indices));
    if (!ok()) return {};
    const Node value = operands_[1 + fields.indices.size()].node;
    fields.value = Check(kTypeMismatch, BuildConversion(place.type(), value));
    return assign.With(fields);
  }

  Node CompleteLoop(For loop) {
    For::Fields fields = loop.fields();
    if (fields.step && IsInteger(fields.step.type()) && IsInteger(fields.var.type())) {
      fields.step = Convert(fields.var.type(), fields.step);
    }
    return loop.With(fields);
  }

  // The predicate is decided before the axes are bound.
  Node CompleteBlock(Block block) {
    Block::Fields fields = block.fields();
    if (!fields.predicate) return block;
    fields.predicate = AsCondition(fields.predicate);
    for (const BlockAxis axis : std::views::reverse(fields.axes)) {
      if (!Spend(fields.predicate)) break;
      const Expr value = Convert(axis.var().type(), axis.value());
      fields.predicate = Substitute(fields.predicate, axis.var(), value);
    }
    return block.With(fields);
  }

  Node CompleteTileCall(TileCall call) {
    if (!Spend(call)) return {};
    return DraftTileCall(store_, call.op(), call.scope(),
                         std::span(operands_).first(call.operands().size()), call.fields().hints,
                         call.origin());
  }

  Node CompleteFunction(Function function) {
    for (const Node parameter : function.parameters()) Spend(parameter);
    if (function.Contains(Kind::kMatch)) Spend(function.body());
    if (!ok()) return {};
    Function::Fields fields = function.fields();
    fields.symbols = FindSymbols(fields.parameters);
    return WithMatchedSymbols(function.With(fields));
  }

  Node Converted(Type type, Term term) {
    if (term.is_bare && IsInteger(term.node.type()) && IsInteger(type.element()) &&
        !python::Fits(ValueOf(term.node).AsInt(), type.element())) {
      return Fail(kTypeMismatch, "the integer does not fit ", Name(type));
    }
    return Check(kTypeMismatch, BuildConversion(type, term.node));
  }

  Node Verify(Node node) {
    const std::optional<Violation> violation = VerifyNode(node);
    return violation ? Fail(violation->code, violation->message) : node;
  }

  Node VerifyRanges(Region region) {
    for (const Node range : region.ranges()) Verify(range);
    return ok() ? region : Region();
  }

  // Pays for a walk over `node`, since sharing lets a short table ask for many long ones.
  bool Spend(Node node) {
    walked_ += node.tree_size();
    if (walked_ > kMaxNodes) FailAtLimit();
    return ok();
  }

  // The nearest node with a line stands for the mistake, and the nearest function holds it.
  void Locate(const TableEntry& entry) {
    if (violation_->origin == 0) violation_->origin = entry.line;
    if (entry.kind != Kind::kFunction || std::exchange(has_function_, true)) return;
    violation_->message =
        absl::StrCat("in function '", entry.fields[0].text, "': ", violation_->message);
  }

  template <typename Made>
  Node Check(ErrorCode code, const absl::StatusOr<Made>& result) {
    return result.ok() ? Node(*result) : Fail(code, result.status().message());
  }

  void FailAtLimit() { Fail(kLimit, "the source exceeds the limit of ", kMaxNodes, " nodes"); }

  Node Fail(ErrorCode code, const auto&... words) {
    if (ok()) violation_ = {0, code, absl::StrCat(words...)};
    return {};
  }

  bool ok() const { return !violation_; }

  Store& store_;
  // By number.
  std::vector<Term> terms_ = {Term()};
  std::vector<uint32_t> lines_ = {0};
  std::vector<bool> holds_mistake_ = {false};
  // What the current entry cites.
  std::vector<Term> operands_;
  uint64_t walked_ = 0;
  std::optional<Violation> violation_;
  bool has_function_ = false;
};

}  // namespace

bool IsDraft(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::variant<Node, Violation> ReadDraft(Store& store, std::string_view bytes) {
  Completer completer(store);
  const absl::StatusOr<Node> root = ReadNodeTable(
      bytes.substr(kMagic.size()), [&](TableEntry& entry) { return completer.Add(entry); });
  if (!root.ok()) {
    return Violation{0, CodeOf(root.status()), std::string(root.status().message())};
  }
  if (completer.violation()) return *completer.violation();
  return *root;
}

}  // namespace kiln
