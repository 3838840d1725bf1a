"""Has this build write a fixture of each stored format, named after the version that it wrote."""

import ctypes
import json
import re
import shutil
import tomllib
from pathlib import Path

import kiln
import samples
from kiln.v1 import ir_pb2
from processes import Daemon, Valkey, run_kiln

FIXTURES = Path(__file__).with_name("fixtures")
PROMISED = Path(__file__).with_name("promised")
SCRIPTS = sorted(Path(__file__).with_name("scripts").iterdir())
MAGIC_BYTES = 8


def fixtures_of(kind: str) -> list[Path]:
    found = sorted(FIXTURES.glob(f"{kind}-*"))
    assert found, f"there is no fixture of a {kind}"
    return found


def golden_digests() -> dict[str, str]:
    """By the names of the scripts."""
    lines = (PROMISED / "digests.txt").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def cluster_flags(valkey: Valkey) -> list[str]:
    secret = "the-secret-of-the-fixtures"
    return ["--cluster-cache", valkey.url, "--cluster-secret", secret, "--cluster-timeout", "20"]


class Writer:
    """`daemon` shares its cache through `valkey`, and is killed at the end."""

    def __init__(self, directory: Path, daemon: Daemon, valkey: Valkey) -> None:
        self._directory, self._daemon, self._valkey = directory, daemon, valkey
        self._handles: dict[str, str] = {}

    def write_all(self) -> None:
        with self._daemon.connect() as client:
            self._handles = {name: m.handle for name, m in samples.compile_all(client).items()}
            self._write_modules(client)
        self._write_draft()
        self._write_lockfile()
        self._write_bundle()
        self._write_cache()
        self._write_library()
        self._write_store()

    def _write_modules(self, client: kiln.Client) -> None:
        for script in SCRIPTS:
            module = client.format(script, to="protobuf")
            folder = self._folder("module", _table_version(module))
            (folder / f"{script.stem}.kiln").write_bytes(module)
            # As a lockfile would hold it.
            (folder / script.name).write_text(client.format(script))

    def _write_draft(self) -> None:
        draft = samples.draft()
        (self._folder_of_samples("draft", _table_version(draft)) / "total.kiln").write_bytes(draft)

    def _write_lockfile(self) -> None:
        self._kiln("record", file := self._directory / "kiln.lock", "--used-within", "1d")
        version = tomllib.loads(file.read_text())["version"]
        shutil.move(file, self._folder_of_samples("lockfile", version))

    def _write_bundle(self) -> None:
        self._kiln("cache", "export", file := self._directory / "kernels.bundle")
        version = int(file.read_bytes().partition(b"\n")[0].removeprefix(b"kiln bundle "))
        shutil.move(file, self._folder_of_samples("bundle", version))

    def _write_cache(self) -> None:
        (root,) = self._daemon.cache.iterdir()
        version = int(root.name.removeprefix("v"))
        # Else an older daemon would find the new files, and remove them as damaged.
        entry = next(root.rglob("*.module")).read_bytes()
        assert re.match(b"KILN-CACHE-%d[0-9a-f]{64}" % version, entry), "raise both versions"
        shutil.copytree(root, self._folder_of_samples("cache", version) / root.name)

    def _write_library(self) -> None:
        with self._daemon.connect() as client:
            samples.compile_library(client).export(file := self._directory / "model.so")
        shutil.move(file, self._folder("library", ctypes.CDLL(file).kiln_abi_version()))

    def _write_store(self) -> None:
        self._daemon.kill()
        # What replicas say of themselves lasts for seconds, and names this machine.
        for key in self._valkey.keys("*:replica*"):
            self._valkey.command("DEL", key)
        keys = self._valkey.keys("*")
        (version,) = {int(key.split(":")[1]) for key in keys}
        for key in keys:
            self._valkey.command("PERSIST", key)
        self._valkey.command("SAVE")
        folder = self._valkey.command("CONFIG", "GET", "dir").decode().splitlines()[1]
        shutil.copy(Path(folder, "dump.rdb"), self._folder_of_samples("store", version))

    def _folder(self, kind: str, version: int) -> Path:
        (folder := self._directory / f"{kind}-{version}").mkdir(exist_ok=True)
        return folder

    def _folder_of_samples(self, kind: str, version: int) -> Path:
        folder = self._folder(kind, version)
        (folder / "handles.json").write_text(json.dumps(self._handles, indent=2) + "\n")
        return folder

    def _kiln(self, *arguments: object) -> None:
        result = run_kiln(*arguments, "--address", self._daemon.address)
        assert result.returncode == 0, result.stderr


def _table_version(file: bytes) -> int:
    return ir_pb2.NodeTable.FromString(file[MAGIC_BYTES:]).version


def add_missing(written: Path, fixtures: Path) -> list[Path]:
    """Copies each fixture that is new, and the forms of each new script. It overwrites nothing."""
    added = []
    for folder in sorted(written.iterdir()):
        kept = fixtures / folder.name
        if not kept.exists():
            added.append(shutil.copytree(folder, kept))
        elif folder.name.startswith("module-"):
            new = [file for file in sorted(folder.iterdir()) if not (kept / file.name).exists()]
            added += [Path(shutil.copy(file, kept)) for file in new]
    return added
