"""Tells `kiln record` which modules a program uses."""

import contextlib
import os


class Recorder:
    """Appends a line for each to the file that KILN_RECORD names, if it names one."""

    def __init__(self) -> None:
        self._path = os.environ.get("KILN_RECORD")
        self._seen: set[str] = set()

    def note(self, handle: str, address: str) -> None:
        if not self._path or handle in self._seen:
            return
        # The file has gone if this process has outlived the recording.
        with (
            contextlib.suppress(FileNotFoundError),
            open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file,
        ):
            file.write(os.fsencode(f"{handle} {address}\n"))
        self._seen.add(handle)
