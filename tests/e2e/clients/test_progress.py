"""Progress bars, seen through a terminal, and Ctrl-C in a compile."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

import scripts
from balancer import Balancer
from processes import PATIENCE, free_port, until

ERASE_LINE = "\r\x1b[K"
COMPILE = "import kiln, pathlib; kiln.connect({}).compile(pathlib.Path('module.py'))"
COMPILERS = {
    "python": [sys.executable, "-c", COMPILE.format("")],
    "command": ["kiln", "compile", "module.py"],
}


class Terminal:
    """A command whose stderr is a terminal."""

    def __init__(self, command):
        self.shown = ""
        self._screen, tty = pty.openpty()
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=tty,
            # A shell's background jobs ignore it.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(tty)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)

    def wait_for(self, pattern):
        while not re.search(pattern, self.shown):
            assert self._read(), self.shown

    def finish(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self._screen], [], [], PATIENCE)[0]
        with contextlib.suppress(OSError):  # The command has gone.
            self.shown += (text := os.read(self._screen, 4096).decode())
            return text


@pytest.fixture
def stalled(start_daemon, tmp_path, monkeypatch):
    """A daemon whose workers are stopped, short of compiling the three kernels of module.py."""
    daemon = start_daemon("--workers", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_ADDRESS", daemon.address)
    (tmp_path / "module.py").write_text(source := scripts.fills(range(3)))
    daemon.stall(source)
    return daemon


@pytest.mark.parametrize("client", COMPILERS)
def test_a_long_compile_shows_a_bar_and_erases_it(stalled, client):
    with Terminal(COMPILERS[client]) as terminal:
        terminal.wait_for(r"compiling \[[=> ]{30}\] [012]/3 kernels")
        stalled.resume()
        assert terminal.finish() == 0
    assert terminal.shown.endswith(ERASE_LINE)
    assert "\n" not in terminal.shown


def test_there_is_no_bar_in_a_pipe_or_when_told(stalled):
    with contextlib.ExitStack() as stack:
        told = stack.enter_context(
            Terminal([sys.executable, "-c", COMPILE.format("progress=False")])
        )
        piped = [
            stack.enter_context(
                subprocess.Popen(c, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            )
            for c in COMPILERS.values()
        ]
        stack.callback(stalled.resume)
        # This one starts last, so by its tenth bar the others have waited long enough.
        witness = stack.enter_context(Terminal(COMPILERS["python"]))
        witness.wait_for(r"(?s)(compiling.*){10}")
        stalled.resume()
        assert (told.finish(), told.shown) == (0, "")
        assert [process.communicate(timeout=PATIENCE)[1] for process in piped] == [b"", b""]


@pytest.mark.parametrize("client", COMPILERS)
def test_ctrl_c_in_a_compile_frees_the_worker(stalled, client):
    # Python stays, so only a cancelled call can end the job.
    survive = (
        f"try: {COMPILE.format('')}\nexcept KeyboardInterrupt as e: import signal; signal.pause()"
    )
    command = [sys.executable, "-c", survive] if client == "python" else COMPILERS[client]
    with Terminal(command) as terminal:
        terminal.wait_for("compiling")
        assert stalled.jobs() > 0
        terminal.process.send_signal(signal.SIGINT)
        until(lambda: stalled.jobs() == 0)


@pytest.mark.parametrize("client", COMPILERS)
def test_a_long_transfer_shows_a_bar_each_way(start_daemon, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ramp.py").write_text(scripts.module(scripts.RAMP))
    np.save("y.npy", np.zeros(4 << 20, np.int64))
    code = "import kiln, numpy; kiln.connect().tensor(numpy.load('y.npy')).numpy()"
    command = (
        [sys.executable, "-c", code]
        if client == "python"
        else ["kiln", "run", "ramp.py", "y=y.npy"]
    )
    daemon = start_daemon(address=f"127.0.0.1:{free_port()}")
    with Balancer(daemon.address, rate=24 << 20) as slow:
        monkeypatch.setenv("KILN_ADDRESS", slow.address)
        with Terminal(command) as terminal:
            assert terminal.finish() == 0
    for doing in ("sending", "receiving"):
        assert re.search(doing + r" \[=*> *\] \d+/32 MiB", terminal.shown)
    assert terminal.shown.endswith(ERASE_LINE)


def test_a_long_export_shows_a_bar(start_daemon, tmp_path):
    daemon = start_daemon(address=f"127.0.0.1:{free_port()}")
    with daemon.connect() as client:
        client.compile(scripts.fills(range(24)))
        size = client.status().disk.bytes
    with Balancer(daemon.address, rate=size) as slow:
        command = ["kiln", "cache", "export", tmp_path / "bundle", "--address", slow.address]
        with Terminal(command) as terminal:
            assert terminal.finish() == 0
    assert "receiving [" in terminal.shown
