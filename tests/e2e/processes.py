"""Starts and watches the processes that the tests need."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from textwrap import dedent

import kiln

# Only a broken test waits this long.
PATIENCE = 60


def until(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def short_directory():
    """pytest's own directories are too long to hold a socket."""
    with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as path:
        yield Path(path)


def _stat(pid):
    """The fields of /proc/PID/stat after the name, or None once the process has gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def alive(pid):
    return (stat := _stat(pid)) is not None and stat[0] != "Z"


def cpu_seconds(pid):
    stat = _stat(pid)
    return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") if stat else 0


def proc_status(task):
    """The fields of /proc/TASK/status."""
    lines = Path(f"/proc/{task}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def memory_bytes(pid, field):
    """`field` is one of its status, such as VmRSS."""
    return int(proc_status(pid)[field].split()[0]) << 10


def threads_of(pid):
    return [int(thread) for thread in os.listdir(f"/proc/{pid}/task")]


def freeze(pid):
    """A process may run on for a moment after the signal is sent."""
    os.kill(pid, signal.SIGSTOP)
    until(lambda: proc_status(pid)["State"].startswith("T"))


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))


def children(parent, name=""):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            stat = _stat(entry.name)
            living_child = stat and int(stat[1]) == parent and stat[0] != "Z"
            if living_child and name in (entry / "comm").read_text():
                found.append(int(entry.name))
    return found


@contextlib.contextmanager
def python(code, **environment):
    """Runs code in a process of its own, after the usual imports."""
    prelude = (
        "import os, signal, sys, kiln, scripts, numpy as np\n"
        # A test run in the background would pass on that it ignores Ctrl-C.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + dedent(code)],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process):
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    return output


def run_kiln(*arguments, **options):
    command = ["kiln", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def install(directory):
    """Copies the daemon's three programs, and returns the new kilnd."""
    directory.mkdir()
    for name in ("kilnd", "kiln-worker", "kiln-executor"):
        shutil.copyfile(Path(shutil.which("kilnd")).resolve().with_name(name), directory / name)
        (directory / name).chmod(0o755)
    return directory / "kilnd"


class Daemon:
    """A kilnd whose socket, cache and log are in `directory`."""

    def __init__(
        self, directory, *flags, address=None, credentials=None, program="kilnd", under=()
    ):
        """`under` is the start of a command that will become the daemon, as nsenter does."""
        self.address = address or f"unix:{directory}/kilnd.sock"
        self.cache = directory / "cache"
        self.log = directory / "kilnd.log"
        self.program = program
        self._flags = flags
        self._under = under
        self._credentials = credentials or {}
        self.start()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        command = [self.program, "--listen", self.address, "--cache-dir", self.cache, *self._flags]
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [*self._under, *command], stdout=subprocess.DEVNULL, stderr=log
            )
        until(self._answers)

    def wait(self):
        """Returns its exit code."""
        return self._process.wait(PATIENCE)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self.start()

    def connect(self):
        return kiln.connect(self.address, **self._credentials)

    def status(self):
        with self.connect() as client:
            return client.status()

    def jobs(self):
        status = self.status()
        return status.running_jobs + status.queued_jobs

    def stall(self, *sources):
        """Reads the sources, then stops the workers. With --workers 1, no compile can end."""
        with self.connect() as client:
            for source in sources:
                client.digest(source)
            client.compile("@T.prim_func\ndef wake_a_worker():\n    T.evaluate(0)\n")
        for worker in children(self.pid, "worker"):
            os.kill(worker, signal.SIGSTOP)

    def resume(self):
        """Undoes `stall`."""
        for worker in children(self.pid, "worker"):
            os.kill(worker, signal.SIGCONT)

    def spinning_executor(self):
        """Waits for an executor to be well into a kernel."""
        return until(
            lambda: next((p for p in children(self.pid, "executor") if cpu_seconds(p) > 0.2), None)
        )

    def _answers(self):
        assert self._process.poll() is None, f"kilnd exited: {self.log.read_text()[-2000:]}"
        with contextlib.suppress(kiln.UnavailableError):
            return self.status().pid == self.pid


@contextlib.contextmanager
def temporary_daemon(*flags, **options):
    """A Daemon with an empty cache, in a directory of its own."""
    with short_directory() as directory:
        daemon = Daemon(directory, *flags, **options)
        try:
            yield daemon
        finally:
            daemon.kill()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Valkey:
    """A valkey-server on loopback, which forgets everything when it is killed.

    Tests talk to it on a Unix socket, whatever `flags` do to its port.
    """

    def __init__(self, directory, *flags, port=None):
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        # With the default timeout, a loaded machine would be taken for a slow store.
        self.daemon_flags = ("--cluster-cache", self.url, "--cluster-timeout", "20")
        self._directory = directory
        self._socket = directory / f"valkey-{self.port}.sock"
        self._flags = flags
        self.start()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        self._socket.unlink(missing_ok=True)
        where = ["--bind", "127.0.0.1", "--port", self.port, "--unixsocket", self._socket]
        command = ["valkey-server", *where, "--save", "", "--dir", self._directory, *self._flags]
        self._process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        until(self._listens)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def command(self, *words, data=None):
        """Runs one command, with `data` as its last word, and returns the reply's bytes."""
        options = ["--raw", "-s", self._socket, *([] if data is None else ["-x"])]
        command = ["valkey-cli", *map(str, [*options, *words])]
        reply = subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE)
        return reply.stdout.removesuffix(b"\n")

    def keys(self, pattern):
        return self.command("KEYS", pattern).decode().split()

    def _listens(self):
        assert self._process.poll() is None, "valkey-server exited"
        return self._socket.exists() and self.command("PING")
