"""Tile calls on the simulator, which reports any race: who computes what, and by which variant."""

import re

import numpy as np
import pytest

from tile_runs import FRAGMENT, SWIZZLED, Ran, numbers, refusal, script, spread, zeros

# ---- Destinations in memory.


@pytest.mark.parametrize(
    ("scope", "block", "size"),
    [
        ("thread", [3], 1),
        ("warp", [16, 2, 3], 32),
        ("warp", [12], 12),
        ("wg", [64, 4], 128),
        ("cta", [5, 3, 3], 45),
    ],
)
@pytest.mark.parametrize("hint", ["", ', dispatch="general"'])
def test_each_team_writes_its_destination_once(client, scope, block, size, hint):
    teams = int(np.prod(block)) // size
    a, sums = numbers(teams, 7, 40), numbers(teams, 7)
    wanted = 2 * a + 1, sums + (2 * a + 1).sum(-1)
    body = f"""
        ids = T.thread_id({block})
        team = T.thread_id() // {size}
        near = T.alloc_shared(({teams}, 7, 40), "float32")
        Tx.{scope}.fma(near[team, :, :], A[team, :, :], 2.0, 1.0{hint})
        Tx.{scope}.sum(Sums[team, :], near[team, :, :], accum=True{hint})
        T.cuda.cta_sync()
        Tx.{scope}.copy(A[team, :, :], near[team, :, :]{hint})
    """.replace("ids", "x, y, z"[: 3 * len(block) - 2])
    Ran(client, body, A=a, Sums=sums)
    assert (a == wanted[0]).all()
    assert (sums == wanted[1]).all()


def test_a_cluster_writes_global_memory_once_and_each_block_its_own(client):
    a, seen, sums = numbers(32, 12), zeros(2, 32, 12), numbers(32)
    before, old_sums = a.copy(), sums.copy()
    body = f"""
        T.cluster_id([1])
        block = T.cta_id_in_cluster([2])
        T.thread_id([32])
        near = T.alloc_shared((32, 12), "float32")
        held = {spread((32, 12), "S[(32, 12) : (1 @ tx, 1)]")}
        Tx.cluster.add(near, A, 1.0)
        Tx.cluster.copy(held, near)
        Tx.cta.copy(Seen[block, :, :], near)
        Tx.cluster.add(A, A, held)
        Tx.cluster.sum(Sums, near, accum=True)
        T.cuda.cluster_sync()
        Tx.cluster.copy(A[1:32, :], A[0:31, :])
    """
    Ran(client, body, A=a, Seen=seen, Sums=sums)
    assert (seen == before + 1).all()
    assert (sums == old_sums + (before + 1).sum(1)).all()
    assert (a == (2 * before + 1)[[0, *range(31)]]).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "float64"])
def test_any_type_goes_through_any_layout(client, dtype):
    a, b = numbers(16, 64, dtype=dtype), zeros(16, 64, dtype=dtype)
    peaks = zeros(16, dtype=dtype)
    body = f"""
        T.thread_id([64])
        first = T.alloc_shared((16, 64), "{dtype}", layout={SWIZZLED})
        second = T.alloc_shared((16, 64), "{dtype}", layout=TileLayout(S[(16, 64) : (1, 17)] + 3))
        held = {spread((16, 64), "S[(16, 4, 16) : (1 @ tx, 16 @ tx, 1)]", dtype)}
        Tx.cta.permute_layout(first, A)
        Tx.cta.permute_layout(second, first)
        Tx.cta.copy(held, second)
        Tx.cta.copy(B, held)
        Tx.cta.max(Peaks, held)
    """
    Ran(client, body, A=a, B=b, Peaks=peaks)
    assert (b == a).all()
    assert (peaks == a.max(1)).all()


