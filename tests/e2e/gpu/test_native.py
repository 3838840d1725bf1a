"""Native GPU kernels on the simulator: launches, shared memory, layouts and refusals."""

import numpy as np
import pytest

import kiln
from arrays import counting, zeros
from kernel_text import run, script
from kiln import builder as kb


def test_every_scope_has_its_ids(client):
    ids = zeros(2, 4, 256, 9)
    body = """
        T.device_entry()
        cx, cy = T.cluster_id([2, 2])
        rank = T.cta_id_in_cluster([2])
        bx, by = T.cta_id([4, 2])
        x, y = T.thread_id([64, 4])
        t = T.thread_id()
        all = T.meta_var((cx + 2 * cy, rank, T.cta_id(), T.warpgroup_id(), T.warp_id([8]),
                          T.warp_id_in_wg(), T.lane_id(), T.thread_id_in_wg(), x + 64 * y))
        Ids.vstore([by, bx, t, 0], T.Shuffle(all, range(9)))
    """
    run(client, body, Ids=ids)
    by, bx, t = np.indices(ids.shape[:3])
    wanted = [bx // 2 + 2 * by, bx % 2, bx + 4 * by, t // 128, t // 32, t // 32 % 4, t % 32]
    assert (ids == np.stack([*wanted, t % 128, t], -1)).all()


def test_a_grid_and_an_arena_may_depend_on_sizes(client):
    source = """
n = T.dynamic("n")
@T.function
def f(A: T.Tensor((n, 32), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=32, dynamic_smem_bytes=128 * n),
                   kernel_attrs=T.cuda.KernelAttributes(min_blocks_per_sm=2))
    words = T.alloc_tensor(ty_args=[T.Tensor((0,), "int32", scope="shared.dyn")])
    same = T.alloc_tensor(ty_args=[T.Tensor((n, 32), "int32", scope="shared.dyn")])
    row, lane = T.cuda.block_idx("x"), T.cuda.lane_id()
    words[row * 32 + lane] = A[row, lane] + T.cuda.grid_dim("x")
    T.cuda.warp_sync()
    A[row, lane] = same[row, 31 - lane]
"""
    kernel = client.compile(source, target="sim")["f"]
    for n in (0, 1, 5):
        a = counting(n, 32)
        kernel(a)
        assert (a == counting(n, 32)[:, ::-1] + n).all()
    assert "__launch_bounds__(32, 2)" in str(client.show(source, stage="cuda", target="sim"))


def test_a_pool_carves_whole_spans_in_order(client):
    a, b = counting(32), zeros(32)
    body = """
        T.device_entry()
        t = T.thread_id([32])
        pool = T.SMEMPool()
        flags = pool.alloc((3,), "int8")
        gappy = pool.alloc((32,), "int32", layout=TileLayout(S[(4, 8):(10, 1)]))
        after = pool.alloc((32,), "int32", align=128)
        pool.commit()
        assert pool.offset == 256 + 128
        gappy[t], after[t] = A[t], 100 * A[t]
        T.cuda.cta_sync()
        B[t] = gappy[31 - t] + after[t]
    """
    run(client, body, A=a, B=b)
    assert (b == a[::-1] + 100 * a).all()


def test_returns_end_threads_even_in_a_callee(client):
    source = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def stop_if(condition: T.bool):
        if condition:
            T.thread_return()

    @T.prim_func(private=True)
    def launch(A: T.Buffer((8,), "int32")):
        T.device_entry()
        t = T.thread_id([8])
        if t == 1:
            return
        Module.stop_if(t == 2)
        A[t] += 1

    @T.prim_func
    def f(A: T.Buffer((8,), "int32")):
        for _ in range(3):
            Module.launch(A)
"""
    a = zeros(8)
    client.compile(source, target="sim")["f"](a)
    assert a.tolist() == [3, 0, 0, 3, 3, 3, 3, 3]


def test_only_tensors_that_instructions_write_are_written(client):
    a, b, c = counting(128), zeros(128), zeros(1)
    a.flags.writeable = False
    body = """
        T.device_entry()
        t = T.thread_id([32])
        line = T.alloc_shared((128,), "int32")
        T.ptx["cp.async.cg.shared.global"](line.ptr_to([4 * t]), A.ptr_to([4 * t]), 16)
        T.ptx.cp.async_.wait_all()
        place: T.let = B.ptr_to([4 * t])
        T.ptx.st.global_.v4.b32(place, *[line[4 * t + 3 - i] for i in range(4)])
        T.ptx.red.global_.add.s32(C.data, T.cuda.ldg(A.ptr_to([t]), "int32"))
    """
    run(client, body, A=a, B=b, C=c)
    assert (b == a.reshape(32, 4)[:, ::-1].ravel()).all()
    assert c[0] == a[:32].sum()


def blocked(index):
    return index // 64 * 64 + index // 16 % 4 * 4 + index // 4 % 4 * 16 + index % 4


# Each with the places of the copies of every element of an (8, 16) buffer.
LAYOUTS = {
    "TileLayout(S[(2, 4, 4, 4):(64, 4, 16, 1)])": lambda i: [blocked(i)],
    "SwizzleLayout(1, 2, 3)": lambda i: [i ^ (i >> 3 & 6)],
    "ComposeLayout(1, 2, 3, TileLayout(S[8, 16]), swizzle_inner=False)": lambda i: [
        i ^ (i & 6) << 3
    ],
    "TileLayout(S[(8, 16):(17, 1)] + R[2:200] + 3)": lambda i: [i + i // 16 + 3, i + i // 16 + 203],
}


@pytest.mark.parametrize("target", ["interpreter", "cpu", "sim"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_in_memory_works_on_every_target(client, layout, target):
    a, turned, raw = counting(8, 16) + 1, zeros(16, 8), zeros(340)
    body = f"""
        tile = T.alloc_buffer((8, 16), "int32", layout={layout})
        span = T.meta_var(tile.layout.span())
        memory = T.decl_buffer((span,), "int32", data=tile.data)
        for i in range(span):
            memory[i] = 0
        for i, j in T.grid(8, 4):
            row = T.match_buffer(tile[i, 0:16], (16,), "int32")
            row[4 * j : 4 * j + 4] = A[i, 4 * j : 4 * j + 4]
        across = tile.permute(1, 0)
        for i, j in T.grid(16, 8):
            Turned[i, j] = across[i, j]
        for i in range(span):
            Raw[i] = memory[i]
    """
    run(client, body, target, A=a, Turned=turned, Raw=raw)
    wanted = zeros(340)
    for places in LAYOUTS[layout](np.arange(128)):
        wanted[places] = a.ravel()
    assert (turned == a.T).all()
    assert (raw == wanted).all()


@pytest.mark.parametrize("target", ["interpreter", "cpu", "sim"])
def test_a_parameter_may_have_a_layout(client, target):
    source = """
@T.prim_func
def f(A: T.Buffer((8, 16), "int32", layout=TileLayout(T.S[(2, 4, 4, 4):(64, 4, 16, 1)])),
      n: T.int32):
    for i, j in T.grid(8, n):
        A[i, j] = i * 16 + j
"""
    kernel = client.compile(source, target=target, check="all")["f"]
    a = zeros(8, 16)
    kernel(a, 16)
    assert (a.ravel()[blocked(np.arange(128))] == np.arange(128)).all()
    with pytest.raises(kiln.LaunchError, match="16"):
        kernel(a, 17)


@pytest.mark.parametrize("target", ["interpreter", "cpu", "sim"])
def test_a_layout_of_strides_orders_a_contiguous_tensor_too(client, target):
    source = """
@T.prim_func
def f(A: T.Buffer((4, 8), "int32", layout=TileLayout(T.S[(4, 8):(1, 4)]))):
    for i, j in T.grid(4, 8):
        A[i, j] = i * 8 + j
"""
    a = zeros(4, 8)
    client.compile(source, target=target)["f"](a)
    assert (a.reshape(8, 4) == counting(4, 8).T).all()


@pytest.mark.parametrize("target", ["interpreter", "sim"])
@pytest.mark.parametrize("dtype", ["uint32", "uint16"])
@pytest.mark.parametrize(
    "placing",
    [
        "layout=TileLayout(S[(4, 8):(10, 1)])",
        "layout=TileLayout(S[(4, 8):(10, 1)]), elem_offset=3",
        "layout=TileLayout(S[(4, 8):(1, 4)])",
        "layout=TileLayout(S[(8, 8):(1, 8)])",
    ],
)
def test_a_view_in_another_type_keeps_a_layout(client, placing, dtype, target):
    a = counting(4, 8) * 70001
    b = np.zeros_like(a.view(dtype))
    body = f"""
        memory = T.alloc_buffer((64,), "int32")
        tile = T.decl_buffer((4, 8), "int32", data=memory.data, {placing})
        for i, j in T.grid(4, 8):
            tile[i, j] = A[i, j]
        other = tile.view("{dtype}")
        for i, j in T.grid(*B.shape):
            B[i, j] = other[i, j]
    """
    run(client, body, target, A=a, B=b)
    assert (b == a.view(dtype)).all()


def test_a_view_of_the_arena_may_have_any_size(client):
    a = counting(32, dtype="uint8")
    body = """
        T.device_entry()
        t = T.thread_id([32])
        T.attr({"tirx.dyn_smem_bytes": 32})
        line = T.alloc_buffer((0,), "uint8", scope="shared.dyn").view(4, 8)
        line[t // 8, t % 8] = A[t]
        T.cuda.cta_sync()
        A[t] = line[3 - t // 8, 7 - t % 8]
    """
    run(client, body, A=a)
    assert (a == counting(32)[::-1]).all()


def test_scratch_of_no_scope_is_private_between_barriers(client):
    a = counting(32)
    body = """
        T.device_entry()
        t = T.thread_id([32])
        table = T.decl_buffer((2,), "int32", data=T.allocate_const([5, 7], "int32", [2]))
        own = T.alloc_buffer((4,), "int32")
        T.cuda.cta_sync()
        own[t % 4] = A[t]
        A[t] = own[t % 4] + T.gpu_warp_shuffle_xor(-1, own[t % 4], 1)
        T.cuda.cta_sync()
        A[t] += table[t % 2]
    """
    run(client, body, A=a)
    t = counting(32)
    assert (a == t + (t ^ 1) + 5 + t % 2 * 2).all()


def test_a_thread_may_compute_addresses(client):
    a, b, c = counting(4, 8), zeros(4, 8), zeros(4, 8)
    body = """
        T.device_entry()
        block, rank = T.cta_id([4]), T.cta_id_in_cluster([4])
        t = T.thread_id([8])
        line = T.alloc_shared((8,), "int32")
        line[t] = A[block, t] + 100 * T.cta_id_in_pair()
        T.cuda.cluster_sync()
        address: T.uint64
        T.ptx.mapa.u64(address, line.data, rank ^ 1)
        theirs = T.decl_buffer((8,), "int32", data=T.reinterpret(T.handle("int32"), address))
        row = T.reinterpret("uint64", B.data) + T.uint64(32 * block)
        T.decl_buffer((8,), "int32", data=T.reinterpret("handle", row))[t] = theirs[t]
        T.ptx.mapa.shared__cluster.u64(address, line.ptr_to([t]), rank ^ 1)
        T.ptx.ld.shared__cluster.s32(C[block, t], T.uint32(address))
        T.cuda.cluster_sync()
    """
    run(client, body, A=a, B=b, C=c)
    assert (b == a[[1, 0, 3, 2]] + [[100], [0], [100], [0]]).all()
    assert (c == b).all()


def test_an_immediate_may_follow_unrolled_loops(client):
    a, b = counting(2, 32), zeros(4, 32)
    body = """
        T.device_entry()
        t = T.thread_id([32])
        stages = T.alloc_shared((2, 32), "int32")
        for j in range(2):
            T.ptx["cp.async.ca.shared.global"](stages.ptr_to([j, t]), A.ptr_to([j, t]), 4)
            T.ptx.cp.async_.commit_group()
        for j in T.unroll(4):
            if j < 2:
                pending = 1 - j
                T.ptx.cp.async_.wait_group(pending)
                B[j, t] = stages[j, t]
            else:
                for k in T.unroll(j - 1):
                    T.ptx.lop3.b32(B[j, t], t, B[j, t] + 3, 0, 0xF0 if k == 0 else 0x3C)
    """
    run(client, body, A=a, B=b)
    assert (b == [*a, a[0], a[0] ^ (a[0] + 3)]).all()


def test_a_spread_buffer_gives_each_thread_its_share(client):
    a, b = counting(32, 4), zeros(32, 4)
    body = """
        T.device_entry()
        lane = T.lane_id([32])
        tile = T.alloc_local((32, 4), "int32", layout=TileLayout(S[(32, 4):(1 @ laneid, 1)]))
        flat, square = tile.local(), tile.local(2, 2, layout=TileLayout(S[(2, 2):(1, 2)]))
        for k in T.unroll(4):
            flat[k] = A[lane, k]
        for k in T.unroll(4):
            B[lane, k] = square[k // 2, k % 2]
    """
    run(client, body, A=a, B=b)
    assert (b == a[:, [0, 2, 1, 3]]).all()


ENTRY = "T.device_entry()\n"
EXCHANGE = "\ns[0] = 1\nT.cuda.cta_sync()\nA[0] = s[1]"
ADDRESS = 'A[0] = T.reinterpret("uint64", A.data)'
FORGED = 'T.decl_buffer((1,), data=T.reinterpret(T.handle("float32"), T.uint64(64)))[0] = 1'


@pytest.mark.parametrize(
    ("body", "target", "line", "words"),
    [
        (ENTRY + "A[0] = 1", "cpu", 4, '"sim"'),
        ("A[0] = T.cuda.lane_id()", "interpreter", 4, '"sim"'),
        ("T.cuda.cta_sync()", "sim", 4, "needs a GPU thread"),
        (ENTRY + "A[0] = T.cuda.elect_sync()", "cuda:sm_80", 5, "needs sm_90 or later"),
        (ENTRY + "T.cta_id_in_cluster([2])", "cuda:sm_80", 4, "clusters needs sm_90"),
        (ENTRY + "T.cta_id_in_cluster([16])", "sim", 4, "1 to 8 blocks"),
        (ENTRY + "T.ptx.wgmma.fence.sync.aligned()", "cuda:sm_100a", 5, "needs sm_90a"),
        (ENTRY + "T.ptx.tcgen05.fence__after_thread_sync()", "cuda:sm_90a", 5, "needs sm_100a"),
        (ENTRY + "T.nvshmem.my_pe()", "sim", 5, "NVSHMEM"),
        (ENTRY + 'T.launch_thread("threadIdx.x", 2)', "sim", 5, "cannot be bound"),
        (ENTRY + 'T.alloc_buffer((A[0],), scope="shared.dyn")', "sim", 5, "must declare it"),
        (ENTRY + 'A[0] = T.gpu_partial_result("int32", 0)', "sim", 5, "belongs in a formula"),
        (ENTRY + "s = T.alloc_buffer((2,))" + EXCHANGE, "sim", 5, "across a barrier"),
        (ENTRY + "s = T.alloc_buffer((2,)).view(2)" + EXCHANGE, "sim", 5, "across a barrier"),
        (ENTRY + 's = T.alloc_buffer((2,), scope="warp")', "sim", 5, "scope 'warp'"),
        (ENTRY + 's = T.alloc_buffer((2,), scope="tmem")', "sim", 5, "scope 'tmem'"),
        ('A[0] = 1\ns = T.sblock_alloc_buffer((2,), scope="shraed")', "sim", 5, "scope 'shraed'"),
        (ADDRESS, "cpu", 4, "only a GPU has a reinterpret"),
        (ADDRESS, "sim", 4, "needs a GPU thread"),
        (FORGED, "cpu", 4, "only a GPU has a reinterpret"),
        (FORGED, "interpreter", 4, "only a GPU has a reinterpret"),
        (ENTRY + "T.ptx.cp.async_.wait_group(A[0])", "sim", 5, "loops of T.unroll"),
        (ENTRY + "for j in T.unroll(3):\n  T.ptx.cp.async_.wait_group(1 - j)", "sim", 6, "not -1"),
        (ENTRY + "T.lane_id()\nT.cuda.cta_sum(1, 2, A.data)", "sim", 6, "the block has 32"),
        (ENTRY + "x = 0\nT.cuda.atomic_cas(T.address_of(x), 0, 1)", "sim", 6, "not a local"),
        (ENTRY + "x = 0\nT.ptx.red.add.s32(T.address_of(x), 1)", "sim", 6, "not a local"),
    ],
)
def test_what_a_target_lacks_is_refused_on_its_line(client, body, target, line, words):
    with pytest.raises(kiln.CompileError) as refusal:
        client.compile(script(body, A=zeros(1)), target=target)
    first = refusal.value.diagnostics[0]
    assert (first.line, words in first.message) == (line, True), first.message


def test_the_builder_makes_native_kernels(client):
    with kb.Function("f") as f:
        a = f.tensor("A", [2, 64], kb.int32)
        with f.device_entry([2], [64]):
            row, t = kb.cuda_block_idx("x"), kb.cuda_thread_idx("x")
            swizzled = kb.TileLayout([(64, 1)], swizzle=(0, 3, 3))
            tile = f.alloc_tensor(
                "tile", [64], kb.int32, scope="shared", layout=swizzled, align=128
            )
            total = f.alloc_tensor("total", [1], kb.int32, scope="local")
            f.ptx("add.s32", tile[t], a[row, t], 1)
            f.cuda_cta_sync()
            f.gpu_thread_allreduce(lambda x, y: [x + y], [tile[t]], [total], [t])
            a[row, t] = tile[63 - t] + total[0] + f.cuda_warp_max(t)
    given = counting(2, 64)
    result = given.copy()
    client.compile(f, target="sim")["f"](result)
    totals = (given + 1).sum(1, keepdims=True)
    assert (result == given[:, ::-1] + 1 + totals + (np.arange(64) | 31)).all()


def test_the_padding_before_dynamic_shared_memory_counts_against_the_limit(client):
    body = """
        T.device_entry()
        t = T.thread_id([4])
        few = T.alloc_shared((4,), "int32")
        many = T.alloc_buffer((58000,), "int32", scope="shared.dyn")
        few[t] = t
        many[t] = t
        A[t] = few[t] + many[t]
    """
    with pytest.raises(kiln.CompileError, match="233024 bytes of shared memory"):
        run(client, body, A=zeros(4))
