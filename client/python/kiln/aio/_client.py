"""Awaitable faces of the blocking client's objects."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping
from functools import cached_property
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Self, TypeAlias, TypeVar

from kiln import _client, _mesh, _module, _program, _tensor
from kiln.aio._threads import Threads

B = TypeVar("B")
R = TypeVar("R")
P = ParamSpec("P")

_Call: TypeAlias = Coroutine[Any, Any, R]


class _Face(Generic[B]):
    def __init__(self, blocking: B, threads: Threads) -> None:
        self._blocking = blocking
        self._threads = threads

    def __repr__(self) -> str:
        return repr(self._blocking).replace("<kiln.", "<kiln.aio.", 1)


def _shared(name: str) -> Any:
    """An attribute that needs no call."""
    return property(lambda face: getattr(face._blocking, name))


def _awaitable(
    method: Callable[Concatenate[Any, P], object], *, in_session: bool = False
) -> Callable[Concatenate[Any, P], _Call[Any]]:
    @functools.wraps(method)
    async def call(face: _Face[object], /, *args: Any, **options: Any) -> object:
        def run() -> object:
            given: list[Any] = [_unwrapped(value) for value in args]
            named: dict[str, Any] = {
                name: value._blocking if isinstance(value, _Face) else value
                for name, value in options.items()
            }
            return method(face._blocking, *given, **named)

        return _wrapped(await face._threads.run(run, in_session=in_session), face._threads)

    return call


def _launching(method: Callable[..., object]) -> Callable[..., _Call[Any]]:
    return _awaitable(method, in_session=True)


def _unwrapped(value: object, nesting: int = 0) -> object:
    if isinstance(value, Tensor | MeshTensor | Module):
        return value._blocking
    if isinstance(value, tuple | list) and nesting <= _program.MAX_NESTING:
        return [_unwrapped(item, nesting + 1) for item in value]
    return value


def _wrapped(value: object, threads: Threads) -> object:
    if isinstance(value, _tensor.Tensor):
        return Tensor(value, threads)
    if isinstance(value, _mesh.MeshTensor):
        return MeshTensor(value, threads)
    if isinstance(value, _mesh.Mesh):
        return Mesh(value, threads)
    if isinstance(value, _module.Module):
        return Module(value, threads)
    if type(value) is tuple:
        return tuple(_wrapped(item, threads) for item in value)
    return value


class Tensor(_Face[_tensor.Tensor]):
    """Stays on the server, and is freed when dropped."""

    dtype = _shared("dtype")
    shape = _shared("shape")
    target = _shared("target")
    numpy = _awaitable(_tensor.Tensor.numpy, in_session=True)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("reading a kiln.aio.Tensor would block; use `await tensor.numpy()`")


class Mesh(_Face[_mesh.Mesh]):
    """As `kiln.Mesh`. Cancelling a call that has reached its members ends it."""

    shape = _shared("shape")
    size = _shared("size")
    target = _shared("target")
    addresses = _shared("addresses")
    pids = _shared("pids")
    tensor = _awaitable(_mesh.Mesh.tensor, in_session=True)
    zeros = _awaitable(_mesh.Mesh.zeros, in_session=True)

    async def close(self) -> None:
        """Frees its executors and tensors, and fails any call that is in progress."""
        await asyncio.shield(asyncio.to_thread(self._blocking.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and other._blocking is self._blocking

    def __hash__(self) -> int:
        return hash(self._blocking)


class MeshTensor(_Face[_mesh.MeshTensor]):
    """As `kiln.MeshTensor`."""

    dtype = _shared("dtype")
    shape = _shared("shape")
    placement = _shared("placement")
    shards = _awaitable(_mesh.MeshTensor.shards, in_session=True)
    numpy = _awaitable(_mesh.MeshTensor.numpy, in_session=True)
    redistribute = _awaitable(_mesh.MeshTensor.redistribute, in_session=True)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self._blocking.mesh, self._threads)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("reading a kiln.aio.MeshTensor would block; use `await tensor.numpy()`")


class _Entry(_Face[B]):
    name = _shared("name")
    key = _shared("key")
    origin = _shared("origin")
    parameters = _shared("parameters")


class Kernel(_Entry[_module.Kernel]):
    """As `kiln.Kernel`. Cancelling a call also cancels whatever was enqueued before it."""

    result = _shared("result")
    tuning = _shared("tuning")
    __call__ = _launching(_module.Kernel.__call__)
    enqueue = _launching(_module.Kernel.enqueue)
    time = _launching(_module.Kernel.time)


class Program(_Entry[_program.Program]):
    """As `kiln.Program`."""

    results = _shared("results")
    __call__ = _launching(_program.Program.__call__)
    enqueue = _launching(_program.Program.enqueue)
    time = _launching(_program.Program.time)
    profile = _launching(_program.Program.profile)


class Module(_Face[_module.Module]):
    """As `kiln.Module`."""

    handle = _shared("handle")
    digest = _shared("digest")
    target = _shared("target")
    load = _awaitable(_module.Module.load)
    export = _awaitable(_module.Module.export)

    @cached_property
    def kernels(self) -> Mapping[str, Kernel]:
        return {name: Kernel(k, self._threads) for name, k in self._blocking.kernels.items()}

    @cached_property
    def programs(self) -> Mapping[str, Program]:
        return {name: Program(p, self._threads) for name, p in self._blocking.programs.items()}

    def __getitem__(self, name: str) -> Kernel | Program:
        is_program = isinstance(self._blocking[name], _program.Program)
        return self.programs[name] if is_program else self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocking)


class Client(_Face[_client.Client]):
    """As `kiln.Client`. Compiles overlap. Launches and transfers keep their order."""

    address = _shared("address")

    compile = _awaitable(_client.Client.compile)
    open = _awaitable(_client.Client.open)
    digest = _awaitable(_client.Client.digest)
    explain = _awaitable(_client.Client.explain)
    tune = _awaitable(_client.Client.tune)
    show = _awaitable(_client.Client.show)
    passes = _awaitable(_client.Client.passes)
    format: Callable[..., _Call[Any]] = _awaitable(_client.Client.format)
    diff = _awaitable(_client.Client.diff)
    operators = _awaitable(_client.Client.operators)
    types = _awaitable(_client.Client.types)
    status = _awaitable(_client.Client.status)
    mesh = _awaitable(_client.Client.mesh)

    tensor = _awaitable(_client.Client.tensor, in_session=True)
    zeros = _awaitable(_client.Client.zeros, in_session=True)
    wait = _awaitable(_client.Client.wait, in_session=True)

    async def close(self) -> None:
        """Frees the client's tensors, and fails its calls that are in progress."""
        self._threads.shut_down()
        await asyncio.shield(asyncio.to_thread(self._blocking.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<kiln.aio.Client of {self.address}>"


class _Connecting(Coroutine[Any, Any, Client]):
    """A coroutine that `async with` also takes."""

    def __init__(self, dial: Callable[[], _client.Client]) -> None:
        self._call = self._connect(dial)

    @staticmethod
    async def _connect(dial: Callable[[], _client.Client]) -> Client:
        threads = Threads()

        def connect() -> Client:
            blocking = dial()
            threads.close_when_dropped(blocking.close)
            return Client(blocking, threads)

        return await threads.run(connect)

    def send(self, value: Any) -> Any:
        return self._call.send(value)

    def throw(self, *error: Any) -> Any:
        return self._call.throw(*error)

    def close(self) -> None:
        self._call.close()

    def __await__(self) -> Generator[Any, None, Client]:
        return self._call.__await__()

    async def __aenter__(self) -> Client:
        self._connected = await self._call
        return self._connected

    async def __aexit__(self, *_: object) -> None:
        await self._connected.close()


def _connecting(dial: Callable[P, _client.Client]) -> Callable[P, _Connecting]:
    @functools.wraps(dial, assigned=("__name__", "__qualname__"))
    def connect(*args: P.args, **options: P.kwargs) -> _Connecting:
        """As `kiln.connect`, for `await` or `async with`."""
        return _Connecting(functools.partial(dial, *args, **options))

    return connect


connect = _connecting(_client.connect)
