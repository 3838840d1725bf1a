"""What the dashboard's calls say of a daemon and its kernels."""

import pytest

import kiln
import scripts
from arrays import floats
from processes import until
from program_text import LAYERS
from scripts import MATMUL
from stand_in_host import machine
from website import Site, link_to


def site_of(daemon):
    return Site(link_to(daemon)).signed_in()


@pytest.fixture(scope="module")
def site(shared_daemon):
    return site_of(shared_daemon)


def profile_after(site, key, runs):
    """An executor that has the mailbox reports only when it hands that back."""

    def complete():
        profile = site.call("ProfileKernel", key=key)
        return profile.get("use", {}).get("times", {}).get("runs") == runs and profile

    return until(complete)


def test_each_hit_is_counted_by_its_tier_and_saves_its_compile(daemon):
    with daemon.connect() as client:
        key = client.compile(scripts.fill(1))["fill"].key
    daemon.restart()
    with daemon.connect() as client:
        for source in [scripts.fill(1)] * 3 + [scripts.fill(2)]:
            client.compile(source)
    site = site_of(daemon)
    seen, entry = site.call("Watch"), site.call("Describe", id=key[:8])["entry"]
    assert seen["origins"] == {"compiled": 1, "joined": 0, "memory": 2, "disk": 1, "cluster": 0}
    assert entry["use"]["origins"] == seen["origins"] | {"compiled": 0}
    assert seen["savedSeconds"] == pytest.approx(3 * entry["kernel"]["compileSeconds"])
    assert sum(seen["compile"]["counts"]) == 1

    last = until(
        lambda: (s := site.call("Watch")["samples"][-1]).get("origins") == seen["origins"] and s
    )
    assert site.call("Watch", sinceSeconds=last["uptimeSeconds"])["samples"][0] == last


def test_runs_are_counted_by_their_sizes_on_either_transport(transport, daemon):
    site = site_of(daemon)
    with daemon.connect() as client:
        matmul = client.compile(MATMUL)["f"]
        for rows, times in (8, 50), (3, 7):
            tensors = [client.tensor(floats(*s)) for s in [(rows, 32), (32, 64), (rows, 64)]]
            for _ in range(times):
                matmul(*tensors)
        matmul.time(*tensors, repeat=3)
        with pytest.raises(kiln.LaunchError):
            matmul(floats(1, 1), *tensors[1:])
        profiles = profile_after(site, matmul.key, 60)["profiles"]
        [session] = site.call("Watch")["sessions"]

    assert [(p["sizes"], p["times"]["runs"], p["operations"], p["bytes"]) for p in profiles] == [
        (f"m={m}", runs, 2 * m * 64 * 32, 4 * (m * 32 + 32 * 64 + m * 64))
        for m, runs in [(3, 10), (8, 50)]
    ]
    for times in (p["times"] for p in profiles):
        assert 0 < times["bestSeconds"] <= times["seconds"] / times["timedRuns"]
    assert (session["devices"], session["runs"], session["kernels"]) == (["cpu"], 60, 1)
    assert session["tensorBytes"] >= profiles[0]["bytes"]


def test_every_run_counts_though_only_the_last_sizes_are_kept(daemon):
    site = site_of(daemon)
    with daemon.connect() as client:
        ramp = client.compile(scripts.module(scripts.RAMP))["ramp"]
        tensors = [client.zeros((size,), "int64") for size in range(1, 41)]
        for tensor in tensors:
            ramp.enqueue(tensor)
        client.wait()
        assert len(profile_after(site, ramp.key, 40)["profiles"]) == 16


@pytest.mark.parametrize(
    ("lines", "operations", "elements"),
    [
        (["for i in range(2):", "    y[i] = x[i * 5] * 3 + 1"], 4, 2 + 2),
        (["for i in range(0, 8, 3):", "    y[i] = T.exp(x[i])"], 3, 3 + 3),
        (["y[0:4] = x[0:4] + x[4:8]"], 4, 8 + 4),
        (["for i in range(8):", "    y[i] = x[7 - i]"], 0, 8 + 8),
        (["for i in range(8):", "    for j in range(i):", "        y[i] += x[j]"], None, 100 + 8),
        (["while y[0] < 4:", "    y[0] += x[0]"], None, 100 + 8),
    ],
    ids=["sparse", "stepped", "vector", "copy", "triangle", "while"],
)
def test_work_is_counted_exactly_or_not_at_all(site, client, lines, operations, elements):
    kernel = client.compile(scripts.function("x: T.Buffer((100,)), y: T.Buffer((8,))", *lines))["f"]
    kernel(floats(100), floats(8))
    [profile] = until(lambda: site.call("ProfileKernel", key=kernel.key)["profiles"])
    assert (profile.get("operations"), profile["bytes"]) == (operations, 4 * elements)


