"""Sets up one case in each system, with its arguments in place and its output allocated."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import onednn
import onnx
import onnxruntime
import tvm
from case import TVM_TARGET, Case, Operand
from timing import Runner, timed_from_python
from tvm import relax

import kiln

THREADS = len(os.sched_getaffinity(0))
# Some of ONNX Runtime's rewrites know only the older one, which is used if it has the operators.
ONNX_OPSETS = (17, 23)

Arrays = list[np.ndarray]


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as Kiln's and TVM's own tensors do."""
    storage = np.empty(array.nbytes + 64, np.uint8)
    start = -storage.ctypes.data % 64
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def unwritten_output(case: Case) -> np.ndarray:
    dtype = case.output.numpy_dtype
    return np.full(case.output.shape, np.nan if dtype.kind == "f" else np.iinfo(dtype).min, dtype)


def inputs_among(case: Case, arguments: Arrays) -> dict[str, np.ndarray]:
    """Those that are not weights."""
    return {f"x{i}": x for i, x in enumerate(arguments) if not case.operands[i].constant}


def kiln_kernel(client: kiln.Client, target: str, case: Case, arguments: Arrays) -> Runner:
    """Takes its weights as arguments, so it cannot pack them ahead."""
    kernel = client.compile(case.prim_func().script(), target)[case.name]
    tensors = [client.tensor(array) for array in [*arguments, unwritten_output(case)]]
    return Runner(lambda repeat: kernel.time(*tensors, repeat=repeat), tensors[-1].numpy)


def relax_module(case: Case, arguments: Arrays) -> tvm.IRModule:
    """One call of the kernel, with its weights as constants."""
    variables: dict[str, tvm.tirx.Var] = {}

    def type_of(operand: Operand) -> relax.TensorType:
        return relax.TensorType(operand.extents(variables), operand.dtype)

    values = [
        relax.const(array, operand.dtype) if operand.constant else relax.Var("x", type_of(operand))
        for operand, array in zip(case.operands, arguments, strict=True)
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", [value for value in values if isinstance(value, relax.Var)]):
        kernel = builder.add_func(case.prim_func().without_attr("global_symbol"), case.name)
        builder.emit_func_output(builder.emit(relax.call_tir(kernel, values, type_of(case.output))))
    return builder.get()


def kiln_program(client: kiln.Client, target: str, case: Case, arguments: Arrays) -> Runner:
    program = client.compile(relax_module(case, arguments), target)["main"]
    tensors = [client.tensor(array) for array in inputs_among(case, arguments).values()]
    return Runner(
        lambda repeat: program.time(*tensors, repeat=repeat), lambda: program(*tensors).numpy()
    )


def onnx_model(case: Case, nodes: str, arguments: Arrays) -> onnx.ModelProto:
    def describe(name: str, operand: Operand) -> onnx.ValueInfoProto:
        dtype = onnx.helper.np_dtype_to_tensor_dtype(operand.numpy_dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, operand.shape)

    graph = onnx.parser.parse_graph(f"{case.name} () => () {{ {nodes} }}")
    graph.output.append(describe("out", case.output))
    for i, operand in enumerate(case.operands):
        if operand.constant:
            graph.initializer.append(onnx.numpy_helper.from_array(arguments[i], f"x{i}"))
        else:
            graph.input.append(describe(f"x{i}", operand))
    standard = [node.op_type for node in graph.node if not node.domain]
    opset = next(n for n in ONNX_OPSETS if all(onnx.defs.has(name, n) for name in standard))
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)]
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def onnx_runtime_runner(case: Case, nodes: str, arguments: Arrays) -> Runner:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        onnx_model(case, nodes, arguments).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    out = aligned(unwritten_output(case))
    binding = session.io_binding()
    for name, array in inputs_among(case, arguments).items():
        binding.bind_cpu_input(name, aligned(array))
    binding.bind_ortvalue_output("out", onnxruntime.OrtValue.ortvalue_from_numpy(out))
    return timed_from_python(lambda: session.run_with_iobinding(binding), lambda: out)


def onnx_runtime_forms(case: Case, arguments: Arrays, _: ExitStack) -> Iterator[Runner]:
    return (onnx_runtime_runner(case, nodes, arguments) for nodes in case.onnx)


def onednn_runner(case: Case, form: Callable, arguments: Arrays, cleanup: ExitStack) -> Runner:
    *arrays, out = map(aligned, [*arguments, unwritten_output(case)])
    plan = onednn.Plan()
    cleanup.callback(plan.close)
    form(plan, *arrays, out)

    def output() -> np.ndarray:
        plan.finish()
        return out

    return timed_from_python(plan.run, output)


def onednn_forms(case: Case, arguments: Arrays, cleanup: ExitStack) -> Iterator[Runner]:
    for form in case.onednn:
        try:
            yield onednn_runner(case, form, arguments, cleanup)
        except onednn.UnimplementedError:
            continue


def numpy_forms(case: Case, arguments: Arrays, _: ExitStack) -> Iterator[Runner]:
    if case.set == "float32":  # It has no product that sums in a wider type.
        *arrays, out = map(aligned, [*arguments, unwritten_output(case)])
        yield timed_from_python(lambda: case.numpy(*arrays, out=out), lambda: out)


def tvm_forms(case: Case, arguments: Arrays, _: ExitStack) -> Iterator[Runner]:
    function = tvm.compile(case.prim_func(), TVM_TARGET).jit()[case.name]
    tensors = [tvm.runtime.tensor(array) for array in [*arguments, unwritten_output(case)]]
    yield timed_from_python(lambda: function(*tensors), tensors[-1].numpy)


PEERS = {
    "ONNX Runtime": onnx_runtime_forms,
    "oneDNN": onednn_forms,
    "NumPy": numpy_forms,
    "TVM": tvm_forms,
}
