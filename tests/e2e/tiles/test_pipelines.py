"""Pipelines, by cp.async groups, by TMA and with separate roles, on the simulator and on a CPU."""

import re

import numpy as np
import pytest

import kiln
from kernel_text import launch, ptx, small

STEPS = 7
TARGETS = ["sim", "cpu"]


def tensors(*teams):
    return {
        "A": small(*teams, STEPS, 4, 32, dtype="float32"),
        "B": np.zeros((*teams, STEPS, 4, 32), np.float32),
    }


def check_doubled(client, body, target, *teams):
    arrays = tensors(*teams)
    launch(client, body, target, **arrays)
    np.testing.assert_array_equal(arrays["B"], 2 * arrays["A"])


def shared_roles(depth, dispatch, scope="cta", teams=1, threads=64):
    number = {"thread": "T.thread_id()", "warp": "T.warp_id()", "wg": "T.warpgroup_id()"}
    config = {"dispatch": dispatch} if dispatch else {}
    return f"""
        T.thread_id([{threads}])
        team = {number.get(scope, 0)}
        ring = T.alloc_shared(({teams}, {depth}, 4, 32), "float32")
        pipe = Tx.alloc_copy_pipeline("{scope}", {depth}, schedule_config={config})
        pipe.init()
        for step in range({STEPS + depth - 1}):
            pipe.producer_acquire()
            if step < {STEPS}:
                pipe.copy(ring[team, step % {depth}, :, :], A[team, step, :, :])
            pipe.producer_commit()
            if step >= {depth - 1}:
                pipe.consumer_wait({depth - 1})
                done = step - {depth - 1}
                Tx.{scope}.mul(B[team, done, :, :], ring[team, done % {depth}, :, :], 2)
                pipe.consumer_release()
    """


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dispatch", ["tma", "cp.async", "general"])
@pytest.mark.parametrize("depth", [1, 2, 3, 11])
def test_a_ring_of_any_depth(client, target, dispatch, depth):
    check_doubled(client, shared_roles(depth, dispatch), target, 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dispatch", ["tma", "cp.async"])
@pytest.mark.parametrize(
    ("scope", "teams", "threads"), [("thread", 3, 3), ("warp", 3, 96), ("wg", 2, 256)]
)
def test_each_team_has_its_own_pipeline(client, target, dispatch, scope, teams, threads):
    check_doubled(client, shared_roles(2, dispatch, scope, teams, threads), target, teams)


def separate_roles(depth, produces, produce, kind="copy_pipeline"):
    slots = depth or STEPS
    return f"""
        t = T.thread_id([192])
        ring = T.alloc_shared(({slots}, 4, 32), "float32")
        pipe = Tx.alloc_{kind}("cta", depth={depth}, separate_pc=True)
        pipe.init()
        if {produces}:
            for step in range({STEPS}):
                pipe.producer_acquire()
                {produce.format(to=f"ring[step % {slots}, :, :]", source="A[step, :, :]")}
                pipe.producer_commit()
            return
        if t < 128:
            for step in range({STEPS}):
                pipe.consumer_wait()
                Tx.wg.mul(B[step, :, :], ring[step % {slots}, :, :], 2)
                pipe.consumer_release()
    """


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize(
    ("produces", "dispatch"),
    [
        ("t == 128", "tma"),
        ("t // 32 == 5", "tma"),
        ("t >= 128", "cp.async"),
        ("t >= 140", "general"),
    ],
)
def test_separate_producers(client, target, depth, produces, dispatch):
    copy = f'pipe.copy({{to}}, {{source}}, dispatch="{dispatch}")'
    check_doubled(client, separate_roles(depth, produces, copy), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("work", ["cast", "copy_async"])
def test_a_plain_pipeline_orders_any_work(client, target, work):
    body = separate_roles(2, "t // 32 == 4", f"Tx.warp.{work}({{to}}, {{source}})", "pipeline")
    check_doubled(client, body, target)


def test_an_elected_lane_can_be_the_producer(client):
    produces = "t // 32 == 4 and T.cuda.elect_sync() != 0"
    check_doubled(client, separate_roles(2, produces, "pipe.copy({to}, {source})"), "sim")


@pytest.mark.parametrize("dispatch", ["tma", "cp.async"])
def test_a_whole_warp_acquires_what_one_lane_commits(client, dispatch):
    copy = f'if t == 130: pipe.copy({{to}}, {{source}}, dispatch="{dispatch}")'
    body = separate_roles(3, "t // 32 == 4", copy)
    commit = "pipe.producer_commit()"
    check_doubled(client, body.replace(commit, f"if t == 130: {commit}"), "sim")


COPY = "pipe.copy(ring[0, :, :], A[step, :, :])"


def one_stage_at_a_time(dispatch, produce=COPY):
    """Each step has a new pipeline, and each thread reads what others fetched."""
    return f"""
        t = T.thread_id([128])
        ring = T.alloc_shared((1, 4, 32), "float32")
        for step in range({STEPS}):
            pipe = Tx.alloc_copy_pipeline("cta", 1, schedule_config={ {"dispatch": dispatch} })
            pipe.init()
            pipe.producer_acquire()
            {produce}
            pipe.producer_commit()
            pipe.consumer_wait()
            B[step, 3 - t // 32, t % 32] = 2 * ring[0, 3 - t // 32, t % 32]
            pipe.consumer_release()
    """


@pytest.mark.parametrize("dispatch", ["tma", "cp.async"])
@pytest.mark.parametrize(
    "produce",
    [
        COPY,
        f"if t // 32 == 1: {COPY}",
        f"{COPY}; pipe.producer_commit(); pipe.producer_commit()",
        f"{COPY.replace(':, :', ':2, :')}; Tx.cta.copy_async(ring[0, 2:, :], A[step, 2:, :])",
    ],
    ids=["all copy", "one warp copies", "empty stages", "with copy_async"],
)
def test_ways_to_fill_a_stage(client, dispatch, produce):
    check_doubled(client, one_stage_at_a_time(dispatch, produce), "sim")


def test_tma_serves_more_stages_without_a_ring_than_it_has_mbarriers(client):
    body = f"""
        T.thread_id([64])
        rows = T.alloc_shared(({STEPS}, 4, 32), "float32", layout=TileLayout(S[(56, 16) : (32, 1)]))
        pipe = Tx.alloc_copy_pipeline("cta", schedule_config={ {"dispatch": "tma"} })
        pipe.init()
        for i, j, k in T.grid({STEPS}, 4, 2):
            pipe.copy(rows[i, j, k * 16 : k * 16 + 16], A[i, j, k * 16 : k * 16 + 16])
            pipe.producer_commit()
        pipe.consumer_wait()
        Tx.cta.mul(B, rows, 2)
    """
    check_doubled(client, body, "sim")


def test_a_pipeline_stores_by_tma(client):
    body = f"""
        T.thread_id([64])
        tile = T.alloc_shared((4, 32), "float32")
        pipe = Tx.alloc_copy_pipeline("cta", 1, schedule_config={ {"dispatch": "tma"} })
        pipe.init()
        for step in range({STEPS}):
            pipe.producer_acquire()
            Tx.cta.mul(tile, A[step, :, :], 2)
            pipe.copy(B[step, :, :], tile)
            pipe.producer_commit()
            pipe.consumer_wait()
            pipe.consumer_release()
    """
    check_doubled(client, body, "sim")


def test_the_odd_warp_of_a_block_is_in_no_warpgroups_pipeline(client):
    body = shared_roles(2, "tma", "wg", 1, 160).replace("T.warpgroup_id()", "0")
    body = body.replace("pipe.init()", "pipe.init()\n        if T.thread_id() >= 128: return")
    check_doubled(client, body, "sim", 1)


def test_tma_follows_the_threads_only_after_a_fence(client):
    refilled = ptx(client, separate_roles(2, "t == 128", "pipe.copy({to}, {source})"), **tensors())
    assert re.search(r"ld\.shared.*?fence\.proxy\.async.*?mbarrier\.arrive", refilled, re.DOTALL)
    rewritten = one_stage_at_a_time("tma").replace("B[", "A[")
    assert "fence.proxy.async;" in ptx(client, rewritten, **tensors())
    assert "fence.proxy.async;" not in refilled


@pytest.mark.parametrize("ending", ["return", "pass"])
def test_a_producer_outlives_the_copies_that_nobody_waits_for(client, ending):
    body = f"""
        t = T.thread_id([64])
        ring = T.alloc_shared((4, 32), "float32")
        pipe = Tx.alloc_copy_pipeline("cta", 2, separate_pc=True)
        pipe.init()
        if t == 0:
            pipe.copy(ring, A[0, :, :])
            pipe.producer_commit()
            {ending}
        Tx.mul(B[0, t // 16, t % 16 : t % 16 + 1], A[0, t // 16, t % 16 : t % 16 + 1], 2)
    """
    launch(client, body, **tensors())
    assert "mbarrier.try_wait" in ptx(client, body, **tensors())


@pytest.mark.parametrize("target", TARGETS)
def test_stages_drain_by_a_count_that_falls(client, target):
    body = f"""
        T.thread_id([32])
        stages = T.alloc_shared(({STEPS}, 4, 32), "float32")
        pipe = Tx.alloc_copy_pipeline("cta")
        pipe.init()
        for step in range({STEPS}):
            pipe.copy(stages[step, :, :], A[step, :, :])
            pipe.producer_commit()
        for step in range({STEPS}):
            pipe.consumer_wait({STEPS - 1} - step)
            Tx.cta.mul(B[step, :, :], stages[step, :, :], 2)
    """
    check_doubled(client, body, target)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("cuda:sm_80", "cp.async.wait_group 2"), ("cuda:sm_90a", "cp.async.bulk.tensor")],
)
def test_the_target_picks_the_engine(client, target, instruction):
    assert instruction in ptx(client, shared_roles(3, None), target, **tensors(1))


