"""The closing line of `./dev test` counts cases, and hides no failure."""

import json
import subprocess
import sys

import pytest

from checkout import ROOT

SCRIPT = ROOT / "tools/count_tests.py"
PASS = "<testcase/>"
FAIL = "<testcase><failure/></testcase>"
SKIP = "<testcase><skipped/></testcase>"


def count(folder, cases, status, bazel_status, pytest_statuses=(0,)):
    """Counts one Bazel test, which did not run if `status` is None, and pytest runs of one case."""
    report, events, pytest_report = folder / "a b.xml", folder / "events", folder / "pytest.xml"
    report.write_text(f"<testsuite>{cases}</testsuite>")
    pytest_report.write_text(f"<testsuite>{PASS}</testsuite>")
    label = {"label": "//tests:a"}
    log = [{"id": {"targetConfigured": label}, "configured": {"testSize": "SMALL"}}]
    if status:
        outputs = [{"name": "test.xml", "uri": report.as_uri()}]
        result = {"status": status, "testActionOutput": outputs}
        log.append({"id": {"testResult": label}, "testResult": result})
    events.write_text("\n".join(map(json.dumps, log)))
    runs = ["--bazel", events, bazel_status]
    for each in pytest_statuses:
        runs += ["--pytest", pytest_report, each]
    arguments = map(str, [SCRIPT, *runs])
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    return run.stdout.strip(), run.returncode


@pytest.mark.parametrize(
    ("cases", "status", "bazel_status", "expected"),
    [
        (PASS * 2 + SKIP, "PASSED", 0, ("3 passed, 0 failed, 1 skipped", 0)),
        (PASS + FAIL * 2, "FAILED", 3, ("2 passed, 2 failed", 1)),
        pytest.param(PASS, "FAILED", 3, ("2 passed, 1 failed", 1), id="crashed at exit"),
        pytest.param("<cut", "TIMEOUT", 3, ("1 passed, 1 failed", 1), id="report cut short"),
        pytest.param(PASS, None, 1, ("1 passed, 1 failed", 1), id="did not build"),
        pytest.param(PASS, "PASSED", 1, ("2 passed, 1 failed", 1), id="a product did not build"),
    ],
)
def test_counts_bazel_results(tmp_path, cases, status, bazel_status, expected):
    assert count(tmp_path, cases, status, bazel_status) == expected


def test_each_pytest_run_counts_and_an_interrupted_one_fails(tmp_path):
    assert count(tmp_path, PASS, "PASSED", 0, pytest_statuses=(2, 0)) == ("3 passed, 1 failed", 1)
