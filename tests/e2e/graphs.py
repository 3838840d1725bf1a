"""The programs that the clients' tests compile."""

import numpy as np

from program_text import cite, vector

# Several requests' worth, and not a whole number of them.
BIAS = np.random.default_rng(0).random(700_001, np.float32)

_KERNELS = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(a: T.Buffer(("n",), "float32"), b: T.Buffer(("n",), "float32"), c: T.Buffer(("n",))):
        for i in range(n):
            c[i] = a[i] + b[i]

    @T.prim_func(private=True)
    def bump(a: T.Buffer(("n",), "float32")):
        for i in range(n):
            a[i] = a[i] + T.float32(1)
"""

SHAPES = f"""{_KERNELS}
    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        n = T.int64()
        a = R.call_tir(Module.add, (x, y), out_ty=R.Tensor((n,), "float32"))
        b = R.call_tir(Module.add, (a, y), out_ty=R.Tensor((n,), "float32"))
        c = R.call_tir_inplace(Module.bump, (b,), [0], out_ty=R.Tensor((n,), "float32"))
        return c

    @R.function
    def grouped(pair: R.Tuple(R.Tensor(("n",), "float32"), R.Tensor(("n",), "float32"))):
        n = T.int64()
        total = R.call_tir(Module.add, (pair[0], pair[1]), out_ty=R.Tensor((n,), "float32"))
        twice = R.call_tir(Module.add, (total, total), out_ty=R.Tensor((n,), "float32"))
        return (total, (R.prim_value(n), twice))

    @R.function
    def step(state: R.Tensor(("n",), "float32")):
        n = T.int64()
        after = R.call_tir_inplace(Module.bump, (state,), [0], out_ty=R.Tensor((n,), "float32"))
        return after
"""


def biased(weight):
    """A program that adds a vector, which it cites by its hash."""
    tensor = vector(len(weight))
    return f"""{_KERNELS}
    @R.function
    def forward(x: {tensor}):
        bias = {cite(weight)}
        y = R.call_tir(Module.add, (x, bias), out_ty={tensor})
        return y
"""
