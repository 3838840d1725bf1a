"""Clients with several replicas, some of which die, freeze, drain or refuse."""

import contextlib
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import scripts
from balancer import Balancer
from outcomes import filled_by
from processes import alive, free_port, output_of, python, run_kiln, until

on_both_transports = pytest.mark.parametrize("start_replicas", ["tcp", "mailbox"], indirect=True)


@pytest.fixture
def start_replicas(start_daemon, request):
    """Two daemons that share nothing, by address. They are on TCP, unless they have mailboxes."""
    local = getattr(request, "param", "tcp") == "mailbox"

    def start(*flags):
        addresses = [None if local else f"127.0.0.1:{free_port()}" for _ in range(2)]
        daemons = [start_daemon(*flags, address=address) for address in addresses]
        return {daemon.address: daemon for daemon in daemons}

    return start


@pytest.fixture
def replicas(start_replicas):
    return start_replicas()


@pytest.fixture
def dead_address():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


def serves(daemon):
    with contextlib.suppress(kiln.UnavailableError):
        return daemon.status()


def other_than(client, replicas):
    return next(daemon for address, daemon in replicas.items() if address != client.address)


def test_clients_spread_over_the_replicas_that_answer(replicas, dead_address):
    addresses = [dead_address, *replicas]

    def by_python():
        with kiln.connect(addresses) as client:
            return client.status().pid

    def by_command():
        return json.loads(run_kiln("status", "--json", "--address", ", ".join(addresses)).stdout)[
            "pid"
        ]

    for pid in (by_python, by_command):
        for daemon in replicas.values():
            until(lambda pid=pid, daemon=daemon: pid() == daemon.pid)


def test_when_none_answers_each_is_named(dead_address, tmp_path):
    addresses = f"{dead_address},unix:{tmp_path}/none"
    with pytest.raises(kiln.UnavailableError) as caught:
        kiln.connect(addresses)
    for message in (str(caught.value), run_kiln("status", "--address", addresses).stderr):
        assert all(address in message for address in addresses.split(","))
    for nothing in ([], ","):
        with pytest.raises(kiln.InvalidArgumentError):
            kiln.connect(nothing)


def test_a_name_is_resolved_again_after_a_failure(start_daemon, monkeypatch):
    port = free_port()
    first, second = (start_daemon(address=f"127.0.0.{n}:{port}") for n in (1, 2))
    resolve, ip = socket.getaddrinfo, "127.0.0.1"
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **hints: resolve(ip, *rest, **hints)
    )
    with kiln.connect(f"kiln.test:{port}") as client:
        assert client.status().pid == first.pid
        ip = "127.0.0.2"
        first.kill()
        assert client.status().pid == second.pid


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_compile_outlives_its_daemon(start_daemon, blow, tmp_path):
    (tmp_path / "fill.py").write_text(scripts.fill(2))
    doomed = start_daemon("--workers", "1", address=f"127.0.0.1:{free_port()}")
    heir = f"127.0.0.1:{free_port()}"
    doomed.stall(scripts.fill(1), scripts.fill(2))
    addresses = f"{doomed.address},{heir}"
    with kiln.connect(addresses) as client, ThreadPoolExecutor() as pool:
        module = pool.submit(client.compile, scripts.fill(1))
        command = pool.submit(run_kiln, "run", tmp_path / "fill.py", "--address", addresses)
        until(lambda: doomed.jobs() == 2)
        start_daemon(address=heir)
        os.kill(doomed.pid, blow)
        assert filled_by(module.result()["fill"]) == 1
        assert "[2, 2, 2, 2]" in command.result().stdout


@on_both_transports
def test_a_launch_in_progress_fails_and_its_kernels_move(replicas):
    with kiln.connect(replicas) as client, ThreadPoolExecutor() as pool:
        first, second = replicas[client.address], other_than(client, replicas)
        module = client.compile(scripts.fill(5))
        launch = pool.submit(client.compile(scripts.BASICS)["spin"], np.zeros(1, np.float32))
        first.spinning_executor()
        first.kill()
        assert launch.exception().kind == "disconnected"
        assert second.status().launches == 0
        assert filled_by(module["fill"]) == 5


