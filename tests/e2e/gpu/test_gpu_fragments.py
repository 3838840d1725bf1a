"""TVM's wmma and mma intrinsics, on the simulator, against NumPy."""

import re
import textwrap

import ml_dtypes
import numpy as np
import pytest

from arrays import product
from bound_loops import timings
from outcomes import mistakes


def integers(*shape, dtype):
    """Their products are exact in every type, and in any order."""
    low = 0 if dtype == "uint8" else -2
    values = np.random.default_rng(sum(shape)).integers(low, 3, shape)
    return values.astype(getattr(ml_dtypes, dtype, dtype))


def run(client, script, *arguments, **options):
    client.compile(script, target="sim", **options)["f"](*arguments)


def ptx(client, script):
    return client.show(script, stage="ptx", target="cuda:sm_80")


def shape_of(client, script, buffer):
    lowered = client.show(script, after="bind-threads", target="cuda:sm_80")
    allocation = rf'{buffer}\w* = T.alloc_\w+\(([^\n]*?), "float16", scope="shared'
    shape = re.search(allocation, lowered)[1]
    return [int(extent) for extent in re.findall(r"\b\d+", shape)]


def one_tile(shape, dtype, sums, layout="row_major", source="shared", skew=0):
    """D = A * B + C by two warps, with numbered fragments. Each matrix has `skew` more columns."""
    m, n, k = shape
    order = slice(None, None, 1 if layout == "row_major" else -1)
    a, b, c = (
        (rows, width + skew) for rows, width in ((m, k)[order], (k, n)[order], (m, n)[order])
    )
    prefix = "S" if source == "shared" else ""

    def fetch(name, size):
        return f"""
        S{name} = T.alloc_buffer((2, *{size}), "{dtype}", scope="shared")
        for i in range({-(-size[0] * size[1] // 32)}):
            for x in T.thread_binding(32, thread="threadIdx.x"):
                if i * 32 + x < {size[0] * size[1]}:
                    at: T.let = i * 32 + x
                    row: T.let = at // {size[1]}
                    S{name}[w, row, at % {size[1]}] = {name}[w, row, at % {size[1]}]"""

    def matrix(name, size):
        return f'T.address_of({name}[w, 0, {skew}]), {size[1]}, "{layout}"'

    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((2, *{a}), "{dtype}"), B: T.Buffer((2, *{b}), "{dtype}"),
      C: T.Buffer((2, *{c}), "{sums}"), D: T.Buffer((2, *{c}), "{sums}")):
    for w in T.thread_binding(2, thread="threadIdx.y"):
        a = T.alloc_buffer(({m * k},), "{dtype}", scope="wmma.matrix_a")
        b = T.alloc_buffer(({k * n},), "{dtype}", scope="wmma.matrix_b")
        c = T.alloc_buffer(({2 * m * n},), "{sums}", scope="wmma.accumulator")
        {fetch("A", a) + fetch("B", b) if prefix else ""}
        T.tvm_load_matrix_sync(a.data, {m}, {n}, {k}, 0, {matrix(prefix + "A", a)})
        T.tvm_load_matrix_sync(b.data, {m}, {n}, {k}, 0, {matrix(prefix + "B", b)})
        T.tvm_load_matrix_sync(c.data, {m}, {n}, {k}, 0, {matrix("C", c)})
        T.tvm_mma_sync(c.data, 1, a.data, 0, b.data, 0, c.data, 0)
        T.tvm_store_matrix_sync(c.data, {m}, {n}, {k}, 1, {matrix("D", c)})
