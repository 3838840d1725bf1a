"""Tensor maps, from a script to the simulator and to the driver."""

from textwrap import dedent, indent

import numpy as np
import pytest

import kiln
from arrays import counting
from stand_in_host import machine

# Moves the 8 x 16 box at (0, 0) of one map to (0, 0) of another. SOURCE is on line 15.
MOVE = """
@T.prim_func
def move(a: T.handle, b: T.handle, skip: T.int32):
    m, n = T.int64(), T.int64()
    A = T.match_buffer(a, (m, n), "float32")
    B = T.match_buffer(b, (8, 16), "float32")
    T.device_entry()
    t = T.thread_id([32])
    tile = T.alloc_shared((8, 16), "float32", align=1024)
    landed = T.alloc_shared((1,), "uint64")
    if t == 0:
        T.ptx.mbarrier.init.shared.b64(landed.data, 1)
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.data, 512)
        PRELUDE
        T.ptx[LOAD](tile.data, T.cuda.tensor_map(SOURCE), 0, 0, landed.data)
        T.cuda.mbarrier_wait(landed.data, 0)
        target = T.cuda.tensor_map(B.data, 64, 16, 8, 16, 16, 8)
        T.ptx.prefetch.tensormap(target)
        T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"](target, 0, 0, tile.data)
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group(0)
""".replace("LOAD", '"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"')
WHOLE = "A.data, 64, n, m, n, 16, 8"


def move(source=WHOLE, prelude="T.evaluate(0)"):
    return MOVE.replace("SOURCE", source).replace("PRELUDE", prelude)


def matrix_of(*shape):
    """It has no zero, which would pass for padding."""
    return counting(*shape, dtype="float32") + 1


def corner(matrix):
    box = np.zeros((8, 16), "float32")
    box[: matrix.shape[0], : matrix.shape[1]] = matrix[:8, :16]
    return box


def moved(client, script, matrix, skip=0, target="sim"):
    box = np.full((8, 16), np.nan, "float32")
    client.compile(script, target=target)["move"](matrix, box, skip)
    return box


@pytest.mark.parametrize("shape", [(20, 24), (5, 12), (1, 3), (0, 3), (5, 0)])
@pytest.mark.parametrize("source", [WHOLE, "A.data, 64, T.max(n, 1), T.max(m, 1), n, 16, 8"])
def test_a_map_follows_the_arguments_and_pads_with_zeros(client, source, shape):
    matrix = matrix_of(*shape)
    # It is only read.
    matrix.flags.writeable = False
    assert (moved(client, move(source), matrix) == corner(matrix)).all()


@pytest.mark.parametrize(
    ("pointer", "prelude"),
    [
        ("A.ptr_to([skip, 0])", "T.evaluate(0)"),
        ("T.ptr_byte_offset(A.data, 4 * n * skip, 'float32')", "T.evaluate(0)"),
        ("V.ptr_to([n * (skip - 1)])", "V = T.decl_buffer((n,), data=A.ptr_to([1, 0]))"),
    ],
)
def test_a_map_may_start_within_its_tensor(client, pointer, prelude):
    matrix = matrix_of(9, 20)
    script = move(f"{pointer}, 64, n, m - skip, n, 16, 8", prelude)
    assert (moved(client, script, matrix, skip=3) == corner(matrix[3:])).all()


def test_a_map_may_be_of_a_temporary(client):
    fill = """
        C = T.alloc_buffer((8, 16), "float32")
        for i, j in T.grid(8, 16):
            C[i, j] = 2 * A[i, j]
        T.device_entry()"""
    script = move("C.data, 64, 16, 8, 16, 16, 8").replace(
        "\n    T.device_entry()", indent(dedent(fill), "    ")
    )
    matrix = matrix_of(8, 16)
    assert (moved(client, script, matrix) == 2 * matrix).all()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("A.data, 64, n, m - t, n, 16, 8", "known before the launch"),
        ("A.data, 64, n, T.int32(B[0, 0]), n, 16, 8", "known before the launch"),
        ("tile.data, 64, 16, 8, 16, 16, 8", "must point into one tensor"),
        ("A.data, 16, n, m, n, 16, 8", "a swizzle of 0, 32, 64 or 128"),
        ("A.data, 64, n, m, 16, 8", "one stride fewer"),
    ],
)
def test_a_map_that_the_host_cannot_make_is_refused_on_its_line(client, source, words):
    with pytest.raises(kiln.CompileError) as refusal:
        client.compile(move(source).replace("if t == 0", "if t < skip"), target="sim")
    first = refusal.value.diagnostics[0]
    assert (first.line, words in first.message) == (15, True), first.message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (WHOLE, "a stride of 72 bytes"),
        ("A.data, 64, n, m, -16, 16, 8", "a stride of -64 bytes"),
        ("A.ptr_to([0, skip]), 64, n, m, 16, 16, 8", "starts 4 bytes past a multiple of 16"),
        ("A.data, 64, n, m, 16, 16, 256 + skip", "a side of 257"),
        ("A.data, 64, n, m, 16, 3, 8", "rows of 12 bytes"),
        ("A.data, 64, n, m, 16, 32, 8", "wider than its swizzle of 64"),
        ("A.data, 64, n, m * 1073741824, 16, 16, 8", "an extent of 2147483648"),
    ],
)
def test_a_map_that_no_card_takes_fails_the_launch(client, source, words):
    with pytest.raises(kiln.Error, match=f"line 15: a tensor map .*{words}"):
        moved(client, move(source), matrix_of(2, 18), skip=1)


def test_the_driver_encodes_maps_in_a_confined_executor(private_environment):
    with machine() as (daemon, host), daemon.connect() as client:
        host.teach(daemon, move(), check="data")
        for matrix in matrix_of(20, 24), matrix_of(5, 12), matrix_of(0, 4):
            assert (moved(client, move(), matrix, target="cuda") == corner(matrix)).all()
