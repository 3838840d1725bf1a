"""Every operator of GPUs, on the simulator against NumPy, and through NVRTC."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kiln
from arrays import counting, zeros
from kernel_text import run, script

T = np.arange(64)
LANE = T % 32
I = np.random.default_rng(0).integers(-99, 99, 64).astype("int32")  # noqa: E741
X = (I / 7).astype("float32")
Y = (T / 3 + 1).astype("float32")


def bits(a):
    return a.view(f"uint{8 * a.itemsize}").astype("uint64")


def bfloat(a):
    return bits(a.astype(ml_dtypes.bfloat16))


def pair(low, high, width=32):
    return low | high << np.uint64(width)


def each(reduce, a, width=32):
    return np.repeat(reduce(a.reshape(-1, width), axis=1), width)


def byte(a, k):
    return (a >> 8 * k).astype("int8").astype("int64")


def float8(a):
    return bits(a.astype(ml_dtypes.float8_e4m3fn))


XY, PX, PY = "T.cuda.make_float2(x, y)", "T.cuda.float22bfloat162_rn(x, y)", "T.uint32(0x3F803F80)"
BALLOT = each(np.sum, (I > 0).astype("int64") << LANE)

# In 64 threads, of which thread t has i, x and y from the arrays above.
VALUES = {
    'T.cuda.thread_idx("x") + T.cuda.block_idx("x") + T.cuda.thread_rank()': 2 * T,
    'T.cuda.block_dim("x") + T.cuda.grid_dim("y") + T.cuda.cluster_dim("x")': 66,
    'T.cuda.cluster_id("x") + T.cuda.cluster_cta_id("x") + T.cuda.warpgroup_id()': 0,
    "T.cuda.lane_id() + 32 * T.cuda.warp_id() + T.cuda.linear_thread_id()": 2 * T,
    "T.cuda.warp_in_warpgroup() + T.cuda.thread_in_warpgroup()": T // 32 + T,
    'T.cuda.mov_sreg(32, "laneid") + T.cuda.mov_sreg(32, "ntid.x")': LANE + 64,
    "T.cuda.clock64() <= T.cuda.clock64()": 1,
    "T.gpu_thread_filter(t, t == T.gpu_thread_invariant(3))": T == 3,
    "T.cuda.syncthreads_and(t < 63) + 2 * T.cuda.syncthreads_or(t == 9)": 2,
    "T.gpu_warp_shuffle(ALL, i, 3, 8)": I[T // 8 * 8 + 3],
    "T.gpu_warp_shuffle_up(ALL, T.int8(i), 2)": I[np.where(LANE < 2, T, T - 2)],
    "T.gpu_warp_shuffle_down(ALL, T.int64(i) << 40, 1, 4) >> 40": I[T + (T % 4 < 3)],
    "T.gpu_warp_shuffle_xor(ALL, T.float16(i), 5)": I[T ^ 5],
    "T.gpu_warp_shuffle_xor(ALL, T.float64(x), 1)": X[T ^ 1],
    "T.gpu_warp_shuffle_xor(ALL, i > 0, 1)": I[T ^ 1] > 0,
    "T.Shuffle([T.gpu_warp_shuffle_xor(ALL, T.ramp(T.int16(i), 1, 2), 1)], [1])": I[T ^ 1] + 1,
    "T.Shuffle([T.gpu_warp_shuffle(ALL, T.Shuffle([x, y], [0, 1]), 3)], [1])": Y[T // 32 * 32 + 3],
    "T.gpu_warp_activemask() >> T.uint32(t % 32) & 1": 1,
    "T.cuda.ballot_sync(ALL, i > 0)": BALLOT,
    "T.cuda.any_sync(ALL, t == 40)": T >= 32,
    "T.cuda.reduce_add_sync_u32(ALL, t)": each(np.sum, T),
    "T.cuda.reduce_min_sync_u32(ALL, i + 99)": each(np.min, I + 99),
    "T.cuda.warp_sum(i, 4)": each(np.sum, I, 4),
    "T.cuda.warp_max(T.bfloat16(i))": each(np.max, I),
    'T.cuda.warp_min(x, width=16) + T.cuda.warp_reduce(0.0, "sum")': each(np.min, X, 16),
    'T.cuda.cta_sum(i, 2, words.data) + T.cuda.cta_reduce(t, "max", 2, words.data)': I.sum() + 63,
    "T.cuda.cta_max(i, 2, words.data) - T.cuda.cta_min(i, 2, words.data)": np.ptp(I),
    "T.cuda.float_as_uint(x)": bits(X),
    "T.cuda.uint_as_float(0x3F800000 + (t << 23))": 2.0**T,
    "T.cuda.half2float(T.float16(i)) + T.cuda.bfloat162float(T.bfloat16(i))": 2 * I,
    XY: pair(bits(X), bits(Y)),
    f"T.cuda.float2_x(T.cuda.fadd2_rn({XY}, {XY}))": X + X,
    f"T.cuda.float2_y(T.cuda.fmul2_rn({XY}, {XY}))": Y * Y,
    PX: pair(bfloat(X), bfloat(Y), 16),
    f"T.cuda.float22bfloat162_rn_from_float2({XY})": pair(bfloat(X), bfloat(Y), 16),
    f"T.cuda.bfloat1622float2({PX})": pair(bfloat(X), bfloat(Y)) << np.uint64(16),
    f"T.cuda.hmin2({PX}, {PY})": pair(bfloat(np.minimum(X, 1)), bfloat(np.minimum(Y, 1)), 16),
    f"T.cuda.hmax2({PX}, {PY})": pair(bfloat(np.maximum(X, 1)), bfloat(Y), 16),
    "T.cuda.fp8x4_e4m3_from_float4(x, y, 0, 999)": pair(float8(X), float8(Y), 8) | 0x7E000000,
    "T.cuda.cvta_generic_to_shared(words.ptr_to([t])) - T.cuda.cvta_generic_to_shared(words)": 4
    * T,
    "T.cuda.smem_addr_from_uint64(T.uint64(t) + (1 << 40))": T,
    "T.cuda.ffs_u32(t)": [int(t & -t).bit_length() for t in T],
    "T.round(T.cuda.fdividef(T.float32(3 * i), 3))": I,
    "T.gpu_dp4a(T.reinterpret('int8x4', i), T.uint32(0x01020304), t)": T
    + sum(byte(I, k) * (4 - k) for k in range(4)),
    "T.cuda.ldg(Ints.ptr_to([63 - t]))": I[::-1],
}

# Each leaves its result in `r`, a local of that type.
STEPS = [
    ("uint32", "T.ptx.prmt.b32(r, i, 0, 0x0123)", bits(I.byteswap())),
    *(
        ("uint32", f"T.ptx.prmt.b32.{mode}(r, 0x03020100, 0x07060504, t)",
         sum(source(T % 4, k) << 8 * k for k in range(4)))
        for mode, source in {
            "f4e": lambda c, k: c + k,
            "b4e": lambda c, k: (c - k) % 8,
            "rc8": lambda c, _: c,
            "ecl": np.maximum,
            "ecr": np.minimum,
            "rc16": lambda c, k: c % 2 * 2 + k % 2,
        }.items()
    ),
    ("int32", "T.ptx.szext.wrap.s32(r, i, 36)", (I + 8) % 16 - 8),
    ("uint32", "T.ptx.szext.clamp.u32(r, -1, t)", (1 << np.minimum(T, 32)) - 1),
    ("uint16", "T.ptx.cnot.b16(r, T.uint16(t << 14))", T % 4 == 0),
    ("uint32", "T.ptx.cvt.pack.sat.u16.s32(r, i, t << 11)",
     np.maximum(I, 0) << 16 | np.minimum(T << 11, 65535)),
    ("uint32", "T.ptx.cvt.pack.sat.s4.s32.b32(r, i, t, 0x123)",
     0x12300 | np.clip(I, -8, 7) % 16 << 4 | np.minimum(T, 7)),
    ("uint32", "T.ptx.cvt.sat.u32.u64(r, T.uint64(t) << 27)", np.minimum(T << 27, 2**32 - 1)),
    ("int32", "T.ptx.cvt.sat.s32.u32(r, i)", np.where(I < 0, 2**31 - 1, I)),
    ("bool", "T.ptx.setp.lt.s32(T.ptx.SINK, r, i, 0)", I >= 0),
    ("int32", "T.ptx.ldu.global_.s32(r, Ints.ptr_to([5]))", I[5]),
    ("int32", "policy: T.uint64\nT.ptx.createpolicy.fractional.L2__evict_last.b64(policy, 0.5)\n"
     "T.ptx.ld.L2__cache_hint.s32(r, Ints.ptr_to([t]), policy)", I),
    ("int32", "words[t] = 4\nT.ptx.atom.add.s32(words.ptr_to([t]), i)\nr = words[t]", I + 4),
    ("uint32", "gates = T.alloc_shared((64,), 'uint64')\nstate: T.uint64\n"
     "T.ptx.mbarrier.init.b64(gates.ptr_to([t]), t + 2)\n"
     "T.ptx.mbarrier.arrive.noComplete.release.cta.b64(state, gates.ptr_to([t]), 1)\n"
     "T.ptx.mbarrier.pending_count.b64(r, state)", T + 2),
    ("int64", "T.ptx.mul.wide.s32(r, i, 1 << 30)", I.astype("int64") << 30),
    ("float32", "T.ptx.xor.b32(r, x, 0x80000000)", -X),
    ("float16", "T.ptx.cvt.rn.f16.f32(r, x)", X.astype("float16")),
    ("int8", "T.ptx.cvt.rzi.sat.s8.f32(r, x * 20)", np.clip(np.trunc(X * 20), -128, 127)),
    ("bool", "T.ptx.setp.lt.and_.s32(r, i, 0, t > 9)", (I < 0) & (T > 9)),
    ("int32", "T.ptx.ld.global_.s8(r, Ints.ptr_to([t]))", I),
    ("int32", "r = 7\nT.ptx.ld.global_.s32(r, T.ptx.addr(Ints.data, 8), pred=t < 5)",
     np.where(T < 5, I[2], 7)),
    ("uint32", "T.ptx.mov.b64(T.ptx.SINK, r, T.uint64(t) << 32)", T),
    ("uint32", "T.ptx.shfl.sync.up.b32(T.ptx.SINK, r, i, 1, 0, ALL)", LANE > 0),
    ("uint32", "T.ptx.vote.sync.ballot.b32(r, T.ptx.pred(T.max(i, 0)), ALL)", BALLOT),
    ("uint32", "r = T.cuda.warp_sum(T.cuda.elect_sync())", 1),
    ("float32", "r = x\nT.cuda.wgmma_noop_barrier(r)\nT.cuda.nano_sleep(1)", X),
    ("float32", "r = 1.5\nwords[t] = 0\n"
     "r = T.cuda.atomic_cas(words.view('float32').ptr_to([t]), 0, x)"
     "\nr += T.reinterpret('float32', words[t])", X),
    ("uint64", "T.cuda.wgmma_encode_matrix_descriptor(T.address_of(r), T.uint32(1024), 8, 64, 3)",
     64 | 8 << 16 | 64 << 32 | 1 << 62),
    ("float32", "wide = T.alloc_local((8,))\nnarrow = T.alloc_local((8,), 'float16')\n"
     "wide[0:8] = T.broadcast(x, 8)\nT.cuda.float8tohalf8(wide, narrow)\nwide[1] = y\n"
     "T.cuda.float22half2(narrow, wide)\nT.cuda.half8tofloat8(narrow, wide)\nr = wide[1] + wide[7]",
     X.astype("float16").astype("float32") + Y.astype("float16")),
    ("int32", "T.gpu_thread_allreduce(lambda a, b: T.max(a, b), -999, i, t % 2 == 1, r, t)",
     I[1::2].max()),
]  # fmt: skip

PROLOGUE = """T.device_entry()
t = T.thread_id([64])
ALL = T.meta_var(T.uint32(0xFFFFFFFF))
i, x, y = Ints[t], Xs[t], Ys[t]
words = T.alloc_shared((64,), "int32")
"""


def test_values(client):
    cases = [(e, np.broadcast_to(v, 64)) for e, v in VALUES.items()]
    stores = (
        f"{'F' if v.dtype.kind == 'f' else 'N'}[{k}, t] = {e}" for k, (e, v) in enumerate(cases)
    )
    n, f = zeros(len(cases), 64, dtype="int64"), zeros(len(cases), 64, dtype="float64")
    run(client, PROLOGUE + "\n".join(stores), Ints=I, Xs=X, Ys=Y, N=n, F=f)
    for k, (expression, wanted) in enumerate(cases):
        got = f[k] if wanted.dtype.kind == "f" else n[k]
        assert (got == wanted.astype(got.dtype)).all(), expression


def test_steps(client):
    results = {f"R{k}": zeros(64, dtype=dtype) for k, (dtype, _, _) in enumerate(STEPS)}
    steps = (f"r: T.{dtype}\n{step}\nR{k}[t] = r" for k, (dtype, step, _) in enumerate(STEPS))
    run(client, PROLOGUE + "\n".join(steps), Ints=I, Xs=X, Ys=Y, **results)
    for (_, step, wanted), got in zip(STEPS, results.values(), strict=True):
        assert (got == wanted).all(), step


# Each passes a value from one thread to another, so without its wait the simulator finds a race.
@pytest.mark.parametrize(
    ("wait", "partner"),
    [
        ("T.cuda.warp_sync()", 31),
        ('T.gpu_storage_sync("warp")', 1),
        ("T.cuda.warpgroup_sync(1 + t // 128)", 127),
        ("T.cuda.cta_sync()", 255),
        ("T.cuda.cluster_sync()", 511),
        ("T.cuda.grid_sync()", 1023),
        ("T.ptx.mbarrier.arrive.shared.b64(gate.data)\nT.cuda.mbarrier_wait(gate.data, 0)", 255),
        ("T.ptx.mbarrier.arrive.b64(gate.data)\nT.cuda.mbarrier_wait_acquire_cluster(gate, 0)", 99),
        (
            "T.cuda.thread_fence()\nT.cuda.atomic_add(Flags.ptr_to([me]), 1)\nseen: T.int32\n"
            "T.cuda.wait_until(seen, Flags.ptr_to([me ^ 32]), lambda n: n > 0, backoff_ns=20)",
            32,
        ),
    ],
)
def test_waits(client, wait, partner):
    body = f"""T.device_entry()
