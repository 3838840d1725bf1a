"""One kernel of the benchmark, as each system spells it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import tvm
from tvm import te

TVM_TARGET = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    shape: Shape
    dtype: str = "float32"
    constant: bool = False  # A model would hold it as a weight.
    symbols: str = ""  # A letter for each axis whose extent Kiln and TVM are not told, or a dot.
    bounds: tuple[int, int] | None = None  # Of an integer's values, if not those of its type.

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.numpy_dtype.itemsize

    def extents(self, variables: dict[str, tvm.tirx.Var]) -> list:
        """Its shape for TVM. Adds its symbols to `variables`."""
        return [
            extent if symbol == "." else variables.setdefault(symbol, te.var(symbol, "int64"))
            for extent, symbol in zip(
                self.shape, self.symbols or "." * len(self.shape), strict=True
            )
        ]

    def random(self, rng: np.random.Generator) -> np.ndarray:
        if self.numpy_dtype.kind not in "iu":
            return rng.standard_normal(self.shape, np.float32).astype(self.numpy_dtype, copy=False)
        limits = np.iinfo(self.dtype)
        low, high = self.bounds or (limits.min, limits.max)
        return rng.integers(low, high, self.shape, self.dtype, endpoint=True)


def weight(*shape: int) -> Operand:
    return Operand(shape, constant=True)


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    operands: list[Operand]
    output: Operand
    topi: Callable  # (*placeholders) -> te.Tensor
    numpy: Callable  # (*arrays, out) -> None, in the arrays' own precision
    # A peer is timed in the fastest of its forms, and has none if it lacks the operator.
    onnx: Sequence[str] = ()  # Nodes in ONNX's text syntax, from x0, x1... to out
    onednn: Sequence[Callable] = ()  # (onednn.Plan, *arrays, out) -> None
    multiply_adds: int = 0  # Those of its products
    bytes_moved: int | None = None  # If it does not touch all of its tensors
    set: str = "float32"  # The type that its products multiply

    @property
    def has_weights(self) -> bool:
        return any(operand.constant for operand in self.operands)

    @property
    def footprint(self) -> int:
        return self.bytes_moved or sum(each.nbytes for each in [*self.operands, self.output])

    def prim_func(self) -> tvm.tirx.PrimFunc:
        """The unscheduled function, as TVM makes it."""
        variables: dict[str, tvm.tirx.Var] = {}
        arguments = [
            te.placeholder(operand.extents(variables), operand.dtype, f"x{i}")
            for i, operand in enumerate(self.operands)
        ]
        function = te.create_prim_func([*arguments, self.topi(*arguments)])
        return function.with_attr("global_symbol", self.name)

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [operand.random(rng) for operand in self.operands]

    def reference(self, arguments: list[np.ndarray]) -> np.ndarray:
        def widened(array: np.ndarray) -> np.ndarray:
            holds_indices_or_bits = self.set == "float32" and array.dtype.kind in "iu"
            return array if holds_indices_or_bits else array.astype(np.float64)

        out = np.empty(self.output.shape, np.float64)
        self.numpy(*map(widened, arguments), out=out)
        return out


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))
