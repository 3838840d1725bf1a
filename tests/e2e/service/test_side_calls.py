"""Compiles through the side socket. Other tests on a Unix socket use it too."""

import contextlib
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import kiln
import scripts
from kiln import _side_calls
from kiln.v1 import mailbox_pb2
from kiln.v1 import service_pb2 as pb
from outcomes import filled_by
from processes import PATIENCE, alive, children, python, until

MORE_FOLLOWS, ENDS_RESPONSE = 0, 1


@contextlib.contextmanager
def side_line(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.settimeout(PATIENCE)
        line.connect(daemon.address.removeprefix("unix:") + ".mailbox")
        line.send(mailbox_pb2.AttachRequest(layout=1, calls=True).SerializeToString())
        yield line


def call_for(script):
    request = pb.CompileRequest(source={"text": script})
    return mailbox_pb2.SideCall(compile=request.SerializeToString()).SerializeToString()


def without_grpc(client):
    """From now on, a Compile of this client's that reaches gRPC is a KeyError."""
    del client._connection._channel._calls.methods["Compile"]
    return client


def test_a_hit_is_the_daemons_and_follows_its_evictions(daemon, cli_for):
    with without_grpc(daemon.connect()) as client:
        origins = [client.compile(scripts.fill(3))["fill"].origin for _ in range(2)]
        assert origins == ["compiled", "memory"]
        cli_for(daemon)("cache evict --kind kernel")
        kernel = client.compile(scripts.fill(3))["fill"]
        assert (kernel.origin, filled_by(kernel)) == ("compiled", 3)


def test_a_client_outlives_its_daemon_whose_entries_were_on_disk_before_the_reply(daemon):
    with daemon.connect() as client:
        handle = client.compile(scripts.fills(range(40))).handle
        daemon.restart()
        module = client.compile(scripts.fills(range(40)))
        assert {kernel.origin for kernel in module.kernels.values()} == {"disk"}
        assert (module.handle, client.status().digests) == (handle, 0)


def test_a_long_reply_comes_in_parts_and_a_long_source_goes_by_grpc(shared_daemon, client):
    script = scripts.module(*(scripts.fill(1, f"fill{index}") for index in range(400)))
    with side_line(shared_daemon) as line:
        line.send(call_for(script))
        parts = [line.recv(1 << 17)]
        while parts[-1][0] == MORE_FOLLOWS:
            parts.append(line.recv(1 << 17))
    assert len(parts) > 1 and parts[-1][0] == ENDS_RESPONSE
    handle = pb.CompileResponse.FromString(b"".join(part[1:] for part in parts)).module.handle
    assert client.compile(script + "#" * (64 << 10)).handle == handle
    assert without_grpc(client).compile(script).handle == handle


def test_tokens_rights_and_rates_hold_on_it(start_daemon, tmp_path):
    (tmp_path / "tokens.toml").write_text(
        '[builder]\ntoken = "builder-token"\nrights = ["compile"]\n'
        '[runner]\ntoken = "runner-token"\nrights = ["launch"]\n'
    )
    flags = "--tokens", tmp_path / "tokens.toml", "--tenant-rate", "0.01"
    daemon = start_daemon(*flags, credentials={"token": "builder-token"})
    with side_line(daemon) as line:
        line.send(call_for(scripts.fill(1)))
        assert mailbox_pb2.SideFailure.FromString(line.recv(1 << 16)[1:]).code == 16
    with (
        without_grpc(kiln.connect(daemon.address, token="runner-token")) as runner,
        pytest.raises(kiln.PermissionDeniedError, match="compile") as denial,
    ):
        runner.compile(scripts.fill(1))
    assert denial.value.request_id in daemon.log.read_text()
    with without_grpc(daemon.connect()) as builder:
        for _ in range(8):
            builder.compile(scripts.fill(1))
        with pytest.raises(kiln.LimitError, match="--tenant-rate") as refusal:
            builder.compile(scripts.fill(1))
    assert refusal.value.retry_after > 1


@pytest.mark.parametrize(
    "packet",
    [b"\xff" * 8, b"\x0a\x02\xff\xff", call_for("#" * (64 << 10))],
    ids=["no call", "no request", "too long"],
)
def test_a_malformed_packet_ends_only_its_connection(shared_daemon, client, packet):
    with side_line(shared_daemon) as line:
        line.send(packet)
        assert line.recv(1) == b""
    assert filled_by(without_grpc(client).compile(scripts.fill(5))["fill"]) == 5


def test_an_interrupt_and_a_close_each_cancel_their_compile(start_daemon):
    daemon = start_daemon("--workers", "1")
    daemon.stall(scripts.fill(1), scripts.fill(2))
    (worker,) = children(daemon.pid, "worker")
    code = """
        client = kiln.connect()
        try:
            client.compile(scripts.fill(2))
        except KeyboardInterrupt:
            input()
    """
    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        running = pool.submit(client.compile, scripts.fill(1))
        until(lambda: daemon.jobs() == 1)
        with python(code, KILN_ADDRESS=daemon.address) as process:
            until(lambda: daemon.jobs() == 2)
            process.send_signal(signal.SIGINT)
            until(lambda: daemon.jobs() == 1)
            assert process.poll() is None
        client.close()
        assert "closed" in str(running.exception(PATIENCE))
    until(lambda: daemon.jobs() == 0 and not alive(worker))


def test_a_slow_compile_is_awaited_but_not_a_frozen_daemon(start_daemon, monkeypatch):
    monkeypatch.setattr(_side_calls, "_QUIET_MICROSECONDS", 20_000)
    pings = []
    ping = _side_calls.SideCalls._ping
    monkeypatch.setattr(_side_calls.SideCalls, "_ping", lambda self: pings.append(ping(self)))
    daemon = start_daemon("--workers", "1")
    daemon.stall(scripts.fill(1))
    with without_grpc(daemon.connect()) as client, ThreadPoolExecutor() as pool:
        slow = pool.submit(client.compile, scripts.fill(1))
        until(lambda: len(pings) > 2)
        daemon.resume()
        assert slow.result()["fill"].origin == "compiled"

        monkeypatch.setattr(_side_calls, "_PING_SECONDS", 0.1)
        os.kill(daemon.pid, signal.SIGSTOP)
        request = pb.CompileRequest(source={"text": scripts.fill(2)})
        with pytest.raises(kiln.UnavailableError, match="stopped responding"):
            client._connection._channel.call("Compile", request, pb.CompileResponse)
        os.kill(daemon.pid, signal.SIGCONT)
