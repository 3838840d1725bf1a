"""Running a daemon: its log, metrics and probes, a drain, and an upgrade."""

import http.client
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kiln
import scripts
from certificates import make_certificates
from processes import PATIENCE, alive, children, free_port, install, until


@pytest.fixture
def start_watched(start_daemon):
    """Starts daemons whose `get(path)` gives an HTTP status and a body."""

    def start(*flags, **options):
        port = free_port()

        def get(path):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
            try:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
            except ConnectionRefusedError:
                return None
            finally:
                connection.close()

        daemon = start_daemon("--http", f"127.0.0.1:{port}", *flags, **options)
        daemon.get = get
        until(lambda: get("/healthz"))
        return daemon

    return start


def log_of(daemon):
    return [json.loads(line) for line in daemon.log.read_text().splitlines()]


def is_serving(address):
    with grpc.insecure_channel(address) as channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_the_log_is_json_and_names_each_request(daemon):
    hostile = 'x"}\n{"level": "forged'
    with daemon.connect() as client:
        keys = [kernel.key for kernel in client.compile(scripts.fills(range(4))).kernels.values()]
        with pytest.raises(kiln.InvalidArgumentError) as refusal:
            client.open(hostile)
    log = log_of(daemon)
    assert all({"time", "level", "message"} <= line.keys() for line in log)
    (failure,) = (line for line in log if line.get("request_id") == refusal.value.request_id)
    assert hostile in failure["message"] and failure["tenant"] == "local"
    # Whichever threads compiled them, they are one request's.
    compiles = [line["request_id"] for line in log if line["message"][-64:] in keys]
    assert len(compiles) == 4 and len(set(compiles)) == 1


def test_a_text_log_has_a_line_for_each_message(start_daemon):
    daemon = start_daemon("--log-format", "text")
    with daemon.connect() as client, pytest.raises(kiln.InvalidArgumentError):
        client.open("first\nsecond")
    assert r"'first\nsecond' request_id=" in daemon.log.read_text().splitlines()[-1]


