"""Reduce axes that are bound to threads, on the simulator, against the interpreter."""

import numpy as np
import pytest

from bound_loops import agree, integers
from outcomes import refusal


def reduction(shape, reducing, step, dtype="int32", init=0):
    """Each row of A is reduced by the threads along the axes in `reducing`, and a serial loop."""
    row, column, rows, team = "b", "k", 2, 1
    for axis, extent in zip("zyx", shape[::-1], strict=True):
        if axis in reducing:
            column, team = f"({column}) * {extent} + t{axis}", team * extent
        else:
            row, rows = f"({row}) * {extent} + t{axis}", rows * extent
    columns = 2 * team + 1
    script = f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer(({rows - 1}, {columns}), "{dtype}"), B: T.Buffer(({rows - 1},), "{dtype}")):
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for k in range(3):
            for tz in T.thread_binding({shape[2]}, thread="threadIdx.z"):
                for ty in T.thread_binding({shape[1]}, thread="threadIdx.y"):
                    for tx in T.thread_binding({shape[0]}, thread="threadIdx.x"):
                        with T.sblock("B"):
                            i = T.axis.spatial({rows - 1}, {row})
                            j = T.axis.reduce({columns}, {column})
                            T.where({row} < {rows - 1} and {column} < {columns})
                            with T.init():
                                B[i] = {init}
                            B[i] = {step}
"""
    return script, integers(rows - 1, columns, dtype=dtype), integers(rows - 1, dtype=dtype)


@pytest.mark.parametrize(
    ("shape", "reducing", "step", "dtype"),
    [
        ((32, 2, 1), "x", "B[i] + A[i, j]", "float32"),
        ((128, 1, 1), "x", "T.max(A[i, j], B[i])", "float16"),
        ((8, 3, 1), "x", "B[i] ^ A[i, j]", "int8"),
        ((10, 6, 1), "y", "B[i] + A[i, j] * A[i, j]", "int64"),
        ((4, 16, 2), "y", "T.min(B[i], A[i, j])", "float64"),
        ((96, 1, 1), "x", "B[i] + A[i, j]", "int32"),
        ((7, 1, 1), "x", "B[i] * (A[i, j] | 1)", "int32"),
        ((6, 4, 2), "xy", "B[i] + A[i, j]", "int32"),
        ((4, 3, 5), "xz", "B[i] + A[i, j]", "int32"),
        ((8, 2, 1), "x", "B[i] - A[i, j]", "float32"),
        ((8, 2, 1), "x", "j + B[i] - A[i, j] + A[i, j] * A[i, j]", "int32"),
        ((8, 2, 1), "x", "T.max(T.max(B[i], A[i, j]), 1 - A[i, j])", "int32"),
        ((8, 2, 1), "x", "T.float32(B[i]) + T.float32(A[i, j])", "float16"),
    ],
)
def test_reductions_across_threads(client, shape, reducing, step, dtype):
    agree(client, *reduction(shape, reducing, step, dtype, init=3))


ARGMAX = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((3, 150)), At: T.Buffer((3,), "TYPE"), Top: T.Buffer((3,))):
    for b in T.thread_binding(3, thread="blockIdx.x"):
        for k in range(3):
            for t in T.thread_binding(64, thread="threadIdx.x"):
                with T.sblock("argmax"):
                    i = T.axis.spatial(3, b)
                    j = T.axis.reduce(150, k * 64 + t)
                    T.where(k * 64 + t < 150)
                    with T.init():
                        At[i] = -1
                        Top[i] = T.min_value("float32")
                    stays: T.let = Top[i] > A[i, j] or Top[i] == A[i, j] and At[i] < j
                    at: T.let = T.Select(stays, At[i], j)
                    top: T.let = T.Select(Top[i] > A[i, j], Top[i], A[i, j])
                    At[i] = at
                    Top[i] = top
"""


@pytest.mark.parametrize("dtype", ["int32", "int16"])
def test_an_argmax_keeps_the_first_of_equals(client, dtype):
    script = ARGMAX.replace("TYPE", dtype)
    agree(client, script, integers(3, 150), integers(3, dtype=dtype), integers(3))


