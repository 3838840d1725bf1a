"""Daemons that share one cache through a real Valkey."""

import collections
import os
import random
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kiln
import scripts
from balancer import Balancer
from outcomes import filled_by
from processes import free_port, run_kiln, until
from website import Site, link_to

SECRET = ("--cluster-secret", "what every replica knows")
# So that a loaded test machine is not taken for a slow store.
PATIENT = ("--cluster-timeout", "20")


@pytest.fixture
def join(start_daemon, valkey):
    def start(*flags, url=valkey.url, secret=SECRET, timeout=PATIENT, **options):
        return start_daemon("--cluster-cache", url, *secret, *timeout, *flags, **options)

    return start


@pytest.fixture
def start_tls_store(start_valkey, pki):
    def start(*flags):
        """Returns the store, and the port on which it speaks TLS."""
        port = free_port()
        tls = ("--tls-cert-file", pki.server_cert, "--tls-key-file", pki.server_key)
        return start_valkey("--tls-port", port, *tls, "--tls-auth-clients", "no", *flags), port

    return start


def fill(daemon, value):
    """Compiles and runs a kernel, and returns its origin."""
    with daemon.connect() as client:
        return checked(client.compile(scripts.fill(value)), value)


def checked(module, value):
    assert filled_by(module["fill"]) == value
    return module["fill"].origin


def is_up(daemon):
    return daemon.status().cluster_state == "up"


def stampede(addresses_of):
    """24 clients ask for the same 100 kernels, half of them in one order. Returns the origins."""
    start = threading.Barrier(24)

    def ask(number):
        values = list(range(100))
        if number % 2:
            random.Random(number).shuffle(values)
        with kiln.connect(addresses_of(number)) as client:
            start.wait()
            modules = {value: client.compile(scripts.fill(value)) for value in values}
            checked(modules[number], number)
            return [module["fill"].origin for module in modules.values()]

    with ThreadPoolExecutor(24) as pool:
        return collections.Counter(o for origins in pool.map(ask, range(24)) for o in origins)


def test_three_daemons_and_24_clients_compile_100_kernels_once_each(join, valkey):
    daemons = [join() for _ in range(3)]
    origins = stampede(lambda number: daemons[number % 3].address)
    assert origins.total() == 2400
    assert origins["compiled"] == sum(daemon.status().compiles for daemon in daemons) == 100
    assert valkey.keys("kiln:1:lease:*") == []


def test_every_client_is_answered_when_an_owner_is_killed_halfway(join, valkey):
    owner, *others = daemons = [join("--workers", "1"), join(), join()]
    owner.stall(scripts.fill(50))
    with ThreadPoolExecutor() as pool:
        pool.submit(fill, owner, 50)
        (lease,) = until(lambda: valkey.keys("kiln:1:lease:*"))
        answers = pool.submit(stampede, lambda _: [daemon.address for daemon in daemons])
        until(lambda: len(valkey.keys("*.kernel")) > 50)
        assert lease in valkey.keys("kiln:1:lease:*") and not answers.done()
        owner.kill()
        assert answers.result().total() == 2400
    assert sum(daemon.status().compiles for daemon in others) == 100


def test_a_job_that_waits_for_a_worker_takes_what_another_daemon_compiles(join):
    busy, free = join("--workers", "1"), join()
    busy.stall(scripts.fill(1), scripts.fill(2))
    with ThreadPoolExecutor() as pool:
        pool.submit(fill, busy, 1)
        until(lambda: busy.jobs() == 1)
        queued = pool.submit(fill, busy, 2)
        until(lambda: busy.jobs() == 2)
        assert [fill(free, 2), queued.result()] == ["compiled", "cluster"]
        busy.kill()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_takes_over_from_a_dead_or_frozen_owner(join, valkey, blow):
    owner, waiter = join("--workers", "1", "--cluster-lease", "1"), join()
    owner.stall(scripts.fill(7))
    with ThreadPoolExecutor() as pool:
        pool.submit(fill, owner, 7)
        (lease,) = until(lambda: valkey.keys("kiln:1:lease:*"))
        waiting = pool.submit(fill, waiter, 7)
        # The owner keeps its lease for longer than one term.
        expiry = int(valkey.command("PEXPIRETIME", lease))
        until(lambda: int(valkey.command("PEXPIRETIME", lease)) > expiry + 1200)
        assert not waiting.done()
        os.kill(owner.pid, blow)
        assert waiting.result() == "compiled"
        owner.kill()


