"""The code that drives a real card, through a real daemon, against a stand-in for libcuda."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import fault_checks
import kiln
import scripts
from fault_checks import FAR, KERNELS, failure_of, session
from processes import alive, children, output_of, python, run_kiln, until
from stand_in_host import A100, H100, MPS_CLIENT_TERMINATED, machine

MIB = 1 << 20


@pytest.fixture(scope="module")
def two_gpus(private_environment):
    with machine(gpus=[H100, A100]) as (daemon, host):
        host.teach(daemon, KERNELS, check="none")
        host.teach(daemon, KERNELS, check="data")
        yield daemon, host


@pytest.fixture
def daemon(two_gpus):
    return two_gpus[0]


@pytest.fixture
def host(two_gpus):
    two_gpus[1].calls()
    return two_gpus[1]


def gpu_executors(daemon):
    return list(filter(fault_checks.drives_a_gpu, children(daemon.pid, "executor")))


@pytest.mark.parametrize("check", fault_checks.CHECKS)
def test_a_mishap_harms_no_other_executor(daemon, host, check):
    if check is fault_checks.trap:
        host.teach(daemon, fault_checks.TRAP, check="none")
    until(lambda: gpu_executors(daemon) == [])
    check(daemon.connect, "cuda")
    with daemon.connect() as client:
        assert client.tensor([7], "cuda").numpy() == 7


def test_the_stand_in_gives_the_codes_of_a_real_card(host):
    cubin = next(host.folder.glob("*.cubin"))
    code = f"""
        from ctypes import CDLL, byref, c_size_t, c_void_p
        cu, out = CDLL("libcuda.so.1"), c_void_p()
        allocate = lambda size: cu.cuMemAlloc_v2(byref(out), c_size_t(size))
        print(allocate(8), cu.cuInit(0), allocate(8), cu.cuDeviceGet(byref(out), 2))
        cu.cuDevicePrimaryCtxRetain(byref(out), 1), cu.cuCtxSetCurrent(out)
        print(allocate(0), allocate(1 << 40), allocate(8))
        print(cu.cuMemsetD8Async(out, 0, c_size_t(9), None))
        print(cu.cuMemFree_v2(c_void_p(out.value + 1)), cu.cuMemFree_v2(out), cu.cuMemFree_v2(out))
        print(cu.cuModuleLoadData(byref(out), b"junk"))
        print(cu.cuModuleLoadData(byref(out), open("{cubin}", "rb").read()))
    """
    with python(code, LD_LIBRARY_PATH=str(host.folder), CUDA_VISIBLE_DEVICES="0,1") as process:
        assert output_of(process).splitlines() == [
            "3 0 201 101",
            "1 2 0",
            "1",
            "1 0 1",
            "200",
            "209",
        ]


def test_the_stand_in_refuses_the_tensor_maps_that_a_real_card_does(host):
    code = """
        from ctypes import CDLL, addressof, byref, c_char, c_uint32, c_uint64, c_void_p
        cu, out, room = CDLL("libcuda.so.1"), c_void_p(), (c_char * 192)()
        def encode(address=256, extent=9, stride=32, box=(32, 4), swizzle=1):
            return cu.cuTensorMapEncodeTiled(
                c_void_p(-addressof(room) % 64 + addressof(room)), 0, 2, c_void_p(address),
                (c_uint64 * 2)(9, extent), (c_uint64 * 1)(stride), (c_uint32 * 2)(*box),
                (c_uint32 * 2)(1, 1), 0, swizzle, 0, 0)
        cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(byref(out), 0), cu.cuCtxSetCurrent(out)
        print(encode(), encode(address=264), encode(stride=24), encode(extent=0))
        print(encode(box=(32, 257)), encode(box=(64, 4)), encode(box=(64, 4), swizzle=2))
    """
    with python(code, LD_LIBRARY_PATH=str(host.folder), CUDA_VISIBLE_DEVICES="0") as process:
        assert output_of(process).splitlines() == ["0 1 1 1", "1 1 0"]


def test_a_cpu_session_never_touches_the_driver(daemon, host):
    with daemon.connect() as client:
        client.compile(scripts.BASICS)["ramp"](np.zeros(4, np.int64))
        assert not host.calls()
        client.zeros(1, "int8", "cuda")
        assert host.calls()["context Stand-in H100"] == 1


def test_a_gpus_executor_has_all_addresses_and_no_secrets(daemon):
    until(lambda: gpu_executors(daemon) == [])
    with daemon.connect() as client:
        client.zeros(1, "int8", "cuda")
        [process] = (Path(f"/proc/{pid}") for pid in gpu_executors(daemon))
        assert b"hunter2" not in (process / "environ").read_bytes()
        limits = (process / "limits").read_text().splitlines()
        assert "unlimited" in next(line for line in limits if "address space" in line)


@pytest.mark.parametrize("size", [0, 1, 256 * 1024 + 1, 9 * MIB + 3])
def test_bytes_survive_the_staging(daemon, size):
    array = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    with daemon.connect() as client:
        assert np.array_equal(client.tensor(array, "cuda").numpy(), array)


def test_the_pool_reuses_blocks_clears_them_and_gives_them_back(daemon, host):
    with daemon.connect() as client:
        for _ in range(5):
            client.tensor(np.ones(2 * MIB, np.int8), "cuda")
            assert not client.zeros(2 * MIB - 1, "int8", "cuda").numpy().any()
        calls = host.calls()
        assert (calls[f"allocate {2 * MIB}"], calls["free"]) == (1, 0)
        # This fits only once the idle block has gone.
        client.zeros(62 * MIB, "int8", "cuda")
        failure_of(lambda: client.zeros(65 * MIB, "int8", "cuda"), "out_of_memory", "on the GPU")


def test_launches_queue_with_no_wait_and_no_status(daemon, host):
    with session(daemon.connect, "cuda") as (client, module, y):
        module["count"](y)
        host.calls()
        for _ in range(50):
            module["count"].enqueue(y)
        client.wait()
        calls = host.calls()
        assert calls.pop("wait", 0) <= 1 and calls == {"launch": 50}
        assert (y.numpy() == 51).all()


def test_a_timed_run_is_queued_whole_before_its_clock_starts(daemon, host):
    with session(daemon.connect, "cuda") as (_, module, y):
        module["count"](y)
        host.calls()
        seconds = module["count"].time(y, repeat=5)
        calls = host.calls()
        assert (len(seconds), calls["elapsed"], calls["held launch"]) == (5, 5, 5)
        assert min(seconds) > 0 and (y.numpy() == 6).all()


def test_large_shared_memory_is_asked_for(daemon, host):
    source = scripts.function(
        'y: T.Buffer((32,), "int32")',
        'for b in T.thread_binding(1, thread="blockIdx.x"):',
        '    staged = T.alloc_buffer((20000,), "int32", scope="shared")',
        '    for t in T.thread_binding(32, thread="threadIdx.x"):',
        "        staged[t * 625 + 624] = t",
        '    for t in T.thread_binding(32, thread="threadIdx.x"):',
        "        y[t] = staged[19999 - t * 625]",
    )
    host.teach(daemon, source)
    y = np.zeros(32, np.int32)
    with daemon.connect() as client:
        client.compile(source, "cuda")["f"](y)
    assert y.tolist() == list(range(31, -1, -1))


def test_an_atomic_on_a_byte_keeps_the_rest_of_its_word(daemon, host):
    source = """
