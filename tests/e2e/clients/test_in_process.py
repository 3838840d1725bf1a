"""Modules that are loaded into the caller's process, or exported, for the CPU."""

import gc
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphs
import kiln
import library_kernels
import scripts
from arrays import ForeignTensor, grid, ramp, read_only, unaligned
from graphs import BIAS
from processes import output_of, python


@pytest.fixture(scope="module")
def module(shared_daemon):
    with shared_daemon.connect() as client:
        yield client.compile(library_kernels.ALL)


@pytest.fixture(scope="module")
def exported(module, tmp_path_factory):
    module.export(path := tmp_path_factory.mktemp("library") / "all.so")
    return path


def failure(function, *arguments):
    with pytest.raises(kiln.LaunchError) as caught:
        function(*arguments)
    return caught.value.kind, str(caught.value)


def mapped(name):
    return name in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    "make",
    [grid, lambda: unaligned(grid()), lambda: grid(0, 3), lambda: grid(8, 6)[::-8]],
    ids=["row-major", "unaligned", "empty", "an odd stride on one row"],
)
def test_it_works_on_the_callers_arrays(module, make):
    x, y = read_only(make()), make()
    assert module.load()["scale"](x, 3, ForeignTensor(y)) is None
    assert_array_equal(y, x * 3)


def test_every_dtype_passes(client):
    copies = client.compile(scripts.COPIES).load()
    for dtype in scripts.DTYPES:
        x, y = np.array([0, 1, 2, 96]).astype(dtype), np.zeros(4, dtype)
        copies[f"copy_{dtype}"](x, y)
        assert y.tobytes() == x.tobytes()


def test_scalars_pass_both_ways(client):
    values = {"bool": True, "int8": -128, "uint64": 2**64 - 1, "float32": 0.5, "float64": 0.1}
    library = client.compile(scripts.module(*map(library_kernels.identity, values))).load()
    for dtype, value in values.items():
        for given in (value, np.dtype(dtype).type(value)):
            returned = library[f"same_{dtype}"](given)
            assert (type(returned), returned) == (type(value), value)


def test_declared_strides_are_followed(module):
    base = ramp(24, "int32").reshape(3, 8)
    expected = base.copy()
    module.load()["pitched"](base[:2, 1:4])
    module.load()["strided"](base[::2, 6:])
    expected[:2, 1:4] += 100
    expected[::2, 6:] += 100
    assert_array_equal(base, expected)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_kernel_sees_its_own_writes_to_an_overlapping_tensor(module, lag):
    a, expected = ramp(24 + lag), ramp(24 + lag)
    module.load()["shift"](a[:24], a[lag:])
    for i in range(24):
        expected[lag + i] = expected[23 - i] + 1
    assert_array_equal(a, expected)


def test_a_noalias_kernel_reads_a_copy_of_what_it_overwrites(module):
    a = ramp(4)
    module.load()["apart"](a, a, z := ramp(4))
    assert (a.tolist(), z.tolist()) == ([3, 2, 1, 0], [0, 2, 4, 6])


def test_an_unaligned_array_that_is_passed_twice_stays_one_array(module):
    odd, expected = unaligned(grid()).reshape(-1), ramp(24)
    module.load()["shift"](odd, odd)
    module.load()["shift"](expected, expected)
    assert_array_equal(odd, expected)
    assert "'x' is not aligned to 4" in failure(module.load()["shift"], odd[1:], odd[:-1])[1]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scale", [grid(), 1, grid(4, 5)]),
        ("scale", [grid().astype("int8"), 1, grid()]),
        ("scale", [ramp(3), 1, grid()]),
        ("pitched", [np.zeros((2, 3), "int32")]),
        ("strided", [np.zeros((2, 3), "int32")]),
        ("pairs", [ramp(5), 0, ramp(2)]),
        ("pairs", [ramp(4), 128, ramp(2)]),
        ("pairs", [ramp(4), 0.5, ramp(2)]),
        ("pairs", [ramp(4), 7, ramp(2)]),
        ("apart", [ramp(4), twice := ramp(4), twice]),
        ("take", [ramp(4), np.array([1, 4]), ramp(2)]),
    ],
)
def test_mistakes_are_told_in_the_executors_words(client, name, arguments):
    module = client.compile(library_kernels.ALL)
    # Resident tensors reach the executor unchecked.
    tensors = {id(a): client.tensor(a) for a in arguments if isinstance(a, np.ndarray)}
    there = failure(module[name], *(tensors.get(id(a), a) for a in arguments))
    assert failure(module.load()[name], *arguments) == there


