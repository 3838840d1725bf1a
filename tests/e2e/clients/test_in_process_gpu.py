"""Exported CUDA libraries, in processes whose libcuda is the stand-in."""

import numpy as np
import pytest

import graphs
import kiln
import library_kernels
import scripts
from processes import output_of, python
from stand_in_host import A100, H100, NOT_SUPPORTED, StandIn

TARGET = "cuda:sm_90a"
BIAS = np.arange(5, dtype=np.float32)

TOTAL = """\
@T.prim_func(s_tir=True)
def total(x: T.Buffer((n,), "int32")) -> T.int32:
    s = T.alloc_buffer((1,), "int32")
    s[0] = 0
    for i in range(n):
        s[0] = s[0] + x[i]
    return s[0]
"""
PRODUCT = """\
@T.prim_func(s_tir=True)
def product(a: T.Buffer((128, 128), "float16"), b: T.Buffer((128, 128), "float16"),
            c: T.Buffer((128, 128), "float32")):
    T.func_attr({"tirx.noalias": True})
    for i, j, k in T.grid(128, 128, 128):
        with T.sblock("c"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                c[vi, vj] = T.float32(0)
            c[vi, vj] += T.float32(a[vi, vk]) * T.float32(b[vk, vj])
"""
KERNELS = scripts.module(scripts.SCALE, scripts.TAKE, library_kernels.APART, TOTAL)

PRELUDE = """
from gpu_arrays import OnGpu, fetch
library = kiln.load(os.environ["LIBRARY"])
ramp = lambda size, dtype="float32": np.arange(size, dtype=dtype)
def failure(name, *arguments):
    try:
        library[name](*arguments)
    except kiln.LaunchError as error:
        print(error.kind, error)
"""


@pytest.fixture
def run(shared_daemon, client, tmp_path):
    """Runs lines of Python beside `library`, and gives what they print and the driver's calls."""

    def run(source, *lines, weights=(), **machine):
        host = StandIn(tmp_path, **machine)
        host.teach(shared_daemon, source, TARGET, weights=weights)
        client.compile(source, TARGET, weights=weights).export(path := tmp_path / "gpu.so")
        code = "\n".join([PRELUDE, *lines])
        with python(code, LD_LIBRARY_PATH=str(tmp_path), LIBRARY=str(path)) as process:
            return output_of(process).splitlines(), host.calls()

    return run


def test_a_launch_is_queued_on_the_callers_stream_and_nothing_waits(run):
    printed, calls = run(
        KERNELS,
        "x, y = OnGpu(ramp(4).reshape(2, 2)), OnGpu(ramp(4).reshape(2, 2))",
        "class Stream: cuda_stream = 77",
        "for stream in (None, 55, Stream()): library['scale'](x, 3, y, stream=stream)",
        "library['scale'](OnGpu(ramp(0).reshape(0, 2)), 3, OnGpu(ramp(0).reshape(0, 2)))",
        "print(fetch(y).tolist())",
    )
    assert printed == ["[[0.0, 3.0], [6.0, 9.0]]"]
    assert [calls[f"on stream {stream}"] for stream in (1, 55, 77)] == [1, 1, 1]
    assert (calls["launch"], calls["wait"], calls["fill"]) == (3, 0, 0)


@pytest.mark.parametrize("kind", ["TorchTensor", "CupyArray"])
def test_the_default_is_the_frameworks_stream_on_the_tensors_gpu(run, kind):
    printed, calls = run(
        KERNELS,
        f"from gpu_frameworks import state, {kind}",
        f"x, y = ({kind}(ramp(4).reshape(2, 2)) for _ in 'xy')",
        "library['scale'](x, 3, y)",
        "state.streams[0] = 55",
        "library['scale'](x, 3, y)",
        "library['scale'](x, 3, y, stream=77)",
        "print(state.waits, state.gpu)",
    )
    assert printed == ["[(77, 55), (77, 55)] 1"]
    assert [calls[f"on stream {stream}"] for stream in (1, 55, 77)] == [1, 1, 1]


def test_a_result_keeps_its_stream_alive(run):
    printed, _ = run(
        graphs.biased(BIAS),
        "class Stream: ptr, __del__ = 9, lambda _: print('destroyed')",
        "y = library['forward'](OnGpu(ramp(5)), stream=Stream())",
        "print(fetch(y)[1])",
        "del y",
        weights=[BIAS],
    )
    assert printed == ["2.0", "destroyed"]


