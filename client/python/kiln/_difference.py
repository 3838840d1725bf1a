"""What `Client.diff` finds."""

from dataclasses import dataclass
from typing import Self

from kiln.v1 import inspect_pb2


@dataclass(frozen=True)
class Side:
    """What one module has at a difference. `line` is 0 where the source has no lines."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}" if self.line else f"{self.file}: {self.text}"


@dataclass(frozen=True)
class Difference:
    """The first place where two modules are not structurally equal."""

    # From the module down, through the fields of nodes.
    path: str
    a: Side
    b: Side

    @classmethod
    def _from_message(cls, found: inspect_pb2.Difference, a_file: str, b_file: str) -> Self:
        a, b = Side(a_file, found.a.line, found.a.text), Side(b_file, found.b.line, found.b.text)
        return cls(found.path, a, b)

    def __str__(self) -> str:
        return f"the modules differ at {self.path}\n{self.a}\n{self.b}"
