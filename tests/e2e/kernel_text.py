"""Builds and runs a native kernel from its body and its arrays."""

from textwrap import dedent, indent

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def script(body, **tensors):
    """A function of those arrays, whose body starts on line 4."""
    parameters = (f'{name}: T.Buffer({a.shape}, "{a.dtype}")' for name, a in tensors.items())
    return f"""from tvm.tirx.layout import R, S, laneid, tid_in_wg, tx, warpid
@T.prim_func
def f({", ".join(parameters)}):
{indent(dedent(body).strip(), "    ")}
"""


def run(client, body, target="sim", **tensors):
    client.compile(script(body, **tensors), target=target)["f"](*tensors.values())


def kernel(body, **tensors):
    """A script that is all one launch. Its body starts on line 5."""
    return script(f"T.device_entry()\n{dedent(body).strip()}", **tensors)


def launch(client, body, target="sim", **tensors):
    client.compile(kernel(body, **tensors), target=target)["f"](*tensors.values())


def ptx(client, body, target="cuda:sm_90a", **tensors):
    return client.show(kernel(body, **tensors), stage="ptx", target=target)


def small(*shape, dtype="float16", seed=0):
    """Integers, so that their products' sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def panels(rows, columns, width, swizzled=True, size=2):
    """A layout of panels that are `width` elements wide, with the hardware's swizzle."""
    tile = f"TileLayout(S[({rows}, {columns // width}, {width}) : ({width}, {rows * width}, 1)])"
    run = 16 // size
    base, bits = run.bit_length() - 1, (width // run).bit_length() - 1
    return f"ComposeLayout({base}, {bits}, 3, {tile})" if swizzled and bits else tile


def fragment(rows, columns, warps=1):
    """The layout of an accumulator or a left factor, in which each warp has 16 rows at a time."""
    extents = (rows // 16 // warps, warps, 2, 8, columns // 8, 4, 2)
    strides = f"{columns // 2}, 1 @ warpid, 2, 4 @ laneid, 4, 1 @ laneid, 1"
    return f"TileLayout(S[{extents} : ({strides})])"


def right_fragment(depth, columns):
    extents = (depth // 8, 4, 2, columns // 8, 8)
    return f"TileLayout(S[{extents} : (2, 1 @ laneid, 1, {depth // 4}, 4 @ laneid)])"
