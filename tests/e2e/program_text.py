"""Scripts of programs, around one small library of kernels."""

import hashlib
from textwrap import dedent, indent

VECTOR = 'R.Tensor(("n",), "float32")'

_LIBRARY = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(a: T.handle, b: T.handle, c: T.handle):
        T.func_attr({"tir.noalias": True})
        n = T.int64()
        A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
        for i in range(n):
            C[i] = A[i] + B[i]

    @T.prim_func(private=True)
    def scale(a: T.handle, factor: T.float32, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = A[i] * factor

    @T.prim_func(private=True)
    def copy(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = A[i]

    @T.prim_func(private=True)
    def add_reversed(a: T.handle, b: T.handle):
        T.func_attr({"tir.noalias": True})
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            A[i] = A[i] + B[n - 1 - i]

    @T.prim_func(private=True)
    def sum_and_gap(a: T.handle, b: T.handle, c: T.handle, d: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        C, D = T.match_buffer(c, (n,)), T.match_buffer(d, (n,))
        for i in range(n):
            C[i] = A[i] + B[i]
            D[i] = A[i] - B[i]

    @T.prim_func(private=True)
    def take(a: T.handle, b: T.handle, c: T.handle):
        n, m = T.int64(), T.int64()
        table, at = T.match_buffer(a, (n,)), T.match_buffer(b, (m,), "int32")
        C = T.match_buffer(c, (m,))
        for i in range(m):
            C[i] = table[at[i]]

    @T.prim_func(private=True)
    def count_up(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,))
        for i in range(n):
            A[i] = T.float32(i)

    @T.prim_func(private=True)
    def spin(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        B[0] = A[0]
        while B[0] >= 0:
            B[0] = B[0] + 1
"""


def function(parameters, body, name="main"):
    text = f"@R.function\ndef {name}({parameters}):\n{indent(dedent(body).strip(), '    ')}\n"
    return "\n" + indent(text, "    ")


def program(parameters, body, *others):
    return _LIBRARY + function(parameters, body) + "".join(others)


def vector(extent, dtype="float32"):
    return f'R.Tensor(({extent},), "{dtype}")'


def call(kernel, *args, out=VECTOR):
    return f"R.call_tir(Module.{kernel}, ({''.join(f'{arg}, ' for arg in args)}), out_ty={out})"


def add_reversed(target, source, out=VECTOR):
    arguments = f"Module.add_reversed, ({target}, {source})"
    return f"R.call_tir_inplace({arguments}, inplace_indices=[0], out_ty={out})"


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def cite(array, shape=None):
    tensor = f'R.Tensor({shape or array.shape}, "{array.dtype}")'
    return f'R.call_pure_packed("kiln.weight", R.str("{sha256(array)}"), ty_args={tensor})'


def line_of(source, text):
    [line] = (number for number, line in enumerate(source.splitlines(), 1) if text in line)
    return line


LAYERS = program(
    f"x: {VECTOR}, y: {VECTOR}",
    f"""
    a = {call("add", "x", "y")}
    b = {call("scale", "a", "R.prim_value(T.float32(3))")}
    c = {call("add", "b", "x")}
    return c
    """,
)
