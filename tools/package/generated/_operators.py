"""Types and operators. Generated from core/ir/types.def and operators.def."""

import abc

from kiln.builder import _suites as _s
from kiln.builder import _values as _v

__all__ = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "add",
    "sub",
    "mul",
    "div",
    "truncdiv",
    "truncmod",
    "floordiv",
    "floormod",
    "ceildiv",
    "min",
    "max",
    "fabs",
    "abs",
    "q_multiply_shift",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "And",
    "Or",
    "Not",
    "Select",
    "if_then_else",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "shift_left",
    "shift_right",
    "popcount",
    "clz",
    "Cast",
    "reinterpret",
    "exp",
    "exp2",
    "exp10",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "cbrt",
    "rsqrt",
    "pow",
    "erf",
    "sigmoid",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "atan2",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "hypot",
    "floor",
    "ceil",
    "trunc",
    "nearbyint",
    "round",
    "fmod",
    "copysign",
    "nextafter",
    "ldexp",
    "fma",
    "isnan",
    "isinf",
    "isfinite",
    "likely",
    "ignore_loop_partition",
    "type_annotation",
    "ramp",
    "broadcast",
    "vector_combine",
    "vector_low",
    "vector_high",
    "get_active_lane_mask",
    "vscale",
    "address_of",
    "tensor_data_ptr",
    "handle_add_byte_offset",
    "ptr_byte_offset",
    "access_ptr",
    "isnullptr",
    "undef",
    "masked_load",
    "call_pure_extern",
    "call_llvm_pure_intrin",
]

bool: _v.Type = _v.Type("bool", 0, 1)
int8: _v.Type = _v.Type("int8", 18446744073709551488, 127)
int16: _v.Type = _v.Type("int16", 18446744073709518848, 32767)
int32: _v.Type = _v.Type("int32", 18446744071562067968, 2147483647)
int64: _v.Type = _v.Type("int64", 9223372036854775808, 9223372036854775807)
uint8: _v.Type = _v.Type("uint8", 0, 255)
uint16: _v.Type = _v.Type("uint16", 0, 65535)
uint32: _v.Type = _v.Type("uint32", 0, 4294967295)
uint64: _v.Type = _v.Type("uint64", 0, 18446744073709551615)
float16: _v.Type = _v.Type("float16", 64511, 31743)
float32: _v.Type = _v.Type("float32", 4286578687, 2139095039)
float64: _v.Type = _v.Type("float64", 18442240474082181119, 9218868437227405311)
bfloat16: _v.Type = _v.Type("bfloat16", 65407, 32639)
float8_e4m3fn: _v.Type = _v.Type("float8_e4m3fn", 254, 126)
float8_e5m2: _v.Type = _v.Type("float8_e5m2", 251, 123)

