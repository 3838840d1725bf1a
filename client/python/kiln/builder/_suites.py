"""The statements of a function that is being built, suite by suite."""

from collections.abc import Callable
from typing import Generic, TypeVar

from kiln._errors import Error
from kiln.builder import _nodes as nodes
from kiln.builder._table import Node, current_site

Bound = TypeVar("Bound", covariant=True)


class BuildError(Error):
    """A builder was misused. What is wrong with the kernel itself is a CompileError."""


class Suites:
    """The open suites of one function, outermost first."""

    def __init__(self, function: str) -> None:
        self.function = function
        self.open: list[list[Node]] = []
        self.unentered: list[Scope[object]] = []

    def error(self, message: str) -> BuildError:
        return BuildError(f"in function '{self.function}': {message}")

    def innermost(self) -> list[Node]:
        if not self.open:
            raise self.error("it can be added to only inside its own `with`")
        return self.open[-1]

    def add(self, statement: Node) -> None:
        self.innermost().append(statement)

    def close(self) -> Node:
        # An effect that something has used happens there instead.
        return nodes.Seq(statements=[step for step in self.open.pop() if not step.is_cited])


class Scope(Generic[Bound]):
    """A statement with a suite, which `with` opens. An exception discards the statement."""

    def __init__(self, suites: Suites, bound: Bound, close: Callable[[Node], Node | None]) -> None:
        suites.innermost()
        suites.unentered.append(self)
        self._site = current_site()
        self._suites = suites
        self._bound = bound
        self._close = close
        self._suite: list[Node] = []

    def __enter__(self) -> Bound:
        self._suites.innermost()
        if self not in self._suites.unentered:
            raise self._suites.error(f"the scope from {self._site} is entered twice")
        self._suites.unentered.remove(self)
        self._suites.open.append(self._suite)
        return self._bound

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._suites.innermost() is not self._suite and error_type is None:
            raise self._suites.error(f"the scope from {self._site} ends before one inside it")
        body = self._suites.close()
        if error_type is None and (statement := self._close(body)):
            statement.site = self._site
            self._suites.add(statement)
