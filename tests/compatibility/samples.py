"""The modules that the fixtures hold, and what each must compute. None may change."""

import hashlib
import json
from pathlib import Path

import numpy as np

import kiln
from kiln import builder as kb

MATMUL = """\
@T.prim_func
def matmul(A: T.Buffer((16, 32)), B: T.Buffer((32, 48)), C: T.Buffer((16, 48))):
    T.func_attr({"tirx.noalias": True})
    for i, j in T.grid(16, 48):
        C[i, j] = 0.0
        for k in range(32):
            C[i, j] = C[i, j] + A[i, k] * B[k, j]
"""
# Named, so that its kernels and its tuning are for the same target on any host.
MATMUL_TARGET = "cpu:x86-64-v3"

BIAS = np.array([1, -2, 3, 0.5], "float32")

MODEL = f"""\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def shift(a: T.handle, Bias: T.Buffer((4,)), b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n, 4)), T.match_buffer(b, (n, 4))
        for i, j in T.grid(n, 4):
            B[i, j] = T.max(A[i, j] + Bias[j], 0.0)

    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        n = T.int64()
        bias = R.call_pure_packed(
            "kiln.weight",
            R.str("{hashlib.sha256(BIAS.tobytes()).hexdigest()}"),
            ty_args=R.Tensor((4,), "float32"),
        )
        return R.call_tir(Module.shift, (x, bias), out_ty=R.Tensor((n, 4), "float32"))
"""


def draft() -> bytes:
    """No script can spell its parameter's name, so a lockfile holds it as protobuf."""
    n = kb.symbol("n")
    with kb.Function("total", returns=kb.float32) as f:
        x = f.tensor("layer.0", [n], kb.float32)
        total = f.local("total", 0.0)
        with f.serial(n) as i, f.if_(x[i] > 0):
            total.value += kb.sqrt(x[i]) * 2
        f.return_(total.value)
    return bytes(kb.Module(f))


def compile_draft(client: kiln.Client, source: bytes) -> kiln.Module:
    """With no option at its default."""
    return client.compile(source, "interpreter", opt=1, check="all", fast_math=True)


def compile_all(client: kiln.Client) -> dict[str, kiln.Module]:
    return {
        "matmul": client.compile(MATMUL, MATMUL_TARGET),
        "model": client.compile(MODEL, weights=[BIAS]),
        "total": compile_draft(client, draft()),
    }


def compile_library(client: kiln.Client) -> kiln.Module:
    """A kernel, and a program with a weight."""
    return client.compile(MODEL.replace("(private=True)", ""), MATMUL_TARGET, weights=[BIAS])


def handles_in(fixture: Path) -> dict[str, str]:
    return json.loads((fixture / "handles.json").read_text())


def check_matmul(module: kiln.Module) -> None:
    a, b = (np.arange(m * n, dtype="float32").reshape(m, n) % 7 for m, n in [(16, 32), (32, 48)])
    module["matmul"](a, b, c := np.empty((16, 48), "float32"))
    np.testing.assert_array_equal(c, a @ b)
    assert [parameter.name for parameter in module["matmul"].parameters] == ["A", "B", "C"]
    assert module.target == MATMUL_TARGET


def check_model(module: kiln.Module) -> None:
    x = np.arange(-6, 6, dtype="float32").reshape(3, 4)
    np.testing.assert_array_equal(module["main"](x, numpy=True), np.maximum(x + BIAS, 0))


def check_total(module: kiln.Module) -> None:
    assert module["total"](np.array([4, -1, 9], "float32")) == 10
    assert module["total"].parameters[0].name == "layer.0"
    assert module.target == "interpreter"


CHECKS = {"matmul": check_matmul, "model": check_model, "total": check_total}
