"""Lists the members of what `kiln --json` prints, by running each command on small inputs."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import samples
from processes import Daemon, run_kiln

# In an order that gives each something to report.
COMMANDS = (
    "compile matmul.py",
    "compile {model}",
    "compile wrong.py",
    "run matmul.py A=a.npy B=b.npy",
    "run {model} x=x.npy",
    "bench matmul.py --repeat 1",
    "bench {model} --repeat 1",
    "show matmul.py --passes",
    "tune matmul.py --forget",
    "diff matmul.py other.py",
    "fmt matmul.py",
    "ops cbrt",
    "explain matmul.py",
    "explain matmul.py --opt 1",
    "cache ls",
    "cache stats",
    "cache verify",
    "cache export kernels.bundle",
    "cache import kernels.bundle",
    "record kiln.lock --used-within 1h",
    "warm kiln.lock",
    "cache evict --all",
    "doctor",
    "status",
)


def members(daemon: Daemon) -> Iterator[str]:
    """Such as `kiln compile .kernels[].name`. It empties the daemon's cache."""
    with daemon.connect() as client:
        model = client.compile(samples.MODEL, weights=[samples.BIAS]).handle
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        for line in COMMANDS:
            words = line.format(model=model).split()
            output = run_kiln(*words, "--json", "--address", daemon.address, cwd=folder).stdout
            command = " ".join(words[: 2 if words[0] == "cache" else 1])
            for path in _paths(json.loads(output)):
                if not path.startswith(".cuda."):  # Those depend on the host's GPUs.
                    yield f"kiln {command} {path}"


def _write_inputs(folder: Path) -> None:
    sources = {
        "matmul": samples.MATMUL,
        "other": samples.MATMUL.replace("0.0", "1.0"),
        "wrong": samples.MATMUL.replace("range", "rnage"),
    }
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    for name, shape in {"a": (16, 32), "b": (32, 48), "x": (3, 4)}.items():
        np.save(folder / name, np.ones(shape, "float32"))


def _paths(value: object, above: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{above}.{key}"
            yield from _paths(member, f"{above}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{above}[]")