def test_the_kernels_of_a_program_count_their_own_runs(daemon):
    site = site_of(daemon)
    with daemon.connect() as client:
        program = client.compile(LAYERS, opt=1)["main"]
        for _ in range(5):
            program(floats(10), floats(10))
        [whole] = profile_after(site, program.key, 5)["profiles"]
    assert whole["sizes"] == "n=10" and "operations" not in whole
    kernels = site.call("Describe", id=program.key)["kernels"]
    assert {k["kernel"]["name"]: k["use"]["times"]["runs"] for k in kernels} == {
        "add": 10,
        "scale": 5,
    }
    assert "scale" in site.call("ShowKernel", key=program.key, stage="plan")["shown"]["text"]


def test_a_gpu_has_times_only_where_it_was_asked_and_no_invented_ceiling():
    with machine(gpus=[(90, 1 << 30, "Stand-in")]) as (daemon, host), daemon.connect() as client:
        host.teach(daemon, scripts.fill(3))
        site, fill = site_of(daemon), client.compile(scripts.fill(3), target="cuda")["fill"]
        y = client.zeros((4,), "int32", "cuda")
        for _ in range(4):
            fill(y)
        fill.time(y, repeat=2)
        [profile] = profile_after(site, fill.key, 6)["profiles"]
        assert (profile["device"], profile["times"]["timedRuns"]) == ("cuda (GPU 0)", 2)
        ceilings = site.call("Measure", gpu=0)
        assert ceilings["operationsPerSecond"] == 0
        assert [b["bytes"] >> 20 for b in ceilings["bandwidths"]] == [16, 256]
        assert "cannot open GPU 5" in site.post("Measure", '{"gpu": 5}').text


def test_ceilings_are_measured_once_and_only_rise(site):
    first = site.call("Measure")
    assert first["operationsPerSecond"] > 0 and site.call("Measure") == first
    sizes = [b["bytes"] for b in first["bandwidths"]]
    assert sizes == sorted(sizes) and sizes[-1] == 128 << 20
    again = site.call("Measure", again=True)
    for before, after in zip(first["bandwidths"], again["bandwidths"], strict=True):
        assert 0 < before["bytesPerSecond"] <= after["bytesPerSecond"]


def test_a_cached_kernel_shows_each_stage_as_its_source_does(site, client):
    options = {"target": "cpu:x86-64-v3", "fast_math": True}
    key = client.compile(MATMUL, **options)["f"].key

    def show(stage, after=""):
        return site.call("ShowKernel", key=key, stage=stage, after=after)["shown"]

    assert show("asm")["text"] == client.show(MATMUL, stage="asm", **options)
    assert show("script", "schedule")["text"] == client.show(MATMUL, after="schedule", **options)
    assert [p["name"] for p in show("passes")["passes"]][-2:] == ["simplify-again", "llvm"]
    outline = show("schedule")["text"]
    assert "vectorize " in outline and "C <- " in outline and "T." not in outline.split("f:")[0]


def test_the_schedule_of_a_gpu_names_its_launches(client):
    outline = client.show(scripts.module(scripts.SCALE), stage="schedule", target="cuda:sm_90a")
    assert "launch grid (" in outline and "y <- x" in outline


def test_a_miss_is_explained_by_the_kernels_that_came_before_it(daemon):
    site = site_of(daemon)
    with daemon.connect() as client:
        first, edited, unscheduled = (
            client.compile(scripts.fill(value), opt=opt)["fill"].key
            for value, opt in [(1, 2), (2, 2), (1, 1)]
        )

    def explain(key):
        return site.call("ExplainKernel", key=key)["explanation"]

    assert "nearest" not in explain(first)
    why = explain(edited)
    assert why["nearest"]["key"] == first and why["mismatches"] == []
    assert (why["difference"]["a"]["text"], why["difference"]["b"]["text"]) == ("2", "1")
    why = explain(unscheduled)
    assert why["nearest"]["key"] == first
    assert why["mismatches"] == [{"what": "opt", "requested": "1", "cached": "2"}]

    def search(words):
        found = site.call("List", selection={"kind": "kernel"}, search=words)
        return {entry["id"] for entry in found["entries"]}

    assert search("ILL  cpu:") == {first, edited, unscheduled}
    assert (search(f"fill {edited[:9]}"), search("fill cuda")) == ({edited}, set())


def test_replicas_that_share_the_secret_see_each_other(start_daemon, valkey):
    def join(secret):
        return start_daemon(*valkey.daemon_flags, "--cluster-secret", secret)

    stranger, first, second = join("a guess"), join("the secret"), join("the secret")
    site = site_of(first)

    def replicas():
        return {r["status"]["address"]: r["self"] for r in site.call("Watch")["replicas"]}

    until(lambda: len(valkey.keys("kiln:1:replica:*")) == 3)
    until(lambda: second.address in replicas())
    assert stranger.address not in replicas()
    second.kill()
    valkey.command("DEL", *valkey.keys("kiln:1:replica:*"))
    until(lambda: replicas() == {first.address: True})
