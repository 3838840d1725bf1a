"""Programs that are replayed as CUDA graphs, through a real daemon, on a stand-in for libcuda."""

import numpy as np
import pytest

import call_checks
from call_checks import chain, mixed, numbers
from fault_checks import FAR, failure_of
from processes import output_of, python
from stand_in_host import OUT_OF_MEMORY, WAITS, machine

LINKS = 8
CHAIN = chain(LINKS)
MODULE = """\
@I.ir_module
class Module:
    @T.prim_func
    def mix(x: ROW, y: ROW):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[0, t] = (x[0, 31 - t] * 3 + t) % 1021

    @T.prim_func
    def last[n](x: ROW, past: T.Buffer((n, 32), "int64"), y: ROW):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[0, t] = x[0, t] + past[n - 1, t]

    @T.prim_func
    def take(x: ROW, at: T.Buffer((1,), "int64"), y: ROW):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[0, t] = x[0, at[0]] + x[0, t]

    @T.prim_func
    def spin(x: ROW, at: T.Buffer((1,), "int64"), y: ROW):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[0, t] = x[0, t]
            while at[0] != 0 and y[0, t] >= 0:
                y[0, t] = (y[0, t] * 5 + 1) % 1021

    @T.prim_func
    def spill[n](x: ROW, gap: T.Buffer((n,), "int8"), y: ROW):
        room = T.alloc_buffer((32 * n,), "int64")
        for t in T.thread_binding(32, thread="threadIdx.x"):
            room[t * n] = x[0, t]
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[0, t] = room[(31 - t) * n]

    @T.prim_func
    def count(x: ROW, at: T.Buffer((1,), "int64"), y: ROW):
        for step in range(5000):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                y[0, t] = T.if_then_else(step == 0, x[0, t], y[0, t] + step)
""".replace("ROW", 'T.Buffer((1, 32), "int64")')
# Three calls before the kernel, and three after it.
AROUND = """
    @R.function
    def around_{kernel}(x: R.Tensor((1, 32), "int64"), other: R.Tensor({other})):
        a = R.call_tir(Module.mix, (x,), R.Tensor((1, 32), "int64"))
        b = R.call_tir(Module.mix, (a,), R.Tensor((1, 32), "int64"))
        c = R.call_tir(Module.mix, (b,), R.Tensor((1, 32), "int64"))
        d = R.call_tir(Module.{kernel}, (c, other), R.Tensor((1, 32), "int64"))
        e = R.call_tir(Module.mix, (d,), R.Tensor((1, 32), "int64"))
        f = R.call_tir(Module.mix, (e,), R.Tensor((1, 32), "int64"))
        g = R.call_tir(Module.mix, (f,), R.Tensor((1, 32), "int64"))
        return g
"""
OTHERS = {"last": '("n", 32), "int64"', "spill": '("n",), "int8"'}
MODULE += "".join(
    AROUND.format(kernel=kernel, other=OTHERS.get(kernel, '(1,), "int64"'))
    for kernel in ("last", "take", "spin", "spill", "count")
)
PRODUCTS = """\
@I.ir_module
class Module:
    @T.prim_func
    def product(a: SQUARE, b: SQUARE, c: SQUARE):
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(64, 64):
            c[i, j] = 0
            for k in range(64):
                c[i, j] += a[i, k] * b[k, j]

    @R.function
    def main(x: R.Tensor((64, 64), "float16"), w: R.Tensor((64, 64), "float16")):
        a = R.call_tir(Module.product, (x, w), R.Tensor((64, 64), "float16"))
        b = R.call_tir(Module.product, (a, w), R.Tensor((64, 64), "float16"))
        c = R.call_tir(Module.product, (b, w), R.Tensor((64, 64), "float16"))
        d = R.call_tir(Module.product, (c, w), R.Tensor((64, 64), "float16"))
        return d
""".replace("SQUARE", 'T.Buffer((64, 64), "float16")')
# The first run loads code and takes memory, the second is noted, and the third gets the graph.
WARM_UP = 3
X = numbers(1)


@pytest.fixture(scope="module")
def gpu(private_environment):
    with machine() as (daemon, host):
        for source in (CHAIN, MODULE, PRODUCTS):
            host.teach(daemon, source)
        host.teach(daemon, MODULE, check="none")
        yield daemon, host


@pytest.fixture
def host(gpu):
    return gpu[1]


@pytest.fixture
def client(gpu):
    with gpu[0].connect() as client:
        yield client


def launches(host):
    return {call: n for call, n in host.calls().items() if "launch" in call or "graph" in call}


def warmed(host, program, *arguments):
    for _ in range(WARM_UP):
        program(*arguments)
    host.calls()
    return program


def test_a_program_that_has_run_is_one_call_of_the_driver(client, host):
    x = client.tensor(X, "cuda")
    main = warmed(host, client.compile(CHAIN, "cuda")["main"], x)
    for _ in range(10):
        np.testing.assert_array_equal(main(x).numpy(), mixed(X, LINKS))
    assert launches(host) == {"graph launch": 10}


