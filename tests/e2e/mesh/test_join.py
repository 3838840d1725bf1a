"""Join, and a member's Loads and Launches, spoken as service.proto has them."""

import contextlib
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import scripts
from kiln.v1 import service_pb2 as pb
from network import INTERFACE, Network, why_no_namespaces
from processes import alive, proc_status, threads_of, until
from program_text import call, cite, program, vector
from raw_session import RawSession
from stand_in_host import H100, machine

IDENTITY = "@R.function\ndef main(x: R.Tensor(('n',), 'float32')):\n    return x\n"
WAIT = {"wait": {}}
FUNCTION, SHARD, RESULT = 1, 1, 2


class Failure(Exception):
    def __init__(self, error):
        super().__init__(error.message)
        self.kind = pb.ErrorKind.Name(error.kind).removeprefix("ERROR_KIND_").lower()
        self.tensors_lost = error.tensors_lost


@contextlib.contextmanager
def fails(kind, message, tensors_lost=False):
    with pytest.raises(Failure, match=message) as caught:
        yield
    assert (caught.value.kind, caught.value.tensors_lost) == (kind, tensors_lost)


class Session(RawSession):
    """Follows each request with a Wait, and raises the error that comes of it."""

    def send(self, *commands):
        super().send(*commands, WAIT)

    def replies(self):
        *replies, last = super().replies()
        if last.done.HasField("error"):
            raise Failure(last.done.error)
        return replies

    def run(self, *commands):
        self.send(*commands)
        return self.replies()


@pytest.fixture
def open_session():
    with contextlib.ExitStack() as stack:
        yield lambda daemon, token=None: stack.enter_context(Session(daemon, token))


@pytest.fixture
def pair(shared_daemon, open_session):
    return [open_session(shared_daemon) for _ in range(2)]


def together(sessions, commands_for):
    for member, session in enumerate(sessions):
        session.send(*commands_for(member))
    return [session.replies() for session in sessions]


def join(member, members=2, **fields):
    return {"join": {"member": member, "members": members, "neighbours": members, **fields}}


def take_round(sessions, gathered=(), fields_for=lambda member: {}, **fields):
    def commands(member):
        return [join(member, len(sessions), gathered=gathered, **fields, **fields_for(member))]

    return [reply.rendezvous for [reply] in together(sessions, commands)]


def contributions(answers):
    return [answer.contribution for answer in answers]


def form(sessions, **fields):
    """Returns the members' process ids."""
    answers = take_round(sessions, **fields)
    while not answers[0].joined:
        answers = take_round(sessions, contributions(answers), **fields)
    return [answer.pid for answer in answers]


def load(module, member, parameters=("S[0]",), name="main", gpu=0, **sharding):
    sharding = {"mesh": [2], "member": member, "parameters": parameters, **sharding}
    fields = {"handle": module.handle, "name": name, "gpu": gpu, "sharding": sharding}
    return {"load": {"kernel": FUNCTION, **fields}}


def put(array, tensor=SHARD, **place):
    return [
        {"allocate": {"tensor": tensor, "dtype": str(array.dtype), "shape": array.shape, **place}},
        {"write": {"tensor": tensor, "data": array.tobytes()}},
    ]


def launch(size, tensor=SHARD, **fields):
    arguments = [{"tensor": tensor, "whole": {"shape": [size]}}]
    return {"launch": {"kernel": FUNCTION, "arguments": arguments, "results": [RESULT], **fields}}


def read(session, tensor=RESULT):
    replies = session.run({"read": {"tensor": tensor}})
    return np.frombuffer(b"".join(reply.chunk.data for reply in replies), replies[0].chunk.dtype)


def prepare_gather(sessions, module, array, target="cpu"):
    """On `cuda`, each member has the GPU with its number."""
    shards = np.array_split(array, 2)
    together(
        sessions,
        lambda m: [load(module, m, results=["R"], gpu=m), *put(shards[m], target=target, gpu=m)],
    )


def check_gather(sessions, array):
    for [reply] in together(sessions, lambda _: [launch(array.size, read_result=True)]):
        [result] = reply.results.values
        assert (result.shape, result.placement) == ([array.size], "R")
    for session in sessions:
        np.testing.assert_array_equal(read(session), array)


def segments_of(pids):
    """The permissions of the System V shared memory that those processes have made."""
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return [int(row[2], 8) & 0o777 for row in rows if int(row[4]) in pids]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"members": 0}, "from 1 to 1024 members, not 0"),
        ({"members": 1025}, "from 1 to 1024 members, not 1025"),
        ({"member": 2}, "a mesh of 2 has no member 2"),
        ({"neighbours": 0}, "from 1 to 2 of the members, not 0"),
        ({"target": "abacus"}, "unknown target 'abacus'"),
        ({"timeout_seconds": -1}, "timeout must be positive"),
        ({"gathered": [b"early"]}, "needs 0 contributions, not 1"),
    ],
)
def test_a_bad_join_is_refused_and_ends_the_mesh(shared_daemon, open_session, fields, message):
    session = open_session(shared_daemon)
    with fails("bad_argument", message):
        session.run({"join": join(0)["join"] | fields})
    with fails("tensor_lost", message, tensors_lost=True):
        session.run(join(0))


