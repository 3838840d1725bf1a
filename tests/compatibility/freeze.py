"""./dev freeze: adds what is new in this build to all that later builds must keep.

It changes no fixture or digest, and records nothing while an interface is broken.
"""

import contextlib
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import interfaces
import samples
import stored
from processes import Daemon, Valkey, run_kiln
from stored import FIXTURES, PROMISED, SCRIPTS

ROOT = Path(__file__).parents[2]


def past_build(directory: Path) -> Path:
    """This kilnd under another toolchain's name, so that even this build must compile anew."""
    directory.mkdir()
    for name in ("kilnd", "kiln-worker", "kiln-executor"):
        shutil.copyfile(ROOT / "bazel-bin/server" / name, directory / name)
        (directory / name).chmod(0o755)
    build_id_note = struct.pack("<III", 4, 20, 3) + b"GNU\0"
    with (directory / "kiln-worker").open("r+b") as worker:
        worker.seek(worker.read(1 << 16).index(build_id_note) + len(build_id_note))
        worker.write(b"a past version")
    return directory / "kilnd"


def record_interfaces(daemon: Daemon) -> None:
    offered = interfaces.current(daemon)
    for file, lines in offered.items():
        if broken := interfaces.broken((PROMISED / file).read_text().splitlines(), lines):
            sys.exit("\n  ".join([f"freeze: this build breaks what {file} promises:", *broken]))
    baseline = PROMISED / "proto.binpb"
    if subprocess.run(["buf", "breaking", "proto", "--against", baseline], cwd=ROOT).returncode:
        sys.exit("freeze: this build breaks the protocol")

    subprocess.run(
        ["buf", "build", "proto", "--exclude-source-info", "-o", baseline], cwd=ROOT, check=True
    )
    for file, lines in offered.items():
        (PROMISED / file).write_text("".join(f"{line}\n" for line in lines))


def record_digests(daemon: Daemon) -> None:
    with daemon.connect() as client:
        digests = {script.stem: client.digest(script) for script in SCRIPTS}
    golden = stored.golden_digests()
    if moved := [name for name in golden if digests.get(name) != golden[name]]:
        sys.exit(f"freeze: this build changes the digests of {', '.join(moved)}")
    lines = (f"{digest}  {name}\n" for name, digest in digests.items())
    (PROMISED / "digests.txt").write_text("".join(lines))


def record_fixtures(daemon: Daemon, valkey: Valkey, scratch: Path) -> None:
    run_kiln("cache", "evict", "--all", "--cluster", "--address", daemon.address, check=True)
    with daemon.connect() as client:
        (tuned,) = client.tune(samples.MATMUL, samples.MATMUL_TARGET, budget="1m").values()
    assert tuned.tuning, tuned
    stored.Writer(scratch, daemon, valkey).write_all()
    for path in stored.add_missing(scratch, FIXTURES):
        print("added", path.relative_to(ROOT))


def main() -> None:
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        (scratch := home / "written").mkdir()
        valkey = Valkey(home)
        stack.callback(valkey.kill)
        kilnd = past_build(home / "bin")
        daemon = Daemon(home, *stored.cluster_flags(valkey), program=kilnd)
        stack.callback(daemon.kill)
        record_digests(daemon)
        record_interfaces(daemon)
        record_fixtures(daemon, valkey, scratch)


if __name__ == "__main__":
    main()
