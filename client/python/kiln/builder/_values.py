"""Types, expressions and buffers. The daemon works out the type of each expression."""

import dataclasses
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn, TypeAlias, TypedDict, Union, Unpack, overload

import numpy as np

from kiln.builder import _nodes as nodes
from kiln.builder._suites import BuildError, Suites
from kiln.builder._table import Node

Value: TypeAlias = Union["Expr", int, float, np.number, np.bool]
TypeLike: TypeAlias = Union["Type", str, np.dtype]
Operand: TypeAlias = Union[Value, "Buffer", "Region", TypeLike, Sequence["Operand"], "Attributes"]
Attributes: TypeAlias = Mapping[str, Operand]
Indices: TypeAlias = Value | tuple[Value, ...]


@dataclasses.dataclass(frozen=True)
class Type:
    """A scalar, a vector or a pointer. Calling it makes a constant, or converts a value."""

    _scalar: str
    _lowest_bits: int
    _highest_bits: int
    _suffix: str = ""

    def __str__(self) -> str:
        return self._scalar + self._suffix

    __repr__ = __str__

    def __call__(self, value: Value) -> "Expr":
        return apply("Cast", value, result=self)

    def vector(self, lanes: int) -> "Type":
        return dataclasses.replace(self, _suffix=f"{self._suffix}x{lanes}")

    def pointer(self) -> "Type":
        return dataclasses.replace(self, _suffix=f"{self._suffix}*")

    @property
    def min_value(self) -> "Expr":
        """The lowest finite value."""
        return self(Expr(nodes.Constant(bits=self._lowest_bits, dtype=self._scalar)))

    @property
    def max_value(self) -> "Expr":
        """The highest finite value."""
        return self(Expr(nodes.Constant(bits=self._highest_bits, dtype=self._scalar)))


_Binary: TypeAlias = Callable[["Expr", Value], "Expr"]


def _infix(symbol: str) -> _Binary:
    return lambda self, other: apply(symbol, self, Expr(value_node(other)))


def _both_ways(symbol: str) -> tuple[_Binary, _Binary]:
    return _infix(symbol), lambda self, other: apply(symbol, Expr(value_node(other)), self)


