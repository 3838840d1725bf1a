"""The variants that use tensor cores, and the copies of their fragments, against NumPy."""

import numpy as np
import pytest

import kiln
from arrays import product
from checkout import ROOT
from kernel_text import BFLOAT16, fragment, launch, panels, ptx, right_fragment, small


@pytest.mark.parametrize("dispatch", ["wgmma", "mma"])
@pytest.mark.parametrize("width", [8, 16, 32, 64])
@pytest.mark.parametrize("flipped", [False, True])
def test_factors_in_every_layout_of_shared_memory(client, dispatch, width, flipped):
    m, n, k = 128, 128, 64
    dtype = BFLOAT16 if width == 32 else "float16"
    a, b = small(m, k, dtype=dtype), small(n, k, dtype=dtype, seed=1)
    c = small(m, n, dtype="float32")
    wanted = c + product(a, b.T)
    if flipped:
        a, b = a.T.copy(), b.T.copy()
    body = f"""
        T.thread_id([256])
        a = T.alloc_shared({a.shape}, "{dtype}", layout={panels(*a.shape, width)})
        b = T.alloc_shared({b.shape}, "{dtype}", layout={panels(*b.shape, width)})
        c = T.alloc_local({c.shape}, "float32", layout={fragment(m, n, 8)})
        Tx.cta.copy(a, A)
        Tx.cta.copy(b, B)
        Tx.cta.copy(c, C)
        T.cuda.cta_sync()
        Tx.cta.gemm_async(c, a, b, transA={flipped}, transB={flipped}, accum=True,
                          dispatch="{dispatch}")
        T.cuda.cta_sync()
        Tx.cta.copy(C, c)
    """
    launch(client, body, A=a, B=b, C=c)
    np.testing.assert_array_equal(c, wanted)


@pytest.mark.parametrize(
    ("dispatch", "threads", "m", "n", "k"),
    [
        ("mma", 32, 16, 8, 16),
        ("mma", 96, 32, 24, 128),
        ("mma", 256, 16, 16, 32),
        ("wgmma", 128, 64, 24, 64),
        ("wgmma", 256, 64, 64, 128),
        ("wgmma", 384, 128, 16, 64),
    ],
)
def test_a_result_in_memory_is_shared_out_among_the_warps(client, dispatch, threads, m, n, k):
    a, b, c = small(m, k), small(n, k, seed=1), small(m, n)
    d = np.zeros((m, n), np.float32)
    body = f"""
        T.thread_id([{threads}])
        b = T.alloc_shared({b.shape}, "float16", layout={panels(n, k, min(k, 64))})
        Tx.cta.copy(b, B)
        T.cuda.cta_sync()
        Tx.cta.gemm(D, A, b, C, transpose_B=True, alpha=0.5, beta=-2.0, dispatch="{dispatch}")
    """
    launch(client, body, A=a, B=b, C=c, D=d)
    np.testing.assert_array_equal(d, 0.5 * product(a, b.T) - 2 * c)


@pytest.mark.parametrize("dispatch", ["wgmma", "mma"])
def test_one_products_result_is_the_next_ones_factor(client, dispatch):
    q, k, v = small(64, 64), small(64, 64, seed=1), small(64, 64, seed=2)
    out = np.zeros((64, 64), np.float32)
    body = f"""
        T.thread_id([128])
        k = T.alloc_shared((64, 64), "float16", layout={panels(64, 64, 64)})
        v = T.alloc_shared((64, 64), "float16", layout={panels(64, 64, 64)})
        q = T.alloc_local((64, 64), "float16", layout={fragment(64, 64, 4)})
        s = T.alloc_local((64, 64), "float16", layout={fragment(64, 64, 4)})
        o = T.alloc_local((64, 64), "float32", layout={fragment(64, 64, 4)})
        Tx.cta.copy(k, K)
        Tx.cta.copy(v, V)
        Tx.cta.copy(q, Q)
        T.cuda.cta_sync()
        Tx.cta.gemm(s, q, k, s, transpose_B=True, dispatch="{dispatch}")
        for part in range(2):
            at: T.let = 32 * part
            Tx.cta.gemm_async(o, s[:, at : at + 32], v[at : at + 32, :], transB=True,
                              accum=part > 0, dispatch="{dispatch}")
        T.cuda.cta_sync()
        Tx.cta.copy(O, o)
    """
    launch(client, body, Q=q, K=k, V=v, O=out)
    np.testing.assert_array_equal(out, product(product(q, k.T), v))


