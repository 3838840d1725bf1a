"""Compiled graph functions."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from kiln import _arrays
from kiln._arguments import Argument, Call
from kiln._arrays import Array
from kiln._batch import Batch
from kiln._entry import Entry, Provenance, check_repeat
from kiln._errors import LaunchError, LaunchErrorKind
from kiln._mesh import MeshTensor
from kiln._mesh_call import mesh_among
from kiln._parameter import Parameter
from kiln._session import Resource
from kiln._tensor import Tensor
from kiln.v1 import kernel_pb2
from kiln.v1 import service_pb2 as pb

Nested: TypeAlias = "Argument | Sequence[Nested]"

# As deep as a program's own tuples may be. A list that holds itself is deeper.
MAX_NESTING = 32


@dataclass(frozen=True)
class KernelTime:
    """What one kernel takes of one run of a program."""

    name: str
    calls: int
    # Of all those calls together: the median over the runs.
    seconds: float


class Program(Entry):
    """A compiled graph function, which runs in one round trip.

    Its arguments are those of a kernel, in tuples and lists too. `parameters` has them flattened.
    """

    def __init__(self, provenance: Provenance, compiled: pb.Program) -> None:
        super().__init__(provenance, compiled.entry)
        self._program = compiled

    @cached_property
    def results(self) -> tuple[Parameter, ...]:
        """The types of what it returns, flattened. They have no names."""
        return tuple(map(Parameter._from_message, self._program.results))

    def __call__(self, *args: Nested, timeout: float | None = None, numpy: bool = False) -> Any:
        """Runs it, updates the arrays that it writes, and returns what it returns.

        That is Tensors and ints, in the source's tuples. With `numpy`, arrays replace the Tensors.
        On a mesh they are MeshTensors, placed wherever the program leaves them.
        """

        def run(call: Call) -> list[object]:
            outputs = _Fetched(call, self.results) if numpy else _Resident(call, self.results)
            return outputs.values(self._run(call, outputs.prepare))

        flat = flattened(self.name, args)
        if mesh := mesh_among(flat):
            values = self._call_on(mesh, flat, timeout).results(self.results)
            if numpy:
                values = [v.numpy() if isinstance(v, MeshTensor) else v for v in values]
        else:
            values = self._launch(run, flat, timeout, read_result=True)
        return grouped(self._program.grouping, iter(values))

    def time(self, *args: Nested, repeat: int = 10, timeout: float | None = None) -> list[float]:
        """Calls it `repeat` times, and returns each run's seconds, by the clock of what ran it."""
        return self._time(flattened(self.name, args), repeat, timeout)

    def profile(
        self, *args: Nested, repeat: int = 10, timeout: float | None = None
    ) -> list[KernelTime]:
        """Calls it `repeat` times, and returns what each kernel took, the costliest first.

        On a mesh, that is of the member whose kernels took longest.
        """
        check_repeat(repeat)

        def run(call: Call) -> Batch:
            call.command.time_kernels = True
            return self._run(call)

        flat = flattened(self.name, args)
        if mesh := mesh_among(flat):
            options = pb.Launch(timed_runs=repeat, time_kernels=True)
            batch = max(self._call_on(mesh, flat, timeout).run(options), key=_time_in_kernels)
        else:
            batch = self._launch(run, flat, timeout, timed_runs=repeat)
        times = (
            KernelTime(kernel.name, kernel.calls, statistics.median(kernel.nanoseconds) / 1e9)
            for kernel in batch.kernel_timings
        )
        return sorted(times, key=lambda time: -time.seconds)

    def enqueue(self, *args: Nested, timeout: float | None = None) -> None:
        """As `Kernel.enqueue`. Results are dropped, so this suits a program that works in place."""
        self._start(flattened(self.name, args), timeout)

    def __repr__(self) -> str:
        types = grouped(self._program.grouping, (result.type for result in self.results))
        returns = str(types).replace("'", "")
        return f"<kiln.Program {self.name}({', '.join(map(str, self.parameters))}) -> {returns}>"


def _time_in_kernels(batch: Batch) -> int:
    return sum(sum(kernel.nanoseconds) for kernel in batch.kernel_timings)


def flattened(name: str, args: Sequence[object], nesting: int = 0) -> list[object]:
    if nesting > MAX_NESTING:
        message = f"{name}: the arguments are nested more than {MAX_NESTING} deep"
        raise LaunchError(message, LaunchErrorKind.BAD_ARGUMENT)
    flat: list[object] = []
    for value in args:
        if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
            flat += flattened(name, value, nesting + 1)
        else:
            flat.append(value)
    return flat


def grouped(grouping: kernel_pb2.Grouping, values: Iterator[object]) -> object:
    if grouping.tuple:
        return tuple([grouped(item, values) for item in grouping.items])
    return next(values)


class _Resident:
    """The results of one launch, as Tensors."""

    def __init__(self, call: Call, results: Sequence[Parameter]) -> None:
        self._connection = call.connection
        self._target = call.place.target
        self._results = results
        self._resources = {
            place: Resource(call.session, tensor=False)
            for place, result in enumerate(results)
            if result.shape is not None
        }
        call.command.results.extend(resource.id for resource in self._resources.values())

    def prepare(self, batch: Batch) -> None:
        """Nothing is read."""

    def values(self, batch: Batch) -> list[object]:
        values: list[object] = [value.integer for value in batch.results]
        for place, resource in self._resources.items():
            # Only now has it anything to lose, which keeps a session on a draining replica.
            resource.tensor = True
            dtype = _arrays.DTYPES[self._results[place].dtype]
            shape = tuple(batch.results[place].shape)
            values[place] = Tensor(self._connection, resource, dtype, shape, self._target)
        return values


class _Fetched:
    """The results of one launch, as arrays, which are made once the reply gives their shapes."""

    def __init__(self, call: Call, results: Sequence[Parameter]) -> None:
        self._results = results
        self._ids = {
            place: call.session.new_id()
            for place, result in enumerate(results)
            if result.shape is not None
        }
        self._arrays: dict[int, Array] = {}
        call.command.results.extend(self._ids.values())

    def prepare(self, batch: Batch) -> None:
        reads = batch.reads

        def make_arrays(values: Sequence[pb.Results.Value]) -> None:
            for place, tensor in self._ids.items():
                dtype = _arrays.DTYPES[self._results[place].dtype]
                self._arrays[place] = np.empty(tuple(values[place].shape), dtype)
                reads[tensor] = _arrays.raw_bytes(self._arrays[place])

        reads.update(dict.fromkeys(self._ids.values(), memoryview(b"")))
        batch.temporaries += self._ids.values()
        batch.on_results = make_arrays

    def values(self, batch: Batch) -> list[object]:
        return [self._arrays.get(place, value.integer) for place, value in enumerate(batch.results)]
