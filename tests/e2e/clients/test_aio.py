"""The asyncio client."""

import asyncio
import functools
import gc
import os

import numpy as np
import pytest

import graphs
import kiln
import scripts
from processes import PATIENCE, until


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(asyncio.wait_for(test(*args, **fixtures), PATIENCE))

    return run


async def soon(condition):
    return await asyncio.to_thread(until, condition)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@in_a_loop
async def test_it_mirrors_the_blocking_client(shared_daemon):
    async with kiln.aio.connect(shared_daemon.address) as client:
        module = await client.compile(scripts.BASICS, opt=1)
        assert module.digest == await client.digest(scripts.BASICS)
        assert list(await client.open(module.handle)) == list(module) == list(module.kernels)
        assert (await client.status()).pid == shared_daemon.pid

        x, y = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 3), np.float32)
        await module["scale"](x, 2.0, y)
        np.testing.assert_array_equal(y, 2 * x)

        (await module.load())["scale"](x, 4.0, y)
        np.testing.assert_array_equal(y, 4 * x)

        resident, result = await client.tensor(x), await client.zeros((2, 3))
        await module["scale"].enqueue(resident, 3.0, result)
        await client.wait()
        np.testing.assert_array_equal(await result.numpy(), 3 * x)
        with pytest.raises(TypeError, match=r"await tensor\.numpy"):
            np.asarray(result)
    with pytest.raises(kiln.Error, match="closed"):
        await result.numpy()
    await client.close()


@in_a_loop
async def test_a_program_takes_and_gives_its_tensors(shared_daemon):
    async with kiln.aio.connect(shared_daemon.address) as client:
        program = (await client.compile(graphs.SHAPES))["grouped"]
        x = await client.tensor(np.ones(3, np.float32))
        total, (size, twice) = await program((x, x))
        assert size == 3
        assert (await total.numpy()).tolist() == [2] * 3
        assert (await program([twice, x], numpy=True))[0].tolist() == [5] * 3


@in_a_loop
async def test_a_call_takes_its_objects_by_keyword(shared_daemon):
    async with kiln.aio.connect(shared_daemon.address) as client:
        module = await client.compile(scripts.fill(1))
        assert list(await client.tune(source=module, forget=True)) == ["fill"]


@in_a_loop
async def test_errors_are_the_same_and_leave_it_usable(shared_daemon, tmp_path):
    with pytest.raises(kiln.UnavailableError):
        await kiln.aio.connect(f"unix:{tmp_path}/none")
    client = await asyncio.create_task(kiln.aio.connect(shared_daemon.address))
    with pytest.raises(kiln.CompileError, match="'missing' is not defined"):
        await client.compile(scripts.MISTAKE)
    module = await client.compile(scripts.BASICS)
    with pytest.raises(kiln.NotFoundError, match="no kernel 'tkae'"):
        module["tkae"]
    table, y = np.arange(4, dtype=np.float32), np.zeros(1, np.float32)
    with pytest.raises(kiln.LaunchError, match="index 9 is out of bounds"):
        await module["take"](table, np.array([9]), y)
    await module["take"](table, np.array([3]), y)
    assert y[0] == 3
    await client.close()


@in_a_loop
async def test_launches_keep_the_order_of_their_calls(shared_daemon):
    source = scripts.function(
        'y: T.Buffer((), "int64"), digit: T.int64', "y[()] = y[()] * 10 + digit"
    )
    async with kiln.aio.connect(shared_daemon.address) as client:
        append, y = (await client.compile(source))["f"], await client.zeros((), "int64")
        calls = [(append if digit % 2 else append.enqueue)(y, digit) for digit in range(1, 10)]
        await asyncio.gather(*calls)
        assert await y.numpy() == 123456789


@in_a_loop
async def test_compiles_overlap_and_one_can_be_cancelled(start_daemon):
    daemon = start_daemon("--workers", "1")
    sources = [scripts.fill(value) for value in range(3)]
    daemon.stall(*sources)
    async with kiln.aio.connect(daemon.address) as client:
        tasks = []
        for source in sources:
            tasks.append(asyncio.create_task(client.compile(source)))
            await soon(lambda: daemon.jobs() == len(tasks))
        await cancelled(tasks.pop())
        await soon(lambda: daemon.jobs() == 2)
        daemon.resume()
        modules = await asyncio.gather(*tasks)
        assert [module["fill"].origin for module in modules] == ["compiled"] * 2
        assert (await client.compile(sources[2]))["fill"].origin == "compiled"


@pytest.mark.parametrize("resident", [False, True])
@in_a_loop
async def test_cancelling_a_task_stops_its_kernel(daemon, resident):
    async with kiln.aio.connect(daemon.address) as client:
        module = await client.compile(scripts.BASICS)
        y, total = np.full(1, -1, np.float32), np.zeros((), np.int64)
        await module["spin"](await client.tensor(y))
        y = await client.zeros(1) if resident else np.zeros(1, np.float32)
        spinning = asyncio.create_task(module["spin"](y))
        dropped = asyncio.create_task(module["count"](total, 10))
        kept = asyncio.create_task(module["count"](total, 1))
        await asyncio.to_thread(daemon.spinning_executor)
        assert (await client.status()).sessions == 1
        await cancelled(dropped)
        await cancelled(spinning)
        await kept
        assert total == 1
        assert (await client.status()).executors_lost == 1


@in_a_loop
async def test_closing_fails_a_launch_in_progress(daemon):
    async with kiln.aio.connect(daemon.address) as client:
        spin = (await client.compile(scripts.BASICS))["spin"]
        spinning = asyncio.create_task(spin(np.zeros(1, np.float32)))
        await asyncio.to_thread(daemon.spinning_executor)
    with pytest.raises(kiln.LaunchError, match=r"lost: the client was closed$"):
        await spinning


@in_a_loop
async def test_a_dropped_client_ends_its_session(daemon):
    client = await kiln.aio.connect(daemon.address)
    tensor = await client.zeros(4)
    del client
    gc.collect()
    assert (await tensor.numpy()).tolist() == [0] * 4
    del tensor
    await soon(lambda: daemon.status().sessions == 0)


@in_a_loop
async def test_the_loop_runs_while_the_users_daemon_starts(tmp_path, monkeypatch, shared_daemon):
    os.mkfifo(gate := tmp_path / "gate")
    (kilnd := tmp_path / "kilnd").write_text(f"#!/bin/sh\nexec cat {gate}\n")
    kilnd.chmod(0o755)
    monkeypatch.setenv("KILN_DAEMON", str(kilnd))
    connecting = asyncio.create_task(kiln.aio.connect())
    await asyncio.sleep(0)
    await asyncio.to_thread(gate.write_text, shared_daemon.address)
    async with await connecting as client:
        assert client.address == shared_daemon.address
