"""Weights in the cache, in the cluster and in a session."""

import os

import grpc
import numpy as np
import pytest

import kiln
from kiln.v1 import service_pb2 as pb
from processes import Daemon, children, kill, short_directory
from program_text import call, cite, function, program, sha256, vector

MIB = 1 << 20


def noise(seed, count=MIB // 2):
    return np.random.default_rng(seed).integers(0, 100, count).astype(np.float32)


def adding(*weights, spell=cite):
    """A program that adds them all to x."""
    tensor = vector(weights[0].size)
    steps = [f"x = {call('add', 'x', spell(weight), out=tensor)}" for weight in weights]
    return program(f"x: {tensor}", "\n".join([*steps, "return x"]))


def check(module, *weights, name="main"):
    np.testing.assert_array_equal(module[name](np.zeros_like(weights[0])), sum(weights))


def missing(daemon, source):
    request = pb.CompileRequest(source={"text": source}).SerializeToString()
    with grpc.insecure_channel(daemon.address) as channel:
        answer = channel.unary_unary("/kiln.v1.KilnService/Compile")(request)
    return set(pb.CompileResponse.FromString(answer).module.missing_weights)


def put(daemon, *parts, token=None):
    requests = (pb.PutWeightsRequest(**part).SerializeToString() for part in parts)
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with grpc.insecure_channel(daemon.address) as channel:
        channel.stream_unary("/kiln.v1.KilnService/PutWeights")(requests, metadata=metadata)


def files(daemon):
    return sorted(daemon.cache.glob("v1/*/*.weight*"))


def test_a_weight_is_sent_once_and_outlasts_the_daemon(daemon):
    a, b, c = noise(1), noise(2), noise(3)
    assert missing(daemon, adding(a, b, a)) == {sha256(a), sha256(b)}
    with daemon.connect() as client:
        module = client.compile(adding(a, b, a), weights=[a, b])
        other = client.compile(adding(b, a, b))
        assert (other.digest, client.status().compiles) == (module.digest, 2)
        assert other.handle != module.handle
        assert client.status().memory.bytes < a.nbytes
    daemon.restart()
    assert missing(daemon, adding(a, b, c)) == {sha256(c)}
    with daemon.connect() as client:
        check(client.open(module.handle), a, b, a)
        check(client.open(other.handle), b, a, b)


GOOD = {"hash": sha256(noise(1, 2)), "size": 8, "data": noise(1, 2).tobytes()}


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([GOOD | {"data": b"12345678"}], "have the SHA-256"),
        ([GOOD | {"data": b"1234"}], "ends after 4 of its 8 bytes"),
        ([GOOD | {"data": b"1234"}, GOOD], "ends after 4 of its 8 bytes"),
        ([GOOD | {"data": b"1234"}, {"data": b"12345"}], "goes on past its 8 bytes"),
        ([GOOD | {"hash": "../x"}], "starts with its SHA-256"),
        ([{"data": b"1"}], "starts with its SHA-256"),
        ([GOOD | {"size": (1 << 64) - 1}], "--cache-size"),
    ],
)
def test_a_bad_upload_leaves_nothing(shared_daemon, parts, words):
    with pytest.raises(grpc.RpcError) as caught:
        put(shared_daemon, *parts)
    assert words in caught.value.details()
    assert not list(shared_daemon.cache.glob(f"v1/*/{GOOD['hash']}*"))


