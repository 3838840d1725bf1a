"""Checks that nothing grows with the kernels and the sessions that a daemon has served."""

import argparse
import contextlib
import os
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from processes import Daemon, Valkey, children, free_port, proc_status, until
from workload import check, source

KERNELS_A_SESSION = 5
WORKERS = 2
# Of the run, in which the caches and the pools fill. The last is the ledger, at 4,096 kernels.
WARM_UP = 0.5
# About a tenth of what the run writes.
DISK_BYTES_A_KERNEL = 400
# Larger caches leave more free space in the heaps, which would pass for a leak as it is touched.
LARGEST_BUDGET = 2_000_000


class Usage(NamedTuple):
    kibibytes: int
    descriptors: int
    threads: int
    mappings: int

    @classmethod
    def of(cls, pid):
        """Memory is what the process has made, without the pages of its code."""
        process, status = Path(f"/proc/{pid}"), proc_status(pid)
        return cls(
            int(status["RssAnon"].split()[0]),
            len(os.listdir(process / "fd")),
            int(status["Threads"]),
            len((process / "maps").read_text().splitlines()),
        )


# What each may gain, however long the run. gRPC's threads come and go, with their stacks and heaps.
SLACK = {
    "daemon": Usage(kibibytes=2048, descriptors=4, threads=8, mappings=40),
    "largest worker": Usage(kibibytes=1024, descriptors=0, threads=0, mappings=8),
    "executor": Usage(kibibytes=512, descriptors=0, threads=0, mappings=8),
}


def launch(kernel, number):
    x = np.arange(100)
    kernel(result := x.copy(), 2)
    check(result, x, number, times=2)


def serve_session(daemon, lasting, session):
    """Compiles new kernels and leaves a tensor behind. `lasting` runs every kernel too."""
    with daemon.connect() as client:
        tensor = client.zeros(1 << 16)
        for number in range(session * KERNELS_A_SESSION, (session + 1) * KERNELS_A_SESSION):
            module = client.compile(source(number))
            assert module["stir"].origin == "compiled"
            launch(module["stir"], number)
            launch(lasting.open(module.handle)["stir"], number)
    del tensor


def usage_after(sessions, daemon, lasting, executor):
    # Workers are recycled, so what counts is the most that any reaches.
    workers = []
    for session in sessions:
        serve_session(daemon, lasting, session)
        pids = children(daemon.pid, "worker")
        assert len(pids) <= 2 * WORKERS
        with contextlib.suppress(OSError, KeyError):  # One that is just being retired.
            workers += map(Usage.of, pids)
    # The lasting session's executor, and the spare.
    until(lambda: daemon.status().sessions == 1 and len(children(daemon.pid, "executor")) == 2)
    return dict(zip(SLACK, (Usage.of(daemon.pid), max(workers), Usage.of(executor)), strict=True))


def compare(before, after):
    """Returns what grew."""
    grown = []
    print(f"{'':<16}" + "".join(f"{field:>20}" for field in Usage._fields))
    for name, slack in SLACK.items():
        cells = list(zip(Usage._fields, before[name], after[name], slack, strict=True))
        print(f"{name:<16}" + "".join(f"{f'{old} to {new}':>20}" for _, old, new, _ in cells))
        grown += [f"the {name}'s {field}" for field, old, new, most in cells if new - old > most]
    return grown


def main():
    parser = argparse.ArgumentParser("./dev soak growth", description=__doc__)
    parser.add_argument(
        "sessions", type=int, nargs="?", default=2000, help=f"of {KERNELS_A_SESSION} kernels each"
    )
    sessions = parser.parse_args().sessions
    kernels, warm = sessions * KERNELS_A_SESSION, int(sessions * WARM_UP)
    budget = min(kernels * DISK_BYTES_A_KERNEL, LARGEST_BUDGET)

    with contextlib.ExitStack() as stack:
        directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp"))
        )
        stack.callback((valkey := Valkey(directory)).kill)
        daemon = Daemon(
            directory,
            *("--workers", str(WORKERS), "--cluster-cache", valkey.url),
            *("--cache-size", str(budget), "--cache-memory", str(budget // 2)),
            address=f"127.0.0.1:{free_port()}",
        )
        stack.callback(daemon.kill)
        lasting = stack.enter_context(daemon.connect())
        # The first session gets the spare.
        [executor] = until(lambda: children(daemon.pid, "executor"))
        kept = lasting.tensor([7])

        before = usage_after(range(warm), daemon, lasting, executor)
        after = usage_after(range(warm, sessions), daemon, lasting, executor)
        assert kept.numpy() == 7
        status = daemon.status()
        # A running daemon may be between a write and the evictions that make up for it.
        lasting.close()
        os.kill(daemon.pid, signal.SIGTERM)
        assert daemon.wait() == 0
        on_disk = sum(path.stat().st_size for path in daemon.cache.rglob("*") if path.is_file())

    print(f"From {warm} sessions to {sessions}, which compiled {status.compiles} kernels:")
    grown = compare(before, after)
    print(f"The disk holds {on_disk} of {budget} bytes, after {status.disk.evictions} evictions.")
    assert status.compiles == kernels
    assert not grown, f"{', '.join(grown)} grew"
    assert status.disk.evictions > 0 and 0 < on_disk <= budget


if __name__ == "__main__":
    main()
