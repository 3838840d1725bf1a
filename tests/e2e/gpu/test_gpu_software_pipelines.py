"""Loops with TVM's software_pipeline annotations, on the simulator, against the plain loops."""

import random
import re

import numpy as np
import pytest

from bound_loops import cuda, timings

OWN = "for x in T.thread_binding(32, thread='threadIdx.x'): "
FETCH = OWN + "S[x] = A[k, x]"
CHAIN = [
    FETCH,
    OWN + "L[0] = S[31 - x] * 2",
    OWN + "U[x] = L[0] + k",
    OWN + "B[k, x] = U[(x + 1) % 32]",
]


def loop(statements, stages, orders, asynchronous=(), count="n", width=32, noalias=True, after=""):
    annotations = timings(stages, orders, asynchronous)
    body = "".join(f"\n            {statement}" for statement in statements)
    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((12, {width})), B: T.Buffer((12, {width})), n: T.int32):
    T.func_attr({{"tirx.noalias": {noalias}}})
    S = T.sblock_alloc_buffer(({width},), scope="shared")
    U = T.sblock_alloc_buffer((32,), scope="shared")
    L = T.sblock_alloc_buffer((1,), scope="local")
    for block in T.thread_binding(1, thread="blockIdx.x"):
        for k in T.serial({count}, annotations={annotations}):{body}
        {after}
"""


def expect_as_written(client, script, counts=(0, 1, 2, 3, 4, 7, 10), width=32, in_place=False):
    plain = re.sub(r", annotations=\{.*\}", "", script)
    kernels = [client.compile(text, target="sim")["f"] for text in (plain, script)]
    for count in counts:
        results = []
        for kernel in kernels:
            a = np.arange(12 * width, dtype="float32").reshape(12, width)
            results.append(a if in_place else np.zeros_like(a))
            kernel(a, results[-1], count)
        np.testing.assert_array_equal(results[1], results[0], err_msg=f"{count} steps of {script}")
        assert results[0].any() or count == 0


def is_overlapped(client, script):
    return cuda(client, script) != cuda(client, re.sub(r", annotations=\{.*\}", "", script))


@pytest.mark.parametrize("seed", range(16))
def test_any_stages_and_order_keep_the_result(client, seed):
    rng = random.Random(seed)
    stages = sorted(rng.randrange(4) for _ in CHAIN)
    # Within a stage, the order of the loop as written is the only one that can be followed.
    orders = rng.sample(range(4), 4)
    for stage in set(stages):
        places = [i for i in range(4) if stages[i] == stage]
        for i, order in zip(places, sorted(orders[i] for i in places), strict=True):
            orders[i] = order
    count = rng.choice(["n", "n", 2, 3, 9])
    script = loop(CHAIN, stages, orders, rng.choice([[], [stages[0]]]), count)
    assert is_overlapped(client, script)
    expect_as_written(client, script)


def test_an_asynchronous_stage_waits_only_for_the_copy_that_is_due(client):
    script = loop([FETCH, OWN + "B[k, x] = S[31 - x]"], [0, 3], [0, 1], [0])
    source = cuda(client, script)
    assert "cp.async.ca" in source
    assert set(re.findall(r"wait_group (\d)", source)) == {"2"}
    expect_as_written(client, script)


def test_a_conditional_copy_fills_with_zeros(client):
    fetch = OWN + "S[x] = A[k + 3, x] if k + 3 < 12 and x < 20 else T.float32(0)"
    script = loop([fetch, OWN + "B[k, x] = S[31 - x]"], [0, 2], [1, 0], [0])
    assert "cp.async.ca" in cuda(client, script)
    expect_as_written(client, script, counts=[12])


USE = OWN + "B[k, x] = S[31 - x]"
UNSAFE = {
    "a reader ahead of its writer": loop([FETCH, USE], [1, 0], [0, 1]),
    "a reader first in its stage": loop([FETCH, USE], [0, 0], [1, 0]),
    "too few stages": loop([FETCH, USE], [0], [0]),
    "a repeated order": loop([FETCH, USE], [0, 1], [0, 0]),
    "a negative stage": loop([FETCH, USE], [-1, 1], [0, 1]),
    "no numbers": loop([FETCH, USE], ["a", "b"], [0, 1]),
    "a running sum": loop([OWN + "S[x] = A[k, x] + (S[x] if k > 0 else 0)", USE], [0, 1], [0, 1]),
    "a store at some steps": loop([OWN + "S[x if k == 0 else 0] = A[k, 0]", USE], [0, 1], [0, 1]),
    "a use after the loop": loop(
        [FETCH, USE], [0, 1], [0, 1], count=4, after=OWN + "B[11, x] = S[x]"
    ),
    "a tensor that feeds the next step": loop(
        [OWN + "S[x] = B[k, x] + 1", OWN + "B[k + 1, x] = S[31 - x]"], [0, 1], [0, 1]
    ),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_a_loop_stays_as_written_if_overlapping_it_would_be_wrong(client, case):
    assert not is_overlapped(client, UNSAFE[case])


def test_tensors_that_may_overlap_keep_their_order(client):
    script = loop([FETCH, OWN + "B[k + 1, x] = S[31 - x]"], [0, 2], [0, 1], [0], noalias=False)
    expect_as_written(client, script, in_place=True)


def test_a_ring_that_would_not_fit_is_given_up(client):
    def wide(stages):
        each = "for i in range(512):\n                " + OWN
        statements = [
            each + "S[i * 32 + x] = A[k, i * 32 + x]",
            each + "B[k, i * 32 + x] = S[16383 - i * 32 - x]",
        ]
        return loop(statements, [0, stages], [0, 1], width=16384)

    assert is_overlapped(client, wide(1))
    assert not is_overlapped(client, wide(2))


def test_buffers_that_are_used_in_turn_share_their_memory(client):
    script = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((40000,)), B: T.Buffer((40000,)), C: T.Buffer((40000,))):
    S = T.sblock_alloc_buffer((40000,), scope="shared")
    U = T.sblock_alloc_buffer((40000,), scope="shared")
    for x in T.thread_binding(400, thread="threadIdx.x"):
        for i in range(100): S[i * 400 + x] = A[i * 400 + x]
        for i in range(100): B[i * 400 + x] = S[39999 - i * 400 - x]
        for i in range(100): U[i * 400 + x] = A[i * 400 + x] + 1
        for i in range(100): C[i * 400 + x] = U[39999 - i * 400 - x]
"""
    a, b, c = np.arange(120000, dtype="float32").reshape(3, 40000)
    client.compile(script, target="sim")["f"](a, b, c)
    np.testing.assert_array_equal([b, c], [a[::-1], a[::-1] + 1])
