"""The simulator's reports on scripts with planted bugs, and its silence on their twins."""

import re
from textwrap import dedent, indent

import numpy as np
import pytest

import kiln

HEAD = """@T.prim_func
def f(A: T.Buffer((256,), "int32"), B: T.Buffer((256,), "int32"), H: T.Buffer((10,), "uint8")):
    T.device_entry()
    b = T.cta_id([2])
    t = T.thread_id([128])
    tile = T.alloc_shared((128,), "int32")
"""

# «bug¦twin» marks the mistake. A body starts on line 7.
PLANTED = {
    "guarded read": (
        """
        seen = 0
        if A[b] > 0:
            tile[t] = t
        T.cuda.cta_sync()
        if A[b] «>=¦>» 0:
            seen = tile[0]
        B[b * 128 + t] = seen
        """,
        "of block 0, at line 12, reads byte 0 of 'tile', which is uninitialised",
    ),
    "shared race": (
        """
        tile[t] = A[t]
        «pass¦T.cuda.cta_sync()»
        B[b * 128 + t] = tile[127 - t]
        """,
        "data race in shared memory, on byte 256 of 'tile': thread 63 of block 0 reads it at "
        "line 9, and thread 64 of block 0 writes it at line 7",
    ),
    "race in dynamic shared memory": (
        """
        wide = T.alloc_buffer((128,), "int32", scope="shared.dyn")
        wide[t] = A[t]
        «pass¦T.cuda.warp_sync()»
        B[b * 128 + t] = wide[t ^ 1]
        """,
        "byte 4 of 'wide': thread 1 of block 0 writes it at line 8, and thread 0 of block 0 reads "
        "it at line 10",
    ),
    "race in a pool": (
        """
        pool = T.SMEMPool()
        first = pool.alloc((128,), "int32")
        second = pool.alloc((128,), "int32")
        pool.commit()
        second[t] = A[t]
        «pass¦T.cuda.warp_sync()»
        B[b * 128 + t] = second[t ^ 1]
        """,
        "byte 516 of 'pool': thread 1 of block 0 writes it at line 11",
    ),
    "race on a constant": (
        """
        one = T.alloc_shared((1,), "int32")
        if t == 0:
            one[0] = 2
        «pass¦T.cuda.cta_sync()»
        B[b * 128 + t] = one[0]
        """,
        "'one': thread 1 of block 0 reads it at line 11, and thread 0 of block 0 writes it at "
        "line 9",
    ),
    "global race": (
        "B[«t¦b * 128 + t»] = A[b * 128 + t]",
        "data race in global memory, on byte 0 of 'B': thread 0 of block 0 writes it at line 7, "
        "and thread 0 of block 1 writes it at line 7",
    ),
    "counter cleared by one block": (
        """
        if t == 0 and «b == 0¦True»:
            B[«0¦b»] = 0
        T.cuda.cta_sync()
        T.cuda.atomic_add(B.ptr_to([«0¦b»]), A[t])
        """,
        "'B': thread 0 of block 0 writes it at line 8, and thread 96 of block 1 writes it at "
        "line 10",
    ),
    "total read too soon": (
        """
        T.cuda.atomic_add(B.ptr_to([«0¦b»]), A[t])
        T.cuda.cta_sync()
        if b == 1 and t == 0:
            B[2] = B[«0¦b»]
        """,
        "'B': thread 1 of block 0 writes it at line 7, and thread 0 of block 1 reads it at line 10",
    ),
    "race beside atomics on bytes": (
        """
        if t < 5:
            T.evaluate(T.atomic_add(T.address_of(H[5 + t]), T.uint8(1)))
        if b == 1 and t == 99:
            H[«5¦4»] = T.uint8(7)
        """,
        "byte 5 of 'H': thread 0 of block 1 writes it at line 8, and thread 99 of block 1 writes "
        "it at line 10",
    ),
    "index out of bounds": (
        "B[b * 128 + t] = A[b * 128 + t + «1¦0»]",
        "line 7: index 256 is out of bounds for dimension 0 of 'A', whose extent is 256 "
        "(thread 127 of block 1)",
    ),
    "address out of bounds": (
        """
        pair = T.alloc_local((2,), "int32")
        T.ptx.ld.global_.v2.s32(pair[0], pair[1], T.ptx.addr(A.ptr_to([2 * t]), «8¦0»))
        B[b * 128 + t] = pair[0] + pair[1]
        """,
        "thread 127 of block 0, at line 8, reads 8 bytes at byte 1024 of 'A'",
    ),
    "misaligned": (
        """
        pair = T.alloc_local((2,), "int32")
        T.ptx.ld.global_.v2.s32(pair[0], pair[1], A.ptr_to([«t¦2 * t»]))
        B[b * 128 + t] = pair[0] + pair[1]
        """,
        "misaligned access: thread 1 of block 0, at line 8, reads 8 bytes at byte 4 of 'A'",
    ),
    "unwritten": (
        """
        if t < «100¦128»:
            tile[t] = A[t]
        T.cuda.cta_sync()
        B[b * 128 + t] = tile[t]
        """,
        "read of unwritten shared memory: thread 100 of block 0, at line 10, reads byte 400 of "
        "'tile'",
    ),
    "shuffle from the absent": (
        """
        if t < «100¦96»:
            B[b * 128 + t] = T.cuda.warp_sum(A[t])
        """,
        "undefined shuffle: thread 96 of block 0, at line 8, reads lane 4, which takes no part "
        "in it, and thread 96 of block 0, at line 8, stores what comes of that in 'B'",
    ),
    "barrier in a branch": (
        """
        if t < 100:
            tile[t] = A[t]
            T.cuda.cta_sync()
            B[b * 128 + t] = tile[t ^ 1]
        else:
            «pass¦return»
        """,
        "divergent barrier: thread 0 of block 0 waits at line 9, but thread 100 of block 0 went "
        "round that barrier",
    ),
    "barrier in a tree": (
        """
        tile[t] = A[t]
        T.cuda.cta_sync()
        for s in range(7):
            if t < 64 >> s:
                tile[t] += tile[t + (64 >> s)]
            «    ¦»T.cuda.cta_sync()
        if t == 0:
            B[b] = tile[0]
        """,
        "divergent barrier: thread 0 of block 0 waits at line 12, but thread 64 of block 0",
    ),
    "barrier in an uneven loop": (
        """
        for i in range(t, «200¦256», 128):
            B[b * 128 + t] += A[i]
            T.cuda.cta_sync()
        """,
        "waits at line 9, but thread 72 of block 0 went round that barrier",
    ),
    "deadlock": (
        """
        if t == 0:
            while T.cuda.atomic_cas(B.ptr_to([b]), «5¦-1», 1) != «5¦-1»:
                pass
        T.cuda.cta_sync()
        """,
        "deadlock: thread 0 of block 0 is spinning at line 8 on byte 0 of 'B', which nothing will "
        "change; thread 1 of block 0 and 126 more are waiting at line 10",
    ),
}


