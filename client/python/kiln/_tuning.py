"""What `Client.tune` takes and gives."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from kiln import _arrays
from kiln._errors import InvalidArgumentError
from kiln._host import host_array
from kiln.v1 import cache_pb2, tune_pb2
from kiln.v1 import service_pb2 as pb

Budget: TypeAlias = float | str | timedelta

_UNITS = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "": 1.0}
# Of a larger tensor of floats only the shape is sent, since its elements hardly affect a time.
_MOST_FLOAT_BYTES = 4 << 20


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


@dataclass(frozen=True)
class Tuning:
    """What timing a kernel's candidates on one kind of hardware found."""

    hardware: str
    # The winner's. Empty if the untuned kernel won.
    choices: tuple[int, ...]
    # For one launch.
    untuned_seconds: float
    seconds: float
    # How many were timed.
    candidates: int
    # The values of the symbols: "m=64, n=128".
    sizes: str

    @classmethod
    def _within(
        cls, message: pb.Kernel | cache_pb2.Explanation | tune_pb2.TunedKernel
    ) -> Self | None:
        if not message.HasField("tuning"):
            return None
        t = message.tuning
        return cls(
            t.hardware, tuple(t.choices), t.untuned_seconds, t.seconds, t.candidates, t.sizes
        )

    @property
    def speedup(self) -> float:
        return self.untuned_seconds / self.seconds

    def __str__(self) -> str:
        time = _duration(self.seconds) + (f" at {self.sizes}" if self.sizes else "")
        gain = f"{self.speedup:.2f}x as fast as untuned" if self.choices else "as untuned"
        return f"{time}, {gain}, the best of {self.candidates}"


class Discarded(NamedTuple):
    """A candidate that was wrong, or that failed to compile or to run."""

    choices: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class TunedKernel:
    """What became of one kernel."""

    name: str
    # "faster", "unchanged", "skipped" or "forgotten".
    outcome: str
    # Why it was skipped.
    reason: str
    # What was stored or forgotten.
    tuning: Tuning | None
    discarded: tuple[Discarded, ...]
    # The budget did not end the search.
    complete: bool

    @classmethod
    def _from_message(cls, message: tune_pb2.TunedKernel) -> Self:
        discarded = tuple(Discarded(tuple(d.choices), d.reason) for d in message.discarded)
        tuning = Tuning._within(message)
        return cls(
            message.name, message.outcome, message.reason, tuning, discarded, message.complete
        )

    def __str__(self) -> str:
        lines = [f"{self.outcome} {self.name}: {self.tuning or self.reason}"]
        lines += (f"discarded the choices {list(d.choices)}: {d.reason}" for d in self.discarded)
        return "\n  ".join(lines)


def request(
    budget: Budget,
    entry: str,
    arguments: Mapping[str, object] | None,
    symbols: Mapping[str, int] | None,
) -> tune_pb2.TuneRequest:
    """All but the module."""
    return tune_pb2.TuneRequest(
        kernel=entry,
        budget_seconds=_seconds(budget),
        arguments={name: _example(name, value) for name, value in _named("arguments", arguments)},
        symbols={name: _integer(name, value) for name, value in _named("symbols", symbols)},
    )


def _seconds(budget: Budget) -> float:
    seconds = budget.total_seconds() if isinstance(budget, timedelta) else budget
    if isinstance(seconds, str) and (found := re.fullmatch(r"(\d*\.?\d+) ?(ms|s|m|h|)", seconds)):
        seconds = float(found[1]) * _UNITS[found[2]]
    if not isinstance(seconds, int | float | np.number) or not seconds > 0:
        raise InvalidArgumentError(
            f"budget must be a positive number of seconds, or such as '30s', not {budget!r}"
        )
    return float(seconds)


def _named(what: str, given: Mapping[str, object] | None) -> list[tuple[str, object]]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(
            f"{what} must map names to values, not be {type(given).__name__}"
        )
    return [(str(name), value) for name, value in (given or {}).items()]


def _integer(name: str, value: object) -> int:
    if not isinstance(value, Integral) or not -(1 << 63) <= int(value) < 1 << 63:
        raise InvalidArgumentError(f"'{name}' must be an integer of 64 bits, not {value!r}")
    return int(value)


def _example(name: str, value: object) -> pb.RunArgument:
    if isinstance(value, Integral):
        return pb.RunArgument(integer=_integer(name, value))
    if isinstance(value, Real):
        return pb.RunArgument(real=float(value))
    array = host_array(value, f"'{name}'")
    if array is None or (dtype := _arrays.dtype_name(array.dtype)) not in _arrays.DTYPES:
        what = type(value).__name__ if array is None else f"an array of {array.dtype}"
        raise InvalidArgumentError(f"'{name}' must be a number or an array of numbers, not {what}")
    tensor = pb.HostTensor(dtype=dtype, shape=array.shape)
    if array.nbytes <= _MOST_FLOAT_BYTES or "float" not in dtype:
        tensor.data = _arrays.packed(array).tobytes()
    return pb.RunArgument(tensor=tensor)
