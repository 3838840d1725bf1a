"""Nodes, and their encoding as a draft. proto/kiln/v1/ir.proto specifies it."""

import inspect
from typing import NamedTuple

from kiln.v1 import ir_pb2

_MAGIC = b"\x89KILN\r\n\x01"
_VERSION = 1
# Their frames lie between the user's and ours.
_INNER_MODULES = ("kiln.builder.", "contextlib")


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def current_site() -> Site:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_INNER_MODULES):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno or 0) if frame else Site("", 0)


class Node:
    """One TableNode. Its `dtype` is the name of a type, or a node whose type it takes."""

    __slots__ = ("dtype", "fields", "is_bare", "is_cited", "kind", "site")

    def __init__(
        self, kind: str, fields: tuple["Node | str | int | None", ...], dtype: "str | Node"
    ) -> None:
        self.kind = kind
        self.fields = fields
        self.dtype = dtype
        self.site = current_site()
        self.is_bare = False
        self.is_cited = False
        for field in fields:
            if isinstance(field, Node):
                field.is_cited = True


def text(given: object) -> str:
    if not isinstance(given, str):
        raise TypeError(f"expected a str, not {type(given).__name__}")
    return given


def encode(root: Node) -> tuple[bytes, set[Site]]:
    """The draft, and the sites of its nodes. It keeps its own stack, since a flat sum is deep."""
    table = ir_pb2.NodeTable(version=_VERSION)
    numbers: dict[Node, int] = {}
    strings: dict[str, int] = {"": 0}

    def word(field: Node | str | int | None) -> int:
        if isinstance(field, Node):
            return numbers[field]
        if isinstance(field, str):
            return strings.setdefault(field, len(strings))
        return int(field or 0)

    pending = [(root, False)]
    while pending:
        node, has_children = pending.pop()
        if node in numbers:
            continue
        if not has_children:
            pending.append((node, True))
            cited = (node.dtype, *node.fields)
            pending += [(child, False) for child in reversed(cited) if isinstance(child, Node)]
            continue
        is_like = isinstance(node.dtype, Node)
        table.nodes.add(
            kind=word(node.kind),
            type=0 if is_like else word(node.dtype),
            like=word(node.dtype) if is_like else 0,
            fields=map(word, node.fields),
            line=node.site.line,
            is_bare=node.is_bare,
        )
        numbers[node] = len(numbers) + 1
    table.strings.extend(list(strings)[1:])
    return _MAGIC + table.SerializeToString(), {node.site for node in numbers}
