"""Installs micromamba from conda-forge into the given folder. Runs on the system's Python."""

import asyncio
import sys
from pathlib import Path

import rattler  # type: ignore[import-not-found]


async def fetch(prefix: Path) -> None:
    cache = prefix / "bootstrap" / "cache"
    packages = await rattler.solve(
        ["conda-forge"],
        ["micromamba 2.*"],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=cache)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