class Expr:
    """A formula, which is evaluated wherever a statement uses it."""

    __slots__ = ("_node",)
    # Leaves `np.float32(2) * x` to us.
    __array_ufunc__ = None

    def __init__(self, node: Node) -> None:
        self._node = node

    def astype(self, dtype: TypeLike) -> "Expr":
        return apply("Cast", self, result=dtype)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression has no value until the kernel runs, so Python cannot test it: "
            "use f.if_, f.while_, And, Or, Not, if_then_else, min or max"
        )

    def __neg__(self) -> "Expr":
        return apply("-", self)

    def __invert__(self) -> "Expr":
        return apply("bitwise_not", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    __add__, __radd__ = _both_ways("+")
    __sub__, __rsub__ = _both_ways("-")
    __mul__, __rmul__ = _both_ways("*")
    __truediv__, __rtruediv__ = _both_ways("/")
    __floordiv__, __rfloordiv__ = _both_ways("//")
    __mod__, __rmod__ = _both_ways("%")
    __pow__, __rpow__ = _both_ways("**")
    __and__, __rand__ = _both_ways("&")
    __or__, __ror__ = _both_ways("|")
    __xor__, __rxor__ = _both_ways("^")
    __lshift__, __rlshift__ = _both_ways("<<")
    __rshift__, __rrshift__ = _both_ways(">>")
    __lt__ = _infix("<")
    __le__ = _infix("<=")
    __gt__ = _infix(">")
    __ge__ = _infix(">=")
    __eq__ = _infix("==")  # type: ignore[assignment]
    __ne__ = _infix("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__


class LoopVar(Expr):
    """A loop's variable, which knows its range."""

    __slots__ = ("_range",)

    def __init__(self, name: str, range_: Node) -> None:
        super().__init__(nodes.Var(name=name, dtype=range_))
        self._range = range_


class Region:
    """Part of a buffer, such as `A[i, 0:4]`."""

    def __init__(self, node: Node) -> None:
        self._node = node


# Memory, and then the ids of threads.
_LAYOUT_AXES = ("m", "laneid", "warpid", "tx", "wgid", "wid_in_wg", "tid_in_wg")
LayoutTerm: TypeAlias = tuple[int, int] | tuple[int, int, str]


@dataclasses.dataclass(frozen=True)
class TileLayout:
    """A term is (extent, stride), or (extent, stride, axis). `offsets` are by axis."""

    shard: Sequence[LayoutTerm]
    replicas: Sequence[LayoutTerm] = ()
    offsets: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The three numbers of a ComposeLayout.
    swizzle: tuple[int, int, int] = (0, 0, 0)
    swizzle_inner: bool = True


class Layout(TypedDict, total=False):
    """Without these, a buffer is global, and row-major from element 0."""

    strides: Sequence[Value]
    offset: Value
    scope: str
    layout: TileLayout
    align: int


class Buffer:
    """Indexing gives an element or, with a slice, a region. Assigning to an element stores."""

    # Else Python would index it forever.
    __iter__ = None

    def __init__(
        self,
        suites: Suites,
        name: str,
        shape: Sequence[Value],
        dtype: TypeLike,
        **layout: Unpack[Layout],
    ) -> None:
        suites.innermost()
        if unknown := layout.keys() - Layout.__optional_keys__:
            raise TypeError(
                f"a buffer has strides, offset, scope, layout and align, not {min(unknown)!r}"
            )
        self._suites = suites
        self.shape = tuple(map(Expr, value_nodes(shape)))
        self.dtype = dtype
        self._node = nodes.Buffer(
            name=name,
            shape=value_nodes(self.shape),
            strides=value_nodes(layout.get("strides", ())),
            offset=optional_node(layout.get("offset")),
            scope=layout.get("scope", "global"),
            layout=_layout_node(layout["layout"]) if "layout" in layout else None,
            align=_natural(layout.get("align", 0)),
            dtype=type_name(dtype),
        )

    @property
    def data(self) -> Expr:
        """A pointer to the storage, before any offset."""
        return Expr(nodes.Storage(buffer=self._node))

    @overload
    def __getitem__(self, key: Indices) -> Expr: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: slice | tuple[Value | slice, ...]) -> Region: ...
    def __getitem__(self, key: Value | slice | tuple[Value | slice, ...]) -> Expr | Region:
        indices = self._indices(key)
        if not any(isinstance(index, slice) for index in indices):
            return Expr(nodes.Load(buffer=self._node, indices=value_nodes(indices)))
        return Region(nodes.Region(buffer=self._node, ranges=list(map(_cut, indices, self.shape))))

    def __setitem__(self, key: Indices, value: Value) -> None:
        indices = value_nodes(self._indices(key))
        self._suites.add(nodes.Assign(buffer=self._node, indices=indices, value=value_node(value)))

    def _indices(self, key: object) -> tuple[object, ...]:
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) != len(self.shape):
            raise self._suites.error(
                f"a buffer of rank {len(self.shape)} takes as many indices, not {len(indices)}"
            )
        return indices


class Local:
    """A mutable variable: read and assign its `value`."""

    def __init__(self, suites: Suites, name: str, dtype: str | Node) -> None:
        self._suites = suites
        self._cell = nodes.Buffer(name=name, shape=[value_node(1)], scope="local", dtype=dtype)
        suites.add(nodes.Allocate(buffer=self._cell))

    @property
    def value(self) -> Expr:
        return Expr(nodes.Load(buffer=self._cell, indices=[value_node(0)]))

    @value.setter
    def value(self, value: Value) -> None:
        store = nodes.Assign(buffer=self._cell, indices=[value_node(0)], value=value_node(value))
        self._suites.add(store)


def symbol(name: str, dtype: TypeLike = "int64") -> Expr:
    """A size, a stride or an offset that a parameter or a matched region defines."""
    return Expr(nodes.Var(name=name, dtype=type_name(dtype)))


