"""Unscheduled products of 16-bit floats, on the simulator's tensor cores, against NumPy."""

import re

import numpy as np
import pytest

from kernel_text import BFLOAT16, small
from stand_in_host import A100, machine

WGMMA, MMA = "wgmma.mma_async", "mma.sync.aligned"


def contraction(tensors, loops, element, left, right, result="{total}", symbols=""):
    """The last tensor gets `result`. Each of `loops` but those named k* is one of its axes."""
    parameters = ", ".join(f'{name}: T.Buffer({s}, "{t}")' for name, (s, t) in tensors.items())
    spatial = {name: extent for name, extent in loops.items() if name[0] != "k"}
    reduce = {name: extent for name, extent in loops.items() if name[0] == "k"}
    total = f"sums[{', '.join(spatial)}]"

    def grid(axes):
        return f"for {', '.join(axes)} in T.grid({', '.join(map(str, axes.values()))}):"

    return f"""
@T.prim_func
def f{symbols}({parameters}):
    T.func_attr({{"tirx.noalias": True}})
    sums = T.alloc_buffer(({", ".join(map(str, spatial.values()))}), "float32")
    {grid(spatial)}
        {total} = 0
        {grid(reduce)}
            {total} += T.float32({left}) * T.float32({right})
    {grid(spatial)}
        {element} = {result.format(total=total)}
"""


def matmul(m, n, k, dtype="float16", out="float16", flips=(False, False), symbols=""):
    a, b = (
        (f"({k}, {m})", "A[k, i]") if flips[0] else (f"({m}, {k})", "A[i, k]"),
        ((f"({n}, {k})", "B[j, k]") if flips[1] else (f"({k}, {n})", "B[k, j]")),
    )
    tensors = {"A": (a[0], dtype), "B": (b[0], dtype), "C": (f"({m}, {n})", out)}
    loops = {"i": m, "j": n, "k": k}
    return contraction(tensors, loops, "C[i, j]", a[1], b[1], symbols=symbols)


def check(client, script, instruction, inputs, wanted):
    assert instruction in client.show(script, stage="cuda", target="sim")
    got = np.full_like(wanted, np.nan)
    client.compile(script, target="sim")["f"](*inputs, got)
    np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))


def wide(array):
    return array.astype(np.float32)


@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("sizes", "dtype", "out", "instruction"),
    [((136, 72, 200), BFLOAT16, BFLOAT16, WGMMA), ((70, 50, 134), "float16", "float32", MMA)],
)
def test_products_off_the_tile_grid(client, flips, sizes, dtype, out, instruction):
    m, n, k = sizes
    a, b = small(m, k, dtype=dtype), small(k, n, dtype=dtype, seed=1)
    inputs = [x.T.copy() if flip else x for x, flip in zip((a, b), flips, strict=True)]
    script = matmul(*sizes, dtype, out, flips)
    check(client, script, instruction, inputs, (wide(a) @ wide(b)).astype(out))


@pytest.mark.parametrize(
    ("sizes", "instruction"),
    [((8, 256, 4096), WGMMA), ((5, 301, 2049), MMA), ((2200, 520, 8), WGMMA)],
)
def test_long_sums_are_split_and_blocks_stay_for_many_tiles(client, sizes, instruction):
    m, n, k = sizes
    a, b = small(m, k), small(k, n, seed=1)
    check(client, matmul(*sizes), instruction, [a, b], (wide(a) @ wide(b)).astype(np.float16))


def test_symbolic_sizes_choose_their_kernel_at_the_launch(client):
    script = matmul("m", "n", "d", symbols="[m, n, d]")
    assert WGMMA in client.show(script, stage="cuda", target="sim")
    for m, n, k in [(130, 264, 72), (1, 8, 8), (33, 21, 67), (9, 16, 0), (0, 8, 8)]:
        a, b = small(m, k), small(k, n, seed=1)
        check(client, script, MMA, [a, b], (wide(a) @ wide(b)).astype(np.float16))


def test_an_epilogue_is_fused(client):
    a, b, bias, old = small(100, 64), small(88, 64, seed=1), small(88), small(100, 88)
    tensors = {
        n: (x.shape, "float16") for n, x in zip("ABVRC", (a, b, bias, old, old), strict=True)
    }
    result = "T.max({total} + V[j], 0) + R[i, j]"
    script = contraction(
        tensors, {"i": 100, "j": 88, "k": 64}, "C[i, j]", "A[i, k]", "B[j, k]", result
    )
    assert client.show(script, stage="cuda", target="sim").count("__global__") == 1
    wanted = np.maximum(wide(a) @ wide(b).T + bias, 0) + old
    check(client, script, WGMMA, [a, b, bias, old], wanted.astype(np.float16))


