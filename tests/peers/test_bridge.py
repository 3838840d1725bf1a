"""What `client.compile`, `kiln.tvm.compile` and `kiln.tvm.offload` take, refuse and leave alone."""

import tomllib

import ml_dtypes
import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te
from tvm.relax import op, transform
from tvm.relax.frontend import detach_params, nn
from tvm.s_tir import dlight

import kiln
from checkout import ROOT
from kiln.tvm._export import to_source
from models import assert_same, graph, to_tvm, virtual_machine
from processes import output_of, python

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 8)).astype(np.float32)
W = RANDOM.normal(size=(8, 8)).astype(np.float32)
ROWS = (("n", 8), "float32")
DEFAULT = relax.get_pipeline("default_build")


def layer(w=W):
    return graph(lambda x: op.nn.relu(op.linear(op.concat([x, x]), relax.const(w))), x=ROWS)


def layer_of(x, w=W):
    return np.maximum(np.concatenate([x, x]) @ w.T, 0)


def script(text):
    return tvm.script.from_source("@I.ir_module\nclass Module:" + text)


def test_importing_kiln_does_not_import_tvm():
    with python("kiln.tvm.compile; print({'tvm', 'tvm_ffi'} & set(sys.modules))") as process:
        assert output_of(process) == "set()\n"


def test_the_extra_has_the_versions_that_are_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    tested = (ROOT / "tests/peers/requirements.txt").read_text().split()
    assert project["optional-dependencies"]["tvm"] == [each for each in tested if "tvm" in each]


def test_a_kernel_keeps_the_constant_that_tvms_printer_would_lose(client):
    x = te.placeholder((4,), "float64")
    kernel = te.create_prim_func(
        [x, te.compute((4,), lambda i: x[i] * tvm.tirx.const(1e-30, "float64"))]
    )
    for source in (kernel, tvm.IRModule({"main": kernel})):
        out = np.zeros(4)
        client.compile(source)["main"](np.ones(4), out)
        assert list(out) == [1e-30] * 4


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.bool_, np.int8])
def test_a_weight_is_neither_copied_nor_in_the_source(client, dtype):
    values = RANDOM.integers(0, 2, (300, 1000)).astype(dtype)
    weight = relax.const(values, values.dtype.name)
    module = transform.LegalizeOps()(graph(lambda i: op.take(weight, i, 0), i=((2,), "int64")))
    source, weights = to_source(module)
    assert len(source) < values.size // 4
    assert [each.ctypes.data for each in weights.values()] == [weight.value.data_ptr()]
    np.testing.assert_array_equal(client.compile(module)["main"](np.array([7, 2])), values[[7, 2]])


def test_a_cited_weight_gives_the_handle_that_its_bytes_would(client):
    module = kiln.tvm.lower(layer())
    assert client.compile(module).handle == client.compile(tvm.ir.save_json(module)).handle


