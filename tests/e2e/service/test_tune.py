"""Tuning, and how its winners reach other replicas.

Which candidate is fastest depends on the machine, so the tests that need a winner import a tuning
that names one.
"""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import kiln
import scripts
from kiln.v1 import cache_pb2, service_pb2
from processes import until

MATMUL = """\
n = TypeVar("n")
@T.prim_func
def matmul(A: T.Buffer((n, 96)), B: T.Buffer((96, 160)), C: T.Buffer((n, 160))):
    T.func_attr({"tir.noalias": True})
    for i, j in T.grid(n, 160):
        C[i, j] = 0.0
        for k in range(96):
            C[i, j] = C[i, j] + A[i, k] * B[k, j]
"""

PROGRAM = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def matmul(a: T.handle, B: T.Buffer((96, 160), "float32"), c: T.handle):
        T.func_attr({"tir.noalias": True})
        rows = T.int64()
        A, C = T.match_buffer(a, (rows, 96)), T.match_buffer(c, (rows, 160))
        for i, j in T.grid(rows, 160):
            C[i, j] = 0.0
            for k in range(96):
                C[i, j] = C[i, j] + A[i, k] * B[k, j]

    @R.function
    def main(A: R.Tensor(("n", 96), "float32"), B: R.Tensor((96, 160), "float32")):
        n = T.int64()
        return R.call_tir(Module.matmul, (A, B), out_ty=R.Tensor((n, 160), "float32"))
