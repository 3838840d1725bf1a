"""What a CPU makes of the threads, barriers and pipelines around tile calls."""

import re
import textwrap

import numpy as np
import pytest

import kiln
from program_text import line_of

HEAD = """\
from tvm.tirx.layout import ComposeLayout, S, TileLayout, laneid
@T.prim_func
def kernel(A: T.Buffer((8, 32), "float32"), B: T.Buffer((8, 32), "float32"), n: T.int32):
"""
ENTRY = """\
T.device_entry()
block = T.cta_id([1])
warp = T.warp_id([4])
lane = T.lane_id([32])
s = T.alloc_shared((8, 32), "float32")
"""
A = np.arange(256, dtype=np.float32).reshape(8, 32)
ROW = np.arange(8)[:, None]


def script(body, entry=ENTRY):
    return HEAD + textwrap.indent(entry + textwrap.dedent(body), "    ")


def run(client, target, body, entry=ENTRY, n=3):
    result = np.zeros_like(A)
    client.compile(script(body, entry), target=target)["kernel"](A.copy(), result, n)
    return result


BRANCHES = {
    "ids pick a branch": (
        """
        if warp % 2 == 1:
            Tx.warp.copy(s[warp, :], A[warp, :])
        elif lane == 0:
            Tx.fill(s[warp, :], 7)
        T.cuda.cta_sync()
        Tx.warp.copy(B[warp, :], s[(warp + 1) % 4, :])
        """,
        np.stack([A[1], 7 + 0 * A[0], A[3], 7 + 0 * A[0], *(0 * A[4:])]),
    ),
    "each warp counts its own steps": (
        """
        x = T.alloc_local((32,), "float32", layout=TileLayout(S[32 : 1 @ laneid]))
        Tx.warp.zero(x)
        row = warp
        while row < 8:
            Tx.warp.add(x, x, A[row, :])
            row += n
        for i in range(8):
            if i > warp:
                break
            Tx.warp.add(x, x, 1)
        T.cuda.cta_sync()
        Tx.warp.copy(B[warp, :], x)
        """,
        np.stack([A[w::3].sum(0) + w + 1 if w < 4 else 0 * A[0] for w in range(8)]),
    ),
    "warps return early": (
        """
        if warp >= n:
            return
        for i in range(2):
            if warp + i == 2:
                return
            Tx.warp.copy(B[4 * i + warp, :], A[4 * i + warp, :])
        """,
        A * np.isin(ROW, [0, 1, 4]),
    ),
    "a loaded value outlasts a barrier": (
        """
        row = T.int32(A[0, 7 - warp])
        Tx.warp.copy(s[row, :], A[row, :])
        T.cuda.cta_sync()
        Tx.warp.copy(B[row, :], s[11 - row, :])
        """,
        np.concatenate([0 * A[:4], A[:3:-1]]),
    ),
    "a match is each warp's own": (
        """
        mine = T.match_buffer(s[warp, :], (32,), "float32")
        Tx.warp.mul(mine, A[warp, :], 2)
        T.cuda.cta_sync()
        Tx.cta.copy(B[0:4, :], s[0:4, :])
        """,
        2 * A * (ROW < 4),
    ),
    "two views of one fragment": (
        """
        x = T.alloc_local((8, 4), "float32", layout=TileLayout(S[32 : 1 @ laneid]))
        if warp == 1:
            Tx.warp.copy(x, A[:, 0:4])
            Tx.warp.copy(B[0:4, 0:8], x.permute(1, 0))
        """,
        np.pad(A[:, :4].T, [(0, 4), (0, 24)]),
    ),
    "tiles of a pool overlap or do not": (
        """
        pool = T.SMEMPool()
        halves = pool.alloc((8, 32), "float16")
        floats = pool.alloc((8, 32), "float32")
        pool.commit()
        Tx.cta.cast(halves, A)
        Tx.cta.cast(floats, halves)
        Tx.cta.add(floats.view("int32"), floats.view("int32"), 1 << 23)
        Tx.cta.add(B[1:8, :], floats[1:8, :], halves[1:8, :])
        """,
        3 * A * (ROW > 0),
    ),
}