def test_a_waiter_has_a_deadline_and_ignores_a_lease_that_never_lapses(join, valkey, client):
    daemon = join("--compile-timeout", "1")
    for value, term in ((1, ()), (2, ("EX", 200))):
        key = client.compile(scripts.fill(value))["fill"].key
        valkey.command("SET", f"kiln:1:lease:{key}", "nobody", *term)
        assert fill(daemon, value) == "compiled"


def test_a_daemon_that_stops_ends_the_dashboards_wait_for_a_lease(join, valkey, client):
    daemon, key = join(), client.compile(scripts.fill(3))["fill"].key
    valkey.command("SET", f"kiln:1:lease:{key}", "another", "EX", 200)
    site = Site(link_to(daemon)).signed_in()
    with ThreadPoolExecutor() as pool:
        pool.submit(site.call, "Compile", source={"text": scripts.fill(3)})
        until(lambda: daemon.status().digests == 1 and daemon.jobs() == 0)
        os.kill(daemon.pid, signal.SIGINT)
        # Well before the wait's own end, which is --compile-timeout.
        assert daemon.wait() == 0


def test_a_handle_opens_on_another_replica(join, valkey):
    first, second, third = join(), join(), join()
    with first.connect() as client:
        handle = client.compile(scripts.fill(5)).handle
    with second.connect() as client:
        assert checked(client.open(handle), 5) == "cluster"
    assert fill(second, 5) == "memory"
    assert (second.status().compiles, second.status().digests) == (0, 0)

    first.kill(), second.kill()
    valkey.command("DEL", *valkey.keys("*.kernel"))
    with third.connect() as client:
        assert checked(client.open(handle), 5) == "compiled"


def test_a_new_handle_is_whole_in_a_store_that_has_lost_its_entries(join, valkey):
    first, second = join(), join()
    with first.connect() as writer, second.connect() as reader:
        writer.compile(scripts.fill(5))
        valkey.command("FLUSHALL")
        assert checked(reader.open(writer.compile(scripts.fill(5), opt=1).handle), 5) == "cluster"


def test_entries_are_compressed_and_expire(join, valkey):
    daemon = join("--cluster-expiry", "1000")
    fill(daemon, 1)
    (key,) = valkey.keys("*.kernel")
    (file,) = daemon.cache.rglob("*.kernel")
    assert int(valkey.command("STRLEN", key)) < 0.8 * file.stat().st_size
    assert all(0 < int(valkey.command("TTL", key)) <= 1000 for key in valkey.keys("*"))


@pytest.mark.parametrize("harm", ["flip", "cut", "swap", "retype", "forge"])
def test_a_damaged_or_forged_entry_is_a_counted_miss(join, valkey, harm):
    writer = join(secret=("--cluster-secret", "a guess") if harm == "forge" else SECRET)
    with writer.connect() as client:
        key, other = (
            f"kiln:1:{client.compile(scripts.fill(v))['fill'].key}.kernel" for v in (1, 2)
        )
    writer.kill()
    sealed = valkey.command("GET", key)
    if harm == "retype":
        valkey.command("DEL", key), valkey.command("LPUSH", key, "a list")
    elif harm != "forge":
        harmed = {
            "flip": sealed[:-1] + bytes([sealed[-1] ^ 1]),
            "cut": sealed[:20],
            "swap": valkey.command("GET", other),
        }
        valkey.command("SET", key, data=harmed[harm])

    reader = join()
    assert fill(reader, 1) == "compiled"
    assert reader.status().cluster.errors >= 1
    doctor = run_kiln("doctor", "--address", reader.address).stdout
    assert ("--cluster-secret" in doctor) == (harm != "retype")
    assert fill(join(), 1) == "cluster"


def test_daemons_go_on_without_the_store_and_share_what_they_made_on_its_return(join, valkey):
    early = join()
    fill(early, 1)
    valkey.kill()
    late = join()
    assert [fill(early, 1), fill(early, 2), fill(late, 3)] == ["memory", "compiled", "compiled"]
    assert late.status().cluster_state.startswith("down: ")

    valkey.start()
    until(lambda: len(valkey.keys("*.kernel")) == 3 and is_up(early) and is_up(late))
    assert [fill(late, 1), fill(late, 2), fill(early, 3)] == ["cluster"] * 3