"""

A, B = (
    np.random.default_rng(0).integers(-4, 5, s).astype("float32") for s in [(37, 96), (96, 160)]
)
SIZES = {"n": 48}


@pytest.fixture
def join(start_daemon, valkey):
    return lambda *flags: start_daemon(*valkey.daemon_flags, *flags)


def matmul_on(daemon, source=MATMUL):
    """The kernel, once it or its program has given the right result."""
    with daemon.connect() as client:
        module = client.compile(source)
        if module.programs:
            c = module["main"](A, B, numpy=True)
        else:
            module["matmul"](A, B, c := np.zeros((37, 160), "float32"))
    np.testing.assert_array_equal(c, A @ B)
    (kernel,) = module.kernels.values()
    return kernel


def import_winner(daemon, untuned_key, hardware):
    """As if the second candidate of the first decision had won."""

    def hashed(*parts):
        return hashlib.sha256(b"".join(len(p).to_bytes(8, "little") + p for p in parts)).hexdigest()

    tuning = service_pb2.Tuning(
        hardware=hardware,
        choices=[1],
        untuned_seconds=2,
        seconds=1,
        candidates=2,
        time=1 << 42,  # A clock that is far ahead.
        key=untuned_key,
    )
    name, content = untuned_key[16:] + hashed(hardware.encode())[:16], tuning.SerializeToString()
    entry = cache_pb2.PackedEntry(
        id=name, kind="tuning", content=content, checksum=hashed(name.encode(), b"tuning", content)
    )
    with grpc.insecure_channel(daemon.address) as channel:
        request = cache_pb2.ImportRequest(entry=entry).SerializeToString()
        channel.stream_unary("/kiln.v1.CacheService/Import")(iter([request]))


@pytest.fixture(scope="module")
def hardware(shared_daemon):
    with shared_daemon.connect() as client:
        (tuned,) = client.tune(MATMUL.replace('TypeVar("n")', "16"), budget="1m").values()
    return tuned.tuning.hardware


def test_one_replica_tunes_and_the_others_compile_nothing(join, valkey):
    tuner, holder = join(), join()
    untuned = matmul_on(holder)
    assert untuned.tuning is None
    with tuner.connect() as client:
        (result,) = client.tune(MATMUL, arguments={"A": A}, budget=60).values()
    assert result.outcome == ("faster" if result.tuning.choices else "unchanged")
    assert result.complete and not result.discarded
    assert result.tuning.candidates > 1 and result.tuning.sizes == "n=37"
    assert len(valkey.keys("*.kernel")) == 1 + bool(result.tuning.choices)

    newcomer = join()
    winner = matmul_on(newcomer)
    assert winner.tuning == result.tuning
    assert (winner.key != untuned.key) == bool(result.tuning.choices)
    until(lambda: matmul_on(holder).tuning)
    assert matmul_on(holder).key == matmul_on(tuner).key == winner.key
    assert [d.status().compiles for d in (holder, newcomer)] == [1, 0]


@pytest.mark.parametrize("source", [MATMUL, PROGRAM], ids=["kernel", "program"])
def test_a_winner_replaces_the_untuned_kernel_until_it_is_forgotten(join, valkey, hardware, source):
    first, second = join(), join()
    untuned = matmul_on(second, source)
    import_winner(first, untuned.key, "another machine")
    assert matmul_on(first, source).key == untuned.key
    import_winner(first, untuned.key, hardware)
    winner = matmul_on(first, source)
    assert winner.key != untuned.key and winner.tuning.speedup == 2
    compiles = second.status().compiles
    until(lambda: matmul_on(second, source).key == winner.key)
    assert second.status().compiles == compiles

    # The store loses it, and gets it back from a replica that uses it.
    valkey.command("FLUSHALL")
    until(lambda: matmul_on(second, source) and valkey.keys("kiln:1:tunings"))

    first.kill()
    with second.connect() as client:
        (forgotten,) = client.tune(source, forget=True).values()
    assert (forgotten.outcome, forgotten.tuning) == ("forgotten", winner.tuning)
    assert matmul_on(second, source).key == untuned.key
    first.start()
    assert matmul_on(first, source).key == untuned.key


def test_a_winner_outlasts_a_restart_and_is_explained_shown_and_exported(
    daemon, start_daemon, cli_for, hardware
):
    cli = cli_for(daemon)
    Path("matmul.py").write_text(MATMUL)
    untuned, untuned_code = matmul_on(daemon), cli("show matmul.py --stage lowered")
    import_winner(daemon, untuned.key, hardware)
    daemon.restart()
    assert "tuning differs: choices 1 here, none cached" in cli("explain matmul.py")
    handle = cli("compile matmul.py --json")["handle"]
    assert f"memory cache\n  tuned for {hardware}: 1000.00 ms, 2.00x" in cli("explain matmul.py")
    heading, code = cli("show matmul.py --stage lowered").split("\n", 1)
    assert heading == f"# Tuned for {hardware}, with the choices 1." and code != untuned_code
    (entry,) = cli("cache ls --kind tuning --json")["entries"]
    assert (entry["untuned_key"], entry["choices"]) == (untuned.key, [1])

    cli(f"cache export tuned.bundle {handle}")
    sealed = start_daemon("--cache-only")
    cli_for(sealed)("cache import tuned.bundle")
    winner = matmul_on(sealed)
    assert winner.key == matmul_on(daemon).key != untuned.key
    assert "--cache-only" in cli_for(sealed)("tune matmul.py n=8", 7)
    cli_for(sealed)(f"cache evict {winner.key}")
    assert matmul_on(sealed).key == untuned.key


def test_the_command_tunes_a_programs_kernels_at_its_sizes(cli):
    Path("program.py").write_text(PROGRAM)
    np.save("a.npy", A)
    (kernel,) = cli("tune program.py A=a.npy --budget 1m --json")["kernels"]
    assert kernel["tuning"]["sizes"] == "rows=37" and kernel["complete"]
    assert " (tuned)" in cli("compile program.py")
    assert cli("tune program.py --forget").startswith("forgotten  matmul")
    assert cli("tune program.py --forget").endswith(": it is not tuned\n")
    assert "the budget ran out" in cli("tune program.py n=4096 --budget 1ms")
    assert "give 'n' a value" in cli("tune program.py", 2)
    assert "--budget: expected a positive number" in cli("tune program.py --budget 0", 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "interpreter"}, "say nothing about hardware"),
        ({"target": "sim"}, "say nothing about hardware"),
        ({"opt": 1}, "leaves nothing to tune"),
        ({"budget": "soon"}, "budget must be"),
        ({"budget": 0}, "budget must be"),
        ({"budget": "2h"}, "at most 3600 seconds"),
        ({"symbols": {}}, "matmul: give 'n' a value"),
        ({"symbols": {"n": -1}}, "parameter 'A' cannot be made"),
        ({"symbols": {"n": 8, "m": 8}}, "has a size 'm'"),
        ({"arguments": {"D": A}}, "has a parameter 'D'"),
        ({"arguments": {"A": A}}, r"'A' expects shape \(48, 96\), got \(37, 96\)"),
        ({"arguments": {"B": B.astype("int8")}}, "'B' expects a tensor of float32"),
        ({"arguments": {"B": 1}}, "got a number"),
    ],
)
def test_a_bad_request_names_its_cause(client, options, words):
    with pytest.raises(kiln.InvalidArgumentError, match=words):
        client.tune(MATMUL, **{"symbols": SIZES, **options})


def test_a_module_takes_no_options_but_the_defaults(client, basics):
    assert client.tune(basics, forget=True, opt=2, constants=None)
    with pytest.raises(kiln.InvalidArgumentError, match="brings its own"):
        client.tune(basics, opt=1)


def test_a_kernel_with_no_candidates_is_skipped_and_a_mistake_reported(client):
    (result,) = client.tune(client.compile(scripts.COUNT)).values()
    assert str(result) == "skipped count: its schedule has no other candidates"
    with pytest.raises(kiln.CompileError):
        client.tune(scripts.MISTAKE)
    with pytest.raises(kiln.NotFoundError, match="it has matmul"):
        client.tune(MATMUL, entry="matmull")


@pytest.mark.parametrize(("n", "reason"), [(0, "it writes nothing"), (1 << 24, "it writes 10 GiB")])
def test_outputs_that_cannot_be_checked_store_nothing(client, n, reason):
    (result,) = client.tune(MATMUL, symbols={"n": n}).values()
    assert result.outcome == "skipped" and result.reason.startswith(reason)


def test_a_full_queue_costs_no_winner(start_daemon, hardware):
    daemon = start_daemon("--workers", "1", "--max-queue", "0")
    import_winner(daemon, matmul_on(daemon).key, hardware)
    winner = matmul_on(daemon)
    daemon.stall(scripts.fill(0))
    with ThreadPoolExecutor() as pool, daemon.connect() as client:
        pool.submit(client.compile, scripts.fill(0))
        until(lambda: daemon.jobs() == 1)
        (result,) = client.tune(MATMUL, symbols=SIZES, budget=0.5).values()
        daemon.resume()
    assert (result.outcome, result.discarded) == ("skipped", ())
    assert matmul_on(daemon).key == winner.key


def test_cancelling_ends_the_search_and_stores_nothing(daemon):
    async def cancel():
        async with kiln.aio.connect(daemon.address) as client:
            tuning = asyncio.create_task(client.tune(MATMUL, symbols={"n": 200_000}, budget="1h"))
            await asyncio.to_thread(until, lambda: daemon.status().sessions == 1)
            tuning.cancel()
            await asyncio.to_thread(until, lambda: daemon.status().sessions == 0)

    asyncio.run(cancel())
    assert matmul_on(daemon).tuning is None


def test_tuning_needs_the_rights_to_compile_and_to_launch(start_daemon, tmp_path):
    tokens = tmp_path / "tokens.toml"
    rights = {"compiler": '"compile"', "launcher": '"launch"', "both": '"compile", "launch"'}
    tokens.write_text(
        "".join(
            f'[{n}]\ntoken = "secret-token-of-{n}"\nrights = [{r}]\n' for n, r in rights.items()
        )
    )
    daemon = start_daemon("--tokens", tokens, credentials={"token": "secret-token-of-both"})
    with daemon.connect() as client:
        module = client.compile(scripts.COUNT)
        assert client.tune(module)
    for name, lacking in [("compiler", "launch"), ("launcher", "compile")]:
        with (
            kiln.connect(daemon.address, token=f"secret-token-of-{name}") as client,
            pytest.raises(kiln.PermissionDeniedError, match=lacking),
        ):
            client.tune(module)
