#include "core/formats/script/statements.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "core/formats/script/coercions.h"
#include "core/formats/script/expressions.h"
#include "core/ir/builder.h"
#include "core/ir/verifier.h"

namespace kiln::script {
namespace {

// The statements of one suite, as they are elaborated.
class Suite {
 public:
  explicit Suite(Context& context) : context_(context), store_(context.store) {}

  Stmt Build(std::span<const Syntax* const> statements) && {
    for (const Syntax* statement : statements) {
      if (context_.failed()) break;
      line_ = statement->location.line;
      Add(*statement);
    }
    // An attribute without `with` covers the rest of the suite.
    for (const auto& [first, header] : std::views::reverse(open_attributes_)) {
      const Stmt body = MakeSeq(store_, std::span(built_).subspan(first));
      built_.resize(first);
      built_.push_back(header.With({.annotations = header.fields().annotations, .body = body}));
    }
    return MakeSeq(store_, built_);
  }

 private:
  template <typename View>
  void Emit(const View::Fields& fields) {
    built_.push_back(View::Make(store_, fields, line_));
  }

  Operand Meant(const Syntax& expression) { return Elaborate(context_, expression); }

  Stmt Nested(const Syntax& suite, Block::Fields* block = nullptr) {
    const Scope scope(context_);
    Block::Fields* const outer = std::exchange(context_.block, block);
    const Stmt body = ElaborateStatements(context_, suite.children);
    context_.block = outer;
    return body;
  }

  void Add(const Syntax& statement) {
    switch (statement.form) {
      case Form::kAssign:
        return AddAssignment(statement[0], Meant(statement[1]));
      case Form::kAugmented:
        return AddAugmented(statement);
      case Form::kAnnotated:
        return AddDeclaration(statement);
      case Form::kFor:
        return AddLoops(statement);
      case Form::kWhile:
        return Emit<While>({.condition = ToCondition(context_, Meant(statement[0])),
                            .body = Nested(statement[1])});
      case Form::kIf:
        return Emit<If>(
            {.condition = ToCondition(context_, Meant(statement[0])),
             .then_body = Nested(statement[1]),
             .else_body = statement.children[2] != nullptr ? Nested(statement[2]) : Stmt()});
      case Form::kWith:
        return AddWith(statement);
      case Form::kAssert:
        return AddAssert(statement);
      case Form::kJump:
        context_.Fail(statement, "Kiln does not support '", statement.text, "'");
        return;
      case Form::kImport:
      case Form::kFunction:
      case Form::kClass:
        context_.Fail(statement, "an import or a definition cannot be inside a function");
        return;
      default:
        if (!SaysNothing(statement)) AddExpression(Meant(statement));
    }
  }

  void AddExpression(const Operand& operand) {
    if (const auto* attribute = operand.As<NewAnnotated>()) {
      open_attributes_.emplace_back(built_.size(),
                                    Annotated::Make(store_, attribute->header.fields(), line_));
    } else if (operand.NodeOf<AnyExpr>() || operand.IsBareNumber()) {
      Emit<Evaluate>({.value = ToExpr(context_, operand)});
    } else if (!operand.Is<None>()) {
      context_.FailExpecting("a statement", operand);
    }
  }

  // TVM prints a message as ("RuntimeError", [parts]).
  void AddAssert(const Syntax& statement) {
    const Expr condition = ToCondition(context_, Meant(statement[0]));
    std::string message;
    if (statement.children[1] != nullptr) {
      const Operand given = Meant(statement[1]);
      const std::span<const Operand> pair = ItemsOf(given);
      for (const Operand& part : pair.size() == 2 ? ItemsOf(pair[1]) : std::span(&given, 1)) {
        message += ToString(context_, part);
      }
    }
    Emit<Assert>({.condition = condition, .message = message});
  }

  // ---- Assignments

  void AddAssignment(const Syntax& target, const Operand& value) {
    if (target.form == Form::kTuple) return AddUnpacking(target, value);
    if (target.form == Form::kSubscript) return AddStore(Meant(target), value);
    const bool is_number = value.NodeOf<AnyExpr>() || value.IsBareNumber();
    if (const Buffer cell = CellOf(target); cell && is_number) {
      return AddStore({LoadOf({cell}), &target}, value);
    }
    if (target.form != Form::kName) {
      context_.Fail(target, "only a name or an element of a buffer can be assigned to");
    } else if (const auto* buffer = value.As<NewBuffer>()) {
      DeclareBuffer(target, *buffer);
    } else if (const auto* symbol = value.As<NewSymbol>()) {
      context_.Define(target.text, MakeVar(store_, target.text, symbol->type));
    } else if (ItemsOf(value).size() == 1 && ItemsOf(value)[0].Is<NewAxis>()) {
      DeclareAxis(target, *ItemsOf(value)[0].As<NewAxis>());
    } else if (is_number) {
      const Expr expr = ToExpr(context_, value);
      DeclareVariable(target, expr.type(), expr, context_.dialect == Dialect::kCurrent);
    } else {
      context_.Define(target.text, value.meaning);
    }
  }