def test_joining_comes_first_and_once(pair):
    plain, member = pair
    plain.run(*put(np.ones(1)))
    with fails("bad_argument", "first command"):
        plain.run(join(0))
    assert read(plain, SHARD) == 1

    [answer] = take_round([member])
    with fails("bad_argument", "not finished joining"):
        member.run(*put(np.ones(1)))
    assert take_round([member], [answer.contribution])[0].joined
    with fails("bad_argument", "first command"):
        member.run(join(0, 1))
    with fails("bad_argument", "mesh on cpu, and cannot use sim"):
        member.run(*put(np.ones(1), target="sim"))


def test_a_contribution_to_another_mesh_is_refused(shared_daemon, open_session, pair):
    def second_round(sessions):
        return contributions(take_round(sessions, contributions(take_round(sessions))))

    ours, theirs = second_round(pair), second_round([open_session(shared_daemon) for _ in pair])
    with fails("bad_argument", "contribution 1 is not what that member gave"):
        pair[0].run(join(0, gathered=[ours[0], theirs[1]]))
    with fails("bad_argument", "contribution 0 is not what that member gave"):
        pair[1].run(join(1, gathered=[ours[0] + b"!", ours[1]]))


def test_members_must_have_one_target(pair):
    with fails("bad_argument", "member 1 is on sim, but member 0 is on cpu"):
        form(pair, fields_for=lambda member: {"target": ["cpu", "sim"][member]})


def test_members_must_have_one_toolchain(shared_daemon, start_daemon, open_session, upgrade):
    sessions = [open_session(shared_daemon), open_session(start_daemon(program=upgrade))]
    with fails("bad_argument", "member 1 is of another build of Kiln"):
        form(sessions, neighbours=1)


def test_a_daemon_with_tokens_keeps_its_meshes_to_itself(start_daemon, open_session):
    daemon = start_daemon("--token", "secret", credentials={"token": "secret"})
    with fails("load_failed", "only with --mesh-network"):
        open_session(daemon, "secret").run(join(0, neighbours=1))
    assert all(form([open_session(daemon, "secret") for _ in range(2)]))


def test_what_exchanges_need_counts_against_the_sessions_memory(start_daemon, open_session):
    daemon = start_daemon("--session-memory", "4M")
    with fails("out_of_memory", "its buffers need .*--session-memory"):
        open_session(daemon).run(join(0, 64))

    # The shard and the result fit beside those, but not a copy of both on the host.
    array = np.zeros(300_000, np.float32)
    sessions = [open_session(daemon) for _ in range(2)]
    form(sessions, target="sim")
    with daemon.connect() as client:
        prepare_gather(sessions, client.compile(IDENTITY, "sim"), array, "sim")
    with fails("out_of_memory", "through the host.*--session-memory"):
        together(sessions, lambda _: [launch(array.size)])


@pytest.mark.parametrize(
    ("sharding", "message"),
    [
        ({"member": 1}, "member 1 of the mesh 2, but the session is member 0 of 1"),
        ({"mesh": []}, "from 1 to 32 axes"),
        ({"mesh": [1], "named": {"x": "R"}}, "not by name"),
        ({"mesh": [1], "parameters": ["Q"]}, "has the entry 'Q'"),
        ({"mesh": [1], "parameters": ["S[1]"]}, "out of range for a tensor of rank 1"),
    ],
)
def test_a_bad_sharding_is_refused(client, pair, sharding, message):
    module = client.compile(IDENTITY)
    with fails("bad_argument", "only a member of a mesh"):
        pair[1].run(load(module, 0))
    form(pair[:1])
    with fails("bad_argument", message):
        pair[0].run(load(module, **{"member": 0} | sharding))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_failure_on_one_member_stops_the_other_and_the_mesh_goes_on(client, pair, target):
    array = np.arange(100_001, dtype=np.float32)
    form(pair, target=target)
    prepare_gather(pair, client.compile(IDENTITY, target), array, target)
    for runs in (0, 3):
        pair[0].send(launch(array.size, timed_runs=runs))
        with fails("bad_argument", "there is no tensor 9"):
            pair[1].run(launch(array.size, tensor=9, timed_runs=runs))
        with fails("abandoned", "member 1 failed"):
            pair[0].replies()
        check_gather(pair, array)

    # Its shard has as many elements either way, so only the exchange can tell.
    pair[0].send(launch(array.size + 1))
    pair[1].send(launch(array.size))
    for session in pair:
        with fails("bad_argument", "the members disagree"):
            session.replies()
    check_gather(pair, array)


