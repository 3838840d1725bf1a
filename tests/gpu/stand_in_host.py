"""Sets up a machine for the stand-in CUDA driver. stand_in/host.h describes its files."""

import contextlib
from collections import Counter

import grpc
import pytest
from google.protobuf import empty_pb2, unknown_fields

from checkout import ROOT
from kiln.v1 import cache_pb2, kernel_pb2
from processes import Daemon, short_directory

LIBRARY = ROOT / "bazel-bin/tests/gpu/stand_in/libcuda.so.1"
H100 = (90, 64 << 20, "Stand-in H100")
A100 = (80, 64 << 20, "Stand-in A100")
# Quirks: a function waits for the stream first, or gives an error.
WAITS, OUT_OF_MEMORY, NOT_SUPPORTED, MPS_CLIENT_TERMINATED = 0, 2, 801, 810
IMAGE_FIELD = 2  # Of a StoredKernel.


class StandIn:
    """Whatever starts with `folder` for its LD_LIBRARY_PATH finds this machine."""

    def __init__(self, folder, gpus=(H100,), driver=13000, quirks=None):
        self.folder = folder
        assert LIBRARY.exists(), "./dev test builds the stand-in"
        (folder / LIBRARY.name).symlink_to(LIBRARY)
        (folder / "gpus").write_text("".join("{} {} {}\n".format(*gpu) for gpu in gpus))
        (folder / "driver").write_text(str(driver))
        (folder / "calls").touch()
        self._set(quirks or {})
        self._calls_counted = 0

    def _set(self, quirks):
        (self.folder / "quirks").write_text("".join(f"{f} {code}\n" for f, code in quirks.items()))

    def start_with(self, client, **quirks):
        """Starts the client's executor on a driver with these quirks."""
        self._set(quirks)
        try:
            client.zeros(1, "int8", "cuda").numpy()
        finally:
            self._set({})
        self.calls()

    def teach(self, daemon, source, target="cuda", weights=(), **options):
        """Lets later processes load the source's cubins, by giving them the PTX behind each."""
        with daemon.connect() as client:
            module = client.compile(source, target, weights=weights, **options)
            for name, kernel in module.kernels.items():
                program = exported_image(daemon, kernel.key).gpu_program
                ptx = client.show(source, "ptx", entry=name, target=target, **options)
                (self.folder / f"{kernel.key}.cubin").write_bytes(program.cubin)
                (self.folder / f"{kernel.key}.ptx").write_text(ptx)
                (self.folder / f"{kernel.key}.architecture").write_text(program.architecture)

    def calls(self):
        """Counts those since it was last asked."""
        # A driver may be adding a line just now, so the file is only ever read.
        *lines, _ = (self.folder / "calls").read_text().split("\n")
        fresh, self._calls_counted = lines[self._calls_counted :], len(lines)
        return Counter(fresh)


@contextlib.contextmanager
def machine(*flags, visible=None, **description):
    """Gives a daemon and the StandIn that it runs on. `visible` is its CUDA_VISIBLE_DEVICES."""
    with short_directory() as directory, pytest.MonkeyPatch.context() as patch:
        host = StandIn(directory, **description)
        patch.setenv("LD_LIBRARY_PATH", str(directory))
        patch.setenv("SECRET", "hunter2")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        daemon = Daemon(directory, *flags)
        patch.undo()
        try:
            yield daemon, host
        finally:
            daemon.kill()


def exported_image(daemon, key):
    request = cache_pb2.ExportRequest(selection={"ids": [key]})
    with grpc.insecure_channel(daemon.address) as channel:
        export = channel.unary_stream("/kiln.v1.CacheService/Export")
        entries = [
            cache_pb2.ExportResponse.FromString(r).entry
            for r in export(request.SerializeToString())
        ]
    [stored] = (empty_pb2.Empty.FromString(e.content) for e in entries if e.id == key)
    [image] = (
        f.data for f in unknown_fields.UnknownFieldSet(stored) if f.field_number == IMAGE_FIELD
    )
    return kernel_pb2.KernelImage.FromString(image)
