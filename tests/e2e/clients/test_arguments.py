"""What Python objects mean as a kernel's arguments."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import kiln
import scripts
from arrays import grid, read_only, unaligned

LAYOUTS = {
    "row-major": grid,
    "fortran": lambda: np.asfortranarray(grid()),
    "sliced": lambda: grid(8, 12)[::2, 1::2],
    "reversed": lambda: grid()[::-1, ::-1],
    "big-endian": lambda: grid().astype(">f4"),
    "unaligned": lambda: unaligned(grid()),
    "empty": lambda: grid(0, 3),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_read_and_written(client, basics, make):
    x, y = read_only(make()), make()
    basics["scale"](x, 3, y)
    assert_array_equal(y, x * 3)
    assert_array_equal(client.tensor(x).numpy(), x)


def test_writing_a_view_leaves_the_rest_of_its_base(basics):
    base, expected = grid(), grid()
    basics["scale"](np.broadcast_to(np.float32(1), (4, 3)), -1, base[:, ::2])
    expected[:, ::2] = -1
    assert_array_equal(base, expected)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_every_dtype_makes_the_round_trip(client, target):
    copies = client.compile(scripts.COPIES, target=target)
    for dtype in scripts.DTYPES:
        x, y = np.array([0, 1, 2, 96]).astype(dtype), np.zeros(4, dtype)
        copies[f"copy_{dtype}"](x, y)
        assert y.tobytes() == x.tobytes()
        assert client.tensor(x).numpy().dtype == x.dtype


def test_scalars_of_python_and_numpy(basics):
    total = np.array(0)
    for step in (1, True, np.True_, np.uint8(2), np.array(3), 1 << 40):
        basics["count"](total, step)
    assert total == 8 + (1 << 40)
    for by in (2, 2.0, np.float16(2), ml_dtypes.bfloat16(2)):
        y = grid()
        basics["scale"](grid(), by, y)
        assert_array_equal(y, grid() * 2)


def test_an_array_passed_twice_is_one_tensor(client):
    twice = client.compile("""\
@T.prim_func(s_tir=True)
def twice(a: T.Buffer((1,), "int64"), b: T.Buffer((1,), "int64")):
    a[0] = a[0] + 1
    b[0] = b[0] + 1
""")["twice"]
    x = np.array([0])
    twice(x, x)
    twice(x, x[:])
    assert x[0] == 4


def test_interleaved_views_do_not_overlap(basics):
    base = grid()
    basics["scale"](base[:, ::2], 2, base[:, 1::2])
    assert_array_equal(base[:, 1::2], grid()[:, ::2] * 2)


def test_a_parameter_with_strides_sees_the_arrays_own(client):
    base = np.arange(16, dtype=np.int32).reshape(2, 8)
    expected = base.copy()
    expected[:, 2:5] += 100
    client.compile(scripts.PITCHED)["pitched"](base[:, 2:5])
    assert_array_equal(base, expected)


SHARED = grid(5, 6)
REFUSALS = {
    "count": ((grid(), 2.0), ["3", "2", "x, by, y"]),
    "list": (([1.0], 2.0, grid()), ["'x'", "float32[n, m]", "list"]),
    "none": ((grid(), 2.0, None), ["'y'", "NoneType"]),
    "number for tensor": ((1.0, 2.0, grid()), ["'x'", "float32[n, m]", "got float"]),
    "tensor for number": ((grid(), grid(), grid()), ["'by'", "scalar", "float32[4, 6]"]),
    "text": ((grid(), "2", grid()), ["'by'", "str"]),
    "huge": ((grid(), 1 << 64, grid()), ["'by'", "65 bits"]),
    "complex": ((grid().astype(complex), 2.0, grid()), ["'x'", "complex128"]),
    "dtype": ((grid(), 2.0, grid().astype(float)), ["'y'", "float32", "float64"]),
    "rank": ((grid().ravel(), 2.0, grid()), ["'x'", "24"]),
    "extent": ((grid(), 2.0, grid(4, 7)), ["'y'", "6", "7"]),
    "read-only": ((grid(), 2.0, read_only(grid())), ["'y'", "read-only"]),
    "overlap": ((SHARED[1:], 2.0, SHARED[:-1]), ["'x'", "'y'", "overlap"]),
    "self-overlap": ((grid(), 2.0, as_strided(grid(), (4, 6), (4, 4))), ["'y'", "overlap"]),
}


@pytest.mark.parametrize(("arguments", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_wrong_argument_is_named(basics, arguments, words):
    with pytest.raises(kiln.LaunchError) as caught:
        basics["scale"](*arguments)
    assert (caught.value.kind, caught.value.tensors_lost) == ("bad_argument", False)
    assert all(word in str(caught.value) for word in words), caught.value


def test_a_tensor_of_another_client_is_refused(shared_daemon, basics):
    with shared_daemon.connect() as other:
        foreign = other.tensor(grid())
        with pytest.raises(kiln.LaunchError, match=r"'y'.*another client"):
            basics["scale"](grid(), 2.0, foreign)


def test_a_fault_names_the_index_and_leaves_arrays_alone(client, basics):
    kept, y = client.tensor(grid()), np.full(3, -1, np.float32)
    with pytest.raises(kiln.LaunchError, match=r"(?s)(?=.*table)(?=.*77)") as caught:
        basics["take"](np.ones(4, np.float32), np.array([0, 1, 77]), y)
    assert (caught.value.kind, caught.value.tensors_lost) == ("fault", False)
    assert_array_equal(y, -1)
    assert_array_equal(kept.numpy(), grid())


@pytest.mark.parametrize(("dtype", "length"), [("uint8", 200), ("int8", -56), ("int16", 456)])
def test_a_shape_wraps_as_the_kernels_own_arithmetic_does(client, dtype, length):
    size = f'T.Cast("int64", T.Cast("{dtype}", n)) + 60'
    fill = client.compile(f"""
@T.prim_func
def fill(n: T.int64, a: T.handle):
    A = T.match_buffer(a, ({size},), "int64")
    for i in range({size}):
        A[i] = i
""")["fill"]
    fill(456, a := np.zeros(length + 60, "int64"))
    assert_array_equal(a, np.arange(length + 60))
