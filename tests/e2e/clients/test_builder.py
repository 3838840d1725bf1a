"""The Python builder, against a real daemon."""

import ast
import contextlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import kiln
import twins
from checkout import ROOT
from kiln import builder as kb

TWINS = ROOT / "tests/client/twins.txt"


def test_a_built_module_is_the_same_as_its_script(client):
    built = twins.module()
    assert client.diff(built, TWINS) is None
    assert client.digest(built) == client.digest(bytes(built)) == client.digest(TWINS)
    assert client.digest(client.format(built)) == client.digest(TWINS)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_built_kernels_match_numpy(client, target):
    built = kb.Module(twins.matmul(), twins.control(), twins.vectors(), *twins.fill_and_calls())
    module = client.compile(built, target)
    random = np.random.default_rng(0)

    a, b = random.random((5, 7), np.float32), random.random((7, 3), np.float32)
    c = np.empty((5, 3), np.float32)
    module["matmul"](a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)

    assert module["control"](np.array([3, -1, 4, 0, 5], np.int32), 0) == 7

    a, v = np.arange(16, dtype=np.float32), np.ones((4, 4), np.float32)
    module["vectors"](a, v, 1)
    np.testing.assert_array_equal(v[:3], [[3, 1.5, 3.5, 1.5], [1] * 4, [0] * 4])
    np.testing.assert_array_equal(a[:4], [8, 4.5, 2, 3])

    a, b = np.zeros((4, 8), np.float32), np.zeros(8, np.float32)
    module["calls"](a, b)
    expected = np.zeros_like(a)
    expected[0, 0], expected[1, 2:6], expected[3, 3] = 9.0001, 2, 3
    np.testing.assert_allclose(a, expected, rtol=1e-6)
    np.testing.assert_allclose(b, 0.01, rtol=1e-6)


def test_every_operator_and_type_has_a_documented_builder(client):
    for operator in client.operators():
        name = operator.name.replace(".", "_")
        builder = getattr(kb, name, None) or getattr(kb.Function, name, None)
        assert (builder is None) == bool(operator.refusal), operator.name
        if builder and builder.__module__ == "kiln.builder._operators":
            assert builder.__doc__.startswith(operator.doc)
            names = [name for name in inspect.signature(builder).parameters if name != "self"]
            if operator.name.startswith(("tile.", "pipeline.")):
                names = [name for name in names if name not in ("scope", "hints")]
            if not operator.doc.startswith("`with"):
                assert [p.name for p in operator.parameters] == [n for n in names if n != "result"]
    for scalar in client.types():
        with kb.Function("f") as f:
            dtype = getattr(kb, scalar.name)
            f.tensor("A", [], dtype)[()] = kb.max(dtype.min_value, dtype.max_value)
        script = f"""@T.prim_func
def f(A: T.Buffer((), "{scalar.name}")):
    A[()] = T.max(T.min_value("{scalar.name}"), T.max_value("{scalar.name}"))"""
        assert client.diff(f, script) is None


def test_operators_on_numbers_mean_what_they_mean_in_a_script(client):
    operand_of = {
        "a float": "x",
        "a number": "x",
        "a number or a bool": "x",
        "an integer": "i",
        "an integer or a bool": "i",
        "a bool": "b",
    }
    lines = ["@T.prim_func", "def f(x: T.float16, i: T.int8, b: T.bool):"]
    with kb.Function("f") as f:
        types = {"x": kb.float16, "i": kb.int8, "b": kb.bool}
        scalars = {name: f.scalar(name, dtype) for name, dtype in types.items()}
        for operator in client.operators():
            builder = getattr(kb, operator.name, None)
            names = [operand_of.get(parameter.takes) for parameter in operator.parameters]
            if builder and all(names) and "result" not in inspect.signature(builder).parameters:
                f.let("y", builder(*map(scalars.get, names)))
                lines.append(f"    y{len(lines)}: T.let = T.{operator.name}({', '.join(names)})")
    assert len(lines) > 70
    assert client.diff(f, "\n".join(lines)) is None


