"""The `kiln` command."""

import gzip
import json
import os
import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import scripts
from processes import alive, run_kiln, until

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def sample_files(cli):
    Path("basics.py").write_text(scripts.BASICS)
    Path("scale.py").write_text(scripts.module(scripts.SCALE))
    Path("wrong.py").write_text(scripts.MISTAKE)
    Path("cut.py.gz").write_bytes(gzip.compress(scripts.BASICS.encode())[:-4])
    np.save("x.npy", X)


def test_compile_prints_the_handle_and_origins(cli, client):
    Path("new.py.gz").write_bytes(gzip.compress(scripts.fill(4242).encode()))
    handle, *kernel = cli("compile new.py.gz").split()
    assert kernel == ["compiled", "fill"]
    report = cli("compile new.py.gz --json")
    assert (report["handle"], report["kernels"][0]["origin"]) == (handle, "memory")
    options = cli("compile new.py.gz --target interpreter --opt 1 --check all --fast-math --json")
    same = client.compile(Path("new.py.gz"), "interpreter", opt=1, check="all", fast_math=True)
    assert options["handle"] == same.handle


def test_a_dash_is_standard_input(cli, shared_daemon):
    piped = run_kiln("fmt", "-", "--address", shared_daemon.address, input=scripts.BASICS)
    assert piped.stdout == cli("fmt basics.py")


def test_the_standard_input_may_be_a_socket(client):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(scripts.BASICS.encode())
        ours.shutdown(socket.SHUT_WR)
        result = run_kiln("fmt", "-", "--address", client.address, stdin=theirs)
    assert result.stdout == client.format(scripts.BASICS)


def test_run_allocates_outputs_and_summarises_them(cli):
    assert cli("run scale.py x=x.npy by=2") == (
        "y: float32[2, 3] = [0, 2, 4, 6, 8, 10]  min 0, max 10, mean 5\n"
    )
    assert cli("run basics.py --entry ramp n=4 --json")["outputs"]["y"]["mean"] == 1.5


def test_run_takes_a_handle_and_other_layouts(cli):
    np.save("x.npy", np.asfortranarray(X).astype(">f4"))
    cli(f"run {cli('compile scale.py').split()[0]} x=x.npy by=-0.5 -o y.npy")
    assert_array_equal(np.load("y.npy"), X * -0.5)


def test_run_reads_and_writes_safetensors(cli):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
    Path("in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + X.tobytes())
    cli("run scale.py --inputs in.safetensors by=3 -o out.safetensors")
    data = Path("out.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    assert json.loads(data[8:start]) == {"y": json.loads(header)["x"]}
    assert data[start:] == (X * 3).tobytes()


def test_run_takes_every_dtype_as_numpy_saves_it(cli):
    Path("copies.py").write_text(scripts.COPIES)
    for dtype in scripts.DTYPES:
        x = np.array([0, 1, 96]).astype(dtype)
        np.save("x.npy", x)
        cli(f"run copies.py --entry copy_{dtype} x=x.npy -o y.npy")
        assert np.load("y.npy").tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("compile absent.py", 2, ["absent.py"]),
        ("compile cut.py.gz", 2, ["cut.py.gz", "end of file"]),
        ("compile scale.py --opt 3", 2, ["--opt"]),
        ("compile scale.py --target abacus", 2, ["abacus"]),
        ("compile wrong.py", 3, ["wrong.py:3:12: error: ", "\n    y[0] = missing\n           ^"]),
        ("run basics.py", 2, ["--entry", "ramp, scale"]),
        ("run scale.py by=1", 2, ["'x'", "float32[n, m]"]),
        ("run scale.py x=x.npy", 2, ["'by'"]),
        ("run scale.py x=3 by=1", 2, ["'x'", "got 3"]),
        ("run scale.py x=x.npy by=x.npy", 2, ["'by'", "x.npy"]),
        ("run scale.py x=x.npy by=1 z=x.npy", 2, ["'z'", "x, by, y"]),
        ("run scale.py x=scale.py by=1", 2, ["scale.py", "not a .npy"]),
        ("run scale.py x=x.npy by=1 -o absent/y.npy", 2, ["absent/y.npy"]),
        ("run scale.py x=x.npy by=1 -o y.npz", 2, ["y.npz", ".safetensors"]),
        ("bench basics.py step=1 nn=8", 2, ["'nn'"]),
        ("run scale.py x=x.npy by=1 bye=1", 4, ["bye"]),
        ("run basics.py --entry count total=x.npy step=1", 4, ["total", "int64", "float32"]),
        ("run basics.py --entry ramp", 4, ["'n'"]),
        ("run basics.py --entry spin --timeout 0.1", 4, ["spin"]),
        ("show scale.py --stage soup", 2, ["soup"]),
    ],
)
def test_failures_have_their_own_exit_codes(cli, line, code, words):
    message = cli(line, code)
    assert all(word in message for word in words), message