  // What assigning to a bare name stores to: a mutable local or, as in TVM, any buffer like one.
  Buffer CellOf(const Syntax& target) const {
    const Meaning* meaning = target.form == Form::kName ? context_.Find(target.text) : nullptr;
    if (meaning == nullptr) return {};
    if (const auto* local = std::get_if<Local>(meaning)) return local->buffer;
    const Buffer buffer = Operand{*meaning}.NodeOf<Buffer>();
    const bool is_cell =
        buffer && buffer.shape().size() == 1 && ConstantInt(buffer.shape()[0]) == 1;
    return is_cell ? buffer : Buffer();
  }

  void AddUnpacking(const Syntax& targets, const Operand& packed) {
    const std::span<const Operand> given = Unpack(context_, targets, packed);
    std::vector<Operand> values(given.begin(), given.end());
    // As in Python, `a, b = b, a` reads both before it writes either.
    const auto may_store = [&](const Syntax* t) { return t->form != Form::kName || CellOf(*t); };
    if (std::ranges::any_of(targets.children, may_store)) {
      for (Operand& value : values) {
        const Expr expr = value.NodeOf<AnyExpr>();
        if (expr && expr.has_load()) value.meaning = Bound("kept", expr);
      }
    }
    for (size_t i = 0; i < values.size(); ++i) AddAssignment(targets[i], values[i]);
  }

  void AddAugmented(const Syntax& statement) {
    const Operand old = Meant(statement[0]);
    const Operand value = {ApplyInfix(context_, statement, old, Meant(statement[1])), &statement};
    AddAssignment(statement[0], value);
  }

  void AddStore(const Operand& target, const Operand& value) {
    const Load element = target.NodeOf<Load>();
    if (!element) {
      context_.FailExpecting("an element of a buffer to assign to", target);
      return;
    }
    Emit<Assign>({.buffer = element.buffer(),
                  .indices = element.fields().indices,
                  .value = ToExpr(context_, value, element.type())});
  }

  // `x: T.int32`, `x: T.int32 = e` and `x: T.let = e`.
  void AddDeclaration(const Syntax& statement) {
    if (statement[0].form != Form::kName) context_.Fail(statement, "only a name can be annotated");
    const Operand annotation = Meant(statement[1]);
    const LetType* let = annotation.As<LetType>();
    Type type = let != nullptr ? let->type : ToType(context_, annotation);
    Expr value;
    if (statement.children[2] != nullptr) {
      const Operand given = Meant(statement[2]);
      value = type == Type::kVoid ? ToExpr(context_, given) : ToExpr(context_, given, type);
      type = value.type();
    } else if (let != nullptr) {
      context_.Fail(statement, "'", statement[0].text, "' is immutable, so it needs a value");
      return;
    }
    DeclareVariable(statement[0], type, value,
                    !value || (let == nullptr && context_.dialect == Dialect::kCurrent));
  }

  Node Bound(std::string_view name, Expr value) {
    const Var var = MakeVar(store_, name, value.type());
    Emit<Let>({.value = value, .var = var});
    return var;
  }

  void DeclareVariable(const Syntax& name, Type type, Expr value, bool is_mutable) {
    if (!is_mutable) return context_.Define(name.text, Bound(name.text, value));
    const Local local = {
        MakeBuffer(store_, name.text, type, {MakeInt(store_, 1, Type::kInt32)}, "local")};
    Emit<Allocate>({.buffer = local.buffer});
    if (value) AddStore({LoadOf(local), &name}, {value, &name});
    context_.Define(name.text, local);
  }

  void DeclareBuffer(const Syntax& name, const NewBuffer& declared) {
    const Meaning* earlier = context_.FindInInnermostScope(name.text);
    if (earlier != nullptr && Operand{*earlier}.NodeOf<Buffer>()) {
      context_.Fail(name, "the buffer '", name.text, "' is declared twice");
    }
    const Buffer buffer = NameBuffer(declared, name);
    if (declared.storage == NewBuffer::kArgument) {
      context_.Fail(name, "T.Buffer is the type of a parameter: use T.alloc_buffer for storage");
    } else if (declared.storage == NewBuffer::kMatch) {
      if (std::exchange(context_.function->parameters.at(declared.parameter), buffer)) {
        context_.Fail(name, "a handle is matched twice");
      }
    } else if (declared.storage == NewBuffer::kBlock && context_.block != nullptr) {
      context_.block->allocations.push_back(buffer);
    } else {
      Emit<Allocate>({.buffer = buffer});
    }
    context_.Define(name.text, buffer);
  }

