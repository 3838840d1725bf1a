"""Times launches and transfers, beside TVM's RPC server and a raw socket, all on this host."""

import argparse
import contextlib
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import tvm
from timing import seconds_of
from tvm import rpc

import kiln
from checkout import ROOT
from processes import free_port, temporary_daemon

TIMER = ROOT / "bazel-bin/tests/bench/launch_timer"
MIB = 1 << 20
LAUNCHES = {
    "waited": "Waited-for launch",
    "pipelined": "Pipelined launch",
    "arrays": "Launch on host arrays",
}
TRANSFERS = {"upload": "Upload", "download": "Download"}

SOURCE = """\
@T.prim_func
def add_one(x: T.Buffer((16,), "float32"), y: T.Buffer((16,), "float32")):
    for i in range(16):
        y[i] = x[i] + T.float32(1)
"""

# The work, ours, the peer, and how many times as fast ours must be.
GOALS = [
    ("waited", "Python, mailbox", "TVM RPC", 1),
    ("waited", "C++, mailbox", "TVM RPC", 3),
    ("upload", "Python, mailbox", "TVM RPC", 10),
    ("upload", "C++, mailbox", "TVM RPC", 10),
    ("upload", "Python, TCP", "raw socket", 0.5),
    ("upload", "C++, TCP", "raw socket", 0.5),
    ("download", "Python, TCP", "raw socket", 0.5),
    ("download", "C++, TCP", "raw socket", 0.5),
    ("pipelined", "Python, TCP", "TVM RPC", 2),
    ("pipelined", "C++, TCP", "TVM RPC", 2),
]

# Each prints its port, and lasts as long as its standard input.
TVM_SERVER = """
import logging, os
from tvm.rpc.server import PopenRPCServerState
logging.disable(logging.INFO)
print(PopenRPCServerState("127.0.0.1", 9190, 9290).port, flush=True)
os.read(0, 1)
os._exit(0)
"""
RAW_SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
peer, size = listener.accept()[0], int(sys.argv[1])
data, buffer = b"1" * size, memoryview(bytearray(1 << 20))
while order := peer.recv(1):
    if order == b"d":
        peer.sendall(data)
        continue
    left = size
    while left:
        left -= peer.recv_into(buffer[:left])
    peer.send(b"!")
