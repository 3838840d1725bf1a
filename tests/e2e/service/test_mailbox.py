"""What is particular to the mailbox. Other tests use it too, unless they ask for `transport`."""

import contextlib
import mmap
import os
import random
import signal
import socket
import struct
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
import scripts
from kiln._mailbox import Mailbox
from kiln.v1 import mailbox_pb2
from kiln.v1 import service_pb2 as pb
from outcomes import assert_works
from processes import (
    PATIENCE,
    alive,
    children,
    free_port,
    freeze,
    memory_bytes,
    output_of,
    proc_status,
    python,
    run_kiln,
    threads_of,
    until,
)
from raw_session import RawSession

# From mailbox.proto.
WRITTEN, FRAMES = 128, 128 + 256
MIB = 1 << 20


def mailboxes_of(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:kiln-mailbox")


def shared_file(daemon, name):
    """Of a daemon with one session. Its other descriptors come and go."""
    for file in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if name in os.readlink(file):
                return file
    raise AssertionError(f"the daemon has no {name}")


def side_path(daemon):
    return Path(daemon.address.removeprefix("unix:") + ".mailbox")


def attach(daemon, name, layout=1):
    """Gives the descriptors that the side socket answers with."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as side:
        side.connect(str(side_path(daemon)))
        side.send(mailbox_pb2.AttachRequest(session=name, layout=layout).SerializeToString())
        return socket.recv_fds(side, 1, 1)[1]


@pytest.fixture
def bare(shared_daemon):
    with RawSession(shared_daemon) as session:
        yield session


@contextlib.contextmanager
def warm_session(daemon):
    """Gives a client, its module and its executor, which has run three kernels."""
    [executor] = until(lambda: children(daemon.pid, "executor"))
    with daemon.connect() as client:
        module = client.compile(scripts.BASICS, check="none")
        module["count"](np.array(0), 1)
        module["spin"](np.float32([-1]))
        module["take"](np.zeros(4, np.float32), np.array([0]), np.zeros(1, np.float32))
        yield client, module, executor


@pytest.mark.parametrize("how", ["on", "off in the daemon", "off in the client", "unreachable"])
def test_a_client_has_the_mailbox_if_it_can_and_works_either_way(start_daemon, how, tmp_path):
    daemon = start_daemon(*["--no-mailbox"] * (how == "off in the daemon"))
    if how == "unreachable":
        side_path(daemon).unlink()
    code = """
        kept = kiln.connect().tensor(7)
        print(kept.numpy(), "kiln-mailbox" in open("/proc/self/maps").read())
    """
    variables = {"KILN_NO_MAILBOX": str(int(how == "off in the client"))}
    with python(code, KILN_ADDRESS=daemon.address, **variables) as process:
        assert output_of(process).split() == ["7", str(how == "on")]
    (tmp_path / "fill.py").write_text(scripts.fill(2))
    command = ["run", tmp_path / "fill.py", "--address", daemon.address]
    assert "[2, 2, 2, 2]" in run_kiln(*command, env=os.environ | variables).stdout


def test_a_mailbox_is_given_once_to_whoever_names_the_session_and_is_sealed(shared_daemon, bare):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(str(side_path(shared_daemon)))
        assert attach(shared_daemon, "0" * len(bare.name)) == []
        assert attach(shared_daemon, bare.name, layout=2) == []
        [descriptor] = attach(shared_daemon, bare.name)
    assert attach(shared_daemon, bare.name) == []
    with open(descriptor, "r+b") as memory:
        for size in (0, 1 << 30):
            with pytest.raises(PermissionError):
                memory.truncate(size)
    # A client that has not used it may still turn to the stream.
    bare.send({"wait": {}})
    assert not bare.replies()[0].done.HasField("error")


@pytest.mark.parametrize(
    "frame",
    [
        struct.pack("<IIQ", 0, 0, 0),
        struct.pack("<IIQ", 64, 1 << 31, 0),
        struct.pack("<IIQ", 128, 8, 0),
        struct.pack("<IIQ", 64, 8, 0) + b"\xff" * 8,
        random.Random(1).randbytes(64),
    ],
    ids=["no step", "too long", "past the end", "no request", "noise"],
)
def test_garbage_in_a_mailbox_ends_only_its_session(shared_daemon, client, bare, frame):
    kept = client.tensor(5)
    [descriptor] = attach(shared_daemon, bare.name)
    with open(descriptor, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[FRAMES : FRAMES + len(frame)] = frame
        struct.pack_into("<Q", memory, WRITTEN, 64)
    bare.end_requests()
    with pytest.raises(grpc.RpcError) as caught:
        next(bare.responses)
    assert caught.value.code() == grpc.StatusCode.CANCELLED
    assert kept.numpy() == 5


def test_commands_keep_their_order_as_they_pass_between_daemon_and_executors(client, bare):
    """Each request is many steps, of which the executor can take only some."""
    handle = client.compile(scripts.BASICS).handle
    choices, expected, total = random.Random(2), [], 0
    bare.send(
        {"load": {"kernel": 1, "handle": handle, "name": "count"}},
        {"allocate": {"tensor": 1, "dtype": "int64"}},
    )
    for _ in range(30):
        commands, failed = [], False
        for step in choices.choices(range(8), k=12):
            if step < 4:
                arguments = [{"tensor": 1}, {"integer": step}]
                commands.append({"launch": {"kernel": 1, "arguments": arguments}})
                total += 0 if failed else step
            elif step == 4:
                commands.append({"read": {"tensor": 1}})
                expected += [] if failed else [total]
            elif step == 5:
                target = choices.choice(["cpu", "llvm", "sim"])
                commands.append({"allocate": {"tensor": 2, "dtype": "int8", "target": target}})
            elif step == 6 and choices.random() < 0.3:
                commands.append({"write": {"tensor": choices.choice([1, 9]), "data": bytes(9)}})
                failed = True
            elif step == 7:
                commands.append({"wait": {}})
                expected.append("failed" if failed else "done")
                failed = False
        bare.send(*commands, {"wait": {}})
        expected.append("failed" if failed else "done")

    def outcome(reply):
        if reply.HasField("chunk"):
            return int.from_bytes(reply.chunk.data, "little")
        return "failed" if reply.done.HasField("error") else "done"

    replies = bare.replies(waits=sum(isinstance(item, str) for item in expected))
    assert list(map(outcome, replies)) == expected


@pytest.mark.usefixtures("transport")
def test_tensors_of_every_size_survive_the_rings(client):
    data = np.random.default_rng(3).integers(0, 256, 9 * MIB, np.uint8)
    edges = [0, 32 << 10, 64 << 10, MIB, MIB + (32 << 10), 4 * MIB, 8 * MIB]
    for size in [abs(edge + step) for edge in edges for step in (-20, -1, 0, 1)]:
        assert_array_equal(client.tensor(data[:size]).numpy(), data[:size])


@pytest.mark.usefixtures("transport")
def test_a_request_and_a_response_may_be_longer_than_a_frame(client):
    name, y = "y" * 2 * MIB, np.zeros(1, np.int32)
    client.compile(scripts.function(f'{name}: T.Buffer((1,), "int32")', f"{name}[0] = 4"))["f"](y)
    assert y == 4
    assert len(client.compile(scripts.BASICS)["count"].time(np.array(0), 1, repeat=10**6)) == 10**6


@pytest.mark.parametrize("kind", ["crash", "deadline"])
def test_a_loss_amid_pipelined_launches_names_the_kernel(daemon, kind):
    with warm_session(daemon) as (client, module, _):
        total, y = client.zeros((), "int64"), client.zeros(1)
        table, far = client.zeros(4), client.tensor([1 << 45])
        for step in range(200):
            module["count"].enqueue(total, 1)
            if step == 100 and kind == "crash":
                module["take"].enqueue(table, far, y)
            elif step == 100:
                module["spin"].enqueue(y, timeout=0.05)
        with pytest.raises(kiln.LaunchError, match=r"'take' crashed|'spin' passed") as caught:
            client.wait()
        assert (caught.value.kind, caught.value.tensors_lost) == (kind, True)
        assert client.status().launches == 3 + 102
        assert_works(client.compile(scripts.BASICS))


def test_a_client_that_is_slow_to_read_costs_no_launch_its_deadline(client, shared_daemon, bare):
    mailbox = Mailbox.attach(shared_daemon.address.removeprefix("unix:"), bare.name)
    replies = []

    def send(*commands):
        request = pb.SessionRequest(commands=[*commands, {"wait": {}}])
        mailbox.send(request.SerializeToString(), lambda: None, asks=True)

    def take(response):
        replies.extend(pb.SessionResponse.FromString(bytes(response)).replies)
        return replies[-1].HasField("done")

    def finish():
        while mailbox.answered < mailbox.asked:
            mailbox.receive(take, lambda: None)
        assert not replies[-1].done.HasField("error")

    handle = client.compile(scripts.function("", "return 7", result="int32")).handle
    launch = {"kernel": 1, "read_result": True}
    send(
        {"load": {"kernel": 1, "handle": handle, "name": "f"}},
        {"allocate": {"tensor": 1, "dtype": "int8", "shape": [4 * MIB - 256]}},
        {"launch": launch},
    )
    finish()
    # The tensor fills the ring, and the executor holds back 15 replies.
    hasty = launch | {"timeout_seconds": 0.06}
    send({"read": {"tensor": 1}}, *[{"launch": launch}] * 15, {"launch": hasty})
    time.sleep(0.3)
    finish()
    assert sum(reply.result.integer == 7 for reply in replies) == 17


def test_every_launch_is_counted_and_timed_by_the_time_it_returns(start_daemon):
    http = f"127.0.0.1:{free_port()}"
    with warm_session(start_daemon("--http", http)) as (client, module, _):
        total = client.zeros((), "int64")
        for launches in range(4, 50):
            module["count"](total, 1)
            assert client.status().launches == launches
        module["count"](total, 1)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"kiln_launch_seconds_count 50\n" in direct.open(f"http://{http}/metrics").read()


def test_a_frozen_executor_is_killed_at_the_launchs_deadline(daemon):
    with warm_session(daemon) as (client, module, executor):
        total = client.zeros((), "int64")
        freeze(executor)
        with pytest.raises(kiln.LaunchError, match="'count' passed its deadline of 50ms"):
            module["count"](total, 1, timeout=0.05)
        assert_works(client.compile(scripts.BASICS))


@pytest.mark.parametrize("region", ["kiln-board", "kiln-mailbox"])
def test_a_kernel_that_has_overwritten_shared_memory_is_still_stopped(daemon, region):
    def use(client):
        assert_works(client.compile(scripts.BASICS))

    with warm_session(daemon) as (client, module, executor), ThreadPoolExecutor() as pool:
        path = shared_file(daemon, region)
        garbage = random.Random(4).randbytes(path.stat().st_size)
        # Opened first, since the daemon closes its descriptor at the deadline.
        with path.open("r+b") as memory:
            call = pool.submit(module["spin"], client.zeros(1), timeout=0.5)
            until(lambda: call.done() or client.status().launches == 4)
            memory.write(garbage)
        assert call.exception(PATIENCE).tensors_lost
        until(lambda: not alive(executor))
        until(lambda: not pool.submit(use, client).exception(PATIENCE))


@pytest.mark.unsanitized
def test_an_idle_executor_sleeps_and_holds_no_descriptor_for_a_tensor(daemon):
    def switches():
        threads = map(proc_status, threads_of(executor))
        return [(one["State"][0], one["voluntary_ctxt_switches"]) for one in threads]

    def stays_asleep():
        before = switches()
        time.sleep(0.2)
        return before == switches() and all(state == "S" for state, _ in before)

    with warm_session(daemon) as (client, _, executor):
        tensors = [client.tensor(np.ones(1 << 16, np.int8)) for _ in range(100)]
        assert sorted(os.listdir(f"/proc/{executor}/fd")) == ["0", "2"]
        until(stays_asleep)
        assert tensors[-1].numpy().all()
    until(lambda: mailboxes_of(daemon.pid) == 0)


def test_a_closed_client_lets_go_of_its_mailbox(shared_daemon):
    code = """
        from processes import until
        with kiln.connect() as client:
            kept = client.tensor(7)
        until(lambda: "kiln-mailbox" not in open("/proc/self/maps").read())
    """
    with python(code, KILN_ADDRESS=shared_daemon.address) as process:
        output_of(process)


def test_an_idle_client_frees_what_it_drops(daemon):
    with warm_session(daemon) as (client, _, executor):
        tensor = client.tensor(np.ones(64 * MIB, np.int8))
        del tensor
        until(lambda: memory_bytes(executor, "RssAnon") < 32 * MIB)


def test_an_interrupt_at_any_moment_leaves_the_client_usable(shared_daemon):
    code = """
        import random, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client = kiln.connect()
        scale = client.compile(scripts.BASICS)["scale"]
        small, large = np.ones((1, 1), np.float32), np.ones((700, 1000), np.float32)
        y, moments = np.zeros_like(small), random.Random(5)
        scale(small, 0, y)
        for round in range(150):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 2e-3))
                while True:
                    scale.enqueue(client.tensor(small), 1, client.zeros((1, 1)))
                    scale(small, 2, y) if round % 3 else client.tensor(large).numpy()
            except KeyboardInterrupt:
                pass
            scale(small, round, y)
            assert y == round
    """
    with python(code, KILN_ADDRESS=shared_daemon.address) as process:
        output_of(process)


def test_an_interrupt_amid_many_small_arrays_keeps_the_session(daemon):
    code = """
        client = kiln.connect()
        parameters = ", ".join(f'x{i}: T.Buffer((8000,), "int32")' for i in range(200))
        many = client.compile(scripts.function(parameters, "x0[0] = 1"))["f"]
        arrays = [np.zeros(8000, np.int32) for _ in range(200)]
        kept = client.tensor(7, "sim")
        try:
            client.compile(scripts.BASICS)["spin"].enqueue(client.zeros(1))
            many(*arrays)
        except KeyboardInterrupt:
            print(kept.numpy())
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        daemon.spinning_executor()
        with shared_file(daemon, "kiln-mailbox").open("rb") as file:
            until(lambda: struct.unpack("<Q", os.pread(file.fileno(), 8, WRITTEN))[0] > 3 * MIB)
        process.send_signal(signal.SIGINT)
        assert output_of(process) == "7\n"


