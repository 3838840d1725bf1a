"""Uses what `./dev package` wrote, as someone would who has neither toolchain nor checkout."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from checkout import ROOT
from processes import short_directory

TOOLCHAIN = Path(sys.base_prefix)
SYSTEM_PATH = ":".join(
    folder
    for folder in os.get_exec_path()
    if not Path(folder).is_relative_to(TOOLCHAIN) and not Path(folder).is_relative_to(ROOT)
)


class User:
    """Has a folder with the examples in it, and a daemon and a cache of their own."""

    def __init__(self, home):
        self.home = home
        self.environment = {"HOME": home, "XDG_RUNTIME_DIR": home, "PATH": SYSTEM_PATH}
        shutil.copytree(ROOT / "examples", home / "examples")
        readme = (ROOT / "README.md").read_text()
        (home / "readme.py").write_text(re.search("```python\n(.*?)```", readme, re.DOTALL)[1])

    def attempt(self, *command, **environment):
        """Runs in a mount namespace, in which the toolchain and the checkout are empty folders."""
        hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
        return subprocess.run(
            [*unshare, TOOLCHAIN, ROOT, *command],
            cwd=self.home,
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=100,
        )

    def run(self, *command, **environment):
        result = self.attempt(*command, **environment)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture
def user(bundle):
    with short_directory() as home:
        user = User(home)
        yield user
        # Every package of one build finds the same daemon.
        user.run(bundle / "bin/kiln", "stop")


def only(pattern):
    found = list(ROOT.glob(pattern))
    assert len(found) == 1, f"run ./dev package: {pattern} matches {found}"
    return found[0]


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    with tarfile.open(only("dist/kiln-*.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    (unpacked,) = folder.iterdir()
    return unpacked


@pytest.fixture(scope="session")
def wheel():
    return only("dist/kiln_jit-*.whl")


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Makes a virtual environment of the system's Python, and runs `pip install` for it."""

    def install(*arguments):
        venv = tmp_path_factory.mktemp("a venv")
        python = shutil.which("python3", path=SYSTEM_PATH)
        subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
        pip = [TOOLCHAIN / "bin/pip", "--python", venv]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *arguments], check=True)
        return venv

    return install