def add(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a + b. Integers wrap.

    a: a number.
    b: a number.
    """
    return _v.apply("add", a, b)

def sub(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a - b. Integers wrap.

    a: a number.
    b: a number.
    """
    return _v.apply("sub", a, b)

def mul(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a * b. Integers wrap.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("mul", a, b)

def div(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a / b. Called by name on integers, it is truncdiv.

    a: a float.
    b: a float.
    """
    return _v.apply("div", a, b)

def truncdiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The quotient, rounded toward zero; 0 if b is 0.

    a: an integer.
    b: an integer.
    """
    return _v.apply("truncdiv", a, b)

def truncmod(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The remainder with the sign of a; 0 if b is 0. On floats, it is fmod.

    a: an integer.
    b: an integer.
    """
    return _v.apply("truncmod", a, b)

def floordiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a // b: the quotient, rounded down; 0 if b is 0.

    a: an integer.
    b: an integer.
    """
    return _v.apply("floordiv", a, b)

def floormod(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a % b: the remainder with the sign of b; 0 if b is 0.

    a: an integer.
    b: an integer.
    """
    return _v.apply("floormod", a, b)

def ceildiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The quotient, rounded up.

    a: an integer.
    b: an integer.
    """
    return _v.apply("ceildiv", a, b)

def min(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The lesser operand; beside a NaN, the other one.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("min", a, b)

def max(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The greater operand; beside a NaN, the other one.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("max", a, b)

def fabs(x: _v.Value) -> _v.Expr:
    """The magnitude.

    x: a number.
    """
    return _v.apply("fabs", x)

def abs(x: _v.Value) -> _v.Expr:
    """The magnitude: fabs of a float, and a choice of x or -x for an integer.

    x: a number or a bool.
    """
    return _v.apply("abs", x)

def q_multiply_shift(x: _v.Value, y: _v.Value, q: _v.Value, s: _v.Value) -> _v.Expr:
    """x * y * 2^(s - q) in 64 bits, rounded to the nearest integer, ties up.

    x: an integer.
    y: an integer.
    q: an integer.
    s: an integer.
    """
    return _v.apply("q_multiply_shift", x, y, q, s)

def eq(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a == b.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("eq", a, b)

def ne(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a != b; true beside a NaN.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("ne", a, b)

def lt(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a < b.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("lt", a, b)

def le(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a <= b.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("le", a, b)

def gt(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a > b.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("gt", a, b)

def ge(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a >= b.

    a: a number or a bool.
    b: a number or a bool.
    """
    return _v.apply("ge", a, b)

def And(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a and b.

    a: a bool.
    b: a bool.
    """
    return _v.apply("And", a, b)

def Or(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a or b.

    a: a bool.
    b: a bool.
    """
    return _v.apply("Or", a, b)

def Not(a: _v.Value) -> _v.Expr:
    """not a.

    a: a bool.
    """
    return _v.apply("Not", a)

def Select(condition: _v.Value, a: _v.Value, b: _v.Value) -> _v.Expr:
    """a if the condition holds, else b. Kiln treats it as if_then_else.

    condition: a bool.
    a: a value.
    b: a value.
    """
    return _v.apply("Select", condition, a, b)

def if_then_else(condition: _v.Value, a: _v.Value, b: _v.Value) -> _v.Expr:
    """a if the condition holds, else b. The other is not evaluated.

    condition: a bool.
    a: a value.
    b: a value.
    """
    return _v.apply("if_then_else", condition, a, b)

def bitwise_and(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a & b.

    a: an integer or a bool.
    b: an integer or a bool.
    """
    return _v.apply("bitwise_and", a, b)

def bitwise_or(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a | b.

    a: an integer or a bool.
    b: an integer or a bool.
    """
    return _v.apply("bitwise_or", a, b)

def bitwise_xor(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a ^ b.

    a: an integer or a bool.
    b: an integer or a bool.
    """
    return _v.apply("bitwise_xor", a, b)

def bitwise_not(a: _v.Value) -> _v.Expr:
    """~a.

    a: an integer or a bool.
    """
    return _v.apply("bitwise_not", a)

def shift_left(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a << b, with b taken modulo the width.

    a: an integer.
    b: an integer.
    """
    return _v.apply("shift_left", a, b)

def shift_right(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a >> b, keeping the sign, with b taken modulo the width.

    a: an integer.
    b: an integer.
    """
    return _v.apply("shift_right", a, b)

def popcount(x: _v.Value) -> _v.Expr:
    """The number of bits that are set.

    x: an integer.
    """
    return _v.apply("popcount", x)

def clz(x: _v.Value) -> _v.Expr:
    """The number of zeros above the highest set bit.

    x: an integer.
    """
    return _v.apply("clz", x)

def Cast(result: _v.TypeLike, x: _v.Value) -> _v.Expr:
    """Converts. Floats round to even, or truncate and saturate; integers wrap.

    result: the type of the result.
    x: a number or a bool.
    """
    return _v.apply("Cast", x, result=result)

def reinterpret(result: _v.TypeLike, x: _v.Value) -> _v.Expr:
    """The same bits as another type of the same width, lowest lane first; or a pointer as another.

    result: the type of the result.
    x: a value.
    """
    return _v.apply("reinterpret", x, result=result)

def exp(x: _v.Value) -> _v.Expr:
    """e to the power x.

    x: a float.
    """
    return _v.apply("exp", x)

def exp2(x: _v.Value) -> _v.Expr:
    """2 to the power x.

    x: a float.
    """
    return _v.apply("exp2", x)

def exp10(x: _v.Value) -> _v.Expr:
    """10 to the power x.

    x: a float.
    """
    return _v.apply("exp10", x)

def log(x: _v.Value) -> _v.Expr:
    """The natural logarithm.

    x: a float.
    """
    return _v.apply("log", x)

def log2(x: _v.Value) -> _v.Expr:
    """The logarithm to base 2.

    x: a float.
    """
    return _v.apply("log2", x)

def log10(x: _v.Value) -> _v.Expr:
    """The logarithm to base 10.

    x: a float.
    """
    return _v.apply("log10", x)

def log1p(x: _v.Value) -> _v.Expr:
    """log(1 + x), accurate near 0.

    x: a float.
    """
    return _v.apply("log1p", x)

def sqrt(x: _v.Value) -> _v.Expr:
    """The square root.

    x: a float.
    """
    return _v.apply("sqrt", x)

def cbrt(x: _v.Value) -> _v.Expr:
    """The cube root.

    x: a float.
    """
    return _v.apply("cbrt", x)

def rsqrt(x: _v.Value) -> _v.Expr:
    """1 / sqrt(x).

    x: a float.
    """
    return _v.apply("rsqrt", x)

def pow(x: _v.Value, y: _v.Value) -> _v.Expr:
    """x to the power y.

    x: a float.
    y: a float.
    """
    return _v.apply("pow", x, y)

def erf(x: _v.Value) -> _v.Expr:
    """The error function.

    x: a float.
    """
    return _v.apply("erf", x)

def sigmoid(x: _v.Value) -> _v.Expr:
    """1 / (1 + exp(-x)).

    x: a float.
    """
    return _v.apply("sigmoid", x)

def sin(x: _v.Value) -> _v.Expr:
    """The sine.

    x: a float.
    """
    return _v.apply("sin", x)

def cos(x: _v.Value) -> _v.Expr:
    """The cosine.

    x: a float.
    """
    return _v.apply("cos", x)

def tan(x: _v.Value) -> _v.Expr:
    """The tangent.

    x: a float.
    """
    return _v.apply("tan", x)

def asin(x: _v.Value) -> _v.Expr:
    """The inverse sine.

    x: a float.
    """
    return _v.apply("asin", x)

def acos(x: _v.Value) -> _v.Expr:
    """The inverse cosine.

    x: a float.
    """
    return _v.apply("acos", x)

def atan(x: _v.Value) -> _v.Expr:
    """The inverse tangent.

    x: a float.
    """
    return _v.apply("atan", x)

def atan2(x: _v.Value, y: _v.Value) -> _v.Expr:
    """atan(x / y), in the quadrant that the signs of both give.

    x: a float.
    y: a float.
    """
    return _v.apply("atan2", x, y)

def sinh(x: _v.Value) -> _v.Expr:
    """The hyperbolic sine.

    x: a float.
    """
    return _v.apply("sinh", x)

def cosh(x: _v.Value) -> _v.Expr:
    """The hyperbolic cosine.

    x: a float.
    """
    return _v.apply("cosh", x)

def tanh(x: _v.Value) -> _v.Expr:
    """The hyperbolic tangent.

    x: a float.
    """
    return _v.apply("tanh", x)

def asinh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic sine.

    x: a float.
    """
    return _v.apply("asinh", x)

def acosh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic cosine.

    x: a float.
    """
    return _v.apply("acosh", x)

def atanh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic tangent.

    x: a float.
    """
    return _v.apply("atanh", x)

def hypot(x: _v.Value, y: _v.Value) -> _v.Expr:
    """sqrt(x * x + y * y), without overflow on the way.

    x: a float.
    y: a float.
    """
    return _v.apply("hypot", x, y)

def floor(x: _v.Value) -> _v.Expr:
    """Rounds down.

    x: a float.
    """
    return _v.apply("floor", x)

def ceil(x: _v.Value) -> _v.Expr:
    """Rounds up.

    x: a float.
    """
    return _v.apply("ceil", x)

def trunc(x: _v.Value) -> _v.Expr:
    """Rounds toward zero.

    x: a float.
    """
    return _v.apply("trunc", x)

def nearbyint(x: _v.Value) -> _v.Expr:
    """Rounds to the nearest integer, ties to even.

    x: a float.
    """
    return _v.apply("nearbyint", x)

def round(x: _v.Value) -> _v.Expr:
    """The same as nearbyint.

    x: a float.
    """
    return _v.apply("round", x)

def fmod(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The remainder of x / y with the sign of x.

    x: a float.
    y: a float.
    """
    return _v.apply("fmod", x, y)

def copysign(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The magnitude of x with the sign of y.

    x: a float.
    y: a float.
    """
    return _v.apply("copysign", x, y)

def nextafter(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The neighbour of x, in its own type, that lies toward y.

    x: a float.
    y: a float.
    """
    return _v.apply("nextafter", x, y)

def ldexp(x: _v.Value, n: _v.Value) -> _v.Expr:
    """x times 2 to the power n.

    x: a float.
    n: an integer.
    """
    return _v.apply("ldexp", x, n)

def fma(a: _v.Value, b: _v.Value, c: _v.Value) -> _v.Expr:
    """a * b + c, rounded once.

    a: a float.
    b: a float.
    c: a float.
    """
    return _v.apply("fma", a, b, c)

def isnan(x: _v.Value) -> _v.Expr:
    """Whether x is NaN.

    x: a float.
    """
    return _v.apply("isnan", x)

def isinf(x: _v.Value) -> _v.Expr:
    """Whether x is an infinity.

    x: a number or a bool.
    """
    return _v.apply("isinf", x)

def isfinite(x: _v.Value) -> _v.Expr:
    """Whether x is neither an infinity nor NaN.

    x: a number or a bool.
    """
    return _v.apply("isfinite", x)

def likely(x: _v.Value) -> _v.Expr:
    """x, which is expected to hold.

    x: a number or a bool.
    """
    return _v.apply("likely", x)

def ignore_loop_partition(x: _v.Value) -> _v.Expr:
    """x.

    x: a number or a bool.
    """
    return _v.apply("ignore_loop_partition", x)

def type_annotation(result: _v.TypeLike) -> _v.Expr:
    """A zero, which stands for its type in another call.

    result: the type of the result.
    """
    return _v.apply("type_annotation", result=result)

def ramp(base: _v.Value, stride: _v.Value, lanes: _v.Value) -> _v.Expr:
    """The vector base, base + stride, base + 2 * stride and so on.

    base: an integer.
    stride: an integer.
    lanes: a constant integer.
    """
    return _v.apply("ramp", base, stride, lanes)

def broadcast(x: _v.Value, lanes: _v.Value) -> _v.Expr:
    """A vector with the scalar x in every lane.

    x: a number or a bool.
    lanes: a constant integer.
    """
    return _v.apply("broadcast", x, lanes)

def vector_combine(first: _v.Value, *others: _v.Value) -> _v.Expr:
    """The lanes of all the operands, in order.

    first: a vector or a scalar.
    others: each a vector or a scalar.
    """
    return _v.apply("vector_combine", first, *others)

def vector_low(vector: _v.Value) -> _v.Expr:
    """The first half of the lanes.

    vector: a vector or a scalar.
    """
    return _v.apply("vector_low", vector)

def vector_high(vector: _v.Value) -> _v.Expr:
    """The second half of the lanes.

    vector: a vector or a scalar.
    """
    return _v.apply("vector_high", vector)

def get_active_lane_mask(result: _v.TypeLike, base: _v.Value, limit: _v.Value) -> _v.Expr:
    """A vector of bools, in which lane i says whether base + i < limit.

    result: the type of the result.
    base: an integer.
    limit: an integer.
    """
    return _v.apply("get_active_lane_mask", base, limit, result=result)

def vscale() -> _v.Expr:
    """The factor of a scalable vector's length, which is 1."""
    return _v.apply("vscale")

def address_of(element: _v.Operand) -> _v.Expr:
    """A pointer to an element, or to the first of a buffer or a region.

    element: anything.
    """
    return _v.apply("address_of", element)

def tensor_data_ptr(buffer: _v.Buffer) -> _v.Expr:
    """buffer.data: a pointer to the storage, before any elem_offset.

    buffer: a buffer.
    """
    return _v.apply("tensor_data_ptr", buffer)

def handle_add_byte_offset(pointer: _v.Value, bytes: _v.Value) -> _v.Expr:
    """An untyped pointer that many bytes further on.

    pointer: a pointer.
    bytes: an integer.
    """
    return _v.apply("handle_add_byte_offset", pointer, bytes)

def ptr_byte_offset(pointer: _v.Value, bytes: _v.Value, dtype: _v.TypeLike | _v.Value | None = None) -> _v.Expr:
    """A pointer that many bytes further on, to dtype or else to what it pointed to.

    pointer: a pointer.
    bytes: an integer.
    dtype: a type.
    """
    return _v.apply("ptr_byte_offset", pointer, bytes, *([] if dtype is None else [dtype]))

def access_ptr(dtype: _v.TypeLike | _v.Value, pointer: _v.Value, offset: _v.Value, extent: _v.Operand, mode: _v.Operand) -> _v.Expr:
    """A pointer to dtype that is `offset` elements further on. The rest are hints.

    dtype: a type.
    pointer: a pointer.
    offset: an integer.
    extent: anything.
    mode: anything.
    """
    return _v.apply("access_ptr", dtype, pointer, offset, extent, mode)

def isnullptr(pointer: _v.Value) -> _v.Expr:
    """False, since every pointer is to a buffer.

    pointer: a pointer.
    """
    return _v.apply("isnullptr", pointer)

def undef(result: _v.TypeLike) -> _v.Expr:
    """A value that does not matter, int32 by default. Storing it does nothing; otherwise it is 0.

    result: the type of the result.
    """
    return _v.apply("undef", result=result)

def masked_load(buffer: _v.Buffer, *indices: _v.Value, mask: _v.Value) -> _v.Expr:
    """Loads the lanes in which the mask holds. The others are 0, and may lie out of bounds.

    buffer: a buffer.
    indices: each an integer.
    mask: a bool.
    """
    return _v.apply("masked_load", buffer, *indices, mask)

def call_pure_extern(result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
    """Calls the C library's mathematics: an operator's C function, fabs, fmin, fmax or rint.

    result: the type of the result.
    name: a string.
    args: each anything.
    """
    return _v.apply("call_pure_extern", name, *args, result=result)

def call_llvm_pure_intrin(result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
    """Calls the operator that lowers to this LLVM intrinsic.

    result: the type of the result.
    name: a string.
    args: each anything.
    """
    return _v.apply("call_llvm_pure_intrin", name, *args, result=result)

class Effects(abc.ABC):
    """The operators that are a step of a function."""

    @abc.abstractmethod
    def scope(self) -> _s.Scope[None]: ...

    @abc.abstractmethod
    def _perform(self, effect: _v.Expr) -> _v.Expr: ...

    def assume(self, condition: _v.Value) -> None:
        """States a fact that the compiler may use. It is not checked.

        condition: a bool.
        """
        self._perform(_v.apply("assume", condition))

    def kernel_replace_point(self) -> None:
        """Marks a place for one of TVM's passes, and does nothing."""
        self._perform(_v.apply("kernel_replace_point"))

    def masked_store(self, buffer: _v.Buffer, value: _v.Value, *indices: _v.Value, mask: _v.Value) -> None:
        """Stores the lanes in which the mask holds. The others are not evaluated.

        buffer: a buffer.
        value: a vector or a scalar.
        indices: each an integer.
        mask: a bool.
        """
        self._perform(_v.apply("masked_store", buffer, value, *indices, mask))

    def atomic_add(self, pointer: _v.Value, value: _v.Value) -> _v.Expr:
        """Adds to an element in one step that no thread can split, and gives what it held before.

        pointer: a pointer.
        value: a number.
        """
        return self._perform(_v.apply("atomic_add", pointer, value))

    def prefetch(self, pointer: _v.Value, *hints: _v.Value) -> None:
        """Asks the cache for an element, which may be out of bounds.

        pointer: a pointer.
        hints: each a constant integer.
        """
        self._perform(_v.apply("prefetch", pointer, *hints))

    def call_extern(self, result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
        """The same as call_pure_extern.

        result: the type of the result.
        name: a string.
        args: each anything.
        """
        return self._perform(_v.apply("call_extern", name, *args, result=result))

    def call_llvm_intrin(self, result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
        """The same as call_llvm_pure_intrin.

        result: the type of the result.
        name: a string.
        args: each anything.
        """
        return self._perform(_v.apply("call_llvm_intrin", name, *args, result=result))

    def free_workspace(self, device_type: _v.Value, device_id: _v.Value, pointer: _v.Value) -> _v.Expr:
        """Gives 0, for success. Storage is freed at the end of its suite.

        device_type: an integer.
        device_id: an integer.
        pointer: a pointer.
        """
        return self._perform(_v.apply("free_workspace", device_type, device_id, pointer))

    def throw_last_error(self) -> None:
        """Fails the launch, as a false assertion does."""
        self._perform(_v.apply("throw_last_error"))

    def compute_scope(self) -> _s.Scope[None]:
        """`with T.compute_scope(name):` runs its body."""
        return self.scope()

    def parallel_launch(self) -> _s.Scope[None]:
        """`with T.parallel_launch():` runs its body, whose parallel loops use the thread pool."""
        return self.scope()

    def device_scope(self) -> _s.Scope[None]:
        """`with T.device_scope():` runs its body."""
        return self.scope()

    def device_context(self) -> _s.Scope[None]:
        """`with T.device_context(type, id):` runs its body, on the launch's own device."""
        return self.scope()
