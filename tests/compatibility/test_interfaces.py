"""Interfaces may gain things, and lose none."""

import shutil
import subprocess
from pathlib import Path

import pytest

import interfaces
from stored import PROMISED

ROOT = Path(__file__).parents[2]


def test_all_that_was_promised_is_still_offered(daemon):
    for file, offered in interfaces.current(daemon).items():
        promised = (PROMISED / file).read_text().splitlines()
        assert promised
        assert interfaces.broken(promised, offered) == [], file


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        ("f(a, b=1, *, c=None)", True),
        ("f(a=0, b=1, more=2, *rest, c=None, d=3, **others)", True),
        ("f(a, b=1, c=None)", True),
        ("g(a, b=1, *, c=None)", False),
        ("f", False),
        ("f(a, b=1)", False),
        ("f(renamed, b=1, *, c=None)", False),
        ("f(a, b=2, *, c=None)", False),
        ("f(a, b, *, c=None)", False),
        ("f(a, first=0, b=1, *, c=None)", False),
        ("f(a, *, b=1, c=None)", False),
        ("f(a, /, b=1, *, c=None)", False),
        ("f(a, b=1, *, c=None, required)", False),
    ],
)
def test_a_signature_may_only_widen(line, is_kept):
    promised = ["f(a, b=1, *, c=None)"]
    assert interfaces.broken(promised, [line, "new"]) == ([] if is_kept else promised)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("message StopRequest {", "message StopRequest { bool added = 99;", None),
        ("  rpc Digest(", "  // rpc Digest(", 'RPC "Digest" on service "KilnService" was deleted'),
        ("string toolchain = 3;", "string toolchain = 99;", 'field "3" with name "toolchain"'),
        ("string cpu_target = 4;", "string cpu = 4;", 'changed name from "cpu_target" to "cpu"'),
    ],
)
def test_lint_refuses_a_break_of_the_protocol_and_allows_an_addition(tmp_path, old, new, complaint):
    service = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "kiln/v1/service.proto"
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    text = service.read_text()
    assert old in text
    service.write_text(text.replace(old, new))
    command = ["bash", "-c", 'source "$0" && check_protocol', ROOT / "tools/lint.sh"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode != 0) == bool(complaint), result.stdout + result.stderr
    assert (complaint or "") in result.stdout
