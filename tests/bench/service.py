"""Times a daemon's hits: beside an empty gRPC service, and with every worker busy."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import scripts
from checkout import ROOT
from processes import PATIENCE, free_port, temporary_daemon, until

PROGRAMS = ROOT / "bazel-bin/tests/bench"
APIS = ("sync", "callback", "queue")
WORKERS = len(os.sched_getaffinity(0))


def write_sources(directory, count):
    """Matrix products that differ in one constant, and so in their keys."""
    matmul = (ROOT / "examples/matmul.py").read_text()
    paths = [directory / f"matmul{i}.py" for i in range(count)]
    for i, path in enumerate(paths):
        path.write_text(matmul.replace("T.float32(0.0)", f"T.float32({i})"))
    return paths


def slow_source(number):
    """Is read at once, and takes some tenths of a second to compile."""
    step = f"    y[i % 64] = T.exp(y[i * 7 % 64]) + {number}"
    return scripts.function('y: T.Buffer((64,), "float32")', "for i in T.unroll(300):", step)


def time_hits(address, clients, seconds, paths):
    command = [PROGRAMS / "hit_timer", address, str(clients), str(seconds), *paths]
    return json.loads(subprocess.check_output(command, timeout=seconds + PATIENCE))


@contextlib.contextmanager
def empty_service(api):
    """Gives its address."""
    command = [PROGRAMS / "empty_service", api]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def every_worker_busy(daemon, numbers):
    """Keeps two slow compiles in the daemon for each worker."""
    done = threading.Event()

    def compile_until_done():
        with daemon.connect() as client:
            while not done.is_set():
                [kernel] = client.compile(slow_source(next(numbers))).kernels.values()
                assert kernel.origin == "compiled"

    with ThreadPoolExecutor(2 * WORKERS) as pool:
        compilers = [pool.submit(compile_until_done) for _ in range(2 * WORKERS)]
        try:
            until(lambda: daemon.status().queued_jobs)
            yield
        finally:
            done.set()
    for compiler in compilers:
        compiler.result()


def report_rates(daemon, paths, options):
    with contextlib.ExitStack() as stack:
        servers = {f"empty, {api}": stack.enter_context(empty_service(api)) for api in APIS}
        servers["kilnd"] = daemon.address
        rates = {name: [] for name in servers}
        for _, (name, address) in itertools.product(range(options.rounds), servers.items()):
            rates[name].append(time_hits(address, options.clients, options.seconds, paths)["rate"])
    print(f"{f'Calls a second, {options.clients} clients':<32}{'median':>8}{'least':>8}{'most':>8}")
    for name, seen in rates.items():
        print(f"  {name:<30}{median(seen):8.0f}{min(seen):8.0f}{max(seen):8.0f}")
    ours = median(rates.pop("kilnd"))
    print(f"kilnd has {ours / max(map(median, rates.values())):.2f} of the best empty rate\n")


def report_latency(daemon, paths, options):
    numbers = itertools.count()
    timings = {"idle": [], f"{WORKERS} of {WORKERS} workers busy": []}
    idle, busy = timings.values()
    for _ in range(options.rounds):
        idle.append(time_hits(daemon.address, 1, options.seconds, paths))
        with every_worker_busy(daemon, numbers):
            busy.append(time_hits(daemon.address, 1, options.seconds, paths))

    def milliseconds(rounds, figure):
        return 1e3 * median(timing[figure] for timing in rounds)

    print(f"{'Milliseconds a hit, 1 client':<32}{'median':>8}{'p99':>8}")
    for name, rounds in timings.items():
        print(
            f"  {name:<30}{milliseconds(rounds, 'median'):8.3f}{milliseconds(rounds, 'p99'):8.3f}"
        )
    ratio = milliseconds(busy, "p99") / milliseconds(idle, "p99")
    print(f"the busy 99th percentile is {ratio:.2f} times the idle one")


def main():
    parser = argparse.ArgumentParser("./dev bench service", description=__doc__)
    parser.add_argument("--clients", type=int, default=200, help="for the rate")
    parser.add_argument("--sources", type=int, default=100, help="that each compiles in turn")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=5, help="interleaved")
    options = parser.parse_args()

    with temporary_daemon("--workers", str(WORKERS), address=f"127.0.0.1:{free_port()}") as daemon:
        paths = write_sources(daemon.cache.parent, options.sources)
        with daemon.connect() as client:
            for path in paths:
                client.compile(path)
        report_rates(daemon, paths, options)
        report_latency(daemon, paths, options)


if __name__ == "__main__":
    main()