"""


SQUARE = (16, 16, 16)


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
@pytest.mark.parametrize(
    ("shape", "dtype", "sums", "source", "skew"),
    [
        (SQUARE, "float16", "float16", "shared", 0),
        (SQUARE, "float16", "float32", "shared", 8),
        (SQUARE, "float16", "float32", "shared", 3),
        (SQUARE, "float16", "float16", "global", 1),
        (SQUARE, "bfloat16", "float32", "global", 0),
        (SQUARE, "int8", "int32", "shared", 16),
        ((32, 8, 16), "float16", "float32", "shared", 0),
        ((32, 8, 16), "uint8", "int32", "shared", 0),
        ((8, 32, 16), "float16", "float16", "shared", 0),
        ((8, 32, 16), "int8", "int32", "shared", 0),
        ((16, 16, 8), "float32", "float32", "shared", 4),
    ],
)
def test_wmma_multiplies_a_tile(client, shape, dtype, sums, source, skew, layout):
    m, n, k = shape
    a, b = integers(2, m, k, dtype=dtype), integers(2, k, n, dtype=dtype)[::-1]
    c = integers(2, m, n, dtype=sums)

    def stored(matrix):
        matrix = matrix if layout == "row_major" else matrix.transpose(0, 2, 1)
        return np.ascontiguousarray(np.pad(matrix, ((0, 0), (0, 0), (skew, 0))))

    d = np.zeros_like(stored(c))
    script = one_tile(shape, dtype, sums, layout, source, skew)
    run(client, script, stored(a), stored(b), stored(c), d, check="all")
    np.testing.assert_array_equal(d, stored(product(a, b) + c))


def fetch(cache, rows, columns, top, left, value, lanes=8, attributes="{}"):
    return f"""
                for part in range({rows * columns // (128 * lanes)}):
                    for fy in T.thread_binding(4, thread="threadIdx.y"):
                        for fx in T.thread_binding(32, thread="threadIdx.x"):
                            for lane in T.vectorized({lanes}):
                                with T.sblock("fetch"):
                                    T.sblock_attr({attributes})
                                    at: T.let = ((part * 4 + fy) * 32 + fx) * {lanes} + lane
                                    r: T.let = {top} + at // {columns}
                                    c: T.let = {left} + at % {columns}
                                    {cache}[r, c] = {value}"""


def tile_of(name, buffer, row, column, dtype, scope, rows=16, columns=16):
    region = f"{row}:{row} + {rows}, {column}:{column} + {columns}"
    return (
        f'{name} = T.match_buffer({buffer}[{region}], ({rows}, {columns}), "{dtype}", '
        f'strides=("{name}_row", "{name}_one"), scope="{scope}", offset_factor=1)'
    )


def numbered(name):
    """The fragment of a matched region, as TVM's intrinsics give it."""
    offset, stride = f"{name}.elem_offset", f"{name}.strides[0]"
    return (
        f"{name}.data",
        f"{offset} // {stride} // 16 * ({stride} // 16) + {offset} % {stride} // 16",
    )


def tensorized(depth, outer="{}", inner="{}", attributes="{}"):
    """As dlight writes one, with a block for each 64 rows and a warp for each 32 by 32."""
    padded = f"({depth} + 63) // 64 * 64"
    i, j, k = "(bx * 4 + w // 2 * 2 + i) * 16", "(w % 2 * 2 + j) * 16", "(ko * 4 + ki) * 16"
    a = tile_of("a", "FA", i, k, "float16", "wmma.matrix_a")
    b = tile_of("b", "FB", k, j, "float16", "wmma.matrix_b")
    c = tile_of("c", "FC", i, j, "float32", "wmma.accumulator")
    fa, fb, fc = (", 16, 16, 16, ".join(numbered(name)) for name in "abc")
    rows = 's.access_ptr("r"), s.strides[0], "row_major"'
    from_a = f"T.if_then_else(c < {depth}, A[r, c], T.float16(0))"
    from_b = f"T.if_then_else(r < {depth}, B[r, c], T.float16(0))"
    return f"""
@T.prim_func(s_tir=True)
def f{"[n]" * (depth == "n")}(
    A: T.Buffer((128, {depth}), "float16"), B: T.Buffer(({depth}, 64), "float16"),
    C: T.Buffer((128, 64)),
):
    T.func_attr({{"tirx.noalias": True}})
    SA = T.sblock_alloc_buffer((128, {padded}), "float16", scope="shared.dyn")
    SB = T.sblock_alloc_buffer(({padded}, 64), "float16", scope="shared.dyn")
    FA = T.sblock_alloc_buffer((128, {padded}), "float16", scope="wmma.matrix_a")
    FB = T.sblock_alloc_buffer(({padded}, 64), "float16", scope="wmma.matrix_b")
    FC = T.sblock_alloc_buffer((128, 64), scope="wmma.accumulator")
    for bx in T.thread_binding(2, thread="blockIdx.x"):
        for w in T.thread_binding(4, thread="threadIdx.y"):
            for i, j in T.grid(2, 2):
                with T.sblock("fill"):
                    {c}
                    T.tvm_fill_fragment({fc}, 1)
            for ko in T.serial(({depth} + 63) // 64, annotations={outer}):
                {fetch("SA", 64, 64, "bx * 64", "ko * 64", from_a, attributes=attributes)}
                {fetch("SB", 64, 64, "ko * 64", 0, from_b, attributes=attributes)}
                for ki in T.serial(4, annotations={inner}):
                    for i in range(2):
                        with T.sblock("a"):
                            {a}
                            {tile_of("s", "SA", i, k, "float16", "shared.dyn")}
                            T.tvm_load_matrix_sync({fa}, {rows})
                    for j in range(2):
                        with T.sblock("b"):
                            {b}
                            {tile_of("s", "SB", k, j, "float16", "shared.dyn")}
                            T.tvm_load_matrix_sync({fb}, {rows})
                    for i, j in T.grid(2, 2):
                        with T.sblock("c"):
                            {a}
                            {b}
                            {c}
                            T.tvm_mma_sync({", ".join(", ".join(numbered(x)) for x in "cabc")})
            for i, j in T.grid(2, 2):
                with T.sblock("store"):
                    {c}
                    {tile_of("g", "C", i, j, "float32", "global")}
                    T.tvm_store_matrix_sync({fc}, g.access_ptr("w"), g.strides[0], "row_major")
"""


INNER = timings([0, 0, 1], [0, 1, 2])
SCHEDULES = {
    "plain": {},
    "through registers": {
        "outer": timings([0, 0, 0, 0, 0, 1, 1], [0, 3, 1, 4, 5, 2, 6]),
        "inner": INNER,
        "attributes": {"double_buffer_scope": 0, "tirx.manifest_shared_memory_local_stage": 1},
    },
    "asynchronous": {"outer": timings([0, 0, 1, 2, 2], [0, 1, 3, 2, 4], [0]), "inner": INNER},
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_tensorized_product_of_any_depth(client, schedule):
    script = tensorized("n", **SCHEDULES[schedule])
    assert (len(shape_of(client, script, "SA")) == 2) == (schedule == "plain")
    kernel = client.compile(script, target="sim")["f"]
    for depth in (0, 5, 64, 128, 200, 330):
        a, b = integers(128, depth, dtype="float16"), integers(depth, 64, dtype="float16")
        c = np.zeros((128, 64), "float32")
        kernel(a, b, c)
        np.testing.assert_array_equal(c, product(a, b) + 1)


@pytest.mark.parametrize(
    ("schedule", "copies", "barriers"),
    [("plain", 1, 2), ("through registers", 2, 1), ("asynchronous", 3, 1)],
)
def test_fragments_stay_in_registers_and_stages_share_a_barrier(client, schedule, copies, barriers):
    script = tensorized(4096, **SCHEDULES[schedule])
    code = ptx(client, script)
    assert "ldmatrix" in code
    assert ".local" not in code
    assert ("cp.async.cg" in code) == (schedule == "asynchronous")
    assert shape_of(client, script, "SA") == [copies] * (copies > 1) + [64, 72]
    source = client.show(script, stage="cuda", target="cuda:sm_80")
    steady = re.search(r"\n  for \(int ko\w* = 0; \w+ < 6\d;.*?\n  }", source, re.DOTALL)[0]
    assert steady.count("__syncthreads") == barriers


@pytest.mark.parametrize(("offset", "row"), [(24, 88), (4, 72)])
def test_buffer_dim_align_is_followed_if_it_suits_ldmatrix(client, offset, row):
    script = tensorized(128, attributes={"buffer_dim_align": [[0, 0, 32, offset]]})
    assert shape_of(client, script, "SA") == [64, row]


def test_a_loop_on_the_host_may_hold_the_launch(client):
    head, kernel = tensorized(64).split("    for bx in")
    script = (
        head + "    for again in range(2):\n" + textwrap.indent("    for bx in" + kernel, "    ")
    )
    a, b = integers(128, 64, dtype="float16"), integers(64, 64, dtype="float16")
    c = np.zeros((128, 64), "float32")
    run(client, script, a, b, c)
    np.testing.assert_array_equal(c, product(a, b) + 1)


def by_instructions(dtype, sums, scope, fill="T.mma_fill(8, c.data, 0)"):
    """A 16 by 16 product, in the classic spelling, from copies that the script waits for."""
    per = 2 if dtype == "float16" else 4
    k = 8 * per
    shape = "(32, {})" if scope == "warp" else "({},)"
    own = "x * {}" if scope == "warp" else "0"
    a, c = own.format(4 * per), own.format(8)
    rows_of_b = "x % 16 * 16 + x // 16 * 8" if per == 2 else "16"
    rows_of_a = f"x % 16 * {k} + x // 16 * {k // 2}"
    types = f'"{dtype}", "{dtype}", "{sums}"'
    mma = f'T.ptx_mma("{sums}", "m16n8k{k}", "row", "col", {types}, a.data, {a}'
    return f"""
from tvm.script import tir as T
@T.prim_func
def f(A: T.Buffer((16, {k}), "{dtype}"), B: T.Buffer(({k}, 16), "{dtype}"),
      C: T.Buffer((16, 16), "{sums}")):
    SA = T.alloc_buffer((16, {k}), "{dtype}", scope="shared")
    SB = T.alloc_buffer(({k}, 16), "{dtype}", scope="shared")
    a = T.alloc_buffer({shape.format(4 * per)}, "{dtype}", scope="{scope}")
    b = T.alloc_buffer({shape.format(4 * per)}, "{dtype}", scope="{scope}")
    c = T.alloc_buffer({shape.format(8)}, "{sums}", scope="{scope}")
    x = T.launch_thread("threadIdx.x", 32)
    T.ptx_cp_async("{dtype}", SA.data, x * {4 * per}, A.data, x * {4 * per}, 16, x < 30)
    T.ptx_cp_async(SB.data, x * {4 * per}, B.data, x * {4 * per}, 16, dtype="{dtype}")
    T.ptx_commit_group()
    T.ptx_wait_group(0)
    {fill}
    T.ptx_ldmatrix("{dtype}", False, 4, ".b16", a.data, {a}, SA.data, {rows_of_a})
    T.ptx_ldmatrix(True, 4, ".b16", b.data, {a}, SB.data, {rows_of_b}, dtype="{dtype}")
    {mma}, b.data, {a}, c.data, {c}, False)
    {mma}, b.data, {a} + {2 * per}, c.data, {c} + 4, False)
    T.mma_store("{sums}", 16, 16, C.access_ptr("w"), c.data, 0, 16)
"""


ANOTHER_LANES = "for i in range(8): c[31 - x, i] = 0"


@pytest.mark.parametrize(
    "script",
    [
        ("float16", "float16", "warp"),
        ("float16", "float32", "local"),
        ("float16", "float16", "local"),
        ("int8", "int32", "warp"),
        ("int8", "int32", "local"),
        ("float16", "float32", "warp", ANOTHER_LANES),
    ],
)
def test_the_operators_for_single_instructions(client, script):
    dtype, sums = script[:2]
    k = 16 if dtype == "float16" else 32
    a, b, c = (
        integers(16, k, dtype=dtype),
        integers(k, 16, dtype=dtype)[::-1].copy(),
        np.ones((16, 16), sums),
    )
    run(client, by_instructions(*script), a, b, c)
    a[15] = 0
    np.testing.assert_array_equal(c, product(a, b))
    code = ptx(client, by_instructions(*script))
    assert code.count("cp.async.cg") == 2
    assert ("st.shared" in code) == (ANOTHER_LANES in script)


def auto_copied(sums):
    """As MetaSchedule writes one for m16n8k8, whose copies are plain loops with an annotation."""
    a = tile_of("a", "FA", "(w * 2 + i) * 16", "k * 8", "float16", "m16n8k8.matrixA", 16, 8)
    b = tile_of("b", "FB", "k * 8", "j * 8", "float16", "m16n8k8.matrixB", 8, 8)
    c = tile_of("c", "FC", "(w * 2 + i) * 16", "j * 8", sums, "m16n8k8.matrixC", 16, 8)

    def place(name):
        return f"{name}.data, {name}.elem_offset // {name}.strides[0] // 8 * 2"

    return f"""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((64, 24), "float16"), B: T.Buffer((24, 32), "float16"),
      C: T.Buffer((64, 32), "{sums}")):
    SA = T.sblock_alloc_buffer((64, 24), "float16", scope="shared.dyn")
    SB = T.sblock_alloc_buffer((24, 32), "float16", scope="shared.dyn")
    FA = T.sblock_alloc_buffer((64, 24), "float16", scope="m16n8k8.matrixA")
    FB = T.sblock_alloc_buffer((24, 32), "float16", scope="m16n8k8.matrixB")
    FC = T.sblock_alloc_buffer((64, 32), "{sums}", scope="m16n8k8.matrixC")
    for w in T.thread_binding(2, thread="threadIdx.y"):
        for x in T.thread_binding(32, thread="threadIdx.x"):
            for i, j, v in T.grid(4, 4, 2):
                FC[w * 32 + i * 8 + x // 4, j * 8 + x % 4 * 2 + v] = 3
        with T.sblock("own rows"):
            T.sblock_attr({{"auto_copy": True, "vector_bytes": 8, "permuted_layout": "g2s_A"}})
            for i, j in T.grid(32, 24):
                SA[w * 32 + i, j] = A[w * 32 + i, j]
        with T.sblock("all"):
            T.sblock_attr({{"auto_copy": True}})
            for i, j in T.grid(24, 32):
                SB[i, j] = B[i, j]
        for k in range(3):
            with T.sblock("a"):
                T.sblock_attr({{"permuted_layout": "s2l_A"}})
                {tile_of("s", "SA", "w * 32", "k * 8", "float16", "shared.dyn", 32, 8)}
                {tile_of("a", "FA", "w * 32", "k * 8", "float16", "m16n8k8.matrixA", 32, 8)}
                for x in T.thread_binding(32, thread="threadIdx.x"):
                    T.ptx_legacy.ldmatrix(False, 4, ".b16", {place("a")}, s.access_ptr("r"),
                                          x * s.strides[0])
            with T.sblock("b"):
                {tile_of("s", "SB", "k * 8", 0, "float16", "shared.dyn", 8, 32)}
                {tile_of("b", "FB", "k * 8", 0, "float16", "m16n8k8.matrixB", 8, 32)}
                for x in T.thread_binding(32, thread="threadIdx.x"):
                    T.ptx_legacy.ldmatrix(True, 4, ".b16", {place("b")}, s.access_ptr("r"),
                                          x % 8 * s.strides[0] + x // 8 * 8)
            for i, j in T.grid(2, 4):
                with T.sblock("c"):
                    {a}
                    {b}
                    {c}
                    T.ptx_legacy.mma("m16n8k8", "row", "col", "fp16", "fp16", "{sums}",
                                     {place("a")}, {place("b")}, {place("c")}, False)
        with T.sblock("result"):
            T.sblock_attr({{"auto_copy": True}})
            for i, j in T.grid(32, 32):
                C[w * 32 + i, j] = FC[w * 32 + i, j]
"""


@pytest.mark.parametrize("sums", ["float16", "float32"])
def test_auto_copy_spreads_over_threads_and_over_the_lanes_of_a_fragment(client, sums):
    a, b = integers(64, 24, dtype="float16"), integers(24, 32, dtype="float16")
    c = np.zeros((64, 32), sums)
    run(client, auto_copied(sums), a, b, c)
    np.testing.assert_array_equal(c, product(a, b) + 3)
    assert re.search(r"st\.shared\.v4\.[bu]32", ptx(client, auto_copied(sums)))


NATIVE = """
@T.prim_func
def f(A: T.Buffer((32, 16), "float16"), C: T.Buffer((32, 16))):
    T.device_entry()
    t = T.thread_id([64])
    a = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_a")
    b = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_b")
    c = T.alloc_buffer((16, 16), scope="wmma.accumulator")
    T.gpu_fill_fragment(b.data, 16, 16, 16, 0, 2)
    T.gpu_fill_fragment(c.data, 16, 16, 16, 0, 0)
    T.gpu_load_matrix_sync(a.data, 16, 16, 16, 0, A.ptr_to([t // 32 * 16, 0]), 16, "row_major")
    T.gpu_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 0)
    T.gpu_store_matrix_sync(c.data, 16, 16, 16, 0, C.ptr_to([t // 32 * 16, 0]), 16, "row_major")
"""


def test_a_native_kernel_has_fragments_in_each_warp(client):
    a, c = integers(32, 16, dtype="float16"), np.zeros((32, 16), "float32")
    run(client, NATIVE, a, c)
    np.testing.assert_array_equal(c, product(a, np.full((16, 16), 2)))


FILL = "T.gpu_fill_fragment(c.data, 16, 16, 16, 0, 0)"
LEGACY = by_instructions("int8", "int32", "warp")


@pytest.mark.parametrize(
    ("script", "old", "new", "reason"),
    [
        (NATIVE, "[64]", "[48]", "a constant multiple of 32"),
        (NATIVE, FILL, "c[0, 0] = 0", "only the elements that it holds"),
        (NATIVE, FILL, "T.gpu_fill_fragment(C.data, 16, 16, 16, 0, 0)", "a fragment is the .data"),
        (NATIVE, FILL, "T.gpu_fill_fragment(c.data, 8, 8, 32, 0, 0)", "not 8x8x32"),
        (NATIVE, FILL, "T.gpu_fill_fragment(c.data, 32, 8, 16, 0, 0)", "the same m, n and k"),
        (NATIVE, FILL, "T.tvm_bmma_sync(c.data, 0)", "no type narrower than a byte"),
        (NATIVE, "a.data, 0, b.data", "b.data, 0, a.data", "a matrix_a, a matrix_b"),
        (
            NATIVE,
            '"float16", scope="wmma.matrix_b"',
            '"int8", scope="wmma.matrix_b"',
            "float16 and int8",
        ),
        (
            NATIVE,
            '"float16", scope="wmma.matrix_b"',
            '"float64", scope="wmma.matrix_b"',
            "of float64",
        ),
        (NATIVE, "A.ptr_to", "C.ptr_to", "needs a pointer to float16"),
        (auto_copied("float16"), '"m16n8k8", "row"', '"m16n8k16", "row"', "large enough"),
        (LEGACY, "m16n8k32", "m16n8k7", "not a PTX instruction"),
        (LEGACY, '"row", "col"', '"col", "col"', "'row' and 'col'"),
        (LEGACY, ", False)", ")", "whether to saturate"),
        (LEGACY, "False, 4,", "False, 3,", "1, 2 or 4 matrices"),
        (LEGACY, "SA.data, x % 16", "A.data, x % 16", "ldmatrix reads shared memory"),
        (LEGACY, '"int32", a.data', '"int32", A.data', "'local' or 'warp'"),
        (LEGACY, '"int8", "int8", "int32"', '"e4m3", "e4m3", "fp32"', "needs sm_89"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_misuse_is_refused_with_its_reason(client, script, old, new, reason):
    assert old in script
    diagnostic = mistakes(client.compile, script.replace(old, new), "cuda:sm_80").diagnostics[0]
    assert reason in diagnostic.message
    assert diagnostic.line > 3


def test_a_cpu_points_to_the_simulator(client):
    for script in (NATIVE, LEGACY):
        assert '"sim"' in mistakes(client.compile, script, "cpu").diagnostics[0].message