def test_heads_that_share_their_keys(client):
    q, k = small(2, 40, 4, 32), small(2, 48, 2, 32, seed=1)
    wanted = np.einsum("bihd,bjhd->bhij", wide(q), wide(k).repeat(2, 2)).astype(np.float16)
    tensors = {n: (x.shape, "float16") for n, x in zip("QKS", (q, k, wanted), strict=True)}
    loops = {"b": 2, "h": 4, "i": 40, "j": 48, "k": 32}
    script = contraction(tensors, loops, "S[b, h, i, j]", "Q[b, i, h, k]", "K[b, j, h // 2, k]")
    check(client, script, WGMMA, [q, k], wanted)


def test_packed_weights_are_unpacked_into_the_ring(client):
    a, scales = small(24, 256), small(72, 8)
    nibbles = np.random.default_rng(0).integers(0, 16, (72, 256), np.uint32)
    words = (nibbles.reshape(72, 32, 8) << np.arange(0, 32, 4, np.uint32)).sum(-1, np.uint32)
    tensors = {"A": (a.shape, "float16"), "W": (words.shape, "uint32")}
    tensors |= {"G": (scales.shape, "float16"), "C": ((24, 72), "float32")}
    weight = "(T.float16(W[j, k // 8] >> T.uint32(k % 8 * 4) & T.uint32(15)) - 7) * G[j, k // 32]"
    script = contraction(tensors, {"i": 24, "j": 72, "k": 256}, "C[i, j]", "A[i, k]", weight)
    wanted = wide(a) @ ((wide(nibbles) - 7) * wide(scales).repeat(32, 1)).T
    check(client, script, MMA, [a, words, scales], wanted)


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_masks_and_bytes_that_are_widened_to_float32_still_fit_16_bits(client, dtype):
    a, b = small(72, 80, dtype=BFLOAT16), (small(80, 64, dtype="int8") * 42).astype(dtype)
    tensors = {"A": (a.shape, BFLOAT16), "B": (b.shape, dtype), "C": ((72, 64), "float32")}
    masked = "T.if_then_else(k <= i, T.float32(A[i, k]), T.float32(0))"
    script = contraction(tensors, {"i": 72, "j": 64, "k": 80}, "C[i, j]", masked, "B[k, j]")
    check(client, script, MMA, [a, b], np.tril(wide(a)) @ wide(b))


def test_a_convolution(client):
    image, weights = small(2, 10, 12, 13), small(20, 10, 3, 3, seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(wide(image), (3, 3), (2, 3))
    wanted = np.einsum("bcyxrs,ocrs->boyx", windows, wide(weights)).astype(np.float16)
    tensors = {
        n: (x.shape, "float16") for n, x in zip("XWY", (image, weights, wanted), strict=True)
    }
    loops = {"b": 2, "o": 20, "y": 10, "x": 11, "kc": 10, "kr": 3, "ks": 3}
    script = contraction(
        tensors, loops, "Y[b, o, y, x]", "X[b, kc, y + kr, x + ks]", "W[o, kc, kr, ks]"
    )
    check(client, script, MMA, [image, weights], wanted)


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_86", "cuda:sm_100a"])
def test_other_architectures_get_mma_and_cp_async(client, target):
    script = matmul(4096, 4096, 4096)
    source = client.show(script, stage="cuda", target=target)
    assert all(word in source for word in (MMA, "ldmatrix", "cp.async.cg"))
    assert WGMMA not in source


def test_the_blocks_of_a_card_with_few_multiprocessors_cover_every_tile(private_environment):
    a, b = small(400, 64), small(64, 328, seed=1)
    got = np.zeros((400, 328), np.float32)
    script = matmul(400, 328, 64, out="float32")
    with machine() as (daemon, host), daemon.connect() as client:
        host.teach(daemon, script, check="none")
        client.compile(script, target="cuda", check="none")["f"](a, b, got)
    np.testing.assert_array_equal(got, wide(a) @ wide(b))


def test_a_symbolic_number_of_rows_has_a_kernel_for_few_and_one_for_many(client):
    script = matmul("m", 4096, 4096, symbols="[m]")
    widths = re.findall(r"m64n(\d+)k16", client.show(script, stage="cuda", target="sim"))
    assert len(set(widths)) == 2 and "256" in widths


def test_a_product_that_is_widened_afterwards_is_fused_too(client):
    a, b = small(72, 64), small(64, 80, seed=1)
    script = re.sub(r"T\.float32\((.*?)\)", r"\1", matmul(72, 80, 64, out="float32"))
    check(client, script, WGMMA, [a, b], wide(a) @ wide(b))


@pytest.mark.parametrize("depth", [40, 328])
def test_copies_that_run_ahead_of_mma_stop_at_the_end_of_k(depth):
    a, b = small(136, depth), small(depth, 72, seed=1)
    script, got = matmul(136, 72, depth), np.zeros((136, 72), np.float16)
    with machine(gpus=[A100]) as (daemon, host), daemon.connect() as client:
        host.teach(daemon, script)
        client.compile(script, "cuda")["f"](a, b, got)
    np.testing.assert_array_equal(got, (wide(a) @ wide(b)).astype(np.float16))
