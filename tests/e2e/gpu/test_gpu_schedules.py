"""Kernels with thread bindings, on the simulator, against the interpreter on their plain loops."""

import random
import re

import pytest

from bound_loops import agree, cuda, integers
from outcomes import refusal


def matmul(m, n, k, tx=4, ty=2, vx=1, tile=2, step=4, lanes=2):
    """As dlight writes one: padded caches with the whole tensors' shapes, filled by all threads."""
    rows, columns = ty * tile, vx * tx * tile

    def fetch(cache, height, width, top, left, value):
        return f"""
                        for part in range({-(-height * width // (tx * ty * lanes))}):
                            for fy in T.thread_binding({ty}, thread="threadIdx.y"):
                                for fx in T.thread_binding({tx}, thread="threadIdx.x"):
                                    for lane in T.vectorized({lanes}):
                                        number: T.let = (part * {ty} + fy) * {tx} + fx
                                        at: T.let = number * {lanes} + lane
                                        if at < {height * width}:
                                            r: T.let = {top} + at // {width}
                                            c: T.let = {left} + at % {width}
                                            {cache}[r, c] = {value}"""

    def padded(size, by):
        return f"({size} + {by - 1}) // {by} * {by}"

    i, j = f"by * {rows} + y * {tile} + i", f"bx * {columns} + (v * {tx} + x) * {tile} + j"
    a = f"T.if_then_else(r < {m} and c < {k}, A[r, c], T.float32(0))"
    b = f"T.if_then_else(r < {k} and c < {n}, B[r, c], T.float32(0))"
    return f"""
@T.prim_func(s_tir=True)
def f{"[m, n, k]" * (m == "m")}(
    A: T.Buffer(({m}, {k})), B: T.Buffer(({k}, {n})), C: T.Buffer(({m}, {n}))
):
    T.func_attr({{"tirx.noalias": True}})
    As = T.sblock_alloc_buffer(({padded(m, rows)}, {padded(k, step)}), scope="shared")
    Bs = T.sblock_alloc_buffer(({padded(k, step)}, {padded(n, columns)}), scope="shared.dyn")
    Cl = T.sblock_alloc_buffer(({padded(m, rows)}, {padded(n, columns)}), scope="local")
    for by in T.thread_binding(({m} + {rows - 1}) // {rows}, thread="blockIdx.y"):
      for bx in T.thread_binding(({n} + {columns - 1}) // {columns}, thread="blockIdx.x"):
        for v in T.thread_binding({vx}, thread="vthread.x"):
            for y in T.thread_binding({ty}, thread="threadIdx.y"):
                for x in T.thread_binding({tx}, thread="threadIdx.x"):
                    for i, j in T.grid({tile}, {tile}):
                        Cl[{i}, {j}] = 0
                    for ko in range(({k} + {step - 1}) // {step}):\
{fetch("As", rows, step, f"by * {rows}", f"ko * {step}", a)}\
{fetch("Bs", step, columns, f"ko * {step}", f"bx * {columns}", b)}
                        for ki, i, j in T.grid({step}, {tile}, {tile}):
                            Cl[{i}, {j}] += As[{i}, ko * {step} + ki] * Bs[ko * {step} + ki, {j}]
                    for i in range({tile}):
                        for j in T.vectorized({tile}):
                            if {i} < {m} and {j} < {n}:
                                C[{i}, {j}] = Cl[{i}, {j}]
"""


@pytest.mark.parametrize("seed", range(8))
def test_tiled_products(client, seed):
    pick = random.Random(seed).choice
    m, n, k = pick([1, 8, 13]), pick([5, 16, 24]), pick([3, 8, 18])
    sizes = ("m", "n", "k") if seed % 4 == 3 else (m, n, k)
    script = matmul(
        *sizes, pick([3, 4, 8]), pick([1, 2]), pick([1, 2]), pick([1, 2, 4]), 4, pick([1, 2, 4])
    )
    check = pick(["all", "none"])
    agree(client, script, integers(m, k), integers(k, n), integers(m, n), check=check)


def test_caches_shrink_and_virtual_threads_share_a_fetch(client):
    source = cuda(client, matmul(4096, 4096, 4096, tx=8, ty=8, vx=2, tile=4, step=8, lanes=4))
    sizes = dict(re.findall(r"float (As|Bs|Cl)_\d+\[(\d\d+)\];", source))
    assert sizes == {"As": str(32 * 8), "Bs": str(8 * 64), "Cl": str(2 * 4 * 4)}
    assert source.count("__syncthreads") == 2
    assert len(re.findall(r"load<uint4>\(&\w+\[0\], &[AB]_", source)) == 2


