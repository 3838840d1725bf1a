#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "tests/core/random_kernel.h"
#include "tests/core/random_values.h"

namespace kiln::test {
namespace {

using absl::StrCat;
using absl::Substitute;

constexpr int kDepth = 2;
constexpr int kLeastSymbol = 4;

RandomExtent Fixed(int extent) { return {StrCat(extent), extent}; }

std::string TypeOf(const RandomBuffer& buffer) {
  std::string extents;
  for (const RandomExtent& extent : buffer.shape) absl::StrAppend(&extents, extent.text, ", ");
  return Substitute("($0), '$1'", extents, Name(buffer.type));
}

class ProgramWriter : RandomValues {
 public:
  using RandomValues::RandomValues;

  RandomKernel Write() {
    Line("n = TypeVar('n')\n@I.ir_module\nclass Module:");
    ++indent_;
    for (int count = Below(4); count > 0; --count) WriteCallee();
    WriteEntry();
    return {text_, {{"n", kLeastSymbol + Below(8)}, {"scale", Below(9) - 4}}};
  }

 private:
  void Line(std::string_view line) {
    absl::StrAppend(&text_, std::string(2 * indent_, ' '), line, "\n");
  }
  std::string NewName(std::string_view stem) { return StrCat(stem, names_++); }

  void Suite(std::string_view header, const std::function<void()>& body) {
    const RandomScope outer = scope;
    Line(StrCat(header, ":"));
    ++indent_;
    body();
    --indent_;
    scope = outer;
  }

  RandomBuffer NewBuffer(Type type, bool may_be_symbolic) {
    RandomBuffer buffer = {NewName("B"), type, {}, names_, true};
    for (int rank = Pick<int>({0, 1, 1, 1, 2, 2, 3}); rank > 0; --rank) {
      buffer.shape.push_back(may_be_symbolic && OneIn(5) ? RandomExtent{"n", kLeastSymbol}
                                                         : Fixed(1 + Below(rank == 1 ? 19 : 4)));
    }
    return buffer;
  }

  void WriteBody(Type result, int statements) {
    result_ = result;
    for (; statements > 0; --statements) Statement();
    if (result != Type::kVoid) Line(StrCat("return ", Tame(result, kDepth)));
  }

  static std::string Returns(Type type) { return type == Type::kVoid ? "" : " -> T." + Name(type); }

  void WriteCallee() {
    RandomCallee callee = {NewName("g"), {}, OneIn(4) ? Type::kVoid : AnyType()};
    if (callee.result != Type::kVoid && OneIn(6))
      callee.result = callee.result.WithLanes(AnyLanes());
    std::vector<std::string> parameters, declarations;
    for (int count = 1 + Below(3); count > 0; --count) {
      const auto passing = static_cast<RandomCallee::Passing>(OneIn(2) ? 0 : Below(3));
      const Type type =
          passing == RandomCallee::kValue && OneIn(6) ? AnyType().WithLanes(4) : AnyType();
      const std::string name = NewName("p");
      callee.parameters.emplace_back(passing, type);
      if (passing == RandomCallee::kValue) {
        parameters.push_back(StrCat(name, ": T.", Name(type)));
        scope.variables.push_back({name, type});
        continue;
      }
      const bool is_pointer = passing == RandomCallee::kPointer;
      RandomBuffer buffer = {NewName("B"), type, {Fixed(RandomCallee::kElements)}, 0, is_pointer};
      if (is_pointer) {
        parameters.push_back(Substitute("$0: T.handle('$1')", name, Name(type)));
        declarations.push_back(
            Substitute("$0 = T.decl_buffer($1, data=$2)", buffer.name, TypeOf(buffer), name));
      } else {
        buffer.shape[0].text = NewName("k");
        parameters.push_back(StrCat(name, ": T.handle"));
        declarations.push_back(StrCat(buffer.shape[0].text, " = T.int32()"));
        declarations.push_back(
            Substitute("$0 = T.match_buffer($1, $2)", buffer.name, name, TypeOf(buffer)));
      }
      scope.buffers.push_back(buffer);
    }
    Line("@T.prim_func(private=True, s_tir=True)");
    Suite(Substitute("def $0($1)$2", callee.name, absl::StrJoin(parameters, ", "),
                     Returns(callee.result)),
          [&] {
            for (const std::string& declaration : declarations) Line(declaration);
            WriteBody(callee.result, Below(3) + (callee.result == Type::kVoid));
          });
    scope = {.callees = scope.callees};
    scope.callees.push_back(callee);
  }

