"""What keeps one client from taking the daemon from the others."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import kiln
import scripts
from kiln.v1 import service_pb2 as pb
from processes import alive, children, free_port, until

TENANTS = """
[first]
token = "first-token"
rights = ["compile", "launch"]
[second]
token = "second-token"
rights = ["compile", "launch"]
"""


@pytest.fixture
def start_shared(start_daemon, tmp_path):
    """Starts a daemon with two tenants, and returns it and a way to connect as either."""
    (tmp_path / "tokens.toml").write_text(TENANTS)

    def start(*flags):
        daemon = start_daemon(
            *("--tokens", tmp_path / "tokens.toml", *flags),
            address=f"127.0.0.1:{free_port()}",
            credentials={"token": "first-token"},
        )
        return daemon, lambda tenant: kiln.connect(daemon.address, token=f"{tenant}-token")

    return start


def start_compile(channel, value, **options):
    call = channel.unary_unary("/kiln.v1.KilnService/Compile")
    request = pb.CompileRequest(source={"text": scripts.fill(value)})
    return call.future(request.SerializeToString(), **options)


def test_a_flood_is_refused_with_a_hint_while_another_client_is_served(start_daemon):
    daemon = start_daemon("--workers", "1", "--max-queue", "3")
    daemon.stall(*map(scripts.fill, range(6)))
    with daemon.connect() as flood, daemon.connect() as other, ThreadPoolExecutor(8) as pool:
        calls = []
        for value in range(4):
            calls.append(pool.submit(flood.compile, scripts.fill(value)))
            until(lambda: daemon.jobs() == len(calls))
        with pytest.raises(kiln.LimitError, match="--max-queue") as refusal:
            flood.compile(scripts.fill(4))
        assert refusal.value.retry_after > 0

        polite = pool.submit(other.compile, scripts.fill(5))
        assert calls.pop().exception().retry_after > 0
        daemon.resume()
        keys = [call.result()["fill"].key for call in (*calls, polite)]
    log = daemon.log.read_text()
    assert sorted(keys, key=log.index) == [keys[0], keys[1], keys[3], keys[2]]


def test_a_compile_ends_with_the_last_call_that_waits_for_it(start_daemon):
    daemon = start_daemon("--workers", "1")
    daemon.stall(scripts.fill(1), scripts.fill(2))
    (worker,) = children(daemon.pid, "worker")
    with grpc.insecure_channel(daemon.address) as channel:
        running = start_compile(channel, 1)
        until(lambda: daemon.jobs() == 1)
        queued = start_compile(channel, 2)
        until(lambda: daemon.jobs() == 2)
        queued.cancel()
        until(lambda: daemon.jobs() == 1)
        assert alive(worker)
        running.cancel()
        until(lambda: daemon.jobs() == 0 and not alive(worker))
    with daemon.connect() as client:
        assert client.compile(scripts.fill(1))["fill"].origin == "compiled"


def test_workers_are_recycled(start_daemon):
    daemon = start_daemon("--workers", "1", "--worker-jobs", "3")
    seen = set()
    with daemon.connect() as client:
        for value in range(6):
            client.compile(scripts.fill(value))
            seen.update(children(daemon.pid, "worker"))
    # Each kernel is two jobs.
    assert len(seen) == 4 and not any(map(alive, seen))


def test_a_tenant_waits_behind_no_backlog_for_a_kernel_that_is_in_one(start_shared):
    daemon, connect = start_shared("--workers", "1")
    daemon.stall(*map(scripts.fill, range(5)))
    with connect("first") as flood, connect("second") as other, ThreadPoolExecutor(6) as pool:
        calls = []
        for client, value in [*((flood, value) for value in range(5)), (other, 4)]:
            calls.append(pool.submit(client.compile, scripts.fill(value)))
            until(lambda: daemon.jobs() == len(calls))
        daemon.resume()
        kernels = [call.result()["fill"] for call in calls]
    assert [kernel.origin for kernel in kernels[4:]] == ["joined", "compiled"]
    log = daemon.log.read_text()
    assert log.index(kernels[5].key) < log.index(kernels[2].key)


def test_a_tenant_cannot_take_every_thread_by_joining_one_compile(start_shared):
    daemon, connect = start_shared("--workers", "1", "--max-queue", "0", "--max-sessions", "1")
    daemon.stall(scripts.fill(1))
    own = [("grpc.use_local_subchannel_pool", 1)]
    with contextlib.ExitStack() as stack:
        channels = [
            stack.enter_context(grpc.insecure_channel(daemon.address, own)) for _ in range(3)
        ]
        token = [("authorization", "Bearer first-token")]
        calls = [start_compile(channels[n % 3], 1, metadata=token) for n in range(516)]
        (refused,) = until(lambda: [call for call in calls if call.done()])
        assert "515 calls in progress" in refused.details()
        with connect("second") as other:
            assert other.digest(scripts.fill(1))


def test_a_tenants_rate_is_its_own(start_shared):
    _, connect = start_shared("--tenant-rate", "0.001")
    with connect("first") as first, connect("second") as second:
        for _ in range(8):
            first.compile(scripts.fill(1))
        with pytest.raises(kiln.LimitError, match=r"first .*--tenant-rate") as refusal:
            first.compile(scripts.fill(1))
        assert refusal.value.retry_after > 900
        assert second.compile(scripts.fill(1))["fill"].origin == "memory"


def test_a_host_is_a_tenant_by_its_ipv6_address(start_daemon):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as listener:
            port = listener.getsockname()[1]
    except OSError:
        pytest.skip("this machine has no IPv6")
    daemon = start_daemon("--tenant-rate", "0.001", address=f"[::1]:{port}")
    with daemon.connect() as client, pytest.raises(kiln.LimitError, match=r"\[::1\] "):
        for _ in range(20):
            client.digest(scripts.fill(1))


def test_a_tenants_sessions_are_its_own(start_shared):
    _, connect = start_shared("--tenant-sessions", "1")
    with connect("first") as holder, connect("first") as another, connect("second") as second:
        held = holder.tensor(np.ones(1))
        with pytest.raises(kiln.LimitError, match="--tenant-sessions") as refusal:
            another.tensor(np.ones(1))
        assert refusal.value.retry_after > 0
        assert second.tensor(np.ones(1)).numpy() == held.numpy()


@pytest.mark.unsanitized  # ASan keeps what the daemon has freed.
def test_the_tenant_that_holds_the_most_pays_for_a_lack_of_memory(start_shared):
    _, connect = start_shared("--total-memory", "400M")
    with contextlib.ExitStack() as stack:

        def hold(tenant, mebibytes):
            client = stack.enter_context(connect(tenant))
            return client.tensor(np.ones(mebibytes << 20, "uint8"))

        # No one session of the other's is as large.
        modest = hold("second", 100)
        with pytest.raises(kiln.LaunchError, match="--total-memory"):
            held = [hold("first", 60) for _ in range(6)]
            until(lambda: not all(tensor.numpy().all() for tensor in held))
        assert modest.numpy().all()


@pytest.mark.parametrize(
    ("message", "code"),
    [(b"\n\0" * 5_000_000, "RESOURCE_EXHAUSTED"), (b"\xff\xff", "INVALID_ARGUMENT")],
    ids=["swelling", "malformed"],
)
def test_a_bad_message_ends_only_its_own_call(shared_daemon, client, message, code):
    before = client.status().resident_bytes
    with grpc.insecure_channel(shared_daemon.address) as channel:
        session = channel.stream_stream("/kiln.v1.KilnService/Session")(iter([message]))
        compiling = channel.unary_unary("/kiln.v1.KilnService/Compile").future(message)
        with pytest.raises(grpc.RpcError):
            list(session)
        assert session.code().name == compiling.code().name == code
    assert client.status().resident_bytes - before < 128 << 20


def test_children_see_none_of_the_daemons_secrets(start_daemon, monkeypatch):
    monkeypatch.setenv("KILN_CLUSTER_SECRET", "hunter2")
    daemon = start_daemon()
    with daemon.connect() as client:
        client.compile(scripts.fill(1))
    environments = [Path(f"/proc/{pid}/environ").read_bytes() for pid in children(daemon.pid)]
    assert len(environments) >= 2 and not any(environments)
