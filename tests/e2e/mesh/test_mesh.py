"""Tensors, kernels and programs on a mesh of one daemon's executors."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import program_text
import scripts
from kiln.script import T
from mesh_models import BLOCKS, MATMUL, collectives, normal
from processes import alive, memory_bytes, until

MIB = 1 << 20
REDUCTIONS = {"P[sum]": np.sum, "P[prod]": np.prod, "P[min]": np.min, "P[max]": np.max}


@pytest.fixture(scope="module")
def client(shared_daemon):
    with shared_daemon.connect() as client:
        yield client


@pytest.fixture(scope="module")
def line(client):
    return client.mesh(4)


@pytest.fixture(scope="module")
def square(client):
    return client.mesh((2, 2))


@pytest.fixture(scope="module")
def simulators(client):
    return client.mesh(4, target="sim")


@pytest.fixture(scope="module")
def matmul(client):
    return client.compile(MATMUL)["matmul"]


def assert_holds(tensor, array, placement):
    """Checks each member's shard, by NumPy's own cuts."""
    assert (tensor.shape, tensor.dtype, tensor.placement) == (array.shape, array.dtype, placement)

    def check(shards, whole, spreads, mesh):
        if not mesh:
            np.testing.assert_array_equal(shards[0], whole, strict=True)
            return
        step = len(shards) // mesh[0]
        groups = [shards[start : start + step] for start in range(0, len(shards), step)]
        if reduction := REDUCTIONS.get(spreads[0]):
            groups = [[reduction(s, 0).astype(whole.dtype) for s in zip(*groups, strict=True)]]
        is_split = spreads[0].startswith("S")
        parts = np.array_split(whole, mesh[0], int(spreads[0][2])) if is_split else [whole]
        for group, part in zip(groups, itertools.cycle(parts)):
            check(group, part, spreads[1:], mesh[1:])

    check(tensor.shards(), array, placement.split(", "), tensor.mesh.shape)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("mesh", ["line", "simulators"])
def test_a_tensor_parallel_block_needs_one_all_reduce(request, client, mesh, block):
    BLOCKS[block].check(client, request.getfixturevalue(mesh))


@pytest.mark.parametrize(
    ("shape", "placements"),
    [
        ((3,), ["R", "S[0]", "S[1]", *REDUCTIONS]),
        ((2, 2), [f"{a}, {b}" for a in ("R", "S[0]", "S[1]", "P[sum]") for b in ("R", "S[0]")]),
    ],
)
def test_every_pair_of_placements_keeps_the_value(client, shape, placements):
    # Some of the shards are uneven, and some empty.
    arrays = [np.arange(-3, 2 * n - 3, dtype=np.int32).reshape(n, 2) for n in (7, 1)]
    with client.mesh(shape, target="interpreter") as mesh:
        for array, source in itertools.product(arrays, placements):
            tensor = mesh.tensor(array, source)
            assert np.array_equal(tensor.numpy(), array)
            for wanted in placements:
                assert_holds(tensor.redistribute(wanted), array, wanted)
            assert_holds(tensor, array, source)


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5),
        np.zeros((0, 3), np.float32),
        np.arange(30).reshape(5, 6).T % 3 == 0,
        np.arange(60, dtype=">i2").reshape(3, 4, 5)[:, ::-1],
        normal(700, 500),
    ],
    ids=["scalar", "empty", "bool", "strided", "large"],
)
def test_any_array_goes_there_and_back(square, array):
    there = f"S[{array.ndim - 1}], S[0]" if array.ndim else "R, R"
    tensor = square.tensor(array, there)
    assert np.array_equal(np.asarray(tensor), array)
    assert_holds(tensor.redistribute("R,R"), array.astype(tensor.dtype), "R, R")


@pytest.mark.parametrize(
    "placements",
    [
        ("S[0], R", "R, S[1]", "S[0], S[1]"),
        ("S[1], S[1]", "S[0], S[0]", "R, R"),
        ("S[0], S[1]", "S[1], R", "P[sum], S[0]"),
    ],
)
def test_a_kernel_runs_on_tensors_wherever_they_lie(square, matmul, placements):
    for m, k, n in ((9, 3, 5), (1, 17, 2)):
        a, b = normal(m, k), normal(k, n)
        c = square.zeros((m, n), "float32", placements[2])
        matmul(square.tensor(a, placements[0]), square.tensor(b, placements[1]), c)
        assert c.placement == placements[2]
        np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-5)


@pytest.mark.parametrize("placement", ["S[0]", "S[1]", "R"])
def test_a_tensor_may_be_both_read_and_written_as_on_one_device(line, matmul, placement):
    array = normal(6, 6)
    tensor = line.tensor(array, placement)
    matmul(tensor, tensor, tensor)
    matmul(array, array, array)
    np.testing.assert_allclose(tensor.numpy(), array, atol=1e-5)


def test_arrays_and_numbers_mix_with_placed_tensors(client, line):
    module = client.compile(scripts.BASICS)
    x, y = normal(6, 3), np.zeros((3, 6), np.float32).T
    module["scale"](line.tensor(x, "S[0]"), 2.0, y)
    assert np.array_equal(y, 2 * x)

    ramp = line.zeros(10, "int64", "S[0]")
    module["ramp"].enqueue(ramp)
    client.wait()
    assert_holds(ramp, np.arange(10), "S[0]")

    total = line.tensor(1, "R")
    assert len(module["count"].time(total, 2, repeat=3)) == 3
    assert_holds(total, np.array(7), "R")

    last = scripts.function('x: T.Buffer((10,), "int64")', "return x[9]", result="int64")
    assert client.compile(last)["f"](ramp) == 9


def test_a_program_returns_placed_tensors_and_sizes(client, line):
    weight = normal(10)
    body = f"""
        n = T.int64()
        w = {program_text.cite(weight)}
        y = {program_text.call("add", "x", "x")}
        z = {program_text.call("add", "u", "w", out=program_text.vector(10))}
        return (y, (z, R.shape([n])))
    """
    source = program_text.program(f"x: {program_text.VECTOR}, u: {program_text.vector(10)}", body)
    main = client.compile(source, weights=[weight])["main"]
    x, u = normal(7), normal(10, seed=1)
    placed = line.tensor(x, "S[0]"), line.tensor(u, "S[0]")
    y, (z, size) = main(*placed)
    assert_holds(y, x + x, "S[0]")
    assert_holds(z, u + weight, "S[0]")
    assert size == main(x, u)[1][1]
    assert np.array_equal(main(y, u, numpy=True)[0], 4 * x)
    assert sum(kernel.calls for kernel in main.profile(*placed, repeat=2)) >= 2


def test_a_jit_function_runs_on_a_mesh(line):
    @kiln.jit
    def double(x: T.Buffer((6,), "float32")):
        for i in range(6):
            x[i] = x[i] * 2

    tensor = line.tensor(normal(6), "S[0]")
    double(tensor)
    assert_holds(tensor, normal(6) * 2, "S[0]")


def test_the_listing_follows_the_placements_that_it_is_given(client):
    def show(stage, c, **more):
        placements = {"A": "S[1]", "B": "S[0]", "C": c}
        return client.show(MATMUL, stage, mesh=4, placements=placements, **more)

    assert collectives(show("sharded", "R")) == ["all-reduce"]
    assert collectives(show("sharded", "S[0]")) == ["reduce-scatter"]
    assert show("plan", "R", member=0) != show("plan", "R", member=3)


def test_threads_share_a_mesh(line):
    def turn(seed):
        array = normal(5, 6, seed=seed)
        assert_holds(line.tensor(array, "S[0]").redistribute("S[1]"), array, "S[1]")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(turn, range(12)))


def test_asyncio_has_the_same_mesh(shared_daemon):
    async def multiply(a, b):
        async with kiln.aio.connect(shared_daemon.address) as client:
            matmul = (await client.compile(MATMUL))["matmul"]
            async with await client.mesh(2) as mesh:
                rows = await mesh.tensor(a, "S[0]")
                product = await mesh.zeros((len(a), b.shape[1]), "float32", "S[0]")
                await matmul(rows, b, product)
                assert (product.mesh, product.placement) == (mesh, "S[0]")
                return await (await product.redistribute("R")).numpy()

    a, b = normal(5, 4), normal(4, 3)
    np.testing.assert_allclose(asyncio.run(multiply(a, b)), a @ b, atol=1e-5)


def test_equal_shards_share_one_binary(daemon):
    def compiles(rows):
        source = scripts.function(
            f'y: T.Buffer(({rows},), "int32")', f"for i in range({rows}):", "    y[i] = i"
        )
        kernel, y = client.compile(source)["f"], mesh.zeros(rows, "int32", "S[0]")
        before = client.status().compiles
        kernel(y)
        assert np.array_equal(y.numpy(), np.arange(rows))
        return client.status().compiles - before

    with daemon.connect() as client, client.mesh(4) as mesh:
        # Each member also has a plan, which holds no code.
        assert (compiles(40) - mesh.size, compiles(82) - mesh.size) == (1, 2)


@pytest.mark.parametrize("size", [2, 4])
def test_each_executor_holds_only_its_share(client, matmul, size):
    whole = 128 * MIB
    with client.mesh(size) as mesh:

        def multiply(depth):
            weight = mesh.zeros((depth, 4096), "float32", "S[1]")
            ones = np.ones((4096, 1), np.float32)
            # Pages count only once they are written.
            matmul(np.ones((depth, 1), np.float32), ones.T, weight)
            product = mesh.zeros((1, 4096), "float32", "R")
            matmul(np.ones((1, depth), np.float32), weight, product)
            assert (product.numpy() == depth).all()
            return weight

        multiply(1)
        before = [memory_bytes(pid, "VmRSS") for pid in mesh.pids]
        weight = multiply(whole // 4 // 4096)
        for pid, base in zip(mesh.pids, before, strict=True):
            assert 0.9 < (memory_bytes(pid, "VmHWM") - base) / (whole / size) < 1.25
        del weight


def test_a_mesh_ends_when_it_is_closed_or_dropped_or_with_its_client(shared_daemon):
    with shared_daemon.connect() as client:
        closed, dropped, kept = client.mesh(1), client.mesh(1), client.mesh(1)
        pids = [mesh.pids[0] for mesh in (closed, dropped, kept)]
        tensors = [mesh.tensor([1, 2], "S[0]") for mesh in (closed, dropped, kept)]
        closed.close()
        with pytest.raises(kiln.Error, match="the mesh is closed"):
            tensors[0].numpy()
        del dropped
        assert tensors.pop(1).redistribute("R").numpy().tolist() == [1, 2]
        until(lambda: list(map(alive, pids)) == [False, False, True])
    until(lambda: not alive(pids[2]))
    with pytest.raises(kiln.Error, match="the client is closed"):
        tensors[1].numpy()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((), {}, "from 1 to 32 axes, not 0"),
        ((2, 0), {}, "at least 1 device, not 0"),
        ((64, 64), {}, "limit of 1024 devices"),
        (2.5, {}, "an integer or a tuple"),
        (3, {"addresses": ["unix:/a", "unix:/b"]}, "2 addresses cannot share the 3 members"),
        (2, {"addresses": ["nowhere"]}, "bad address 'nowhere'"),
        (2, {"target": "cuda", "gpus": [1, 1]}, "GPU 1 is repeated: members 0 and 1"),
        (2, {"target": "cuda", "gpus": [0]}, "for each of the 2 members"),
        (2, {"gpus": [0, 1]}, "only for a mesh of cuda"),
        (2, {"threads": 0}, "threads must be a positive integer"),
        (2, {"timeout": 0}, "timeout must be positive"),
        (256, {}, "one daemon takes at most 255 members of a mesh, not 256"),
    ],
)
def test_a_bad_mesh_is_refused(client, shape, options, message):
    with pytest.raises(kiln.InvalidArgumentError, match=message):
        client.mesh(shape, **options)


def test_an_unknown_target_is_refused(client):
    with pytest.raises(kiln.Error, match="abacus"):
        client.mesh(2, target="abacus")


@pytest.mark.parametrize(
    ("placement", "message"),
    [
        ("S[0]", "wrong length: it needs an entry for each axis of the mesh 2x2, so 2, not 1"),
        ("R, S[2]", "splits axis 2, which is out of range for a tensor of rank 2"),
        ("R, S[-1]", r"has the entry 'S\[-1\]'"),
        ("P[min], P", "mixes two kinds of partial result"),
        (("R", "R"), "a placement is text"),
    ],
)
def test_a_bad_placement_is_refused(client, square, placement, message):
    array = normal(2, 2)
    for place in (
        lambda: square.tensor(array, placement),
        lambda: square.zeros((2, 2), "float32", placement),
        lambda: square.tensor(array, "R, R").redistribute(placement),
        lambda: client.show(MATMUL, "sharded", mesh=(2, 2), placements={"A": placement}),
    ):
        with pytest.raises(kiln.InvalidArgumentError, match=message):
            place()


def test_bad_arguments_are_refused_and_the_mesh_goes_on(client, line, square, matmul):
    array = normal(4, 4)
    a, c = line.tensor(array, "S[0]"), line.zeros((4, 4), "float32", "S[0]")
    on_sim = client.compile(scripts.module(scripts.SCALE), target="sim")["scale"]
    for call, message in (
        (lambda: matmul(a, c), "expected 3 arguments"),
        (lambda: matmul(a, square.tensor(array, "R, R"), c), "'B' is a tensor of another mesh"),
        (lambda: matmul(a, client.tensor(array), c), "'B' is a tensor of one device"),
        (lambda: matmul(a, line.tensor(normal(4, 4, 4), "S[2]"), c), "'B': expected a tensor"),
        (lambda: matmul(a, normal(5, 4), c), "^matmul: .*'B'"),
        (lambda: matmul(a, array.astype(np.float64), c), "^matmul: .*'B'.*float64"),
        (lambda: on_sim(a, 1.0, c), "compiled for sim, but its tensors are on a mesh of cpu"),
    ):
        with pytest.raises(kiln.LaunchError, match=message) as caught:
            call()
        assert (caught.value.kind, caught.value.tensors_lost) == ("bad_argument", False)
    with pytest.raises(kiln.InvalidArgumentError, match="bool cannot be a partial result"):
        line.zeros(4, bool, "P")
    matmul(a, array, c)
    np.testing.assert_allclose(c.numpy(), array @ array, atol=1e-5)


def test_a_program_refuses_another_mesh_than_its_annotations_cite(client, line):
    place = 'R.dist.redistribute(x, R.device_mesh((2,), [0, 1]), "S[0]")'
    source = program_text.program(f"x: {program_text.VECTOR}", f"return {place}")
    with pytest.raises(kiln.LaunchError, match="for a mesh of 2, not 4"):
        client.compile(source)["main"](line.tensor(normal(4), "R"))
    with pytest.raises(kiln.CompileError, match=r"repeat|twice"):
        client.compile(source.replace("[0, 1]", "[1, 1]"))
