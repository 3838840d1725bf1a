"""What lies between a function's launches, and the CUDA of single statements, on the simulator."""

from textwrap import indent

import numpy as np
import pytest

import kiln
from bound_loops import agree, cuda, integers

# One launch, whose effect tells how often it ran and what it saw.
STEP = """\
for t in T.thread_binding(8, thread="threadIdx.x"):
    B[t] = B[t] * 2 + A[t] + VALUE
"""


def function(body, result=""):
    lines = []
    for line in body.strip().splitlines():
        margin, _, value = line.partition("step ")
        lines.append(indent(STEP.replace("VALUE", value), margin) if value else line + "\n")
    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), n: T.int32){result}:
{indent("".join(lines), "    ")}"""


@pytest.mark.parametrize(
    "body",
    [
        "if n > 2 and n != 7:\n    step 1\nelse:\n    step n",
        "if A[0] > 1:\n    step 1\nelse:\n    step 2",
        "for i in range(A[1]):\n    step i",
        "first: T.let = B[0]\nstep 1\nstep first",
        "count = 0\nwhile count < A[1]:\n    step count\n    count += 1",
        "for i in range(6):\n    if i == n:\n        break\n    step i\nstep 9",
        "for i in range(6):\n    step i\n    if B[0] % 3 == 0:\n        continue\n    step 1",
        "for i, j in T.grid(3, 2):\n    step j\n    if i * 2 + j == n:\n        return\nstep 9",
        "if n == 3:\n    return\nstep 1",
        'C = T.alloc_buffer((A[1] + 1,), "int32")\nC[A[1]] = n\nstep C[A[1]]',
        'for i in range(n):\n    C = T.alloc_buffer((i + 1,), "int32")\n'
        "    C[i] = i\n    B[0] += C[i]",
        'V = T.decl_buffer((2,), "int32", data=A.ptr_to([A[1]]))\nA[1] = 0\nstep V[1]',
        'V = T.decl_buffer((2,), "int32", data=T.handle_add_byte_offset(A.data, 2))\n'
        "old = T.atomic_add(V.ptr_to([1]), 65537)\nstep old",
    ],
)
def test_control_flow_around_launches(client, body):
    for n in (0, 3):
        a = np.array([n, 4, 1, 5, 9, 2, 6, 5], np.int32)
        agree(client, function(body), a, integers(8, dtype="int32"), n)


def test_a_result_comes_from_whichever_kernel_returns(client):
    body = "step 1\nif n > 0:\n    return T.float32(B[1]) / 2\nstep 1\nreturn T.float32(B[1])"
    kernel = client.compile(function(body, " -> T.float32"), target="sim")["f"]
    assert [kernel(np.zeros(8, np.int32), np.zeros(8, np.int32), n) for n in (1, 0)] == [0.5, 3.0]


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ('assert n < 3, "too many"', "line 4: assertion failed: too many"),
        ('assert A[0] < 3, "a \\"quote\\" */"', 'line 4: assertion failed: a "quote" \\*/'),
        ("A[A[0]] = 0", "line 4: index 9 is out of bounds for dimension 0 of 'A'"),
    ],
)
def test_nothing_runs_after_a_fault_and_no_tensor_is_lost(client, first, message):
    kernel = client.compile(function(f"{first}\nstep 1"), target="sim")["f"]
    b = client.tensor(np.zeros(8, np.int32), target="sim")
    with pytest.raises(kiln.LaunchError, match=message):
        kernel(np.full(8, 9, np.int32), b, 3)
    assert not b.numpy().any()


ROWS = """
@T.prim_func(s_tir=True)
def f[n](A: T.Buffer((3, n), "DTYPE"), B: T.Buffer((3, n), "DTYPE")):
    for b in T.thread_binding(3, thread="blockIdx.x"):
        for t in T.thread_binding(4, thread="threadIdx.x"):
            for v in T.vectorized(8):
                i: T.let = t * 8 + v
                if i < n:
                    B[b, i] = T.if_then_else(i >= 9, A[b, i], B[b, i] + A[b, n - 1 - i])
"""


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_wide_accesses_give_way_at_edges_and_odd_addresses(client, dtype):
    for n in (32, 24, 21, 10):
        a, b = integers(3, n, dtype=dtype), integers(3, n, dtype=dtype)[::-1].copy()
        agree(client, ROWS.replace("DTYPE", dtype), a, b)


def test_a_wide_load_waits_for_a_store_that_may_overlap_it(client):
    script = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")):
    for t in T.thread_binding(2, thread="threadIdx.x"):
        for v in T.vectorized(4):
            A[t * 4 + v] = v
            C[t * 4 + v] = B[t * 4 + v]
"""
    both, c = client.tensor(np.full(8, 7, np.int32), target="sim"), np.zeros(8, np.int32)
    client.compile(script, target="sim")["f"](both, both, c)
    assert c.tolist() == [0, 1, 2, 3] * 2


def test_indices_have_32_bits_only_where_they_fit(client):
    script = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((ROWS, 1024), "int8")):
    for b in T.thread_binding(ROWS, thread="blockIdx.x"):
        for t in T.thread_binding(1024, thread="threadIdx.x"):
            A[b, t] = 0
"""
    assert "long long" not in cuda(client, script.replace("ROWS", str(1 << 21)))
    assert "(long long)bx" in cuda(client, script.replace("ROWS", str((1 << 21) + 1)))


def test_names_stay_names(client):
    script = (
        function("step n")
        .replace("A", "__syncthreads")
        .replace("B:", "größe:")
        .replace("B[", "größe[")
    )
    script = script.replace("n:", "int:").replace("+ n", "+ int")
    source = cuda(client, script)
    assert source.isascii()
    assert "__syncthreads" not in source
    assert client.show(script, stage="ptx", target="cuda:sm_100a").count("st.global") == 1


def test_an_assertion_on_sizes_does_not_undo_an_earlier_return(client):
    script = """
@T.prim_func
def f[n](A: T.Buffer((n,), "int32")):
    if A[0] == 1:
        return
    assert n > 2, "too short"
    A[0] = 7
"""
    kernel = client.compile(script, target="sim")["f"]
    for before, after in [([1], [1]), ([1, 0, 0], [1, 0, 0]), ([0, 0, 0], [7, 0, 0])]:
        array = np.array(before, np.int32)
        kernel(array)
        assert array.tolist() == after
    with pytest.raises(kiln.LaunchError, match="too short"):
        kernel(np.zeros(1, np.int32))
