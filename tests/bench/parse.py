"""Times reading and digesting scripts, beside tvm.script.from_source, and as they grow."""

import argparse
import os
import subprocess
from pathlib import Path
from statistics import median
from typing import TypeVar

import tvm
from timing import timed
from tvm.script import ir, tirx

SCALES = (1, 2, 5, 10)
TVM_ROUNDS = 3


def time_kiln(text):
    """Returns the seconds for one read and digest, and the bytes at their peak."""
    timer = [os.environ["DIGEST_TIMER"]]
    reply = subprocess.run(timer, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return tuple(map(float, reply.stdout.split()))


def parse_with_tvm(text):
    return tvm.script.from_source(text, {"I": ir, "T": tirx, "TypeVar": TypeVar})


def time_tvm(text):
    """Returns the seconds for one parse, and its result."""
    seconds, parsed = zip(*(timed(parse_with_tvm, text) for _ in range(TVM_ROUNDS)), strict=True)
    return median(seconds), parsed[-1]


def print_row(name, *cells):
    print(f"{name[:47]:<48}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def report_speed(texts):
    """Returns the functions that TVM read."""
    print_row("", "bytes", "Kiln ms", "TVM ms", "ratio")
    rows, functions = {}, []

    def report(name, size, ours, theirs):
        print_row(name, size, f"{ours * 1e3:.3f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.0f}")

    for name, text in texts.items():
        theirs, parsed = time_tvm(text)
        functions += parsed.functions.values() if isinstance(parsed, tvm.IRModule) else [parsed]
        rows[name] = (len(text.encode()), time_kiln(text)[0], theirs)
        report(name, *rows[name])
    report("All", *map(sum, zip(*rows.values(), strict=True)))
    print(f"Worst ratio: {min(theirs / ours for _, ours, theirs in rows.values()):.0f}")
    return functions


def report_growth(functions):
    print()
    print_row("One module of all those functions", "bytes", "ms", "ns a byte", "peak MiB", "a byte")
    for scale in SCALES:
        named = {f"f{i}": function for i, function in enumerate(functions * scale)}
        module = {name: f.with_attr("global_symbol", name) for name, f in named.items()}
        text = tvm.IRModule(module).script()
        size = len(text.encode())
        seconds, peak = time_kiln(text)
        times = f"{seconds * 1e3:.1f}", f"{seconds * 1e9 / size:.1f}"
        print_row(f"{scale} times", size, *times, f"{peak / 2**20:.1f}", f"{peak / size:.1f}")


def scripts_in(paths):
    return [f for path in paths for f in (sorted(path.glob("*.py")) if path.is_dir() else [path])]


def read_texts(paths):
    if not paths:
        from cases import CASES

        return {case.name: case.prim_func().script() for case in CASES}
    return {file.name: file.read_text(encoding="utf-8") for file in scripts_in(paths)}


def main():
    parser = argparse.ArgumentParser(prog="./dev bench parse", description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="scripts, or folders of them, which TVM executes; by default the benchmark's kernels",
    )
    report_growth(report_speed(read_texts(parser.parse_args().paths)))


if __name__ == "__main__":
    main()
