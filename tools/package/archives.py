"""Writes wheels and tar files. Each takes the files to hold, by their names in the archive."""

import base64
import contextlib
import hashlib
import stat
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from project import ROOT, STEM, core_metadata

DIST_INFO = f"{STEM}.dist-info"


def files_under(directory: Path, prefix: str = "") -> dict[str, Path]:
    paths = filter(Path.is_file, directory.rglob("*"))
    return {str(prefix / path.relative_to(directory)): path for path in paths}


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """An interrupted run leaves nothing that looks like a package."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_tar(directory: Path, stem: str, files: Mapping[str, Path]) -> Path:
    """Writes STEM.tar.gz, which unpacks into the folder STEM."""
    result = directory / f"{stem}.tar.gz"
    with _replacing(result) as partial, tarfile.open(partial, "w:gz", compresslevel=6) as archive:
        for name, path in sorted(files.items()):
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size = path.stat().st_size
            member.mtime = int(path.stat().st_mtime)
            member.mode = _mode(path)
            with path.open("rb") as content:
                archive.addfile(member, content)
    return result


def write_wheel(directory: Path, platform: str, files: Mapping[str, Path]) -> Path:
    """Adds the metadata. The same files always give the same bytes."""
    tag = f"py3-none-{platform}"
    is_pure = str(platform == "any").lower()
    description = f"Wheel-Version: 1.0\nGenerator: kiln\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n"
    result = directory / f"{STEM}-{tag}.whl"
    with _replacing(result) as partial, zipfile.ZipFile(partial, "w") as archive:
        record = [f"{DIST_INFO}/RECORD,,\n"]

        def add(name: str, content: bytes, mode: int = 0o644) -> None:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record.append(f"{name},sha256={digest.decode()},{len(content)}\n")

        for name, path in sorted(files.items()):
            add(name, path.read_bytes(), _mode(path))
        add(f"{DIST_INFO}/licenses/LICENSE", (ROOT / "LICENSE").read_bytes())
        add(f"{DIST_INFO}/METADATA", core_metadata().encode())
        add(f"{DIST_INFO}/WHEEL", description.encode())
        add(f"{DIST_INFO}/RECORD", "".join(record).encode())
    return result