@T.prim_func
def f(H: T.Buffer((8,), "uint8")):
    T.device_entry()
    t = T.thread_id([60])
    T.evaluate(T.atomic_add(T.address_of(H[1 + t % 6]), T.uint8(30)))
"""
    host.teach(daemon, source)
    counts = np.arange(8, dtype=np.uint8)
    with daemon.connect() as client:
        client.compile(source, "cuda")["f"](counts)
    assert counts.tolist() == [0, 45, 46, 47, 48, 49, 50, 7]


def test_launches_of_clusters_and_of_whole_grids(daemon, host):
    host.teach(daemon, scripts.GRIDS)
    with daemon.connect() as client:
        module = client.compile(scripts.GRIDS, "cuda")
        pairs, mirror = module["pairs"], module["mirror"]
        odd, many, y = (np.zeros(size, np.int32) for size in (3, 1000, 4))
        failure_of(lambda: pairs(odd), "bad_argument", "clusters of 2", "912")
        failure_of(lambda: mirror(many, many.copy()), "bad_argument", "all at once", "720")
        pairs(y)
        assert y.tolist() == [0, 1, 0, 1]
        mirror(y.copy(), y)
        assert y.tolist() == [3, 2, 1, 0]


def test_an_executor_that_mps_has_ended_is_replaced(daemon, host):
    with daemon.connect() as client:
        host.start_with(client, cuLaunchKernelEx=MPS_CLIENT_TERMINATED)
        count, y = client.compile(KERNELS, "cuda")["count"], np.zeros(32, np.int64)
        assert failure_of(lambda: count(y), "crash", "810").tensors_lost
        count(y)
        assert (y == 1).all()


def test_a_deadline_holds_while_the_client_is_idle(daemon):
    until(lambda: gpu_executors(daemon) == [])
    with session(daemon.connect, "cuda") as (client, module, y):
        [executor] = gpu_executors(daemon)
        module["spin"].enqueue(y, timeout=0.1)
        until(lambda: not alive(executor))
        failure_of(client.wait, "deadline", "kernel 'spin'")


def test_a_crash_that_nobody_waits_for_is_not_taken_for_a_deadline(daemon):
    until(lambda: gpu_executors(daemon) == [])
    with session(daemon.connect, "cuda") as (client, module, y):
        [executor] = gpu_executors(daemon)
        module["stray"].enqueue(y, FAR, timeout=0.5)
        until(lambda: not alive(executor))
        failure_of(client.wait, "crash", "kernel 'stray'", "700")


def test_a_failure_on_the_gpu_skips_what_the_cpu_had_queued(daemon):
    with session(daemon.connect, "cuda") as (client, module, y):
        count, total = client.compile(scripts.BASICS)["count"], client.zeros((), "int64")
        count(total, 1)
        module["stray"].enqueue(y, FAR)
        count.enqueue(total, 1)
        failure_of(client.wait, "crash", "tensors on cuda (GPU 0) are lost")
        assert total.numpy() == 1


@pytest.mark.usefixtures("transport")
def test_ctrl_c_ends_a_queued_kernel(daemon, host):
    code = f"""
        with kiln.connect("{daemon.address}") as client:
            module = client.compile({KERNELS!r}, "cuda", check="none")
            y = np.zeros(32, np.int64)
            try:
                module["spin"](y)
            except KeyboardInterrupt:
                module["count"](y)
                print(y[0])
    """
    with python(code) as process:
        until(lambda: host.calls()["launch"])
        os.kill(process.pid, signal.SIGINT)
        assert output_of(process) == "1\n"


def test_a_client_that_leaves_takes_its_kernel_along(daemon, host):
    with session(daemon.connect, "cuda") as (_, module, y):
        module["spin"].enqueue(y)
        until(lambda: host.calls()["launch"])
    until(lambda: gpu_executors(daemon) == [])


def test_a_client_chooses_its_gpu(daemon, host, cli_for):
    count = scripts.module(scripts.COUNT)
    host.teach(daemon, count, "cuda:sm_80")
    total = np.zeros((), np.int64)
    with kiln.connect(daemon.address, gpu=1) as client:
        client.compile(count, "cuda:sm_80")["count"](total, 3)
        assert total == 3 and host.calls()["context Stand-in A100"] == 1
        failure_of(
            lambda: client.compile(count, "cuda")["count"](total, 3),
            "load_failed",
            "sm_90a",
            "sm_80",
        )
    with kiln.connect(daemon.address, gpu=2) as client:
        failure_of(lambda: client.zeros(1, "int8", "cuda"), "load_failed", "GPU 2", "has 2")
    cli = cli_for(daemon)
    Path("count.py").write_text(count)
    assert "= [4]" in cli("run count.py --target cuda:sm_80 --gpu 1 step=4")


def test_the_daemon_heeds_its_variable_and_no_number_enters_a_key(daemon):
    with daemon.connect() as client:
        key = client.compile(KERNELS, "cuda", check="none")["count"].key
    count = KERNELS[: KERNELS.index("\n\n")]
    with machine(gpus=[A100, A100, H100], visible="2") as (other, _), other.connect() as client:
        module = client.compile(count, "cuda", check="none")
        assert (module.target, module["count"].key) == ("cuda:sm_90a", key)


def test_an_old_driver_is_named_with_both_versions(cli_for):
    with machine(driver=12040) as (daemon, _), daemon.connect() as client:
        count = client.compile(scripts.module(scripts.COUNT), "cuda")["count"]
        failure_of(lambda: count(np.zeros((), np.int64), 1), "load_failed", "CUDA 13.0", "12.4")
        [gpu] = (f for f in cli_for(daemon)("doctor --json")["findings"] if f["part"] == "gpu")
        assert gpu["verdict"] == "warning" and "12.4" in gpu["detail"] and "13.0" in gpu["detail"]


def test_status_and_doctor_describe_the_gpus(daemon, cli_for):
    cli = cli_for(daemon)
    cuda = cli("status --json")["cuda"]
    assert [gpu["architecture"] for gpu in cuda["gpus"]] == ["sm_90a", "sm_80"]
    assert (cuda["driver_version"], cuda["nvrtc_version"]) == (13000, 13000)
    assert "1: Stand-in A100 (sm_80, 64" in cli("doctor")


def test_what_was_recorded_on_a_gpu_is_warmed_where_there_is_none(daemon, cli_for):
    on_gpu = cli_for(daemon)
    Path("count.py").write_text(scripts.module(scripts.COUNT))
    compile_it = ["kiln", "compile", "count.py", "--target", "cuda", "--address", daemon.address]
    assert run_kiln("record", "kiln.lock", "--", *compile_it).returncode == 0
    with machine(gpus=[]) as (other, _):
        cli = cli_for(other)
        assert "CUDA_ERROR_NO_DEVICE" in cli("warm kiln.lock", code=2)
        warmed = cli("warm kiln.lock --target cuda:sm_90a --target cpu --json")["targets"]
        assert warmed == [{"target": "cuda:sm_90a", "kernels": 1, "compiled": 1}]
    assert on_gpu("warm kiln.lock --json")["targets"][0]["compiled"] == 0


def test_tuning_times_on_the_gpu_and_discards_what_it_cannot_run(daemon, host):
    product = scripts.function(
        "A: T.Buffer((64, 64)), B: T.Buffer((64, 64)), C: T.Buffer((64, 64))",
        'T.func_attr({"tir.noalias": True})',
        "for i, j, k in T.grid(64, 64, 64):",
        "    C[i, j] = C[i, j] + A[i, k] * B[k, j]",
    )
    # The stand-in then knows the untuned cubin alone.
    host.teach(daemon, product)
    with daemon.connect() as client:
        (result,) = client.tune(product, "cuda", budget=60).values()
        assert (result.outcome, result.tuning.hardware) == ("unchanged", H100[2])
        assert result.discarded[0].choices == (1,) and result.tuning.candidates == 1
        assert client.compile(product, "cuda")["f"].tuning == result.tuning
