"""The cache, seen from outside."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import scripts
from outcomes import filled_by
from processes import children, until


def origins(module):
    return [kernel.origin for kernel in module.kernels.values()]


def cache_files(daemon):
    return [path for path in daemon.cache.rglob("*") if path.is_file() and path.stat().st_size]


def test_a_kernel_is_compiled_then_found_in_memory_then_on_disk(daemon):
    with daemon.connect() as client:
        found = [client.compile(scripts.fill(7))["fill"] for _ in range(2)]
        daemon.restart()
        found.append(client.compile(scripts.fill(7))["fill"])
        assert [kernel.origin for kernel in found] == ["compiled", "memory", "disk"]
        assert len({kernel.key for kernel in found}) == 1
        assert filled_by(found[-1]) == 7
        assert client.status().compiles == 0


def test_concurrent_clients_compile_each_key_once(daemon):
    def compile_alone(_):
        with daemon.connect() as client:
            return origins(client.compile(scripts.fills(range(24))))

    with ThreadPoolExecutor(8) as pool:
        by_kernel = list(zip(*pool.map(compile_alone, range(8)), strict=True))
    assert [seen.count("compiled") for seen in by_kernel] == [1] * 24
    assert any("joined" in seen for seen in by_kernel)
    assert daemon.status().compiles == 24


def test_editing_one_function_compiles_one(daemon):
    with daemon.connect() as client:
        client.compile(scripts.fills([1, 2, 3]))
        edited = client.compile(scripts.fills([1, 9, 3]))
        assert origins(edited) == ["memory", "compiled", "memory"]
        assert [filled_by(kernel) for kernel in edited.kernels.values()] == [1, 9, 3]


def test_a_renamed_kernel_hits_and_fails_in_its_own_names_and_lines(client):
    original = client.compile(scripts.module(scripts.TAKE))["take"]
    source = "\n" * 100 + scripts.module(scripts.TAKE)
    renamed = client.compile(source.replace("take", "embed").replace("table", "words"))["embed"]
    assert (renamed.key, renamed.origin) == (original.key, "memory")
    line = source.splitlines().index("                y[vi] = table[at[vi]]") + 1
    for kernel, buffer, number in [(renamed, "words", line), (original, "table", line - 100)]:
        with pytest.raises(kiln.LaunchError, match=rf"(?=.*{buffer})(?=.*\b{number}\b)"):
            kernel(np.zeros(4, np.float32), np.array([-77]), np.zeros(1, np.float32))


def test_a_handle_survives_a_restart(daemon):
    with daemon.connect() as client:
        handle = client.compile(scripts.fill(7)).handle
    daemon.restart()
    with daemon.connect() as client:
        assert filled_by(client.open(handle)["fill"]) == 7
        with pytest.raises(kiln.NotFoundError):
            client.open("0" * 64)
        with pytest.raises(kiln.InvalidArgumentError):
            client.open("../" + handle)


def test_the_disk_stays_within_its_budget(start_daemon):
    daemon = start_daemon("--cache-size", "64K")
    with daemon.connect() as client:
        first = client.compile(scripts.fill(0))["fill"]
        for value in range(1, 60):
            client.compile(scripts.fill(value))
        assert client.status().disk.evictions > 0
        assert sum(path.stat().st_size for path in cache_files(daemon)) <= 64 << 10
        daemon.restart()
        assert filled_by(first) == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])],
    ids=["truncated", "flipped"],
)
def test_damaged_entries_are_counted_misses(daemon, damage):
    with daemon.connect() as client:
        client.compile(scripts.fill(7))
        daemon.kill()
        for path in cache_files(daemon):
            path.write_bytes(damage(path.read_bytes()))
        daemon.start()
        kernel = client.compile(scripts.fill(7))["fill"]
        assert (kernel.origin, filled_by(kernel)) == ("compiled", 7)
        assert client.status().disk.errors > 0
        daemon.restart()
        assert client.compile(scripts.fill(7))["fill"].origin == "disk"


def test_killed_workers_are_replaced(daemon):
    with daemon.connect() as client:
        client.compile(scripts.fill(1))
        workers = children(daemon.pid, "worker")
        assert workers
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        until(lambda: not set(workers) & set(children(daemon.pid)))
        assert filled_by(client.compile(scripts.fill(2))["fill"]) == 2
