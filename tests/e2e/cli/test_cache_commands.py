"""`kiln explain` and `kiln cache`."""

from pathlib import Path

import pytest

import scripts
from processes import run_kiln

SCALE = scripts.module(scripts.SCALE)
SHIFT = SCALE.replace("* by", "+ by")


@pytest.fixture
def cli(daemon, cli_for):
    return cli_for(daemon)


@pytest.fixture
def compiled(cli):
    Path("scale.py").write_text(SCALE)
    return cli("compile scale.py --json")


def ids(cli, choice=""):
    return [entry["id"] for entry in cli(f"cache ls --json {choice}")["entries"]]


def test_explain_finds_the_hit_or_the_setting_that_differs(daemon, cli):
    Path("scale.py").write_text(SCALE)
    assert cli("explain scale.py") == "scale: miss; no cached kernel is like it\n"
    handle = cli("compile scale.py --json")["handle"]
    assert cli("explain scale.py") == cli(f"explain {handle}") == "scale: hit in the memory cache\n"
    assert "\n  opt differs: 1 here, 2 cached\n" in cli("explain scale.py --opt 1")
    (kernel,) = cli("explain scale.py --target interpreter --json")["kernels"]
    assert (kernel["hit"], kernel["nearest"]["mismatches"][0]["what"]) == (False, "target")
    with daemon.connect() as client:
        assert client.explain(SCALE)["scale"].origin == "memory"
        assert client.explain(SCALE, opt=1)["scale"].mismatches == (("opt", "1", "2"),)
        assert client.status().compiles == 1


def test_explain_finds_the_line_that_differs(daemon, cli, compiled):
    Path("shift.py").write_text("# A line more.\n" + SHIFT)
    text = cli("explain shift.py")
    assert f"the nearest cached kernel is scale ({compiled['kernels'][0]['key'][:12]})" in text
    assert "shift.py:11: " in text
    with daemon.connect() as client:
        explanation = client.explain(Path("shift.py"))["scale"]
    assert "+" in explanation.difference.a.text and "*" in explanation.difference.b.text
    assert f"{explanation}\n" == text
    Path("wrong.py").write_text(scripts.MISTAKE)
    assert "wrong.py:3" in cli("explain wrong.py", code=3)


def test_ls_show_and_stats_describe_the_entries(cli, compiled):
    key, handle = compiled["kernels"][0]["key"], compiled["handle"]
    assert ids(cli, "--kind kernel") == ids(cli, key[:6]) == [key]
    assert ids(cli, "--kind module --used-within 1h") == [handle]
    assert ids(cli, "--unused-for 7d") == ids(cli, "--stale") == []
    assert f"scale {compiled['target']}" in cli("cache ls")
    assert cli("cache ls --limit 1").endswith(f"1 of {len(ids(cli))} entries\n")

    kernel = cli(f"cache show {key[:12]} --json")
    assert (kernel["name"], kernel["target"], kernel["opt"]) == ("scale", compiled["target"], 2)
    assert all(part in cli(f"cache show {handle}") for part in (key[:12], "def scale("))
    cli(f"cache show {'0' * 12}", code=2)

    assert cli("cache stats --json")["disk"]["entries"] == len(ids(cli))
    assert "1 compile in" in cli("cache stats")


@pytest.mark.parametrize("choice", ["", "--cluster", "--all --stale", "--unused-for 0", "''"])
def test_evict_removes_nothing_on_a_doubtful_command(cli, compiled, choice):
    before = ids(cli)
    cli(f"cache evict {choice}", code=2)
    assert ids(cli) == before


def test_evict_by_id_reaches_the_cluster_unless_told(start_daemon, valkey, cli_for):
    cli = cli_for(start_daemon(*valkey.daemon_flags))
    Path("scale.py").write_text(SCALE)
    key = cli("compile scale.py --json")["kernels"][0]["key"]
    for choice, origin in [
        (f"{key} --no-cluster", "cluster"),
        ("--all", "cluster"),
        (key, "compiled"),
    ]:
        assert cli(f"cache evict {choice} --json")["entries"] > 0
        assert cli("compile scale.py --json")["kernels"][0]["origin"] == origin