RING = 'ring = Tx.alloc_copy_pipeline("cta", depth={depth}, separate_pc=True)\nring.init()\n'
PRODUCER = """
    for i in range(8):
        ring.producer_acquire()
        ring.copy(s[i % {slots}, :], A[i, :])
        ring.producer_commit()
"""
# Its loops are not the producer's, and three warps read each stage.
CONSUMER = """
    stage = 0
    for i, j in T.grid(2, 4):
        ring.consumer_wait()
        Tx.warp.copy(B[4 * i + j, 8 * warp : 8 * warp + 8], s[stage, 8 * warp : 8 * warp + 8])
        stage = (stage + 1) % {slots}
        ring.consumer_release()
"""
ROLES = {
    "producer first": f"if warp == 3:{PRODUCER}else:{CONSUMER}",
    "consumers first": f"if warp < 3:{CONSUMER}else:{PRODUCER}",
    "early return": f"if warp < 3:{CONSUMER}    return\nif T.cuda.elect_sync():{PRODUCER}",
    "a branch for each consumer": f"if warp == 0:{CONSUMER}elif warp < 3:{CONSUMER}else:{PRODUCER}",
    "one loop": """
stage = 0
for i in range(8):
    if warp < 3:
        ring.consumer_wait()
        Tx.warp.copy(B[i, 8 * warp : 8 * warp + 8], s[stage, 8 * warp : 8 * warp + 8])
        ring.consumer_release()
    if warp == 3 and n > 0:
        ring.producer_acquire()
        ring.copy(s[stage, :], A[i, :])
        ring.producer_commit()
    stage = (stage + 1) % {slots}
""",
}


@pytest.mark.parametrize("target", ["cpu", "interpreter", "sim"])
@pytest.mark.parametrize("case", BRANCHES)
def test_threads_that_differ(client, target, case):
    body, expected = BRANCHES[case]
    np.testing.assert_array_equal(run(client, target, body), expected)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("case", ROLES)
def test_producers_and_consumers_take_turns(client, target, case, depth):
    body = (RING + ROLES[case]).format(depth=depth, slots=depth or 8)
    np.testing.assert_array_equal(run(client, target, body), A * (np.arange(32) < 24))


@pytest.mark.parametrize("target", ["cpu", "interpreter", "sim"])
def test_three_roles_meet_at_a_barrier_between_rounds(client, target):
    body = """
    t = T.alloc_shared((32,), "float32")
    fetched = Tx.alloc_copy_pipeline("cta", depth=2, separate_pc=True)
    doubled = Tx.alloc_pipeline("cta", depth=1, separate_pc=True)
    fetched.init()
    doubled.init()
    for half in range(2):
        if warp == 0:
            for i in range(4):
                doubled.consumer_wait()
                Tx.warp.copy(B[4 * half + i, :], t)
                doubled.consumer_release()
        elif warp == 1:
            i = 0
            while True:
                fetched.consumer_wait()
                doubled.producer_acquire()
                Tx.warp.mul(t, s[i % 2, :], 2)
                doubled.producer_commit()
                fetched.consumer_release()
                i += 1
                if i == 4:
                    break
        elif warp == 2:
            for i in range(4):
                fetched.producer_acquire()
                fetched.copy(s[i % 2, :], A[4 * half + i, :])
                fetched.producer_commit()
        T.cuda.cta_sync()
    """
    np.testing.assert_array_equal(run(client, target, body), 2 * A)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "sim"])
def test_the_blocks_of_a_cluster_meet(client, target):
    entry = (
        "T.device_entry()\nT.cluster_id([1])\nrank = T.cta_id_in_cluster([2])\nT.thread_id([48])\n"
    )
    body = """
    s = T.alloc_shared((32,), "float32")
    Tx.cta.copy(B[rank, :], A[rank, :])
    T.cuda.cluster_sync()
    Tx.cta.copy(s, B[1 - rank, :])
    T.cuda.cluster_sync()
    Tx.cta.copy(B[2 + rank, :], s)
    Tx.cluster.add(B[4, :], B[4, :], 1)
    """
    expected = np.stack([A[0], A[1], A[1], A[0], 1 + 0 * A[0], *(0 * A[5:])])
    np.testing.assert_array_equal(run(client, target, body, entry), expected)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "sim"])
