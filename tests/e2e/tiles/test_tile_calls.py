"""Tile calls through the passes that come before their lowering."""

from textwrap import dedent, indent

import numpy as np
import pytest

import kiln

TARGETS = ["interpreter", "cpu", "sim"]

HALVES = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def scale(Y: T.Buffer((4,)), X: T.Buffer((4,)), factor: T.float32):
        Tx.mul(Y, X, factor)

    @T.prim_func
    def halves(A: T.Buffer((8,)), B: T.Buffer((8,))):
        T.device_entry()
        half = T.cta_id([2])
        T.thread_id([1])
        start = half * 4
        stop = start + 4
        part = T.alloc_local((4,))
        peak = T.float32(0)
        Tx.copy(part, A[start:stop])
        Tx.max(peak.source, part)
        Module.scale(B[start:stop], part, peak)
"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_may_use_locals_and_stand_in_a_callee(client, target):
    a, b = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    a.flags.writeable = False
    client.compile(HALVES, target)["halves"](a, b)
    np.testing.assert_array_equal(b, a * np.repeat([3, 7], 4))


@pytest.mark.parametrize("target", TARGETS)
def test_a_mismatch_that_only_a_locals_value_shows_is_refused(client, target):
    with pytest.raises(kiln.CompileError, match=r"dst has the shape \[4\] but src has \[3\]"):
        client.compile(HALVES.replace("start + 4", "start + 3"), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_tile_that_turns_out_empty_has_no_elements(client, target):
    source = """
@T.prim_func
def rest(A: T.Buffer((8,)), B: T.Buffer((8,))):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([32])
    left = 0
    Tx.cta.copy(B[0:left], A[0:left])
    Tx.cta.sum(B[7], A[0:left])
"""
    b = np.ones(8, np.float32)
    client.compile(source, target)["rest"](np.full(8, 2, np.float32), b)
    np.testing.assert_array_equal(b, [1] * 7 + [0])


A = np.arange(64, dtype=np.float32).reshape(16, 4) % 7
KERNEL = """
from tvm.tirx.layout import *

@T.prim_func(private=True)
def mirror(row: T.int32) -> T.int32:
    return 15 - row

@T.inline
def swap_halves(to, of):
    Tx.cta.copy(to[0:4], of[4:])
    Tx.cta.add(to[4:, :], of[:4], of[1, 2])

@T.prim_func
def kernel(A: T.Buffer((16, 4)), B: T.Buffer((16, 4))):
    T.device_entry()
    block = T.cta_id([2])
    warp = T.warp_id([2])
    lane = T.lane_id([32])
"""
BODIES = {
    "a name for a row": (
        """
        for i in range(8):
            row = B[block * 8 + i, :]
            Tx.cta.mul(row, A[block * 8 + i, :], 2)
        """,
        2 * A,
    ),
    "a part of a region": (
        "swap_halves(B[block * 8 : block * 8 + 8, :], A[8:, :])",
        np.tile(np.concatenate([A[12:], A[8:12] + A[9, 2]]), (2, 1)),
    ),
    "calls in operands": (
        """
        for i in range(8):
            Tx.cta.mul(B[mirror(block * 8 + i), :], A[block * 8 + i, :], mirror(12))
        """,
        3 * A[::-1],
    ),
    "a result for each lane": (
        """
        x = T.alloc_local((8, 4), layout=TileLayout(S[(8, 4) : (4 @ laneid, 1 @ laneid)]))
        if warp == 0:
            Tx.warp.copy(x, A[block * 8 : block * 8 + 8, :])
            Tx.warp.sum(x, x, thread_reduce=True)
            Tx.warp.copy(B[block * 8 : block * 8 + 8, :], x)
        """,
        np.tile(A.sum(1, keepdims=True), 4),
    ),
    "stores by one thread of a warp or a block": (
        """
        sums = T.alloc_shared((8,))
        Tx.cta.sum(sums, A[block * 8 : block * 8 + 8, :])
        if warp == 1 and lane == 5:
            for i in range(1, 8):
                sums[i] += sums[i - 1]
        T.cuda.cta_sync()
        if lane == 0:
            for i in range(warp * 4, warp * 4 + 4):
                B[block * 8 + i, 0] += sums[i]
        """,
        A.sum(1).reshape(2, 8).cumsum(1).reshape(16, 1) * [1, 0, 0, 0],
    ),
}


def kernel(body):
    return KERNEL + indent(dedent(body), "    ")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("body", "wanted"), BODIES.values(), ids=BODIES)
def test_every_target_gives_the_same_result(client, target, body, wanted):
    b = np.zeros_like(A)
    client.compile(kernel(body), target)["kernel"](A.copy(), b)
    np.testing.assert_array_equal(b, wanted)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("Tx.cta.sum(B[0:4, 0], A[0:4, :], axis=0)", "'axis' would be ignored.*src, axes, accum"),
        ("Tx.cta.gemm(B, A, A[0:4, :], B, transB=True)", "'transB' would be .*transpose_B"),
        ("Tx.cta.max(B, A, B)", "use add, maximum or minimum"),
        ("Tx.cta.copy(B[0:8, :], A[0:16:2, :])", "a region cannot have a step"),
    ],
)
def test_a_slip_is_named(client, call, words):
    with pytest.raises(kiln.CompileError, match=words):
        client.digest(kernel(call))
