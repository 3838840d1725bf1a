"""What `Client.explain` finds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from kiln._difference import Difference
from kiln._entry import origin_name
from kiln._tuning import Tuning
from kiln.v1 import cache_pb2


class Mismatch(NamedTuple):
    """What enters the key: "target", "opt", "check", "fast_math", "tuning" or "toolchain"."""

    what: str
    requested: str
    cached: str


@dataclass(frozen=True)
class Explanation:
    """Where a compile would find one kernel, or why it would not."""

    kernel: str
    key: str
    # "memory", "disk" or "cluster". None for a miss, which the other fields explain.
    origin: str | None
    # The cached kernel that is most like it, if any is; cache.proto describes the fields.
    nearest: cache_pb2.KernelFacts | None
    # How much of their IR they share, as an estimate. It is 1 only if their code is the same.
    likeness: float
    mismatches: tuple[Mismatch, ...]
    # The first node that differs: `a` is the source's, and `b` the nearest kernel's.
    difference: Difference | None
    # None unless it has been tuned for the daemon's hardware.
    tuning: Tuning | None = None

    @classmethod
    def _from_message(cls, message: cache_pb2.Explanation, file: str) -> Self:
        return cls(
            message.kernel,
            message.key,
            origin_name(message.origin) if message.origin else None,
            message.nearest if message.HasField("nearest") else None,
            message.likeness,
            tuple(Mismatch(m.what, m.requested, m.cached) for m in message.mismatches),
            Difference._from_message(message.difference, file, "cached")
            if message.HasField("difference")
            else None,
            Tuning._within(message),
        )

    def __str__(self) -> str:
        tuned = f"\n  tuned for {self.tuning.hardware}: {self.tuning}" if self.tuning else ""
        return self._finding() + tuned

    def _finding(self) -> str:
        if self.origin:
            return f"{self.kernel}: hit in the {self.origin} cache"
        if not self.nearest:
            return f"{self.kernel}: miss; no cached kernel is like it"
        nearest = f"{self.nearest.name} ({self.nearest.key[:12]})"
        lines = [f"{self.kernel}: miss; the nearest cached kernel is {nearest}"]
        lines += (
            f"{m.what} differs: {m.requested} here, {m.cached} cached" for m in self.mismatches
        )
        if found := self.difference:
            lines += (f"the code differs at {found.path}", f"  {found.a}", f"  {found.b}")
        elif self.likeness < 1:
            lines.append("the code differs, but the cached kernel's has been evicted")
        return "\n  ".join(lines)