@pytest.mark.parametrize("dispatch", ["tma", "cp.async"])
@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("consumer_wait(1)", "consumer_wait(2)", "before .* wait"),
        ("pipe.consumer_release()", "pass", "no stage has been released"),
    ],
)
def test_the_simulator_reports_a_broken_protocol(client, dispatch, right, wrong, report):
    with pytest.raises(kiln.LaunchError, match=report):
        check_doubled(client, shared_roles(2, dispatch).replace(right, wrong), "sim", 1)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (separate_roles(2, "t == 128", "pass").replace("pipe.init()", "pass"), r"init\(\)"),
        (separate_roles(2, "t == 130 or t == 140", "pipe.copy({to}, {source})"), "consecutive"),
        (separate_roles(2, "t // 32 == 4", "pass").replace('"cta"', '"warp"'), 'scope "cta"'),
        (separate_roles(2, "t == 128", "pass").replace("=True", "=False"), "separate_pc=True"),
        (one_stage_at_a_time("tma").replace("pipe.init", "if t == 0: pipe.init"), "all must call"),
        (
            separate_roles(2, "t // 32 == 4", "pipe.copy({to}, {source})").replace(
                "pipe.producer_commit", "if t == 130: pipe.producer_commit"
            ),
            "must also call producer_commit",
        ),
        (
            separate_roles(2, "A[0, 0, t // 32] > 0", "pass").replace("t < 128", "True"),
            "cannot tell this pipeline's producers from its consumers",
        ),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused(client, body, reason):
    with pytest.raises(kiln.CompileError, match=reason):
        ptx(client, body, **tensors())
