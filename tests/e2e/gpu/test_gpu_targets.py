"""Compiling for GPUs, and running on the simulator, on a daemon that has no GPU."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fault_checks
import kiln
import scripts
from processes import children, proc_status, until

SCALE = scripts.module(scripts.SCALE)
TAKE = scripts.module(scripts.TAKE)
X = np.arange(6, dtype=np.float32).reshape(2, 3)

# It needs a temporary, and two launches.
REVERSE = scripts.function(
    'x: T.Buffer((64,), "int32"), y: T.Buffer((64,), "int32")',
    'T.func_attr({"tirx.noalias": True})',
    'doubled = T.alloc_buffer((64,), "int32")',
    'for t in T.thread_binding(64, thread="threadIdx.x"):',
    "    doubled[t] = x[t] * 2",
    'for b in T.thread_binding(64, thread="blockIdx.x"):',
    "    y[b] = doubled[63 - b]",
)


@pytest.fixture(scope="module", autouse=True)
def no_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


def with_nvrtc(daemon):
    workers = children(daemon.pid, "worker")
    return [pid for pid in workers if "libnvrtc" in Path(f"/proc/{pid}/maps").read_text()]


def test_each_architecture_has_a_key_of_its_own_and_needs_no_gpu(client):
    targets = ["cuda:sm_80", "cuda:sm_90a", "cuda:sm_100a", "sim"]
    modules = [client.compile(SCALE, target) for target in targets]
    assert [module.target for module in modules] == targets
    assert len({module["scale"].key for module in modules}) == len(targets)
    as_tvm = client.compile(SCALE, {"kind": "cuda", "arch": "sm_80", "max_num_threads": 1024})
    assert (as_tvm.handle, as_tvm["scale"].origin) == (modules[0].handle, "memory")
    assert ".target sm_80" in client.show(SCALE, "ptx", target="cuda:sm_80")
    assert "__global__" in client.show(SCALE, "cuda", target="cuda:sm_80")


def test_what_needs_a_gpu_points_to_what_does_not(daemon):
    with daemon.connect() as client:
        with pytest.raises(kiln.InvalidArgumentError, match=r"cuda:sm_90a.*sim"):
            client.compile(SCALE, "cuda")
        scale = client.compile(SCALE, "cuda:sm_90a")["scale"]
        for use in (lambda: scale(X, 2, X.copy()), lambda: client.tensor(X, "cuda")):
            fault_checks.failure_of(use, "load_failed", "cannot open GPU 0", "sim")
        assert client.tensor(X).numpy().tolist() == X.tolist()


@pytest.mark.parametrize("architecture", ["sm_50", "sm_81", "sm_999"])
def test_an_architecture_that_cannot_be_had_is_named(client, architecture):
    with pytest.raises(kiln.InvalidArgumentError, match=architecture):
        client.compile(SCALE, f"cuda:{architecture}")


def test_the_simulator_checks_every_index_unless_told_otherwise(client, cli):
    default, every, data = (client.compile(SCALE, "sim", check=c) for c in (None, "all", "data"))
    assert default.handle == every.handle != data.handle
    Path("scale.py").write_text(SCALE)
    assert cli("compile scale.py --target sim --json")["handle"] == every.handle
    assert cli("compile scale.py --target sim --check data --json")["handle"] == data.handle


def test_only_a_gpus_job_loads_nvrtc_and_its_worker_is_confined_and_replaced(start_daemon):
    daemon = start_daemon("--workers", "1")
    with daemon.connect() as client:
        client.compile(SCALE)
        assert with_nvrtc(daemon) == []
        client.compile(SCALE, "cuda:sm_80")
        [worker] = with_nvrtc(daemon)
        assert proc_status(worker)["Seccomp"] == "2"
        os.kill(worker, signal.SIGKILL)
        until(lambda: children(daemon.pid, "worker") and set(with_nvrtc(daemon)) - {worker})


def test_workers_with_nvrtc_are_recycled(start_daemon):
    daemon = start_daemon("--workers", "1", "--worker-jobs", "3")
    with daemon.connect() as client:
        client.compile(SCALE, "sim")
        [first] = with_nvrtc(daemon)
        client.compile(SCALE, "sim", opt=1)
        assert first not in children(daemon.pid)


def test_without_nvrtc_the_cpu_is_served(start_daemon, tmp_path, monkeypatch):
    (tmp_path / "libnvrtc.so.13").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with start_daemon().connect() as client:
        with pytest.raises(kiln.InvalidArgumentError, match=r"NVRTC.*kiln-jit\[cuda\]"):
            client.compile(SCALE, "sim")
        y = np.zeros_like(X)
        client.compile(SCALE)["scale"](X, 2, y)
        assert (y == 2 * X).all() and client.status(cuda=True).cuda.nvrtc_version == 0


def test_another_nvrtc_changes_the_keys_of_gpu_kernels_alone(daemon, tmp_path, monkeypatch):
    with daemon.connect() as client:
        client.compile(SCALE)
        client.compile(SCALE, "cuda:sm_80")
        library = Path(client.status(cuda=True).cuda.nvrtc)
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        (tmp_path / builtins.name).symlink_to(builtins)
    with Path(shutil.copy(library, tmp_path)).open("r+b") as other:
        note = b"\x14\0\0\0\x03\0\0\0GNU\0"  # A build id follows.
        other.seek(other.read().index(note) + len(note))
        other.write(b"another")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("KILN_REBUILD", "0")
    daemon.restart()
    with daemon.connect() as client:
        assert client.compile(SCALE)["scale"].origin == "disk"
        [mismatch] = client.explain(SCALE, "cuda:sm_80")["scale"].mismatches
        assert mismatch.what == "toolchain" and "nvrtc-13." in mismatch.cached
    (tmp_path / library.name).unlink()


def test_tensors_stay_on_the_simulator_beside_those_of_the_cpu(client):
    on = {target: client.compile(SCALE, target)["scale"] for target in ("cpu", "sim")}
    tensors = {target: client.tensor(X, target) for target in on}
    for target in ["sim", "cpu", "sim", "sim", "cpu"]:
        on[target].enqueue(tensors[target], 2, tensors[target])
    assert (tensors["sim"].numpy() == 8 * X).all() and (tensors["cpu"].numpy() == 4 * X).all()
    assert not client.zeros(1000, "int8", "sim").numpy().any()
    empty = client.zeros((0, 3), "float32", "sim")
    on["sim"](empty, 2, empty)
    assert empty.numpy().shape == (0, 3)
    for kernel, tensor in [("cpu", "sim"), ("sim", "cpu")]:
        with pytest.raises(
            kiln.LaunchError, match=f"'y' is a tensor on {tensor}.*runs on {kernel}"
        ):
            on[kernel](X, 2, tensors[tensor])


def test_a_fault_on_a_gpu_is_told_as_on_a_cpu(client):
    def error(target):
        take = client.compile(TAKE, target)["take"]
        table, y = np.ones(4, np.float32), np.zeros(2, np.float32)
        failure = fault_checks.failure_of(lambda: take(table, np.array([1, 9]), y), "fault")
        take(table, np.array([1, 3]), y)
        assert (y == 1).all()
        return str(failure)

    assert error("sim") == error("cpu") + " (thread 0 of block 0)"


def test_a_gpu_kernel_returns_and_asserts(client):
    source = scripts.function(
        'x: T.Buffer((2,), "int32")',
        'assert x[0] > 0, "a \\"bad\\" x"',
        "return x[0] + x[1]",
        result="int32",
    )
    f = client.compile(source, "sim")["f"]
    with pytest.raises(kiln.LaunchError, match='f, line 3: assertion failed: a "bad" x'):
        f(np.array([0, 0], np.int32))
    assert f(np.array([3, -5], np.int32)) == -2


def test_a_noalias_kernel_reads_what_was_there_before(client):
    source = scripts.function(
        'x: T.Buffer((64,), "int32"), y: T.Buffer((64,), "int32")',
        'T.func_attr({"tirx.noalias": True})',
        'for b in T.thread_binding(64, thread="blockIdx.x"):',
        "    y[b] = x[63 - b]",
    )
    x = np.arange(64, dtype=np.int32)
    client.compile(source, "sim")["f"](x, x)
    assert x.tolist() == list(range(63, -1, -1))


def test_a_finding_is_told_in_the_callers_names_and_lines(client):
    source = scripts.function(
        'total: T.Buffer((1,), "int32")',
        'for b in T.thread_binding(2, thread="blockIdx.x"):',
        "    total[0] = total[0] + b + 1",
    )
    f = client.compile(source, "sim")["f"]
    fault_checks.failure_of(
        lambda: f(np.zeros(1, np.int32)), "fault", "f: ", "race", "line 4", "'total'"
    )


def test_a_launch_past_the_cards_limits_is_refused_by_name(client):
    source = scripts.function(
        'y: T.Buffer((1,), "int32"), n: T.int64',
        'for b in T.thread_binding(n, thread="blockIdx.y"):',
        "    if b == 0:",
        "        y[0] = 1",
    )
    f, y = client.compile(source, "sim")["f"], client.zeros(1, "int32", "sim")
    for blocks in (65536, (1 << 32) + 1):
        fault_checks.failure_of(lambda n=blocks: f(y, n), "bad_argument", "blockIdx.y", "65535")
    f(y, -1)
    assert y.numpy()[0] == 0


def test_all_of_a_sessions_tensors_share_its_memory(start_daemon):
    with start_daemon("--session-memory", "8M").connect() as client:
        for first, second in [("cpu", "sim"), ("sim", "cpu"), ("sim", "sim")]:
            held = client.zeros(5 << 20, "int8", first)
            with pytest.raises(kiln.LaunchError, match="session-memory"):
                client.zeros(5 << 20, "int8", second)
            del held


def test_an_endless_simulated_kernel_costs_its_own_executor_alone(daemon):
    fault_checks.endless_kernel(daemon.connect, "sim")


def test_the_commands_run_and_time_on_the_simulator(cli):
    Path("f.py").write_text(REVERSE)
    np.save("x.npy", np.arange(64, dtype=np.int32))
    cli("run f.py --target sim x=x.npy -o y.npy")
    assert np.load("y.npy").tolist() == list(range(126, -1, -2))
    timed = cli("bench f.py --target sim --repeat 2 --json")
    assert (timed["target"], timed["kernels"][0]["runs"]) == ("sim", 2)


def test_the_unary_call_runs_on_the_simulator(shared_daemon):
    tensor = {"tensor": {"shape": [2, 3], "values": X.ravel().tolist()}}
    request = {
        "source": {"text": SCALE},
        "target": "sim",
        "arguments": {"x": tensor, "by": {"real": 2}},
    }
    command = ["grpcurl", "-plaintext", "-d", json.dumps(request), shared_daemon.address]
    reply = json.loads(subprocess.check_output([*command, "kiln.v1.KilnService/Run"]))
    assert reply["results"]["y"]["values"] == (2 * X).ravel().tolist()
