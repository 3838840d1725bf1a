"""The arrays that tests pass to kernels."""

import numpy as np


def zeros(*shape, dtype="int32"):
    return np.zeros(shape, dtype)


def counting(*shape, dtype="int32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def floats(*shape):
    return np.ones(shape, np.float32)


def ramp(size, dtype="float32"):
    return np.arange(size, dtype=dtype)


def grid(rows=4, columns=6):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    memory = bytearray(b"\0" + array.tobytes())
    return np.frombuffer(memory, array.dtype, offset=1).reshape(array.shape)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


class ForeignTensor:
    """An array of another library."""

    def __init__(self, array, device=(1, 0)):
        self._array, self._device = array, device

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device
