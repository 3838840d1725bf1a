"""The examples that no page of the manual runs."""

import re
import subprocess
import sys

from checkout import ROOT


def run_with_daemon(*command):
    command = [ROOT / "tools/with_daemon", *command]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_demo_compiles_once_and_matches_numpy():
    output = run_with_daemon(sys.executable, ROOT / "examples/demo.py")
    assert re.findall("origin: (.*)", output) == ["10 compiled", "10 memory", "10 memory"]
    assert "matches NumPy" in output


def test_einsum_builds_a_kernel_that_matches_numpy():
    assert "matches NumPy" in run_with_daemon(sys.executable, ROOT / "examples/einsum.py")
