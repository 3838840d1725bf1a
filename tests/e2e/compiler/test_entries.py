"""Kernels that return a scalar, take pointers or vectors, or index out of bounds."""

import math
from pathlib import Path

import numpy as np
import pytest

import kiln
import scripts

on_each_target = pytest.mark.parametrize("target", ["cpu", "interpreter"])

POINTER = scripts.function(
    'p: T.handle("int32"), n: T.int32',
    'A = T.decl_buffer((n,), "int32", data=p)',
    "A[n - 1] = 7",
)


@on_each_target
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", True),
        ("int8", -128),
        ("int64", 0),
        ("uint16", 65535),
        ("uint64", 2**64 - 1),
        ("bfloat16", -1.5),
        ("float32", math.inf),
        ("float64", 0.1),
    ],
)
def test_a_call_gives_what_the_kernel_returns(client, target, dtype, value):
    kernel = client.compile(scripts.function(f"x: T.{dtype}", "return x", result=dtype), target)[
        "f"
    ]
    assert kernel.result == dtype
    assert repr(kernel(value)) == repr(value)


def test_a_result_goes_only_to_the_call_that_made_it(client, basics):
    script = scripts.function("x: T.int32", "assert x > 0", "return x", result="int32")
    kernel = client.compile(script)["f"]
    kernel.enqueue(1)
    assert basics["count"](np.array(1), 2) is None
    assert len(kernel.time(2, repeat=2)) == 2
    with pytest.raises(kiln.LaunchError):
        kernel(0)
    assert kernel(3) == 3


def test_run_prints_the_result(cli):
    Path("f.py").write_text(scripts.function("x: T.float32", "return x / 10.0", result="float32"))
    assert cli("run f.py x=1") == "returned float32 = 0.1\n"
    assert cli("run f.py x=5 --json")["returned"] == 0.5
    assert cli("compile f.py --json")["kernels"][0]["result"] == "float32"


@on_each_target
def test_a_pointer_takes_a_flat_tensor(client, target):
    kernel = client.compile(POINTER, target)["f"]
    assert str(kernel.parameters[0]) == "p: int32[p.shape[0]]"
    p = np.zeros(3, np.int32)
    kernel(p, 2)
    assert p.tolist() == [0, 7, 0]
    with pytest.raises(
        kiln.LaunchError, match=r"'p' expects .* \(p.shape\[0\],\), got .* \(1, 3\)"
    ):
        kernel(p.reshape(1, 3), 2)


def test_run_takes_a_pointers_length(cli):
    Path("f.py").write_text(POINTER)
    assert "'p.shape[0]'" in cli("run f.py n=2", 4)
    assert cli("run f.py n=2 p.shape[0]=3").startswith("p: int32[3] = [0, 7, 0]")


# Each reads `AT` of a buffer of four elements, on the line marked with the buffer's name.
ACCESSES = {
    "direct": ["y[0] = A[AT]  # A"],
    "view": ['V = T.decl_buffer((4,), "int32", data=A.data)', "y[0] = V[AT]  # V"],
    "match": [
        'with T.sblock("b"):',
        '    M = T.match_buffer(big[2:6], (4,), "int32")',
        "    y[0] = M[AT]  # M",
    ],
    "callee": ["y[0] = Module.pick(A, AT)"],
}
PICK = """\
@T.prim_func(private=True)
def pick(P: T.Buffer((4,), "int32"), k: T.int32) -> T.int32:
    return P[k]  # P
"""


@on_each_target
@pytest.mark.parametrize("access", ACCESSES)
@pytest.mark.parametrize(("index", "check"), [("y[0]", "data"), ("i", "all")])
def test_a_bad_index_names_its_line_and_buffer(client, target, access, index, check):
    parameters = 'A: T.Buffer((4,), "int32"), big: T.Buffer((8,), "int32"), i: T.int32'
    body = scripts.function(parameters + ', y: T.Buffer((1,), "int32")', *ACCESSES[access])
    source = scripts.module(body.replace("AT", index), PICK)
    line, name = next((n, t[-1]) for n, t in enumerate(source.splitlines(), 1) if "#" in t)
    kernel = client.compile(source, target, check=check)["f"]

    def read(at):
        y = np.int32([at])
        kernel(np.arange(12, 16, dtype=np.int32), np.arange(10, 18, dtype=np.int32), at, y)
        return y[0]

    assert read(3) == 15
    for at in (4, -1):
        with pytest.raises(kiln.LaunchError) as caught:
            read(at)
        assert (caught.value.kind, str(caught.value)) == (
            "fault",
            f"f, line {line}: index {at} is out of bounds for dimension 0 of '{name}', "
            "whose extent is 4",
        )