def test_verify_fails_on_damage_and_removes_it(daemon, cli, compiled):
    assert "all sound" in cli("cache verify")
    (path,) = daemon.cache.rglob("*.kernel")
    path.write_bytes(path.read_bytes()[:-1])
    (damaged,) = cli("cache verify --json", code=1)["damaged"]
    assert damaged["id"] == compiled["kernels"][0]["key"]
    assert "all sound" in cli("cache verify")


def test_a_bundle_carries_chosen_entries_to_another_daemon(cli, compiled, start_daemon, cli_for):
    Path("shift.py").write_text(SHIFT)
    cli("compile shift.py")
    assert cli("cache export all.bundle --json")["kernels"] == 2
    assert cli(f"cache export -o one.bundle {compiled['handle']} --json")["kernels"] == 1
    other = cli_for(start_daemon())
    assert "with 1 kernel\n" in other("cache import one.bundle")
    assert other(f"compile {compiled['handle']} --json")["kernels"][0]["origin"] != "compiled"
    assert "miss" in other("explain shift.py")


def test_a_failed_export_keeps_the_old_file(cli, compiled):
    Path("old.bundle").write_text("old")
    cli(f"cache export old.bundle {'0' * 12}", code=2)
    assert [path.read_text() for path in Path().glob("old*")] == ["old"]
    assert "No space" in cli("cache export /dev/full --json", code=1)["error"]["message"]


def test_a_bad_bundle_is_refused_whole(cli, compiled):
    cli("cache export good.bundle")
    good = Path("good.bundle").read_bytes()
    cli("cache evict --all")
    for words, content in [
        ("is not a Kiln bundle", b""),
        ("is not a Kiln bundle", SCALE.encode()),
        ("another version", good.replace(b"bundle 1", b"bundle 2")),
        ("is cut short", good[:-4]),
        ("is cut short", good[: len(good) // 2]),
        ("is damaged", good[:-12] + bytes([good[-12] ^ 1]) + good[-11:]),
        ("is damaged", good + good),
    ]:
        Path("bad.bundle").write_bytes(content)
        assert words in cli("cache import bad.bundle", code=2)
    assert ids(cli) == []


def test_status_shows_the_queue_and_the_cluster(cli):
    status = cli("status --json")
    assert (status["cluster_state"], status["queued_jobs"], status["cache_only"]) == (
        "none",
        0,
        False,
    )
    assert run_kiln("cache").returncode == 2


def test_a_bundle_is_whole_or_an_error(cli, compiled, start_daemon, cli_for):
    cli(f"cache export whole.bundle {compiled['handle']}")
    cramped = start_daemon("--cache-entries", "1")
    refused = run_kiln("cache", "import", "whole.bundle", "--address", cramped.address)
    assert refused.returncode == 8 and "could not keep 2 of the 3" in refused.stderr

    cli("cache evict --kind kernel")
    failure = cli(f"cache export partial.bundle {compiled['handle']} --json", code=2)
    assert "lacks a kernel" in failure["error"]["message"] and not Path("partial.bundle").exists()


def test_explain_says_that_the_code_differs_though_it_cannot_show_where(cli, compiled):
    cli("cache evict --kind function")
    Path("shift.py").write_text(SHIFT)
    explanation = cli("explain shift.py --opt 1")
    assert "opt differs" in explanation and "the code differs" in explanation


def test_evict_refuses_an_id_that_names_several(daemon, cli, compiled):
    (file,) = daemon.cache.rglob("*.kernel")
    file.with_stem(file.stem[:4].ljust(64, "0")).touch()
    assert "2 ids start with" in cli(f"cache evict {file.stem[:4]}", code=2)
    assert file.exists()


def test_evict_with_the_store_down_blames_the_store(start_daemon, valkey, cli_for):
    valkey.kill()
    cli = cli_for(start_daemon(*valkey.daemon_flags))
    assert "--no-cluster" in cli("cache evict abcd --json", code=1)["error"]["message"]
