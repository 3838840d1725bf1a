"""What kernels and programs share: being loaded into a session, and launched there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from kiln import _commands, _request
from kiln._arguments import Call
from kiln._batch import Batch
from kiln._connection import Connection
from kiln._errors import InvalidArgumentError, LaunchError, LaunchErrorKind, UnavailableError
from kiln._mesh import Mesh
from kiln._mesh_call import MeshCall, mesh_among
from kiln._mesh_function import MeshFunction
from kiln._parameter import Parameter
from kiln._session import Resource, Session
from kiln._submission import Submission
from kiln._tensor import Tensor
from kiln.v1 import service_pb2 as pb

T = TypeVar("T")

_MAX_REPEAT = 1_000_000
_READ_RESULT = _commands.launch_options(None, 0, True)


@dataclass(frozen=True, slots=True)
class Provenance:
    """Where a module's kernels come from."""

    connection: Connection
    handle: str
    # Makes the daemon know the handle and its weights again.
    submission: Submission
    place: _commands.Place


def origin_name(origin: pb.Origin) -> str:
    return pb.Origin.Name(origin).removeprefix("ORIGIN_").lower()


def check_repeat(repeat: int) -> None:
    if not 1 <= repeat <= _MAX_REPEAT:
        raise InvalidArgumentError(f"repeat must be from 1 to {_MAX_REPEAT}, not {repeat}")


class Entry:
    """A function of a module."""

    def __init__(self, provenance: Provenance, compiled: pb.Kernel) -> None:
        self._provenance = provenance
        self._compiled = compiled
        self._loaded: Resource | None = None

    @cached_property
    def name(self) -> str:
        return self._compiled.name

    @property
    def key(self) -> str:
        """Its cache key, into which no name or line enters."""
        return self._compiled.key

    @property
    def origin(self) -> str:
        """Where the daemon found it: "compiled", "joined", "memory", "disk" or "cluster"."""
        return origin_name(self._compiled.origin)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(map(Parameter._from_message, self._compiled.parameters))

    def _launch(
        self,
        start: Callable[[Call], T],
        args: Sequence[object],
        timeout: float | None,
        timed_runs: int = 0,
        read_result: bool = False,
    ) -> T:
        if timeout is not None:
            _request.check_timeout(timeout)
        options = _commands.launch_options(timeout and float(timeout), timed_runs, read_result)
        source = self._provenance
        binding = source.connection, source.place, self.name, self.parameters, args, options
        call = Call(*binding)
        try:
            return start(call)
        except (LaunchError, UnavailableError) as error:
            unloaded = not isinstance(error, LaunchError) or error.kind == LaunchErrorKind.NOT_FOUND
            if not (unloaded and call.session.spent):
                raise
        # A draining replica neither knew the kernel nor took its source, so nothing has run.
        return start(Call(*binding))

    def _call_on(self, mesh: Mesh, args: Sequence[object], timeout: float | None) -> MeshCall:
        source = self._provenance
        if not (function := mesh._functions.get(self)):
            function = MeshFunction(
                mesh._sessions, source.handle, self._compiled, source.submission
            )
            function = mesh._functions.setdefault(self, function)
        return MeshCall(
            mesh, function, source.place.target, self.name, self.parameters, args, timeout
        )

    def _time(self, args: Sequence[object], repeat: int, timeout: float | None) -> list[float]:
        check_repeat(repeat)
        if mesh := mesh_among(args):
            members = self._call_on(mesh, args, timeout).run(pb.Launch(timed_runs=repeat))
            return [max(run) for run in zip(*(member.seconds for member in members), strict=True)]
        return self._launch(self._run, args, timeout, timed_runs=repeat).seconds

    def _start(self, args: Sequence[object], timeout: float | None) -> None:
        if mesh := mesh_among(args):
            self._call_on(mesh, args, timeout).run(pb.Launch())
        else:
            self._launch(self._enqueue, args, timeout)

    def _shortcut(self, args: Sequence[object], read_result: bool) -> tuple[Session, bytes] | None:
        """A session and a Launch, in half the time, if this is loaded and nothing needs care."""
        loaded, parameters = self._loaded, self.parameters
        if loaded is None or len(args) != len(parameters):
            return None
        session = loaded.session
        fields = _READ_RESULT if read_result else b""
        for index, value in enumerate(args):
            if parameters[index].shape is not None:
                if not isinstance(value, Tensor) or value._resource.session is not session:
                    return None
                fields += value._resource.argument
            elif type(value) is float:
                fields += _commands.real_argument(value)
            elif type(value) is int and value.bit_length() < 64:
                fields += _commands.integer_argument(value)
            else:
                return None
        if not self._provenance.connection.is_current(session):
            return None
        return session, _commands.launch_start(loaded.id, len(fields)) + fields

    def _enqueue(self, call: Call) -> None:
        session = call.session
        kernel = self._loaded_in(session) or self._load(
            session, lambda _, load: session.run_aside(Batch([load]))
        )
        if not call.has_arrays:
            session.enqueue(call.launch(kernel.id))
        elif session.run_deferring(call.batch(kernel.id)):
            call.update_arrays()

    def _run(self, call: Call, prepare: Callable[[Batch], None] | None = None) -> Batch:
        def run(kernel: Resource, load: bytes = b"") -> Batch:
            batch = call.batch(kernel.id, load)
            if prepare:
                prepare(batch)
            call.session.run(batch)
            call.update_arrays()
            return batch

        if kernel := self._loaded_in(call.session):
            return run(kernel)
        batches: list[Batch] = []
        self._load(call.session, lambda kernel, load: batches.append(run(kernel, load)))
        return batches[-1]

    def _loaded_in(self, session: Session) -> Resource | None:
        loaded = self._loaded
        return loaded if loaded and loaded.session is session else None

    def _load(self, session: Session, run: Callable[[Resource, bytes], None]) -> Resource:
        """Has `run` send a Load ahead of its own commands, which saves them a round trip."""
        kernel = Resource(session, tensor=False, kernel=True)
        load = _commands.load(
            kernel.id, self._provenance.handle, self._compiled, self._provenance.place.gpu
        )
        try:
            run(kernel, load)
        except LaunchError as error:
            submission = self._provenance.submission
            if error.kind != LaunchErrorKind.NOT_FOUND or not submission.can_restore:
                raise
            submission.send(session.call)
            run(kernel, load)
        self._loaded = kernel
        return kernel