def test_a_session_ends_with_its_process_though_a_forked_child_lives_on(daemon):
    code = """
        client = kiln.connect()
        client.compile(scripts.BASICS)["spin"].enqueue(client.zeros(1))
        os.fork()
        print()
        sys.stdin.read()
        os._exit(0)
    """
    with python(code, KILN_ADDRESS=daemon.address, PYTHONWARNINGS="ignore") as process:
        process.stdout.readline()
        executor = daemon.spinning_executor()
        process.kill()
        until(lambda: daemon.status().sessions == 0 and not alive(executor))


def test_a_forked_child_leaves_its_parents_mailbox_alone(shared_daemon):
    code = """
        client = kiln.connect()
        count, total = client.compile(scripts.BASICS)["count"], client.zeros((), "int64")
        for _ in range(3):
            count.enqueue(total, 1)
            if not os.fork():
                for use in (lambda: count(total, 9), lambda: count.enqueue(total, 9), client.wait):
                    try:
                        use()
                    except kiln.UnavailableError:
                        continue
                    os._exit(1)
                del total, count
                client.close()
                sys.exit()
            assert os.wait()[1] == 0
        print(total.numpy())
    """
    with python(code, KILN_ADDRESS=shared_daemon.address, PYTHONWARNINGS="ignore") as process:
        assert output_of(process) == "3\n"
