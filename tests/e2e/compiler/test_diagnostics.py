"""How a source's mistakes reach people and programs."""

from pathlib import Path

import pytest

import kiln
import scripts
from outcomes import mistakes

Y = 'y: T.Buffer((4,), "int32")'

THREADS = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def helper(y: T.Buffer((4,), "int32")):
        for i in T.thread_binding(4, thread="threadIdx.x"):
            y[i] = 1

    @T.prim_func
    def first(y: T.Buffer((4,), "int32")):
        Module.helper(y)

    @T.prim_func
    def second(y: T.Buffer((4,), "int32")):
        Module.helper(y)
        for i in T.thread_binding(2, thread="blockIdx.x"):
            for j in T.thread_binding(2, thread="threadIdx.x"):
                y[i * 2 + j] = 2
"""


def test_every_mistake_is_shown_alike_by_the_client_and_the_command(client, cli):
    path = Path("f.py")
    path.write_text(scripts.function(Y, "y[0] = missing", "y[0, 1] = 2"))
    error = mistakes(client.compile, path)
    first, second = error.diagnostics
    assert str(error).splitlines()[:3] == [
        f"f.py:3:12: error: {first.message} [undefined-name]",
        "    y[0] = missing",
        "           ^",
    ]
    assert (second.line, second.code) == (4, "index-count")
    for call in (client.digest, client.show, client.format, client.passes):
        assert mistakes(call, path).diagnostics == error.diagnostics
    for command in ("compile", "run", "show", "fmt"):
        assert cli(f"{command} f.py", 3) == f"{error}\n"
    assert cli("compile f.py --json", 3)["error"]["diagnostics"] == [vars(first), vars(second)]


@pytest.mark.parametrize(
    ("comment", "width"), [("é", 1), ("漢字", 4), ("🔥", 2), ("e\u0301", 1), ("\uff21", 2)]
)
def test_the_caret_follows_tabs_and_wide_characters(client, cli, monkeypatch, comment, width):
    monkeypatch.setenv("LC_ALL", "C")
    script = f'@T.prim_func\ndef f(x: T.int32):\n\tT.func_attr({{"{comment}":\tmissing}})\n'
    Path("f.py").write_text(script)
    caret = "\t" + " " * (len('T.func_attr({"":') + width) + "\t^"
    assert str(mistakes(client.compile, script)).splitlines()[-1] == caret
    assert cli("compile f.py", 3).splitlines()[-1] == caret


@pytest.mark.parametrize("terms", [300, 3000])
def test_no_caret_points_at_the_wrong_part_of_a_long_line(client, cli, terms):
    path = Path("f.py")
    path.write_text(scripts.function(Y, "y[0] = " + "1 + " * terms + "missing"))
    text = str(mistakes(client.compile, path))
    assert cli("compile f.py", 3) == text + "\n"
    _, *quoted = text.splitlines()
    if terms == 300:
        assert quoted[0].index("missing") == quoted[1].index("^") < 200
    else:
        assert quoted == []


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_what_the_target_lacks_is_a_mistake_on_its_own_line(client, target):
    saved = ("\ufeff\n" + THREADS).replace("\n", "\r\n")
    for source, shift in ((THREADS, 0), (saved, 1)):
        found = mistakes(client.compile, source, target).diagnostics
        assert [(d.line - shift, d.column, d.code) for d in found] == [
            (5, 9, "unsupported"),
            (15, 9, "unsupported"),
        ]
        assert "blockIdx.x" in found[1].message
        assert found[1].source_line == THREADS.splitlines()[14]


def test_show_refuses_what_compile_does(client, cli):
    refused = mistakes(client.compile, THREADS).diagnostics
    for options in ({"stage": "lowered"}, {"stage": "asm"}, {"after": "simplify"}):
        assert mistakes(client.show, THREADS, **options).diagnostics == refused
    assert "thread_binding" in client.show(THREADS)
    Path("f.py").write_text(THREADS)
    assert cli("show f.py --passes", 3).startswith("f.py:5:9: error: ")


def test_a_refusal_in_a_binary_form_quotes_no_text(client):
    found = mistakes(client.compile, client.format(THREADS, "protobuf")).diagnostics
    assert [(d.line, d.column, d.source_line) for d in found] == [(5, 0, ""), (15, 0, "")]


def nested_statements(depth):
    return scripts.function(
        Y, *(" " * i + "if y[0] > 0:" for i in range(depth)), " " * depth + "y[0] = 1"
    )


def doubling_macros(count):
    macros = ["@T.macro\ndef m0(y):\n    y[0] = y[0] + 1\n"]
    macros += [f"@T.macro\ndef m{i + 1}(y):\n    m{i}(y)\n    m{i}(y)\n" for i in range(count)]
    return "".join(macros) + scripts.function(Y, f"m{count}(y)")


def doubling_calls(count):
    head = "@T.prim_func(private=True)\ndef g{}(" + Y + "):\n"
    functions = [head.format(0) + "    y[0] = y[0] + 1\n"]
    functions += [head.format(i + 1) + f"    Module.g{i}(y)\n" * 2 for i in range(count)]
    return scripts.module(*functions, scripts.function(Y, f"Module.g{count}(y)"))


PAST_A_LIMIT = {
    "statements": (nested_statements(300), "256"),
    "brackets": (scripts.function(Y, "y[0] = " + "(" * 100_000 + "1" + ")" * 100_000), "1,?000"),
    "macros": (doubling_macros(60), "nodes"),
    "calls": (doubling_calls(60), "nodes"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_before_the_worker_is_killed(start_daemon, name):
    source, limit = PAST_A_LIMIT[name]
    daemon = start_daemon("--compile-memory", "2G")
    with daemon.connect() as client, pytest.raises(kiln.CompileError, match=limit) as caught:
        client.compile(source)
    assert caught.value.diagnostics[0].code == "limit"
