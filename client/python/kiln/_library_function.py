"""Calls a kernel or a program in this process."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln import _dlpack
from kiln import _library_abi as abi
from kiln._dlpack import DLManagedTensorVersioned, lender
from kiln._errors import LaunchError, LaunchErrorKind
from kiln._gpu_array import GpuArray, stream_handle
from kiln._parameter import Parameter
from kiln._program import flattened, grouped
from kiln.v1 import library_pb2

_pack_signed, _pack_unsigned = abi.SIGNED_VALUE.pack, abi.UNSIGNED_VALUE.pack
_VALUE_BYTES = abi.SIGNED_VALUE.size


class LibraryFunction:
    """A kernel or a program of a Library. It takes DLPack tensors and numbers, in order."""

    def __init__(
        self,
        handle: abi.Handle,
        index: int,
        function: library_pb2.LibraryContents.Function,
        on_gpu: bool,
    ) -> None:
        self.name: str = function.name
        self.parameters = tuple(map(Parameter._from_message, function.parameters))
        # The dtype of the scalar that a kernel returns, if it returns one.
        self.result: str | None = function.result or None
        self._handle = handle
        self._call = functools.partial(handle.call, index)
        self._on_gpu = on_gpu
        self._grouping = function.grouping if function.HasField("grouping") else None
        self._result_count = 1 if function.result else function.results

    def __call__(self, *args: Any, stream: object = None) -> Any:
        """Runs it on the tensors' own memory, and returns what it returns.

        On a GPU it is queued on `stream`, or else on the current one of the tensors' framework.
        """
        given: Sequence[Any] = args if self._grouping is None else flattened(self.name, args)
        queue = None
        if self._on_gpu:
            stream = _current_stream(given) if stream is None else stream
            queue = stream_handle(stream)
        if len(given) != len(self.parameters):
            # The library has the words for that.
            raise abi.error_at(self._call(bytes(_VALUE_BYTES * len(given)), len(given), None, None))
        values = b""
        loans = []
        for value, parameter in zip(given, self.parameters):  # noqa: B905 (`strict` is slow)
            if parameter.shape is None:
                values += self._scalar(parameter, value)
                continue
            try:
                loan = lender(value.__class__)(value, queue)
            except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
                raise self._unusable(parameter, value, error) from None
            loans.append(loan)
            values += _pack_unsigned(abi.TENSOR if loan[1] else abi.READ_ONLY_TENSOR, 0, loan[0])

        count = self._result_count
        results = (ctypes.c_char * (count * _VALUE_BYTES))() if count else None
        if failure := self._call(values, len(given), results, queue and ctypes.c_void_p(queue)):
            raise abi.error_at(failure)
        if self._grouping is None:
            return results and _number(results.raw)
        raw = results.raw if results else b""
        made = [
            self._result(raw[start : start + _VALUE_BYTES], loans, stream)
            for start in range(0, len(raw), _VALUE_BYTES)
        ]
        return grouped(self._grouping, iter(made))

    def __repr__(self) -> str:
        result = f" -> {self.result}" if self.result else ""
        return f"<kiln.LibraryFunction {self.name}({', '.join(map(str, self.parameters))}){result}>"

    def _scalar(self, parameter: Parameter, value: Any) -> bytes:
        is_wrapped = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
        number = value.item() if is_wrapped else value
        if isinstance(number, float):
            return abi.REAL_VALUE.pack(abi.REAL, 0, number)
        if not isinstance(number, int):
            raise self._refusal(parameter, f"expects a scalar of {parameter.dtype}", value)
        if -(1 << 63) <= number < 1 << 63:
            return _pack_signed(abi.BOOL if isinstance(number, bool) else abi.INTEGER, 0, number)
        if 0 <= number < 1 << 64:
            return _pack_unsigned(abi.UNSIGNED, 0, number)
        raise self._refusal(parameter, f"expects {parameter.dtype}, got {number.bit_length()} bits")

    def _unusable(self, parameter: Parameter, value: object, error: Exception) -> LaunchError:
        if _dlpack.is_tensor(value):
            return self._refusal(parameter, f"cannot be passed by DLPack: {error}")
        return self._refusal(parameter, f"expects a DLPack tensor of {parameter.type}", value)

    def _refusal(self, parameter: Parameter, why: str, *got: object) -> LaunchError:
        kinds = "".join(f", got {type(value).__name__}" for value in got)
        message = f"{self.name}: parameter '{parameter.name}' {why}{kinds}"
        return LaunchError(message, LaunchErrorKind.BAD_ARGUMENT)

    def _result(self, value: bytes, loans: list[_dlpack.Loan], stream: object) -> object:
        tag, viewed, address = abi.UNSIGNED_VALUE.unpack(value)
        if tag != abi.NEW_TENSOR:
            return _number(value)
        managed = DLManagedTensorVersioned.from_address(address)
        owner = _Owner(managed, loans if viewed else None)
        array = _dlpack.view(managed.tensor, True, owner)
        if not self._on_gpu:
            return array
        return GpuArray(array, managed.tensor.device_id, stream, self._handle)


class _Owner:
    """Deletes a result, and until then keeps any arguments that it views."""

    def __init__(self, managed: DLManagedTensorVersioned, viewed: object) -> None:
        self._viewed = viewed
        abi.when_dropped(self, managed.deleter, ctypes.addressof(managed))


def _number(value: bytes) -> bool | int | float:
    tag, _, integer = abi.SIGNED_VALUE.unpack(value)
    if tag == abi.REAL:
        return float(abi.REAL_VALUE.unpack(value)[2])
    if tag == abi.BOOL:
        return bool(integer)
    return int(integer % (1 << 64) if tag == abi.UNSIGNED else integer)


def _current_stream(values: Sequence[Any]) -> object:
    """That of the first tensor that has one."""
    for value in values:
        stream = value.stream if isinstance(value, GpuArray) else _dlpack.current_stream(value)
        if stream is not None:
            return stream
    return _dlpack.LEGACY_STREAM
