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

bool: _v.Type
int8: _v.Type
int16: _v.Type
int32: _v.Type
int64: _v.Type
uint8: _v.Type
uint16: _v.Type
uint32: _v.Type
uint64: _v.Type
float16: _v.Type
float32: _v.Type
float64: _v.Type
bfloat16: _v.Type
float8_e4m3fn: _v.Type
float8_e5m2: _v.Type

def add(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a + b. Integers wrap.

    a: a number.
    b: a number.
    """

def sub(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a - b. Integers wrap.

    a: a number.
    b: a number.
    """

def mul(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a * b. Integers wrap.

    a: a number or a bool.
    b: a number or a bool.
    """

def div(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a / b. Called by name on integers, it is truncdiv.

    a: a float.
    b: a float.
    """

def truncdiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The quotient, rounded toward zero; 0 if b is 0.

    a: an integer.
    b: an integer.
    """

def truncmod(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The remainder with the sign of a; 0 if b is 0. On floats, it is fmod.

    a: an integer.
    b: an integer.
    """

def floordiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a // b: the quotient, rounded down; 0 if b is 0.

    a: an integer.
    b: an integer.
    """

def floormod(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a % b: the remainder with the sign of b; 0 if b is 0.

    a: an integer.
    b: an integer.
    """

def ceildiv(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The quotient, rounded up.

    a: an integer.
    b: an integer.
    """

def min(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The lesser operand; beside a NaN, the other one.

    a: a number or a bool.
    b: a number or a bool.
    """

def max(a: _v.Value, b: _v.Value) -> _v.Expr:
    """The greater operand; beside a NaN, the other one.

    a: a number or a bool.
    b: a number or a bool.
    """

def fabs(x: _v.Value) -> _v.Expr:
    """The magnitude.

    x: a number.
    """

def abs(x: _v.Value) -> _v.Expr:
    """The magnitude: fabs of a float, and a choice of x or -x for an integer.

    x: a number or a bool.
    """

def q_multiply_shift(x: _v.Value, y: _v.Value, q: _v.Value, s: _v.Value) -> _v.Expr:
    """x * y * 2^(s - q) in 64 bits, rounded to the nearest integer, ties up.

    x: an integer.
    y: an integer.
    q: an integer.
    s: an integer.
    """

def eq(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a == b.

    a: a number or a bool.
    b: a number or a bool.
    """

def ne(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a != b; true beside a NaN.

    a: a number or a bool.
    b: a number or a bool.
    """

def lt(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a < b.

    a: a number or a bool.
    b: a number or a bool.
    """

def le(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a <= b.

    a: a number or a bool.
    b: a number or a bool.
    """

def gt(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a > b.

    a: a number or a bool.
    b: a number or a bool.
    """

def ge(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a >= b.

    a: a number or a bool.
    b: a number or a bool.
    """

def And(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a and b.

    a: a bool.
    b: a bool.
    """

def Or(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a or b.

    a: a bool.
    b: a bool.
    """

def Not(a: _v.Value) -> _v.Expr:
    """not a.

    a: a bool.
    """

def Select(condition: _v.Value, a: _v.Value, b: _v.Value) -> _v.Expr:
    """a if the condition holds, else b. Kiln treats it as if_then_else.

    condition: a bool.
    a: a value.
    b: a value.
    """

def if_then_else(condition: _v.Value, a: _v.Value, b: _v.Value) -> _v.Expr:
    """a if the condition holds, else b. The other is not evaluated.

    condition: a bool.
    a: a value.
    b: a value.
    """

def bitwise_and(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a & b.

    a: an integer or a bool.
    b: an integer or a bool.
    """

def bitwise_or(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a | b.

    a: an integer or a bool.
    b: an integer or a bool.
    """

def bitwise_xor(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a ^ b.

    a: an integer or a bool.
    b: an integer or a bool.
    """

def bitwise_not(a: _v.Value) -> _v.Expr:
    """~a.

    a: an integer or a bool.
    """

def shift_left(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a << b, with b taken modulo the width.

    a: an integer.
    b: an integer.
    """

def shift_right(a: _v.Value, b: _v.Value) -> _v.Expr:
    """a >> b, keeping the sign, with b taken modulo the width.

    a: an integer.
    b: an integer.
    """

def popcount(x: _v.Value) -> _v.Expr:
    """The number of bits that are set.

    x: an integer.
    """

def clz(x: _v.Value) -> _v.Expr:
    """The number of zeros above the highest set bit.

    x: an integer.
    """

def Cast(result: _v.TypeLike, x: _v.Value) -> _v.Expr:
    """Converts. Floats round to even, or truncate and saturate; integers wrap.

    result: the type of the result.
    x: a number or a bool.
    """

def reinterpret(result: _v.TypeLike, x: _v.Value) -> _v.Expr:
    """The same bits as another type of the same width, lowest lane first; or a pointer as another.

    result: the type of the result.
    x: a value.
    """

def exp(x: _v.Value) -> _v.Expr:
    """e to the power x.

    x: a float.
    """

def exp2(x: _v.Value) -> _v.Expr:
    """2 to the power x.

    x: a float.
    """

def exp10(x: _v.Value) -> _v.Expr:
    """10 to the power x.

    x: a float.
    """

def log(x: _v.Value) -> _v.Expr:
    """The natural logarithm.

    x: a float.
    """

def log2(x: _v.Value) -> _v.Expr:
    """The logarithm to base 2.

    x: a float.
    """

def log10(x: _v.Value) -> _v.Expr:
    """The logarithm to base 10.

    x: a float.
    """

def log1p(x: _v.Value) -> _v.Expr:
    """log(1 + x), accurate near 0.

    x: a float.
    """

def sqrt(x: _v.Value) -> _v.Expr:
    """The square root.

    x: a float.
    """

def cbrt(x: _v.Value) -> _v.Expr:
    """The cube root.

    x: a float.
    """

def rsqrt(x: _v.Value) -> _v.Expr:
    """1 / sqrt(x).

    x: a float.
    """

def pow(x: _v.Value, y: _v.Value) -> _v.Expr:
    """x to the power y.

    x: a float.
    y: a float.
    """

def erf(x: _v.Value) -> _v.Expr:
    """The error function.

    x: a float.
    """

def sigmoid(x: _v.Value) -> _v.Expr:
    """1 / (1 + exp(-x)).

    x: a float.
    """

def sin(x: _v.Value) -> _v.Expr:
    """The sine.

    x: a float.
    """

def cos(x: _v.Value) -> _v.Expr:
    """The cosine.

    x: a float.
    """

def tan(x: _v.Value) -> _v.Expr:
    """The tangent.

    x: a float.
    """

def asin(x: _v.Value) -> _v.Expr:
    """The inverse sine.

    x: a float.
    """

def acos(x: _v.Value) -> _v.Expr:
    """The inverse cosine.

    x: a float.
    """

def atan(x: _v.Value) -> _v.Expr:
    """The inverse tangent.

    x: a float.
    """

def atan2(x: _v.Value, y: _v.Value) -> _v.Expr:
    """atan(x / y), in the quadrant that the signs of both give.

    x: a float.
    y: a float.
    """

def sinh(x: _v.Value) -> _v.Expr:
    """The hyperbolic sine.

    x: a float.
    """

def cosh(x: _v.Value) -> _v.Expr:
    """The hyperbolic cosine.

    x: a float.
    """

def tanh(x: _v.Value) -> _v.Expr:
    """The hyperbolic tangent.

    x: a float.
    """

def asinh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic sine.

    x: a float.
    """

def acosh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic cosine.

    x: a float.
    """

def atanh(x: _v.Value) -> _v.Expr:
    """The inverse hyperbolic tangent.

    x: a float.
    """

def hypot(x: _v.Value, y: _v.Value) -> _v.Expr:
    """sqrt(x * x + y * y), without overflow on the way.

    x: a float.
    y: a float.
    """

def floor(x: _v.Value) -> _v.Expr:
    """Rounds down.

    x: a float.
    """

def ceil(x: _v.Value) -> _v.Expr:
    """Rounds up.

    x: a float.
    """

def trunc(x: _v.Value) -> _v.Expr:
    """Rounds toward zero.

    x: a float.
    """

def nearbyint(x: _v.Value) -> _v.Expr:
    """Rounds to the nearest integer, ties to even.

    x: a float.
    """

def round(x: _v.Value) -> _v.Expr:
    """The same as nearbyint.

    x: a float.
    """

def fmod(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The remainder of x / y with the sign of x.

    x: a float.
    y: a float.
    """

def copysign(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The magnitude of x with the sign of y.

    x: a float.
    y: a float.
    """

def nextafter(x: _v.Value, y: _v.Value) -> _v.Expr:
    """The neighbour of x, in its own type, that lies toward y.

    x: a float.
    y: a float.
    """

def ldexp(x: _v.Value, n: _v.Value) -> _v.Expr:
    """x times 2 to the power n.

    x: a float.
    n: an integer.
    """

def fma(a: _v.Value, b: _v.Value, c: _v.Value) -> _v.Expr:
    """a * b + c, rounded once.

    a: a float.
    b: a float.
    c: a float.
    """

def isnan(x: _v.Value) -> _v.Expr:
    """Whether x is NaN.

    x: a float.
    """

def isinf(x: _v.Value) -> _v.Expr:
    """Whether x is an infinity.

    x: a number or a bool.
    """

def isfinite(x: _v.Value) -> _v.Expr:
    """Whether x is neither an infinity nor NaN.

    x: a number or a bool.
    """

def likely(x: _v.Value) -> _v.Expr:
    """x, which is expected to hold.

    x: a number or a bool.
    """

def ignore_loop_partition(x: _v.Value) -> _v.Expr:
    """x.

    x: a number or a bool.
    """

def type_annotation(result: _v.TypeLike) -> _v.Expr:
    """A zero, which stands for its type in another call.

    result: the type of the result.
    """

def ramp(base: _v.Value, stride: _v.Value, lanes: _v.Value) -> _v.Expr:
    """The vector base, base + stride, base + 2 * stride and so on.

    base: an integer.
    stride: an integer.
    lanes: a constant integer.
    """

def broadcast(x: _v.Value, lanes: _v.Value) -> _v.Expr:
    """A vector with the scalar x in every lane.

    x: a number or a bool.
    lanes: a constant integer.
    """

def vector_combine(first: _v.Value, *others: _v.Value) -> _v.Expr:
    """The lanes of all the operands, in order.

    first: a vector or a scalar.
    others: each a vector or a scalar.
    """

def vector_low(vector: _v.Value) -> _v.Expr:
    """The first half of the lanes.

    vector: a vector or a scalar.
    """

def vector_high(vector: _v.Value) -> _v.Expr:
    """The second half of the lanes.

    vector: a vector or a scalar.
    """

def get_active_lane_mask(result: _v.TypeLike, base: _v.Value, limit: _v.Value) -> _v.Expr:
    """A vector of bools, in which lane i says whether base + i < limit.

    result: the type of the result.
    base: an integer.
    limit: an integer.
    """

def vscale() -> _v.Expr:
    """The factor of a scalable vector's length, which is 1."""

def address_of(element: _v.Operand) -> _v.Expr:
    """A pointer to an element, or to the first of a buffer or a region.

    element: anything.
    """

def tensor_data_ptr(buffer: _v.Buffer) -> _v.Expr:
    """buffer.data: a pointer to the storage, before any elem_offset.

    buffer: a buffer.
    """

def handle_add_byte_offset(pointer: _v.Value, bytes: _v.Value) -> _v.Expr:
    """An untyped pointer that many bytes further on.

    pointer: a pointer.
    bytes: an integer.
    """

def ptr_byte_offset(pointer: _v.Value, bytes: _v.Value, dtype: _v.TypeLike | _v.Value | None = None) -> _v.Expr:
    """A pointer that many bytes further on, to dtype or else to what it pointed to.

    pointer: a pointer.
    bytes: an integer.
    dtype: a type.
    """

def access_ptr(dtype: _v.TypeLike | _v.Value, pointer: _v.Value, offset: _v.Value, extent: _v.Operand, mode: _v.Operand) -> _v.Expr:
    """A pointer to dtype that is `offset` elements further on. The rest are hints.

    dtype: a type.
    pointer: a pointer.
    offset: an integer.
    extent: anything.
    mode: anything.
    """

def isnullptr(pointer: _v.Value) -> _v.Expr:
    """False, since every pointer is to a buffer.

    pointer: a pointer.
    """

def undef(result: _v.TypeLike) -> _v.Expr:
    """A value that does not matter, int32 by default. Storing it does nothing; otherwise it is 0.

    result: the type of the result.
    """

def masked_load(buffer: _v.Buffer, *indices: _v.Value, mask: _v.Value) -> _v.Expr:
    """Loads the lanes in which the mask holds. The others are 0, and may lie out of bounds.

    buffer: a buffer.
    indices: each an integer.
    mask: a bool.
    """

def call_pure_extern(result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
    """Calls the C library's mathematics: an operator's C function, fabs, fmin, fmax or rint.

    result: the type of the result.
    name: a string.
    args: each anything.
    """

def call_llvm_pure_intrin(result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
    """Calls the operator that lowers to this LLVM intrinsic.

    result: the type of the result.
    name: a string.
    args: each anything.
    """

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

    def kernel_replace_point(self) -> None:
        """Marks a place for one of TVM's passes, and does nothing."""

    def masked_store(self, buffer: _v.Buffer, value: _v.Value, *indices: _v.Value, mask: _v.Value) -> None:
        """Stores the lanes in which the mask holds. The others are not evaluated.

        buffer: a buffer.
        value: a vector or a scalar.
        indices: each an integer.
        mask: a bool.
        """

    def atomic_add(self, pointer: _v.Value, value: _v.Value) -> _v.Expr:
        """Adds to an element in one step that no thread can split, and gives what it held before.

        pointer: a pointer.
        value: a number.
        """

    def prefetch(self, pointer: _v.Value, *hints: _v.Value) -> None:
        """Asks the cache for an element, which may be out of bounds.

        pointer: a pointer.
        hints: each a constant integer.
        """

    def call_extern(self, result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
        """The same as call_pure_extern.

        result: the type of the result.
        name: a string.
        args: each anything.
        """

    def call_llvm_intrin(self, result: _v.TypeLike, name: str, *args: _v.Operand) -> _v.Expr:
        """The same as call_llvm_pure_intrin.

        result: the type of the result.
        name: a string.
        args: each anything.
        """

    def free_workspace(self, device_type: _v.Value, device_id: _v.Value, pointer: _v.Value) -> _v.Expr:
        """Gives 0, for success. Storage is freed at the end of its suite.

        device_type: an integer.
        device_id: an integer.
        pointer: a pointer.
        """

    def throw_last_error(self) -> None:
        """Fails the launch, as a false assertion does."""

    def compute_scope(self) -> _s.Scope[None]:
        """`with T.compute_scope(name):` runs its body."""

    def parallel_launch(self) -> _s.Scope[None]:
        """`with T.parallel_launch():` runs its body, whose parallel loops use the thread pool."""

    def device_scope(self) -> _s.Scope[None]:
        """`with T.device_scope():` runs its body."""

    def device_context(self) -> _s.Scope[None]:
        """`with T.device_context(type, id):` runs its body, on the launch's own device."""
