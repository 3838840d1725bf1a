"""The kernels in tile form, on a CPU and on the simulator."""

import re

import numpy as np
import pytest

from checkout import ROOT
from processes import temporary_daemon

on_both = pytest.mark.parametrize("target", ["cpu", "sim"])


@pytest.fixture(scope="module")
def daemon():
    with temporary_daemon() as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with daemon.connect() as client:
        yield client


def source_of(name):
    return (ROOT / f"examples/tile_{name}.py").read_text()


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def variants(client, source, primitive, target="sim"):
    listing = client.show(source, "tiles", target=target)
    return re.findall(rf"\.{primitive}\b.*: (\S+)$", listing, re.MULTILINE)


@on_both
@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 64), (130, 200, 328), (1, 3, 8)])
def test_gemm(client, target, m, n, k):
    A, B = normal(np.float16, (m, k), (n, k))
    C = np.full((m, n), np.nan, np.float32)
    client.compile(source_of("gemm"), target=target)["gemm"](A, B, C)
    np.testing.assert_allclose(C, A.astype(float) @ B.astype(float).T, atol=1e-3)


@on_both
def test_softmax(client, target):
    X, Y = normal(np.float32, (7, 1024), (7, 1024))
    X[3] += 100
    client.compile(source_of("softmax"), target=target)["softmax"](X, Y)
    np.testing.assert_allclose(Y, softmax(X.astype(float)), rtol=1e-5)


@on_both
def test_rms_norm(client, target):
    X, W, Y = normal(np.float16, (3, 4096), (4096,), (3, 4096))
    client.compile(source_of("rms_norm"), target=target)["rms_norm"](X, W, Y)
    x = X.astype(float)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * W
    np.testing.assert_allclose(Y, expected, rtol=1e-3, atol=1e-6)


@on_both
@pytest.mark.parametrize("n", [1, 200])
def test_attention(client, target, n):
    Q, K, V, Y = normal(np.float16, *4 * [(2, n, 64)])
    client.compile(source_of("attention"), target=target)["attention"](Q, K, V, Y)
    scores = Q.astype(float) @ K.astype(float).swapaxes(1, 2) / 8
    expected = softmax(np.where(np.tri(n, dtype=bool), scores, -np.inf)) @ V
    np.testing.assert_allclose(Y, expected, atol=3e-3)


@pytest.mark.parametrize("name", ["gemm", "attention"])
@pytest.mark.parametrize(
    ("target", "copy", "product"), [("sim", "tma", "wgmma"), ("cuda:sm_80", "cp.async", "mma")]
)
def test_products_use_tensor_cores(client, name, target, copy, product):
    assert variants(client, source_of(name), "copy", target)[:2] == [copy, copy]
    assert set(variants(client, source_of(name), "gemm", target)) == {product}
