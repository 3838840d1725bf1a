"""Times unscheduled kernels in Kiln, ONNX Runtime, oneDNN, NumPy and TVM. Run by `./dev bench`."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import chart
import numpy as np
import onednn
import onnxruntime
import report
import rows
import threadpoolctl
import tvm
from case import TVM_TARGET, Case
from cases import ALL_CASES, GROUPS
from report import KILN, UNPACKED, Result
from roofline import measure_ceilings
from runners import PEERS, THREADS, kiln_kernel, kiln_program
from timing import FULL, QUICK, Pace, Runner, race

import kiln

TOLERANCE = 1e-4  # Relative to an element, plus the same share of the mean element.
SETS = GROUPS | {"float32": [case for case in ALL_CASES if case.set == "float32"]}


def check(case: Case, name: str, got: np.ndarray, expected: np.ndarray) -> None:
    tolerance = 0 if case.set == "int8" else TOLERANCE
    wrong = ~np.isclose(got, expected, tolerance, tolerance * np.abs(expected).mean())
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        sys.exit(f"{case.name}: {name} gives {got[at]} at {at}, not {expected[at]}")


def time_case(
    case: Case, client: kiln.Client, target: str, peers: list[str], pace: Pace
) -> dict[str, float]:
    """Returns each system's seconds in its fastest form."""
    arguments = case.arguments()
    with ExitStack() as cleanup:
        runners: dict[tuple[str, int], Runner] = {}
        if case.has_weights:
            runners[KILN, 0] = kiln_program(client, target, case, arguments)
        kernel = kiln_kernel(client, target, case, arguments)
        runners[UNPACKED if case.has_weights else KILN, 0] = kernel
        for peer in peers:
            for form, runner in enumerate(PEERS[peer](case, arguments, cleanup)):
                runners[peer, form] = runner
        for (name, _), runner in runners.items():
            if name != "TVM":  # It loads and packs nothing, and one run may take seconds.
                runner.time(1)
        times = race(runners, pace)
        expected = case.reference(arguments)
        for (name, _), runner in runners.items():
            check(case, name, runner.output(), expected)
    fastest_last = sorted(times, key=times.__getitem__, reverse=True)
    return {name: times[name, form] for name, form in fastest_last}


def time_empty_calls(peers: list[str]) -> dict[str, float]:
    """What each peer takes to copy an empty tensor, called from Python."""
    case = rows.transpose("empty", (0, 1), [1, 0])
    with ExitStack() as cleanup:
        runners = {peer: next(PEERS[peer](case, case.arguments(), cleanup)) for peer in peers}
        return race(runners, QUICK)


def without_calls(seconds: dict[str, float], empty: dict[str, float]) -> dict[str, float]:
    """Kiln is timed in its executor, so Python's part must not count against a peer."""
    return {name: each - min(empty.get(name, 0), each / 2) for name, each in seconds.items()}


def describe_setup(empty: dict[str, float]) -> str:
    (blas,) = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    calls = ", ".join(f"{report.microseconds(each)} for {peer}" for peer, each in empty.items())
    return (
        f"{THREADS} threads of a {TVM_TARGET['mcpu']}. ONNX Runtime {onnxruntime.__version__}, "
        f"oneDNN {onednn.version()}, NumPy {np.__version__} with {blas['internal_api']} for "
        f"{blas['architecture']}, TVM {tvm.__version__}. Deducted for a call, in µs: {calls}."
    )


def parse_options() -> argparse.Namespace:
    names = [case.name for case in ALL_CASES]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=[], metavar="NAME", help=", ".join(names)
    )
    parser.add_argument(
        "--set", nargs="+", choices=SETS, default=[], metavar="SET", help=", ".join(SETS)
    )
    parser.add_argument("--quick", action="store_true", help="take short turns, without TVM")
    parser.add_argument("--target", default="cpu", help="Kiln's, such as cpu:x86-64-v3")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the table there too")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the results as an SVG")
    parser.add_argument(
        "--dump", type=Path, metavar="DIR", help="write the kernels' scripts there, and stop"
    )
    options = parser.parse_args()
    for path in filter(None, (options.markdown, options.chart)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is a folder, or is not in one that exists")
    return options


def main() -> None:
    options = parse_options()
    names = {*options.only, *(case.name for name in options.set for case in SETS[name])}
    cases = [case for case in ALL_CASES if case.name in names] or ALL_CASES
    if options.dump:
        options.dump.mkdir(parents=True, exist_ok=True)
        for case in cases:
            (options.dump / f"{case.name}.py").write_text(case.prim_func().script() + "\n")
        return

    peers = [peer for peer in PEERS if not (options.quick and peer == "TVM")]
    pace = QUICK if options.quick else FULL
    onednn.library()  # So that the limit reaches its OpenMP.
    threadpoolctl.threadpool_limits(THREADS)
    ceilings = measure_ceilings()
    empty = time_empty_calls(peers)
    setup = describe_setup(empty)
    print(f"{setup}\n{ceilings}\n")
    print("Times are in µs. Speed is the best peer's time over Kiln's, so above 1 Kiln is faster.")
    print(report.text_row(report.headings(peers)))
    results = []
    for case in cases:
        with kiln.connect() as client:  # A session keeps the weights that it has loaded.
            seconds = time_case(case, client, options.target, peers, pace)
        results.append(Result(case, without_calls(seconds, empty)))
        print(report.text_row(report.cells(results[-1], peers, ceilings)), flush=True)
    print("", *report.summary(results), sep="\n")
    if options.markdown:
        options.markdown.write_text(report.markdown(results, peers, ceilings, setup))
    if options.chart:
        options.chart.write_text(chart.draw(results, ceilings))


if __name__ == "__main__":
    try:
        main()
    except kiln.Error as error:
        sys.exit(f"./dev bench: {error}")
