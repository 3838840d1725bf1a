"""Times cold compiles and cache hits beside tvm.compile, and a large module beside a small one."""

import argparse
import itertools
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean, median

import tvm
from case import TVM_TARGET
from cases import CASES

import kiln

HITS = 40  # In one round.
SMALL_MODULE, LARGE_MODULE = 50, 500
MODULE_ROUNDS = 3


KERNELS = {case.name: case for case in CASES}

_serial_numbers = itertools.count()


class Subject:
    """One unscheduled kernel, as TVM makes it."""

    def __init__(self, name: str) -> None:
        case = KERNELS[name]
        self.name = name
        self.shapes = [operand.shape for operand in (*case.operands, case.output)]
        self._function = case.prim_func()

    def fresh(self, name: str) -> tvm.tirx.PrimFunc:
        """A copy that no cache has, since annotations enter a digest."""
        return self._function.with_attr({"global_symbol": name, "serial": next(_serial_numbers)})


def expect_origin(module: kiln.Module, origin: str) -> None:
    for kernel in module.kernels.values():
        if kernel.origin != origin:
            sys.exit(f"{kernel.name}: expected the origin {origin!r}, not {kernel.origin!r}")


def time_cold(client: kiln.Client, script: str, opt: int, tensors: Sequence[kiln.Tensor]) -> float:
    """From the request to the end of the first launch, less the kernel's own run."""
    start = time.perf_counter()
    module = client.compile(script, opt=opt)
    (kernel,) = module.kernels.values()
    (running,) = kernel.time(*tensors, repeat=1)
    seconds = time.perf_counter() - start - running
    expect_origin(module, "compiled")
    return seconds


def time_hit(client: kiln.Client, script: str, name: str) -> float:
    seconds = []
    for _ in range(HITS):
        start = time.perf_counter()
        module = client.compile(script)
        module[name]
        seconds.append(time.perf_counter() - start)
        expect_origin(module, "memory")
    return median(seconds)


def time_tvm(function: tvm.tirx.PrimFunc, name: str) -> tuple[float, float]:
    """For tvm.compile, and until the function can be called: only a look-up makes machine code."""
    start = time.perf_counter()
    executable = tvm.compile(function, TVM_TARGET)
    compiled = time.perf_counter()
    executable.jit()[name]
    return compiled - start, time.perf_counter() - start


def time_kernel(client: kiln.Client, subject: Subject, rounds: int) -> list[float]:
    """The medians for opt=1, for opt=2, for a hit, and for TVM's two."""
    tensors = [client.zeros(shape) for shape in subject.shapes]
    samples = []
    for _ in range(rounds):
        function = subject.fresh(subject.name)
        quick, tuned = subject.fresh(subject.name).script(), function.script()
        samples.append(
            (
                time_cold(client, quick, 1, tensors),
                time_cold(client, tuned, 2, tensors),
                time_hit(client, tuned, subject.name),
                *time_tvm(function, subject.name),
            )
        )
    return [median(column) for column in zip(*samples, strict=True)]


def print_row(name: str, cells: Iterable[object]) -> None:
    print(f"{name:<16}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def print_summary(ratios: Mapping[str, Sequence[float]]) -> None:
    for label, summarise in ("Median", median), ("Geometric mean", geometric_mean), ("Worst", min):
        cells = (f"{summarise(column):.1f}" for column in zip(*ratios.values(), strict=True))
        print_row(label, [*[""] * 5, *cells])


def report_kernels(client: kiln.Client, subjects: Sequence[Subject], rounds: int) -> None:
    print("Milliseconds from Python, and then how many times faster than tvm.compile alone.")
    ours = ["opt=1", "opt=2", "hit"]
    print_row("", [*ours, "tvm.compile", "+ its JIT", *ours])
    ratios = {}
    for subject in subjects:
        *seconds, peer, callable_peer = time_kernel(client, subject, rounds)
        ratios[subject.name] = [peer / own for own in seconds]
        times = (f"{value * 1e3:.3f}" for value in (*seconds, peer, callable_peer))
        print_row(subject.name, [*times, *(f"{ratio:.1f}" for ratio in ratios[subject.name])])
    print_summary(ratios)


def time_each_function(
    client: kiln.Client, subjects: Sequence[Subject], opt: int, size: int, modules: int
) -> float:
    """Compiles that many modules of that size, one after another."""
    turns = itertools.cycle(subjects)
    names = [f"f{index}" for index in range(size)]
    scripts = [
        tvm.IRModule({name: next(turns).fresh(name) for name in names}).script()
        for _ in range(modules)
    ]
    start = time.perf_counter()
    compiled = [client.compile(script, opt=opt) for script in scripts]
    seconds = time.perf_counter() - start
    for module in compiled:
        expect_origin(module, "compiled")
    return seconds / (size * modules)


def report_modules(client: kiln.Client, subjects: Sequence[Subject]) -> None:
    print("\nMilliseconds for each function of a cold module, and the speed of the largest.")
    print_row("Functions", [1, SMALL_MODULE, LARGE_MODULE, "against 1", f"against {SMALL_MODULE}"])
    # The last two are the same work, so that both meet as much noise and as many new workers.
    plans = (1, SMALL_MODULE), (SMALL_MODULE, LARGE_MODULE // SMALL_MODULE), (LARGE_MODULE, 1)
    for opt in 1, 2:
        samples = [
            [time_each_function(client, subjects, opt, *plan) for plan in plans]
            for _ in range(MODULE_ROUNDS)
        ]
        alone, small, large = map(median, zip(*samples, strict=True))
        times = (f"{seconds * 1e3:.3f}" for seconds in (alone, small, large))
        print_row(f"opt={opt}", [*times, f"{alone / large:.2f}", f"{small / large:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench compile", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KERNELS, default=list(KERNELS), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=7, help="for each kernel")
    parser.add_argument("--no-modules", action="store_true", help="leave out the large modules")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    subjects = [Subject(name) for name in options.only]
    with kiln.connect(progress=False) as client:
        # Starts the worker, the session and TVM's compiler.
        time_kernel(client, Subject("add"), 2)
        report_kernels(client, subjects, options.rounds)
        if not options.no_modules:
            report_modules(client, subjects)


if __name__ == "__main__":
    main()
