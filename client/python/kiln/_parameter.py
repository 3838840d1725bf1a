"""What a kernel takes."""

from dataclasses import dataclass
from typing import Self

from kiln.v1 import service_pb2 as pb


@dataclass(frozen=True)
class Parameter:
    """A tensor, whose extents are text such as "128" or "n * 2", or a scalar, with no shape."""

    name: str
    dtype: str
    shape: tuple[str, ...] | None
    written: bool
    # Whether it declares strides or an offset. An array then keeps its own strides.
    strided: bool

    @classmethod
    def _from_message(cls, message: pb.Parameter) -> Self:
        shape = tuple(message.shape) if message.tensor else None
        return cls(message.name, message.dtype, shape, message.written, message.strided)

    @property
    def type(self) -> str:
        """As in "float32[n, 4]" or "int64"."""
        return self.dtype if self.shape is None else f"{self.dtype}[{', '.join(self.shape)}]"

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"
