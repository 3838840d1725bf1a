"""Whole models, through `kiln.tvm.compile` and through `kiln.tvm.offload`."""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tvm

import kiln
import models
from checkout import ROOT
from models import assert_same, to_tvm, virtual_machine
from processes import output_of, python

TOKENS = np.random.default_rng(0).integers(0, models.Llama.VOCABULARY, 9).astype(np.int32)
# A prompt, and then a token at a time.
STEPS = [(0, 5), (5, 6), (6, 7), (7, 8), (8, 9)]


@functools.cache
def onnx_runtime():
    return onnxruntime.InferenceSession(models.minilm_file())


def assert_matches_onnx_runtime(run, batch, length):
    inputs = models.sentences(batch, length)
    (expected,) = onnx_runtime().run(None, inputs)
    np.testing.assert_allclose(run(*inputs.values()).numpy(), expected, 0, 1e-3, strict=True)


def test_minilm_with_static_shapes_and_then_in_a_second_process(daemon):
    with daemon.connect() as client:
        model = kiln.tvm.compile(models.minilm((1, 128)), client)
        assert_matches_onnx_runtime(model["main"], 1, 128)
    before = daemon.status()
    code = f"""
        import json
        sys.path.append({str(Path(__file__).parent)!r})
        import models

        sent = []
        send = kiln._channel.Channel.call_for_bytes
        kiln._channel.Channel.call_for_bytes = lambda *args: sent.append(args[1]) or send(*args)
        model = kiln.tvm.compile(models.minilm((1, 128)), kiln.connect())
        out = model["main"](*models.sentences(1, 128).values())
        print(json.dumps([model.handle, out.shape, sent]))
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        handle, shape, sent = json.loads(output_of(process))
    assert (handle, shape) == (model.handle, [1, 128, 384])
    assert "Compile" in sent
    assert "PutWeights" not in sent
    after = daemon.status()
    assert (after.compiles, after.digests) == (before.compiles, before.digests)


def test_minilm_with_symbolic_shapes(client):
    program = kiln.tvm.compile(models.minilm(), client)["main"]
    for batch, length in [(1, 1), (1, 128), (3, 17), (2, 200)]:
        assert_matches_onnx_runtime(program, batch, length)
    ids, mask, types = models.sentences(1, 8).values()
    with pytest.raises(kiln.LaunchError, match="40000"):
        program(np.full_like(ids, 40000), mask, types)


def test_minilm_offloaded(client):
    vm = virtual_machine(models.minilm(), kiln.tvm.offload(client))
    for batch, length in [(1, 64), (2, 9)]:
        assert_matches_onnx_runtime(lambda *arrays: vm["main"](*to_tvm(arrays)), batch, length)


def test_the_example_embeds_sentences(shared_daemon, monkeypatch):
    monkeypatch.setenv("KILN_ADDRESS", shared_daemon.address)
    example = ROOT / "examples/minilm.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    near, far = map(float, re.findall(r"-?\d\.\d+", output))
    assert near > 0.5 > 0.2 > far


@functools.cache
def resnet_and_its_result(batch, size, width):
    module = models.resnet(batch, size, width)
    image = np.random.default_rng(1).normal(size=(batch, 3, size, size)).astype(np.float32)
    return module, image, virtual_machine(module)["main"](to_tvm(image))


@pytest.mark.parametrize(("target", "sizes"), [("cpu", (2, 61, 24)), ("sim", (1, 17, 4))])
def test_a_convolutional_network(client, target, sizes):
    module, image, expected = resnet_and_its_result(*sizes)
    assert_same(kiln.tvm.compile(module, client, target)["main"](image), expected)


def test_a_convolutional_network_offloaded(client):
    module, image, expected = resnet_and_its_result(2, 61, 24)
    assert_same(virtual_machine(module, kiln.tvm.offload(client))["main"](to_tvm(image)), expected)


def test_a_model_of_the_same_family_compiles_only_what_differs(daemon):
    def compiled(**changes):
        kernels = kiln.tvm.compile(models.resnet(1, 32, **changes), client).kernels
        return [name for name, kernel in kernels.items() if kernel.origin == "compiled"]

    with daemon.connect() as client:
        assert len(compiled()) > 7
        assert compiled(seed=1) == []
        classifier = compiled(classes=7)
        assert classifier
        assert all(name.startswith(("matmul", "transpose")) for name in classifier)


@functools.cache
def llama_logits():
    """By TVM, in one step: decoding must agree with reading all the tokens at once."""
    llama = models.GrowingLlama()
    module, params = llama.export()
    arguments = [TOKENS, tvm.runtime.ShapeTuple([len(TOKENS)]), llama.caches(0), *params.values()]
    return virtual_machine(module)["forward"](*to_tvm(arguments))[0].numpy()


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_decoder_whose_cache_grows_on_the_server(client, target):
    llama = models.GrowingLlama()
    module, params = llama.export()
    forward = kiln.tvm.compile(module, client, target, params=params)["forward"]
    cache = llama.caches(0)
    for start, end in STEPS:
        logits, cache = forward(TOKENS[start:end], end, cache)
        assert_same(logits, llama_logits()[start:end])
    assert {(type(each), each.shape[0]) for each in cache} == {(kiln.Tensor, len(TOKENS))}


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_decoder_that_writes_its_cache_in_place(client, target):
    llama = models.InPlaceLlama()
    module, params = llama.export(param_mode="packed")
    forward = kiln.tvm.compile(module, client, target, params=params)["forward"]
    cache = [client.tensor(each, target) for each in llama.caches(llama.CAPACITY)]
    for start, end in STEPS:
        assert_same(forward(TOKENS[start:end], end, cache)[0], llama_logits()[start:end])
    assert cache[0].numpy().any(axis=(1, 2)).sum() == len(TOKENS)


@pytest.mark.parametrize("llama", [models.GrowingLlama, models.InPlaceLlama])
def test_a_decoder_on_a_mesh_whatever_the_placements(client, llama):
    llama, random = llama(), np.random.default_rng(0)
    module, params = llama.export()
    forward = kiln.tvm.compile(module, client)["forward"]
    with client.mesh(2) as mesh:

        def placed(array):
            return mesh.tensor(array, f"S[{random.integers(array.ndim)}]")

        weights = list(map(placed, params.values()))
        length = llama.CAPACITY * isinstance(llama, models.InPlaceLlama)
        cache = list(map(placed, llama.caches(length)))
        for start, end in STEPS:
            logits, cache = forward(TOKENS[start:end], end, cache, *weights)
            assert_same(logits, llama_logits()[start:end])


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_a_decoder_with_tvms_own_cache_and_its_weights_as_arguments(client, mode):
    module, params = models.EffectLlama().export(param_mode=mode, effect_mode=mode)
    model = kiln.tvm.compile(module, client)
    weights = [client.tensor(each) for each in params.values()]
    effects = model["_initialize_effect"]()
    for start, end in STEPS:
        logits, effects = model["forward"](TOKENS[start:end], end, effects, weights)
        assert_same(logits, llama_logits()[start:end])


@pytest.mark.parametrize("llama", [models.GrowingLlama, models.InPlaceLlama, models.EffectLlama])
def test_a_decoder_offloaded(client, llama):
    llama = llama()
    has_effects = isinstance(llama, models.EffectLlama)
    effect_mode = "packed" if has_effects else "none"
    module, params = llama.export(param_mode="packed", effect_mode=effect_mode)
    vm = virtual_machine(module, kiln.tvm.offload(client))
    weights = to_tvm(list(params.values()))
    if has_effects:
        state = vm["_initialize_effect"]()
    else:
        state = to_tvm(llama.caches(llama.CAPACITY * isinstance(llama, models.InPlaceLlama)))
    for start, end in STEPS:
        tokens, total = to_tvm(TOKENS[start:end]), tvm.runtime.ShapeTuple([end])
        logits, state = vm["forward"](tokens, total, state, weights)
        assert_same(logits, llama_logits()[start:end])


@pytest.mark.parametrize("form", ["py", "json"])
def test_the_command_runs_a_saved_model(cli, form):
    module, image, expected = resnet_and_its_result(2, 61, 24)
    lowered = kiln.tvm.lower(module)
    text = lowered.script(show_meta=True) if form == "py" else tvm.ir.save_json(lowered)
    Path(f"model.{form}").write_text(text)
    np.save("image.npy", image)
    cli(f"run model.{form} image=image.npy -o out.safetensors")
    data = Path("out.safetensors").read_bytes()[-expected.numpy().nbytes :]
    assert_same(np.frombuffer(data, np.float32).reshape(expected.shape), expected)