def test_random_calls_end_as_they_do_in_the_executor(client):
    """Holds the library's two binders to the executor's."""
    module, random = client.compile(library_kernels.ALL), np.random.default_rng(0)
    library, succeeded = module.load(), 0

    def argument(parameter, earlier):
        if parameter.shape is None or random.random() < 0.03:
            return [1, 7, -129, 2**63, 0.5][random.choice(5, p=[0.6, 0.1, 0.1, 0.1, 0.1])]
        if earlier and random.random() < 0.2:
            return earlier[-1]
        rank = len(parameter.shape) if random.random() < 0.95 else 1
        shape = random.choice([0, 1, 2, 4], rank, p=[0.05, 0.05, 0.2, 0.7])
        dtype = parameter.dtype if random.random() < 0.95 else "int8"
        return random.integers(0, 5, shape).astype(dtype)

    def outcome(function, arguments):
        try:
            return function(*arguments), [np.asarray(a).tolist() for a in arguments]
        except kiln.LaunchError as error:
            return error.kind, str(error)

    for name in sorted(library) * 40:
        arguments = []
        for parameter in library[name].parameters:
            arguments.append(argument(parameter, arguments))
        pairs = list(zip(library[name].parameters, arguments, strict=True))
        if any((p.shape is None) == isinstance(a, np.ndarray) for p, a in pairs):
            continue  # Python refuses these itself.
        tensors = {id(a): client.tensor(a) for a in arguments if isinstance(a, np.ndarray)}
        there = outcome(module[name], [tensors.get(id(a), a) for a in arguments])
        assert outcome(library[name], arguments) == there
        succeeded += isinstance(there[1], list)
    assert succeeded > 50


def test_a_copy_that_a_producer_lends_is_not_written(module):
    class Copier:
        def __dlpack__(self, **options):
            return grid().__dlpack__(copy=True, **options)

    module.load()["scale"](Copier(), 1, grid())
    assert "'y' is written" in failure(module.load()["scale"], grid(), 1, Copier())[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([grid(), 1], r"scale takes 3 arguments \(x, by, y\), got 2"),
        ([grid(), 1, read_only(grid())], "'y' is written, but its tensor is read-only"),
        ([grid(), 1, ForeignTensor(read_only(grid()))], "'y' is written, but"),
        ([grid(4, 12)[:, ::2], 1, grid()], r"'x' expects strides \(6, 1\), got \(12, 2\)"),
        ([grid()[::-1], 1, grid()], r"'x' needs strides from 0 to 2\^40, got \(-6, 1\)"),
        ([grid().astype(">f4"), 1, grid()], "'x' cannot be passed by DLPack"),
        ([grid().astype("complex64"), 1, grid()], "'x' expects .* got a tensor of complex64"),
        ([[1.0], 1, grid()], r"'x' expects a DLPack tensor of float32\[n, m\], got list"),
        ([grid(), "1", grid()], "'by' expects a scalar of float32, got str"),
    ],
)
def test_what_cannot_be_used_in_place_is_refused_by_name(module, arguments, complaint):
    kind, message = failure(module.load()["scale"], *arguments)
    assert kind == "bad_argument" and re.search(complaint, message)