def run(client, body, choice):
    source = HEAD + indent(re.sub("«(.*?)¦(.*?)»", choice, dedent(body).strip()), "    ")
    tensors = np.arange(256, dtype=np.int32), np.full(256, -1, np.int32), np.zeros(10, np.uint8)
    client.compile(source, target="sim")["f"](*tensors)


@pytest.mark.parametrize(("body", "message"), PLANTED.values(), ids=PLANTED)
def test_a_bug_is_reported_and_its_twin_is_not(client, body, message):
    with pytest.raises(kiln.LaunchError, match=re.escape(message)) as raised:
        run(client, body, r"\1")
    assert raised.value.kind == "fault"
    run(client, body, r"\2")


def test_a_fault_gives_every_coordinate_of_its_thread(client):
    source = """
@T.prim_func
def f(A: T.Buffer((8,), "int32")):
    T.device_entry()
    bx, by, bz = T.cta_id([2, 3, 4])
    x, y = T.thread_id([5, 6])
    assert bx != 1 or by != 0 or bz != 2 or x != 3 or y != 4, "here"
"""
    with pytest.raises(kiln.LaunchError, match=r"here \(thread \(3, 4\) of block \(1, 0, 2\)\)"):
        client.compile(source, target="sim")["f"](np.zeros(8, np.int32))


def test_a_stage_of_another_target_suggests_one(client):
    with pytest.raises(kiln.Error, match=r"target 'cpu.*' has no stage 'cuda'.*'cuda:sm_90a'"):
        client.show(HEAD, stage="cuda")