def test_a_member_that_waits_in_vain_names_the_absent_one_and_leaves(client, pair):
    pids = form(pair)
    prepare_gather(pair, client.compile(IDENTITY), np.ones(4, np.float32))
    with fails("abandoned", "member 1 had not come", tensors_lost=True):
        pair[0].run(launch(4, timeout_seconds=1.5))
    assert not alive(pids[0])
    with fails("tensor_lost", "the mesh ended earlier", tensors_lost=True):
        pair[0].run(*put(np.ones(1)))


def test_a_part_is_cached_by_its_sharding_and_compiled_again_once_evicted(
    daemon, open_session, cli_for
):
    weight, x = np.arange(6, dtype=np.float32), np.ones(3, np.float32)
    body = f"y = {call('add', 'x', cite(weight), out=vector(6))}\nreturn y"
    sessions = [open_session(daemon) for _ in range(2)]
    form(sessions)

    def compiles_for(spelling):
        before = client.status().compiles
        together(sessions, lambda m: [load(module, m, [spelling], results=["S[0]"]), *put(x)])
        together(sessions, lambda _: [launch(6)])
        np.testing.assert_array_equal(np.concatenate(list(map(read, sessions))), weight + 1)
        return client.status().compiles - before

    with daemon.connect() as client:
        module = client.compile(program(f"x: {vector(6)}", body), weights=[weight])
        whole = set(daemon.cache.rglob("*.kernel"))
        first = compiles_for("S[0]")
        assert first >= 2 and compiles_for(" S[ 0 ]") == 0
        parts = [file.stem for file in set(daemon.cache.rglob("*.kernel")) - whole]
        cli_for(daemon)(f"cache evict {' '.join(parts)}")
        assert compiles_for("S[0]") == first


def test_a_daemon_that_never_compiles_runs_just_the_parts_that_it_imports(
    daemon, start_daemon, open_session, cli_for, tmp_path
):
    def gather_on(host):
        sessions, array = [open_session(host) for _ in range(2)], np.arange(5, dtype=np.float32)
        form(sessions)
        prepare_gather(sessions, module, array)
        check_gather(sessions, array)
        return sessions

    with daemon.connect() as client:
        module = client.compile(IDENTITY)
    gather_on(daemon)
    production = start_daemon("--cache-only")
    cli_for(daemon)(f"cache export {tmp_path}/bundle")
    cli_for(production)(f"cache import {tmp_path}/bundle")
    sessions = gather_on(production)
    with fails("load_failed", "its part for this mesh .* import all"):
        sessions[0].run(load(module, 0, ["R"]))


def test_a_kernel_makes_its_shard_of_a_new_tensor_and_returns_its_scalar(client, pair):
    source = scripts.function(
        'y: T.Buffer((n,), "int64")',
        "for i in range(n):",
        "    y[i] = i",
        "return n",
        result="int64",
    )
    module = client.compile(scripts.module(source))
    form(pair)
    fields = {"arguments": [{"new_tensor": RESULT}], "symbols": {"n": 5}, "read_result": True}
    together(pair, lambda member: [load(module, member, name="f")])
    answers = together(pair, lambda _: [{"launch": {"kernel": FUNCTION, **fields}}])
    assert [reply.result.integer for [reply] in answers] == [5, 5]
    assert [list(read(session)) for session in pair] == [[0, 1, 2], [3, 4]]


def test_neighbours_share_the_cores(client, shared_daemon, open_session, pair):
    cores = client.status().cpu_threads
    greedy = form([open_session(shared_daemon) for _ in pair], threads=cores + 1)
    assert len(threads_of(greedy[0])) - len(threads_of(form(pair)[0])) == cores - max(cores // 2, 1)


@pytest.mark.unsanitized
def test_members_are_confined_and_leave_no_memory(pair):
    pids = form(pair)
    for status in map(proc_status, threads_of(pids[0])):
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert set(segments_of(pids)) == {0}
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    until(lambda: segments_of(pids) == [])


def test_members_between_hosts_need_leave_and_then_stop_listening(start_daemon, open_session):
    if reason := why_no_namespaces():
        pytest.skip(reason)

    def sessions_with(*flags):
        return [open_session(start_daemon(*flags, under=network.on(host))) for host in range(2)]

    with Network(2) as network:
        with fails("abandoned", "--mesh-network"):
            form(sessions_with(), neighbours=1)
        pids = form(sessions_with("--mesh-network", INTERFACE), neighbours=1)
        sockets = Path(f"/proc/{pids[0]}/net/tcp").read_text().splitlines()
        states = {line.split()[3] for line in sockets}
        established, listening = "01", "0A"
        assert established in states and listening not in states


def test_members_on_gpus_exchange_through_the_host_where_ucc_cannot_reach_them(open_session):
    array = np.arange(100_001, dtype=np.float32)
    with machine(gpus=[H100, H100]) as (daemon, _), daemon.connect() as client:
        sessions = [open_session(daemon) for _ in range(2)]
        form(sessions, target="cuda", fields_for=lambda member: {"gpu": member})
        prepare_gather(sessions, client.compile(IDENTITY, "cuda"), array, "cuda")
        check_gather(sessions, array)
