"""The files in deploy/ agree with one another, and with real daemons."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import yaml

import kiln
from checkout import ROOT
from processes import Valkey, short_directory, until

DEPLOY = ROOT / "deploy"
CLUSTER_CONFIG = DEPLOY / "kubernetes/kilnd.toml"
SETTINGS = tomllib.loads(CLUSTER_CONFIG.read_text())

LOOKUP = """
@T.prim_func
def lookup(table: T.Buffer((4,), "int32"), index: T.Buffer((1,), "int32")) -> T.int32:
    return table[index[0]]
"""


def make_secrets(*arguments):
    return subprocess.run([DEPLOY / "make-secrets", *arguments], capture_output=True, text=True)


def kustomize(folder):
    command = ["kustomize", "build", folder]
    objects = yaml.safe_load_all(subprocess.check_output(command))
    return {f"{each['kind']}/{each['metadata']['name'].split('-')[0]}": each for each in objects}


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def succeeds(function, *arguments):
    with contextlib.suppress(urllib.error.HTTPError, kiln.AuthenticationError):
        function(*arguments)
        return True


def port_of(address):
    return int(address.rpartition(":")[2])


@contextlib.contextmanager
def serving(config, cache, *flags, **environment):
    """Runs kilnd on a shipped config, with its addresses moved to loopback. Gives both of them."""
    command = ["kilnd", "--config", config, "--cache-dir", cache, "--http", "127.0.0.1:0", *flags]
    environment = {"PATH": os.environ["PATH"]} | environment
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            yield daemon.stdout.readline().strip(), daemon.stdout.readline().strip()
        finally:
            daemon.kill()


@pytest.fixture(scope="module")
def folder():
    with short_directory() as path:
        yield path


@pytest.fixture(scope="module")
def secrets(folder):
    assert make_secrets(folder / "secrets", "kiln.kiln.svc", "10.0.0.1").returncode == 0
    return folder / "secrets"


@pytest.fixture(scope="module")
def compose():
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command))


@pytest.fixture(scope="module")
def manifests():
    return kustomize(DEPLOY / "kubernetes")


@pytest.fixture(scope="module")
def pod(manifests):
    return manifests["Deployment/kiln"]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def valkey(folder, secrets, compose):
    _, _, *flags = compose["services"]["valkey"]["command"]
    valkey = Valkey(folder, "--include", secrets / "valkey.conf", *flags)
    yield valkey
    valkey.kill()


class Pod:
    """A daemon with the files and the variables that the Deployment gives it."""

    def __init__(self, spec, secrets, valkey, directory, stack):
        self._secrets = secrets
        self._mount = directory / "etc"
        self._items = spec["volumes"][0]["projected"]["sources"][1]["secret"]["items"]
        self.project(secrets)
        environment = {
            each["name"]: (secrets / each["valueFrom"]["secretKeyRef"]["key"]).read_text()
            for each in spec["containers"][0]["env"]
        }
        flags = ["--listen", "127.0.0.1:0", *valkey.daemon_flags]
        daemon = serving(self._mount / "kilnd.toml", directory / "cache", *flags, **environment)
        self.address, self.url = stack.enter_context(daemon)

    def project(self, secrets):
        """Fills the volume as the kubelet does: its files are links through one that it swaps."""
        self._mount.mkdir(parents=True, exist_ok=True)
        stale = list(self._mount.glob("..version*"))
        version = Path(tempfile.mkdtemp(prefix="..version", dir=self._mount))
        files = {each["path"]: secrets / each["key"] for each in self._items}
        for name, source in (files | {"kilnd.toml": CLUSTER_CONFIG}).items():
            shutil.copy(source, version / name)
            if not stale:
                (self._mount / name).symlink_to(f"..data/{name}")
        (self._mount / "..next").symlink_to(version.name)
        (self._mount / "..next").replace(self._mount / "..data")
        for folder in stale:
            shutil.rmtree(folder)

    def connect(self, token=None):
        token = (token or self._secrets / "client-token").read_text()
        return kiln.connect(self.address, token=token, server_ca=self._secrets / "ca.crt")


@pytest.fixture
def start_pod(pod, secrets, valkey, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield lambda: Pod(pod, secrets, valkey, tmp_path_factory.mktemp("pod"), stack)


def test_pods_share_a_cache(start_pod):
    origins = []
    for daemon in (start_pod(), start_pod()):
        with daemon.connect() as client:
            origins.append(client.compile(LOOKUP, opt=1)["lookup"].origin)
    assert origins == ["compiled", "cluster"]


def test_probes_answer(start_pod, pod):
    daemon = start_pod()
    for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
        url = daemon.url + pod["containers"][0][kind]["httpGet"]["path"]
        until(lambda url=url: succeeds(get, url))


def test_a_changed_secret_changes_the_tokens(start_pod, secrets, tmp_path):
    daemon = start_pod()
    assert make_secrets(tmp_path / "new").returncode == 0
    daemon.project(tmp_path / "new")

    def compile_with(token):
        with daemon.connect(token) as client:
            client.compile(LOOKUP)

    until(lambda: succeeds(compile_with, tmp_path / "new/client-token"))
    with pytest.raises(kiln.AuthenticationError):
        compile_with(secrets / "client-token")


def queries():
    dashboard = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
    (alerts,) = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [each["expr"] for each in targets + alerts["rules"]]


def autoscaler_metrics(folder):
    shutil.copytree(DEPLOY / "kubernetes", folder)
    with (folder / "kustomization.yaml").open("a") as kustomization:
        kustomization.write("components: [queue-scaling]\n")
    _, queue = kustomize(folder)["HorizontalPodAutoscaler/kiln"]["spec"]["metrics"]
    return [queue["pods"]["metric"]["name"]]


def test_every_metric_and_label_that_is_used_is_served(start_pod, tmp_path):
    daemon = start_pod()
    with daemon.connect() as client, pytest.raises(kiln.LaunchError):
        client.compile(LOOKUP)["lookup"](np.zeros(4, np.int32), np.array([9], np.int32))
    samples = get(daemon.url + "/metrics")

    for query in queries() + autoscaler_metrics(tmp_path / "kubernetes"):
        for name, selector in re.findall(r'(kiln_\w+)(?:\{(\w+="\w+")\})?', query):
            served = " ".join(re.findall(rf"^{name}[ {{].*", samples, re.MULTILINE))
            assert served, f"{name} is not served"
            assert selector in served, query
            for label in re.findall(r"by \((\w+)\)", query):
                assert f'{label}="' in served, query


def test_the_hosts_config_serves_a_socket(folder, tmp_path):
    socket = f"unix:{folder}/kilnd.sock"
    with (
        serving(DEPLOY / "kilnd.toml", tmp_path, "--listen", socket),
        kiln.connect(socket) as client,
    ):
        assert client.compile(LOOKUP)["lookup"].origin == "compiled"


def test_the_hosts_config_takes_its_commented_settings(secrets, valkey, tmp_path):
    config = shutil.copytree(secrets, tmp_path / "etc") / "kilnd.toml"
    config.write_text(re.sub(r"(?m)^# (?=[\w-]+ = )", "", (DEPLOY / "kilnd.toml").read_text()))
    environment = dict(line.split("=") for line in (secrets / "cluster.env").read_text().split())
    flags = ["--listen", "127.0.0.1:0", *valkey.daemon_flags]
    with serving(config, tmp_path / "cache", *flags, **environment) as (address, url):
        token = (secrets / "admin-token").read_text()
        with kiln.connect(address, token=token, server_ca=secrets / "ca.crt") as client:
            client.compile(LOOKUP)
        assert "\nkiln_cluster_up 1" in get(url + "/metrics")


def test_every_supervisor_outwaits_the_drain(compose, pod):
    unit = (DEPLOY / "kilnd.service").read_text()
    on_host = tomllib.loads((DEPLOY / "kilnd.toml").read_text())["drain-timeout"]
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > on_host
    assert pod["terminationGracePeriodSeconds"] > SETTINGS["drain-timeout"]
    grace = compose["services"]["kiln-1"]["stop_grace_period"]
    assert int(grace.removesuffix("s")) > SETTINGS["drain-timeout"]


def test_ports_agree(compose, pod):
    grpc, http = port_of(SETTINGS["listen"]), port_of(SETTINGS["http"])
    ports = {each["name"]: each["containerPort"] for each in pod["containers"][0]["ports"]}
    assert ports == {"grpc": grpc, "http": http}
    daemons = {name: each for name, each in compose["services"].items() if "build" in each}
    assert [each["ports"][0]["target"] for each in daemons.values()] == [grpc] * 3
    (job,) = yaml.safe_load((DEPLOY / "monitoring/prometheus.yaml").read_text())["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [f"{name}:{http}" for name in daemons]


def test_compose_mounts_what_exists_and_publishes_on_loopback(compose, secrets):
    for secret in compose["secrets"].values():
        assert (secrets / Path(secret["file"]).relative_to(DEPLOY / "secrets")).is_file()
    for service in compose["services"].values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        bound = [each["source"] for each in service.get("volumes", []) if each["type"] == "bind"]
        assert all(map(os.path.isfile, bound))
    mounted = {each["target"] for each in compose["services"]["kiln-1"]["secrets"]}
    assert mounted == {f"/etc/kiln/{SETTINGS[key]}" for key in ("tls-cert", "tls-key", "tokens")}


def test_secrets_are_private_and_never_replaced(secrets):
    token = (secrets / "client-token").read_text()
    assert secrets.stat().st_mode & 0o077 == 0
    assert "exists" in make_secrets(secrets).stderr
    assert (secrets / "client-token").read_text() == token


def test_the_certificate_names_each_host(secrets):
    for check in (["-verify_hostname", "kiln.kiln.svc"], ["-verify_ip", "10.0.0.1"]):
        command = ["openssl", "verify", "-CAfile", "ca.crt", *check, "tls.crt"]
        assert subprocess.run(command, cwd=secrets).returncode == 0


@pytest.mark.parametrize("host", ["a,DNS:b", "a\nbasicConstraints=CA:TRUE", "a:7433", "1.2.3", ""])
def test_a_bad_host_leaves_nothing(tmp_path, host):
    assert make_secrets(tmp_path / "secrets", host).returncode == 2
    assert list(tmp_path.iterdir()) == []