"""


def repeated(count, launch, *arguments):
    for _ in range(count):
        launch(*arguments)


def start(stack, *command):
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    stack.callback(process.stdin.close)
    return process


# Each of these gives, for each work that it can do, a function that times it.


def python_client(stack, daemon, large, launches):
    client = stack.enter_context(kiln.connect(daemon.address, progress=False))
    kernel = client.compile(SOURCE)["add_one"]
    a, b = np.zeros(16, np.float32), np.zeros(16, np.float32)
    x, y, resident = client.tensor(a), client.tensor(b), client.tensor(large)

    def time_and_settle(work):
        seconds = seconds_of(work)
        kernel(x, y)
        return seconds

    works = {
        "waited": lambda: repeated(launches, kernel, x, y),
        "pipelined": lambda: (repeated(launches, kernel.enqueue, x, y), client.wait()),
        "arrays": lambda: repeated(launches, kernel, a, b),
        "upload": lambda: client.tensor(large),
        "download": resident.numpy,
    }
    return {name: lambda work=work: time_and_settle(work) for name, work in works.items()}


def cpp_client(stack, daemon, large, launches):
    source = daemon.cache.parent / "add_one.py"
    source.write_text(SOURCE)
    timer = start(stack, TIMER, daemon.address, source, str(launches), str(large.nbytes))

    def ask(work):
        print(work, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    return {work: lambda work=work: ask(work) for work in LAUNCHES | TRANSFERS}


def tvm_client(stack, directory, large, launches):
    library = directory / "add_one.so"
    tvm.compile(tvm.script.from_source(SOURCE), target="llvm").export_library(str(library))
    port = int(start(stack, sys.executable, "-c", TVM_SERVER).stdout.readline())
    remote = rpc.connect("127.0.0.1", port)
    remote.upload(str(library))
    kernel, device = remote.load_module(library.name)["add_one"], remote.cpu()
    a = np.zeros(16, np.float32)
    x, y = tvm.runtime.tensor(a, device), tvm.runtime.tensor(a, device)
    resident = tvm.runtime.empty(large.shape, "uint8", device)

    def on_arrays():
        x.copyfrom(a)
        kernel(x, y)
        y.numpy()

    works = {
        "waited": lambda: repeated(launches, kernel, x, y),
        "arrays": lambda: repeated(launches, on_arrays),
        "upload": lambda: resident.copyfrom(large),
        "download": resident.numpy,
    }
    # It cannot pipeline.
    works["pipelined"] = works["waited"]
    return {name: lambda work=work: seconds_of(work) for name, work in works.items()}


def raw_socket(stack, large):
    """The receiver reuses one buffer of 1 MiB, which spares it the work of storing a tensor."""
    port = int(start(stack, sys.executable, "-c", RAW_SERVER, str(large.nbytes)).stdout.readline())
    peer = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    buffer = memoryview(bytearray(MIB))

    def upload():
        peer.send(b"u")
        peer.sendall(large)
        peer.recv(1)

    def download():
        peer.send(b"d")
        left = large.nbytes
        while left:
            left -= peer.recv_into(buffer[:left])

    return {"upload": lambda: seconds_of(upload), "download": lambda: seconds_of(download)}


def measure(clients, options):
    """Gives the median seconds of each work and client. Rounds are interleaved."""
    seconds = defaultdict(list)
    for work in options.works:
        for _ in range(options.rounds):
            for name, works in clients.items():
                if work in works and sum(seconds[work, name]) < options.seconds:
                    seconds[work, name].append(works[work]())
    return {key: median(rounds) for key, rounds in seconds.items()}


def report(clients, seconds, options):
    def figure(work, name):
        if (work, name) not in seconds:
            return ""
        if work in LAUNCHES:
            return f"{1e6 * seconds[work, name] / options.launches:.1f} µs"
        return f"{options.mib / seconds[work, name]:.0f} MiB/s"

    titles = LAUNCHES | TRANSFERS
    print(" " * 24 + "".join(f"{name:>17}" for name in clients))
    for work in options.works:
        print(f"{titles[work]:<24}" + "".join(f"{figure(work, name):>17}" for name in clients))
    print(f"\n{'Speed, as a multiple':<56}{'ratio':>8}{'goal':>8}")
    for work, ours, peer, goal in GOALS:
        if (work, ours) in seconds:
            ratio = seconds[work, peer] / seconds[work, ours]
            label = f"{titles[work]}: {ours} over {peer}"
            print(f"{label:<56}{ratio:8.2f}{goal:8g}{'' if ratio >= goal else '  missed'}")


def main():
    parser = argparse.ArgumentParser("./dev bench launch", description=__doc__)
    works = list(LAUNCHES | TRANSFERS)
    parser.add_argument("--works", nargs="+", choices=works, default=works)
    parser.add_argument("--launches", type=int, default=3000, help="in each round")
    parser.add_argument("--mib", type=int, default=256, help="in each transfer")
    parser.add_argument("--rounds", type=int, default=9, help="interleaved")
    parser.add_argument("--seconds", type=float, default=3, help="after which one gets no more")
    options = parser.parse_args()

    large = np.ones(options.mib * MIB, np.uint8)
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-")))
        clients = {}
        for route, address in {"mailbox": None, "TCP": f"127.0.0.1:{free_port()}"}.items():
            daemon = stack.enter_context(temporary_daemon(address=address))
            clients[f"Python, {route}"] = python_client(stack, daemon, large, options.launches)
            clients[f"C++, {route}"] = cpp_client(stack, daemon, large, options.launches)
        clients["TVM RPC"] = tvm_client(stack, directory, large, options.launches)
        clients["raw socket"] = raw_socket(stack, large)
        report(clients, measure(clients, options), options)
        # TVM frees its remote tensors by calling the server.
        clients.clear()


if __name__ == "__main__":
    main()