  void WriteEntry() {
    std::string parameters = "scale: T.int32, Symbol: T.Buffer((n,), 'int32')";
    scope.variables.push_back({"scale", Type::kInt32});
    scope.buffers.push_back({"Symbol", Type::kInt32, {{"n", kLeastSymbol}}, -1, true});
    for (int count = 2 + Below(3); count > 0; --count) {
      const RandomBuffer& buffer = scope.buffers.emplace_back(NewBuffer(AnyType(), true));
      absl::StrAppend(&parameters, ", ", buffer.name, ": T.Buffer(", TypeOf(buffer), ")");
    }
    const Type result = OneIn(4) ? AnyType() : Type::kVoid;
    Line("@T.prim_func(s_tir=True)");
    Suite(Substitute("def f($0)$1", parameters, Returns(result)), [&] {
      if (OneIn(2)) Line("T.func_attr({'tirx.noalias': True})");
      WriteBody(result, 2 + Below(5));
    });
  }

  void Statements() {
    for (int count = Below(3); count > 0; --count) Statement();
    Store();
  }

  void Statement() {
    using Writer = void (ProgramWriter::*)();
    using P = ProgramWriter;
    const std::vector<Writer> simple = {&P::Store,     &P::Store, &P::Local,    &P::Local,
                                        &P::Update,    &P::Leave, &P::Allocate, &P::View,
                                        &P::CallAlone, &P::Map};
    const std::vector<Writer> compound = {&P::Branch, &P::For,   &P::For,
                                          &P::While,  &P::Match, &P::Reduce};
    (this->*Pick(indent_ < 5 && Below(5) < 2 ? compound : simple))();
  }

  void Store() {
    if (scope.buffers.empty()) return Local();
    const RandomBuffer buffer = Pick(scope.buffers);
    const int lanes = !buffer.shape.empty() && OneIn(3) ? AnyLanes() : 1;
    const Type type = buffer.type.WithLanes(lanes * buffer.type.lanes());
    if (lanes == 1 || !OneIn(4)) {
      return Line(Substitute("$0[$1] = $2", buffer.name, Indices(buffer, kDepth, lanes),
                             Tame(type, kDepth + 1)));
    }
    scope.allows_effects = false;
    Line(Substitute("T.masked_store($0, $1, $2, $3)", buffer.name, Tame(type, kDepth),
                    Indices(buffer, kDepth, lanes),
                    Value(Type(Type::kBool).WithLanes(lanes), kDepth)));
    scope.allows_effects = true;
  }

  void Local() {
    const RandomVariable local = {NewName("x"), AnyType().WithLanes(OneIn(4) ? AnyLanes() : 1),
                                  OneIn(2)};
    Line(Substitute(local.is_mutable ? "$0: T.$1 = $2" : "$0: T.let[T.$1] = $2", local.name,
                    Name(local.type), Tame(local.type, kDepth)));
    scope.variables.push_back(local);
  }

  void Update() {
    std::vector<RandomVariable> locals = scope.variables;
    std::erase_if(locals, [](const RandomVariable& variable) { return !variable.is_mutable; });
    if (locals.empty()) return Local();
    const RandomVariable local = Pick(locals);
    Line(StrCat(local.name, IsInteger(local.type) && OneIn(2) ? " += " : " = ",
                Tame(local.type, kDepth)));
  }

  void CallAlone() {
    const std::string call = scope.callees.empty() ? "" : Call(Pick(scope.callees), kDepth);
    call.empty() ? Store() : Line(call);
  }

