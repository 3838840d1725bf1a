"""The bundle's programs, and its C++ client."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from checkout import ROOT

TOOLCHAIN = Path(sys.base_prefix)


def test_runs_after_a_move_and_through_a_link(bundle, user):
    moved = shutil.copytree(bundle, user.home / "new place", ignore=lambda *_: ["include"])
    (user.home / "link").symlink_to(moved / "bin/kiln")
    assert "matmul" in user.run("./link", "bench", "examples/matmul.py", "--repeat", "1")


def test_prefers_its_own_libraries(bundle, user):
    (user.home / "libstdc++.so.6").write_text("another program's")
    command = [bundle / "bin/kiln", "compile", "examples/matmul.py"]
    assert "compiled" in user.run(*command, LD_LIBRARY_PATH=user.home)


def test_names_no_path_of_the_machine_that_built_it(bundle):
    files = [path for path in bundle.rglob("*") if path.is_file()]
    assert [path for path in files if bytes(TOOLCHAIN) in path.read_bytes()] == []
    assert b"/etc/ssl/certs\0" in (bundle / "lib/libcrypto.so.3").read_bytes()


def test_every_module_for_meshes_of_cpus_loads(bundle, user):
    """UCX passes over one that does not, and a mesh would then lose RDMA without a word."""
    modules = [
        path for path in bundle.glob("lib/uc[cx]/*") if not re.search("cuda|nccl", path.name)
    ]
    found = user.run("ldd", "-r", *modules)
    assert f"{bundle}/lib/ucx/../librxe" in found
    assert not re.search("not found|undefined symbol", found)


def test_has_the_cache_keys_of_the_checkout(bundle, user):
    arguments = ["compile", "--json", "examples/matmul.py"]
    built = subprocess.check_output(["tools/with_daemon", "kiln", *arguments], cwd=ROOT)
    packaged = user.run(bundle / "bin/kiln", *arguments)
    assert json.loads(packaged)["kernels"][0]["key"] == json.loads(built)["kernels"][0]["key"]


def test_holds_the_licence_of_each_package(bundle):
    licences = bundle / "share/licenses"
    with (licences / "packages.tsv").open() as index:
        packages = {row["conda-forge package"] for row in csv.DictReader(index, delimiter="\t")}
    assert packages >= {"cli11", "libabseil", "libgrpc", "libstdcxx", "llvmdev", "openssl"}
    assert packages >= {"libnl", "rdma-core", "ucc", "ucx"}
    assert packages == {folder.name for folder in licences.iterdir() if folder.is_dir()}


def test_public_headers_need_nothing_else(bundle, user):
    headers = (bundle / "include/client").rglob("*.h")
    (user.home / "all.cc").write_text("".join(f'#include "{header}"\n' for header in headers))
    flags = ["-std=c++20", "-Wall", "-Werror", "-fsyntax-only", "-MD", "-MF", "used"]
    user.run("g++", *flags, "-I", bundle / "include", "all.cc")
    used = (user.home / "used").read_text()
    assert "client/cpp/client.h" in used
    assert "protobuf" not in used
    assert "grpc" not in used


def squares(user, bundle, program):
    return user.run(program, KILN_DAEMON=bundle / "bin/kilnd")


def test_cmake_project(bundle, user):
    cmake = TOOLCHAIN / "bin/cmake"
    for arguments in (
        ["-S", "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={bundle}"],
        ["--build", "build"],
    ):
        subprocess.run([cmake, *arguments], cwd=user.home, env=user.environment, check=True)
    assert squares(user, bundle, "build/squares") == "1 4 9 16\n"


def test_bazel_project(bundle, user):
    offline = ROOT / "third_party/offline"
    subprocess.run(
        [
            TOOLCHAIN / "bin/bazel-real",
            "--batch",
            f"--output_user_root={TOOLCHAIN}/share/bazel",
            f"--output_base={user.home}/bazel",
            "build",
            "--noenable_bzlmod",
            # Its sandbox has an empty /tmp otherwise, and the bundle is there.
            "--sandbox_add_mount_pair=/tmp",
            f"--override_repository=rules_cc={offline}/rules_cc",
            f"--override_repository=rules_java_builtin={offline}/rules_java",
            f"--override_repository=kiln={bundle}",
            "//:squares",
        ],
        cwd=user.home / "examples/cpp",
        env=user.environment | {"JAVA_HOME": os.environ["JAVA_HOME"]},
        check=True,
    )
    assert squares(user, bundle, "examples/cpp/bazel-bin/squares") == "1 4 9 16\n"