  void DeclareAxis(const Syntax& name, const NewAxis& axis) {
    if (context_.block == nullptr) {
      context_.Fail(name, "an axis must be directly inside a block");
      return;
    }
    BlockAxis::Fields fields = axis.unbound.fields();
    fields.var = MakeVar(store_, name.text, axis.type);
    context_.block->axes.push_back(BlockAxis::Make(store_, fields, line_));
    context_.Define(name.text, fields.var);
  }

  // ---- Statements with a suite

  void AddLoops(const Syntax& statement) {
    const Operand iterable = Meant(statement[1]);
    const std::span<const Operand> ranges = ItemsOf(iterable);
    const std::span<const Syntax* const> names =
        statement[0].form == Form::kTuple ? statement[0].children : statement.children.first(1);
    if (!std::ranges::all_of(ranges, &Operand::Is<NewLoop>)) {
      context_.FailExpecting("range(), T.grid() or another loop", iterable);
    } else if (names.size() != ranges.size()) {
      context_.Fail(statement[0], "the loop has ", names.size(), " variables for ", ranges.size(),
                    " extents");
    }
    if (context_.failed()) return;

    const Scope scope(context_);
    std::vector<For::Fields> loops;
    for (const Syntax* name : names) {
      if (name->form != Form::kName) context_.Fail(*name, "a loop's variable must be a name");
      For::Fields& loop = loops.emplace_back(ranges[loops.size()].As<NewLoop>()->header.fields());
      loop.var = MakeVar(store_, name->text, loop.begin.type());
      context_.function->loop_ranges[loop.var] =
          Range::Make(store_, {.begin = loop.begin, .extent = loop.extent});
      context_.Define(name->text, loop.var);
    }
    Stmt body = Nested(statement[2]);
    for (For::Fields& loop : std::views::reverse(loops)) {
      loop.body = body;
      body = For::Make(store_, loop, line_);
    }
    built_.push_back(body);
  }

  void AddWith(const Syntax& statement) {
    const Operand item = Meant(statement[0]);
    const Syntax& suite = statement[2];
    if (statement.children[1] != nullptr) {
      context_.Fail(statement[1], "there is nothing here for 'as' to name");
    } else if (const auto* block = item.As<NewBlock>()) {
      Block::Fields fields = {.name = block->name};
      fields.body = Nested(suite, &fields);
      Emit<Block>(fields);
    } else if (const auto* attribute = item.As<NewAnnotated>()) {
      Emit<Annotated>(
          {.annotations = attribute->header.fields().annotations, .body = Nested(suite)});
    } else if (!item.Is<NewInit>() || context_.block == nullptr) {
      context_.FailExpecting("T.sblock(), T.init() or T.attr()", item);
    } else if (context_.block->init) {
      context_.Fail(statement, "a block has one T.init");
    } else {
      context_.block->init = Nested(suite);
    }
  }

  Context& context_;
  Store& store_;
  uint32_t line_ = 0;
  Nodes built_;
  // Each with the position in `built_` of the first statement that it covers.
  std::vector<std::pair<size_t, Annotated>> open_attributes_;
};

}  // namespace

Stmt ElaborateStatements(Context& context, std::span<const Syntax* const> statements) {
  return Suite(context).Build(statements);
}

std::span<const Operand> Unpack(Context& context, const Syntax& targets, const Operand& values) {
  if (!values.Is<List>() || values.As<List>()->is_dict) {
    context.FailExpecting("a tuple to unpack", values);
  } else if (ItemsOf(values).size() != targets.children.size()) {
    context.Fail(targets, "cannot unpack ", ItemsOf(values).size(), " values into ",
                 targets.children.size(), " names");
  }
  return context.failed() ? std::span<const Operand>() : ItemsOf(values);
}

Buffer NameBuffer(const NewBuffer& buffer, const Syntax& name) {
  Buffer::Fields fields = buffer.unnamed.fields();
  fields.name = name.text;
  return Buffer::Make(buffer.unnamed.store(), fields, name.location.line);
}

bool SaysNothing(const Syntax& statement) {
  return statement.form == Form::kString || statement.form == Form::kConstant;
}

}  // namespace kiln::script