@on_both_transports
def test_a_rolling_restart_is_invisible_to_a_busy_client(replicas):
    def has_left(daemon):
        assert filled_by(module["fill"]) == 5
        return not alive(daemon.pid)

    with kiln.connect(replicas) as client:
        module = client.compile(scripts.fill(5))
        for _ in range(2):
            assert filled_by(module["fill"]) == 5
            daemon = replicas[client.address]
            os.kill(daemon.pid, signal.SIGTERM)
            until(lambda daemon=daemon: has_left(daemon))
            assert (filled_by(module["fill"]), client.address != daemon.address) == (5, True)
            daemon.restart()


@on_both_transports
def test_a_new_kernel_runs_though_its_session_has_yet_to_hear_of_the_drain(replicas):
    with kiln.connect(replicas) as client:
        first = replicas[client.address]
        assert filled_by(client.compile(scripts.fill(1))["fill"]) == 1
        os.kill(first.pid, signal.SIGTERM)
        until(lambda: not serves(first))
        assert filled_by(client.compile(scripts.fill(2))["fill"]) == 2


@on_both_transports
def test_a_draining_session_is_kept_until_its_tensors_are_dropped(replicas):
    with kiln.connect(replicas) as client:
        first, second = replicas[client.address], other_than(client, replicas)
        count, total = client.compile(scripts.BASICS)["count"], client.zeros((), "int64")
        os.kill(first.pid, signal.SIGTERM)
        while serves(first):
            count(total, 0)
        count(total, 4)
        assert (total.numpy(), second.status().sessions) == (4, 0)
        del total
        count(np.array(0), 1)
        assert second.status().launches == 1


def test_a_refusal_with_a_hint_goes_to_the_next_replica(start_replicas, tmp_path):
    replicas = start_replicas("--max-sessions", "1")
    with kiln.connect(replicas) as first, kiln.connect(replicas) as second:
        kept = [first.zeros(1), second.zeros(1)]
        assert {first.address, second.address} == set(replicas)

        with kiln.connect(replicas) as third, pytest.raises(kiln.LimitError) as caught:
            third.zeros(1)
        assert caught.value.retry_after > 0
        (tmp_path / "fill.py").write_text(scripts.fill(1))
        command = ["run", tmp_path / "fill.py", "--json", "--address", ",".join(replicas)]
        assert json.loads(run_kiln(*command).stdout)["error"]["retry_after"] > 0

        del kept
        second.close()
        until(lambda: replicas[second.address].status().sessions == 0)
        assert run_kiln(*command).returncode == 0


def test_a_limit_that_will_not_pass_has_no_hint(start_daemon):
    with start_daemon("--max-source", "16").connect() as client:
        with pytest.raises(kiln.LimitError, match="max-source") as caught:
            client.compile(scripts.fill(1))
        assert caught.value.retry_after is None


def test_behind_a_balancer_a_session_gets_its_source_and_its_cancel(replicas):
    code = """
        client = kiln.connect()
        spin, y = client.compile(scripts.BASICS)["spin"], client.zeros(1)
        try:
            spin(y)
        except KeyboardInterrupt:
            input()
    """
    _, second = replicas.values()
    with Balancer(*replicas) as balancer, python(code, KILN_ADDRESS=balancer.address) as process:
        second.spinning_executor()
        process.send_signal(signal.SIGINT)
        until(lambda: second.status().executors_lost == 1)
        # A client whose cancel went astray would have hung up instead.
        assert second.status().sessions == 1
        process.stdin.write("\n")
        output_of(process)


def test_a_command_for_one_daemon_takes_no_list(replicas):
    for words in (["stop"], ["cache", "evict", "--all"]):
        result = run_kiln(*words, "--address", ",".join(replicas))
        assert (result.returncode, "one daemon" in result.stderr) == (2, True)
