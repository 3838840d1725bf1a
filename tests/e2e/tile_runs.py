"""Runs tile calls on the simulator, and shows what the compiler made of them."""

import re

import numpy as np

from kernel_text import kernel
from outcomes import mistakes

# An mma accumulator of 64 rows for four warps, with any multiple of 8 columns, and one value for
# each of its rows.
FRAGMENT = "S[(4, 2, 8, {0} // 8, 4, 2) : (32 @ tx, 2, 4 @ tx, 4, 1 @ tx, 1)]".format
ROWS = "S[(4, 2, 8) : (32 @ tx, 1, 4 @ tx)] + R[4 : 1 @ tx]"
SWIZZLED = "ComposeLayout(3, 3, 3, TileLayout(S[(16, 64) : (64, 1)]))"


def spread(shape, layout, dtype="float32"):
    return f'T.alloc_local({shape}, "{dtype}", layout=TileLayout({layout}))'


def script(body, tensors):
    """A kernel of those arrays, whose body starts on line 6."""
    return "from tvm.script.tirx import tile as Tx\n" + kernel(body, **tensors)


class Ran:
    """A kernel that has run on its tensors, and what the compiler says of it."""

    def __init__(self, client, body, **tensors):
        self.client, self.source = client, script(body, tensors)
        # Checking every index would keep some accesses narrow. The simulator checks addresses.
        client.compile(self.source, target="sim", check="data")["f"](*tensors.values())

    def show(self, stage):
        return self.client.show(self.source, stage, target="cuda:sm_90a")

    def variants(self):
        return re.findall(r"^  line \d+: .*: (\S+)$", self.show("tiles"), re.MULTILINE)

    def barriers(self):
        return len(re.findall(r"_sync\(\)|warpgroup_sync", self.show("lowered")))

    def stays_in_registers(self):
        return not re.search(r"\.local|\.shared|bar\.", self.show("ptx"))


def numbers(*shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums are exact."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(dtype)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def refusal(client, body, **tensors):
    first = mistakes(client.compile, script(body, tensors), "sim").diagnostics[0]
    return first.line, first.message