def test_sending_weights_needs_the_right_to_compile(start_daemon, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text('[serving]\ntoken = "launch-only-0123456789"\nrights = ["launch"]\n')
    daemon = start_daemon("--tokens", tokens, credentials={"token": "launch-only-0123456789"})
    with pytest.raises(grpc.RpcError) as caught:
        put(daemon, GOOD, token="launch-only-0123456789")
    assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_a_weight_cited_with_another_size_is_refused(client):
    weight = noise(4, 8)
    module = client.compile(program("", f"return {cite(weight, (9,))}"), weights=[weight])
    with pytest.raises(kiln.LaunchError, match="has 32 bytes, but its shape and dtype call for 36"):
        module["main"]()


def test_a_sources_own_weights_are_stored_again(daemon, cli_for):
    weight = noise(5, 8)
    source = adding(weight, spell=lambda array: f'R.const({array.tolist()}, "float32")')
    with daemon.connect() as client:
        module = client.compile(source)
        holders = [
            path for path in daemon.cache.glob("v1/*/*") if weight.tobytes() in path.read_bytes()
        ]
        assert holders == files(daemon) != []
        cli_for(daemon)("cache evict --kind weight")
        assert files(daemon) == []
        with pytest.raises(kiln.NotFoundError, match=sha256(weight)):
            client.open(module.handle)
        check(module, weight)


def test_damaged_weights_are_sent_again(daemon, cli_for):
    a, b, c = noise(1), noise(2), noise(3)
    with daemon.connect() as client:
        module = client.compile(adding(a, b, c), weights=[a, b, c])
        for path, offset in zip(files(daemon), [100, a.nbytes, MIB], strict=True):
            with path.open("r+b") as file:
                file.seek(offset)
                file.write(b"\xff" * 4)
        check(module, a, b, c)
    os.truncate(files(daemon)[0], MIB)
    assert "1 damaged" in cli_for(daemon)("cache verify", code=1)
    assert len(files(daemon)) == 2


def test_a_loaded_program_outlasts_its_entries_and_its_executor(daemon, cli_for):
    weight = noise(1)
    with daemon.connect() as client:
        module = client.open(client.compile(adding(weight), weights=[weight]).handle)
        check(module, weight)
        cli_for(daemon)("cache evict --all")
        assert files(daemon) == []
        for executor in children(daemon.pid, "executor"):
            kill(executor)
        with pytest.raises(kiln.LaunchError, match="SIGKILL"):
            check(module, weight)
        check(module, weight)


@pytest.mark.parametrize("size", ["1M", "5M"])
def test_a_model_runs_though_the_cache_is_too_small(start_daemon, size):
    daemon = start_daemon("--cache-size", size)
    weights = [noise(seed) for seed in range(5)]
    with daemon.connect() as client:
        check(client.compile(adding(*weights), weights=weights), *weights)
    assert sum(path.stat().st_size for path in files(daemon)) <= int(size[0]) * MIB


def test_a_model_runs_though_the_cache_is_unwritable():
    weights = [noise(1), noise(2)]
    with short_directory() as directory:
        (directory / "cache").touch()
        daemon = Daemon(directory)
        try:
            with daemon.connect() as client:
                check(client.compile(adding(*weights), weights=weights), *weights)
            with pytest.raises(grpc.RpcError, match="--cache-dir"):
                put(daemon, GOOD | {"size": 2 << 30})
        finally:
            daemon.kill()


def test_only_small_weights_reach_another_replica(start_daemon, valkey):
    first, second = (start_daemon(*valkey.daemon_flags) for _ in range(2))
    small, large = noise(1, MIB // 4), noise(2)
    with first.connect() as client:
        handles = [client.compile(adding(one), weights=[one]).handle for one in (small, large)]
    assert valkey.keys("*.weight") == [f"kiln:1:{sha256(small)}.weight"]
    with second.connect() as client:
        check(client.open(handles[0]), small)
        with pytest.raises(kiln.NotFoundError, match=sha256(large)):
            client.open(handles[1])
        check(client.open(handles[1], weights=[large]), large)
        assert client.status().compiles == 0


def test_a_bundle_carries_a_models_weights(daemon, start_daemon, cli_for):
    weight = noise(1, MIB)
    with daemon.connect() as client:
        handle = client.compile(adding(weight), weights=[weight]).handle
    exported = cli_for(daemon)(f"cache export model.kiln {handle} --json")
    other = start_daemon("--cache-only")
    assert cli_for(other)("cache import model.kiln --json")["entries"] == exported["entries"] == 6
    with other.connect() as client:
        check(client.open(handle), weight)


def test_a_sessions_programs_share_their_constants(start_daemon):
    """Each of these takes 8 MiB, and the session has room for four."""
    daemon = start_daemon("--session-memory", "33M")
    a, b = noise(1, 2 * MIB), noise(2, 2 * MIB)
    tensor = vector(a.size)
    body = f"""
        total = {call("add", cite(a), cite(b), out=tensor)}
        return {call("add", "x", "total", out=tensor)}
    """
    others = [function(f"x: {tensor}", body, name=f"copy{i}") for i in range(4)]
    with daemon.connect() as client:
        module = client.compile(program(f"x: {tensor}", body, *others), weights=[a, b])
        for name in module.programs:
            check(module, a, b, name=name)
        # Only the sum has stayed, and it goes with the last program.
        tensors = [client.zeros(a.shape, "float32") for _ in range(3)]
        client.wait()
        with pytest.raises(kiln.LaunchError, match="--session-memory"):
            client.zeros(a.shape, "float32").numpy()
        del module
        assert not client.zeros(a.shape, "float32").numpy().any()
        with pytest.raises(kiln.LaunchError, match=r"a weight: out of memory.*--session-memory"):
            client.compile(adding(a, b))["main"](tensors[0])
