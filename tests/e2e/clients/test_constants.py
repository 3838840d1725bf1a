"""The constants and the dialect that go with a source."""

import enum
import math
import shutil
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kiln
import scripts

SIZED = scripts.function("y: T.Buffer((N,), DTYPE)", "for i in range(N):", "    y[i] = i")
# The last line reads the `x` that the branch set only where locals are mutable.
REASSIGNS = scripts.function(
    "c: T.bool", "x = T.int32(1)", "if c:", "    x = T.int32(2)", "return x", result="int32"
)


class Size(enum.IntEnum):
    SMALL = 3


class Kind(enum.StrEnum):
    HALF = "float16"


def returned(client, expression, dtype, value):
    script = scripts.function("", f"return T.{dtype}({expression})", result=dtype)
    return client.compile(script, "interpreter", constants={"V": value})["f"]()


@pytest.mark.parametrize(
    "dtype", ["float16", np.float16, np.dtype("float16"), np.str_("float16"), Kind.HALF]
)
@pytest.mark.parametrize("size", [3, np.uint8(3), Size.SMALL])
def test_constants_fill_in_what_a_closure_would(client, size, dtype):
    module = client.compile(SIZED, constants={"N": size, "DTYPE": dtype})
    assert str(module["f"].parameters[0]) == "y: float16[3]"


def test_every_call_that_takes_a_source_takes_constants(client):
    given = {"constants": {"N": 5, "DTYPE": ml_dtypes.bfloat16}}
    written = 'N = 5\nDTYPE = "bfloat16"\n' + SIZED
    assert client.digest(SIZED, **given) == client.digest(written)
    assert client.show(SIZED, **given) == client.show(written)
    assert client.format(SIZED, **given) == client.format(written)
    assert client.diff(SIZED, "N = 9\n" + SIZED, **given) is None
    assert client.passes(SIZED, **given)


@pytest.mark.parametrize(
    "value",
    [0.1, -0.0, 5e-324, 1e22, math.inf, -math.inf, math.nan, np.float32(0.1), np.float16(-2.5)],
)
def test_floats_arrive_bit_for_bit(client, value):
    assert struct.pack("d", returned(client, "V", "float64", value)) == struct.pack("d", value)


@pytest.mark.parametrize(
    ("expression", "dtype", "value", "expected"),
    [
        ("V", "int64", -(2**63), -(2**63)),
        ("V", "uint64", np.uint64(2**64 - 1), 2**64 - 1),
        ("V ** 2", "int32", -3, 9),
        ("1 if V else 2", "int32", np.False_, 2),
        ("1 if V is None else 2", "int32", None, 1),
        ("V[0]", "int32", (7,), 7),
        ("V[1][0] + len(V[0])", "int32", [(), [np.int8(-5), 1]], -5),
    ],
)
def test_other_values_arrive_as_they_are(client, expression, dtype, value, expected):
    assert returned(client, expression, dtype, value) == expected


@pytest.mark.parametrize(
    "text", ["1 + 1", "N", "'\"\\n\\", "a\nb\r\t# c", "é漢🔥\u2028\x7f\xa0", "{N}"]
)
def test_text_stays_text(client, text):
    script = scripts.function("x: T.int32", "assert x > 0, MESSAGE")
    kernel = client.compile(script, "interpreter", constants={"MESSAGE": text, "N": 1})["f"]
    with pytest.raises(kiln.LaunchError) as caught:
        kernel(0)
    assert str(caught.value).endswith("assertion failed: " + text)


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"constants": {"N": np.zeros(2)}}, "N is a ndarray"),
        ({"constants": {"N": (1, {})}}, "N holds a dict"),
        ({"constants": {"N": 1j}}, "N is a complex"),
        ({"constants": {"N": b"x"}}, "N is a bytes"),
        ({"constants": {"N": np.timedelta64(1, "ns")}}, "N is a timedelta64"),
        ({"constants": {"N": holding_itself()}}, "N is nested"),
        ({"constants": {"N = 1; M": 1}}, "identifier"),
        ({"constants": [("N", 1)]}, "mapping"),
        ({"dialect": "0.27"}, "'classic', 'current' or 'fork'"),
    ],
)
def test_anything_else_is_refused(client, options, words):
    with pytest.raises(kiln.InvalidArgumentError, match=words):
        client.compile(SIZED, **options)


def test_the_dialect_overrides_the_text(client, cli):
    assert client.compile(REASSIGNS)["f"](True) == 2
    assert client.compile(REASSIGNS, dialect="classic")["f"](True) == 1
    Path("f.py").write_text(REASSIGNS)
    assert cli("run f.py c=true --dialect fork --json")["returned"] == 1
    assert "--dialect" in cli("run f.py --dialect 0.27", 2)


def test_an_evicted_handle_is_resubmitted_with_the_constants_as_they_were(daemon):
    with daemon.connect() as client:
        constants = {"N": 3, "DTYPE": "int8"}
        kernel = client.compile(SIZED, constants=constants)["f"]
        constants["N"] = 4
        daemon.kill()
        shutil.rmtree(daemon.cache)
        daemon.start()
        y = np.zeros(3, np.int8)
        kernel(y)
        assert y.tolist() == [0, 1, 2]


def test_the_command_defines_constants(cli, client):
    Path("f.py").write_text(SIZED)
    handle = client.compile(SIZED, constants={"N": 4, "DTYPE": "int8"}).handle
    assert cli("compile -D N=4 -DDTYPE=int8 f.py").split()[0] == handle
    assert cli("""run f.py -D 'N=2 * 2' -D 'DTYPE="int8"'""").startswith(
        "y: int8[4] = [0, 1, 2, 3]"
    )
    for command in ("show f.py", "fmt f.py", "diff f.py f.py", "bench f.py --repeat 1"):
        cli(command + " -D N=4 -D DTYPE=int8")
    assert "NAME=VALUE" in cli("compile f.py -D N", 2)
    assert "identifier" in cli("compile f.py -D 'N =4'", 2)
    assert "twice" in cli("compile f.py -D N=1 -D N=2", 2)
    assert "constants" in cli(f"run {handle} -D N=5", 2)
    assert "N" in cli("compile f.py -D 'N=(1' -D DTYPE=int8", 3)
