"""What an earlier build stored opens whole. Its kernels are stale, so each is compiled again."""

import shutil
from collections import Counter

import numpy as np
import pytest

import kiln
import samples
import stored
from certificates import make_certificates
from processes import free_port, until
from stored import FIXTURES, cluster_flags, fixtures_of

# So that only the test's own calls compile.
NO_REBUILD = ("--rebuild", "0")


def each(kind):
    return pytest.mark.parametrize("fixture", fixtures_of(kind), ids=lambda path: path.name)


def assert_samples_run(daemon, fixture, weights=()):
    """By their handles alone, and then their sources must give the same handles."""
    handles = samples.handles_in(fixture)
    with daemon.connect() as client:
        for name, handle in handles.items():
            samples.CHECKS[name](client.open(handle, weights=weights))
        modules = samples.compile_all(client)
    assert {name: modules[name].handle for name in handles} == handles


def assert_cache_is_whole(daemon, fixture, cli):
    def entries():
        return {(e["id"], e["kind"]): e for e in cli("cache ls --cluster --json")["entries"]}

    before = entries()
    kinds = Counter(kind for _, kind in before)
    assert set(kinds) >= {"source", "function", "kernel", "module", "weight", "tuning"}
    assert cli("cache verify --cluster --json") == {"checked": len(before), "damaged": []}
    assert cli("cache ls --cluster --stale --json")["total"] == kinds["kernel"]
    (tuning,) = (entry for (_, kind), entry in before.items() if kind == "tuning")
    assert tuning["name"] == "matmul" and not tuning["forgotten"]
    assert "def matmul(A:" in cli(f"cache show {tuning['untuned_key']}")

    with daemon.connect() as client:
        miss = client.explain(samples.MATMUL, samples.MATMUL_TARGET)["matmul"]
        assert "toolchain" in [mismatch.what for mismatch in miss.mismatches]
        # The tuning's choices number another toolchain's candidates.
        matmul = client.open(samples.handles_in(fixture)["matmul"])["matmul"]
        assert (matmul.origin, matmul.tuning) == ("compiled", None)
    assert_samples_run(daemon, fixture)

    assert set(entries()) > set(before)
    status = daemon.status()
    assert (status.disk.errors, status.disk.evictions, status.cluster.errors) == (0, 0, 0)


@each("cache")
def test_a_cache_directory(fixture, start_daemon, cli_for):
    daemon = start_daemon(*NO_REBUILD)
    daemon.kill()
    shutil.copytree(fixture, daemon.cache, dirs_exist_ok=True)
    daemon.start()
    files = list(fixture.glob("*/*/*"))
    assert cli_for(daemon)("cache ls --json")["total"] == len(files)
    assert_cache_is_whole(daemon, fixture, cli_for(daemon))


@each("bundle")
def test_a_bundle(fixture, start_daemon, cli_for):
    cli = cli_for(daemon := start_daemon(*NO_REBUILD))
    shutil.copy(fixture / "kernels.bundle", ".")
    imported = cli("cache import kernels.bundle --json")
    assert imported["entries"] == cli("cache ls --json")["total"]
    assert_cache_is_whole(daemon, fixture, cli)


@each("store")
def test_a_store_that_an_older_replica_filled(
    fixture, start_daemon, start_valkey, cli_for, tmp_path
):
    shutil.copy(fixture / "dump.rdb", tmp_path)
    valkey = start_valkey("--dir", tmp_path)
    until(lambda: valkey.command("PING") == b"PONG")
    theirs = {key: valkey.command("GET", key) for key in valkey.keys("*.*")}
    daemon = start_daemon(*NO_REBUILD, *cluster_flags(valkey))
    until(lambda: daemon.status().cluster_state == "up")
    assert_cache_is_whole(daemon, fixture, cli_for(daemon))
    # That replica may still be serving.
    assert {key: valkey.command("GET", key) for key in theirs} == theirs


@each("lockfile")
def test_a_lockfile(fixture, daemon, cli_for):
    cli = cli_for(daemon)
    shutil.copy(fixture / "kiln.lock", ".")
    assert cli("warm kiln.lock --json")["modules"] == len(samples.handles_in(fixture))
    compiles = daemon.status().compiles
    assert_samples_run(daemon, fixture, weights=[samples.BIAS])
    assert daemon.status().compiles == compiles
    assert cli("record kiln.lock --used-within 1h --json")["added"] == 0


@each("library")
def test_an_exported_library(fixture):
    library = kiln.load(fixture / "model.so")
    x = np.arange(-6, 6, dtype="float32").reshape(3, 4)
    np.testing.assert_array_equal(library["main"](x), np.maximum(x + samples.BIAS, 0))
    library["shift"](x, -samples.BIAS, y := np.empty_like(x))
    np.testing.assert_array_equal(y, np.maximum(x - samples.BIAS, 0))
    with pytest.raises(kiln.LaunchError, match="Bias"):
        library["shift"](x, x, y)


@each("config")
def test_a_config_and_its_tokens(fixture, start_daemon, start_valkey, tmp_path):
    valkey = start_valkey("--requirepass", "the-password-of-the-store")
    folder = shutil.copytree(fixture, tmp_path / "etc")
    pki = make_certificates(folder)
    identity = {"server_ca": pki.ca, "client_cert": pki.client_cert, "client_key": pki.client_key}
    # Flags take the place of the file's fixed addresses, whose keys must still be known.
    daemon = start_daemon(
        *("--config", folder / "kilnd.toml", "--cluster-cache", valkey.url, "--http", ""),
        address=f"127.0.0.1:{free_port()}",
        credentials={**identity, "token": "for-the-operator"},
    )
    until(lambda: daemon.status().cluster_state == "up")
    status = daemon.status()
    assert (status.disk.byte_budget, status.memory.byte_budget) == (2 << 30, 8 << 20)

    with kiln.connect(daemon.address, **identity, token="for-ci") as client:
        handle = samples.compile_draft(client, samples.draft()).handle
        with pytest.raises(kiln.LimitError, match="--max-source"):
            client.digest(" " * (65 << 10))
    for token in ("for-serving", "for-serving-next"):
        with kiln.connect(daemon.address, **identity, token=token) as client:
            samples.check_total(client.open(handle))
            with pytest.raises(kiln.PermissionDeniedError):
                client.digest(samples.MATMUL)


def test_each_version_that_this_build_writes_has_a_fixture(start_daemon, valkey, tmp_path):
    (written := tmp_path / "written").mkdir()
    stored.Writer(written, start_daemon(*cluster_flags(valkey)), valkey).write_all()
    kept = shutil.copytree(FIXTURES, tmp_path / "fixtures")
    assert stored.add_missing(written, kept) == [], "run ./dev freeze"

    newest = kept / next(written.glob("bundle-*")).name
    shutil.rmtree(newest)
    assert stored.add_missing(written, kept) == [newest]