def test_extents_may_come_at_run_time(client):
    source = """
from tvm.script.tirx import tile as Tx
@T.prim_func
def f(a: T.handle, b: T.handle, s: T.handle):
    m, n = T.int32(), T.int32()
    A, B = T.match_buffer(a, (m, n), "float32"), T.match_buffer(b, (m, n), "float32")
    Sums = T.match_buffer(s, (m,), "float32")
    T.device_entry()
    T.thread_id([64])
    Tx.cta.binary_reduce(B, Sums, A, 3.0, "mul", "sum")
    T.cuda.cta_sync()
    Tx.cta.add(B, B, A)
    T.cuda.cta_sync()
    Tx.cta.copy(A[1:m, :], A[0 : m - 1, :])
"""
    kernel = client.compile(source, target="sim", check="data")["f"]
    for shape in [(9, 64), (70, 13), (1, 1), (3, 0)]:
        a, b, sums = numbers(*shape), zeros(*shape), numbers(shape[0])
        before = a.copy()
        kernel(a, b, sums)
        assert (b == 4 * before).all()
        assert (sums == 3 * before.sum(1)).all()
        assert (a[1:] == before[:-1]).all()
    assert "ld.global.v4" in client.show(source, "ptx", target="cuda:sm_90a").replace(".nc", "")


def test_a_guarded_copy_reads_zeros_and_skips_stores_outside(client):
    a, b, c = numbers(10, 22), zeros(2, 32, 16), zeros(10, 22)
    body = f"""
        block = T.cta_id([2])
        T.thread_id([32])
        held = {spread((32, 16), "S[(32, 16) : (1 @ tx, 1)]")}
        Tx.cta.copy(held, A[0:32, block * 16 : block * 16 + 16], oob="zero")
        Tx.cta.copy(B[block, :, :], held)
        Tx.cta.copy(C[0:32, block * 16 : block * 16 + 16], held, oob="zero")
    """
    ran = Ran(client, body, A=a, B=b, C=c)
    padded = np.pad(a, [(0, 22), (0, 10)])
    assert (b == [padded[:, :16], padded[:, 16:]]).all()
    assert ran.stays_in_registers()
    assert (c == a).all()


def test_all_values_are_computed_before_any_is_stored(client):
    a, square, raw = numbers(16, 16), zeros(16, 16), zeros(16, 16)
    body = """
        T.thread_id([32])
        x = T.alloc_shared((16, 16), "float32")
        turned = T.decl_buffer((16, 16), "float32", data=x.data, scope="shared",
                               layout=TileLayout(S[(16, 16) : (1, 16)]))
        Tx.cta.sub(x, A, 0.0)
        Tx.cta.sub(x, x, x[0:1, :])
        Tx.cta.gemm(x, x, x, x)
        Tx.cta.copy(Square, x)
        T.cuda.cta_sync()
        Tx.cta.permute_layout(turned, x)
        Tx.cta.max(x[3, :], x)
        Tx.cta.copy(Raw, x)
    """
    Ran(client, body, A=a, Square=square, Raw=raw)
    assert (square == (a - a[0]) @ (a - a[0])).all()
    wanted = square.T.copy()
    wanted[3] = square.max(0)
    assert (raw == wanted).all()


@pytest.mark.parametrize(("scope", "threads"), [("cta", 64), ("thread", 1)])
def test_an_overlap_may_be_as_long_as_the_data_says(client, scope, threads):
    a, count = numbers(2000), np.array([1500], "int32")
    wanted = np.concatenate([a[:1], a[:1500], a[1501:]])
    body = f"T.thread_id([{threads}])\nTx.{scope}.copy(A[1 : Count[0] + 1], A[0 : Count[0]])"
    Ran(client, body, A=a, Count=count)
    assert (a == wanted).all()


def test_bounds_are_read_before_the_call_stores(client):
    a = np.arange(1, 65, dtype="int32")
    Ran(client, "T.thread_id([1])\nTx.cta.fill(A[A[0] - 1 : A[0] + 7], 40)", A=a)
    assert a[:9].tolist() == [40] * 8 + [9]


# ---- Reductions and products.


@pytest.mark.parametrize(
    ("shape", "axes", "variant"),
    [
        ((40, 64), (1,), "shuffle"),
        ((2, 3000), (1,), "shuffle"),
        ((5, 3, 7), (0, 2), "shuffle"),
        ((300, 6), (0,), "shuffle"),
        ((6, 300), (0,), "general"),
    ],
)
def test_threads_share_rows_in_memory(client, shape, axes, variant):
    a, b = numbers(*shape), zeros(*shape)
    sums = np.zeros_like(a.sum(axes))
    body = f"""
        T.thread_id([96])
        Tx.cta.binary_reduce(B, Sums, A, A, "mul", "sum", reduce_axes={axes})
    """
    ran = Ran(client, body, A=a, B=b, Sums=sums)
    assert (b == a * a).all()
    assert (sums == b.sum(axes)).all()
    assert ran.variants() == [variant]


