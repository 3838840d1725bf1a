"""Weights that are packed at load, as a user meets them."""

import numpy as np
import pytest

import kiln
from program_text import cite, line_of

DEPTH, COLUMNS = 100, 90
RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.integers(-3, 4, (COLUMNS, DEPTH), np.int8)
TABLE = RANDOM.integers(-3, 4, (5, DEPTH)).astype(np.float32)
WIDE = f'R.Tensor(({COLUMNS}, {DEPTH}), "float32")'


def lookup_and_project(weight):
    """The kernels take any sizes, and do not promise that their tensors are apart."""
    return f"""
n = TypeVar("n")
m = TypeVar("m")
d = TypeVar("d")

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def widen(A: T.Buffer((m, d), "int8"), B: T.Buffer((m, d))):
        for j, k in T.grid(m, d):
            B[j, k] = T.Cast("float32", A[j, k])

    @T.prim_func(private=True, s_tir=True)
    def project(
        table: T.Buffer((5, d)),
        at: T.Buffer((n,), "int64"),
        W: T.Buffer((m, d)),
        Y: T.Buffer((n, m)),
    ):
        for i, j in T.grid(n, m):
            Y[i, j] = 0.0
            for k in range(d):
                Y[i, j] += table[at[i], k] * W[j, k]

    @R.function
    def main(table: R.Tensor((5, {DEPTH}), "float32"), at: R.Tensor((n,), "int64")):
        w = {weight}
        y = R.call_tir(Module.project, (table, at, w), out_ty=R.Tensor((n, {COLUMNS}), "float32"))
        return y
"""


SOURCES = {
    "float32": lookup_and_project(cite(WEIGHT.astype(np.float32))),
    "int8": lookup_and_project(f"R.call_tir(Module.widen, ({cite(WEIGHT)},), out_ty={WIDE})"),
}


@pytest.mark.parametrize("check", ["data", "all"])
@pytest.mark.parametrize("dtype", SOURCES)
def test_a_packed_kernel_gives_the_same_results_and_faults(client, dtype, check):
    source = SOURCES[dtype]
    module = client.compile(source, weights=[WEIGHT.astype(dtype)], check=check)
    assert set(module.kernels) == {"project_pack", "project_packed"}
    for rows in (0, 1, 9):
        at = np.arange(rows) % 5
        np.testing.assert_array_equal(module["main"](TABLE, at), TABLE[at] @ WEIGHT.T)

    line = line_of(source, "+= table")
    with pytest.raises(kiln.LaunchError, match=rf"(?s)(?=.*project)(?=.*table)(?=.*line {line}\b)"):
        module["main"](TABLE, np.array([1, 5]))


@pytest.mark.parametrize("options", [{"opt": 1}, {"target": "interpreter"}])
def test_only_the_tuned_cpu_packs(client, options):
    module = client.compile(SOURCES["float32"], weights=[WEIGHT.astype(np.float32)], **options)
    assert set(module.kernels) == {"project"}
