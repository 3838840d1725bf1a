#include "core/formats/common/python.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "tools/builders/definitions.h"
#include "tools/builders/languages.h"

namespace kiln::tools {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::StrJoin;
using absl::Substitute;

enum class Flavor : uint8_t { kModule, kStub };

std::string Identifier(std::string_view name) {
  return StrCat(absl::StrReplaceAll(name, {{".", "_"}}), python::IsKeyword(name) ? "_" : "");
}

std::string NodeConstructor(const KindInfo& kind) {
  std::string parameters, fields;
  for (const FieldInfo& field : kind.fields) {
    const std::string name = Identifier(field.name);
    std::string type = "int = 0", words = name;
    if (field.is_operator || field.form == FieldInfo::kText) {
      type = "str = \"\"", words = Substitute("_text($0)", name);
    } else if (field.form == FieldInfo::kList) {
      type = "Sequence[Node] = ()", words = Substitute("len($0), *$0", name);
    } else if (field.form == FieldInfo::kOne) {
      type = field.role == Role::kOptional ? "Node | None = None" : "Node";
    }
    StrAppend(&parameters, name, ": ", type, ", ");
    StrAppend(&fields, words, ", ");
  }
  return Substitute(R"(

def $0(*, $1dtype: str | Node = "") -> Node:
    return Node("$0", ($2), dtype)
)",
                    kind.name, parameters, fields);
}

std::string_view Annotation(Takes takes) {
  switch (takes) {
    case Takes::kBuffer:
      return "_v.Buffer";
    case Takes::kText:
      return "str";
    case Takes::kType:
      return "_v.TypeLike | _v.Value";
    case Takes::kAnything:
      return "_v.Operand";
    case Takes::kWrittenTile:
    case Takes::kTile:
      return "_t.Tile";
    case Takes::kTileOrScalar:
      return "_t.Tile | _v.Value";
    case Takes::kAxes:
      return "_t.Axes";
    case Takes::kPipeline:
      return "_t.Pipeline";
    default:
      return "_v.Value";
  }
}

std::string Signature(const Builder& builder) {
  const std::string name = Identifier(builder.op.name);
  if (builder.form == Form::kRegion) return Substitute("def $0(self) -> _s.Scope[None]:", name);
  std::vector<std::string> parameters;
  if (builder.form != Form::kValue) parameters.emplace_back("self");
  if (builder.takes_scope()) parameters.emplace_back("scope: _t.TileScope");
  if (builder.takes_type()) parameters.emplace_back("result: _v.TypeLike");
  for (const Parameter& parameter : builder.op.signature.parameters()) {
    parameters.push_back(StrCat(parameter.count == Parameter::kMany ? "*" : "",
                                Identifier(parameter.name), ": ", Annotation(parameter.takes),
                                parameter.count == Parameter::kOptional ? " | None = None" : "",
                                parameter.omitted == "None" ? " | None" : "",
                                parameter.omitted.empty() ? "" : " = ", parameter.omitted,
                                parameter.fallback ? StrCat(" = ", *parameter.fallback) : ""));
  }
  if (builder.form == Form::kTile) parameters.emplace_back("**hints: _v.Operand | None");
  return Substitute("def $0($1) -> $2:", name, StrJoin(parameters, ", "),
                    builder.is_void() ? "None" : "_v.Expr");
}

std::string TileBody(const Builder& builder) {
  const auto append = [](std::string* out, const Parameter& p) { *out += Identifier(p.name); };
  return Substitute("self._add(_t.call_node(\"$0\", $1, [$2], hints))", builder.op.name,
                    builder.takes_scope() ? "scope" : "\"thread\"",
                    StrJoin(builder.op.signature.parameters(), ", ", append));
}

std::string Body(const Builder& builder) {
  if (builder.form == Form::kTile) return TileBody(builder);
  if (builder.form == Form::kRegion) return "return self.scope()";
  std::string call = Substitute("_v.apply(\"$0\"", builder.op.name);
  for (const Parameter& parameter : builder.op.signature.parameters()) {
    constexpr std::string_view kByCount[] = {", $0", ", *([] if $0 is None else [$0])", ", *$0"};
    StrAppend(&call, Substitute(kByCount[parameter.count], Identifier(parameter.name)));
  }
  StrAppend(&call, builder.takes_type() ? ", result=result)" : ")");
  if (builder.form == Form::kEffect) call = Substitute("self._perform($0)", call);
  return StrCat(builder.is_void() ? "" : "return ", call);
}

std::string Definition(const Builder& builder, Flavor flavor) {
  std::vector<std::string> doc = DocLines(builder);
  if (doc.size() > 1) doc.front() += "\n", doc.back() += "\n";
  const std::string suite =
      Substitute("\n\"\"\"$0\"\"\"$1",
                 absl::StrReplaceAll(StrJoin(doc, "\n"), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                 flavor == Flavor::kStub ? "" : "\n" + Body(builder));
  const auto indent = [](std::string_view lines) {
    return absl::StrReplaceAll(lines, {{"\n\n", "\n\n    "}, {"\n", "\n    "}});
  };
  const std::string definition = StrCat("\n\n", Signature(builder), indent(suite));
  return builder.form == Form::kValue ? definition : indent(definition);
}

std::string Operators(std::string_view explicit_source, Flavor flavor) {
  std::string exported, types, functions, methods;
  for (const TypeInfo& info : std::span(kTypes).subspan(1)) {
    StrAppend(&exported, "    \"", info.name, "\",\n");
    StrAppend(&types, "\n", info.name, ": _v.Type");
    if (flavor == Flavor::kStub) continue;
    StrAppend(&types, Substitute(" = _v.Type(\"$0\", $1, $2)", info.name,
                                 Value::Lowest(info.type).bits, Value::Highest(info.type).bits));
  }
  for (const Builder& builder : GeneratedBuilders([&](std::string_view name) {
         return absl::StrContains(explicit_source, StrCat("def ", Identifier(name), "("));
       })) {
    const bool is_free = builder.form == Form::kValue;
    if (is_free) StrAppend(&exported, "    \"", Identifier(builder.op.name), "\",\n");
    StrAppend(is_free ? &functions : &methods, Definition(builder, flavor));
  }
  return Substitute(
      R"("""Types and operators. Generated from core/ir/types.def and operators.def."""

import abc

from kiln.builder import _suites as _s
from kiln.builder import _tiles as _t
from kiln.builder import _values as _v
from kiln.builder._table import Node as _Node

__all__ = [
$0]
$1$2

class Effects(abc.ABC):
    """The operators that are a step of a function."""

    @abc.abstractmethod
    def scope(self) -> _s.Scope[None]: ...

    @abc.abstractmethod
    def _add(self, statement: _Node) -> None: ...

    @abc.abstractmethod
    def _perform(self, effect: _v.Expr) -> _v.Expr: ...$3
)",
      exported, types, functions, methods);
}

}  // namespace

std::string PythonNodes() {
  std::string text = R"("""A constructor for each kind of node. Generated from core/ir/nodes.def."""

from collections.abc import Sequence

from kiln.builder._table import Node, text as _text
)";
  for (const KindInfo& kind : KindsOfKernels()) text += NodeConstructor(kind);
  return text;
}

std::string PythonOperators(std::string_view explicit_source) {
  return Operators(explicit_source, Flavor::kModule);
}

std::string PythonStubs(std::string_view explicit_source) {
  return Operators(explicit_source, Flavor::kStub);
}

}  // namespace kiln::tools
