"""Finding, starting and reaching a daemon."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

import kiln
import scripts
from kiln.v1 import library_pb2
from processes import free_port, kill, output_of, python, run_kiln


@pytest.fixture
def silent_address():
    """A port that accepts connections and never speaks."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def tcp_daemon(start_daemon):
    return start_daemon(address=f"127.0.0.1:{free_port()}")


def test_many_processes_start_one_daemon(home):
    code = """
        print()
        sys.stdin.read()
        print(kiln.connect().status().pid)
    """
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(python(code)) for _ in range(6)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        pids = {int(racer.stdout.readline()) for racer in racers}
    assert pids == {json.loads(run_kiln("status", "--json").stdout)["pid"]}


def test_the_users_daemon_is_started_again_when_it_has_gone(home):
    with kiln.connect() as client:
        first = client.status().pid
        kill(first)
        assert client.status().pid != first


def test_an_explicit_address_starts_nothing(home, monkeypatch, silent_address):
    with pytest.raises(kiln.UnavailableError, match=silent_address):
        kiln.connect(silent_address)
    monkeypatch.setenv("KILN_ADDRESS", f"unix:{home}/none")
    with pytest.raises(kiln.UnavailableError, match="/none"):
        kiln.connect()
    assert not list(home.iterdir())


@pytest.mark.parametrize("address", ["localhost", "unix:", "http://localhost:1", "localhost:99999"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(kiln.InvalidArgumentError, match="HOST:PORT"):
        kiln.connect(address)


def test_a_missing_kilnd_is_named(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("KILN_DAEMON", f"{home}/absent")
        with pytest.raises(kiln.UnavailableError, match="absent"):
            kiln.connect()


def test_proxy_variables_divert_nothing(tcp_daemon, monkeypatch, silent_address):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{silent_address}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert tcp_daemon.status().pid == tcp_daemon.pid
    assert run_kiln("status", "--address", tcp_daemon.address).returncode == 0


def test_a_stream_that_starts_as_its_client_closes_raises_kilns_error(client):
    channel = client._connection._channel
    client.close()
    with pytest.raises(kiln.UnavailableError, match="closed"):
        next(channel.session(iter(())))
    with pytest.raises(kiln.UnavailableError, match="closed"):
        channel.link(library_pb2.LinkRequest(), print)


def test_a_forked_child_fails_at_once_or_connects(shared_daemon):
    code = """
        def in_child(use):
            if os.fork():
                assert os.wait()[1] == 0
                return
            try:
                print(use())
            except kiln.UnavailableError as error:
                print("forked" in str(error))
            sys.exit()

        with kiln.connect() as client:
            kept = client.tensor(7)
            for use in (kept.numpy, client.status, kiln.connect):
                in_child(use)
            print(kept.numpy())
        in_child(lambda: kiln.connect().tensor(8).numpy())
    """
    with python(code, KILN_ADDRESS=shared_daemon.address, PYTHONWARNINGS="ignore") as process:
        assert output_of(process).split() == ["True", "True", "True", "7", "8"]


def test_grpcurl_finds_health_and_runs_a_kernel(tcp_daemon):
    def grpcurl(*words, request=None):
        data = ["-d", json.dumps(request)] if request else []
        command = ["grpcurl", "-plaintext", *data, tcp_daemon.address, *words]
        return subprocess.check_output(command, text=True, env={"PATH": os.environ["PATH"]})

    assert "kiln.v1.KilnService" in grpcurl("list").split()
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    reply = grpcurl("kiln.v1.KilnService/Run", request={"source": {"text": scripts.fill(5)}})
    assert json.loads(reply)["results"]["y"]["values"] == [5] * 4


def test_only_the_daemons_children_link_llvm():
    def has_llvm(program):
        return b"LLVM ERROR" in program.read_bytes() or b"libLLVM" in program.read_bytes()

    kilnd, command = (Path(shutil.which(name)).resolve() for name in ("kilnd", "kiln"))
    assert has_llvm(kilnd.with_name("kiln-worker"))
    assert not has_llvm(kilnd)
    assert not has_llvm(command)
