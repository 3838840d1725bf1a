"""Tiles in registers, plain or spread over threads, on the simulator."""

import re

import numpy as np
import pytest

from tile_runs import FRAGMENT, ROWS, Ran, numbers, refusal, spread, zeros


def test_each_thread_has_all_of_a_plain_local(client):
    a, b, c = numbers(4, 32), zeros(64, 5, 32), zeros(4, 32)
    body = f"""
        t = T.thread_id([64])
        own = T.alloc_local((5, 32), "float32")
        held = {spread((4, 32), "S[(4, 32) : (1, 1 @ laneid)]")}
        Tx.cta.copy(held, A)
        Tx.cta.add(own[0:4, :], held, A)
        Tx.cta.copy(C, own[0:4, :])
        Tx.copy(own[1:5, :], own[0:4, :])
        Tx.warp.sum(own[0, 0:4], A)
        Tx.cta.max(own[0, 4:5], A, axes=(0, 1))
        Tx.warp.min(own[0, 5:6], held, axes=(0, 1))
        Tx.copy(B[t, :, :], own)
    """
    Ran(client, body, A=a, B=b, C=c)
    assert (c == 2 * a).all()
    assert (b[:, 1:] == 2 * a).all()
    assert (b[:, 0, :6] == [*a.sum(1), a.max(), a.min()]).all()


def test_attention_keeps_its_fragments_in_registers(client):
    scores, out, sums = numbers(64, 32), zeros(64, 32, dtype="float16"), zeros(64)
    body = f"""
        T.thread_id([128])
        s = {spread((64, 32), FRAGMENT(32))}
        p = {spread((64, 32), FRAGMENT(32), "float16")}
        peak = {spread((64, 1), ROWS)}
        Tx.cta.copy(s, Scores)
        Tx.cta.select(s, s, -100.0, lambda i, j: j <= i)
        Tx.cta.max(peak, s)
        Tx.cta.sub(s, s, peak)
        Tx.cta.unary_reduce(s, peak, s, "exp2", "sum")
        for k in range(2):
            Tx.cta.cast(p[:, k * 16 : k * 16 + 16], s[:, k * 16 : k * 16 + 16])
        Tx.cta.copy(Out, p)
        Tx.cta.copy(Sums, peak)
    """
    ran = Ran(client, body, Scores=scores, Out=out, Sums=sums)
    masked = np.where(np.tri(64, 32), scores, -100)
    wanted = np.exp2(masked - masked.max(1, keepdims=True))
    np.testing.assert_allclose(out, wanted, atol=1e-3)
    np.testing.assert_allclose(sums, wanted.sum(1), rtol=1e-5)
    assert ran.stays_in_registers()
    assert "ld.global.v2" in ran.show("ptx").replace(".nc", "")


@pytest.mark.parametrize(
    "layout",
    [
        "S[(6, 8) : (1, 1 @ laneid)]",
        "S[(6, 4, 2) : (5 @ tx, 1 @ tx, 3)] + 7 @ tx + 2",
        "S[(2, 3, 8) : (1 @ warpid, 8, 1)] + R[3 : 2 @ laneid]",
        "S[(6, 8) : (8 @ tid_in_wg, 1 @ tid_in_wg)] + R[2 : 1]",
        "S[(4, 12) : (1, 3 @ tx)]",
        "S[(16, 4) : (1 @ tx, 1)]",
    ],
)
def test_every_holder_gets_an_element_and_one_stores_it(client, layout):
    a, b, start = numbers(6, 8), numbers(6, 8, seed=1), np.array([2], "int32")
    rows, columns = zeros(6), zeros(5)
    wanted = a.copy()
    wanted[1:4, 2:7] += a[2:5, 0:5]
    wanted[2:4] *= 2
    old = b.copy()
    body = f"""
        T.thread_id([64])
        x = {spread((6, 8), layout)}
        Tx.cta.copy(x, A)
        Tx.cta.add(x[1:4, 2:7], x[1:4, 2:7], x[2:5, 0:5])
        Tx.cta.mul(x[Start[0] : Start[0] + 2, :], x[Start[0] : Start[0] + 2, :], 2.0)
        Tx.cta.add(B, B, x)
        Tx.cta.sum(Rows, x)
        Tx.cta.min(Columns, x[1:6, 3:8], axes=0)
    """
    Ran(client, body, A=a, B=b, Start=start, Rows=rows, Columns=columns)
    assert (b == old + wanted).all()
    assert (rows == wanted.sum(1)).all()
    assert (columns == wanted[1:, 3:].min(0)).all()


