"""Times calls, and runners against each other, in interleaved turns."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

THREADS_FOLDER = Path("/proc/self/task")
MOST_PAUSE_SECONDS = 0.5
OUTCLASSED = 4  # A runner that takes so many times as long as another sits out the later rounds.

Name = TypeVar("Name")


@dataclass(frozen=True)
class Pace:
    rounds: int
    turn_seconds: float  # For one runner in one round.


FULL = Pace(rounds=5, turn_seconds=0.07)
QUICK = Pace(rounds=3, turn_seconds=0.015)


@dataclass(frozen=True)
class Runner:
    time: Callable[[int], list[float]]  # Runs so many times; returns the seconds that each took.
    output: Callable[[], np.ndarray]


def timed(call: Callable, *arguments: object, **options: object) -> tuple[float, object]:
    """The seconds and the result, which is freed only after the clock has stopped."""
    start = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - start, result


def seconds_of(call: Callable, *arguments: object) -> float:
    return timed(call, *arguments)[0]


def time_calls(call: Callable[[], object], repeat: int) -> list[float]:
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def timed_from_python(call: Callable[[], object], output: Callable[[], np.ndarray]) -> Runner:
    return Runner(lambda repeat: time_calls(call, repeat), output)


def running_threads() -> int:
    count = 0
    for thread in THREADS_FOLDER.iterdir():
        with suppress(OSError):  # It has ended.
            count += (thread / "stat").read_text().rpartition(")")[2].split()[0] == "R"
    return count


def confine_threads(main: set[int], others: set[int]) -> None:
    for thread in (int(folder.name) for folder in THREADS_FOLDER.iterdir()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, main if thread == os.getpid() else others)


@contextmanager
def workers_apart() -> Iterator[None]:
    """Linux may wake a peer's worker on its caller's core, where each then spins out its slice."""
    cpus = os.sched_getaffinity(0)
    first = {min(cpus)}
    confine_threads(first, cpus - first or first)
    try:
        yield
    finally:
        confine_threads(cpus, cpus)


def wait_for_quiet() -> None:
    """Lets the last runner's threads stop spinning. Kiln's take under a millisecond."""
    deadline = time.monotonic() + MOST_PAUSE_SECONDS
    time.sleep(0.002)
    while running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.002)


@workers_apart()
def take_turn(runner: Runner, seconds: float) -> float:
    wait_for_quiet()
    (first,) = runner.time(1)
    if first > 4 * seconds:  # Far too slow for warming up to matter.
        return first
    warm_up = runner.time(1 + int(seconds / 4 / first))
    return median(runner.time(max(3, int(seconds / median(warm_up)))))


def race(runners: dict[Name, Runner], pace: Pace = FULL) -> dict[Name, float]:
    """Returns each runner's median over the rounds of its median in a round."""
    medians: dict[Name, list[float]] = {name: [] for name in runners}
    for _ in range(pace.rounds):
        for name, runner in runners.items():
            medians[name].append(take_turn(runner, pace.turn_seconds))
        limit = OUTCLASSED * min(map(median, medians.values()))
        runners = {
            name: runner
            for name, runner in runners.items()
            # One short turn may only have been disturbed.
            if min(medians[name]) < limit
            or (len(medians[name]) == 1 and medians[name][0] < pace.turn_seconds)
        }
    return {name: median(values) for name, values in medians.items()}