def apply(operator: str, *operands: Operand, result: TypeLike = "") -> Expr:
    args = list(map(operand_node, operands))
    return Expr(nodes.Call(op=operator, args=args, dtype=type_name(result)))


def _natural(number: int) -> int:
    if not isinstance(number, int | np.integer) or not 0 <= number < 2**63:
        raise BuildError(f"a layout or an alignment cannot hold the number {number}")
    return int(number)


def _term_node(extent: int, stride: int, axis: str = "m") -> Node:
    if axis not in _LAYOUT_AXES:
        raise BuildError(f"a layout has no axis {axis!r}; it has {', '.join(_LAYOUT_AXES)}")
    return nodes.LayoutTerm(
        extent=_natural(extent), stride=_natural(stride), axis=_LAYOUT_AXES.index(axis)
    )


def _layout_node(layout: TileLayout) -> Node:
    base, bits, distance = map(_natural, layout.swizzle)
    return nodes.TileLayout(
        shard=[_term_node(*term) for term in layout.shard],
        replicas=[_term_node(*term) for term in layout.replicas],
        offsets=[_term_node(1, offset, axis) for axis, offset in layout.offsets.items()],
        swizzle_base=base,
        swizzle_bits=bits,
        swizzle_distance=distance,
        swizzles_outer=not layout.swizzle_inner,
    )


def type_name(dtype: object) -> str:
    if not isinstance(dtype, Type | str | np.dtype):
        raise TypeError(f"expected a type such as float32, or its name, not {dtype!r}")
    return str(dtype)


def value_node(value: object) -> Node:
    if isinstance(value, Expr):
        return value._node
    if isinstance(value, np.generic) and isinstance(value.item(), int | float):
        return apply("Cast", value.item(), result=value.dtype)._node
    if isinstance(value, bool):
        return nodes.Constant(bits=value, dtype="bool")
    if isinstance(value, float):
        node = nodes.Constant(bits=int.from_bytes(struct.pack(">d", value)), dtype="float64")
    elif not isinstance(value, int):
        hint = ": use its .value" if isinstance(value, Local) else ""
        raise TypeError(f"expected an expression or a number, not {type(value).__name__}{hint}")
    elif -(2**63) <= value < 2**64:
        node = nodes.Constant(bits=value % 2**64, dtype="int64" if value < 0 else "uint64")
    else:
        raise BuildError("the integer does not fit 64 bits")
    node.is_bare = True
    return node


def value_nodes(values: Iterable[object]) -> list[Node]:
    if not isinstance(values, Iterable):
        raise TypeError(f"expected a sequence such as (n,), not {type(values).__name__}")
    return list(map(value_node, values))


def optional_node(value: object) -> Node | None:
    return None if value is None else value_node(value)


def operand_node(operand: object) -> Node:
    if isinstance(operand, Expr | Buffer | Region):
        return operand._node
    if isinstance(operand, Type | str | np.dtype):
        return nodes.String(value=str(operand))
    if isinstance(operand, Mapping):
        return nodes.Tuple(items=annotation_nodes(operand))
    if isinstance(operand, Sequence):
        return nodes.Tuple(items=list(map(operand_node, operand)))
    return value_node(operand)


def annotation_nodes(attrs: Attributes | None) -> list[Node]:
    if not isinstance(attrs, Mapping | None):
        raise TypeError(f"expected a dict of attributes, not {type(attrs).__name__}")
    return [nodes.Annotation(key=k, value=operand_node(v)) for k, v in (attrs or {}).items()]


def range_node(*bounds: object) -> Node:
    """Of a stop, or of a start and a stop."""
    return nodes.Call(op=":", args=value_nodes(bounds))


def _cut(index: object, extent: Expr) -> Node:
    if not isinstance(index, slice):
        return value_node(index)
    if index.step is not None:
        raise BuildError("a region cannot have a step")
    stop = extent if index.stop is None else index.stop
    return range_node(stop) if index.start is None else range_node(index.start, stop)