T.cluster_id([2])
T.cta_id_in_cluster([2])
t = T.thread_id([256])
me: T.let = T.cta_id() * 256 + t
gate = T.alloc_shared((1,), "uint64")
if t == 0:
    T.ptx.mbarrier.init.shared.b64(gate.data, 256)
T.cuda.cta_sync()
A[me] = me
{wait}
B[me] = A[me ^ {partner}]"""
    b = zeros(1024)
    run(client, body, A=zeros(1024), B=b, Flags=zeros(1024))
    assert (b == np.arange(1024) ^ partner).all()


@pytest.mark.parametrize("axes", ["x", "y", "x, y", "x, z", "x, y, z"])
def test_a_reduction_across_threads_takes_any_axes_and_several_values(client, axes):
    a = np.random.default_rng(1).permutation(120).reshape(3, 4, 10).astype("int32")
    best, where = zeros(3, 4, 10), zeros(3, 4, 10)
    body = f"""
        z = T.launch_thread("threadIdx.z", 3)
        y = T.launch_thread("threadIdx.y", 4)
        x = T.launch_thread("threadIdx.x", 10)
        argmax = lambda a, i, b, j: (T.max(a, b), i if a > b else j)
        T.gpu_thread_allreduce(argmax, (0, 0), (A[z, y, x], 40 * z + 10 * y + x), True,
                               (Best[z, y, x], Where[z, y, x]), [{axes}])
    """
    run(client, body, A=a, Best=best, Where=where)
    assert (best == a.max(tuple("zyx".index(n) for n in axes.split(", ")), keepdims=True)).all()
    assert (a.ravel()[where] == best).all()


@pytest.mark.parametrize(("dtype", "short"), [("float16", "f16"), ("bfloat16", "bf16")])
def test_an_atomic_adds_pairs(client, dtype, short):
    a, total, old = counting(64, dtype=dtype), zeros(2, 64, dtype=dtype), zeros(64, dtype=dtype)
    on_bits = {"f16": "T.cuda.atomic_add_f16x2", "bf16": "T.cuda.atomic_add_bf16x2"}[short]
    body = f"""
        T.device_entry()
        t: T.let = 2 * T.thread_id([32])
        for _ in range(2):
            Old[t : t + 2] = T.cuda.atomic_add(Total.ptr_to([0, t]), A.vload([t], "{dtype}x2"))
        {on_bits}(Total.ptr_to([1, t]), A.view("uint32")[t // 2])
    """
    run(client, body, A=a, Total=total, Old=old)
    assert (total == [a + a, a]).all()
    assert (old == a).all()


def test_a_store_to_another_block_signals_its_mbarrier(client):
    body = """
        T.device_entry()
        rank, t = T.cta_id_in_cluster([2]), T.thread_id([32])
        inbox, gate = T.alloc_shared((32, 2), "int32"), T.alloc_shared((1,), "uint64")
        state: T.uint64
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(gate.data, 32)
        T.cuda.cluster_sync()
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(state, gate.data, 8)
        there = T.alloc_local((2,), "uint32")
        T.ptx.mapa.shared__cluster.u32(there[0], inbox.ptr_to([t, 0]), 1 - rank)
        T.ptx.mapa.shared__cluster.u32(there[1], gate.data, 1 - rank)
        T.ptx["st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.s32"](
            there[0], rank, t, there[1])
        done = False
        while WAITS and not done:
            T.ptx.mbarrier.try_wait.shared.b64(done, gate.data, state, 1000)
        B[rank, t] = 100 * inbox[31 - t, 0] + inbox[31 - t, 1]
        T.cuda.cluster_sync()
    """
    b = zeros(2, 32)
    run(client, body.replace("WAITS", "True"), B=b)
    assert (b == [131 - T[:32], 31 - T[:32]]).all()
    with pytest.raises(kiln.LaunchError, match=r"race|written"):
        run(client, body.replace("WAITS", "False"), B=b)


@pytest.mark.parametrize(
    ("action", "dtype", "reduce"),
    [("add.f32", "float32", np.sum), ("max.s64", "int64", np.max), ("min.f16", "float16", np.min)],
)
def test_blocks_reduce_in_bulk(client, action, dtype, reduce):
    a = I.reshape(4, 16).astype(dtype)
    b = a[0].copy()
    body = f"""
        T.device_entry()
        block, t = T.cta_id([3]), T.thread_id([16])
        line = T.alloc_shared((16,), "{dtype}")
        line[t] = A[block + 1, t]
        T.ptx.fence.proxy.async_()
        T.cuda.cta_sync()
        if t == 0:
            T.ptx["cp.reduce.async.bulk.global.shared::cta.bulk_group.{action}"](
                B.data, line.data, {b.nbytes})
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)
    """
    run(client, body, A=a, B=b)
    assert (b == reduce(a, axis=0)).all()


@pytest.mark.parametrize(("m", "k"), [(8, 32), (16, 32), (16, 64)])
def test_a_product_of_four_bit_matrices(client, m, k):
    random = np.random.default_rng(2)
    a, b, c = random.integers(-8, 8, (m, k)), random.integers(0, 16, (8, k)), zeros(m, 8)

    def words(matrix):
        return (matrix.reshape(len(matrix), -1, 8) % 16 << 4 * np.arange(8)).sum(2).astype("uint32")

    body = f"""
        T.device_entry()
        lane = T.lane_id([32])
        row, x = lane // 4, lane % 4
        rows, runs = {list(range(0, m, 8))}, {list(range(0, k // 8, 4))}
        sums = [C[row + i, 2 * x + j] for i in rows for j in range(2)]
        T.ptx.mma.sync.aligned.m{m}n8k{k}.row.col.s32.s4.u4.s32(
            *sums, *[A[row + i, x + j] for j in runs for i in rows],
            *[B[row, x + j] for j in runs], *sums)
    """
    run(client, body, A=words(a), B=words(b), C=c)
    assert (c == a @ b.T).all()


def test_a_format_stays_text(client):
    body = r"""
        T.device_entry()
        T.cuda.printf("\"); ??/ é \\ %d%% %lld %.1f\n", T.int8(-3), A[1], T.float16(2.5))
        T.cuda.trap_when_assert_failed(A[0] == 0)
    """
    run(client, body, A=counting(2))
    with pytest.raises(kiln.LaunchError, match="trap_when_assert_failed"):
        run(client, body, A=counting(2) + 1)
    cuda = str(client.show(script(body, A=counting(2)), stage="cuda", target="sim"))
    assert r'printf("\"); \?\?/ \303\251 \\ %d%% %lld %.1f\n", ' in cuda


BLACKWELL = """T.device_entry()
T.cuda.tcgen05_encode_matrix_descriptor(A.data, T.uint32(1024), 1, 64, 3)
T.cuda.runtime_instr_desc(A.ptr_to([1]), T.cuda.get_tmem_addr(A[0], 1, 2))"""


def test_each_architecture_compiles_what_is_claimed_for_it(client):
    since = {
        operator.name: int(found[1])
        for operator in client.operators()
        if (found := re.search(r"from sm_(\d+)", " ".join(operator.lowerings)))
    }
    lines = [f"A[0] += T.uint64({expression})" for expression in VALUES]
    lines += [f"r: T.{dtype}\n{step}\nA[0] += T.uint64(r)" for dtype, step, _ in STEPS]
    lines += ["T.cuda.grid_sync()", "T.cuda.mbarrier_wait(words, 0)", "T.cuda.warpgroup_sync(1)"]
    arrays = {"Ints": I, "Xs": X, "Ys": Y, "A": zeros(2, dtype="uint64")}
    for architecture in (80, 89):
        later = [name for name, first in since.items() if first > architecture]
        kept = (line for line in lines if not any(name in line for name in later))
        client.compile(
            script(PROLOGUE + "\n".join(kept), **arrays), target=f"cuda:sm_{architecture}"
        )
    client.compile(script(BLACKWELL, **arrays), target="cuda:sm_100a")


def test_these_tests_use_every_operator(client):
    text = "".join(path.read_text() for path in Path(__file__).parent.glob("test_native*.py"))
    names = [o.name for o in client.operators() if o.family.startswith("GPU") and not o.refusal]
    # These two are written by their other names.
    spelt = {"gpu_reduce_threads": "gpu_thread_allreduce", "gpu_thread_return": "thread_return"}
    assert len(names) > 70
    assert [name for name in names if f"T.{spelt.get(name, name)}" not in text] == []
