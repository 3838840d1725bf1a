"""copy_async by TMA, by cp.async and by plain threads."""

import numpy as np
import pytest

import kiln
from kernel_text import launch, panels, ptx


def counting(*shape, dtype="int16"):
    return np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)


def fetch(shape, region, dtype, layout, dispatch, by_mbarrier, hints=""):
    start = f"""
        t = T.thread_id([64])
        tile = T.alloc_shared({shape}, "{dtype}", layout={layout})"""
    copy = f"Tx.cta.copy_async(tile, A[{region}], dispatch={dispatch!r}{hints}"
    if not by_mbarrier:
        return f"""{start}
        {copy})
        T.ptx.cp.async_.wait_all()
        T.cuda.cta_sync()
        Tx.cta.copy(B, tile)"""
    count = np.prod(shape) * np.dtype(dtype).itemsize
    return f"""{start}
        landed = T.alloc_shared((1,), "uint64")
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), T.uint32(1))
            T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cta_sync()
        {copy}, mbar=landed.ptr_to([0]))
        if t == 0:
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.ptr_to([0]), T.uint32({count}))
        T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)
        Tx.cta.copy(B, tile)"""


WAYS = [("tma", True), ("cp.async", False), ("cp.async", True), ("general", True)]


@pytest.mark.parametrize(("dispatch", "by_mbarrier"), WAYS)
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((16, 128), "int16", panels(16, 128, 64)),
        ((8, 16), "float32", panels(8, 16, 16, size=4)),
        ((8, 64), "uint8", panels(8, 64, 32, size=1)),
        ((288, 8), "int16", None),
        ((3, 24), "float64", "TileLayout(S[(3, 24) : (32, 1)])"),
    ],
)
def test_a_tile_lands_in_its_layout(client, dispatch, by_mbarrier, shape, dtype, layout):
    rows, columns = shape
    a, b = counting(2, rows + 3, columns + 32, dtype=dtype), np.zeros(shape, dtype)
    region = f"1, 3:{3 + rows}, 16:{16 + columns}"
    launch(client, fetch(shape, region, dtype, layout, dispatch, by_mbarrier), A=a, B=b)
    np.testing.assert_array_equal(b, a[1, 3:, 16 : 16 + columns])


@pytest.mark.parametrize(("dispatch", "by_mbarrier"), WAYS[:2])
def test_elements_past_an_edge_are_zeros(client, dispatch, by_mbarrier):
    a, b = counting(5, 40), np.ones((8, 64), np.int16)
    body = fetch((8, 64), "-1:7, -8:56", "int16", None, dispatch, by_mbarrier, ', oob="zero"')
    launch(client, body, A=a, B=b)
    np.testing.assert_array_equal(b, np.pad(a, ((1, 2), (8, 16))))


SYMBOLIC = """
@T.prim_func
def f(A: T.Buffer(("m", "n"), "int16"), B: T.Buffer((8, 32), "int16")):
    {promise}
    T.device_entry()
    T.thread_id([32])
    tile = T.alloc_shared((8, 32), "int16")
    pipe = Tx.alloc_copy_pipeline("cta", depth=1)
    pipe.init()
    pipe.producer_acquire()
    pipe.copy(tile, A[0:8, 0:32], oob="zero")
    pipe.producer_commit()
    pipe.consumer_wait()
    Tx.cta.copy(B, tile)
"""


@pytest.mark.parametrize(
    ("promise", "instruction", "shapes"),
    [
        ("", "cp.async.cg", [(3, 24), (9, 13), (0, 8)]),
        ("assert A.shape[1] % 8 == 0", "cp.async.bulk.tensor", [(3, 24), (0, 8), (4, 0)]),
    ],
)
def test_rows_of_symbolic_length(client, promise, instruction, shapes):
    script = SYMBOLIC.format(promise=promise)
    assert instruction in client.show(script, stage="ptx", target="sim")
    for rows, columns in shapes:
        a, b = counting(rows, columns), np.ones((8, 32), np.int16)
        client.compile(script, target="sim")["f"](a, b)
        np.testing.assert_array_equal(b, np.pad(a, ((0, 8), (0, 32)))[:8, :32])


def test_a_store_by_tma_skips_what_is_outside(client):
    a, b = counting(16, 64), np.zeros((20, 48), np.int16)
    body = f"""
        t = T.thread_id([64])
        tile = T.alloc_shared((16, 64), "int16", layout={panels(16, 64, 64)})
        Tx.cta.copy(tile, A)
        T.cuda.cta_sync()
        if t == 0:
            Tx.copy_async(B[8:24, 8:72], tile, dispatch="tma", oob="zero")
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)
    """
    launch(client, body, A=a, B=b)
    np.testing.assert_array_equal(b, np.pad(a, ((8, 0), (8, 0)))[:20, :48])


def test_a_store_by_tma_is_refused_if_it_may_start_before_its_tensor(client):
    body = """
        tile = T.alloc_shared((8, 8), "int16")
        Tx.copy_async(B[START : START + 8, :], tile, dispatch="tma", oob="zero")
    """
    tensors = {"B": counting(8, 8), "At": np.zeros(1, np.int32)}
    with pytest.raises(kiln.CompileError, match="negative index"):
        ptx(client, body.replace("START", "At[0]"), **tensors)
    assert "bulk.tensor" in ptx(client, body.replace("START", "T.max(At[0], 0)"), **tensors)


def test_a_box_that_is_beyond_32_bits_misses_its_tensor(client):
    region = "At[0] : At[0] + 8, At[1] * 8 : At[1] * 8 + 8"
    body = fetch((8, 8), region, "int16", None, "tma", True, ', oob="zero"')
    for at in ([1 << 32, 0], [-1 << 32, 0], [0, 1 << 29], [0, -1 << 29], [0, 0]):
        a, b = counting(8, 8), np.ones((8, 8), np.int16)
        launch(client, body, A=a, B=b, At=np.array(at))
        np.testing.assert_array_equal(b, a * (at == [0, 0]))


def test_a_region_that_data_places_is_checked(client):
    body = fetch((8, 8), "At[0] : At[0] + 8, :", "int16", None, "cp.async", False)
    with pytest.raises(kiln.LaunchError, match="index 16"):
        launch(client, body, A=counting(16, 8), B=counting(8, 8), At=np.array([9], np.int32))


@pytest.mark.parametrize(
    ("region", "dispatch", "by_mbarrier", "target", "reason"),
    [
        ("0:8, 0:8", "tma", False, "cuda:sm_90a", "needs an mbarrier"),
        ("0:8, 4:12", "tma", True, "cuda:sm_90a", "multiple of 16 bytes"),
        ("0:8, 1:9", "cp.async", False, "cuda:sm_80", "no aligned runs"),
        ("0:8, 0:8", "tma", False, "cuda:sm_80", "sm_80 has no TMA"),
    ],
)
def test_a_forced_copy_says_why_it_cannot_serve(
    client, region, dispatch, by_mbarrier, target, reason
):
    body = fetch((8, 8), region, "int16", None, dispatch, by_mbarrier)
    with pytest.raises(kiln.CompileError, match=reason):
        ptx(client, body, target, A=counting(8, 16), B=counting(8, 8))
