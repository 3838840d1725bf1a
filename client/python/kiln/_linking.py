"""Fetches a module from the daemon as a shared library."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import BinaryIO

from kiln._channel import Channel
from kiln._entry import Provenance
from kiln._errors import InvalidArgumentError, NotFoundError
from kiln._library import Library
from kiln.v1 import library_pb2

# What each level adds to the one before, as Linux names it.
_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "abm avx avx2 bmi1 bmi2 f16c fma movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
# The extensions that Kiln uses beyond a level.
_X86_EXTENSIONS = {
    "x86-64-v3": {"vnni": "avx_vnni"},
    "x86-64-v4": {"vnni": "avx512_vnni", "bf16": "avx512_bf16", "amx": "amx_bf16 amx_int8"},
}


def export(provenance: Provenance, path: str | os.PathLike[str]) -> None:
    """A process that has loaded the old file keeps it, and a failure leaves it as it was."""
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise InvalidArgumentError(f"{os.fspath(path)} is not a file")
    draft = final.with_name(f".kiln-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o777)) as file:
            _download(provenance, "", file)
        draft.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def load(provenance: Provenance, target: str) -> Library:
    """Each path is new, since the dynamic linker takes a known one for the same library."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        path = Path(folder, f"{provenance.handle}.so")
        with path.open("wb") as file:
            _download(provenance, f"cpu:{own_cpu()}" if target.startswith("cpu") else "", file)
        return Library(path, "the module's library", private=True)


def own_cpu() -> str:
    """As HostCpu in base/host_cpu.h."""
    with open("/proc/cpuinfo") as lines:
        flags = set(next((line for line in lines if line.startswith("flags")), "").split())
    level = "x86-64"
    for name, needed in _X86_LEVELS.items():
        if not flags.issuperset(needed.split()):
            break
        level = name
    extensions = _X86_EXTENSIONS.get(level, {}).items()
    present = [name for name, needed in extensions if flags.issuperset(needed.split())]
    return "+".join([level, *present])


def _download(provenance: Provenance, target: str, file: BinaryIO) -> None:
    request = library_pb2.LinkRequest(handle=provenance.handle, target=target)

    def attempt(channel: Channel) -> None:
        file.seek(0)
        file.truncate()
        channel.link(request, file.write)

    def download(channel: Channel) -> None:
        try:
            attempt(channel)
        except NotFoundError:
            if not provenance.submission.can_restore:
                raise
            provenance.submission.send(channel.call_for_bytes)
            attempt(channel)

    provenance.connection.use(download)