def test_copies_results_faults_and_wrong_devices(run):
    printed, _ = run(
        KERNELS,
        "x, z = OnGpu(ramp(4), skew=4), OnGpu(ramp(4), skew=8)",
        "library['apart'](x, x, z)",
        "print(fetch(x), fetch(z), library['total'](OnGpu(ramp(100, 'int32'))))",
        "failure('take', x, OnGpu(np.array([1, 4])), OnGpu(ramp(2)))",
        "library['take'](x, OnGpu(np.array([3, 1, 0, 0])), z)",
        "print(fetch(z))",
        "failure('apart', x, ramp(4), z)",
        "failure('apart', x, OnGpu(ramp(4), gpu=1), z)",
    )
    assert printed == [
        "[3. 2. 1. 0.] [0. 2. 4. 6.] 4950",
        "fault take, line 17: index 4 is out of bounds for dimension 0 of 'table', whose extent is"
        " 4 (thread 0 of block 0)",
        "[0. 2. 3. 3.]",
        "bad_argument apart: parameter 'y' expects a tensor on a CUDA GPU, got one on the CPU",
        "bad_argument apart: parameter 'y' is on cuda:1, but those before it are on cuda:0",
    ]


def test_tensor_maps_are_encoded(client, run):
    assert "cp.async.bulk.tensor" in client.show(PRODUCT, "ptx", target=TARGET)
    printed, _ = run(
        PRODUCT,
        "a = np.random.default_rng(0).integers(-3, 4, (128, 128)).astype('float16')",
        "library['product'](OnGpu(a), OnGpu(a, skew=2), c := OnGpu(np.zeros(a.shape, 'float32')))",
        "print(np.array_equal(fetch(c), a.astype('float32') @ a))",
    )
    assert printed == ["True"]


def test_a_program_uploads_its_weights_once_and_frees_all_that_it_makes(run):
    printed, calls = run(
        graphs.biased(BIAS),
        "y = library['forward'](library['forward'](OnGpu(ramp(5)), stream=9))",
        "print(y, fetch(y))",
        "del y, library",
        "import gc; gc.collect()",
        weights=[BIAS],
    )
    assert printed == ["<kiln.GpuArray float32[5] on cuda:0> [ 0.  3.  6.  9. 12.]"]
    assert (calls["on stream 9"], calls["allocate 20"]) == (2, 3)
    assert calls["free"] >= 2  # The first library in a process stays, and so its weights.


def test_a_library_outlasts_its_launches(run):
    printed, calls = run(
        KERNELS,
        "library['scale'](x := OnGpu(ramp(4).reshape(2, 2)), 3, x)",
        "del library",
        "import gc; gc.collect()",
        "print(fetch(x).tolist())",
    )
    assert (printed, calls["unload"]) == (["[[0.0, 3.0], [6.0, 9.0]]"], 1)


def test_a_kernel_with_a_grids_barrier_ends_before_another_stream_can_start_it(run):
    printed, calls = run(
        scripts.GRIDS,
        "library['mirror'](OnGpu(ramp(3, 'int32')), y := OnGpu(ramp(3, 'int32')))",
        "print(fetch(y))",
    )
    assert (printed, calls["launch"], calls["wait"]) == (["[2 1 0]"], 1, 1)


def test_a_gpu_with_no_pools_has_temporaries(run):
    printed, _ = run(
        KERNELS,
        "print(library['total'](OnGpu(ramp(100, 'int32'))))",
        quirks={"cuMemPoolCreate": NOT_SUPPORTED},
    )
    assert printed == ["4950"]


def test_managed_memory_is_on_every_gpu(run):
    printed, _ = run(
        KERNELS,
        "x = OnGpu(ramp(4).reshape(2, 2), kind=kiln._dlpack.CUDA_MANAGED)",
        "library['scale'](x, 3, y := OnGpu(ramp(4).reshape(2, 2), gpu=1))",
        "print(fetch(y).tolist())",
        gpus=[H100, H100],
    )
    assert printed == ["[[0.0, 3.0], [6.0, 9.0]]"]


def test_an_empty_result_has_no_address(run):
    printed, _ = run(
        graphs.SHAPES,
        "capsule = library['main'](OnGpu(ramp(0)), OnGpu(ramp(0))).__dlpack__()",
        "print(kiln._dlpack.DLTensor.from_address(kiln._dlpack._open(capsule)[0]).data)",
    )
    assert printed == ["0"]


@pytest.mark.parametrize(
    ("machine", "complaint"),
    [
        ({"gpus": [A100]}, "compiled for sm_90a, but the GPU (Stand-in A100) is sm_80"),
        ({"gpus": [H100], "driver": 12040}, "by CUDA 13.0, but the driver supports only 12.4"),
    ],
)
def test_the_wrong_gpu_or_driver_is_refused(run, machine, complaint):
    [printed], _ = run(KERNELS, "failure('total', OnGpu(ramp(3, 'int32')))", **machine)
    assert printed.startswith("load_failed total: ") and complaint in printed


def test_a_cpu_kernel_refuses_a_tensor_on_a_gpu(client):
    class Elsewhere:
        def __dlpack__(self, **_):
            return kiln._dlpack.capsule(np.zeros(4, np.int32), (kiln._dlpack.CUDA, 3), True)

    with pytest.raises(
        kiln.LaunchError, match="'y' expects a tensor on the CPU, got one on cuda:3"
    ):
        client.compile(scripts.fill(1)).load()["fill"](Elsewhere())
