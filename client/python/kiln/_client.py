"""The entry point."""

import operator
import os
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kiln import _arrays, _commands, _request
from kiln._connection import Connection
from kiln._errors import InvalidArgumentError, LaunchError, LaunchErrorKind
from kiln._module import Module, Provenance
from kiln._request import Check, Target
from kiln._session import Resource
from kiln._stream import Batch
from kiln._tensor import Tensor
from kiln.v1 import service_pb2 as pb


def connect(address: str | None = None) -> "Client":
    """Connects to "HOST:PORT" or "unix:PATH"; else to $KILN_ADDRESS; else to the user's daemon.

    Only the user's daemon is started if it is not running.
    """
    return Client(Connection(address or os.environ.get("KILN_ADDRESS") or None))


class Client:
    """A connection to a daemon, and one ordered queue of launches. Threads may share it.

    A source is TVMScript text, a Path, a TVM IRModule or PrimFunc, or bytes: script, TVM's JSON or
    Kiln's protobuf form, gzipped or not.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return self._connection.address

    def compile(
        self,
        source: object,
        target: Target = "cpu",
        *,
        opt: int = 2,
        check: Check = "data",
        fast_math: bool = False,
    ) -> Module:
        """Compiles whichever of the source's functions the daemon's cache lacks."""
        connection = self._connection
        content = _request.read_source(source)
        request = pb.CompileRequest(
            source=content.message(),
            target=_request.target_text(target),
            options=_request.options(opt, check, fast_math),
        )

        def submit() -> pb.CompiledModule:
            response = connection.call("Compile", request, pb.CompileResponse)
            content.raise_for(response.diagnostics)
            return response.module

        compiled = submit()
        return Module(Provenance(connection, compiled.handle, submit), compiled)

    def digest(self, source: object) -> str:
        """The module's digest, which no spelling or local name affects. Compiles nothing."""
        content = _request.read_source(source)
        request = pb.DigestRequest(source=content.message())
        response = self._connection.call("Digest", request, pb.DigestResponse)
        content.raise_for(response.diagnostics)
        return response.digest

    def open(self, handle: str) -> Module:
        """Finds a module that any client compiled. Raises NotFoundError once it is evicted."""
        request = pb.OpenRequest(handle=handle)
        compiled = self._connection.call("Open", request, pb.OpenResponse).module
        return Module(Provenance(self._connection, compiled.handle, None), compiled)

    def show(
        self,
        source: object,
        stage: str = "script",
        *,
        kernel: str = "",
        target: Target = "cpu",
        opt: int = 2,
        check: Check = "data",
        fast_math: bool = False,
    ) -> str:
        """Prints one kernel, or all, as "script", "lowered", "llvm" or "asm"."""
        content = _request.read_source(source)
        request = pb.ShowRequest(
            source=content.message(),
            target=_request.target_text(target),
            options=_request.options(opt, check, fast_math),
            stage=stage,
            kernel=kernel,
        )
        response = self._connection.call("Show", request, pb.ShowResponse)
        content.raise_for(response.diagnostics)
        return response.text

    def status(self) -> pb.StatusResponse:
        """The daemon's identity and counters; service.proto describes the fields."""
        return self._connection.call("Status", pb.StatusRequest(), pb.StatusResponse)

    def tensor(self, array: ArrayLike, target: Target = "cpu") -> Tensor:
        """Copies an array to the server."""
        _request.require_host_target(target)
        host = np.asarray(array)
        dtype = _arrays.DTYPES[_dtype_name(host.dtype)]
        resource = Resource(self._connection.session())
        resource.session.run_aside(Batch(_commands.upload(resource.id, _arrays.packed(host))))
        return Tensor(self._connection, resource, dtype, host.shape)

    def zeros(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", target: Target = "cpu"
    ) -> Tensor:
        """Makes a tensor on the server, and sends no elements."""
        _request.require_host_target(target)
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if not all(0 <= extent < 1 << 63 for extent in extents):
            raise InvalidArgumentError(f"a tensor cannot have the shape {extents}")
        name = _dtype_name(dtype)
        resource = Resource(self._connection.session())
        resource.session.run_aside(Batch([_commands.allocate(resource.id, name, extents)]))
        return Tensor(self._connection, resource, _arrays.DTYPES[name], extents)

    def wait(self) -> None:
        """Waits for the enqueued launches. Raises the first failure; later ones were skipped."""
        self._connection.wait()

    def close(self) -> None:
        """Frees the client's tensors, and stops any kernel of its that is still running."""
        self._connection.close()


def _dtype_name(dtype: DTypeLike) -> str:
    name = _arrays.dtype_name(np.dtype(dtype))
    if name not in _arrays.DTYPES:
        message = f"a tensor cannot hold {name}; the dtypes are {', '.join(_arrays.DTYPES)}"
        raise LaunchError(message, LaunchErrorKind.BAD_ARGUMENT)
    return name
