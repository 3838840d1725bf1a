"""Programs and their weights, through the Python client and the command."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import graphs
import kiln
from arrays import ForeignTensor
from graphs import BIAS
from program_text import VECTOR, call, program, sha256

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def shapes(client):
    return client.compile(graphs.SHAPES)


def save(path, **arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        place = [len(data), len(data) + array.nbytes]
        dtype = {"float32": "F32", "int64": "I64"}[array.dtype.name]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": place}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(path):
    file = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", file)[0]
    arrays = {}
    for name, entry in json.loads(file[8:start]).items():
        data = file[start:][slice(*entry["data_offsets"])]
        dtype = {"F32": np.float32, "I64": np.int64}[entry["dtype"]]
        arrays[name] = np.frombuffer(data, dtype).reshape(entry["shape"]).tolist()
    return arrays


def test_a_module_lists_its_programs_and_their_kernels(shapes):
    assert list(shapes.programs) == ["grouped", "main", "step"]
    assert list(shapes.kernels) == ["add", "bump"]
    assert repr(shapes["grouped"]).endswith("-> (float32[n], (int64, float32[n]))>")
    shapes["bump"](y := X.copy())
    assert y.tolist() == [1, 2, 3]
    with pytest.raises(kiln.NotFoundError, match="no program or kernel 'mian'; it has main"):
        shapes["mian"]


def test_results_stay_on_the_server_and_feed_the_next_call(shapes):
    first = shapes["main"](X, X)
    assert isinstance(first, kiln.Tensor)
    assert (first.dtype, first.shape) == (np.float32, (3,))
    second = shapes["main"](first, X)
    del first
    np.testing.assert_array_equal(second, 5 * X + 2)


@pytest.mark.parametrize("size", [0, 3, 600_000])
@pytest.mark.parametrize("numpy", [False, True])
def test_results_are_grouped_as_in_the_source(shapes, size, numpy):
    x = np.arange(size, dtype=np.float32)
    total, (length, twice) = shapes["grouped"]([x, (x,)], numpy=numpy)
    assert {type(total), type(twice)} == {np.ndarray if numpy else kiln.Tensor}
    assert (type(length), length) == (int, size)
    np.testing.assert_array_equal(total, 2 * x)
    np.testing.assert_array_equal(twice, 4 * x)


def test_a_programs_kernel_is_its_own_whatever_another_source_called_it(client):
    source = program(f"x: {VECTOR}", f"return {call('scale', call('add', 'x', 'x'), '3.0')}")
    renamed = source.replace("def add(", "def plus(").replace("Module.add", "Module.plus")
    first, second = client.compile(source), client.compile(renamed.replace("scale", "add"))
    assert first.handle == second.handle
    y = np.zeros_like(X)
    second.kernels["add"](X, 3.0, y)
    assert y.tolist() == [0, 3, 6]
    second.kernels["plus"](X, X, y)
    assert y.tolist() == [0, 2, 4]


def test_what_a_program_writes_in_place_is_updated(client, shapes):
    state = X.copy()
    after = shapes["step"](state)
    assert state.tolist() == after.numpy().tolist() == [1, 2, 3]
    for _ in range(5):
        shapes["step"].enqueue(after)
    client.wait()
    assert after.numpy().tolist() == [6, 7, 8]


def test_bad_arguments_are_named_and_leave_it_usable(shapes):
    (endless := []).append(endless)
    for arguments, complaint in [
        ([X], r"expected 2 arguments \(x, y\), got 1"),
        ([X, "text"], "'y': expected a tensor"),
        ([X, X[:2]], "'y'"),
        ([X, ForeignTensor(X, device=(2, 1))], "'y' cannot be sent: it is on cuda:1"),
        ([endless], "nested"),
    ]:
        with pytest.raises(kiln.LaunchError, match=complaint):
            shapes["main"](*arguments, numpy=True)
    assert shapes["main"](X, X, numpy=True).tolist() == [1, 4, 7]


def test_any_dlpack_tensor_is_an_argument(client, shapes):
    shapes["step"](ForeignTensor(state := X.copy()))
    assert client.tensor(ForeignTensor(state[::-1])).numpy().tolist() == [3, 2, 1]


def test_a_profile_has_each_kernel_the_costliest_first(shapes):
    assert len(shapes["main"].time(X, X, repeat=3)) == 3
    profile = shapes["main"].profile(X, X, repeat=3)
    assert {kernel.name: kernel.calls for kernel in profile} == {"add": 2, "bump": 1}
    assert profile[0].seconds >= profile[1].seconds > 0


def test_weights_are_needed_once(daemon):
    source, name = graphs.biased(BIAS), sha256(BIAS)
    with daemon.connect() as client:
        with pytest.raises(kiln.NotFoundError, match=f"lacks the module's weight {name}"):
            client.compile(source, weights=[X])
        with pytest.raises(kiln.InvalidArgumentError, match="a list of arrays"):
            client.compile(source, weights=BIAS)
        handle = client.compile(source, weights={"unused": X, "bias": BIAS}).handle
    with daemon.connect() as client:
        for module in (client.compile(source), client.open(handle)):
            np.testing.assert_array_equal(module["forward"](BIAS), 2 * BIAS)


def test_weights_are_sent_again_to_a_daemon_that_lacks_them(start_daemon):
    replicas = [start_daemon(), start_daemon()]
    with kiln.connect([replica.address for replica in replicas]) as client:
        forward = client.compile(graphs.biased(BIAS), weights=[BIAS])["forward"]
        next(replica for replica in replicas if replica.address == client.address).kill()
        np.testing.assert_array_equal(forward(BIAS, numpy=True), 2 * BIAS)


def test_weights_are_sent_again_after_an_eviction(daemon, cli_for):
    with daemon.connect() as client:
        forward = client.compile(graphs.biased(X), weights=[X])["forward"]
        cli_for(daemon)("cache evict --all")
        assert forward(X, numpy=True).tolist() == [0, 2, 4]


def test_a_lockfile_warms_a_program_without_its_weights(daemon, start_daemon, cli_for):
    with daemon.connect() as client:
        handle = client.compile(graphs.biased(X), weights=[X]).handle
    cli_for(daemon)("record kiln.lock --used-within 1h")
    cli = cli_for(fresh := start_daemon())
    assert "1 compiled" in cli("warm kiln.lock")
    assert "miss" not in cli(f"explain {handle}")
    with fresh.connect() as client:
        with pytest.raises(kiln.NotFoundError, match="compile the model again"):
            client.open(handle)
        module = client.open(handle, weights=[X])
        assert module.kernels["add"].origin == "memory"
        assert module["forward"](X, numpy=True).tolist() == [0, 2, 4]


def test_the_command_lists_programs(cli):
    Path("model.py").write_text(graphs.SHAPES)
    listed = [line.split()[1:] for line in cli("compile model.py").splitlines()[1:]]
    assert listed[-3:] == [["step", "(program)"], ["add"], ["bump"]]
    grouped = cli("compile model.py --json")["programs"][0]
    assert [r["name"] for r in grouped["results"]] == ["output_0", "output_1_0", "output_1_1"]


def test_the_command_runs_a_program(cli):
    Path("model.py").write_text(graphs.SHAPES)
    save("in.safetensors", x=X, y=X, state=X)
    assert cli("run model.py --inputs in.safetensors").startswith("output: float32[3] = [1, 4, 7]")
    cli("run model.py --entry step --inputs in.safetensors -o out.safetensors")
    assert load("out.safetensors") == {"output": [1, 2, 3], "state": [1, 2, 3]}
    cli("run model.py --entry step --inputs in.safetensors -o x.npy")
    a, b = (p["name"] for p in cli("compile model.py --json")["programs"][0]["parameters"])
    cli(f"run model.py --entry grouped {a}=x.npy {b}=x.npy -o out.safetensors")
    expected = {"output_0": [2, 4, 6], "output_1_0": 3, "output_1_1": [4, 8, 12]}
    assert load("out.safetensors") == expected
    assert "main needs 'y'" in cli("run model.py x=x.npy", code=2)

    Path("model.py").write_text(graphs.SHAPES.replace("def main", "def other"))
    assert "choose a program with --entry: grouped, other, step" in cli("run model.py", code=2)


def test_the_command_invents_no_state(cli):
    Path("model.py").write_text(graphs.SHAPES)
    save("in.safetensors", State=X)
    refusal = cli("run model.py --entry step --inputs in.safetensors", code=2)
    assert "step needs 'state'" in refusal
    assert "match no parameter: 'State'" in refusal


def test_the_command_reads_scalars_from_its_inputs(cli):
    body = f"return {call('scale', 'x', 'by')}, k"
    Path("model.py").write_text(program(f"x: {VECTOR}, by: T.float32, k: T.int64", body))
    save("in.safetensors", x=X, by=np.array(0.5, np.float32), k=np.array([2**60 + 1]))
    cli("run model.py --inputs in.safetensors -o out.safetensors")
    assert load("out.safetensors") == {"output_0": [0, 0.5, 1], "output_1": 2**60 + 1}
    save("in.safetensors", x=X, by=X)
    refusal = cli("run model.py --inputs in.safetensors", code=2)
    assert "'by': expected a scalar float32, got float32[3]" in refusal


def test_the_command_takes_weights(daemon, cli_for):
    cli = cli_for(daemon)
    Path("model.py").write_text(graphs.biased(BIAS))
    save("x.safetensors", x=BIAS)
    assert "lacks the module's weight" in cli("run model.py --inputs x.safetensors", code=2)
    cli("run model.py --inputs x.safetensors --weights x.safetensors -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * BIAS)


def test_the_command_times_each_kernel(cli):
    Path("model.py").write_text(graphs.SHAPES)
    report = cli("bench model.py --entry main n=64 --repeat 5 --json")
    (main,), kernels = report["programs"], report["kernels"]
    assert (main["name"], main["runs"], main["sizes"]) == ("main", 5, {"n": 64})
    assert {kernel["name"]: kernel["calls"] for kernel in kernels} == {"add": 2, "bump": 1}
    shares = [kernel["share"] for kernel in kernels]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    text = cli("bench model.py --repeat 2")
    assert all(f"kernel of {name}" in text for name in ("grouped", "main", "step"))