  void Leave() {
    if (loops_ == 0 && !OneIn(3)) return Store();
    Suite(StrCat("if ", Value(Type::kBool, kDepth)), [&] {
      if (OneIn(3)) Store();
      if (loops_ > 0 && !OneIn(4)) return Line(Word({"break", "continue"}));
      Line(result_ == Type::kVoid ? "return" : StrCat("return ", Tame(result_, kDepth)));
    });
  }

  void Branch() {
    Suite(StrCat("if ", Value(Type::kBool, kDepth)), [&] { Statements(); });
    if (OneIn(3)) Suite(StrCat("elif ", Value(Type::kBool, kDepth)), [&] { Statements(); });
    if (OneIn(2)) Suite("else", [&] { Statements(); });
  }

  void LoopBody() {
    ++loops_;
    if (OneIn(4)) Statement();
    if (OneIn(3)) Leave();
    Statements();
    --loops_;
  }

  void For() {
    const RandomVariable counter = {NewName("i"), Type::kInt32, false, 1 + Below(5)};
    const std::string range = Word({
        Substitute("range($0)", counter.limit),
        Substitute("T.unroll($0)", counter.limit),
        Substitute("range($0, $1, $2)", Below(3), counter.limit, 1 + Below(3)),
        Substitute("range(T.min($0, $1))", Value(Type::kInt32, 1), counter.limit),
    });
    Suite(Substitute("for $0 in $1", counter.name, range), [&] {
      scope.variables.push_back(counter);
      LoopBody();
    });
  }

  void While() {
    const std::string fuel = NewName("fuel");
    Line(Substitute("$0: T.int32 = $1", fuel, 1 + Below(4)));
    Suite(Substitute("while $0 > 0 and $1", fuel, Value(Type::kBool, kDepth)), [&] {
      Line(StrCat(fuel, " -= 1"));
      LoopBody();
    });
  }

  // Loops over all of `buffer`, in which nothing else touches its storage.
  void Nest(const RandomBuffer& buffer, bool is_scheduled,
            const std::function<void(std::string)>& body, size_t d = 0,
            const std::string& indices = "") {
    if (d == buffer.shape.size()) {
      const RandomScope outer = scope;
      std::erase_if(scope.buffers,
                    [&](const RandomBuffer& b) { return b.storage == buffer.storage; });
      scope.allows_effects = false;
      body(d == 0 ? "()" : indices);
      scope = outer;
      return;
    }
    const RandomExtent& extent = buffer.shape[d];
    const std::string counter = NewName("i");
    const std::string kind =
        is_scheduled ? Word({"serial", "parallel", "vectorized", "unroll"}) : "serial";
    Suite(Substitute("for $0 in T.$1(T.Cast('int32', $2))", counter, kind, extent.text), [&] {
      const bool is_fixed = extent.text == StrCat(extent.least);
      scope.variables.push_back({counter, Type::kInt32, false, is_fixed ? extent.least : 64});
      Nest(buffer, is_scheduled, body, d + 1, StrCat(indices, counter, ", "));
    });
  }

  void Fill(const RandomBuffer& buffer, bool is_scheduled) {
    Nest(buffer, is_scheduled, [&](const std::string& indices) {
      Line(Substitute("$0[$1] = $2", buffer.name, indices, Tame(buffer.type, kDepth)));
    });
  }

  void Map() { scope.buffers.empty() ? Local() : Fill(Pick(scope.buffers), OneIn(2)); }

  // Only integers sum to one value in any order.
  void Reduce() {
    if (scope.buffers.empty()) return Local();
    const RandomBuffer buffer = Pick(scope.buffers);
    if (!IsInteger(buffer.type)) return Map();
    Nest(buffer, false, [&](const std::string& indices) {
      const RandomVariable axis = {NewName("v"), Type::kInt32, false, 1 + Below(20)};
      const std::string counter = NewName("i"), element = StrCat(buffer.name, "[", indices, "]");
      Suite(Substitute("for $0 in range($1)", counter, axis.limit), [&] {
        Suite("with T.sblock('sum')", [&] {
          Line(Substitute("$0 = T.axis.reduce($1, $2)", axis.name, axis.limit, counter));
          if (OneIn(4)) Line(Substitute("T.where($0 != $1)", counter, Below(axis.limit)));
          Suite("with T.init()", [&] { Line(StrCat(element, " = ", Value(buffer.type, 0))); });
          scope.variables.push_back(axis);
          Line(Substitute("$0 = T.$1($0, $2)", element, Word({"add", "add", "mul", "min", "max"}),
                          Value(buffer.type, kDepth)));
        });
      });
    });
  }

