"""The `kiln` command on a mesh."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from checkout import ROOT

A = np.arange(15, dtype=np.float32).reshape(3, 5)
B = np.arange(10, dtype=np.float32).reshape(5, 2) - 4
RUN = "run matmul.py --opt 1 A=a.npy B=b.npy"
SPLIT_SUM = "--place A=S[1] --place B=S[0]"

PROGRAM = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @T.prim_func(private=True, s_tir=True)
    def matmul(A: T.Buffer((3, 5)), B: T.Buffer((5, 2)), C: T.Buffer((3, 2))):
        for i, j, r in T.grid(3, 2, 5):
            with T.sblock("product"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    C[vi, vj] = T.float32(0.0)
                C[vi, vj] = C[vi, vj] + A[vi, vr] * B[vr, vj]

    @R.function
    def main(A: R.Tensor((3, 5), "float32"), B: R.Tensor((5, 2), "float32")):
        rows = R.dist.annotate_sharding(B, "mesh[0]", "S[0]")
        C = R.call_tir(Module.matmul, (A, rows), R.Tensor((3, 2), "float32"))
        return C
"""


@pytest.fixture(autouse=True)
def sample_files(cli):
    shutil.copy(ROOT / "examples/matmul.py", ".")
    Path("program.py").write_text(PROGRAM)
    np.save("a.npy", A)
    np.save("b.npy", B)


def test_show_prints_what_moves(cli):
    show = "show matmul.py --stage sharded --mesh 2"
    assert "  0 bytes move" in cli(f"{show} --place A=S[0] --place C=S[0]")
    assert "all-reduce" in cli(f"{show} {SPLIT_SUM} --place C=R")
    assert "on a mesh of 2:" in cli("show program.py --stage sharded")


def test_show_prints_each_members_plan(cli):
    show = "show program.py --stage plan --place A=R --place B=R"
    assert "float32[3, 3]" in cli(show)
    assert "float32[3, 3]" not in cli(f"{show} --member 1")


@pytest.mark.parametrize(
    "flags",
    [
        f"--mesh 2 {SPLIT_SUM}",
        "--mesh 2x2 --place 'A=S[0], R' --place 'B=R, S[1]' --place 'C=S[0], S[1]'",
        "--mesh 2 --place A=S[0] --target sim",
    ],
)
def test_run_gives_the_whole_output(cli, flags):
    cli(f"{RUN} {flags} -o c.npy")
    assert_array_equal(np.load("c.npy"), A @ B)


def test_run_fetches_a_written_tensor_that_was_given(cli):
    np.save("c.npy", np.ones((3, 2), np.float32))
    cli(f"{RUN} C=c.npy --mesh 2 {SPLIT_SUM} --place C=S[0] -o c.npy")
    assert_array_equal(np.load("c.npy"), A @ B)


def test_run_spreads_a_program_over_daemons_that_lack_it(cli, start_daemon):
    daemons = [start_daemon(), start_daemon()]
    addresses = ",".join(daemon.address for daemon in daemons)
    cli(f"run program.py --opt 1 A=a.npy B=b.npy --mesh 2 --mesh-addresses {addresses} -o c.npy")
    assert_array_equal(np.load("c.npy"), A @ B)
    assert all(daemon.status().launches for daemon in daemons)


def test_bench_invents_the_tensors(cli):
    flags = "--opt 1 --mesh 2 --repeat 3 --json"
    [kernel] = cli(f"bench matmul.py m=3 n=2 k=5 {SPLIT_SUM} {flags}")["kernels"]
    assert (kernel["runs"], kernel["sizes"]) == (3, {"m": 3, "n": 2, "k": 5})
    assert kernel["median_seconds"] > 0
    report = cli(f"bench program.py --place B=S[0] {flags}")
    assert [program["runs"] for program in report["programs"]] == [3]
    assert "matmul" in [kernel["name"] for kernel in report["kernels"]]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"{RUN} --mesh 2,2", 2, "a shape such as 4 or 2x2"),
        (f"{RUN} --mesh 2x0", 2, "at least 1 device"),
        (f"{RUN} --mesh 256", 2, "at most 255 members on"),
        (f"{RUN} --place A=R", 2, "requires --mesh"),
        (f"{RUN} --mesh 1 --place A", 2, "NAME=PLACEMENT"),
        (f"{RUN} --mesh 1 --place A=T[0]", 2, "'A': the placement 'T[0]'"),
        (f"{RUN} --mesh 1 --place A=R --place A=R", 2, "'A' twice"),
        (f"{RUN} --mesh 1 --place D=R", 2, "no parameter is a tensor named 'D'"),
        (f"{RUN} --mesh 1 --place A=R,R", 2, "'A': the placement 'R, R' has the wrong length"),
        (f"{RUN} --mesh 1 --place C=S[2]", 2, "'C': the placement 'S[2]' splits axis 2"),
        (f"{RUN} --mesh 1 --mesh-addresses unix:absent.sock", 5, "member 0"),
        ("run program.py A=a.npy B=b.npy --mesh 1", 4, "for a mesh of 2, not 1"),
        ("show matmul.py --stage sharded --mesh 2 --place D=R", 2, "no parameter 'D'"),
        ("show matmul.py --stage plan --mesh 2 --member 2", 2, "has no member 2"),
    ],
)
def test_says_what_is_wrong(cli, line, code, message):
    assert message in cli(line, code)