def test_views_and_a_warps_own_rows_stay_in_registers(client):
    a, b = numbers(64, 16), zeros(64, 16)
    body = f"""
        warp = T.warp_id([4])
        T.lane_id([32])
        x = {spread((64, 16), FRAGMENT(16))}
        Tx.warp.copy(x[warp * 16 : warp * 16 + 16, :], A[warp * 16 : warp * 16 + 16, :])
        halves = x.view(64, 2, 8)
        Tx.cta.add(halves[:, 0, :], halves[:, 0, :], halves[:, 1, :])
        Tx.mul(x.local(8), x.local(8), 2.0)
        Tx.cta.copy(B, x)
    """
    ran = Ran(client, body, A=a, B=b)
    a[:, :8] += a[:, 8:]
    assert (b == 2 * a).all()
    assert ran.stays_in_registers()


def test_exchanges_share_their_scratch_memory(client):
    a, b = numbers(2, 32, 32), zeros(2, 32, 32)
    turn = """
            Tx.warp.add(columns, rows, 1.0)
            Tx.warp.copy(rows, columns)"""
    body = f"""
        warp = T.warp_id([2])
        T.lane_id([32])
        rows = {spread((32, 32), "S[(32, 32) : (1 @ laneid, 1)]")}
        columns = {spread((32, 32), "S[(32, 32) : (1, 1 @ laneid)]")}
        Tx.warp.copy(rows, A[warp, :, :])
        for step in range(2 + warp):{turn * 2}
        Tx.warp.copy(B[warp, :, :], rows)
    """
    ran = Ran(client, body, A=a, B=b)
    assert (b == a + np.reshape([4, 6], (2, 1, 1))).all()
    assert re.findall(r"__shared__ .*\[(\d+)\]", ran.show("cuda")) == [str(2 * 32 * 36 * 4)]


def test_an_exchange_goes_in_pieces_where_shared_memory_is_short(client):
    a, c, peaks, sums = numbers(32, 32), zeros(32, 32), zeros(32), zeros(2, 512)
    rows = numbers(2, 512, 8)
    body = f"""
        warp = T.warp_id([2])
        hog = T.alloc_shared((57800,), "float32")
        a = {spread((32, 32), "S[(32, 32) : (1 @ laneid, 1)]")}
        c = {spread((32, 32), "S[(64, 16) : (1 @ tx, 1)]")}
        sums = {spread((512,), "S[(16, 32) : (1, 1 @ laneid)]")}
        peaks = T.alloc_local((32,), "float32")
        Tx.cta.copy(a, A)
        Tx.cta.gemm(c, a, a, c)
        Tx.cta.add(C, c, a.permute(1, 0))
        Tx.cta.max(peaks, c, axes=0)
        Tx.cta.cast(hog[57768:], peaks)
        Tx.cta.copy(Peaks, hog[57768:])
        Tx.warp.sum(sums, Rows[warp])
        Tx.warp.copy(Sums[warp], sums)
    """
    Ran(client, body, A=a, C=c, Peaks=peaks, Rows=rows, Sums=sums)
    assert (c == a @ a + a.T).all()
    assert (peaks == (a @ a).max(0)).all()
    assert (sums == rows.sum(2)).all()


@pytest.mark.parametrize(
    "layout",
    [
        "S[(3, 2, 4) : (3 @ laneid, 4 @ laneid, 1)]",
        "S[(3, 2, 4) : (3 @ tx, 2, 4)] + R[3 : 4 @ tx] + 30 @ tx",
    ],
)
def test_the_steps_of_a_layout_may_interleave(client, layout):
    a, sums, peaks = numbers(3, 2, 4), zeros(3, 4), zeros(2, 4)
    body = f"""
        T.thread_id([64])
        x = {spread((3, 2, 4), layout)}
        Tx.cta.copy(x, A)
        Tx.cta.sum(Sums, x, axes=1)
        Tx.cta.max(Peaks, x, axes=0)
    """
    Ran(client, body, A=a, Sums=sums, Peaks=peaks)
    assert (sums == a.sum(1)).all()
    assert (peaks == a.max(0)).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("Tx.warp.copy(A[0:32, :], x[0:32, :])", "src is spread over other threads"),
        ("Tx.copy(x[5, :], A[5, :])", "use .local()"),
        ("Tx.cta.copy(A, far)", "gives element [32, 0] to none"),
        ("Tx.cta.copy(tangled, A)", "puts two elements in one register"),
        ("Tx.cta.zero(A[T.thread_id() // 32, :])", "name different regions to write"),
    ],
)
def test_an_element_out_of_reach_is_refused(client, call, words):
    body = f"""
        T.thread_id([64])
        x = {spread((64, 2), "S[(64, 2) : (1 @ tx, 1)]")}
        far = {spread((64, 2), "S[(64, 2) : (2 @ tx, 1)]")}
        tangled = {spread((64, 2), "S[(16, 4, 2) : (2 @ tx, 3 @ tx, 1)]")}
        {call}
    """
    line, message = refusal(client, body, A=zeros(64, 2))
    assert (line, words in message) == (10, True), message