STAGES = {
    "imported": [],
    "not dataflow": [transform.ToNonDataflow()],
    "legalised": [transform.LegalizeOps()],
    "grouped": [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()],
    "fused": [relax.get_pipeline("zero")],
    "lowered by Kiln": [kiln.tvm.lower],
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_module_at_any_stage_runs_and_is_not_changed(client, stage):
    module = graph(lambda x: op.nn.relu(op.linear(x, relax.const(W))), x=ROWS)
    for step in STAGES[stage]:
        module = step(module)
    before = tvm.ir.save_json(module)
    assert_same(kiln.tvm.compile(module, client)["main"](X), np.maximum(X @ W.T, 0))
    assert tvm.ir.save_json(module) == before


def test_lowering_leaves_few_kernels_and_keeps_work_on_weights_apart(client):
    def body(x):
        y = op.reshape(op.linear(x, relax.const(W), relax.const(W[0])), (x.ty.shape[0], 2, 4))
        centred = y - op.mean(y, -1, keepdims=True)
        return centred / op.sqrt(op.mean(centred * centred, -1, keepdims=True))

    lowered = kiln.tvm.lower(graph(body, x=ROWS))
    calls = [binding.value for binding in lowered["main"].body.blocks[0].bindings]
    names = [c.args[0].name_hint if c.op.name == "relax.call_tir" else c.op.name for c in calls]
    norm = "mean_subtract_multiply_sqrt_divide"
    assert names == ["transpose", "matmul_add", "relax.reshape", norm]
    profile = client.compile(lowered)["main"].profile(X, repeat=1)
    # The transpose has run at load, and the plan fuses the rest.
    assert [each.name for each in profile] == [f"{norm}_fused"]


def test_private_functions_and_handwritten_kernels(client):
    module = script("""
    @T.prim_func(s_tir=True)
    def running_sum(a: T.Buffer((3, 8), "float32"), b: T.Buffer((3, 8), "float32")):
        for i, j in T.grid(3, 8):
            b[i, j] = a[i, j] + T.if_then_else(j > 0, b[i, j - 1], T.float32(0))

    @R.function(private=True)
    def twice(x: R.Tensor((3, 8), "float32")):
        return R.add(x, x)

    @R.function
    def main(x: R.Tensor((3, 8), "float32")):
        y = R.call_tir(Module.running_sum, (Module.twice(x),), R.Tensor((3, 8), "float32"))
        return Module.twice(y)
    """)
    model = kiln.tvm.compile(module, client)
    assert list(model.programs) == ["main"]
    offloaded = virtual_machine(module, kiln.tvm.offload(client))
    assert_same([model["main"](X), offloaded["main"](to_tvm(X))], [4 * X.cumsum(1)] * 2)


def test_a_callee_with_sizes_of_its_own_is_fused_with_its_caller(client):
    module = script("""
    @R.function(private=True)
    def squared(x: R.Tensor(("m", 8), "float32")):
        return R.multiply(x, x)

    @R.function
    def main(x: R.Tensor(("n", 8), "float32")):
        return Module.squared(Module.squared(R.concat([x, x])))
    """)
    for stage in (module, transform.LegalizeOps()(module)):
        model = kiln.tvm.compile(stage, client)
        assert len(model.kernels) == 1
        assert_same(model["main"](X), np.concatenate([X, X]) ** 4)


def test_a_schedule_of_tvms_for_a_gpu_is_kept(client):
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
    with target:
        schedule = dlight.ApplyDefaultSchedule(dlight.gpu.Matmul(), dlight.gpu.Fallback())
        module = schedule(transform.LegalizeOps()(layer()))
    assert len(kiln.tvm.compile(module, client, target).kernels) == 4
    assert_same(kiln.tvm.compile(module, client, "sim")["main"](X), layer_of(X))


INCREMENT = """
    @T.prim_func(private=True, s_tir=True)
    def increment(a: T.Buffer((3, 8), "float32")):
        for i, j in T.grid(3, 8):
            with T.sblock("increment"):
                vi, vj = T.axis.remap("SS", [i, j])
                a[vi, vj] = a[vi, vj] + T.float32(1)
"""
IN_PLACE = f"""{INCREMENT}
    @R.function
    def main(x: R.Tensor((3, 8), "float32")):
        with R.dataflow():
            y = R.negative(x)
            before = R.exp(y)
            after = R.call_tir_inplace(Module.increment, (y,), [0], R.Tensor((3, 8), "float32"))
            zeros = R.zeros((3, 8), "float32")
            ones = R.call_tir_inplace(Module.increment, (zeros,), [0], R.Tensor((3, 8), "float32"))
            out = before * after + ones
            R.output(out)
        return out
"""


def test_neither_fusing_nor_folding_passes_a_write_in_place(client):
    program = kiln.tvm.compile(script(IN_PLACE), client)["main"]
    offloaded = virtual_machine(script(IN_PLACE), kiln.tvm.offload(client))["main"]
    for _ in range(2):
        assert_same([program(X), offloaded(to_tvm(X))], [np.exp(-X) * (1 - X) + 1] * 2)


def test_a_write_in_place_happens_though_its_result_is_unused(client):
    module = script(f"""{INCREMENT}
    @R.function
    def main(x: R.Tensor((3, 8), "float32")):
        unused = R.call_tir_inplace(Module.increment, (x,), [0], R.Tensor((3, 8), "float32"))
        return R.tuple()
    """)
    resident, tvms = client.tensor(X), to_tvm(X)
    kiln.tvm.compile(module, client)["main"](resident)
    virtual_machine(module, kiln.tvm.offload(client))["main"](tvms)
    assert_same([resident, tvms], [X + 1] * 2)


def test_main_needs_no_symbol(client):
    main = layer()["main"].without_attr("global_symbol")
    for source in (main, tvm.IRModule({"main": main})):
        assert_same(kiln.tvm.compile(source, client)["main"](X), layer_of(X))


def linear(**spec):
    inputs = {"x": nn.spec.Tensor(["n", 8], "float32"), "$": spec}
    return nn.Linear(8, 8).export_tvm({"forward": inputs}, debug=bool(spec.get("effect_mode")))[0]


@pytest.mark.parametrize("mode", ["plain", "packed"])
@pytest.mark.parametrize(
    "params", [{"weight": W, "bias": W[0]}, [W, W[0]], {"forward": to_tvm([W, W[0]])}]
)
def test_params_become_weights(client, mode, params):
    module = linear(param_mode=mode)
    before = tvm.ir.save_json(module)
    assert_same(kiln.tvm.compile(module, client, params=params)["forward"](X), X @ W.T + W[0])
    assert tvm.ir.save_json(module) == before


def test_exported_params_are_not_bound_in_a_subroutine_that_shares_their_names(client):
    class Layer(nn.Linear):
        define_subroutine = True

        def forward(self, x: nn.Tensor):
            return super().forward(x)

    class Model(nn.Module):
        def __init__(self):
            self.first, self.second = (Layer(8, 8, bias=False) for _ in range(2))
            self.first.weight.data, self.second.weight.data = W, -W

        def forward(self, x):
            return self.second(self.first(x))

    module, named = Model().export_tvm({"forward": {"x": nn.spec.Tensor(["n", 8], "float32")}})
    assert len(module.functions) > 1
    assert_same(kiln.tvm.compile(module, client, params=named)["forward"](X), X @ W.T @ -W.T)


def test_params_that_an_importer_attached_stay_out_of_the_source(client):
    module = linear()
    module["forward"] = module["forward"].with_attr("params", to_tvm([W, W[0]]))
    detached, params = detach_params(module)
    sources = [to_source(kiln.tvm.lower(each))[0] for each in (module, detached)]
    assert sources[0] == sources[1]
    assert_same(kiln.tvm.compile(detached, client, params=params)["forward"](X), X @ W.T + W[0])


@pytest.mark.parametrize(
    ("mode", "params", "message"),
    [
        ("plain", {"wieght": W}, "no parameter 'wieght'"),
        ("plain", [W], "2 parameters past its inputs, but params lists 1"),
        ("plain", {"bias": W}, "'bias' is .*8,.* given .*8, 8"),
        ("plain", {"bias": np.zeros(8)}, "'bias' is .*float32.* given .*float64"),
        ("plain", {"bias": None}, "arrays, not NoneType"),
        ("packed", {"bias": W[0]}, "but not 'weight'"),
    ],
)
def test_wrong_params_are_named(mode, params, message):
    with pytest.raises(kiln.InvalidArgumentError, match=message):
        kiln.tvm.lower(linear(param_mode=mode), params)


def test_the_effect_of_a_debug_export_is_passed_on(client):
    model = kiln.tvm.compile(linear(effect_mode="plain"), client, params=[W, W[0]])
    _, effects = model["forward"](X, *model["_initialize_effect"]())
    assert_same(model["forward"](X, *effects)[0], X @ W.T + W[0])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("return R.unique(x)", "unique"),
        ('return R.call_pure_packed("mine", x, ty_args=R.Tensor((4,), "float32"))', "mine"),
        ("if c:\n            y = x\n        else:\n            y = -x\n        return y", "If"),
        ("return R.exp(unknown)", "R.exp.*shape"),
    ],
)
def test_what_a_program_cannot_do_is_refused_by_name(client, body, name):
    module = script(f"""
    @R.function
    def main(x: R.Tensor((4,), "float32"), c: R.Tensor((), "bool"), unknown: R.Tensor(None, "float32", ndim=1)):
        {body}
    """)  # noqa: E501
    with pytest.raises(kiln.CompileError, match=name):
        kiln.tvm.compile(module, client)


