"""Kernels, clients and daemons that die, and what must survive them."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import scripts
from outcomes import assert_works
from processes import alive, children, kill, output_of, python, until


@pytest.fixture
def bystander(daemon):
    """Another session, whose tensor must outlive the test."""
    with daemon.connect() as client:
        kept = client.tensor([1, 2, 3])
        yield client
        assert kept.numpy().tolist() == [1, 2, 3]
        assert_works(client.compile(scripts.BASICS))


def crash(module):
    module["take"](np.zeros(4, np.float32), np.array([1 << 45]), np.zeros(1, np.float32))


def overrun(module):
    module["spin"](np.zeros(1, np.float32), timeout=0.2)


@pytest.mark.parametrize(("fail", "kind"), [(crash, "crash"), (overrun, "deadline")])
def test_a_lost_executor_fails_one_launch(daemon, bystander, fail, kind):
    with daemon.connect() as client:
        module = client.compile(scripts.BASICS, check="none")
        assert_works(module)
        total = client.zeros((), "int64")
        with pytest.raises(kiln.LaunchError) as caught:
            fail(module)
        assert (caught.value.kind, caught.value.tensors_lost) == (kind, True)
        for use in (total.numpy, lambda: module["count"](total, 1)):
            with pytest.raises(kiln.LaunchError) as caught:
                use()
            assert caught.value.kind == "tensor_lost"
        assert_works(module)


@pytest.mark.parametrize(
    "blocked_in",
    [
        "spin(y)",
        "spin.enqueue(y); client.wait()",
        "spin.enqueue(y); module['ramp'](np.zeros(1 << 24, 'int64'))",
    ],
)
@pytest.mark.usefixtures("transport")
def test_ctrl_c_cancels_a_kernel_and_the_client_goes_on(daemon, bystander, blocked_in):
    code = f"""
        client = kiln.connect()
        module = client.compile(scripts.BASICS)
        spin, y = module["spin"], client.zeros(1)
        try:
            {blocked_in}
        except KeyboardInterrupt:
            total = np.array(1)
            module["count"](total, 2)
            print(total)
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        executor = daemon.spinning_executor()
        assert_works(bystander.compile(scripts.BASICS))
        process.send_signal(signal.SIGINT)
        assert output_of(process) == "3\n"
    until(lambda: not alive(executor))


@pytest.mark.usefixtures("transport")
def test_a_client_killed_in_an_upload_leaves_nothing_behind(daemon, bystander):
    code = """
        client = kiln.connect()
        client.zeros(1)
        print()
        while True:
            client.tensor(np.zeros(1 << 30, "uint8"))
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        process.stdout.readline()
        executor = daemon.spinning_executor()
    until(lambda: not alive(executor) and bystander.status().sessions == 1)


@pytest.mark.usefixtures("transport")
def test_a_process_exits_while_its_kernel_runs(daemon):
    code = """
        client = kiln.connect()
        client.compile(scripts.BASICS)["spin"].enqueue(client.zeros(1))
        input()
    """
    with python(code, KILN_ADDRESS=daemon.address) as process:
        executor = daemon.spinning_executor()
        process.stdin.write("\n")
        output_of(process)
    until(lambda: not alive(executor))


@pytest.mark.usefixtures("transport")
def test_closing_a_client_ends_a_call_on_another_thread(daemon):
    client = daemon.connect()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.compile(scripts.BASICS)["spin"], client.zeros(1))
        executor = daemon.spinning_executor()
        client.close()
        assert call.exception().kind == "disconnected"
    until(lambda: not alive(executor))
    with pytest.raises(kiln.Error, match="closed"):
        client.status()


@pytest.mark.usefixtures("transport")
def test_a_killed_daemon_takes_its_children_and_the_client_recovers(daemon):
    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        module = client.compile(scripts.BASICS)
        assert_works(module)
        total = client.zeros((), "int64")
        call = pool.submit(module["spin"], client.zeros(1))
        daemon.spinning_executor()
        family = children(daemon.pid)
        daemon.kill()
        assert (call.exception().kind, call.exception().tensors_lost) == ("disconnected", True)
        until(lambda: not any(map(alive, family)))
        with pytest.raises(kiln.UnavailableError):
            assert_works(module)

        shutil.rmtree(daemon.cache)
        daemon.start()
        assert_works(module)
        with pytest.raises(kiln.LaunchError, match="'total' was lost"):
            module["count"](total, 1)


@pytest.mark.usefixtures("transport")
def test_launches_enqueued_on_a_lost_daemon_are_reported(daemon):
    with daemon.connect() as client:
        module = client.compile(scripts.BASICS)
        module["spin"].enqueue(client.zeros(1))
        daemon.restart()
        with pytest.raises(kiln.LaunchError, match="lost"):
            client.wait()
        assert_works(module)


def test_an_executor_killed_while_idle_reports_its_tensors_lost(daemon):
    with daemon.connect() as client:
        module = client.compile(scripts.BASICS)
        tensor = client.zeros(1)
        for executor in children(daemon.pid, "executor"):
            kill(executor)
        with pytest.raises(kiln.LaunchError) as caught:
            tensor.numpy()
        assert caught.value.tensors_lost
        assert_works(module)
