"""Programs, from their plans to their results, on every target."""

import random

import grpc
import numpy as np
import pytest

import kiln
from arrays import ramp
from kiln.v1 import service_pb2 as pb
from program_text import LAYERS, VECTOR, add_reversed, call, function, line_of, program, vector
from stand_in_host import machine

TARGETS = ["cpu", "interpreter", "sim"]
MIB = 1 << 20
X = f"x: {VECTOR}"
XY = f"x: {VECTOR}, y: {VECTOR}"

LOOKUP = program(
    f"{X}, at: {vector(2, 'int32')}",
    f"""
    doubled = {call("add", "x", "x")}
    picked = {call("take", "doubled", "at", out=vector(2))}
    return picked
    """,
)
SIZED_BY_DATA = program(
    f"sizes: {vector(2, 'int64')}",
    f"""
    rows, columns = R.tensor_to_shape(sizes)
    flat = {call("count_up", out=vector("rows * columns"))}
    return R.reshape(flat, (rows, columns)), columns
    """,
)


def failure(run, kind):
    with pytest.raises(kiln.LaunchError) as caught:
        run()
    assert caught.value.kind == kiln.LaunchErrorKind[kind], caught.value
    return str(caught.value)


def random_program(seed, length):
    """Gives a script, and the same steps as NumPy code. Both take x and y."""
    rng = random.Random(seed)
    tensor = vector(length)
    script, mirror, names = [], [], ["x", "y"]
    for step in range(rng.randint(4, 14)):
        a, b, new = rng.choice(names), rng.choice(names), f"t{step}"
        numbers = [float(rng.randint(-3, 3)) for _ in range(length)]
        pair = f"[{tensor}, {tensor}]"
        said, meant = rng.choice(
            [
                (call("add", a, b, out=tensor), f"{a} + {b}"),
                (call("copy", a, out=tensor), f"{a}.copy()"),
                (f"R.reshape(R.reshape({a}, (2, -1)), (-1,))", a),
                (add_reversed(a, b, out=tensor), f"np.add({a}, {b}[::-1].copy(), out={a})"),
                (call("sum_and_gap", a, b, out=pair) + "[1]", f"{a} - {b}"),
                (f'R.const({numbers}, "float32")', f"np.float32({numbers})"),
                (call("count_up", out=tensor), f"np.arange({length}, dtype=np.float32)"),
            ]
        )
        script.append(f"{new} = {said}")
        mirror.append(f"{new} = {meant}")
        names.append(new)
    returned = "{}, ({}, {}), {}".format(*rng.choices(names, k=3), names[-1])
    source = program(f"x: {tensor}, y: {tensor}", "\n".join([*script, f"return {returned}"]))
    return source, "\n".join([*mirror, f"returned = {returned}"])


