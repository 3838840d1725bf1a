"""What the daemon's children can reach, and how much they can take.

tests/server/confinement_test.cc tries the filter itself.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kiln
import scripts
from processes import children, memory_bytes, proc_status, threads_of, until

MIB = 1 << 20
SECCOMP_FILTER = "2"


@contextlib.contextmanager
def first_session(daemon):
    """Gives a client that has run a kernel, and its executor, which was the spare."""
    [executor] = until(lambda: children(daemon.pid, "executor"))
    with daemon.connect() as client:
        client.compile(scripts.BASICS)["ramp"](np.zeros(4, np.int64))
        yield client, executor


def test_every_thread_of_every_child_is_confined(daemon):
    with first_session(daemon) as (client, executor):
        assert len(threads_of(executor)) > client.status().cpu_threads
        for child in [executor, *until(lambda: children(daemon.pid, "worker"))]:
            for status in map(proc_status, threads_of(child)):
                assert (status["Seccomp"], status["NoNewPrivs"]) == (SECCOMP_FILTER, "1")
        limits = Path(f"/proc/{executor}/limits").read_text().splitlines()
        assert "unlimited" not in next(line for line in limits if "address space" in line)


def test_children_are_programs_of_their_own_with_nothing_of_the_daemons(home):
    address = f"unix:{home}/kilnd.sock"
    with (
        (home / "stray").open("w") as stray,
        subprocess.Popen(
            ["kilnd", "--listen", address], stdout=subprocess.PIPE, pass_fds=[stray.fileno()]
        ) as daemon,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(daemon.kill)
        daemon.stdout.readline()
        [executor] = children(daemon.pid, "executor")
        stack.enter_context(kiln.connect(address)).digest(scripts.BASICS)
        for name, pid in [("executor", executor), ("worker", children(daemon.pid, "worker")[0])]:
            process = Path(f"/proc/{pid}")
            assert (process / "exe").readlink().name == f"kiln-{name}"
            assert sorted(os.listdir(process / "fd")) == ["0", "2"]
            variables = (process / "environ").read_bytes().count(b"=")
            assert variables == 0


def test_workers_give_way_to_the_daemon_and_executors_do_not(daemon):
    def niceness(pid):
        return max(os.getpriority(os.PRIO_PROCESS, thread) for thread in threads_of(pid))

    own = os.getpriority(os.PRIO_PROCESS, daemon.pid)
    with first_session(daemon) as (_, executor):
        assert niceness(executor) == own
        assert {niceness(pid) for pid in children(daemon.pid, "worker")} == {min(own + 3, 19)}


def test_tiny_tensors_count_for_what_they_cost(start_daemon):
    with first_session(start_daemon("--session-memory", "1M")) as (client, executor):
        before, tensors = memory_bytes(executor, "RssAnon"), []
        with pytest.raises(kiln.LaunchError, match="session-memory"):
            while True:
                tensors.append(client.zeros((1,) * 16, "int8"))
        assert len(tensors) > 500
        assert memory_bytes(executor, "RssAnon") - before <= MIB


def test_freed_tensors_leave_the_executor(start_daemon):
    with first_session(start_daemon("--session-memory", "64M")) as (client, executor):
        before = memory_bytes(executor, "RssAnon")
        small = [client.zeros(MIB // 2, "int8") for _ in range(120)]
        # These keep the heap from shrinking.
        small = small[::20]
        large = client.zeros(56 * MIB // 8, "int64")
        client.compile(scripts.BASICS)["ramp"](large)
        assert 56 * MIB < memory_bytes(executor, "RssAnon") - before <= 72 * MIB
