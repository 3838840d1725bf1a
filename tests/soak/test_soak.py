"""Each of `./dev soak` and `./dev bench service`, at a size of seconds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def run(program, *arguments):
    """Returns the output of a program that must succeed."""
    done = subprocess.run(
        [sys.executable, TESTS / program, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS / "e2e"), *sys.path])},
        stdout=subprocess.PIPE,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_cluster_survives_every_fault():
    if subprocess.call(["unshare", "--map-root-user", "--net", "-pf", "--mount-proc", "true"]):
        pytest.skip("this host forbids user namespaces")
    assert "no wrong result" in run("soak/faults.py", 6, "--seed", 1)


def test_nothing_grows_with_kernels_and_sessions():
    assert "compiled 200 kernels" in run("soak/growth.py", 40)


def test_a_tensor_of_many_chunks_makes_the_round_trip_over_tcp():
    assert run("soak/transfer.py", 33).count("the right SHA-256") == 2


def test_the_service_benchmark_runs():
    output = run("bench/service.py", "--clients=8", "--sources=4", "--seconds=0.2", "--rounds=1")
    assert "of the best empty rate" in output and "times the idle one" in output
