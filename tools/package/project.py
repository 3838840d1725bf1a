"""What pyproject.toml says of Kiln."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

VERSION: str = _PROJECT["version"]
# How the names of wheels and source archives begin.
STEM = f"{_PROJECT['name'].replace('-', '_')}-{VERSION}"


def core_metadata() -> str:
    """The METADATA of a wheel, and the PKG-INFO of a source archive."""
    fields = [
        "Metadata-Version: 2.4",
        f"Name: {_PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {_PROJECT['description']}",
        f"License-Expression: {_PROJECT['license']}",
        "License-File: LICENSE",
        f"Requires-Python: {_PROJECT['requires-python']}",
        "Description-Content-Type: text/markdown",
        *(f"Requires-Dist: {requirement}" for requirement in _PROJECT["dependencies"]),
    ]
    for extra, requirements in _PROJECT["optional-dependencies"].items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    return "\n".join([*fields, "", (ROOT / _PROJECT["readme"]).read_text(encoding="utf-8")])
