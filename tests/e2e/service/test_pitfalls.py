"""The ways in which other kernel caches have failed, where no other file tests them.

tests/README.md lists them all.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import kiln
import scripts
from checkout import ROOT
from kiln.v1 import service_pb2 as pb
from outcomes import filled_by
from processes import children, install, until
from raw_session import RawSession

TESTS = ROOT / "tests"
MATMUL = ROOT / "examples/matmul.py"


def entries(daemon):
    return [path for path in daemon.cache.glob("v*/*/*") if path.is_file()]


def test_a_kernel_for_another_cpu_has_its_own_key_and_is_refused_at_load(client):
    # No processor has the extensions of both of the last two.
    cpus = ["x86-64", "x86-64-v2", "bdver4", "graniterapids"]
    kernels = [client.compile(scripts.fill(7), target=f"cpu:{cpu}")["fill"] for cpu in cpus]
    assert len({kernel.key for kernel in kernels}) == len(cpus)
    with pytest.raises(kiln.LaunchError, match=r"this CPU lacks \w+") as caught:
        for kernel in kernels:
            assert filled_by(kernel) == 7
    assert (caught.value.kind, caught.value.tensors_lost) == ("load_failed", False)


def test_native_is_resolved_before_it_is_hashed(client):
    level = client.status().cpu_target
    assert re.fullmatch(r"cpu:x86-64(-v\d)?(\+vnni)?(\+bf16)?(\+amx)?", level)
    modules = [client.compile(MATMUL, target=t) for t in ("llvm -mcpu=native", "cpu", level)]
    assert len({(module.target, module["matmul"].key) for module in modules}) == 1


def test_a_cpus_tuning_is_not_taken_for_a_requirement(daemon):
    # Each is tuned unlike any later processor, and has no instruction that those lack.
    targets = ["cpu", "cpu:core2", "cpu:nehalem"]
    for origin in ("compiled", "disk"):
        with daemon.connect() as client:
            for target in targets:
                kernel = client.compile(scripts.fill(7), target=target)["fill"]
                assert (kernel.origin, filled_by(kernel)) == (origin, 7)
        daemon.restart()


def test_neither_history_nor_place_enters_a_key_or_its_code(start_daemon, tmp_path):
    def built_by(daemon):
        with daemon.connect() as client:
            module = client.compile(MATMUL)
            assert module["matmul"].origin == "compiled"
            return module.handle, module["matmul"].key, client.show(MATMUL, stage="asm")

    veteran = start_daemon("--workers", "1")
    with veteran.connect() as client:
        client.compile(scripts.BASICS)
        client.compile(MATMUL, fast_math=True)

    # The same programs in another directory, on one core.
    kilnd = install(tmp_path / "bin")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        newcomer = start_daemon(program=kilnd)
    finally:
        os.sched_setaffinity(0, cores)
    assert newcomer.status().cpu_threads == 1
    assert built_by(newcomer) == built_by(veteran)


def test_bad_entries_stop_no_later_write(daemon):
    with daemon.connect() as client:
        client.compile(scripts.fill(1))
        daemon.kill()
        emptied, replaced, *_ = entries(daemon)
        emptied.write_bytes(b"")
        replaced.unlink()
        (replaced / "a directory").mkdir(parents=True)
        emptied.with_name("no entry at all").write_text("?")
        daemon.start()
        assert [filled_by(client.compile(scripts.fill(i))["fill"]) for i in (1, 2)] == [1, 2]
    daemon.restart()
    with daemon.connect() as client:
        assert client.compile(scripts.fill(2))["fill"].origin == "disk"


def test_a_kernel_in_use_outlasts_its_eviction_and_its_executor(start_daemon):
    daemon = start_daemon("--cache-entries", "8")
    with daemon.connect() as author, daemon.connect() as client:
        handle = author.compile(scripts.module(scripts.fill(7), scripts.SPIN)).handle
        # This client has no source to send again.
        module = client.open(handle)
        assert filled_by(module["fill"]) == 7
        module["spin"](np.full(1, -1, np.float32))
        for value in range(10):
            author.compile(scripts.fill(100 + value))
        with pytest.raises(kiln.NotFoundError):
            client.open(handle)
        with pytest.raises(kiln.LaunchError, match="deadline"):
            module["spin"](np.zeros(1, np.float32), timeout=0.05)
        assert filled_by(module["fill"]) == 7


def test_full_budgets_stop_no_compile(start_daemon):
    daemon = start_daemon("--session-memory", "2M", "--cache-memory", "16K", "--cache-size", "16K")
    with daemon.connect() as hoarder, daemon.connect() as client:
        hoard = hoarder.zeros(2 << 20, "int8")
        with pytest.raises(kiln.LaunchError, match="session-memory"):
            hoarder.zeros(1)
        for value in range(20):
            assert filled_by(client.compile(scripts.fill(value))["fill"]) == value
        status = client.status()
        assert status.memory.evictions and status.disk.evictions
        assert not hoard.numpy().any()


def test_a_session_that_keeps_its_kernels_does_not_run_out_of_mappings(daemon):
    [executor] = until(lambda: children(daemon.pid, "executor"))
    with daemon.connect() as client:
        kept = []

        def mappings_after(count):
            # Each name is loaded and linked by itself, though all have one key.
            kernels = client.compile(scripts.fills([7] * count)).kernels.values()
            for kernel in kernels:
                kernel.enqueue(y)
            client.wait()
            kept.extend(kernels)
            return len(Path(f"/proc/{executor}/maps").read_text().splitlines())

        y = client.zeros(4, "int32")
        few, many, more = map(mappings_after, (1, 2100, 300))
        assert many > few + 2000
        assert more < many + 50
        assert filled_by(kept[0]) == 7


def test_offsets_have_64_bits(start_daemon):
    """The tensor's pages are never touched, so it takes no memory."""
    size = (1 << 32) + 2
    daemon = start_daemon("--session-memory", "5G")
    source = scripts.function(
        f'x: T.Buffer((T.int64({size}),), "uint8"), i: T.int64', "return x[i]", result="uint8"
    )
    with daemon.connect() as client:
        handle = client.compile(source).handle

    def element(index):
        arguments = [{"tensor": 1}, {"integer": index}]
        return {"launch": {"kernel": 1, "arguments": arguments, "read_result": True}}

    commands = [
        {"load": {"kernel": 1, "handle": handle, "name": "f"}},
        {"allocate": {"tensor": 1, "dtype": "uint8", "shape": [size]}},
        {"write": {"tensor": 1, "offset": size - 1, "data": b"\x07"}},
        element(size - 1),
        element(1),
        {"write": {"tensor": 1, "offset": (1 << 64) - 1, "data": b"wraps"}},
        {"wait": {}},
    ]
    with RawSession(daemon) as session:
        session.send(*commands)
        last, second, end = session.replies()
    assert (last.result.unsigned_integer, second.result.unsigned_integer) == (7, 0)
    assert end.done.error.kind == pb.ERROR_KIND_BAD_ARGUMENT