@pytest.mark.parametrize(("target", "seeds"), [("cpu", 150), ("interpreter", 25), ("sim", 25)])
def test_random_programs_agree_with_numpy(client, target, seeds):
    for seed in range(seeds):
        source, mirror = random_program(seed, 6)
        main = client.compile(source, target)["main"]
        x, y = ramp(6), ramp(6) ** 2
        expected = {"np": np, "x": x.copy(), "y": y.copy()}
        # The second run starts from what the first wrote, but from the weights as they were.
        for _ in range(2):
            exec(mirror, expected)
            first, (second, third), last = main(x, y, numpy=True)
            one, (two, three), four = expected["returned"]
            wanted = [one, two, three, four, expected["x"], expected["y"]]
            np.testing.assert_array_equal([first, second, third, last, x, y], wanted, source)


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_may_change_between_runs_and_be_zero(client, target):
    main = client.compile(LAYERS, target)["main"]
    kept = {n: main(ramp(n), ramp(n) + 1) for n in (5, 5000, 0, 70, 1)}
    for n, result in kept.items():
        np.testing.assert_array_equal(result, 7 * ramp(n) + 3)
    assert "main: parameter 'y' expects shape (2,)" in failure(
        lambda: main(ramp(2), ramp(3)), "BAD_ARGUMENT"
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_may_come_from_data(client, target):
    main = client.compile(SIZED_BY_DATA, target)["main"]
    for rows, columns in [(2, 3), (2, 3), (3, 2), (0, 4)]:
        table, size = main(np.array([rows, columns]))
        np.testing.assert_array_equal(table, ramp(rows * columns).reshape(rows, columns))
        assert size == columns
    for sizes, kind, words in [
        ([-1, 2], "BAD_ARGUMENT", "'flat': shape (-2,) has a negative extent"),
        ([-1, -2], "BAD_ARGUMENT", "shape (-1, -2) has a negative extent"),
        ([1 << 40, 1 << 40], "BAD_ARGUMENT", "overflows"),
        ([1 << 20, 1 << 19], "OUT_OF_MEMORY", "--session-memory"),
    ]:
        assert words in failure(lambda sizes=sizes: main(np.array(sizes)), kind)


def test_sizes_are_checked_as_the_program_runs(client):
    source = program(X, "return R.reshape(x, (2, -1))")
    main = client.compile(source)["main"]
    assert main(ramp(6)).shape == (2, 3)
    message = failure(lambda: main(ramp(5)), "BAD_ARGUMENT")
    assert message.startswith(f"main, line {line_of(source, 'R.reshape')}: a reshape must keep")
    assert "n = 5" in message

    source = program(f"{X}, y: {vector(repr('m'))}", f"return {call('add', 'x', 'y')}")
    message = failure(lambda: client.compile(source)["main"](ramp(2), ramp(3)), "BAD_ARGUMENT")
    assert message.startswith(f"main, line {line_of(source, 'Module.add')}: add: parameter 'B'")

    source = program(f"sizes: {vector(repr('n'), 'int32')}", "return sizes[1]")
    second = client.compile(source)["main"]
    assert second(np.int32([4, -7])) == -7
    assert "index 1 is out of bounds" in failure(lambda: second(np.int32([4])), "FAULT")


@pytest.mark.parametrize("target", TARGETS)
def test_a_fault_names_the_kernel_and_both_lines(client, target):
    client.compile(LOOKUP, target)
    source = "\n\n" + LOOKUP.replace("table", "rows").replace("take", "gather")
    main = client.compile(source, target)["main"]
    message = failure(lambda: main(ramp(4), np.int32([0, 9])), "FAULT")
    outer, inner = line_of(source, "Module.gather"), line_of(source, "rows[at[i]]")
    assert message.startswith(f"main, line {outer}: gather, line {inner}: index 9 is out of bounds")
    assert "'rows'" in message
    np.testing.assert_array_equal(main(ramp(4), np.int32([3, 1])), [6, 2])


def test_a_refusal_cites_the_kernels_own_line(client):
    source = LAYERS.replace(
        "range(n):\n            B[i] = A[i] *", "LOOP:\n            B[i] = A[i] *"
    )
    source = source.replace("LOOP", 'T.thread_binding(n, "threadIdx.x")')
    with pytest.raises(kiln.CompileError) as caught:
        client.compile(source)
    assert [found.line for found in caught.value.diagnostics] == [line_of(source, "threadIdx.x")]


@pytest.mark.parametrize("target", TARGETS)
def test_a_written_parameter_is_returned_as_itself(client, target):
    main = client.compile(program(XY, f"return {add_reversed('x', 'y')}, y"), target)["main"]
    assert [parameter.written for parameter in main.parameters] == [True, False]
    x, y = client.tensor(ramp(3), target), client.tensor(ramp(3), target)
    same, copied = main(x, y)
    main(y, x)
    main(x, copied)
    np.testing.assert_array_equal([x, same, copied], [[4, 3, 2], [4, 3, 2], ramp(3)])
    # What it only reads has the values from before the launch.
    np.testing.assert_array_equal(main(x, x), [[6, 6, 6], [4, 3, 2]])


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_each_kernel_can_be_timed(client, target):
    main = client.compile(LAYERS, target)["main"]
    times = main.profile(ramp(64), ramp(64), repeat=3)
    assert {time.name: time.calls for time in times} == {"add": 2, "scale": 1}
    assert all(time.seconds > 0 for time in times)
    assert [seconds > 0 for seconds in main.time(ramp(64), ramp(64), repeat=3)] == [True] * 3


@pytest.mark.parametrize("argument", ["x", 'R.const([1.0], "float32")'])
def test_a_deadline_names_the_program_and_others_load_again(client, argument):
    main = client.compile(LOOKUP)["main"]
    main(ramp(4), np.int32([0, 1]))
    one = vector(1)
    endless = client.compile(program(f"x: {one}", f"return {call('spin', argument, out=one)}"))
    message = failure(lambda: endless["main"](ramp(1), timeout=0.1), "DEADLINE")
    assert "program 'main' passed its deadline" in message
    np.testing.assert_array_equal(main(ramp(4), np.int32([3, 1])), [6, 2])


def test_a_gpu_only_queues_the_steps():
    with machine() as (daemon, host):
        host.teach(daemon, LAYERS)
        with daemon.connect() as client:
            main = client.compile(LAYERS, "cuda")["main"]
            x = client.tensor(ramp(100), "cuda")
            np.testing.assert_array_equal(main(x, x), 7 * ramp(100))
            client.wait()
            host.calls()
            for _ in range(10):
                main.enqueue(x, x)
            client.wait()
            calls = host.calls()
            assert calls.pop("wait", 0) <= 1
            assert calls == {"launch": 3, "graph built": 1, "graph launch": 9}
            assert {time.name for time in main.profile(x, x, repeat=2)} == {"add", "scale"}
            assert len(main.time(x, x, repeat=2)) == 2


def test_memory_follows_liveness_and_gives_way(start_daemon):
    daemon = start_daemon("--session-memory", "36M")
    steps = "\n".join(f"x = {call('add', 'x', 'y')}" for _ in range(40))
    with daemon.connect() as client:
        main = client.compile(program(XY, steps + "\nreturn x"))["main"]
        ones = client.tensor(np.ones(2 * MIB, np.float32))
        assert (main(ones, ones, numpy=True) == 41).all()
        # The program keeps 16 MiB for its next run, until something else needs them.
        others = [client.zeros(2 * MIB, "float32") for _ in range(3)]
        assert "--session-memory" in failure(lambda: main(ones, ones), "OUT_OF_MEMORY")
        others.clear()
        assert (main(ones, ones, numpy=True) == 41).all()


def test_more_kernels_than_stay_linked(start_daemon):
    count = 2100
    source = "@I.ir_module\nclass Module:\n" + "".join(
        f"    @T.prim_func(private=True)\n    def k{i}(A: T.Buffer((1,), 'int32')):\n"
        f"        A[0] = A[0] + {i}\n"
        for i in range(count)
    )
    calls = "".join(f"Module.k{i}(x)\n" for i in range(count))
    source += function(f"x: {vector(1, 'int32')}", calls + "return x")
    total = np.int32([0])
    with start_daemon("--cache-size", "0").connect() as client:
        client.compile(source, "interpreter")["main"].time(total, repeat=2)
    assert total[0] == 2 * sum(range(count))


def test_models_and_single_kernels_share_their_entries(daemon):
    alone = LAYERS.split("    @R.function")[0].replace(
        "(private=True)\n    def add(", "\n    def f("
    )
    with daemon.connect() as client:
        key = client.compile(alone)["f"].key
        module = client.compile(LAYERS)
        origins = {name: kernel.origin for name, kernel in module.kernels.items()}
        assert origins == {"add": "memory", "scale": "compiled"}
        assert module.kernels["add"].key == key
        assert client.status().compiles == 3
        explained = {name: one.origin for name, one in client.explain(LOOKUP).items()}
        assert explained == {"add": "memory", "main": None, "take": None}
        assert client.status().compiles == 3
        result = np.empty(3, np.float32)
        module.kernels["scale"](ramp(3), 2, result)
        np.testing.assert_array_equal(result, [0, 2, 4])
    daemon.restart()
    with daemon.connect() as client:
        np.testing.assert_array_equal(client.open(module.handle)["main"](ramp(2), ramp(2)), [0, 7])
        assert client.status().compiles == 0


def test_a_cache_only_daemon_names_the_kernel_that_it_lacks(daemon, start_daemon, cli_for):
    with daemon.connect() as client:
        module = client.compile(LAYERS)
    cli_for(daemon)(f"cache export model.kiln {module.handle}")
    frozen = start_daemon("--cache-only")
    cli_for(frozen)("cache import model.kiln")
    with frozen.connect() as client:
        np.testing.assert_array_equal(client.open(module.handle)["main"](ramp(2), ramp(2)), [0, 7])
        cli_for(frozen)(f"cache evict {module.kernels['scale'].key}")
        with pytest.raises(kiln.CacheMissError, match="scale: it is not in the cache"):
            client.compile(LAYERS)


def test_a_program_shows_its_plan_and_its_kernels(client):
    plan = client.show(LAYERS, "plan")
    assert f"b: float32[n] = scale(a, 3, b); frees a  # line {line_of(LAYERS, 'b = R')}" in plan
    assert "@R.function" in client.show(LAYERS, "script")
    assert client.show(LAYERS, "lowered").count("def ") == 2
    assert "def scale" in (one := client.show(LAYERS, "script", entry="scale"))
    assert "def add" not in one
    with pytest.raises(kiln.NotFoundError, match="it has main, add, scale"):
        client.show(LAYERS, "llvm", entry="take")


def test_run_returns_a_programs_outputs(shared_daemon):
    sizes = pb.RunArgument(tensor=pb.HostTensor(shape=[2], values=[2, 2]))
    request = pb.RunRequest(source={"text": SIZED_BY_DATA}, arguments={"sizes": sizes})
    with grpc.insecure_channel(shared_daemon.address) as channel:
        answer = channel.unary_unary("/kiln.v1.KilnService/Run")(request.SerializeToString())
    outputs = pb.RunResponse.FromString(answer).outputs
    assert [(one.dtype, one.shape, one.values) for one in outputs] == [
        ("float32", [2, 2], [0, 1, 2, 3]),
        ("int64", [], [2]),
    ]


def test_run_finds_a_programs_kernel_by_the_callers_own_name(daemon):
    """Both sources have one handle, since it covers no private function's name."""
    swapped = LAYERS.replace("add", "@@").replace("scale", "add").replace("@@", "scale")
    with daemon.connect() as client:
        handle = client.compile(LAYERS).handle
        a, b, _ = (one.name for one in client.compile(swapped).kernels["scale"].parameters)
    tensor = pb.RunArgument(tensor=pb.HostTensor(shape=[2], values=[2, 3]))
    request = pb.RunRequest(
        source={"text": swapped}, kernel="scale", arguments={a: tensor, b: tensor}
    )
    with grpc.insecure_channel(daemon.address) as channel:
        answer = channel.unary_unary("/kiln.v1.KilnService/Run")(request.SerializeToString())
    response = pb.RunResponse.FromString(answer)
    assert response.handle == handle
    assert [one.values for one in response.results.values()] == [[4, 6]]
