"""`kiln record` and `kiln warm`, and serving from what they made."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import kiln
import scripts
from processes import PATIENCE, run_kiln, until

# A launch from Python, one from a process of its own, and one by handle.
PROGRAM = """
import pathlib, subprocess, kiln, numpy as np
client = kiln.connect()
module = client.compile(pathlib.Path("fill.py"), constants={"VALUE": 1}, check="all")
y = np.zeros(4, np.int32)
client.open(module.handle)["fill"](y)
print(y, flush=True)
subprocess.run(["kiln", "run", "fill.py", "-DVALUE=2", "--opt=1", "--fast-math"], check=True)
"""


@pytest.fixture
def cli(daemon, cli_for):
    run = cli_for(daemon)
    Path("fill.py").write_text(scripts.fill("VALUE"))
    return run


@pytest.fixture
def record(daemon, cli):
    def run(*command, lockfile="kiln.lock", code=0):
        result = run_kiln("record", lockfile, "--address", daemon.address, "--", *command)
        assert result.returncode == code, result.stderr
        return result

    return run


def compiling(value):
    return ["kiln", "compile", "fill.py", f"-DVALUE={value}"]


def modules(lockfile="kiln.lock"):
    return tomllib.loads(Path(lockfile).read_text()).get("module", [])


def test_a_recorded_program_runs_where_nothing_compiles(record, start_daemon, cli_for, monkeypatch):
    first_run = record(sys.executable, "-c", PROGRAM)
    assert "recorded 2 modules, 2 new" in first_run.stderr
    settings = {(m["target"], m["opt"], m["check"], m["fast_math"]) for m in modules()}
    assert settings == {("cpu", 2, "all", False), ("cpu", 1, "data", True)}

    builder = cli_for(start_daemon())
    warmed = builder("warm kiln.lock --target interpreter --target cpu:x86-64 -o k.bundle --json")
    assert [(t["kernels"], t["compiled"]) for t in warmed["targets"]] == [(2, 2)] * 3
    assert warmed["bundle"]["kernels"] == 6
    assert "2 kernels: 0 compiled, 2 cached" in builder("warm kiln.lock")

    serving = start_daemon("--cache-only")
    cli = cli_for(serving)
    cli("cache import k.bundle")
    monkeypatch.setenv("KILN_ADDRESS", serving.address)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == first_run.stdout
    for module in modules():
        cli(f"run {module['handle']}")
    cli("run fill.py -DVALUE=1 --check all --target interpreter")
    assert "cache-only" in cli("run fill.py -DVALUE=3", code=7)
    with serving.connect() as client:
        with pytest.raises(kiln.CacheMissError, match="fill"):
            client.compile(scripts.fill(3))
        assert client.status().compiles == 0


def test_recordings_merge_into_one_file_in_any_order(record):
    for lockfile, values in [("a.lock", [1, 2, 3]), ("b.lock", [3, 1, 2, 1])]:
        for value in values:
            record(*compiling(value), lockfile=lockfile)
    assert len(modules("a.lock")) == 3
    assert Path("a.lock").read_text() == Path("b.lock").read_text()


def test_the_daemons_cache_can_stand_in_for_a_command(cli, record):
    record(*compiling(1))
    assert cli("record lately.lock --used-within 24h --json")["recorded"] == 1
    assert Path("lately.lock").read_text() == Path("kiln.lock").read_text()
    assert "either" in cli("record kiln.lock", code=2)


def test_the_command_keeps_its_words_and_its_exit_code(record):
    words = ["[a,b]", "--json", "--", "", "$HOME"]
    assert record("printf", "%s|", *words).stdout == "|".join(words) + "|"
    record("sh", "-c", " ".join(compiling(1)) + "; exit 9", code=9)
    assert len(modules()) == 1
    assert "cannot run ./absent" in record("./absent", code=2).stderr


def test_a_terminated_recording_ends_its_command_and_keeps_what_it_saw(daemon, cli):
    line = " ".join(compiling(1)) + " >/dev/null; echo; exec sleep 600"
    command = ["kiln", "record", "kiln.lock", "--address", daemon.address, "--", "sh", "-c", line]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert len(modules()) == 1


def test_a_module_that_was_evicted_meanwhile_is_reported(record):
    steps = [compiling(1), ["kiln", "cache", "evict", "--all"], compiling(2)]
    result = record("sh", "-c", ";".join(map(" ".join, steps)), code=2)
    assert "could not record 1 of 2 modules" in result.stderr
    assert len(modules()) == 1


def test_any_text_survives_the_file_however_it_is_saved(cli, record):
    text = json.dumps("''' \"\"\" \\ é\t[[module]]\n", ensure_ascii=False)
    Path("odd.py").write_text(scripts.function("x: T.int32", f"assert x > 0, {text}"))
    record("kiln", "compile", "odd.py")
    record(*compiling(1))
    lockfile = Path("kiln.lock")
    clean = lockfile.read_text()
    assert cli("fmt odd.py") in [module["script"] for module in modules()]
    lockfile.write_text(clean, encoding="utf-8-sig", newline="\r\n")
    assert "2 kernels: 0 compiled" in cli("warm kiln.lock")
    record("true")
    assert lockfile.read_bytes() == clean.encode()


def test_a_bad_lockfile_is_refused_by_line_and_left_alone(cli, record):
    record(*compiling(1234))
    lockfile = Path("kiln.lock")
    good = lockfile.read_text()
    for old, new, words in [
        ("version = 1", "version = 2", "has version 2"),
        ("version = 1", "", "is not a lockfile"),
        ("version = 1", "version = ", "kiln.lock:2: "),
        ("opt = 2", "opt = '2'", "'opt' must be 1 or 2"),
        ("opt = 2", "", "kiln.lock:4: 'opt' is missing"),
        ("opt = 2", "opt = 2\nspeed = 3", "unknown key 'speed'"),
    ]:
        lockfile.write_text(bad := good.replace(old, new))
        assert words in cli("warm kiln.lock", code=2)
        assert words in record("touch", "ran", code=2).stderr
        assert (lockfile.read_text(), Path("ran").exists()) == (bad, False)

    lockfile.write_text(good.replace("= 1234", "= 1235"))
    assert "not the recorded one" in cli("warm kiln.lock -o k.bundle", code=2)
    lockfile.write_text(good)
    assert "for cpu:nonesuch" in cli("warm kiln.lock --target cpu:nonesuch -o k.bundle", code=2)
    assert not Path("k.bundle").exists()


def test_warm_waits_out_a_full_queue(daemon, cli, start_daemon, cli_for):
    with daemon.connect() as client:
        for value in range(8):
            client.compile(scripts.fill(value))
    cli("record kiln.lock --used-within 1h")
    narrow = cli_for(start_daemon("--workers", "1", "--max-queue", "1"))
    assert narrow("warm kiln.lock --json")["targets"][0]["kernels"] == 8


def test_a_handle_survives_a_parameter_that_a_script_cannot_name(record, start_daemon, cli_for):
    Path("fill.py").write_text(scripts.function('I: T.Buffer((1,), "int32")', "I[0] = VALUE"))
    record(*compiling(1))
    fresh = start_daemon()
    cli_for(fresh)("warm kiln.lock")
    with fresh.connect() as client:
        assert client.open(modules()[0]["handle"])["f"].parameters[0].name == "I"


def test_a_module_that_is_only_launched_counts_as_used(daemon, cli):
    with daemon.connect() as client:
        fill = client.compile(scripts.fill(1))["fill"]
        fill(np.zeros(4, "int32"))
        cli("cache ls")
        for file in daemon.cache.rglob("*.*"):
            os.utime(file, (0, 1e9))
        assert cli("cache ls --used-within 1h --json")["entries"] == []

        def used():
            fill(np.zeros(4, "int32"))
            return cli("cache ls --used-within 1h --json")["entries"]

        assert {entry["kind"] for entry in until(used)} == {"module", "function", "kernel"}


def test_recent_use_is_not_taken_from_one_of_several_replicas(daemon, cli):
    both = f"{daemon.address},{daemon.address}2"
    refused = run_kiln("record", "kiln.lock", "--used-within", "1h", "--address", both)
    assert refused.returncode == 2 and "one daemon" in refused.stderr
