"""Times cold CUDA compiles: beside NVRTC alone, and beside TVM with dlight. It needs no GPU."""

import argparse
import ctypes
import os
from pathlib import Path
from statistics import median

import tvm
from parse import parse_with_tvm, print_row, scripts_in
from timing import timed
from tvm.s_tir import dlight

import kiln

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = Path(os.environ["CONDA_PREFIX"])
ARCHITECTURE = "sm_90a"
TARGET = f"cuda:{ARCHITECTURE}"
WARM_UP_ROUNDS = 4
INCLUDES = TOOLCHAIN / "targets/x86_64-linux/include"
TVM_FLAGS = (f"-I{INCLUDES}", f"-I{INCLUDES}/cccl", "-default-device", "--use_fast_math")
TVM_TARGET = {"kind": "cuda", "arch": ARCHITECTURE, "max_shared_memory_per_block": 49152}
# Those of Relax's CUDA pipeline.
RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback")

SMALL_KERNEL = """
@T.prim_func
def scale(x: T.Buffer((4096,), "float32"), y: T.Buffer((4096,), "float32")):
    T.func_attr({{"tirx.noalias": True}})
    for i in range(4096):
        y[i] = x[i] * T.float32({factor})
"""


class Nvrtc:
    """The library that Kiln's workers load, with its own cache off."""

    def __init__(self):
        self.library = ctypes.CDLL(TOOLCHAIN / "lib/libnvrtc.so.13")

    def compile(self, source, *flags):
        flags = [flag.encode() for flag in (f"-arch={ARCHITECTURE}", "--no-cache", "-w", *flags)]
        program = ctypes.c_void_p()
        self.library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
        options = (ctypes.c_char_p * len(flags))(*flags)
        if self.library.nvrtcCompileProgram(program, len(flags), options):
            raise RuntimeError(f"NVRTC refuses:\n{self._fetch(program, 'ProgramLog').decode()}")
        cubin = self._fetch(program, "CUBIN")
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        return cubin

    def _fetch(self, program, what):
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        contents = ctypes.create_string_buffer(size.value)
        self.library[f"nvrtcGet{what}"](program, contents)
        return contents.raw


def report_small_kernel(client, nvrtc, rounds):
    ours, theirs = [], []
    # The first rounds start the workers and load NVRTC.
    for factor in range(-WARM_UP_ROUNDS, rounds):
        script = SMALL_KERNEL.format(factor=factor + 100)
        seconds, module = timed(client.compile, script, target=TARGET)
        assert module["scale"].origin == "compiled"
        ours.append(seconds)
        source = client.show(script, target=TARGET, stage="cuda")
        theirs.append(timed(nvrtc.compile, source, "--fmad=false")[0])
    ours, theirs = median(ours[-rounds:]), median(theirs[-rounds:])
    print(f"A small kernel: {ours * 1e3:.1f} ms through the daemon, {theirs * 1e3:.1f} ms in NVRTC")
    print(f"Kiln takes {ours / theirs:.2f} times NVRTC's time\n")


def lower_with_tvm(module):
    """Returns the CUDA source."""
    target = tvm.target.Target(TVM_TARGET, host="llvm")
    with target:
        schedule = dlight.ApplyDefaultSchedule(*(getattr(dlight.gpu, rule)() for rule in RULES))
        return tvm.tirx.build(schedule(module), target).imports[0].inspect_source()


def report_modules(client, nvrtc, files):
    def report(name, kernels, ours, lowering, compiling):
        times = (f"{seconds * 1e3:.0f}" for seconds in (ours, lowering, compiling))
        print_row(name, kernels, *times, f"{(lowering + compiling) / ours:.1f}")

    print_row("Milliseconds", "compiled", "Kiln", "TVM", "its NVRTC", "ratio")
    rows = []
    for file in files:
        text = file.read_text(encoding="utf-8")
        ours, module = timed(client.compile, text, target=TARGET)
        compiled = sum(kernel.origin == "compiled" for kernel in module.kernels.values())
        # Unlike Kiln's, TVM's time leaves out reading the script.
        parsed = parse_with_tvm(text)
        lowering, source = timed(lower_with_tvm, parsed)
        rows.append((compiled, ours, lowering, timed(nvrtc.compile, source, *TVM_FLAGS)[0]))
        report(file.name, *rows[-1])
    report("All", *map(sum, zip(*rows, strict=True)))


def main():
    parser = argparse.ArgumentParser(prog="./dev bench cuda", description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[ROOT.parent / "shared/corpus/models"],
        metavar="PATH",
        help="modules, or folders of them, which TVM executes; by default the corpus's models",
    )
    parser.add_argument("--rounds", type=int, default=30, help="for the small kernel")
    options = parser.parse_args()
    for path in options.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")

    nvrtc = Nvrtc()
    with kiln.connect() as client:
        report_small_kernel(client, nvrtc, options.rounds)
        report_modules(client, nvrtc, scripts_in(options.paths))


if __name__ == "__main__":
    main()