def test_a_result_may_replace_its_factor(client):
    a, b = small(32, 32), small(32, 32, seed=1)
    wanted = product(a, b)
    body = """
        T.thread_id([128])
        a = T.alloc_shared((32, 32), "float16")
        Tx.cta.copy(a, A)
        T.cuda.cta_sync()
        Tx.cta.gemm(a, a, B, a, dispatch="mma")
        Tx.cta.copy(A, a)
    """
    launch(client, body, A=a, B=b)
    np.testing.assert_array_equal(a, wanted)


@pytest.mark.parametrize("held", [fragment(32, 24), right_fragment(32, 24)])
@pytest.mark.parametrize("strides", [(40, 1), (1, 32)])
def test_ldmatrix_and_stmatrix_keep_each_elements_place(client, held, strides):
    stored = f"TileLayout(S[(32, 24) : {strides}])"
    a = np.arange(2 * 32 * 24, dtype=np.int16).reshape(2, 32, 24)
    loaded, back = np.zeros_like(a), np.zeros_like(a)
    body = f"""
        block = T.cta_id([2])
        T.thread_id([32])
        first = T.alloc_shared((32, 24), "int16", layout={stored})
        second = T.alloc_shared((32, 24), "int16", layout={stored})
        held = T.alloc_local((32, 24), "int16", layout={held})
        Tx.warp.copy(first, A[block, :, :])
        T.cuda.warp_sync()
        Tx.warp.copy(held, first, dispatch="ldmatrix")
        Tx.warp.copy(Loaded[block, :, :], held)
        Tx.warp.copy(second, held, dispatch="stmatrix")
        T.cuda.warp_sync()
        Tx.warp.copy(Back[block, :, :], second)
    """
    launch(client, body, A=a, Loaded=loaded, Back=back)
    np.testing.assert_array_equal([loaded, back], [a, a])


def square_product(size=64, dtype="float16", layout=None, hints=""):
    return (
        f"""
        T.thread_id([128])
        a = T.alloc_shared(({size}, {size}), "{dtype}", layout={layout})
        Tx.cta.fill(a, 1)
        Tx.cta.gemm(D, a, a, D{hints})
    """,
        {"D": np.zeros((size, size), np.float32)},
    )


@pytest.mark.parametrize(
    ("options", "target", "instruction"),
    [
        ({"layout": panels(64, 64, 64)}, "cuda:sm_90a", "wgmma.mma_async"),
        ({"layout": panels(64, 64, 64)}, "cuda:sm_80", "mma.sync"),
        ({"layout": panels(64, 64, 64)}, "cuda:sm_100a", "mma.sync"),
        ({}, "cuda:sm_90a", "mma.sync"),
    ],
)
def test_the_fastest_variant_that_applies_is_chosen(client, options, target, instruction):
    body, tensors = square_product(**options)
    assert instruction in ptx(client, body, target, **tensors)


@pytest.mark.parametrize("example", ["tile_gemm.py", "tile_attention.py"])
def test_sums_stay_in_registers_up_to_a_guarded_store(client, example):
    script = (ROOT / "examples" / example).read_text()
    text = client.show(script, stage="ptx", target="cuda:sm_90a")
    assert "wgmma.mma_async" in text and "st.local" not in text


def test_stores_are_fenced_before_wgmma_reads_them(client):
    body, tensors = square_product(layout=panels(64, 64, 64))
    text = ptx(client, body, **tensors)
    assert text.index("st.shared") < text.index("fence.proxy.async") < text.index("bar.sync")


@pytest.mark.parametrize(
    ("dispatch", "options", "reason"),
    [
        ("wgmma", {}, "none of its layouts"),
        ("wgmma", {"size": 32}, "multiples of 64, 8 and 16"),
        ("mma", {"size": 24}, "multiples of 16, 8 and 16"),
        ("mma", {"dtype": "float32"}, "two factors of float16"),
    ],
)
def test_a_forced_variant_says_why_it_cannot_serve(client, dispatch, options, reason):
    body, tensors = square_product(**options, hints=f', dispatch="{dispatch}"')
    with pytest.raises(kiln.CompileError, match=reason):
        launch(client, body, **tensors)