def cached(count, fetch, index):
    """Each of 400 blocks fetches `count` elements, from `fetch` on, for its 128 results."""
    return f"""
@T.prim_func(s_tir=True)
def f[n](A: T.Buffer((n,)), B: T.Buffer((51200,))):
    S = T.sblock_alloc_buffer((80000,), scope="shared")
    for b in T.thread_binding(200, thread="blockIdx.x"):
        for k in range(2):
            first: T.let = (b * 2 + k) * 128
            for part in range({-(-count // 32)}):
                for t in T.thread_binding(32, thread="threadIdx.x"):
                    if part * 32 + t < {count}:
                        S[{fetch} + part * 32 + t] = A[{fetch} + part * 32 + t]
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for j in range(4):
                    i: T.let = first + t * 4 + j
                    B[i] = {index}
"""


@pytest.mark.parametrize(
    ("count", "fetch", "value"),
    [
        (27, "first // 5", "S[i // 5]"),
        (45, "(first + 1) // 3", "S[(i + 1) // 3] + S[(i + 3) // 3]"),
        (111, "first * 6 // 7", "S[i * 6 // 7]"),
        (130, "T.max(first - 1, 0)", "S[T.max(i - 1, 0)] - S[i + 1]"),
    ],
)
def test_a_cache_shrinks_to_what_is_fetched(client, count, fetch, value):
    script = cached(count, fetch, value)
    assert re.search(rf"float S_\d+\[{count}\];", cuda(client, script))
    agree(client, script, integers(52000), integers(51200))