def row_maxima(around, row="b", column="t"):
    """`around` are the lines between the loop over 32 threads and the block."""
    lines, indent = [], " " * 12
    for line in around:
        lines.append(indent + line)
        indent += "    " * line.endswith(":")
    head = "\n".join([*lines, f'{indent}with T.sblock("B"):'])
    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((6, 64)), B: T.Buffer((6,))):
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for t in T.thread_binding(32, thread="threadIdx.x"):
{head}
{indent}    i = T.axis.spatial(6, {row})
{indent}    j = T.axis.reduce(64, {column})
{indent}    with T.init():
{indent}        B[i] = -100
{indent}    B[i] = T.max(B[i], A[i, j])
"""


@pytest.mark.parametrize(
    "script",
    [
        row_maxima(["for k in range(6):"], "b * 3 + k // 2", "k % 2 * 32 + t"),
        row_maxima(["for k in range(8):", "if k < 6:"], "b * 3 + k // 2", "k % 2 * 32 + t"),
        row_maxima(['with T.sblock("outer"):', "v = T.axis.spatial(32, t)"], column="v"),
        row_maxima(["for k in range(2):", "v: T.let = k * 32 + t"], column="v"),
        row_maxima(["if t < 20:"]),
        row_maxima(["v: T.let = A[b, t]", "if t == 0 or v < -20:"]),
        row_maxima(["if t >= 5 and b == 1:"], column="t + 1"),
        row_maxima([], "(b * 32 + t) // 32", "t + 32"),
    ],
)
def test_however_an_axis_reaches_its_threads(client, script):
    values = -1 - np.random.default_rng(0).permutation(6 * 64).reshape(6, 64) / 8
    agree(client, script, values.astype("float32"), integers(6) - 90)


SEGMENTS = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((64,)), Starts: T.Buffer((4,), "int32"), B: T.Buffer((4,))):
    for s in T.thread_binding(4, thread="OUTER"):
        start: T.let = Starts[s]
        for t in T.thread_binding(8, thread="threadIdx.x"):
            with T.sblock("B"):
                i = T.axis.spatial(4, s)
                j = T.axis.reduce(DOMAIN, start + t)
                B[i] = B[i] + A[j]
"""


@pytest.mark.parametrize("outer", ["blockIdx.x", "threadIdx.y"])
@pytest.mark.parametrize("domain", ["64", "(start, start + 8)"])
def test_segments_are_not_combined(client, outer, domain):
    script = SEGMENTS.replace("OUTER", outer).replace("DOMAIN", domain)
    agree(client, script, integers(64), np.array([0, 9, 30, 51], "int32"), integers(4))


OWN_SUMS = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((96,)), B: T.Buffer((32,))):
    L = T.sblock_alloc_buffer((1,), scope="local")
    for b in T.thread_binding(1, thread="blockIdx.x"):
        L[0] = 0
        for t in T.thread_binding(32, thread="threadIdx.x"):
            RESTART
            for k in range(3):
                with T.sblock("sum"):
                    j = T.axis.reduce(96, k * 32 + t)
                    L[0] = L[0] + A[j]
            KEEP
        B[0] = L[0]
"""


def test_a_sum_that_each_thread_starts_anew_is_its_own(client):
    script = OWN_SUMS.replace("RESTART", "L[0] = 1").replace("KEEP", "B[t] = L[0]")
    agree(client, script.replace("B[0] = L[0]", ""), integers(96), integers(32))


def test_a_sum_that_starts_before_the_threads_is_combined(client):
    agree(client, OWN_SUMS.replace("RESTART", "").replace("KEEP", ""), integers(96), integers(32))


@pytest.mark.parametrize(
    ("script", "line", "words"),
    [
        (reduction((8, 1, 1), "x", "A[i, j] - B[i]")[0], 9, "must be a sum"),
        (reduction((8, 1, 1), "x", "B[i] * 2 + A[i, j]")[0], 9, "must be a sum"),
        (row_maxima([]).replace("threadIdx.x", "blockIdx.y"), 6, "bound to blocks"),
        (row_maxima([], "b * 2 + t // 16", "t % 16"), 6, "feeds both"),
        (row_maxima([], column="31 - t"), 6, "start of its domain"),
        (row_maxima(["v: T.let = T.int32(A[0, t])"], column="v"), 7, "start of its domain"),
        (row_maxima(["if t < 20:", "for r in range(3):"], "b * 3 + r"), 8, "T.where"),
    ],
)
def test_what_threads_cannot_combine_is_refused_on_its_line(client, script, line, words):
    diagnostic = refusal(client, script)
    assert words in diagnostic.message
    assert diagnostic.line == line
