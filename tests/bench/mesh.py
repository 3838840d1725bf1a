"""Times a sharded matmul beside a whole one, with each executor's memory, and an all-reduce."""

import argparse
from statistics import median

import numpy as np
from timing import seconds_of

from checkout import ROOT
from mesh_models import normal
from processes import memory_bytes, temporary_daemon

MIB = 1 << 20
# Of A, B and C. The second leaves partial sums, which an all-reduce joins.
SPLITS = {"by columns": ("R", "S[1]", "S[1]"), "by depth": ("S[1]", "S[0]", "R")}
ALL_REDUCE = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    return R.dist.redistribute(x, R.device_mesh((MEMBERS,), I.Range(0, MEMBERS)), "R")
"""


def report_speed(client, matmul, options):
    size = options.size
    a, b = normal(size, size), normal(size, size, seed=1)
    with client.mesh(1, threads=1) as one, client.mesh(options.members, threads=1) as many:
        cases = {"1 executor": (one, ("R", "R", "R"))}
        cases |= {f"{many.size}, {name}": (many, split) for name, split in SPLITS.items()}
        calls = {}
        for name, (mesh, (of_a, of_b, of_c)) in cases.items():
            c = mesh.zeros((size, size), "float32", of_c)
            calls[name] = mesh.tensor(a, of_a), mesh.tensor(b, of_b), c
            matmul(*calls[name])
            np.testing.assert_allclose(c.numpy()[::97], a[::97] @ b, atol=1e-2)
        rounds = [
            {name: seconds_of(matmul, *args) for name, args in calls.items()}
            for _ in range(options.rounds)
        ]
    print(f"{f'Matmul of {size}, one thread each':<36}{'ms':>9}{'GFLOP/s':>9}{'speed-up':>9}")
    for name in calls:
        seconds = median(times[name] for times in rounds)
        gain = median(times["1 executor"] / times[name] for times in rounds)
        print(f"  {name:<34}{seconds * 1e3:9.1f}{2e-9 * size**3 / seconds:9.1f}{gain:9.2f}")


def report_memory(client, matmul, options):
    size = 2 * options.size
    x, weight = normal(16, size), np.ones((size, size), np.float32)
    title = f"MiB an executor, weight of {weight.nbytes // MIB}"
    print(f"\n{title:<36}{'share':>9}{'idle':>9}{'growth':>9}")
    for members in (1, 2, 4):
        with client.mesh(members, threads=1) as mesh:
            idle = max(memory_bytes(pid, "VmRSS") for pid in mesh.pids) / MIB
            matmul(x, mesh.tensor(weight, "S[1]"), mesh.zeros(x.shape, "float32", "S[1]"))
            growth = max(memory_bytes(pid, "VmHWM") for pid in mesh.pids) / MIB - idle
        share = weight.nbytes / MIB / members
        print(f"  {f'a mesh of {members}':<34}{share:9.1f}{idle:9.1f}{growth:9.1f}")


def report_all_reduce(client, options):
    main = client.compile(ALL_REDUCE, constants={"MEMBERS": options.members})["main"]
    print(f"\n{f'All-reduce on {options.members}':<36}{'us':>9}{'GB/s':>9}{'us, call':>9}")
    with client.mesh(options.members, threads=1) as mesh:
        for name, size in (("1 KiB", 1 << 10), ("1 MiB", MIB), ("64 MiB", 64 * MIB)):
            x = mesh.tensor(np.ones(size // 4, np.float32), "P[sum]")
            assert (main(x).numpy() == 1).all()
            repeat = options.rounds * (1 if size > MIB else 20)
            inside = median(main.time(x, repeat=repeat))
            call = median(seconds_of(main, x) for _ in range(repeat))
            print(f"  {name:<34}{inside * 1e6:9.1f}{size / inside / 1e9:9.2f}{call * 1e6:9.0f}")


def main():
    parser = argparse.ArgumentParser("./dev bench mesh", description=__doc__)
    parser.add_argument("--members", type=int, default=2, help="of the timed mesh")
    parser.add_argument("--size", type=int, default=3072, help="of the square matrices")
    parser.add_argument("--rounds", type=int, default=9, help="interleaved")
    options = parser.parse_args()

    with temporary_daemon() as daemon, daemon.connect() as client:
        matmul = client.compile(ROOT / "examples/matmul.py")["matmul"]
        report_speed(client, matmul, options)
        report_memory(client, matmul, options)
        report_all_reduce(client, options)


if __name__ == "__main__":
    main()