FUSED_ROWS = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((ROWS, 75)), B: T.Buffer((ROWS, 75))):
    S = T.sblock_alloc_buffer((ROWS, 75), scope="shared")
    L = T.sblock_alloc_buffer((ROWS, 75), scope="local")
    for b in T.thread_binding((ROWS * 75 + 63) // 64, thread="blockIdx.x"):
        for part in range(5):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                row: T.let = b * 64 // 75 + (part * 32 + t) // 75
                if part * 32 + t < 150 and row < ROWS:
                    S[row, (part * 32 + t) % 75] = A[row, (part * 32 + t) % 75]
        for t in T.thread_binding(32, thread="threadIdx.x"):
            for j in range(2):
                i: T.let = b * 64 + t * 2 + j
                if i < ROWS * 75:
                    L[i // 75, i % 75] = S[i // 75, 74 - i % 75]
            for j in range(2):
                i: T.let = b * 64 + t * 2 + j
                if i < ROWS * 75:
                    B[i // 75, i % 75] = L[i // 75, i % 75]
"""


def test_caches_under_a_fused_loop_keep_a_few_rows(client):
    source = cuda(client, FUSED_ROWS.replace("ROWS", "5000"))
    sizes = dict(re.findall(r"float ([SL])_\d+\[(\d+)\];", source))
    assert sizes == {"S": str(3 * 75), "L": str(2 * 75)}
    assert source.count("__syncthreads") == 1
    agree(client, FUSED_ROWS.replace("ROWS", "11"), integers(11, 75), integers(11, 75))


def test_loops_full_of_checks_stay_rolled(client):
    """Their copies would take NVRTC many seconds."""
    body = """
for t in threads(64):
    for i in range(200):
        L[i] = A[b, (t + i) // 2]
    for i in range(200):
        B[b, t] += L[199 - i] * L[i]
"""
    script = in_a_block(body, 'L = T.sblock_alloc_buffer((200,), scope="local")')
    checked, unchecked = (
        client.show(script, stage="ptx", target="sim", check=check).count("ld.global")
        for check in ("all", "none")
    )
    assert checked < 16
    assert unchecked > 100


def in_a_block(body, storage='S = T.sblock_alloc_buffer((2, 64), scope="shared")'):
    lines = "".join(f"        {line}\n" for line in body.strip().splitlines())
    threads = re.sub(r"threads\((\d+)\)", r'T.thread_binding(\1, thread="threadIdx.x")', lines)
    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((2, 64), "float32"), B: T.Buffer((2, 64), "float32")):
    {storage}
    for b in T.thread_binding(2, thread="blockIdx.x"):
{threads}"""


@pytest.mark.parametrize(
    "body",
    [
        # An exchange in a loop needs a barrier on each side.
        """
for k in range(3):
    for t in threads(64):
        S[b, t] = A[b, t] + B[b, t]
    for t in threads(64):
        B[b, t] = S[b, 63 - t]
""",
        # So does one through a tensor.
        """
for t in threads(64):
    B[b, t] = A[b, t]
for t in threads(64):
    A[b, t] = B[b, (t + 1) % 64]
""",
        # A store outside the threads' loops happens once.
        """
B[b, 0] = B[b, 0] + 1
for t in threads(64):
    A[b, t] = B[b, 0]
""",
        # The loops of one axis differ in extent.
        """
for t in threads(64):
    S[b, t] = A[b, t]
for t in threads(20):
    B[b, t] = S[b, t] + S[b, t + 40]
""",
        # The data decide whether threads meet.
        """
for t in threads(64):
    S[b, t] = A[b, t]
if S[b, 5] != 100:
    for t in threads(64):
        S[b, t] = t
for t in threads(64):
    B[b, t] = S[b, 63 - t]
""",
        """
for t in threads(64):
    S[b, t] = 0
while S[b, 63] < 3:
    for t in threads(64):
        S[b, t] += 1
for t in threads(64):
    B[b, t] = S[b, 63 - t]
""",
        # What an earlier step of a loop stored is read by a later one.
        """
for k in range(4):
    for t in threads(16):
        S[b, k * 16 + t] = A[b, k * 16 + t]
    for t in threads(16):
        B[b, k * 16 + t] = S[b, T.max(k - 1, 0) * 16 + 15 - t]
""",
        """
for j, k in T.grid(3, 4):
    for t in threads(16):
        if j == 0:
            S[b, k * 16 + t] = 0
        S[b, k * 16 + t] += A[b, k * 16 + t]
        B[b, k * 16 + t] = S[b, k * 16 + t]
""",
        # The same index gives an element to another thread at each step.
        """
for k in range(8):
    for t in threads(40):
        B[b, t + k] = B[b, t + k] * 2 + k
""",
        """
for k in range(3):
    for t in threads(64):
        B[b, (t + k) % 64] += A[b, t]
""",
        """
for k in range(3):
    for t in threads(32):
        B[b, (k * 32 + t) % 40] = k
""",
        """
for k in range(8):
    for t in threads(57):
        S[b, t + k] = k
for t in threads(64):
    B[b, t] = S[b, t]
""",
        """
for k in range(4):
    for t in threads(64):
        if t == k * 9:
            B[b, 0] = k
""",
    ],
)
def test_threads_of_a_block_wait_for_one_another(client, body):
    agree(client, in_a_block(body), integers(2, 64), integers(2, 64) + 1)


@pytest.mark.parametrize(
    "body",
    [
        # Threads take different numbers of steps, in each of which there is a barrier.
        """
for t in threads(16):
    for j in range(T.int32(A[b, t]) % 4):
        S[b, t * 3 + T.int32(A[b, 63] > 9) + j] += j + 1
""",
        """
for t in threads(16):
    j = t * 3
    while j < t * 3 + t % 4:
        S[b, j] += 1
        j += 1
""",
        """
for t in threads(16):
    at: T.let = t * 4 + T.int32(A[b, 63] > 9)
    for j in range(3):
        if A[b, t * 4 + j] > 2:
            break
        if A[b, t * 4 + j] < 0:
            continue
        S[b, at + j] += 1
""",
        # The threads that a short loop leaves out would not see what the others branch on.
        """
for t in threads(16):
    for j in range(T.int32(A[b, 63] < 9) + 1):
        S[b, t * 3 + T.int32(A[b, 63] > 9)] += 1
""",
        """
for t in threads(16):
    if A[b, 63] < 9:
        S[b, t * 3 + T.int32(A[b, 63] > 9)] += 1
""",
        # A jump skips the barrier that would have followed a store.
        """
for t in threads(64):
    B[b, t] += S[b, 63 - t]
for k in range(3):
    for t in threads(64):
        S[b, t] = k
    if A[b, 63] < 9:
        break
    for t in threads(64):
        B[b, t] = S[b, 63 - t]
""",
        """
for k in range(3):
    for t in threads(64):
        B[b, t] += S[b, 63 - t]
    for t in threads(64):
        S[b, t] = A[b, t] + k
    if k == 1:
        continue
    for t in threads(64):
        B[b, t] += S[b, 63 - t]
""",
        """
while S[b, 0] < A[b, 0] + 3:
    for t in threads(64):
        S[b, t] += 1
    if A[b, 63] < 9:
        continue
    for t in threads(64):
        B[b, t] = S[b, 63 - t]
""",
    ],
)
def test_every_thread_reaches_every_barrier(client, body):
    before = "for t in threads(64):\n    S[b, t] = A[b, t]"
    after = "for t in threads(64):\n    B[b, t] += S[b, 63 - t]"
    agree(client, in_a_block(before + body + after), integers(2, 64), integers(2, 64) + 1)


@pytest.mark.parametrize(
    "body",
    [
        """
for t in threads(16):
    for i in range(4):
        S[b, t * 4 + i] = A[b, t * 4 + i]
    for k, i in T.grid(3, 4):
        B[b, t * 4 + i] += S[b, t * 4 + i]
""",
        """
for k in range(3):
    for t in threads(16):
        i: T.let = k * 16 + t
        B[b, i % 7 * 8 + i // 7] += 1
""",
        """
for k in range(3):
    for t in threads(16):
        if t < 10:
            B[b, 63 - k * 10 - t] += 1
""",
        """
for t in threads(16):
    for k in range(4):
        B[b, T.int32(A[b, t * 4 + k])] = k
""",
    ],
)
def test_a_thread_that_keeps_to_its_own_elements_does_not_wait(client, body):
    assert "__syncthreads" not in cuda(client, in_a_block(body))


@pytest.mark.parametrize(
    ("fill", "kept"),
    [
        ("S[b, START + t] = A[b, t] + k", 16),
        ("if t >= 8 or k == 0:\n    S[b, START + t] = A[b, t] + k", 64),
        ("if t >= 8:\n    S[b, START + t] = k\nelif k == 0:\n    S[b, START + t] = t", 64),
        ("if k * (8 - t) < 1:\n    S[b, START + t] = A[b, t] + k", 64),
        ("if k * (t - 7) < 1:\n    S[b, START + t] = A[b, t] + k", 64),
    ],
)
def test_a_sliding_window_keeps_what_the_step_before_left(client, fill, kept):
    lines = "".join(f"        {line}\n" for line in fill.splitlines())
    body = f"""
for k in range(7):
    for t in threads(16):
{lines}    for t in threads(8):
        B[b, k * 8 + t] = S[b, START + t] + S[b, START + 15 - t]
"""
    slides_down = "t - 7" in fill
    script = in_a_block(body.replace("START", "48 - k * 8" if slides_down else "k * 8"))
    assert re.search(rf"float S_\d+\[{kept}\];", cuda(client, script))
    agree(client, script, integers(2, 64), integers(2, 64))


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (
            """
for k in range(64):
    for r in range(5):
        for t in threads(1):
            if 2 <= k + r and k + r < 66:
                S[b, k + r - 2] = A[b, k + r - 2]
    for t in threads(1):
        for r in range(5):
            B[b, k] += T.if_then_else(2 <= k + r and k + r < 66, S[b, k + r - 2], T.float32(0))
""",
            5,
        ),
        (
            """
for k in range(7):
    for t in threads(32):
        if t < 10:
            S[b, 48 - k * 8 + t] = A[b, 48 - k * 8 + t]
    for t in threads(8):
        B[b, k * 8 + t] = S[b, 48 - k * 8 + t] + S[b, 48 - k * 8 + t + 2]
""",
            10,
        ),
    ],
    ids=["padded", "descending"],
)
def test_a_window_that_is_filled_anew_shrinks_despite_its_guard(client, body, kept):
    script = in_a_block(body)
    assert re.search(rf"float S_\d+\[{kept}\];", cuda(client, script))
    agree(client, script, integers(2, 64), integers(2, 64))


@pytest.mark.parametrize(
    "body",
    [
        # They take no break.
        """
    while True:
        S[b, t * 3 + T.int32(A[b, 63] > 9)] += 1
        if S[b, t * 3 + T.int32(A[b, 63] > 9)] > 5:
            break
""",
        # They do their part of a fetch, under an extent or a condition that is loaded.
        """
    for k in range(T.int32(A[b, 63] < 9) + 1):
        for u in threads(64):
            S[b, u] = A[b, u] + k + 1
        B[b, t] += S[b, 63 - t]
""",
        """
    flag: T.let = A[b, 63] < 9
    if flag:
        for u in threads(64):
            S[b, u] = A[b, u] + 1
        B[b, t] += S[b, 63 - t]
""",
    ],
)
def test_threads_beyond_a_short_loop_keep_up(client, body):
    script = in_a_block(f"""
for t in threads(64):
    S[b, t] = A[b, t]
for t in threads(16):{body}for t in threads(64):
    B[b, t] += S[b, 63 - t]
""")
    agree(client, script, integers(2, 64), integers(2, 64))


def test_steps_that_meet_through_strides_get_no_threads(client):
    script = """
@T.prim_func
def f(A: T.Buffer((4, 8)), B: T.Buffer((1,))):
    t = T.alloc_buffer((4, 8), strides=(1, 1))
    for i, j in T.grid(4, 8):
        t[i, j] = 0.0
    for i, j in T.grid(4, 8):
        t[i, j] += A[i, j]
    B[0] = t[1, 2]
"""
    agree(client, script, integers(4, 8), integers(1))


def test_each_warp_has_its_own_warp_buffer(client):
    body = """
for w in T.thread_binding(2, thread="threadIdx.y"):
    for t in threads(32):
        W[b, w * 32 + t] = A[b, w * 32 + t]
    for t in threads(32):
        B[b, w * 32 + t] = W[b, w * 32 + 31 - t]
"""
    storage = 'W = T.sblock_alloc_buffer((2, 64), scope="warp")'
    agree(client, in_a_block(body, storage), integers(2, 64), integers(2, 64))


TWO_KERNELS = """
@T.prim_func(s_tir=True)
def f[n](A: T.Buffer((n,), "float32"), B: T.Buffer((n,), "float32"), rounds: T.int32):
    S = T.sblock_alloc_buffer((n,), scope="shared")
    for r in range(rounds):
        for b in T.thread_binding((n + 7) // 8, thread="blockIdx.x"):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                if b * 8 + t < n:
                    S[b * 8 + t] = A[b * 8 + t] + B[b * 8 + t] + r
        for b in T.thread_binding(n, thread="blockIdx.x"):
            B[b] = S[n - 1 - b]
"""


@pytest.mark.parametrize(("n", "rounds"), [(19, 3), (0, 2), (5, 0)])
def test_launches_share_a_temporary(client, n, rounds):
    agree(client, TWO_KERNELS, integers(n), integers(n), rounds)


WHOLE_ROW = """
@T.prim_func(s_tir=True)
def f[n](A: T.Buffer((2, n), "float32"), B: T.Buffer((2, n), "float32")):
    S = T.sblock_alloc_buffer((2, n), scope="SCOPE")
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for i in range(n):
            S[b, i] = A[b, i]
        for k in range((n + 3) // 4):
            for t in T.thread_binding(4, thread="threadIdx.x"):
                if k * 4 + t < n:
                    B[b, k * 4 + t] = S[b, n - 1 - k * 4 - t]
"""


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_a_cache_of_symbolic_size(client, scope):
    agree(client, WHOLE_ROW.replace("SCOPE", scope), integers(2, 37), integers(2, 37))


@pytest.mark.parametrize(
    ("script", "line", "words"),
    [
        (in_a_block("for t in threads(2000):\n    B[b, 0] = 0"), 5, "2000 threads"),
        (
            in_a_block("for t in threads(64):\n    B[b, t] = 0").replace("Idx.x", "Idx.w"),
            5,
            "Idx.w",
        ),
        (
            in_a_block("for t in threads(7):\n    B[b, t] = 0").replace("7", "T.int32(A[b, 0])"),
            6,
            "known before the launch",
        ),
        (
            in_a_block(
                "for t in threads(64):\n    S[t * 1000 + T.int32(A[b, t])] = 0\n    B[b, t] = S[t]",
                'S = T.sblock_alloc_buffer((70000,), scope="shared")',
            ),
            5,
            "280000 bytes of shared memory",
        ),
        (
            in_a_block(
                "for t in threads(64):\n    L[t] = A[b, t]\n"
                "for t in threads(64):\n    B[b, t] = L[(t + 1) % 64]",
                'L = T.sblock_alloc_buffer((64,), scope="local")',
            ),
            7,
            "never stores",
        ),
    ],
)
def test_what_no_gpu_can_run_is_refused_on_its_line(client, script, line, words):
    diagnostic = refusal(client, script)
    assert words in diagnostic.message
    assert diagnostic.line == line