def test_part_of_a_warpgroup_counts_once(client, target):
    entry = "T.device_entry()\nT.cta_id([T.int32(A[0, 1])])\nwarp = T.warp_id([8])\n"
    body = """
    if warp > 0:
        count = 0
        for i in range(n + warp // 4):
            count += 1
        Tx.warp.fill(B[warp, :], count)
    """
    np.testing.assert_array_equal(
        run(client, target, body, entry), 0 * A + (3 + ROW // 4) * (ROW > 0)
    )


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_calls_need_no_launch(client, target):
    body = """
    for i in T.parallel(8):
        peak = T.alloc_buffer((1,), "float32")
        Tx.max(peak, A[i, :])
        Tx.cta.sub(B[i, :], A[i, :], peak)
    """
    np.testing.assert_array_equal(run(client, target, body, ""), A - A.max(1, keepdims=True))


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            'ring = Tx.alloc_pipeline("cta", depth=2)\nring.init()\nfor i in range(n):\n'
            "    ring.producer_acquire()  # here\n    ring.producer_commit()",
            "producer_acquire would wait for ever",
        ),
        (
            RING.format(depth=2) + "if warp == 0:\n    for i in range(n):\n"
            "        ring.producer_acquire()  # here\n        ring.producer_commit()\n"
            "else:\n    ring.consumer_wait()",
            "producer_acquire would wait for ever",
        ),
        (
            RING.format(depth=2) + "if warp == 0:\n    ring.producer_commit()\n"
            "else:\n    for i in range(n):\n        ring.consumer_wait()  # here",
            "consumer_wait would wait for ever",
        ),
        (
            "row = T.int32(A[0, 6])\nTx.cta.copy(B[0:3, :], A[row : row + 3, :])  # here",
            "index 8 is out of bounds for dimension 0 of 'A'",
        ),
    ],
)
def test_a_mistake_at_run_time_names_its_line(client, target, body, words):
    with pytest.raises(
        kiln.LaunchError, match=f"line {line_of(script(body), '# here')}: .*{words}"
    ):
        run(client, target, body)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("B[warp, lane] = s[warp, lane]  # here", "a store outside a tile call"),
        ("B[0, 0] = s[0, lane]  # here", "a store outside a tile call"),
        ("if s[0, lane] > 3:\n    B[0, 0] = 1  # here", "a store outside a tile call"),
        ("x = T.alloc_local((2,), 'int32')\nx[0] = lane  # here", "a store outside a tile call"),
        ("x = T.cuda.ballot_sync(T.uint32(1), lane < 3)  # here", "cuda.ballot_sync"),
        ("T.cuda.grid_sync()  # here", "cuda.grid_sync"),
        (
            "x = T.alloc_local((32,), 'float32', layout=TileLayout(S[32 : 1 @ laneid]))\n"
            "Tx.zero(x.local(1))  # here",
            "one thread's share",
        ),
        ("if warp < n:\n    T.cuda.cta_sync()  # here", "may not take the same branches"),
        (
            "if warp == 0:\n    T.cuda.cta_sync()  # here\nelse:\n    T.cuda.cta_sync()",
            "waits for threads in another branch",
        ),
        (
            "landed = T.alloc_shared((1,), 'uint64')\nif warp == 0:\n"
            "    T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)  # here\n"
            "elif warp == 1:\n    Tx.warp.copy_async(s, A, mbar=landed.ptr_to([0]))",
            "waits for threads in another branch",
        ),
    ],
)
def test_per_thread_code_is_sent_to_the_simulator(client, target, body, words):
    source = script("Tx.cta.copy(s, A)\n" + body)
    with pytest.raises(kiln.CompileError) as refusal:
        client.compile(source, target=target)
    [diagnostic] = refusal.value.diagnostics
    assert diagnostic.line == line_of(source, "# here")
    assert words in diagnostic.message and '"sim"' in diagnostic.message


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_product_of_swizzled_tiles_reaches_the_micro_kernel(client, dtype):
    source = f"""
from tvm.tirx.layout import ComposeLayout, S, TileLayout
@T.prim_func
def kernel(A: T.Buffer((8, 64, 256), "{dtype}"), C: T.Buffer((8, 64, 64), "float32")):
    T.func_attr({{"tirx.noalias": True}})
    T.device_entry()
    block = T.cta_id([8])
    T.thread_id([128])
    a = T.alloc_shared((64, 64), "{dtype}", layout=ComposeLayout(3, 3, 3, TileLayout(S[4096 : 1])))
    for k in range(4):
        Tx.cta.copy(a, A[block, :, 64 * k : 64 * k + 64])
        T.cuda.cta_sync()
        Tx.cta.gemm_async(C[block, :, :], a, a, accum=k > 0)
        T.cuda.cta_sync()
"""
    lowered = client.show(source, "lowered")
    assert lowered.count("T.parallel") == 1 and "^" not in lowered and "bitwise_xor" not in lowered
    # The buffers for packing are allocated once for each block.
    assert re.search(r"packed_b = T\.alloc", lowered).start() < lowered.index("for k")
    asm = client.show(source, "asm", target="cpu:x86-64-v3")
    assert len(re.findall(r"vfmadd\w+ps.*%[yz]mm", asm)) >= 32
