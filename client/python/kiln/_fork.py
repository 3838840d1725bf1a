"""Keeps a forked child out of gRPC, which hangs there if its threads were running in the parent."""

import contextlib
import os
import time
import weakref
from pathlib import Path

from kiln._errors import UnavailableError

# gRPC stops its threads in the background, soon after its last channel has closed.
_WIND_DOWN_SECONDS = 1.0


def _grpc_running() -> bool:
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().startswith((b"event_engine", b"grpc_")):
                return True
    return False


class _ForkGuard:
    def __init__(self) -> None:
        # Whether this process inherited a running gRPC.
        self.tripped = False
        self._open: weakref.WeakSet[object] = weakref.WeakSet()
        self._quiet_by = 0.0
        self._running_at_fork = False
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)

    def opened(self, connection: object) -> None:
        self._open.add(connection)

    def closed(self, connection: object) -> None:
        self._open.discard(connection)
        self._quiet_by = time.monotonic() + _WIND_DOWN_SECONDS

    def check(self) -> None:
        if self.tripped:
            raise UnavailableError(
                "this process was forked while gRPC was in use, which gRPC does not survive; "
                'close all clients before forking, or use the "spawn" start method'
            )

    def _before_fork(self) -> None:
        while not self._open and time.monotonic() < self._quiet_by and _grpc_running():
            time.sleep(0.002)
        self._running_at_fork = bool(self._open) or _grpc_running()

    def _in_child(self) -> None:
        self.tripped |= self._running_at_fork


# A fork concerns the whole process.
fork_guard = _ForkGuard()
