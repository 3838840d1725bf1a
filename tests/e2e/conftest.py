import contextlib
import functools
import json
import shlex
import struct

import pytest

import scripts
from certificates import make_certificates
from processes import Valkey, alive, install, run_kiln, short_directory, temporary_daemon, until


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """Keeps every test away from the user's own daemon and cache."""
    with short_directory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(directory))
        patch.setenv("KILN_CACHE_DIR", str(directory / "cache"))
        patch.delenv("KILN_ADDRESS", raising=False)
        yield


@pytest.fixture
def home(monkeypatch):
    """A runtime and a cache directory in which the user's daemon has yet to start."""
    with short_directory() as directory:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory))
        monkeypatch.setenv("KILN_CACHE_DIR", str(directory / "cache"))
        yield directory
        if pid := json.loads(run_kiln("stop", "--json").stdout).get("pid"):
            until(lambda: not alive(pid))


@pytest.fixture(params=["mailbox", "stream"])
def transport(request, monkeypatch):
    """Runs a test with its sessions on each."""
    monkeypatch.setenv("KILN_NO_MAILBOX", str(int(request.param == "stream")))
    return request.param


@pytest.fixture
def start_daemon():
    """Starts daemons with empty caches."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(temporary_daemon(*flags, **options))


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def start_valkey():
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            valkey = Valkey(stack.enter_context(short_directory()), *flags, **options)
            stack.callback(valkey.kill)
            return valkey

        yield start


@pytest.fixture
def valkey(start_valkey):
    return start_valkey()


@pytest.fixture(scope="session")
def shared_daemon(private_environment):
    """For tests that neither harm the daemon nor count what it does."""
    with temporary_daemon() as daemon:
        yield daemon


@pytest.fixture
def client(shared_daemon):
    with shared_daemon.connect() as client:
        yield client


@pytest.fixture
def cli_for(tmp_path, monkeypatch):
    """Runs a daemon's command lines in an empty directory, and checks their exit codes."""
    monkeypatch.chdir(tmp_path)

    def run(daemon, line, code=0):
        result = run_kiln(*shlex.split(line), "--address", daemon.address)
        assert result.returncode == code, result.stderr
        if "--json" in line:
            return json.loads(result.stdout)
        return result.stderr if code > 1 else result.stdout

    return lambda daemon: functools.partial(run, daemon)


@pytest.fixture
def cli(shared_daemon, cli_for):
    return cli_for(shared_daemon)


@pytest.fixture
def basics(client):
    return client.compile(scripts.BASICS)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """For tests that leave the files as they are."""
    return make_certificates(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def upgrade(tmp_path_factory):
    """A kilnd whose compiler has another build id."""
    kilnd = install(tmp_path_factory.mktemp("upgrade") / "bin")
    note = struct.pack("<III", 4, 20, 3) + b"GNU\0"
    with kilnd.with_name("kiln-worker").open("r+b") as worker:
        worker.seek(worker.read(1 << 16).index(note) + len(note))
        worker.write(b"the next version")
    return kilnd
