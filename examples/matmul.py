"""C = A @ B at any size, with no schedule: Kiln tiles, vectorises and threads it."""

from __future__ import annotations

from typing import TypeVar

from tvm.script import tirx as T

m = TypeVar("m")
n = TypeVar("n")
k = TypeVar("k")


@T.prim_func(s_tir=True)
def matmul(
    A: T.Buffer((m, k), "float32"),
    B: T.Buffer((k, n), "float32"),
    C: T.Buffer((m, n), "float32"),
):
    T.func_attr({"tirx.noalias": True})
    for i, j, r in T.grid(m, n, k):
        with T.sblock("product"):
            vi, vj, vr = T.axis.remap("SSR", [i, j, r])
            with T.init():
                C[vi, vj] = T.float32(0.0)
            C[vi, vj] = C[vi, vj] + A[vi, vr] * B[vr, vj]