def test_a_frozen_store_is_left_after_one_timeout(join, valkey):
    daemon = join(timeout=())
    until(lambda: is_up(daemon))
    os.kill(valkey.pid, signal.SIGSTOP)
    assert fill(daemon, 1) == "compiled"
    assert "--cluster-timeout" in daemon.status().cluster_state
    os.kill(valkey.pid, signal.SIGCONT)
    until(lambda: valkey.keys("*.kernel"))


def test_a_store_that_is_slow_but_never_times_out_is_left_too(join, valkey):
    with Balancer(f"127.0.0.1:{valkey.port}") as proxy:
        daemon = join(url=f"redis://{proxy.address}", timeout=("--cluster-timeout", "0.4"))
        until(lambda: is_up(daemon))
        proxy.delay = 0.11
        assert fill(daemon, 1) == "compiled"
        until(lambda: "over half" in daemon.status().cluster_state)
        proxy.delay = 0
        until(lambda: is_up(daemon) and valkey.keys("*.kernel"))


@pytest.mark.parametrize("cause", ["OOM", "READONLY"])
def test_a_store_that_takes_no_writes_is_read_and_later_caught_up(join, valkey, cause):
    fill(join(), 1)
    daemon = join()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        refuse, relent = {
            "OOM": (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0)),
            "READONLY": (("REPLICAOF", *silent.getsockname()), ("REPLICAOF", "NO", "ONE")),
        }[cause]
        valkey.command(*refuse)
        assert [fill(daemon, 1), fill(daemon, 2)] == ["cluster", "compiled"]
        until(lambda: daemon.status().cluster_state.startswith(f"read-only: {cause}"))
        valkey.command(*relent)
    until(lambda: len(valkey.keys("*.kernel")) == 2 and is_up(daemon))


def test_rediss_checks_the_certificate_and_the_password(join, start_tls_store, pki):
    _, port = start_tls_store("--requirepass", "p@ss/word")
    url, trust = f"rediss://:p%40ss%2Fword@localhost:{port}/3", ("--cluster-ca", pki.ca)
    first = join(*trust, url=url)
    second = join(*trust, "--cluster-password", "p@ss/word", url=f"rediss://127.0.0.1:{port}/3")
    assert [fill(first, 1), fill(second, 1)] == ["compiled", "cluster"]
    assert "ss%2Fword" not in first.log.read_text()

    for cause, daemon in {
        "WRONGPASS": join(*trust, url=f"rediss://:wrong@localhost:{port}"),
        "NOAUTH": join(*trust, url=f"rediss://localhost:{port}"),
        "certificate": join("--cluster-ca", pki.other_ca, url=url),
    }.items():
        assert fill(daemon, 1) == "compiled"
        state = daemon.status().cluster_state
        assert cause in state and ("KILN_CLUSTER_PASSWORD" in state) == cause.isupper()


def test_a_daemon_that_is_stopped_in_a_call_keeps_its_tls_connection(join, start_tls_store, pki):
    store, port = start_tls_store()
    daemon = join("--cluster-ca", pki.ca, url=f"rediss://localhost:{port}")
    store.command("CLIENT", "PAUSE", 60_000, "WRITE")
    until(lambda: b"blocked_clients:0" not in store.command("INFO", "clients"))
    os.kill(daemon.pid, signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    os.kill(daemon.pid, signal.SIGCONT)
    store.command("CLIENT", "UNPAUSE")
    assert fill(daemon, 1) == "compiled"
    assert "going on without" not in daemon.log.read_text()


def test_rediss_refuses_a_certificate_for_another_host(join, start_tls_store, pki):
    _, port = start_tls_store("--bind", "127.0.0.2")
    daemon = join("--cluster-ca", pki.ca, url=f"rediss://127.0.0.2:{port}")
    assert "mismatch" in daemon.status().cluster_state


def test_explain_finds_a_kernel_that_only_the_cluster_has(join):
    fill(join(), 1)
    with join().connect() as client:
        difference = client.explain(scripts.fill(2))["fill"].difference
    assert (difference.a.text, difference.b.text) == ("2", "1")


def test_a_bad_url_stops_the_daemon_at_once():
    started = subprocess.run(
        ["kilnd", "--cluster-cache", "store:1"], capture_output=True, text=True
    )
    assert started.returncode == 2 and "redis://" in started.stderr
