"""Resident tensors, pipelining and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
import scripts


def test_tensors_stay_on_the_server_between_launches(client, basics):
    x, y = client.tensor(np.ones((2, 3), np.float32)), client.zeros((2, 3))
    basics["scale"](x, 2, y)
    basics["scale"](y, 5, x)
    assert (x.shape, x.dtype) == ((2, 3), np.float32)
    assert_array_equal(x.numpy(), np.full((2, 3), 10))


def test_large_tensors_move_in_both_directions(client, basics):
    x = np.arange(4099 * 4093, dtype=np.float32).reshape(4099, 4093)
    y = np.zeros_like(x)
    basics["scale"](client.tensor(x), -1, y)
    assert np.array_equal(y, -x)


@pytest.mark.usefixtures("transport")
def test_dropping_a_tensor_frees_it(start_daemon):
    with start_daemon("--session-memory", "64M").connect() as client:
        held = client.zeros(40 << 20, "uint8")
        with pytest.raises(kiln.LaunchError, match="session-memory") as caught:
            client.zeros(40 << 20, "uint8")
        assert caught.value.kind == "out_of_memory"
        del held
        ramp = client.compile(scripts.BASICS)["ramp"]
        for _ in range(3):
            ramp(client.zeros(5 << 20, "int64"))
            ramp(np.zeros(5 << 20, "int64"))


@pytest.mark.usefixtures("transport")
def test_enqueued_launches_all_run(client, basics):
    total = client.zeros((), "int64")
    for step in range(3000):
        basics["count"].enqueue(total, step)
    client.wait()
    assert total.numpy() == sum(range(3000))


def test_enqueued_launches_on_arrays_see_each_others_results(client, basics):
    x, y = np.ones((1, 1), np.float32), np.zeros((1, 1), np.float32)
    basics["scale"].enqueue(x, 2, y)
    basics["scale"].enqueue(y, 3, x)
    client.wait()
    assert x == 6


@pytest.mark.parametrize("resident", [True, False])
def test_an_enqueued_failure_surfaces_at_wait_and_skips_what_follows(client, basics, resident):
    wrong = np.zeros(2, np.int64)
    basics["count"].enqueue(client.tensor(wrong) if resident else wrong, 1)
    total = client.zeros((), "int64")
    basics["count"].enqueue(total, 1)
    with pytest.raises(kiln.LaunchError, match="total"):
        client.wait()
    client.wait()
    assert total.numpy() == 0


def test_reading_never_hides_an_enqueued_failure(client, basics):
    y = client.zeros(1)
    basics["take"].enqueue(client.zeros(4), client.tensor([9]), y)
    with pytest.raises(kiln.LaunchError, match="table"):
        y.numpy()


def test_time_reports_each_run(basics):
    total = np.array(0)
    seconds = basics["count"].time(total, 2, repeat=5)
    assert (len(seconds), total) == (5, 10)
    assert all(second > 0 for second in seconds)


@pytest.mark.usefixtures("transport")
def test_threads_share_a_client(client):
    def work(by):
        scale = client.compile(scripts.BASICS)["scale"]
        x = np.ones((300, 1000), np.float32)
        for _ in range(5):
            y, z = client.zeros(x.shape), np.empty_like(x)
            scale.enqueue(client.tensor(x), by, y)
            scale(y, by, z)
            assert (z == by * by).all()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda client: client.tensor(np.zeros(1, complex)), "complex128"),
        (lambda client: client.tensor(np.zeros(1), target="tpu"), "tpu"),
        (lambda client: client.zeros((2, -1)), "-1"),
        (lambda client: client.zeros((1 << 40, 1 << 40)), "1099511627776"),
    ],
)
def test_impossible_tensors_are_refused(client, make, word):
    with pytest.raises(kiln.Error, match=word):
        make(client)
