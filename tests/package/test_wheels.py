"""The wheel that holds the daemon, and the thin one."""

import base64
import csv
import hashlib
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from checkout import ROOT


def backend(call, *arguments):
    code = f"import backend, sys; print(backend.{call})"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=ROOT / "tools/package", capture_output=True, text=True)


@pytest.fixture(scope="module")
def full(install, wheel):
    return install(wheel)


@pytest.fixture(scope="module")
def thin(install, tmp_path_factory):
    """Built from a source archive, where any attempt to install a toolchain would fail."""
    folder = tmp_path_factory.mktemp("sdist")
    archive = folder / backend("build_sdist(sys.argv[1])", folder).stdout.strip()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_DEV_HOME", "/dev/null/kiln")
        return install("--config-settings", "thin=true", archive)


def test_readme_runs_though_the_venv_is_not_activated(full, user):
    user.run(full / "bin/python", "readme.py")
    assert "matmul" in user.run(full / "bin/kiln", "cache", "ls")


def test_builder_runs(full, user):
    assert "matches NumPy" in user.run(full / "bin/python", "examples/einsum.py")


def test_a_library_is_linked_and_loaded_with_no_toolchain(full, user):
    user.run(full / "bin/kiln", "compile", "examples/matmul.py", "-o", "matmul.so")
    code = "import kiln; print(list(kiln.load('matmul.so')))"
    assert "matmul" in user.run(full / "bin/python", "-c", code)


def test_a_mesh_runs_with_no_toolchain(full, user):
    code = "import numpy as np; np.save('x.npy', np.array([[1, 2], [3, 4]], np.float32))"
    user.run(full / "bin/python", "-c", code)
    flags = ["--mesh=2", "--place=A=S[1]", "--place=B=S[0]"]
    product = user.run(full / "bin/kiln", "run", "examples/matmul.py", "A=x.npy", "B=x.npy", *flags)
    assert "[7, 10, 15, 22]" in product


def test_commands_are_the_native_programs(full, bundle, user):
    address = user.run(full / "bin/kilnd", "--print-address")
    assert address == user.run(bundle / "bin/kilnd", "--print-address")
    assert user.attempt(full / "bin/kiln", "status").returncode == 5


def test_needs_only_the_c_library_that_its_tag_names(full, wheel):
    binaries = list(
        filter(Path.is_file, full.glob("lib/*/site-packages/kiln_native/[bl]i[nb]/**/*"))
    )
    headers = subprocess.check_output(["readelf", "--dynamic", "-V", *binaries], text=True)
    needed = set(re.findall(r"Shared library: \[(.*?)\]", headers))
    foreign = {name.split(".")[0] for name in needed - {path.name for path in binaries}}
    # Only the modules for meshes of GPUs need these, and UCC goes on without a module.
    foreign -= {"libcuda", "libcudart", "libnccl", "libnvidia-ml"}
    assert foreign <= {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}
    promised = re.search(r"manylinux_2_(\d+)_x86_64", wheel.name)[1]
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= int(promised)


def test_record_lists_every_file(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (record,) = (name for name in archive.namelist() if name.endswith("/RECORD"))
        listed = {name: rest for name, *rest in csv.reader(archive.read(record).decode().split())}
        assert listed.pop(record) == ["", ""]
        for name in set(archive.namelist()) - {record}:
            content = archive.read(name)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
            assert listed.pop(name) == [f"sha256={digest.rstrip('=')}", str(len(content))]
    assert listed == {}


def test_image_has_the_nvrtc_of_the_cuda_extra(full, user):
    code = "import importlib.metadata as m, json; print(json.dumps(m.requires('kiln-jit')))"
    requirements = json.loads(user.run(full / "bin/python", "-c", code))
    (nvrtc,) = (each.split(";")[0] for each in requirements if 'extra == "cuda"' in each)
    assert f"ARG NVRTC={nvrtc}\n" in (ROOT / "deploy/Dockerfile").read_text()


def test_both_have_the_bridge_and_its_extra(full, thin, user):
    code = "import importlib.metadata as m; print(m.requires('kiln-jit'))"
    for python in (full / "bin/python", thin / "bin/python"):
        assert re.search(r'apache-tvm-ffi==[^;]*; extra == "tvm"', user.run(python, "-c", code))
        refusal = user.attempt(python, "-c", "import kiln; kiln.tvm.lower(None)").stderr
        assert "pip install 'kiln-jit[tvm]'" in refusal


def test_the_cuda_extra_gives_the_daemon_its_nvrtc(install, wheel, user):
    kiln = install(f"{wheel}[cuda]") / "bin/kiln"
    assert ".entry" in user.run(kiln, "show", "examples/matmul.py", "--target=sim", "--stage=ptx")
    found = json.loads(user.run(kiln, "status", "--json"))["cuda"]["nvrtc"]
    assert found.endswith("site-packages/nvidia/cu13/lib/libnvrtc.so.13")


def test_thin_client_needs_a_daemon_from_elsewhere(thin, bundle, user):
    assert [path.name for path in thin.glob("bin/kiln*")] == []
    refusal = user.attempt(thin / "bin/python", "readme.py").stderr
    assert "kilnd is not on PATH" in refusal
    user.run(thin / "bin/python", "readme.py", KILN_DAEMON=bundle / "bin/kilnd")


def test_thin_client_is_the_same_package(thin, full):
    def sources(venv):
        (package,) = venv.glob("lib/*/site-packages/kiln")
        files = (path for path in package.rglob("*") if path.suffix in (".py", ".pyi", ".typed"))
        # Another version of protoc writes these.
        return {
            str(path.relative_to(package)): "_pb2" in path.name or path.read_text()
            for path in files
        }

    assert sources(thin) == sources(full), "is tools/package/generated stale? Run ./dev docs"


@pytest.mark.parametrize("settings", [{"thin": "yes"}, {"thn": "true"}, {"thin": ["true"] * 2}])
def test_a_mistyped_switch_starts_no_build(settings):
    result = backend(f"get_requires_for_build_wheel({settings})")
    assert result.returncode == 1
    assert "thin=true or thin=false" in result.stderr
