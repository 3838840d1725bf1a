"""The kernels that the tests compile."""

from textwrap import indent

SCALE = """\
@T.prim_func(s_tir=True)
def scale(x: T.Buffer((n, m), "float32"), by: T.float32, y: T.Buffer((n, m), "float32")):
    for i, j in T.grid(n, m):
        with T.sblock("y"):
            vi, vj = T.axis.remap("SS", [i, j])
            y[vi, vj] = x[vi, vj] * by
"""

TAKE = """\
@T.prim_func(s_tir=True)
def take(table: T.Buffer((4,), "float32"), at: T.Buffer((n,), "int64"), y: T.Buffer((n,), "float32")):
    for i in range(n):
        with T.sblock("y"):
            vi = T.axis.spatial(n, i)
            y[vi] = table[at[vi]]
"""

COUNT = """\
@T.prim_func(s_tir=True)
def count(total: T.Buffer((), "int64"), step: T.int64):
    total[()] = total[()] + step
"""

RAMP = """\
@T.prim_func(s_tir=True)
def ramp(y: T.Buffer((n,), "int64")):
    for i in range(n):
        y[i] = i
"""

SPIN = """\
@T.prim_func(s_tir=True)
def spin(y: T.Buffer((1,), "float32")):
    while y[0] >= T.float32(0.0):
        y[0] = y[0] * T.float32(0.5) + T.float32(1.0)
"""

# Rows are eight elements apart.
PITCHED = """\
@T.prim_func(s_tir=True)
def pitched(y: T.Buffer((2, 3), "int32", strides=(8, 1))):
    for i, j in T.grid(2, 3):
        y[i, j] = y[i, j] + 100
"""

MISTAKE = """\
@T.prim_func(s_tir=True)
def wrong(y: T.Buffer((1,), "float32")):
    y[0] = missing
"""

MATMUL = """\
m = TypeVar("m")
@T.prim_func
def f(A: T.Buffer((m, 32)), B: T.Buffer((32, 64)), C: T.Buffer((m, 64))):
    T.func_attr({"tirx.noalias": True})
    for i, j, k in T.grid(m, 64, 32):
        with T.sblock("c"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += A[vi, vk] * B[vk, vj]
"""

# For a GPU: a launch of clusters, and one whose blocks all run at once.
GRIDS = """
@I.ir_module
class Module:
    @T.prim_func
    def pairs[n](y: T.Buffer((n,), "int32")):
        T.device_entry()
        block = T.cta_id([n])
        rank = T.cta_id_in_cluster([2])
        y[block] = rank

    @T.prim_func
    def mirror[n](x: T.Buffer((n,), "int32"), y: T.Buffer((n,), "int32")):
        T.device_entry()
        block = T.cta_id([n])
        x[block] = block
        T.cuda.grid_sync()
        y[block] = x[n - 1 - block]
"""


def function(parameters, *lines, result=""):
    """A function `f`, whose first line is line 3."""
    arrow = f" -> T.{result}" if result else ""
    return f"@T.prim_func\ndef f({parameters}){arrow}:\n" + indent("\n".join(lines), "    ") + "\n"


def module(*functions):
    body = "\n".join(indent(function, "    ") for function in functions)
    return f'n = TypeVar("n")\nm = TypeVar("m")\n@I.ir_module\nclass Module:\n{body}'


def copy(dtype):
    return f"""\
@T.prim_func(s_tir=True)
def copy_{dtype}(x: T.Buffer((n,), "{dtype}"), y: T.Buffer((n,), "{dtype}")):
    for i in range(n):
        y[i] = x[i]
"""


def fill(value, name="fill"):
    """A different kernel for each value."""
    return f"""\
@T.prim_func(s_tir=True)
def {name}(y: T.Buffer((4,), "int32")):
    for i in range(4):
        y[i] = {value}
"""


def fills(values):
    return module(*(fill(value, f"fill{i}") for i, value in enumerate(values)))


DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
]
BASICS = module(SCALE, TAKE, COUNT, RAMP, SPIN)
COPIES = module(*map(copy, DTYPES))
