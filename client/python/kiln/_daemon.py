"""Finds the user's own daemon."""

import os
import shutil
import subprocess
from pathlib import Path

from kiln._errors import UnavailableError


def _find_kilnd() -> str:
    # As the wheel installs it, and as Bazel builds it.
    beside = [Path(__file__).parent / place for place in ("../kiln_native/bin", "../../../server")]
    own = next((path for place in beside if (path := shutil.which(place / "kilnd"))), None)
    found = os.environ.get("KILN_DAEMON") or own or shutil.which("kilnd")
    if not found:
        raise UnavailableError("kilnd is not on PATH; set KILN_DAEMON to it, or give an address")
    return str(found)


def attach() -> str:
    """Returns the address of the user's daemon, which is started if none serves."""
    kilnd = _find_kilnd()
    try:
        result = subprocess.run(
            [kilnd, "--attach"], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise UnavailableError(f"cannot run {kilnd}: {error.strerror}") from None
    address = os.fsdecode(result.stdout).strip()
    if not address.startswith("unix:"):
        raise UnavailableError(f"cannot start {kilnd}: {os.fsdecode(result.stderr).strip()}")
    return address
