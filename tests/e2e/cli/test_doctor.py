"""`kiln doctor` and `kiln --version`."""

import json
import subprocess
import tomllib

from checkout import ROOT
from processes import install, run_kiln


def examine(*flags, code=0):
    result = run_kiln("doctor", "--json", *flags)
    assert result.returncode == code, result.stdout
    return json.loads(result.stdout)["findings"]


def verdicts(findings):
    return {finding["part"]: finding["verdict"] for finding in findings}


def test_a_sound_installation_passes(home):
    findings = examine()
    found = verdicts(findings)
    assert {found[part] for part in ("daemon", "compile", "launch", "compiler", "disk")} == {"ok"}
    assert "kilnd" in findings[0]["detail"]
    assert len(run_kiln("doctor").stdout.splitlines()) == len(findings)


def test_a_missing_kilnd_is_a_failure_with_advice(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("KILN_DAEMON", f"{home}/absent")
        failure = examine(code=1)[-1]
    assert (failure["verdict"], "KILN_DAEMON" in failure["detail"]) == ("failure", True)


def test_each_address_is_examined(shared_daemon, tmp_path):
    dead = f"unix:{tmp_path}/none"
    findings = examine("--address", f"{dead},{shared_daemon.address}", code=1)
    assert [f["address"] for f in findings if f["verdict"] == "failure"] == [dead]
    assert verdicts(findings)["launch"] == "ok"


def test_a_cache_only_daemon_is_not_blamed_for_a_miss(start_daemon):
    found = verdicts(examine("--address", start_daemon("--cache-only").address))
    assert (found["compile"], found["launch"]) == ("skipped", "skipped")


def test_the_daemons_own_findings_are_shown(start_daemon, valkey):
    daemon = start_daemon(*valkey.daemon_flags, "--cluster-secret", "s" * 32)
    assert verdicts(examine("--address", daemon.address))["cluster"] == "ok"
    valkey.kill()
    assert verdicts(examine("--address", daemon.address))["cluster"] == "warning"


def test_a_daemon_surveys_meshes_only_once(start_daemon, tmp_path):
    kilnd = install(tmp_path / "bin")
    surveyed, fresh = (start_daemon("--cache-only", program=kilnd) for _ in range(2))

    def meshes(daemon):
        return verdicts(examine("--address", daemon.address))["mesh"]

    assert meshes(surveyed) == "ok"
    kilnd.with_name("kiln-executor").chmod(0o644)
    assert (meshes(surveyed), meshes(fresh)) == ("ok", "warning")


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run_kiln("--version").stdout == f"kiln {project['version']}\n"
    assert (
        subprocess.check_output(["kilnd", "--version"], text=True)
        == f"kilnd {project['version']}\n"
    )