@pytest.mark.parametrize("variant", ["shuffle", "general"])
def test_a_reduction_crosses_warps_and_reshapes_its_result(client, variant):
    a, b = numbers(64, 16), numbers(2, 8)
    wanted = -(b + a.sum(0).reshape(2, 8))
    body = f"""
        T.thread_id([128])
        x = {spread((64, 16), FRAGMENT(16))}
        sums = {spread((2, 8), "S[(2, 8) : (1, 1 @ laneid)]")}
        Tx.cta.copy(x, A)
        Tx.cta.copy(sums, B)
        Tx.cta.reduce_negate(sums, x, "sum", reduce_axes=0, accum=True, dispatch="{variant}")
        T.cuda.cta_sync()
        Tx.cta.copy(B, sums)
    """
    ran = Ran(client, body, A=a, B=b)
    assert (b == wanted).all()
    assert ("shfl" in ran.show("ptx")) == (variant == "shuffle")


@pytest.mark.parametrize(
    "kinds",
    [("shared", "shared", "shared"), ("spread", "spread", "spread"), ("plain", "spread", "shared")],
)
def test_a_product_takes_operands_of_any_kind(client, kinds):
    a, b, c = numbers(8, 12), numbers(12, 8), numbers(8, 8)
    wanted = 2 * a @ b - c
    lines = ["T.thread_id([32])"]
    for name, kind, shape in zip("cab", kinds, [c.shape, a.shape, b.shape], strict=True):
        layout = f"S[({shape[0] * shape[1] // 32}, 32) : (1, 1 @ laneid)]"
        plain = f'T.alloc_{"shared" if kind == "shared" else "local"}({shape}, "float32")'
        lines += [f"{name} = {spread(shape, layout) if kind == 'spread' else plain}"]
        lines += [f"Tx.cta.copy({name}, {name.upper()})", "T.cuda.cta_sync()"]
    lines += ["Tx.cta.gemm(c, a, b, c, alpha=2.0, beta=-1.0)", "Tx.cta.copy(C, c)"]
    Ran(client, "\n".join(lines), A=a, B=b, C=c)
    assert (c == wanted).all()


def test_a_product_of_shared_tiles_keeps_a_patch_of_sums_in_registers(client):
    a, b, c = numbers(64, 16), numbers(16, 64), zeros(64, 64)
    body = """
        T.thread_id([128])
        a = T.alloc_shared((64, 16), "float32")
        b = T.alloc_shared((16, 64), "float32")
        Tx.cta.copy(a, A)
        Tx.cta.copy(b, B)
        T.cuda.cta_sync()
        Tx.cta.gemm(C, a, b, C)
    """
    ptx = Ran(client, body, A=a, B=b, C=c).show("ptx")
    assert (c == a @ b).all()
    assert ".local" not in ptx
    assert ptx.count("fma.rn") >= 3 * ptx.count("ld.shared") > 0


# ---- Variants.


def test_accesses_are_wide_in_swizzled_tiles_and_pools(client):
    a, b = numbers(16, 64, dtype="float16"), zeros(16, 64, dtype="float16")
    body = f"""
        T.thread_id([64])
        pool = T.SMEMPool()
        x = pool.alloc((16, 64), "float16", align=1024, layout={SWIZZLED})
        y = pool.alloc((16, 64), "float16", align=16)
        pool.commit()
        Tx.cta.copy(x, A)
        T.cuda.cta_sync()
        Tx.cta.select(y, x, 1.0, lambda i, j: i < j)
        Tx.cta.add(B, x, y)
    """
    ran = Ran(client, body, A=a, B=b)
    assert (b == a + np.where(np.tri(16, 64), 1, a)).all()
    assert ran.variants() == ["vector"] * 3
    accesses = re.findall(r"\b(?:ld|st)\.(?:global|shared)\S*", ran.show("ptx"))
    assert len(accesses) >= 7
    assert all(re.search(r"\.v4\..32|\.v2\..64", access) for access in accesses), accesses


