"""A progress bar on stderr, for the calls that turn out to be long."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

_DELAY_SECONDS = 0.5
_TICK_SECONDS = 0.1
_WIDTH = 30
_ERASE_LINE = "\r\x1b[K"


class Step(NamedTuple):
    """How far a call has come."""

    doing: str
    done: int
    total: int
    unit: str

    def __str__(self) -> str:
        bar = ("=" * (_WIDTH * self.done // max(self.total, 1)) + ">").ljust(_WIDTH)[:_WIDTH]
        count = f" {self.done}/{self.total} {self.unit}" if self.total else ""
        return f"{self.doing} [{bar}]{count}"


# Gives None while there is nothing to show.
Poll: TypeAlias = Callable[[], Step | None]


class ProgressBar:
    """Shows the oldest of the calls that it watches. Thread-safe.

    One thread serves them all, and stays as long as they keep coming, so a quick call pays little.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: dict[Poll, float] = {}
        self._ticking = False
        self._drawn: Poll | None = None

    @contextlib.contextmanager
    def watching(self, poll: Poll) -> Iterator[None]:
        """Another thread calls `poll`. The bar is gone when the block ends."""
        try:
            with self._lock:
                self._started[poll] = time.monotonic()
                if not self._ticking:
                    threading.Thread(target=self._run, name="kiln-progress", daemon=True).start()
                    self._ticking = True
            yield
        finally:
            with self._lock:
                self._started.pop(poll, None)
                if self._drawn is poll:
                    self._draw(poll, None)

    def _run(self) -> None:
        time.sleep(_TICK_SECONDS)
        while self._tick():
            time.sleep(_TICK_SECONDS)

    def _tick(self) -> bool:
        with self._lock:
            if not self._started:
                self._ticking = False
                return False
            poll, started = next(iter(self._started.items()))
        if time.monotonic() - started >= _DELAY_SECONDS:
            step = poll()
            with self._lock:
                if poll in self._started and (step or self._drawn):
                    self._draw(poll, step)
        return True

    def _draw(self, poll: Poll, step: Step | None) -> None:
        self._drawn = poll if step else None
        # No call should fail for a terminal that has gone.
        with contextlib.suppress(OSError, ValueError):
            print(_ERASE_LINE, step or "", sep="", end="", file=sys.stderr, flush=True)


def progress_bar(wanted: bool | None) -> ProgressBar | None:
    """By default there is one only on a terminal."""
    if wanted is None:
        with contextlib.suppress(AttributeError, ValueError):  # stderr is absent or closed.
            wanted = sys.stderr.isatty()
    return ProgressBar() if wanted else None