@pytest.mark.parametrize("misalignment", [4, 16, 32])
def test_vector_code_takes_an_array_at_any_address(client, misalignment):
    memory = np.zeros(64 * 64 + 32, np.float32)
    start = (misalignment - memory.ctypes.data) % 64 // 4
    c = memory[start : start + 64 * 64].reshape(64, 64)
    assert c.ctypes.data % 64 == misalignment
    a = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    client.compile(MATMUL)["matmul"](a, np.eye(64, dtype=np.float32), c)
    assert np.array_equal(c, a)


@pytest.mark.parametrize(
    "template",
    [
        "open({path!r}, 'w')\n" + scripts.fill(1),
        scripts.fill("len(open({path!r}, 'w').name)"),
        scripts.fill("T.call_extern('int32', 'creat', {path!r}, 384)"),
    ],
    ids=["top level", "expression", "extern"],
)
def test_a_script_is_never_executed(client, tmp_path, template):
    marker = tmp_path / "marker"
    with pytest.raises(kiln.CompileError):
        client.compile(template.format(path=str(marker)))
    assert not marker.exists()


def test_the_table_of_pitfalls_names_only_tests_that_exist():
    named = re.findall(r"`([\w/]+\.(?:py|cc))::(\w+)`", (TESTS / "README.md").read_text())
    assert len(named) > 30
    for file, test in named:
        assert re.search(rf"^(def |TEST.*, ){test}\b", (TESTS / file).read_text(), re.M), test