def test_a_module_that_is_not_legalised_or_is_the_vms_is_refused(client):
    with pytest.raises(kiln.CompileError, match=r"concat.*LegalizeOps"):
        client.compile(layer())
    for pipeline in (DEFAULT, kiln.tvm.offload(client)):
        with pytest.raises(kiln.CompileError, match="TVM's virtual machine"):
            kiln.tvm.compile(pipeline(layer()), client)


def test_a_wrong_argument_is_named(client):
    with pytest.raises(kiln.InvalidArgumentError, match="IRModule, not str"):
        kiln.tvm.compile("model.onnx", client)
    with pytest.raises(kiln.InvalidArgumentError, match=r"connect\(\), not str"):
        kiln.tvm.compile(layer(), "cpu")
    with pytest.raises(kiln.InvalidArgumentError, match=r"not IRModule: call offload\(client\)"):
        kiln.tvm.offload(layer())


# Each gives an executable, from a module and the pass.
BUILDS = {
    "as the pipeline": lambda m, offload: tvm.compile(m, "llvm", relax_pipeline=offload),
    "in a pipeline": lambda m, offload: relax.build(
        m, "llvm", relax_pipeline=tvm.transform.Sequential([DEFAULT, offload])
    ),
    "after the pipeline": lambda m, offload: relax.build(
        offload(DEFAULT(m)), "llvm", relax_pipeline=None
    ),
    "before the pipeline": lambda m, offload: tvm.compile(offload(m), "llvm"),
}


