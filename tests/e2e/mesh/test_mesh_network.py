"""A mesh across three daemons, which reach each other only over TCP."""

import contextlib
import time

import numpy as np
import pytest

import kiln
from mesh_models import BLOCKS, normal
from network import INTERFACE, Network, why_no_namespaces
from processes import PATIENCE, alive, temporary_daemon, until

HOSTS = 3


@pytest.fixture(scope="module")
def network():
    if reason := why_no_namespaces():
        pytest.skip(reason)
    with Network(HOSTS) as network:
        yield network


@pytest.fixture(scope="module")
def daemons(private_environment, network):
    """Each has a cache of its own."""
    with contextlib.ExitStack() as stack:
        flags = "--mesh-network", INTERFACE
        yield [
            stack.enter_context(temporary_daemon(*flags, under=network.on(host)))
            for host in range(HOSTS)
        ]


@pytest.fixture
def addresses(daemons):
    return [daemon.address for daemon in daemons]


@pytest.fixture
def client(daemons):
    with daemons[0].connect() as client:
        yield client


@pytest.mark.parametrize("block", BLOCKS)
def test_a_tensor_parallel_block_needs_one_all_reduce(client, addresses, block):
    with client.mesh(HOSTS, addresses=addresses) as mesh:
        BLOCKS[block].check(client, mesh)


def test_members_share_daemons_in_blocks_and_send_each_other_the_data(network, client, addresses):
    array = normal(600, 500)
    with client.mesh((2, 2), addresses=addresses[1:]) as mesh:
        assert mesh.addresses == (addresses[1], addresses[1], addresses[2], addresses[2])
        rows = mesh.tensor(array, "S[0], S[1]")
        before = network.received_bytes(2)
        whole = rows.redistribute("R, R")
        assert network.received_bytes(2) - before >= array.nbytes / 2
        assert all(np.array_equal(shard, array) for shard in whole.shards())


def test_a_partition_gives_an_error_and_a_new_mesh_works_after_it(network, client, addresses):
    array = normal(30, 20)
    mesh = client.mesh(HOSTS, addresses=addresses)
    rows = mesh.tensor(array, "S[0]")
    rows.redistribute("R")
    with network.cut_off(1):
        start = time.monotonic()
        with pytest.raises(kiln.LaunchError, match=r"members? (\d, )?1\b") as caught:
            rows.redistribute("R", timeout=0.5)
        assert (caught.value.kind, caught.value.tensors_lost) == ("abandoned", True)
        with pytest.raises(kiln.LaunchError, match=r"members? (\d, )?1\b"):
            client.mesh(HOSTS, addresses=addresses, timeout=1)
        # Without those deadlines, each would take the daemon's own minute.
        assert time.monotonic() - start < PATIENCE / 2
    until(lambda: not any(map(alive, mesh.pids)))
    with client.mesh(HOSTS, addresses=addresses) as mesh:
        assert np.array_equal(mesh.tensor(array, "S[0]").redistribute("R").numpy(), array)
