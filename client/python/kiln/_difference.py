"""What `Client.diff` finds."""

from dataclasses import dataclass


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

    def __str__(self) -> str:
        return f"the modules differ at {self.path}\n{self.a}\n{self.b}"
