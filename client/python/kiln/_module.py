"""Compiled modules and their kernels."""

import difflib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property

from kiln import _linking
from kiln._arguments import Argument
from kiln._batch import Batch, Scalar
from kiln._entry import Entry, Provenance
from kiln._errors import NotFoundError
from kiln._library import Library
from kiln._mesh_call import mesh_among
from kiln._program import Program
from kiln._tuning import Tuning
from kiln.v1 import service_pb2 as pb

_MAX_NAMES_LISTED = 12


class Kernel(Entry):
    """A compiled function. Its arguments are NumPy arrays, Tensors and numbers, in order.

    With a MeshTensor among them, it runs on that mesh.
    """

    @property
    def result(self) -> str | None:
        """The dtype of the scalar that it returns, if it returns one."""
        return self._compiled.result or None

    @property
    def tuning(self) -> Tuning | None:
        """None unless it had been tuned for the daemon's hardware."""
        return Tuning._within(self._compiled)

    def __call__(self, *args: Argument, timeout: float | None = None) -> Scalar | None:
        """Runs it, updates the arrays that it writes, and returns what it returns.

        On failure the arrays are left as they were.
        """
        if timeout is None and (shortcut := self._shortcut(args, True)):
            session, launch = shortcut
            session.run(batch := Batch((launch,)))
            return batch.returned
        if mesh := mesh_among(args):
            return self._call_on(mesh, args, timeout).run(pb.Launch(read_result=True))[0].returned
        return self._launch(self._run, args, timeout, read_result=True).returned

    def time(self, *args: Argument, repeat: int = 10, timeout: float | None = None) -> list[float]:
        """Calls it `repeat` times, and returns each run's seconds, by the clock of what ran it.

        On a mesh, a run takes as long as its slowest member.
        """
        return self._time(args, repeat, timeout)

    def enqueue(self, *args: Argument, timeout: float | None = None) -> None:
        """Starts it after earlier launches. `Client.wait` raises any failure. A result is dropped.

        Only a launch on Tensors and numbers returns before it is done.
        """
        if timeout is None and (shortcut := self._shortcut(args, False)):
            session, launch = shortcut
            session.enqueue(launch)
        else:
            self._start(args, timeout)

    def __repr__(self) -> str:
        result = f" -> {self.result}" if self.result else ""
        return f"<kiln.Kernel {self.name}({', '.join(map(str, self.parameters))}){result}>"


class Module:
    """A compiled source. `module[name]` is one of its kernels or programs."""

    def __init__(self, provenance: Provenance, compiled: pb.CompiledModule) -> None:
        self._provenance = provenance
        self._compiled = compiled

    @property
    def handle(self) -> str:
        """What `Client.open` takes, in any process, and after the daemon restarts."""
        return self._compiled.handle

    @property
    def digest(self) -> str:
        return self._compiled.digest

    @property
    def target(self) -> str:
        """As the daemon resolved it, such as "cpu:x86-64-v3"."""
        return self._compiled.target

    @cached_property
    def kernels(self) -> Mapping[str, Kernel]:
        """The public ones, and those that its programs run."""
        called = (kernel for program in self._compiled.programs for kernel in program.kernels)
        named = {kernel.name: kernel for kernel in (*called, *self._compiled.kernels)}
        return {name: Kernel(self._provenance, named[name]) for name in sorted(named)}

    @cached_property
    def programs(self) -> Mapping[str, Program]:
        return {p.entry.name: Program(self._provenance, p) for p in self._compiled.programs}

    def load(self) -> Library:
        """Brings its public kernels and programs into this process, compiled for this CPU."""
        return self._library

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a shared library for `kiln.load` or `tvm_ffi.load_module`, weights and all."""
        _linking.export(self._provenance, path)

    @cached_property
    def _library(self) -> Library:
        return _linking.load(self._provenance, self.target)

    def __getitem__(self, name: str) -> Kernel | Program:
        if found := self.programs.get(name) or self.kernels.get(name):
            return found
        names = list(self)
        nearest = difflib.get_close_matches(str(name), names, _MAX_NAMES_LISTED, cutoff=0)
        rest = len(names) - len(nearest)
        listing = ", ".join(nearest) + (f" and {rest} more" if rest else "")
        kind = "program or kernel" if self.programs else "kernel"
        raise NotFoundError(f"the module has no {kind} {name!r}; it has {listing or 'none'}")

    def __iter__(self) -> Iterator[str]:
        return iter({**self.programs, **self.kernels})

    def __repr__(self) -> str:
        names = ", ".join(self.programs or self.kernels)
        return f"<kiln.Module {self.handle[:12]} for {self.target}: {names}>"
