"""Operators, differences, normal forms and passes."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kiln
import scripts
from checkout import ROOT

CALLS = """\
# A comment, which no form keeps.
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def twice(x: T.int32) -> T.int32:
        return x * 2

    @T.prim_func(private=True)
    def uncalled(x: T.int32):
        T.evaluate(x)

    @T.prim_func
    def main(y: T.Buffer((4,), "int32")):
        for i in range(4):
            y[i] = Module.twice(i)
"""


def test_operators_are_described_from_their_definitions(client):
    operators = {operator.name: operator for operator in client.operators()}
    power = operators["pow"]
    assert (power.usage, power.aliases, power.family) == ("pow(x, y)", ["power"], "Mathematics")
    assert [parameter.takes for parameter in power.parameters] == ["a float"] * 2
    assert (power.folds, power.effect, power.lowerings[-1]) == (True, "pure", "C's pow")
    assert (operators["atomic_add"].folds, operators["atomic_add"].effect) == (False, "opaque")
    assert "runtime" in operators["call_packed"].refusal
    assert "checked_index" not in operators
    types = {scalar.name: scalar for scalar in client.types()}
    assert sorted(types) == sorted(scripts.DTYPES)
    assert (types["uint64"].highest, types["float8_e4m3fn"].lowest) == (str(2**64 - 1), "-448")


def test_ops_lists_all_or_describes_one(cli, client):
    listed = cli("ops --json")
    assert [one["name"] for one in listed["operators"]] == [op.name for op in client.operators()]
    assert all(word in cli("ops") for word in ("\nMathematics\n", "  exp ", "  bfloat16 "))
    assert cli("ops T.power").startswith("T.pow(x, y)\n")
    assert cli("ops sqrt --json")["lowerings"] == ["llvm.sqrt", "C's sqrt"]
    assert cli("ops int8") == "int8: -128 to 127\n"
    assert "sqrt, rsqrt" in cli("ops SQR", 2)


def test_the_reference_page_is_current(shared_daemon):
    page = subprocess.check_output(
        [sys.executable, ROOT / "tools/operator_reference.py"],
        env=os.environ | {"KILN_ADDRESS": shared_daemon.address},
        text=True,
    )
    assert (ROOT / "docs/operators.md").read_text() == page, "run ./dev docs"


def test_diff_ignores_spelling_and_form(cli, client):
    Path("a.py").write_text(CALLS)
    renamed = CALLS.replace("twice", "double").replace("y", "z")
    Path("b.gz").write_bytes(gzip.compress(client.format(renamed, "protobuf")))
    assert cli("diff a.py b.gz") == ""
    assert cli("diff a.py b.gz --json") == {"equal": True}
    assert client.diff(CALLS, Path("b.gz")) is None


def test_diff_gives_the_path_and_both_sides(cli, client):
    Path("a.py").write_text(CALLS)
    Path("b.py").write_text("\n" + CALLS.replace("x * 2", "x * 3"))
    found = client.diff(Path("a.py"), Path("b.py"))
    assert found.path.startswith("main.")
    assert (found.a.line, found.b.line) == (6, 7)
    assert ("2" in found.a.text, "3" in found.b.text) == (True, True)
    assert cli("diff a.py b.py", 1) == f"{found}\n"
    assert cli("diff a.py b.py --json", 1) == {
        "equal": False,
        "path": found.path,
        "a": vars(found.a),
        "b": vars(found.b),
    }


def test_a_diff_names_the_mistakes_of_both_sides(cli, client):
    Path("a.py").write_text(scripts.MISTAKE)
    Path("b.py").write_text("\n" + scripts.MISTAKE)
    with pytest.raises(kiln.CompileError) as caught:
        client.diff(Path("a.py"), Path("b.py"))
    assert [(d.file, d.line) for d in caught.value.diagnostics] == [("a.py", 3), ("b.py", 4)]
    assert cli("diff a.py b.py", 3) == f"{caught.value}\n"
    assert "absent.py" in cli("diff a.py absent.py", 2)


def test_fmt_prints_the_whole_module_and_leaves_its_input(cli, client):
    Path("a.py").write_text(CALLS)
    text = cli("fmt a.py")
    assert "def uncalled" in text
    assert Path("a.py").read_text() == CALLS
    assert client.digest(text) == client.digest(CALLS)
    assert client.format(text) == client.format(CALLS) == cli("fmt a.py --json")["text"] == text

    assert cli("fmt a.py --to protobuf -o a.kiln") == ""
    assert Path("a.kiln").read_bytes() == client.format(CALLS, "protobuf")
    assert cli("fmt a.kiln") == text
    cli("fmt a.py -o a.py")
    assert Path("a.py").read_text() == text


def test_a_failed_fmt_keeps_the_old_output(cli, client):
    Path("a.py").write_text(scripts.MISTAKE)
    cli("fmt a.py -o a.py", 3)
    assert Path("a.py").read_text() == scripts.MISTAKE
    assert "-o" in cli("fmt a.py --to protobuf --json", 2)["error"]["message"]
    assert "not compressed" in cli("fmt a.py -o a.py.gz", 2)
    with pytest.raises(kiln.InvalidArgumentError, match="script or protobuf, not 'json'"):
        client.format(CALLS, "json")


def test_show_stops_after_any_pass(client):
    source = scripts.module(scripts.SCALE)
    *passes, llvm = client.passes(source)
    assert (llvm.name, llvm.kernel, llvm.seconds > 0) == ("llvm", "scale", True)
    shown = client.show(source)
    for report in passes:
        before, shown = shown, client.show(source, after=report.name)
        assert report.changed or shown == before, report.name
        assert len(client.show(source, "ir", after=report.name).splitlines()) == report.nodes
    assert shown == client.show(source, "lowered")
    changed = {report.name: report.changed for report in passes}
    assert (changed["lower-blocks"], changed["check-bounds"]) == (True, False)
    assert not {report.name: report.changed for report in client.passes(source, opt=1)}["schedule"]


def test_the_command_shows_passes(cli, client):
    Path("f.py").write_text(scripts.BASICS)
    names = [report.name for report in client.passes(scripts.BASICS, entry="take")]
    table = cli("show f.py --entry take --passes").splitlines()
    assert [row.split()[0] for row in table] == ["take", "pass", *names, "total"]
    report = cli("show f.py --entry take --after check-bounds --json")
    assert report["text"] == client.show(scripts.BASICS, entry="take", after="check-bounds")
    assert [one["name"] for one in report["passes"]] == names[: names.index("check-bounds") + 1]
    assert ", ".join(names[:-1]) in cli("show f.py --after simplfy", 2)
    assert "follows every pass" in cli("show f.py --after simplify --stage asm", 2)
    assert "no passes" in cli("show f.py --passes --target interpreter", 2)