def test_an_explicit_builder_takes_the_place_of_the_generated_one():
    assert kb.Shuffle.__module__ == "kiln.builder._explicit"
    assert not hasattr(kb._operators, "Shuffle")


def test_the_stubs_agree_with_the_module():
    def declarations(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef):
                yield (
                    node.name,
                    ast.dump(node.args),
                    ast.dump(node.returns),
                    ast.get_docstring(node),
                )
            elif isinstance(node, ast.AnnAssign):
                yield node.target.id, ast.dump(node.annotation)

    module = Path(kb._operators.__file__)
    stubbed = list(declarations(module.with_suffix(".pyi")))
    assert stubbed == list(declarations(module))
    assert {name for name, *_ in stubbed} > set(kb._operators.__all__)


def test_a_numpy_scalar_keeps_its_type(client):
    def scaled(factor):
        with kb.Function("f") as f:
            x = f.tensor("x", [1], kb.float16)
            x[0] = factor * x[0]
        return client.digest(f)

    assert scaled(np.float16(0.5)) == scaled(kb.float16(0.5)) != scaled(0.5)


def test_a_long_sum_and_many_functions_are_ordinary(client):
    with kb.Function("total", returns=kb.int32) as f:
        x = f.scalar("x", kb.int32)
        f.return_(sum(x for _ in range(20_000)))
    assert client.compile(f, "interpreter")["total"](3) == 60_000

    def store(i):
        with kb.Function(f"f{i}") as f:
            f.tensor("A", [1], kb.int32)[0] = i
        return f

    script = "".join(
        f'@T.prim_func\ndef f{i}(A: T.Buffer((1,), "int32")): A[0] = {i}\n' for i in range(5000)
    )
    assert client.digest(kb.Module(*map(store, range(5000)))) == client.digest(script)


def foreign_value():
    with kb.Function("other") as other:
        return other.scalar("stranger", kb.int32)


def escaped_counter(f):
    with f.serial(4, name="escaped") as i:
        return i


def nest_deeply(f, A):
    with contextlib.ExitStack() as stack:
        for _ in range(5000):
            stack.enter_context(f.if_(A[0] > 0))


# Each is on one line, which the diagnostic must name.
MISTAKES = [
    (lambda f, A: f.evaluate(A[0] / 2), "type-mismatch", "does not divide integers"),
    (lambda f, A: f.evaluate(kb.popcount(1.5)), "bad-argument", "takes an integer as 'x'"),
    (lambda f, A: f.evaluate(kb.int8(300)), "type-mismatch", "does not fit int8"),
    (lambda f, A: f.evaluate(A[0.5]), "index-type", "must be an integer"),
    (lambda f, A: f.scalar("x", "float33"), "type-mismatch", "'float33' is not a type"),
    (lambda f, A: f.evaluate(foreign_value()), "out-of-scope", "'stranger'"),
    (lambda f, A: f.evaluate(escaped_counter(f)), "out-of-scope", "'escaped'"),
    (lambda f, A: f.call(twins.matmul(), A), "bad-argument", "takes 3 arguments, not 1"),
    (lambda f, A: f.match("B", A[0:2], [3], kb.int32), "bad-match", "is 2, not 3"),
    (lambda f, A: f.break_(), "jump-outside-loop", "outside any loop"),
    (lambda f, A: f.return_(1), "bad-return", "returns void"),
]


@pytest.mark.parametrize(("mistake", "code", "words"), MISTAKES)
def test_a_mistake_names_its_function_and_the_users_line(client, mistake, code, words):
    with kb.Function("faulty") as f:
        mistake(f, f.tensor("A", [4], kb.int32))
    with pytest.raises(kiln.CompileError) as raised:
        client.digest(kb.Module(twins.matmul(), f))
    (found,) = raised.value.diagnostics
    assert (found.line, found.code) == (mistake.__code__.co_firstlineno, code)
    assert __file__ in found.file
    assert found.message.startswith("in function 'faulty': ")
    assert words in found.message