  void Allocate() {
    const RandomBuffer buffer = NewBuffer(AnyType().WithLanes(OneIn(6) ? AnyLanes() : 1), false);
    Line(Substitute("$0 = T.alloc_buffer($1)", buffer.name, TypeOf(buffer)));
    Fill(buffer, OneIn(4));
    scope.buffers.push_back(buffer);
  }

  // Any bits are an integer, but not a tame float or a bool, so only integers change type.
  void View() {
    if (scope.buffers.empty()) return Local();
    const RandomBuffer source = Pick(scope.buffers);
    if (!source.is_dense) return Store();
    int bytes = Bytes(source.type);
    for (const RandomExtent& extent : source.shape) bytes *= extent.least;
    Type type = source.type.element();
    if (IsInteger(type) && OneIn(2))
      type = Pick<Type>({Type::kInt8, Type::kUInt16, Type::kInt32, Type::kUInt64});
    if (OneIn(5)) type = type.WithLanes(2);
    const int skipped = Below(3) * Bytes(source.type.element()),
              room = (bytes - skipped) / Bytes(type);
    if (room < 1) return Store();
    const int offset = Below(room) / 2, rows = 1 + Below(std::min(room - offset, 3));
    const int pitch = (room - offset) / rows;
    RandomBuffer view = {NewName("V"), type, {Fixed(rows), Fixed(pitch)}, source.storage, false};
    const bool is_turned = OneIn(3);
    if (is_turned) std::swap(view.shape[0], view.shape[1]);
    view.is_dense = !is_turned && offset == 0;
    Line(Substitute(
        "$0 = T.decl_buffer($1, data=T.handle_add_byte_offset($2.data, $3), elem_offset=$4$5)",
        view.name, TypeOf(view), source.name, skipped, offset,
        is_turned ? StrCat(", strides=(1, ", pitch, ")") : ""));
    scope.buffers.push_back(view);
  }

  void Match() {
    if (scope.buffers.empty()) return Local();
    const RandomBuffer source = Pick(scope.buffers);
    if (source.shape.empty()) return Store();
    Suite("with T.sblock('part')", [&] {
      RandomBuffer part = {NewName("M"), source.type, {}, source.storage, false};
      std::string region, strides;
      scope.allows_effects = false;
      for (const RandomExtent& extent : source.shape) {
        const int width = OneIn(3) ? 1 : 1 + Below(extent.least);
        region += Substitute("$0:$0 + $1, ", StrCat("(", Index(extent, 1, width), ")"), width);
        if (width == 1 && part.shape.empty() && OneIn(2)) continue;
        part.shape.push_back(Fixed(width));
        strides += StrCat("'", NewName("s"), "', ");
      }
      scope.allows_effects = true;
      const bool has_symbols = OneIn(2) && !part.type.is_vector();
      const std::string offset = NewName("offset");
      if (has_symbols) Line(StrCat(offset, " = T.int32()"));
      Line(Substitute(
          "$0 = T.match_buffer($1[$2], $3$4)", part.name, source.name, region, TypeOf(part),
          has_symbols ? Substitute(", strides=($0), elem_offset=$1", strides, offset) : ""));
      if (has_symbols) scope.variables.push_back({offset, Type::kInt32});
      scope.buffers.push_back(part);
      Statements();
    });
  }

  std::string text_;
  int indent_ = 0;
  int names_ = 1;
  int loops_ = 0;
  Type result_;
};

}  // namespace

RandomKernel MakeRandomProgram(uint32_t seed) { return ProgramWriter(seed).Write(); }

}  // namespace kiln::test
