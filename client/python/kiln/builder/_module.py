"""Finished functions, as a source for the client."""

from kiln.builder import _nodes as nodes
from kiln.builder._function import Function, finished_node
from kiln.builder._table import encode


class Module:
    """Each function that is not private becomes a kernel. Their callees come along unasked."""

    def __init__(self, *functions: Function) -> None:
        root = nodes.Module(functions=list(map(finished_node, functions)))
        self._draft, self._sites = encode(root)

    def __bytes__(self) -> bytes:
        """The protobuf form, which any client and the kiln command can compile."""
        return self._draft

    def _files_at(self, line: int) -> list[str]:
        """The files of the user's program that built a node on a line of that number."""
        return sorted(site.file for site in self._sites if site.line == line)