def test_json_errors_are_structured(cli):
    (diagnostic,) = cli("compile wrong.py --json", 3)["error"]["diagnostics"]
    assert (diagnostic["line"], diagnostic["column"]) == (3, 12)
    assert cli("run basics.py --entry ramp --json", 4)["error"]["kind"] == "bad_argument"


def test_json_is_utf8_whatever_a_path_holds(tmp_path):
    result = run_kiln("fmt", tmp_path / os.fsdecode(b"\xe9.py"), "--json", errors="replace")
    assert json.loads(result.stdout)["error"]["message"].endswith(
        "\\xe9.py: No such file or directory"
    )


def test_a_timeout_takes_the_units_of_a_budget(cli):
    assert cli("run basics.py --entry spin --timeout 50ms --json", 4)["error"]["kind"] == "deadline"


def test_a_failed_run_keeps_the_old_output(cli):
    np.save("at.npy", [9])
    np.save("table.npy", np.ones(4, np.float32))
    cli("run basics.py --entry take table=table.npy at=at.npy -o x.npy", 4)
    assert_array_equal(np.load("x.npy"), X)


@pytest.mark.parametrize(
    ("stage", "word"),
    [("script", "def scale"), ("lowered", "for "), ("llvm", "define "), ("asm", "ret")],
)
def test_show_prints_each_stage(cli, stage, word):
    assert word in cli(f"show basics.py --entry scale --stage {stage}")


def test_bench_makes_up_inputs_for_every_kernel(cli):
    Path("two.py").write_text(scripts.module(scripts.SCALE, scripts.TAKE))
    rows = cli("bench two.py n=8 m=16 --repeat 5 --json")["kernels"]
    assert [(row["name"], row["runs"]) for row in rows] == [("scale", 5), ("take", 5)]
    assert all(0 < row["min_seconds"] <= row["median_seconds"] for row in rows)


def test_bench_makes_up_the_sizes_that_nothing_settles(cli):
    def sizes(line):
        return cli(f"bench {line} --repeat 1 --json")["kernels"][0]["sizes"]

    assert sizes("scale.py") == {"m": 128, "n": 128}
    assert sizes("scale.py n=8") == {"m": 128, "n": 8}
    assert sizes("scale.py x=x.npy") == {}
    padded = scripts.RAMP.replace("(n,)", "(n, T.max((n + 1) * 2, 4))").replace("y[i]", "y[i, 0]")
    Path("padded.py").write_text(scripts.module(padded))
    assert "ramp n=128" in cli("bench padded.py --repeat 1")


def test_status_and_stop_start_no_daemon(home):
    assert run_kiln("status").returncode == 5
    assert run_kiln("stop").stdout == "no daemon is running\n"
    assert run_kiln("stop", "--address", f"unix:{home}/none").returncode == 5

    (home / "fill.py").write_text(scripts.fill(1))
    assert run_kiln("compile", home / "fill.py").returncode == 0
    status = json.loads(run_kiln("status", "--json").stdout)
    assert (status["compiles"], status["disk"]["entries"] > 0) == (1, True)
    assert str(status["pid"]) in run_kiln("stop").stdout
    until(lambda: not alive(status["pid"]))
    assert run_kiln("status").returncode == 5
