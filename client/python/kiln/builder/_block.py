"""A block's header."""

from collections.abc import Sequence
from typing import TypeAlias, Unpack

from kiln.builder import _nodes as nodes
from kiln.builder import _values as values
from kiln.builder._suites import Scope, Suites
from kiln.builder._table import Node, text
from kiln.builder._values import Attributes, Buffer, Expr, Layout, Region, TypeLike, Value

Domain: TypeAlias = Value | tuple[Value, Value]
Place: TypeAlias = Region | Buffer | Expr

_SPATIAL, _REDUCE, _SCAN, _OPAQUE = range(4)


class Block:
    """One step of the loops around it. Its statements go to the function, as any others do.

    An axis's `domain` is an extent or (start, stop). A loop's variable needs none.
    """

    def __init__(self, suites: Suites, name: str, attrs: Attributes | None) -> None:
        self._suites = suites
        self._name = text(name)
        self._annotations = values.annotation_nodes(attrs)
        self._is_closed = False
        self._predicate: Expr | None = None
        self._axes: list[Node] = []
        self._allocations: list[Node] = []
        self._matches: list[Node] = []
        self._reads: list[Node] | None = None
        self._writes: list[Node] | None = None
        self._init: list[Node] = []

    def spatial(self, value: Value, domain: Domain | None = None, name: str = "v") -> Expr:
        """An axis whose steps may run in any order."""
        return self._axis(_SPATIAL, value, domain, name)

    def reduce(self, value: Value, domain: Domain | None = None, name: str = "v") -> Expr:
        """An axis whose steps may be reassociated."""
        return self._axis(_REDUCE, value, domain, name)

    def scan(self, value: Value, domain: Domain | None = None, name: str = "v") -> Expr:
        """An axis whose steps run in order."""
        return self._axis(_SCAN, value, domain, name)

    def opaque(self, value: Value, domain: Domain | None = None, name: str = "v") -> Expr:
        """An axis that promises nothing."""
        return self._axis(_OPAQUE, value, domain, name)

    def where(self, condition: Value) -> None:
        """Skips the step, `init` too, unless this and any earlier condition hold."""
        self._require_open()
        holds, earlier = Expr(values.value_node(condition)), self._predicate
        self._predicate = holds if earlier is None else values.apply("and", earlier, holds)

    def reads(self, *places: Place) -> None:
        """States what the step reads. Without it, Kiln works that out."""
        self._reads = self._extended(self._reads, places)

    def writes(self, *places: Place) -> None:
        """States what the step writes. Without it, Kiln works that out."""
        self._writes = self._extended(self._writes, places)

    def alloc_tensor(
        self, name: str, shape: Sequence[Value], dtype: TypeLike, **layout: Unpack[Layout]
    ) -> Buffer:
        """Storage for one step."""
        self._require_open()
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._allocations.append(buffer._node)
        return buffer

    def match(
        self,
        name: str,
        source: Place,
        shape: Sequence[Value],
        dtype: TypeLike,
        **layout: Unpack[Layout],
    ) -> Buffer:
        """Function.match, for the whole step: `init` and the regions may use it."""
        self._require_open()
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._matches.append(nodes.Match(source=values.operand_node(source), buffer=buffer._node))
        return buffer

    def init(self) -> Scope[None]:
        """Runs before the body, when every reduce axis is at its start."""
        self._require_open()
        return Scope(self._suites, None, self._add_init)

    def _close(self, body: Node) -> Node:
        """For the function's builder."""
        self._is_closed = True
        return nodes.Block(
            name=self._name,
            predicate=values.optional_node(self._predicate),
            axes=self._axes,
            allocations=self._allocations,
            matches=self._matches,
            reads=self._reads or (),
            writes=self._writes or (),
            infer_reads=self._reads is None,
            infer_writes=self._writes is None,
            annotations=self._annotations,
            init=nodes.Seq(statements=self._init) if self._init else None,
            body=body,
        )

    def _axis(self, kind: int, value: Value, domain: Domain | None, name: str) -> Expr:
        self._require_open()
        if domain is not None:
            range_ = values.range_node(*(domain if isinstance(domain, tuple) else [domain]))
        elif isinstance(value, values.LoopVar):
            range_ = value._range
        else:
            raise self._suites.error("an axis needs a domain, unless it is a loop's variable")
        var = nodes.Var(name=name, dtype=range_)
        self._axes.append(
            nodes.BlockAxis(axis_kind=kind, domain=range_, value=values.value_node(value), var=var)
        )
        return Expr(var)

    def _add_init(self, body: Node) -> None:
        self._require_open()
        self._init.append(body)

    def _extended(self, regions: list[Node] | None, places: Sequence[Place]) -> list[Node]:
        self._require_open()
        return [*(regions or ()), *map(values.operand_node, places)]

    def _require_open(self) -> None:
        if self._is_closed:
            raise self._suites.error(f"the block '{self._name}' has ended")
