"""Members of a mesh that fail, die or stall, and what must survive them."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import scripts
from mesh_models import normal
from processes import (
    PATIENCE,
    alive,
    cpu_seconds,
    freeze,
    kill,
    output_of,
    python,
    temporary_daemon,
    until,
)

ARRAY = normal(7, 5)


@pytest.fixture(scope="module")
def daemon(private_environment):
    """Every test leaves it serving."""
    with temporary_daemon() as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    """Its own tensor outlives the test, after which it can make a new mesh."""
    with daemon.connect() as client:
        kept = client.tensor([1, 2, 3])
        yield client
        assert kept.numpy().tolist() == [1, 2, 3]
        with client.mesh(3) as mesh:
            gathered_rows(mesh)


def gathered_rows(mesh):
    """Gives a split tensor, whose all-gather has been loaded and has worked."""
    rows = mesh.tensor(ARRAY, "S[0]")
    assert np.array_equal(rows.redistribute("R").numpy(), ARRAY)
    return rows


@contextlib.contextmanager
def losing(mesh, member):
    """Expects an error that names the member, and the mesh's end."""
    start = time.monotonic()
    name = f"member {member} of the mesh {mesh.size}, at {mesh.addresses[member]}"
    with pytest.raises(kiln.LaunchError, match=name) as caught:
        yield caught
    # The daemon's own deadline would take a minute.
    assert time.monotonic() - start < PATIENCE / 2
    error = caught.value
    assert (error.member, error.address) == (member, mesh.addresses[member])
    assert error.tensors_lost
    with pytest.raises(kiln.LaunchError, match=f"has ended.*{name}") as later:
        mesh.zeros(1, "int8", "R")
    assert later.value.kind == "tensor_lost"


def await_end(mesh):
    until(lambda: not any(map(alive, mesh.pids)))


def test_a_member_killed_between_calls_is_named(client):
    mesh = client.mesh(3)
    rows = gathered_rows(mesh)
    kill(mesh.pids[1])
    with losing(mesh, 1):
        rows.redistribute("R")
    await_end(mesh)


def test_a_member_killed_in_a_kernel_is_named_and_the_rest_are_stopped(client):
    mesh = client.mesh(3)
    spin = client.compile(scripts.BASICS)["spin"]
    busy = cpu_seconds(mesh.pids[2]) + 0.1
    with ThreadPoolExecutor() as pool, losing(mesh, 2) as caught:
        call = pool.submit(spin, mesh.zeros(1, "float32", "R"))
        until(lambda: cpu_seconds(mesh.pids[2]) > busy)
        kill(mesh.pids[2])
        call.result()
    assert caught.value.kind == "crash"
    await_end(mesh)


@pytest.mark.parametrize("placement", ["R", "S[1]"], ids=["loaded", "yet to be loaded"])
def test_a_stopped_member_is_named_at_the_deadline(client, placement):
    mesh = client.mesh(3)
    rows = gathered_rows(mesh)
    freeze(mesh.pids[1])
    with losing(mesh, 1) as caught:
        rows.redistribute(placement, timeout=0.5)
    assert caught.value.kind == "deadline"
    await_end(mesh)


@pytest.mark.parametrize("harm", [kill, freeze])
def test_a_daemon_that_dies_or_freezes_is_named(daemon, client, start_daemon, harm):
    other = start_daemon()
    mesh = client.mesh(2, addresses=[daemon.address, other.address])
    rows = gathered_rows(mesh)
    harm(other.pid)
    with losing(mesh, 1):
        rows.redistribute("R", timeout=0.5)
    until(lambda: not alive(mesh.pids[0]))


def test_a_drain_lets_a_long_call_run_to_its_deadline(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        spin, mesh = client.compile(scripts.BASICS)["spin"], client.mesh(2)
        busy = {pid: cpu_seconds(pid) + 0.1 for pid in mesh.pids}
        call = pool.submit(spin, mesh.zeros(1, "float32", "R"), timeout=2)
        # On a loaded machine, the deadline may come first.
        until(lambda: call.done() or all(cpu_seconds(pid) > busy[pid] for pid in busy))
        os.kill(daemon.pid, signal.SIGTERM)
        assert call.exception().kind == "deadline"


def test_an_absent_daemon_is_named(daemon, client, tmp_path):
    absent = f"unix:{tmp_path}/none"
    with pytest.raises(kiln.UnavailableError, match=f"member 1 of the mesh 2, at {absent}"):
        client.mesh(2, addresses=[daemon.address, absent])


def test_a_fault_names_its_member_and_the_mesh_goes_on(client):
    take = client.compile(scripts.BASICS)["take"]
    table, y = np.arange(4, dtype=np.float32), np.zeros(3, np.float32)
    with client.mesh(3) as mesh:
        with pytest.raises(kiln.LaunchError, match=r"^member 1 .*index 9 is out of") as caught:
            take(table, mesh.tensor([3, 9, 1], "S[0]"), y)
        error = caught.value
        assert (error.kind, error.member, error.tensors_lost) == ("fault", 1, False)
        assert not y.any()
        take(table, mesh.tensor([3, 2, 1], "S[0]"), y)
        assert y.tolist() == [3, 2, 1]


def test_ctrl_c_ends_the_mesh_and_the_client_goes_on(daemon):
    code = """
        client = kiln.connect()
        module, mesh = client.compile(scripts.BASICS), client.mesh(2)
        y = mesh.zeros(1, "float32", "R")
        print(*mesh.pids)
        try:
            module["spin"](y)
        except KeyboardInterrupt:
            print(client.mesh(2).tensor([1, 2], "S[0]").numpy())
            input()
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        pids = list(map(int, process.stdout.readline().split()))
        busy = cpu_seconds(pids[0]) + 0.1
        until(lambda: cpu_seconds(pids[0]) > busy)
        process.send_signal(signal.SIGINT)
        until(lambda: not any(map(alive, pids)))
        process.stdin.write("\n")
        assert output_of(process) == "[1 2]\n"
