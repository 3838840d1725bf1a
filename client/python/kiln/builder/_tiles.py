"""What the builders of tile calls and pipelines share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict, Unpack, get_args

from kiln.builder import _nodes as nodes
from kiln.builder import _values as values
from kiln.builder._suites import BuildError
from kiln.builder._table import Node
from kiln.builder._values import Attributes, Buffer, Expr, Operand, Region

# In the order of their numbers.
TileScope: TypeAlias = Literal["thread", "warp", "warpgroup", "cta", "cluster"]
# An element stands for the region of it alone.
Tile: TypeAlias = Buffer | Region | Expr
Axes: TypeAlias = int | Sequence[int]


class PipelineOptions(TypedDict, total=False):
    depth: int
    separate_pc: bool
    name_hint: str
    workspace: Mapping[str, Buffer]
    schedule_config: Attributes


class Pipeline:
    """What the `pipeline_` steps of a function take first."""

    def __init__(
        self, kind: Callable[..., Node], scope: TileScope, **options: Unpack[PipelineOptions]
    ) -> None:
        if unknown := options.keys() - PipelineOptions.__optional_keys__:
            raise TypeError(f"a pipeline has no option {min(unknown)!r}")
        depth = options.get("depth", 0)
        if not 0 <= depth < 2**32:
            raise BuildError(f"a pipeline cannot have the depth {depth}")
        self._node = nodes.Var(name="pipeline", dtype="uint32")
        self._declaration = kind(
            thread_scope=_scope_number(scope),
            depth=int(depth),
            separate_pc=bool(options.get("separate_pc")),
            name_hint=options.get("name_hint", ""),
            workspace=hint_nodes(options.get("workspace", {})),
            schedule_config=hint_nodes(options.get("schedule_config", {})),
            var=self._node,
        )


def call_node(
    primitive: str,
    scope: TileScope,
    operands: Sequence[Operand | Pipeline | None],
    hints: Mapping[str, Operand | None],
) -> Node:
    listed = [
        operand._node
        if isinstance(operand, Pipeline)
        else values.operand_node(() if operand is None else operand)
        for operand in operands
    ]
    return nodes.TileCall(
        op=primitive, scope=_scope_number(scope), operands=listed, hints=hint_nodes(hints)
    )


def hint_nodes(hints: Mapping[str, Operand | None]) -> list[Node]:
    """As attributes, but a buffer stands for its storage, and None for no hint."""

    def node(value: Operand) -> Node:
        if isinstance(value, Mapping):
            return nodes.Tuple(items=hint_nodes(value))
        return values.operand_node(value.data if isinstance(value, Buffer) else value)

    return [nodes.Annotation(key=k, value=node(v)) for k, v in hints.items() if v is not None]


def _scope_number(scope: TileScope) -> int:
    names = get_args(TileScope)
    if not isinstance(scope, str) or scope not in names:
        raise TypeError(f"the scope comes first, and is one of {', '.join(names)}")
    return names.index(scope)
