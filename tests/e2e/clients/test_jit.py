"""`@kiln.jit`, on this file's own functions and on files that the tests write."""

import enum
import importlib.util
import inspect
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pytest

import kiln
from kiln.script import Axis, S, T, TileLayout, Tx
from outcomes import mistakes
from processes import output_of, python
from stand_in_host import StandIn

n = TypeVar("n")
OFFSET = 100


@pytest.fixture(autouse=True)
def default_daemon(shared_daemon, monkeypatch):
    monkeypatch.setenv("KILN_ADDRESS", shared_daemon.address)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports text from a file. Its first line is line 3."""

    def load(text, name="kernels", future=False):
        path = tmp_path / f"{name}.py"
        first = "from __future__ import annotations" if future else ""
        path.write_text(f"{first}\nimport kiln; from kiln.script import T" + dedent(text))
        spec = importlib.util.spec_from_file_location(name, path)
        monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def filled(kernel, size=4, dtype=np.int32):
    kernel(y := np.zeros(size, dtype))
    return y.tolist()


@kiln.jit
def shift(x: T.Buffer((n,), "int32"), by: T.int32, y: T.Buffer((n,), "int32")):
    """Adds a number, and OFFSET."""
    for i in range(n):
        y[i] = x[i] + by + OFFSET


def test_it_compiles_once_and_runs_here(daemon, monkeypatch):
    monkeypatch.setenv("KILN_ADDRESS", daemon.address)

    @kiln.jit(opt=1)
    @T.prim_func(s_tir=True)
    def ramp(y: T.Buffer((n,), "int32")):
        for i in range(n):
            y[i] = i

    assert daemon.status().digests == 0
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda size: filled(ramp, size), range(8)))
    assert results == [list(range(size)) for size in range(8)]
    status = daemon.status()
    assert (status.compiles, status.launches) == (1, 0)
    daemon.kill()
    assert filled(ramp) == [0, 1, 2, 3]


def test_it_is_called_like_a_function():
    x, y = np.arange(2, dtype=np.int32), np.zeros(2, np.int32)
    shift(x, y=y, by=10)
    assert y.tolist() == [110, 111]
    assert (shift.__name__, shift.__doc__) == ("shift", "Adds a number, and OFFSET.")
    with pytest.raises(kiln.LaunchError, match=r"expected the arguments \(x, by, y\)"):
        shift(x, y, step=1)
    with pytest.raises(kiln.LaunchError, match="in this process, where it takes no `timeout`"):
        shift(x, 1, y, timeout=1)


def test_tensors_and_simulated_targets_launch_on_the_daemon(client):
    x, y = client.tensor(np.arange(2, dtype=np.int32)), client.zeros(2, "int32")
    shift(x, 1, y, timeout=60)
    assert y.numpy().tolist() == [101, 102]
    assert "def shift" in client.show(shift)

    @kiln.jit(target="interpreter")
    def total(x: T.Buffer((2,), "int32")) -> T.int32:
        return x[0] + x[1]

    launches = client.status().launches
    assert total(y.numpy()) == 203
    assert client.status().launches == launches + 1


def test_tensors_on_a_gpu_choose_cuda(shared_daemon, start_daemon, tmp_path, monkeypatch, load):
    kernels = load(
        """
        @kiln.jit
        def bump(y: T.Buffer((2,), "int32")):
            for i in range(2):
                y[i] += 1
        """
    )
    host = StandIn(tmp_path)
    host.teach(shared_daemon, kernels.bump, "cuda:sm_90a")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    code = f"""
        sys.path.append("{tmp_path}")
        from gpu_arrays import OnGpu, fetch
        from kernels import bump
        bump(x := np.arange(2, dtype="int32"))
        bump(y := OnGpu(x), stream=55)
        print(x, fetch(y))
    """
    with python(code, KILN_ADDRESS=start_daemon().address) as process:
        assert output_of(process) == "[1 2] [2 3]\n"
    assert host.calls()["on stream 55"] > 0


@pytest.mark.parametrize("future", [False, True])
def test_a_factory_gives_constants_to_annotations_and_bodies(load, future):
    made = load(
        """
        size = dtype = "a global of the same name"
        def make(size, dtype, values):
            Row = T.Buffer((size,), dtype)
            @kiln.jit
            def fill(y: Row):
                for i in T.serial(y.shape[0]):
                    y[i] = values[0] + values[1][0]
            return fill

        def make_all():
            kernels = []
            for size in (1, 2):
                @kiln.jit
                def fill(y: T.Buffer((size,), "int32")):
                    y[0] = size
                kernels.append(fill)
            return kernels
        """,
        future=future,
    )
    assert filled(made.make(2, np.int8, (np.int8(1), [2])), 2, np.int8) == [3, 3]
    assert filled(made.make(3, T.float64, (0.5, (2,))), 3, np.float64) == [2.5] * 3
    one, two = made.make_all()
    assert (filled(one, 1), filled(two, 2)) == ([1], [2, 0])


def test_attributes_of_modules_and_objects_are_constants():
    config = SimpleNamespace(tile=SimpleNamespace(rows=2), mode=enum.IntEnum("Mode", "A B").B)
    like, table, T_ = np.zeros(4), {"it's": -1.5}, T

    @kiln.jit
    def f(y: T_.Buffer(like.shape, np.float64)):
        y[0] = config.tile.rows * config.mode
        y[1] = T_.float64(math.pi)
        y[2] = table["it's"]
        y[3] = later

    later = 7
    assert filled(f, dtype=np.float64) == [4, math.pi, -1.5, 7]


def test_python_makes_the_calls_that_take_only_constants():
    depth, tickets, pick, sizes = 16, iter([7, 8]), max, {"rows": 9}

    def halved(size):
        return -(-size // 2)

    @kiln.jit
    def f(y: T.Buffer((halved(sizes.get("rows")),), "float32")):
        y[0] = 1 / math.sqrt(depth)
        y[1] = T.float32(np.finfo("float16").max)
        y[2] = tickets.__next__()
        y[3] = pick(y[0], 3)
        y[4] = math.prod(
            [depth, 2],  # A call may span lines.
        )

    assert filled(f, 5, np.float32) == [0.25, 65504, 7, 3, 32]


def test_a_call_that_python_cannot_make_is_a_mistake():
    def nothing():
        pass

    @kiln.jit
    def f(y: T.Buffer((4,), "float32")):
        y[0] = math.sqrt(-OFFSET)
        nothing()

    raised, silent = (found.message for found in mistakes(f).diagnostics)
    assert raised.startswith("'math.sqrt(-OFFSET)' raised ValueError")
    assert silent.startswith("'nothing()' gives no value")


def test_symbols_are_not_taken_for_constants(load):
    kernels = load(
        """
        n, i, WIDTH = 1000, object(), 2
        m = T.int64()
        @kiln.jit
        def quoted(x: T.Buffer(("n",), "int32"), y: T.Buffer(("n * WIDTH",), "int32")):
            for i in range(n):
                y[i * WIDTH] = n
        @kiln.jit
        def declared(y: T.Buffer((n,), "int32")):
            n = T.int32()
            y[0] = n
        Twice = T.Buffer((2 * m,), "int32")
        @kiln.jit
        def shared(x: T.Buffer((m,), "int32"), y: Twice):
            y[0] = m
        """,
        future=True,
    )
    x = np.zeros(2, np.int32)
    assert filled(lambda y: kernels.quoted(x, y)) == [2, 0, 2, 0]
    assert filled(kernels.declared) == [4, 0, 0, 0]
    assert filled(lambda y: kernels.shared(x, y)) == [2, 0, 0, 0]


def test_a_callees_symbol_is_not_its_callers_constant(load):
    kernels = load(
        """
        T = None
        @kiln.jit
        def measure(y: T.Buffer(("n",), "int32")):
            y[0] = n
        def make(n):
            @kiln.jit
            def f(y: T.Buffer((n,), "int32")):
                measure(y[1:n])
            return f
        """,
        future=True,
    )
    assert filled(kernels.make(4)) == [0, 3, 0, 0]


def test_helpers_keep_their_own_constants(load):
    def adder(amount):
        @T.inline
        def add(x):
            return x + amount

        return add

    @T.prim_func(private=True)
    def store(y: T.Buffer((4,), "int32"), at: T.int32, value: T.int32):
        y[at] = value

    other = load(
        """
        amount = 1000
        @T.macro
        def add(x):
            return x + amount
        """
    )
    add_one, add_ten, amount = adder(1), adder(10), 5

    @kiln.jit
    def f(y: T.Buffer((4,), "int32")):
        store(y, 0, add_one(amount))
        store(y, 1, add_ten(add_one(0)))
        store(y, 2, other.add(amount))
        shift(y[0:1], 0, y[3:4])

    assert filled(f) == [6, 11, 1005, 106]


def test_methods_see_their_class_and_their_instance(load):
    kernels = load(
        """
        class Filler:
            SIZE = 2
            def __init__(self, size, value):
                self.size, self.value = size, value
            @kiln.jit
            def fill(self, y: T.Buffer((self.size,), "int32")):
                for i in range(self.size):
                    y[i] = self.value
            @staticmethod
            @kiln.jit
            def mark(y: T.Buffer((SIZE,), "int32")):
                y[1] = Filler.SIZE
        """,
        future=True,
    )
    one, other = kernels.Filler(1, 7), kernels.Filler(2, 8)
    assert (filled(one.fill, 1), filled(other.fill, 2)) == ([7], [8, 8])
    assert one.fill is one.fill
    assert filled(one.mark, 2) == filled(kernels.Filler.mark, 2) == [0, 2]


def test_layouts_and_tile_calls_run_on_the_simulator():
    spread = TileLayout(S[(32, 2) : (1 @ Axis.laneid, 1)])

    @kiln.jit(target="sim")
    def double(y: T.Buffer((32, 2), "float32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([32])
        held = T.alloc_buffer((32, 2), "float32", scope="local", layout=spread)
        Tx.warp.copy(held, y)
        Tx.warp.add(held, held, held)
        Tx.warp.copy(y, held)

    double(y := np.arange(64, dtype=np.float32).reshape(32, 2))
    assert y.ravel().tolist() == list(range(0, 128, 2))


def test_a_mistake_is_at_the_files_own_place(load):
    other = load("\n@T.inline\ndef broken():\n    return  absent\n", "other")
    settings = SimpleNamespace(é=1)
    here = inspect.currentframe().f_lineno

    @kiln.jit
    def f(y: T.Buffer((4,), "int33")):
        y[0] = other.broken()
        y[1] = settings.é + missing  # noqa: F821

    found = mistakes(f).diagnostics
    assert [(d.file, d.line, d.source_line[d.column - 1 :][:7]) for d in found] == [
        (__file__, here + 3, '"int33"'),
        (__file__, here + 5, "missing"),
        (other.__file__, 5, "absent"),
    ]
    assert f"used on line {here + 4}" in found[2].message


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_a_fault_is_at_the_files_own_place(load, target):
    other = load("\n@T.inline\ndef poke(y):\n  y[y[1]] = 1\n", "other")
    here = inspect.currentframe().f_lineno

    @kiln.jit(target=target)
    def f(y: T.Buffer((2,), "int32")):
        y[y[0]] = 0
        other.poke(y)

    with pytest.raises(kiln.LaunchError, match="index 9") as raised:
        f(np.array([9, 0], np.int32))
    assert str(raised.value).startswith(f"{__file__}:{here + 4}:9: f, line {here + 4}:")
    with pytest.raises(kiln.LaunchError, match="index 8") as raised:
        f(np.array([0, 8], np.int32))
    assert str(raised.value).startswith(f"{other.__file__}:5:3: f, line 5:")


def test_what_cannot_be_a_constant_is_refused_by_name():
    table, nested = np.zeros(4), (1, {2})

    @kiln.jit
    def f(y: T.Buffer((4,), "float32")):
        y[0] = table[0] + nested[0] + math.sqrt(y[1]) + np.exp(y[2]) + table[1]

    found = mistakes(f).diagnostics
    assert [d.message.split(",")[0] for d in found] == [
        "'table' is a ndarray",
        "'nested' holds a set",
        "'math.sqrt' is a Python function",
        "'np.exp' is NumPy's",
    ]
    assert (found[0].file, found[0].column) == (__file__, 16)


def test_what_python_has_not_kept_is_refused(load):
    kernels = load(
        """
        size = 1
        def outer(size):
            def make():
                @kiln.jit
                def f(y: T.Buffer((size,), "int32")):
                    y[0] = 1
                return f
            return make
        """,
        future=True,
    )
    assert "'size' has no value here" in mistakes(kernels.outer(4)()).diagnostics[0].message
    with pytest.raises(kiln.InvalidArgumentError, match="cannot read the source of f"):
        exec("@kiln.jit\ndef f(): pass")
    with pytest.raises(TypeError, match="'optimize'"):
        kiln.jit(optimize=1)
