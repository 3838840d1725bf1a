"""Does random harm to a cluster under load: no wrong result, no hang and no stray process."""

import argparse
import faulthandler
import fcntl
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np

import kiln
from processes import PATIENCE, alive, children, until
from sabotage import FAULTS, WORKERS, Cluster, Saboteur
from workload import OPERATIONS, CommandError, User

USERS = 6
SABOTEURS = 2
NEW_KERNELS_A_SECOND = 4
# Past every timeout of the clients and the daemons, in a run that is long enough.
LONGEST_FAULT = 15
LEAST_SUCCESS = 0.75

# Its processes, mounts and network are its own, and all end with it. The shell reaps orphans.
IN_NAMESPACES = (
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", '"$@"; exit', "sh"),
)
INIT = 1


def excused(error):
    """Whether a fault could be the cause."""
    # These would mean that a damaged entry got as far as a child.
    if re.search(r"SIG(?!KILL|TERM)|cannot load|malformed", str(error)):
        return False
    if isinstance(error, kiln.LaunchError):
        return error.kind in ("crash", "disconnected", "tensor_lost", "not_found", "load_failed")
    return isinstance(
        error, kiln.UnavailableError | kiln.InternalError | kiln.NotFoundError | CommandError
    )


class Storm:
    """Users and saboteurs, on a thread each."""

    def __init__(self, cluster, directory, seconds, seed):
        self._cluster = cluster
        self._directory = directory
        self._seconds = seconds
        self._seed = seed
        self._over = threading.Event()
        self._lock = threading.Lock()
        self._last_step = {}  # By thread: when it began, and what it is.
        self._start = time.monotonic()
        self._problems = []
        self.successes, self.failures, self.origins, self.faults = (Counter() for _ in range(4))
        self.slowest = 0

    def run(self):
        """Goes on past its time until everything has happened at least once."""
        roles = [self._use] * USERS + [self._sabotage] * SABOTEURS
        threads = [
            threading.Thread(target=self._play, args=(role, index), daemon=True)
            for index, role in enumerate(roles)
        ]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            time.sleep(0.1)
            with self._lock:
                self._watch()

    def _watch(self):
        if self._problems:
            raise self._problems[0]
        for began, step in self._last_step.values():
            if self._elapsed() - began > PATIENCE:
                faulthandler.dump_traceback()
                raise AssertionError(f"{step} hangs")
        missing = {step.__name__ for step in (*OPERATIONS, *FAULTS)}
        missing |= {"compiled", "memory", "disk", "cluster"}
        missing -= {*self.successes, *self.faults, *self.origins}
        assert not missing or self._elapsed() < self._seconds + PATIENCE, f"never seen: {missing}"
        if not missing and self._elapsed() > self._seconds:
            self._over.set()

    def _elapsed(self):
        return time.monotonic() - self._start

    def _play(self, role, index):
        try:
            role(index)
        except Exception as error:
            self._problems.append(error)
        with self._lock:
            self._last_step.pop(threading.get_ident(), None)

    def _begin(self, step):
        with self._lock:
            self._last_step[threading.get_ident()] = (began := self._elapsed(), step.__name__)
        return began

    def _count(self, counter, name):
        with self._lock:
            counter[name] += 1

    def _use(self, index):
        chance = np.random.default_rng([self._seed, index])
        (directory := self._directory / f"user{index}").mkdir()
        user = User([daemon.address for daemon in self._cluster.daemons], chance, directory)
        while not self._over.is_set():
            operation = chance.choice(OPERATIONS)
            began = self._begin(operation)
            # Everyone wants the newest kernel, and now and then an old one.
            number = abs(int(began * NEW_KERNELS_A_SECOND) + 1 - int(chance.zipf(1.4)) % 1000)
            try:
                self._count(self.origins, operation(user, number))
                self._count(self.successes, operation.__name__)
            except Exception as error:
                if not excused(error):
                    raise
                self._count(self.failures, str(getattr(error, "kind", type(error).__name__)))
                time.sleep(0.05)
            with self._lock:
                self.slowest = max(self.slowest, self._elapsed() - began)
        user.close()

    def _sabotage(self, index):
        chance = random.Random(f"{self._seed} {index}")
        longest = min(self._seconds / 10, LONGEST_FAULT)
        saboteur = Saboteur(self._cluster, chance, longest)
        while True:
            for fault in chance.sample(FAULTS, len(FAULTS)):
                if self._over.wait(chance.uniform(0, min(longest, 1))):
                    return
                self._begin(fault)
                if fault(saboteur):
                    self._count(self.faults, fault.__name__)


def check_recovery(cluster, directory):
    """Once the faults are over, every daemon is whole again, with no help."""
    for daemon in cluster.daemons:
        until(lambda daemon=daemon: daemon.status().cluster_state == "up")
        user = User([daemon.address], np.random.default_rng(0), directory)
        for number, operation in enumerate(OPERATIONS):
            operation(user, number)
        user.close()


def check_for_strays(cluster):
    def at_rest(daemon):
        status = daemon.status()
        idle = not (status.sessions or status.running_jobs or status.queued_jobs)
        # One spare executor, and a worker for each place in either lane.
        workers, executors = (len(children(daemon.pid, name)) for name in ("worker", "executor"))
        return idle and executors <= 1 and workers <= 2 * WORKERS

    def others():
        return {int(path.name) for path in Path("/proc").glob("[0-9]*")} - {INIT, os.getpid()}

    for daemon in cluster.daemons:
        until(lambda daemon=daemon: at_rest(daemon))
    until(lambda: all(map(alive, others())))  # No zombie.
    for daemon in cluster.daemons:
        os.kill(daemon.pid, signal.SIGTERM)
    assert [daemon.wait() for daemon in cluster.daemons] == [0] * len(cluster.daemons)
    cluster.valkey.kill()
    until(lambda: not others())


def show(title, counter):
    counts = ", ".join(f"{count} {name}" for name, count in counter.most_common() if name)
    print(f"{title}: {counts or 'none'}")


def raise_loopback():
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def soak(directory, seconds, seed):
    assert os.getppid() == INIT, "this is not a namespace of its own"
    raise_loopback()
    cluster = Cluster(directory)
    storm = Storm(cluster, directory, seconds, seed)
    storm.run()
    check_recovery(cluster, directory)
    errors = cluster.errors_noticed()
    check_for_strays(cluster)

    show("faults", storm.faults)
    show("right results", storm.successes)
    show("from", storm.origins)
    show("clean failures", storm.failures)
    show("errors that the daemons counted", errors)
    success = storm.successes.total() / (storm.successes + storm.failures).total()
    print(f"{success:.1%} succeeded, and the slowest took {storm.slowest:.1f} s")
    assert success >= LEAST_SUCCESS, "too few operations succeeded"
    assert errors["disk"] and errors["cluster"], "the daemons never met the damage"
    print("no wrong result, no hang, no stray process")


def main():
    parser = argparse.ArgumentParser("./dev soak faults", description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        print(f"seed {options.seed}", flush=True)
        return soak(options.inside, options.seconds, options.seed)

    directory = tempfile.mkdtemp(prefix="kiln-soak-", dir="/tmp")
    if subprocess.call([*IN_NAMESPACES, sys.executable, *sys.argv, "--inside", directory]):
        sys.exit(f"FAILED; the daemons' logs are in {directory}")
    return shutil.rmtree(directory)


if __name__ == "__main__":
    main()
