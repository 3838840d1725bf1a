"""`provide`, through which ./dev installs everything."""

import subprocess

import pytest

from checkout import ROOT


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "with space" / "tool"


def provide(folder, recipe, then="true"):
    """Starts an installation that appends its recipe to a log in the folder, and runs `then`."""
    script = f"""
        set -euo pipefail
        root=$1 && source "$root/tools/toolchain.sh"
        install() {{ mkdir -p "$1" && echo "$2" >>"$1/log" && {then}; }}
        provide "$2" "$3" install "$2" "$3"
    """
    return subprocess.Popen(["bash", "-c", script, "test", ROOT, folder, recipe])


def installs(folder):
    return (folder / "log").read_text().split()


def test_installs_again_only_when_the_recipe_changes(folder):
    assert [provide(folder, recipe).wait() for recipe in "aab"] == [0, 0, 0]
    assert installs(folder) == ["a", "b"]


def test_simultaneous_runs_install_once(folder):
    runs = [provide(folder, "a", then="sleep 0.2") for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert installs(folder) == ["a"]


@pytest.mark.parametrize("ending", ["false", "kill -KILL $BASHPID"])
def test_starts_afresh_after_an_unfinished_install(folder, ending):
    assert provide(folder, "a").wait() == 0
    assert provide(folder, "b", then=ending).wait() != 0
    assert provide(folder, "a").wait() == 0
    assert installs(folder) == ["a"]


def test_leaves_a_folder_that_it_did_not_make(folder):
    folder.mkdir(parents=True)
    (folder / "log").write_text("mine")
    assert [provide(folder, "a").wait() for _ in range(2)] == [1, 1]
    assert installs(folder) == ["mine"]
