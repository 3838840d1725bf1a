"""Times all-MiniLM-L6-v2 in Kiln and in ONNX Runtime. Run by `./dev bench model`."""

import argparse
import sys

import numpy as np
import onnxruntime
from runners import THREADS
from timing import race, seconds_of, timed, timed_from_python

import kiln
import models

TOLERANCE = 1e-3


def print_row(name: str, *cells: object) -> None:
    print(f"{name:<39}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def onnx_runtime_session():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(models.minilm_file(), options, ["CPUExecutionProvider"])


def load(client, label, shape, inputs):
    """Returns the program, after printing how long each step to its first result takes."""
    importing, imported = timed(models.minilm, shape)
    lowering, lowered = timed(kiln.tvm.lower, imported)
    for cache in ("cold", "warm"):
        compiling, module = timed(client.compile, lowered)
        program = module["main"]
        calling = seconds_of(program, *inputs)
        compiled = sum(kernel.origin == "compiled" for kernel in module.kernels.values())
        times = map(milliseconds, (importing, lowering, compiling, calling))
        print_row(f"{label}, {cache}", *times, f"{compiled} of {len(module.kernels)}")
    return program


def compare(label, program, session, inputs):
    arrays = list(inputs.values())
    calls = {
        "Kiln": lambda: program(*arrays, numpy=True),
        "ONNX Runtime": lambda: session.run(None, inputs)[0],
    }
    error = np.abs(calls["Kiln"]() - calls["ONNX Runtime"]()).max()
    if not error <= TOLERANCE:
        sys.exit(f"{label}: Kiln differs from ONNX Runtime by {error}")
    own, peer = race({name: timed_from_python(c, c) for name, c in calls.items()}).values()
    print_row(label, milliseconds(own), milliseconds(peer), f"{peer / own:.2f}", f"{error:.1e}")


def profile(label, program, inputs):
    print(f"\nThe kernels of one run, {label}")
    print_row("", "calls", "ms", "share")
    times = program.profile(*inputs.values(), repeat=30)
    total = sum(each.seconds for each in times)
    for each in times:
        share = f"{each.seconds / total:.1%}"
        print_row(each.name[:38], each.calls, milliseconds(each.seconds), share)
    print_row("all", sum(each.calls for each in times), milliseconds(total))


def size(text):
    batch, length = map(int, text.split("x"))
    return batch, length


def main():
    parser = argparse.ArgumentParser(prog="./dev bench model", description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=size, default=[(1, 128)], metavar="BATCHxLENGTH")
    shapes = ["static", "symbolic"]
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    options = parser.parse_args()

    models.minilm_file()
    seconds, session = timed(onnx_runtime_session)
    print(f"{THREADS} threads. ONNX Runtime {onnxruntime.__version__} loads in {seconds:.2f} s.")
    with kiln.connect() as client:
        print("\nLoading in ms. Only the first row sends the weights, which the others share.")
        print_row("", "TVM imports", "lower", "compile", "first call", "compiled")
        cases, programs = {}, {}
        for kind in options.shapes:
            for batch, length in options.sizes:
                label = f"{kind} {batch}x{length}"
                inputs = models.sentences(batch, length, padded=False)
                shape = (batch, length) if kind == "static" else None
                if shape not in programs:
                    programs[shape] = load(client, label, shape, inputs.values())
                cases[label] = programs[shape], inputs

        print("\nA call from Python in ms, with NumPy in and out. Above 1, Kiln is faster.")
        print_row("", "Kiln", "ONNX Runtime", "speed", "difference")
        for label, (program, inputs) in cases.items():
            compare(label, program, session, inputs)
        for label, (program, inputs) in cases.items():
            profile(label, program, inputs)


if __name__ == "__main__":
    main()
