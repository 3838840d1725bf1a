"""Times unscheduled float32 kernels in Kiln, ONNX Runtime, NumPy and TVM. Run by `./dev bench`."""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnxruntime
import psutil
import threadpoolctl
import tvm
from cases import CASES
from runners import PEERS, THREADS, TVM_TARGET, kiln_runners, time_calls
from tvm import te, topi

import kiln

ROUNDS = 5
TURN_SECONDS = 0.12  # For one runner in one round.
PAUSE_SECONDS = 0.25  # Before a turn, for the last runner's threads to stop spinning.
CAP_SECONDS = 2.0  # A runner that has been timed for this long sits out the remaining rounds.
TOLERANCE = 1e-4  # Relative to an element, plus the same share of the mean element.


def check(case, arguments, runners):
    expected = case.reference(arguments)
    for name, runner in runners.items():
        runner.time(1)
        got = runner.output()
        wrong = ~np.isclose(got, expected, TOLERANCE, TOLERANCE * np.abs(expected).mean())
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            sys.exit(f"{case.name}: {name} gives {got[at]} at {at}, not {expected[at]}")


def take_turn(runner):
    time.sleep(PAUSE_SECONDS)
    (first,) = runner.time(1)
    if first > TURN_SECONDS:  # Far too slow for warming up to matter.
        return [first]
    warm_up = runner.time(1 + int(TURN_SECONDS / 4 / first))
    return runner.time(max(3, int(TURN_SECONDS / min(warm_up))))


def race(runners):
    """Returns each runner's median over interleaved rounds of its median in a round."""
    medians = {name: [] for name in runners}
    spent = dict.fromkeys(runners, 0.0)
    for _ in range(ROUNDS):
        for name, runner in runners.items():
            if spent[name] < CAP_SECONDS:
                seconds = take_turn(runner)
                spent[name] += sum(seconds)
                medians[name].append(median(seconds))
    return {name: median(values) for name, values in medians.items()}


def print_row(name, *cells):
    print(f"{name:<39}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def milliseconds(seconds):
    return f"{seconds * 1e3:.3f}"


def time_compiles(client, case):
    """Returns the seconds for Kiln's cold compile, for its cache hit, and for tvm.compile."""
    function = case.prim_func()
    script = function.script()
    origins = []

    def compile_in_kiln():
        origins.append(client.compile(script, target="cpu")[case.name].origin)

    cold, *hits = time_calls(compile_in_kiln, 101)
    if origins[0] != "compiled" or set(origins[1:]) != {"memory"}:
        sys.exit(f"{case.name}: expected a compile and then hits, not {origins[:3]}")
    return cold, median(hits), median(time_calls(lambda: tvm.compile(function, TVM_TARGET), 3))


def start_compilers(client):
    """Keeps each compiler's start-up out of the first kernel's time."""
    x = te.placeholder((64,), "float32")
    function = te.create_prim_func([x, topi.negative(x)])
    client.compile(function.script(), target="cpu")
    tvm.compile(function, TVM_TARGET)


def report_speed(client, cases):
    print("\nRun time in ms. Speed is the best peer's time over Kiln's, so above 1 Kiln is faster.")
    print_row("", "Kiln", "+ round trip", *PEERS, "speed")
    speeds = {}
    for case in cases:
        arguments = case.arguments()
        kernel = client.compile(case.prim_func().script(), target="cpu")[case.name]
        in_executor, from_python = kiln_runners(client, kernel, case, arguments)
        runners = {"Kiln": in_executor, "Kiln from Python": from_python}
        runners |= {name: make(case, arguments) for name, make in PEERS.items()}
        check(case, arguments, runners)
        seconds = race(runners)
        speeds[case.name] = min(seconds[name] for name in PEERS) / seconds["Kiln"]
        times = map(milliseconds, seconds.values())
        print_row(f"{case.name:<16}{case.size}", *times, f"{speeds[case.name]:.2f}")
    worst = min(speeds, key=speeds.get)
    mean = geometric_mean(speeds.values())
    print(f"Speed: geometric mean {mean:.2f}, worst {speeds[worst]:.2f} ({worst})")


def report_compiles(compiles):
    print("\nCompile time from Python in ms, and how many times faster than tvm.compile that is.")
    print_row("", "Kiln cold", "Kiln hit", "tvm.compile", "cold ratio", "hit ratio")
    ratios = []
    for name, (cold, hit, peer) in compiles.items():
        ratios.append((peer / cold, peer / hit))
        print_row(name, *map(milliseconds, (cold, hit, peer)), *(f"{r:.1f}" for r in ratios[-1]))
    for label, values in zip(("Cold", "Hit"), zip(*ratios, strict=True), strict=True):
        print(f"{label} ratio: median {median(values):.1f}, worst {min(values):.1f}")


def describe_memory(daemon):
    time.sleep(1)
    children = daemon.children(recursive=True)
    own, *others = (process.memory_info().rss / 2**20 for process in [daemon, *children])
    return f"{own:.1f} MiB, and {sum(others):.1f} MiB in {len(children)} child processes"


def describe_setup():
    (blas,) = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    return (
        f"{THREADS} threads. ONNX Runtime {onnxruntime.__version__}; "
        f"NumPy {np.__version__} with {blas['internal_api']} for {blas['architecture']}; "
        f"TVM {tvm.__version__} for {TVM_TARGET['mcpu']}, unscheduled and so on one thread."
    )


def main():
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument(
        "--dump", type=Path, metavar="DIR", help="write the kernels' scripts there, and stop"
    )
    options = parser.parse_args()
    cases = [case for case in CASES if case.name in options.only]
    if options.dump:
        options.dump.mkdir(parents=True, exist_ok=True)
        for case in cases:
            (options.dump / f"{case.name}.py").write_text(case.prim_func().script() + "\n")
        return

    threadpoolctl.threadpool_limits(THREADS)
    print(describe_setup())
    daemon = psutil.Process(int(os.environ["KILND_PID"]))
    memory_at_start = describe_memory(daemon)
    with kiln.connect() as client:
        start_compilers(client)
        compiles = {case.name: time_compiles(client, case) for case in cases}
        report_speed(client, cases)
    report_compiles(compiles)
    print("\nResident memory of the idle daemon")
    print(f"  at start:   {memory_at_start}\n  afterwards: {describe_memory(daemon)}")


if __name__ == "__main__":
    main()