def test_only_the_launches_with_new_addresses_are_updated(client, host):
    y = client.tensor(X, "cuda")
    main = client.compile(CHAIN, "cuda")["main"]
    for run in range(15):
        if run == 5:
            host.calls()
        y = main(y)
    np.testing.assert_array_equal(y.numpy(), mixed(X, 15 * LINKS))
    assert launches(host) == {"graph launch": 10, "graph update": 20}


def test_the_check_for_a_card(client, host):
    host.calls()
    call_checks.replay(client, "cuda")
    assert launches(host)["graph update"] > 0


def test_a_size_that_few_launches_have_is_an_update(client, host):
    program = warmed(host, client.compile(MODULE, "cuda")["around_last"], X, numbers(1))
    for count in range(2, 12):
        past = numbers(count, count)
        np.testing.assert_array_equal(program(X, past), mixed(mixed(X, 3) + past[-1], 3))
    calls = launches(host)
    assert calls.pop("graph update") >= 10 and calls == {"graph launch": 10}


def test_sizes_that_never_repeat_build_nothing_and_those_that_do_build_a_few(client, host):
    main = warmed(host, client.compile(CHAIN, "cuda")["main"], numbers(1))

    def run(counts):
        for count in counts:
            np.testing.assert_array_equal(main(numbers(count)), mixed(numbers(count), LINKS))
        return launches(host)

    assert run(range(2, 12)) == {"launch": 10 * LINKS}
    assert run([3, 7] * WARM_UP)["graph built"] == 2
    assert "launch" not in run([3, 7] * 2)
    assert run(np.repeat(range(12, 20), WARM_UP))["graph built"] == 1


def test_tensor_maps_follow_their_tensors(client, host):
    assert "cp.async.bulk.tensor" in client.show(PRODUCTS, "ptx", entry="product", target="cuda")
    turn = np.roll(np.eye(64, dtype=np.float16), 1, axis=1)
    inputs = [np.float16(np.resize(numbers(3, seed), (64, 64))) for seed in range(3)]
    w, *tensors = (client.tensor(x, "cuda") for x in (turn, *inputs))
    main = warmed(host, client.compile(PRODUCTS, "cuda")["main"], tensors[0], w)
    for x, tensor in zip(inputs, tensors, strict=True):
        np.testing.assert_array_equal(main(tensor, w).numpy(), np.roll(x, 4, axis=1))
    assert launches(host) == {"graph launch": 3, "graph update": 2}


def test_a_checked_lookup_ends_a_graph_and_its_fault_ends_the_run(client, host):
    x, good, bad = (client.tensor(array, "cuda") for array in (X, [5], [32]))
    program = warmed(host, client.compile(MODULE, "cuda")["around_take"], x, good)
    failure_of(lambda: program(x, bad), "fault", "around_take, line", "take, line", "index 32")
    assert launches(host) == {"graph launch": 1, "graph update": 1}
    before = mixed(X, 3)
    np.testing.assert_array_equal(program(x, good).numpy(), mixed(before + before[0, 5], 3))
    assert launches(host)["graph launch"] == 2


@pytest.mark.parametrize(("kernel", "kind"), [("take", "crash"), ("spin", "deadline")])
def test_a_mishap_in_a_graph_names_its_program(client, host, kernel, kind):
    module = client.compile(MODULE, "cuda", check="none")
    x, y, good, bad = (client.tensor(array, "cuda") for array in (X, X, [0], [FAR]))
    program = warmed(host, module[f"around_{kernel}"], x, good)

    def harm():
        module["mix"].enqueue(x, y)
        program.enqueue(x, bad, timeout=0.2 if kind == "deadline" else None)
        module["mix"].enqueue(x, y)
        client.wait()

    failure_of(harm, kind, f"'around_{kernel}'")
    assert launches(host)["graph launch"] == 1
    assert program(X, np.zeros(1, np.int64)).shape == X.shape


@pytest.mark.parametrize(("gap", "is_pooled"), [(8, True), (20_000, False)])
def test_a_temporary_lasts_until_its_launches_have_run(client, host, gap, is_pooled):
    x, other = client.tensor(X, "cuda"), client.zeros(gap, "int8", "cuda")
    program = warmed(host, client.compile(MODULE, "cuda")["around_spill"], x, other)
    np.testing.assert_array_equal(program(x, other).numpy(), mixed(mixed(X, 3)[:, ::-1], 3))
    calls = host.calls()
    assert (calls["free"], calls["graph launch"]) == ((0, 1) if is_pooled else (1, 2))