def test_a_declared_stride_and_the_range_of_a_symbol_are_checked(module, client):
    every_other = np.zeros((2, 4), "int32")[:, ::2]
    assert "strides (4, 1), got (4, 2)" in failure(module.load()["strided"], every_other)[1]
    narrow = scripts.function(
        "h: T.handle", "k = T.int8()", 'y = T.match_buffer(h, (k,), "float32")', "y[0] = 1"
    )
    assert "to 127), got 128" in failure(client.compile(narrow).load()["f"], ramp(128))[1]


def test_threads_call_at_once_and_fault_alone(module):
    rows, x = module.load()["rows"], ramp(64 * 8192).reshape(64, -1)

    def call(index):
        at, y = np.full(64, index), np.zeros(64, np.float32)
        if index % 3 == 0:
            at[40] = -1
            assert "index -1 is out of bounds" in failure(rows, x, at, y)[1]
        else:
            rows(x, at, y)
            assert_array_equal(y, 2 * x[:, index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(60)))


def test_libraries_share_lazy_threads_which_a_child_starts_anew(exported, tmp_path):
    copies = [str(shutil.copy(exported, tmp_path / f"{name}.so")) for name in "abc"]
    code = f"""
        count = lambda: len(os.listdir("/proc/self/task"))
        def run(path):
            y = np.zeros(64, np.float32)
            kiln.load(path)["rows"](np.ones((64, 8192), np.float32), np.zeros(64, int), y)
            return y.sum(), count() - before
        before = count()
        kiln.load("{exported}")["count"](np.zeros((), int), 1)
        print(count() - before, *(n for path in {copies} for n in run(path)))
        if os.fork() == 0:
            before = 1
            print(*run("{copies[1]}"))
            os._exit(0)
        os.wait()
    """
    with python(code, KILN_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1") as process:
        assert output_of(process).splitlines() == ["0" + " 128.0 3" * 3, "128.0 3"]


def test_a_library_needs_only_the_c_library_and_is_the_same_each_time(module, exported, tmp_path):
    needed = subprocess.run(["ldd", exported], capture_output=True, text=True, check=True).stdout
    names = {re.split(r"[.-]", Path(line.split()[0]).name)[0] for line in needed.splitlines()}
    assert names <= {"linux", "ld", "libc", "libm", "libdl", "libpthread"}
    versions = re.findall(rb"GLIBC_2\.(\d+)", exported.read_bytes())
    assert max(map(int, versions)) <= 28
    module.export(tmp_path / "again.so")
    assert (tmp_path / "again.so").read_bytes() == exported.read_bytes()


def test_a_path_that_is_written_again_gives_new_code_and_the_old_unloads(client, tmp_path):
    loaded = []
    for value in (1, 2):
        client.compile(scripts.fill(value)).export(tmp_path / "fill.so")
        loaded.append(kiln.load(tmp_path / "fill.so")["fill"])
    for value, fill in enumerate(loaded, 1):
        fill(y := np.zeros(4, np.int32))
        assert y.tolist() == [value] * 4
    assert mapped("fill.so")
    del loaded, fill
    gc.collect()
    assert not mapped("fill.so")


def test_a_file_may_have_any_name_but_must_be_whole(client, tmp_path):
    client.compile(graphs.biased(BIAS), weights=[BIAS]).export(path := tmp_path / "$ORIGIN.so")
    assert list(kiln.load(path)) == ["forward"]
    for size in (8192, path.stat().st_size - 1):
        (cut := tmp_path / "cut.so").write_bytes(path.read_bytes()[:size])
        assert failure(kiln.load, cut)[1] == f"cannot load {cut}: the file is cut short"


def test_any_name_works(client):
    names = ["naïve", "kiln_kernel", "exp"]
    source = scripts.module(*(scripts.fill(n, name) for n, name in enumerate(names)))
    wire = client.format(source, "protobuf").replace(b"kiln_kernel", b'a@b "c\0\n;*.')
    library = client.compile(wire).load()
    for value, name in enumerate(["naïve", 'a@b "c\0\n;*.', "exp"]):
        library[name](y := np.zeros(4, np.int32))
        assert y[0] == value
    with pytest.raises(kiln.NotFoundError, match="no function 'other'; it has "):
        library["other"]


def test_a_cpu_that_lacks_a_feature_is_refused_and_load_compiles_for_this_one(client, tmp_path):
    # No CPU has both AMD's old XOP and AVX-512.
    lacking = "bdver2" if "xop" not in Path("/proc/cpuinfo").read_text().split() else "x86-64-v4"
    module = client.compile(scripts.fill(5), f"cpu:{lacking}")
    module.export(tmp_path / "other.so")
    kind, message = failure(kiln.load, tmp_path / "other.so")
    assert kind == "load_failed" and re.match("this CPU lacks .*(xop|avx512f)", message)
    assert module.load().target == client.compile(scripts.fill(5)).target


@pytest.mark.parametrize("target", ["sim", "interpreter"])
def test_a_module_that_is_only_simulated_has_no_library(client, tmp_path, target):
    (old := tmp_path / "old.so").write_text("old")
    module = client.compile(scripts.fill(1), target)
    for fetch in (module.load, lambda: module.export(old)):
        with pytest.raises(kiln.InvalidArgumentError, match=f"'{target}' runs only in the daemon"):
            fetch()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert "cannot load" in failure(kiln.load, old)[1]


def test_an_evicted_model_is_sent_again(daemon, cli_for):
    with daemon.connect() as client:
        module = client.compile(graphs.biased(BIAS), weights=[BIAS])
        cli_for(daemon)("cache evict --all")
        assert_array_equal(module.load()["forward"](BIAS), 2 * BIAS)


def test_the_command_writes_a_library(cli):
    Path("fill.py").write_text(scripts.fill(9))
    assert [k["name"] for k in cli("compile fill.py -o fill.so --json")["kernels"]] == ["fill"]
    kiln.load("fill.so")["fill"](y := np.zeros(4, np.int32))
    assert y.tolist() == [9] * 4
    assert "nowhere/fill.so" in cli("compile fill.py -o nowhere/fill.so", 2)


@pytest.mark.parametrize("size", [0, 3, 600_000])
def test_a_program_returns_arrays_that_outlive_its_library(client, size):
    x = ramp(size)
    total, (length, twice) = client.compile(graphs.SHAPES).load()["grouped"]([x, (x,)])
    gc.collect()
    assert (type(length), length) == (int, size)
    assert_array_equal(total, 2 * x)
    assert_array_equal(twice, 4 * x)


def test_what_a_program_writes_in_place_is_the_callers_array(client):
    library = client.compile(graphs.SHAPES).load()
    assert list(library) == ["grouped", "main", "step"]
    state = library["step"](library["step"](library["main"](ramp(3), ramp(3))))
    gc.collect()
    assert state.tolist() == [3, 6, 9]
    assert np.shares_memory(library["step"](state), state)
    assert "'state' is written" in failure(library["step"], read_only(ramp(3)))[1]


def test_a_program_checks_sizes_that_only_a_call_gives(client):
    source = """\
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        y = R.reshape(x, R.shape([n // 2, 2]))
        return y
"""
    module = client.compile(source)
    assert module.load()["main"](ramp(4)).tolist() == [[0, 1], [2, 3]]
    assert failure(module.load()["main"], ramp(5)) == failure(module["main"], ramp(5))


def test_results_that_share_memory_each_outlive_the_rest(client):
    source = graphs.biased(BIAS).replace(
        "return y", "return (y, y, R.reshape(y, (-1, 1)), bias, x)"
    )
    module = client.compile(source.replace("-1, 1", f"{len(BIAS)}, 1"), weights=[BIAS])
    for index, expected in enumerate(module["forward"](BIAS)):
        kept = module.load()["forward"](BIAS.copy())[index]
        gc.collect()
        module.load()["forward"](-BIAS)
        assert_array_equal(kept, np.asarray(expected), strict=True)
