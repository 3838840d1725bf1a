"""Sets up one case in each system, with its arguments in place and its output allocated."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import tvm

THREADS = len(os.sched_getaffinity(0))
TVM_TARGET = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}


@dataclass(frozen=True)
class Runner:
    time: Callable[[int], list[float]]  # Runs so many times; returns the seconds that each took.
    output: Callable[[], np.ndarray]


def time_calls(call, repeat):
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def timed_from_python(call, output):
    return Runner(lambda repeat: time_calls(call, repeat), output)


def aligned(array):
    """A copy that starts on a cache line, as Kiln's and TVM's own tensors do."""
    storage = np.empty(array.nbytes + 64, np.uint8)
    start = -storage.ctypes.data % 64
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def unwritten_output(case):
    return np.full(case.output, np.nan, np.float32)


def kiln_runners(client, kernel, case, arguments):
    """Returns the kernel as timed in the executor, and as seen from Python."""
    tensors = [client.tensor(array) for array in [*arguments, unwritten_output(case)]]
    return (
        Runner(lambda repeat: kernel.time(*tensors, repeat=repeat), tensors[-1].numpy),
        timed_from_python(lambda: kernel(*tensors), tensors[-1].numpy),
    )


def onnx_model(case, arguments):
    def describe(name, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    values = {f"x{i}": array for i, array in enumerate(arguments)}
    attributes = dict(case.onnx_attributes)
    if "axes" in attributes:  # Since opset 13, a reduction takes them as an operand.
        values["axes"] = np.array(attributes.pop("axes"))
    constants = list(values)[len(case.inputs) :]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(case.onnx, list(values), ["out"], **attributes)],
        case.name,
        [describe(f"x{i}", shape) for i, shape in enumerate(case.inputs)],
        [describe("out", case.output)],
        [onnx.numpy_helper.from_array(values[name], name) for name in constants],
    )
    return onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )


def onnx_runtime_runner(case, arguments):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        onnx_model(case, arguments).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    inputs = [aligned(array) for array in arguments[: len(case.inputs)]]
    out = aligned(unwritten_output(case))
    binding = session.io_binding()
    for i, array in enumerate(inputs):
        binding.bind_cpu_input(f"x{i}", array)
    binding.bind_ortvalue_output("out", onnxruntime.OrtValue.ortvalue_from_numpy(out))
    return timed_from_python(lambda: session.run_with_iobinding(binding), lambda: out)


def numpy_runner(case, arguments):
    *arrays, out = map(aligned, [*arguments, unwritten_output(case)])
    return timed_from_python(lambda: case.numpy(*arrays, out=out), lambda: out)


def tvm_runner(case, arguments):
    function = tvm.compile(case.prim_func(), TVM_TARGET).jit()[case.name]
    tensors = [tvm.runtime.tensor(array) for array in [*arguments, unwritten_output(case)]]
    return timed_from_python(lambda: function(*tensors), tensors[-1].numpy)


PEERS = {"ONNX Runtime": onnx_runtime_runner, "NumPy": numpy_runner, "TVM": tvm_runner}