def test_a_long_loop_gets_graphs_for_its_start_alone(client, host):
    x, other = client.tensor(X, "cuda"), client.tensor([0], "cuda")
    program = warmed(host, client.compile(MODULE, "cuda")["around_count"], x, other)
    wanted = mixed(mixed(X, 3) + sum(range(5000)), 3)
    np.testing.assert_array_equal(program(x, other).numpy(), wanted)
    assert launches(host) == {"graph launch": 4096 // 512, "launch": 5006 - 4096}


def test_a_timed_run_is_a_graph_behind_the_gate_and_a_profile_is_not(client, host):
    x = client.tensor(X, "cuda")
    main = client.compile(CHAIN, "cuda")["main"]
    host.calls()
    main.time(x, repeat=WARM_UP + 2)
    calls = launches(host)
    assert (calls["graph built"], calls["held graph launch"]) == (1, 2)
    main.profile(x, repeat=4)
    assert launches(host) == {"held launch": 4 * LINKS}


def test_a_graph_goes_before_its_code_and_when_memory_is_short(client, host):
    x = client.tensor(X, "cuda")
    main = warmed(host, client.compile(CHAIN, "cuda")["main"], x)
    failure_of(lambda: client.zeros(65 << 20, "int8", "cuda"), "out_of_memory")
    assert launches(host) == {"graph destroyed": 1}
    warmed(host, main, x)
    del main
    x.numpy()
    calls = host.calls()
    assert (calls["graph destroyed"], calls["unload"]) == (1, 1)


def run_in_a_row(client, runs):
    main, y = client.compile(CHAIN, "cuda")["main"], client.tensor(X, "cuda")
    for _ in range(runs):
        y = main(y)
    np.testing.assert_array_equal(y.numpy(), mixed(X, runs * LINKS))


@pytest.mark.parametrize(
    "call",
    [
        "cuFuncGetParamInfo",
        "cuGraphCreate",
        "cuGraphAddKernelNode",
        "cuGraphInstantiate",
        "cuGraphExecKernelNodeSetParams",
        "cuGraphLaunch",
    ],
)
def test_plain_launches_stand_in_for_what_the_driver_refuses(client, host, call):
    host.start_with(client, **{call: OUT_OF_MEMORY})
    run_in_a_row(client, 8)
    assert host.calls()["refused"] == 1


def test_a_setting_turns_graphs_off():
    with machine("--no-cuda-graphs") as (daemon, host), daemon.connect() as client:
        host.teach(daemon, CHAIN)
        run_in_a_row(client, 8)
        assert launches(host) == {"launch": 8 * LINKS}


def test_a_timed_run_ends_though_the_driver_waits_for_the_stream(client, host):
    host.start_with(client, cuGraphLaunch=WAITS)
    x = client.tensor(X, "cuda")
    main = warmed(host, client.compile(CHAIN, "cuda")["main"], x)
    assert len(main.time(x, repeat=50, timeout=30)) == 50
    assert launches(host)["graph launch"] >= 50


def test_the_stand_in_keeps_the_rules_of_graphs(host):
    [cubin, *_] = (
        path.with_suffix(".cubin")
        for path in host.folder.glob("*.ptx")
        if ".entry kernel_0(" in path.read_text()
    )
    code = f"""
        from ctypes import CDLL, Structure, addressof, byref, c_uint, c_void_p
        cu = CDLL("libcuda.so.1")
        context, module, function, graph, other, node, stranger, instance = (
            c_void_p() for _ in range(8))
        class Node(Structure):
            _fields_ = [("function", c_void_p), ("sizes", c_uint * 7), ("rest", c_void_p * 4)]
        zeros = (c_uint * 32)()
        arguments = (c_void_p * 16)(*[addressof(zeros)] * 16)
        def kernel(threads=1, extra=None):
            return byref(Node(function, (1, 1, 1, threads, 1, 1, 0), (addressof(arguments), extra)))
        def add(added, to, *earlier, **changes):
            return cu.cuGraphAddKernelNode_v2(
                byref(added), to, (c_void_p * 2)(*earlier), len(earlier), kernel(**changes))
        update = lambda node: cu.cuGraphExecKernelNodeSetParams_v2(instance, node, kernel())
        cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(byref(context), 0), cu.cuCtxSetCurrent(context)
        cu.cuModuleLoadData(byref(module), open("{cubin}", "rb").read())
        cu.cuModuleGetFunction(byref(function), module, b"kernel_0")
        print(cu.cuGraphCreate(byref(graph), 1), cu.cuGraphCreate(byref(graph), 0))
        cu.cuGraphCreate(byref(other), 0), add(stranger, other)
        print(add(node, graph), add(node, graph, node, node), add(node, graph, stranger))
        print(add(node, graph, threads=1025), add(node, graph, extra=8), add(node, graph, node))
        cu.cuGraphInstantiateWithFlags(byref(instance), graph, 0)
        print(update(node), update(stranger), cu.cuGraphDestroy(graph), update(node))
        print(cu.cuModuleUnload(module), cu.cuGraphLaunch(instance, None))
        print(cu.cuGraphExecDestroy(instance), cu.cuGraphExecDestroy(instance))
    """
    with python(code, LD_LIBRARY_PATH=str(host.folder)) as process:
        assert output_of(process).splitlines() == ["1 0", "0 1 1", "1 1 0", "0 1 0 1", "0 1", "0 1"]
