"""The benchmark's kernels, each spelled once for TVM, for ONNX and for NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tvm import te, topi

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    inputs: list[Shape]
    weights: list[Shape]  # Arguments that a model would hold as constants. They follow the inputs.
    output: Shape
    topi: Callable  # (*placeholders) -> te.Tensor
    numpy: Callable  # (*arrays, out) -> None, in the arrays' own precision
    onnx: str
    onnx_attributes: dict = field(default_factory=dict)

    def prim_func(self):
        """The unscheduled function, as TVM makes it."""
        shapes = self.inputs + self.weights
        arguments = [te.placeholder(s, "float32", f"x{i}") for i, s in enumerate(shapes)]
        function = te.create_prim_func([*arguments, self.topi(*arguments)])
        return function.with_attr("global_symbol", self.name)

    def arguments(self):
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, np.float32) for shape in self.inputs + self.weights]

    def reference(self, arguments):
        out = np.empty(self.output, np.float64)
        self.numpy(*(array.astype(np.float64) for array in arguments), out=out)
        return out


def patches(image):
    """Copies out the 3x3 neighbourhood of each pixel of one NCHW image, as [C, 9, H * W]."""
    padded = np.pad(image[0], [(0, 0), (1, 1), (1, 1)])
    return sliding_window_view(padded, image.shape[2:], (1, 2)).reshape(len(padded), 9, -1)


def conv(image, filters, out):
    filters = filters.reshape(len(filters), -1)
    columns = patches(image).reshape(filters.shape[1], -1)
    np.matmul(filters, columns, out=out.reshape(len(filters), -1))


def depthwise_conv(image, filters, out):
    np.matmul(filters.reshape(-1, 1, 9), patches(image), out=out.reshape(len(filters), 1, -1))


def softmax(x, out):
    np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(-1, keepdims=True)


def layer_norm(x, scale, shift, out):
    np.subtract(x, x.mean(-1, keepdims=True), out=out)
    out /= np.sqrt(np.vecdot(out, out)[:, None] / x.shape[-1] + 1e-5)
    out *= scale
    out += shift


CASES = [
    Case(
        name="matmul",
        size="1001x999 @ 999x1003",
        inputs=[(1001, 999)],
        weights=[(999, 1003)],
        output=(1001, 1003),
        topi=topi.matmul,
        numpy=np.matmul,
        onnx="MatMul",
    ),
    Case(
        name="gemv",
        size="4096x4096 @ 4096",
        inputs=[(1, 4096)],
        weights=[(4096, 4096)],
        output=(1, 4096),
        topi=lambda x, matrix: topi.matmul(x, matrix, transp_b=True),
        numpy=lambda x, matrix, out: np.matmul(matrix, x[0], out=out[0]),
        onnx="Gemm",
        onnx_attributes={"transB": 1},
    ),
    Case(
        name="batch_matmul",
        size="48 of 128x64 @ 64x128",
        inputs=[(48, 128, 64), (48, 64, 128)],
        weights=[],
        output=(48, 128, 128),
        topi=lambda a, b: topi.nn.batch_matmul(a, b, transpose_b=False),
        numpy=np.matmul,
        onnx="MatMul",
    ),
    Case(
        name="conv",
        size="3x3, 64x56x56 to 64",
        inputs=[(1, 64, 56, 56)],
        weights=[(64, 64, 3, 3)],
        output=(1, 64, 56, 56),
        topi=lambda image, filters: topi.nn.conv2d_nchw(image, filters, 1, 1, 1),
        numpy=conv,
        onnx="Conv",
        onnx_attributes={"pads": [1, 1, 1, 1]},
    ),
    Case(
        name="depthwise_conv",
        size="3x3, 144x56x56",
        inputs=[(1, 144, 56, 56)],
        weights=[(144, 1, 3, 3)],
        output=(1, 144, 56, 56),
        topi=lambda image, filters: topi.nn.depthwise_conv2d_nchw(image, filters, 1, 1, 1),
        numpy=depthwise_conv,
        onnx="Conv",
        onnx_attributes={"pads": [1, 1, 1, 1], "group": 144},
    ),
    Case(
        name="softmax",
        size="6144x512",
        inputs=[(6144, 512)],
        weights=[],
        output=(6144, 512),
        topi=topi.nn.softmax,
        numpy=softmax,
        onnx="Softmax",
    ),
    Case(
        name="layer_norm",
        size="4096x768",
        inputs=[(4096, 768)],
        weights=[(768,), (768,)],
        output=(4096, 768),
        topi=lambda x, scale, shift: topi.nn.layer_norm(x, scale, shift, axis=[1]),
        numpy=layer_norm,
        onnx="LayerNormalization",
    ),
    Case(
        name="add",
        size="4096x1024",
        inputs=[(4096, 1024), (4096, 1024)],
        weights=[],
        output=(4096, 1024),
        topi=topi.add,
        numpy=np.add,
        onnx="Add",
    ),
    Case(
        name="transpose",
        size="2048x1536",
        inputs=[(2048, 1536)],
        weights=[],
        output=(1536, 2048),
        topi=topi.transpose,
        numpy=lambda x, out: np.copyto(out, x.T),
        onnx="Transpose",
    ),
    Case(
        name="column_sum",
        size="4096x1024",
        inputs=[(4096, 1024)],
        weights=[],
        output=(1024,),
        topi=lambda x: topi.sum(x, axis=0),
        numpy=lambda x, out: np.sum(x, axis=0, out=out),
        onnx="ReduceSum",
        onnx_attributes={"axes": [0], "keepdims": 0},
    ),
]