def test_deep_nesting_is_refused(client):
    with kb.Function("f") as f:
        nest_deeply(f, f.tensor("A", [4], kb.int32))
    with pytest.raises(kiln.CompileError, match="exceeds the limit"):
        client.digest(f)


def test_a_fault_names_the_users_line(client):
    with kb.Function("f") as f:
        f.assert_(f.scalar("x", kb.int32) > 0, "x must be positive")
        line = inspect.currentframe().f_lineno - 1
    with pytest.raises(kiln.LaunchError, match=f"line {line}.*x must be positive"):
        client.compile(f)["f"](0)


def enter_twice(f, A):
    scope = f.scope()
    with scope, scope:
        pass


def use_an_ended_block(f, A):
    with f.block("b") as block:
        pass
    block.reads(A)


def put_else_apart(f, A):
    with f.if_(A[0]):
        pass
    A[0] = 1
    f.else_()


def end_out_of_order(f, A):
    with f.scope():
        f.scope().__enter__()


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda f, A: A[0] > 0 and A[1], TypeError, "Python cannot test it"),
        (lambda f, A: max(A[0], 1), TypeError, "Python cannot test it"),
        (lambda f, A: A[0] + "1", TypeError, "an expression or a number, not str"),
        (lambda f, A: A[0] + A, TypeError, "not Buffer"),
        (lambda f, A: kb.exp(None), TypeError, "not NoneType"),
        (lambda f, A: A[0] + f.local("x", 1), TypeError, r"use its \.value"),
        (lambda f, A: list(A), TypeError, "not iterable"),
        (lambda f, A: f.tensor("B", 4, kb.int32), TypeError, "expected a sequence"),
        (lambda f, A: f.tensor("B", [4], float), TypeError, "expected a type"),
        (lambda f, A: f.tensor(3, [4], kb.int32), TypeError, "expected a str"),
        (lambda f, A: f.tensor("B", [4], kb.int32, stride=[1]), TypeError, "not 'stride'"),
        (lambda f, A: f.serial(0, 8, 2), TypeError, "a loop takes"),
        (lambda f, A: f.attr(["key"]), TypeError, "a dict of attributes"),
        (lambda f, A: f.call("g"), TypeError, "expected a Function"),
        (lambda f, A: A[0, 1], kb.BuildError, "rank 1"),
        (lambda f, A: A[::2], kb.BuildError, "cannot have a step"),
        (lambda f, A: A[0] + 2**64, kb.BuildError, "64 bits"),
        (lambda f, A: f.local("x"), kb.BuildError, "a value or a dtype"),
        (lambda f, A: f.call(f), kb.BuildError, "before its `with` has ended"),
        (lambda f, A: f.serial(4), kb.BuildError, r"test_builder.py:\d+ needs a `with`"),
        (lambda f, A: f.serial(4).__enter__(), kb.BuildError, "still open"),
        (lambda f, A: f.block().__enter__().spatial(A[0]), kb.BuildError, "needs a domain"),
        (lambda f, A: f.__enter__(), kb.BuildError, "entered twice"),
        (enter_twice, kb.BuildError, "entered twice"),
        (use_an_ended_block, kb.BuildError, "'b' has ended"),
        (put_else_apart, kb.BuildError, "straight after"),
        (end_out_of_order, kb.BuildError, "ends before one inside it"),
    ],
)
def test_misuse_is_refused_at_once(misuse, error, words):
    with pytest.raises(error, match=words), kb.Function("f") as f:
        misuse(f, f.tensor("A", [4], kb.int32))
    with pytest.raises(kb.BuildError, match="before its `with` has ended"):
        kb.Module(f)


def test_a_finished_function_takes_no_more():
    with kb.Function("f") as f:
        A = f.tensor("A", [4], kb.int32)
    with pytest.raises(kb.BuildError, match="only inside its own `with`"):
        A[0] = 1