@pytest.mark.parametrize("way", BUILDS)
def test_offloading_with_symbolic_shapes(client, way):
    executable = BUILDS[way](layer(), kiln.tvm.offload(client))
    main = relax.VirtualMachine(executable.mod, tvm.cpu())["main"]
    for x in (X, X[:1]):
        assert_same(main(to_tvm(x)), layer_of(x))


def test_an_offloaded_executable_is_run_and_exported_like_any_other(client, tmp_path, monkeypatch):
    executable = tvm.compile(layer(), "llvm", relax_pipeline=kiln.tvm.offload(client))
    client.close()
    executable.export_library(tmp_path / "model.so")
    for each in (executable, tvm.runtime.load_module(str(tmp_path / "model.so"))):
        assert_same(relax.VirtualMachine(each, tvm.cpu())["main"](to_tvm(X)), layer_of(X))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(RuntimeError, match="TMPDIR"):
        relax.VirtualMachine(executable.mod, tvm.cpu())["main"](to_tvm(X))


def test_offloading_is_for_the_cpu_that_the_build_names(client):
    def build(**attributes):
        target = tvm.target.Target({"kind": "llvm", **attributes})
        return tvm.compile(layer(), target, relax_pipeline=kiln.tvm.offload(client))

    assert "cpu:x86-64-v2" in build(mcpu="x86-64-v2").mod.imports[-1].inspect_source()
    with pytest.raises(RuntimeError, match="aarch64"):
        build(mtriple="aarch64-linux-gnu")


def test_offloading_a_function_that_only_computes_a_shape(client):
    module = graph(lambda x: relax.ShapeExpr([2 * x.ty.shape[0]]), x=ROWS)
    assert list(virtual_machine(module, kiln.tvm.offload(client))["main"](to_tvm(X))) == [6]


def test_offloading_takes_every_kernel_and_registers_nothing(client):
    names = set(tvm_ffi.registry.list_global_func_names())
    module = DEFAULT(layer())
    offloaded = kiln.tvm.offload(client)(module)
    assert isinstance(module["shape_func"], tvm.tirx.PrimFunc)
    assert {type(f) for f in offloaded.functions.values()} == {relax.Function, relax.ExternFunc}
    assert set(tvm_ffi.registry.list_global_func_names()) == names


def test_offloaded_models_keep_their_own_kernels_of_one_name(client):
    offload = kiln.tvm.offload(client)
    modules = [graph(lambda x, k=k: x * relax.const(k, "float32"), x=ROWS) for k in (2, 3, 4)]
    machines = [virtual_machine(module, offload) for module in modules]
    client.close()
    assert_same([vm["main"](to_tvm(X)) for vm in machines], [2 * X, 3 * X, 4 * X])


def test_an_offloaded_model_may_sort_branch_and_fail(client):
    module = script("""
    @R.function
    def main(x: R.Tensor((8,), "float32"), i: R.Tensor((1,), "int64"), c: R.Tensor((), "bool")):
        if c:
            y = R.sort(x)
        else:
            y = R.negative(x)
        return R.take(y, i, axis=0)
    """)
    offload = kiln.tvm.offload(client)
    for pipeline in (offload, tvm.transform.Sequential([DEFAULT, offload])):
        main = virtual_machine(module, pipeline)["main"]
        assert_same(main(*to_tvm([X[0], np.array([0]), np.array(True)])), X[0].min(keepdims=True))
        assert_same(main(*to_tvm([X[0], np.array([0]), np.array(False)])), -X[0, :1])
        with pytest.raises(Exception, match="bounds"):
            main(*to_tvm([X[0], np.array([8]), np.array(True)]))
