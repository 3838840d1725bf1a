"""Sends a large tensor through a kernel and back over TCP, from Python and from C++."""

import argparse
import contextlib
import hashlib
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import scripts
from processes import Daemon, free_port

INVERT = scripts.module("""\
@T.prim_func(s_tir=True)
def invert(x: T.Buffer((n,), "uint8")):
    for i in range(n):
        x[i] = T.uint8(255) - x[i]
""")


def through_python(daemon, x, _):
    with daemon.connect() as client:
        tensor = client.tensor(x)
        client.compile(INVERT)["invert"](tensor)
        return tensor.numpy()


def through_the_command(daemon, x, directory):
    (directory / "invert.py").write_text(INVERT)
    np.save(directory / "x.npy", x)
    command = ["kiln", "run", "invert.py", "x=x.npy", "-o", "y.npy", "--address", daemon.address]
    subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return np.load(directory / "y.npy", mmap_mode="r")


def main():
    parser = argparse.ArgumentParser("./dev soak transfer", description=__doc__)
    parser.add_argument("mebibytes", type=int, nargs="?", default=3072)
    mebibytes = parser.parse_args().mebibytes
    x = np.random.SFC64(0).random_raw((mebibytes << 20) // 8).view(np.uint8)
    expected = hashlib.sha256(~x).hexdigest()

    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-")))
        memory = f"{mebibytes + 2}M"
        daemon = Daemon(directory, "--session-memory", memory, address=f"127.0.0.1:{free_port()}")
        stack.callback(daemon.kill)
        for name, send in [("Python", through_python), ("kiln run", through_the_command)]:
            start = time.monotonic()
            result = send(daemon, x, directory)
            seconds = time.monotonic() - start
            assert hashlib.sha256(result).hexdigest() == expected, f"{name} got a wrong result"
            print(
                f"{name}: {mebibytes} MiB there and back in {seconds:.1f} s, with the right SHA-256"
            )
            del result


if __name__ == "__main__":
    main()