def test_metrics_count_what_happened(start_watched):
    daemon = start_watched()
    with daemon.connect() as client:
        source = scripts.module(scripts.TAKE)
        take = client.compile(source)["take"]
        client.compile(source)
        with pytest.raises(kiln.LaunchError):
            take(np.zeros(4, "float32"), np.array([9]), np.zeros(1, "float32"))
        status, page = daemon.get("/metrics")
    series = dict(line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    assert status == 200
    assert series.items() >= {
        ('kiln_kernels_total{origin="compiled"}', "1"),
        ('kiln_kernels_total{origin="memory"}', "1"),
        ('kiln_kernels_total{origin="cluster"}', "0"),
        ('kiln_cache_entries{tier="disk"}', "4"),
        ('kiln_faults_total{kind="fault"}', "1"),
        ('kiln_requests_total{code="OK",method="Compile"}', "2"),
        ("kiln_compile_seconds_count", "1"),
        ("kiln_queue_seconds_count", "2"),
        ("kiln_launch_seconds_count", "1"),
        ("kiln_launches_total", "1"),
        ("kiln_sessions", "1"),
    }
    for process in ("daemon", "worker", "executor"):
        assert float(series[f'kiln_resident_bytes{{process="{process}"}}']) > 1 << 20
    assert daemon.get("/nothing")[0] == 404


def test_readiness_follows_executors(start_watched, tmp_path):
    kilnd = install(tmp_path / "bin")
    daemon = start_watched(program=kilnd)
    assert daemon.get("/readyz") == (200, "ok\n") and is_serving(daemon.address)

    kilnd.with_name("kiln-executor").chmod(0o644)
    os.kill(*children(daemon.pid, "executor"), signal.SIGKILL)
    until(lambda: daemon.get("/readyz")[0] == 503 and not is_serving(daemon.address))
    assert "kiln-executor" in daemon.get("/readyz")[1]
    assert daemon.get("/healthz")[0] == 200

    kilnd.with_name("kiln-executor").chmod(0o755)
    until(lambda: daemon.get("/readyz")[0] == 200 and is_serving(daemon.address))


def test_a_port_that_is_taken_stops_the_second_daemon(start_daemon, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    first = start_daemon("--http", address)
    with first.connect() as client:
        client.compile(scripts.fill(1))
    second = refusal("--listen", "127.0.0.1:0", "--http", address, "--cache-dir", tmp_path)
    assert "--http" in second


def refusal(*flags):
    started = subprocess.run(["kilnd", *flags], capture_output=True, text=True, timeout=PATIENCE)
    assert started.returncode != 0
    return started.stderr


def test_an_unusable_tls_file_is_named(pki, tmp_path):
    good = {"--tls-cert": pki.server_cert, "--tls-key": pki.server_key, "--tls-client-ca": pki.ca}
    for flag, file in [
        ("--tls-cert", tmp_path / "absent"),
        ("--tls-cert", pki.server_key),
        ("--tls-key", pki.client_key),
        ("--tls-client-ca", pki.server_key),
    ]:
        flags = [f"{name}={value}" for name, value in (good | {flag: file}).items()]
        assert f"{file} ({flag})" in refusal("--listen", "127.0.0.1:0", *flags)


def test_tls_with_no_address_is_refused_and_not_ignored():
    assert "--listen" in refusal("--tls-cert=tls.crt", "--tls-key=tls.key", "--token=t")


def test_health_needs_no_token_and_a_new_certificate_no_restart(start_daemon, tmp_path):
    old, new = make_certificates(tmp_path / "old"), make_certificates(tmp_path / "new")
    daemon = start_daemon(
        *old.daemon_flags,
        "--token=t",
        address=f"127.0.0.1:{free_port()}",
        credentials={"server_ca": old.ca, "token": "t"},
    )
    shutil.copy(new.server_key, old.server_key), shutil.copy(new.server_cert, old.server_cert)

    def check_health():
        trust = grpc.ssl_channel_credentials(new.ca.read_bytes())
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.secure_channel(daemon.address, trust, own_connection) as channel:
            call = channel.unary_unary("/grpc.health.v1.Health/Check").future(b"")
            return call.code() != grpc.StatusCode.UNAVAILABLE and call.code()

    assert until(check_health) == grpc.StatusCode.OK
    assert log_of(daemon)


def test_sigterm_lets_a_compile_and_a_launch_finish(start_watched):
    daemon = start_watched("--workers", "1", address=f"127.0.0.1:{free_port()}")
    with daemon.connect() as client, daemon.connect() as idle, ThreadPoolExecutor() as pool:
        fill, y = client.compile(scripts.fill(1))["fill"], np.zeros(4, "int32")
        fill(np.zeros(4, "int32"))
        _held = idle.tensor(y)
        daemon.stall(scripts.fill(2))
        frozen = children(daemon.pid)
        for child in frozen:
            os.kill(child, signal.SIGSTOP)
        compiling, launching = pool.submit(client.compile, scripts.fill(2)), pool.submit(fill, y)
        until(lambda: daemon.jobs() == 1 and daemon.status().launches == 2)

        os.kill(daemon.pid, signal.SIGTERM)
        until(lambda: daemon.get("/readyz")[0] == 503)
        with pytest.raises(kiln.UnavailableError):
            until(lambda: not daemon.status())
        for child in filter(alive, frozen):
            os.kill(child, signal.SIGCONT)
        launching.result()
        assert compiling.result()["fill"].origin == "compiled" and list(y) == [1] * 4
        # Neither client has left.
        assert daemon.wait() == 0
    assert not any(map(alive, frozen))


@pytest.mark.parametrize(("timeout", "second_signal"), [("0.2", 0), ("600", signal.SIGINT)])
def test_a_drain_ends_at_its_timeout_or_at_another_signal(start_daemon, timeout, second_signal):
    daemon = start_daemon("--drain-timeout", timeout)
    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        spin = client.compile(scripts.SPIN)["spin"]
        launching = pool.submit(spin, np.zeros(1, "float32"))
        executor = daemon.spinning_executor()
        os.kill(daemon.pid, signal.SIGTERM)
        until(lambda: "draining" in daemon.log.read_text())
        os.kill(daemon.pid, second_signal)
        assert daemon.wait() == 0 and not alive(executor)
        assert isinstance(launching.exception(), kiln.LaunchError)


def test_an_upgrade_rebuilds_the_kernels_that_were_used_last(start_daemon, upgrade):
    daemon = start_daemon("--rebuild", "2")
    with daemon.connect() as client:
        keys = [client.compile(scripts.fill(value), opt=1)["fill"].key for value in range(4)]
    daemon.kill()
    for key, hours in zip(keys, (3, 1, 4, 2), strict=True):
        (file,) = daemon.cache.rglob(f"{key}.kernel")
        os.utime(file, (file.stat().st_mtime - hours * 3600,) * 2)
    daemon.program = upgrade
    daemon.start()
    until(lambda: "rebuilt 2 kernels" in daemon.log.read_text())

    with daemon.connect() as client:
        (mismatch,) = client.explain(scripts.fill(0), opt=1)["fill"].mismatches
        assert mismatch.what == "toolchain"
        origins = [client.compile(scripts.fill(value), opt=1)["fill"].origin for value in range(4)]
    assert origins == ["compiled", "memory", "compiled", "memory"]


def test_new_replicas_rebuild_the_clusters_kernels_once_between_them(start_daemon, valkey, upgrade):
    with start_daemon(*valkey.daemon_flags).connect() as client:
        handle = client.compile(scripts.fills(range(8))).handle
    replicas = [start_daemon(*valkey.daemon_flags, program=upgrade) for _ in range(2)]
    until(lambda: len(valkey.keys("*.kernel")) == 16)
    for replica in replicas:
        with replica.connect() as client:
            assert "compiled" not in {k.origin for k in client.open(handle).kernels.values()}
    until(lambda: sum(replica.status().rebuilds for replica in replicas) == 8)
    assert sum(replica.status().compiles for replica in replicas) == 8