def test_a_run_may_go_on_in_the_next_row(client):
    a, b = numbers(33, 3), zeros(33, 3)
    ran = Ran(client, "T.thread_id([32])\nTx.cta.mul(B, A, A)", A=a, B=b)
    assert (b == a * a).all()
    assert "st.global.v4" in ran.show("ptx")


@pytest.mark.parametrize(
    ("call", "variant"),
    [
        ('copy(B, A, dispatch="vec_128b")', "vector"),
        ('copy(B[:, 0:7], A[:, 1:8], dispatch="vec_auto")', "general"),
        ('copy(B, A, dispatch="fallback")', "general"),
        ('exp(B, A, dispatch="smem")', "vector"),
        ('sum(B[:, 0], A, dispatch="shared")', "shuffle"),
    ],
)
def test_the_names_of_tvms_variants_are_known(client, call, variant):
    source = script(f"T.thread_id([32])\nTx.cta.{call}", {"A": zeros(4, 8), "B": zeros(4, 8)})
    assert re.search(f"line 7: .*: {variant}\n", client.show(source, "tiles", target="sim"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('cta.copy(B, A, dispatch="quick")', "copy has no variant 'quick'; it has ldmatrix,"),
        ('cta.add(B, A, A, dispatch="shuffle")', "it has vector, general"),
        ('cta.copy(B[:, 0:4], A[:, 1:5], dispatch="vector")', "runs of src do not all start at"),
        ('copy(B[:, 0:2], odd[:, 0:2], dispatch="vector")', "runs of src do not all start at"),
        ('cta.copy(B[0, 0:4], A[:, 0], dispatch="vector")', "src are not neighbours in memory"),
        ('cta.zero(own, dispatch="vector")', "no operand has two elements in global or shared"),
        ('sum(B[:, 0], A, dispatch="shuffle")', "cannot use 'shuffle': one thread has no other"),
        ('cta.sum(B[0, 0:1], own, dispatch="shuffle")', "each thread has all of src"),
        ("wg.copy(B, A)", "160 threads is no whole number of warpgroups"),
    ],
)
def test_a_call_that_cannot_run_as_asked_is_refused_on_its_line(client, call, words):
    body = f'T.thread_id([160])\nown = T.alloc_local((4,), "float32")\nTx.{call}'
    line, message = refusal(client, body, A=zeros(4, 8), B=zeros(4, 8), odd=zeros(4, 3))
    assert (line, words in message) == (8, True), message


# ---- Showing the choices.


def test_show_lists_each_call_once_with_its_reasons(client, cli, tmp_path):
    body = f"""
        T.thread_id([32])
        x = {spread((32, 8), "S[(32, 8) : (1 @ tx, 1)]")}
        for k in range(2):
            Tx.cta.exp(x[:, k * 4 : k * 4 + 4], A[:, k * 4 : k * 4 + 4])
        Tx.cta.sqrt(x)
    """
    source = script(body, {"A": zeros(32, 8)})
    listing = [
        "line 9: cta.exp to x: vector",
        "line 10: cta.sqrt to x: general",
        "  not vector: no operand has two elements in global or shared memory",
    ]
    (tmp_path / "tiles.py").write_text(source)
    shown = cli("show tiles.py --target sim --stage tiles")
    assert shown.splitlines() == ["f:", *(f"  {line}" for line in listing)]
    for stage, comment in [("lowered", "#"), ("cuda", "//")]:
        lines = client.show(source, stage, target="sim").splitlines()
        assert lines[:3] == [f"{comment} {line}" for line in listing]
    assert "become loops" in client.show(source, "tiles", target="cpu")
    plain = script("A[0] = 1.0", {"A": zeros(1)})
    assert client.show(plain, "tiles", target="sim") == "f: no tile calls\n"


def test_show_lists_the_calls_of_the_automatic_schedule(client):
    source = """
@T.prim_func
def f(A: T.Buffer((256, 256), "float16"), B: T.Buffer((256, 256), "float16"),
      C: T.Buffer((256, 256), "float32")):
    T.func_attr({"tirx.noalias": True})
    for i, j, k in T.grid(256, 256, 256):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += T.float32(A[vi, vk]) * T.float32(B[vk, vj])
"""
    shown = client.show(source, "tiles", target="cuda:sm_80")
    assert re.search(r"gemm.*: mma\n +not wgmma: .*sm_", shown), shown
