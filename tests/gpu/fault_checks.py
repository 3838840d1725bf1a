"""What must happen when a kernel goes wrong on a GPU.

The GPU check runs these on a real card, and the tests on a stand-in for the driver. Each takes a
function that connects to a daemon, and a target.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np

import kiln
from processes import children, proc_status, threads_of, until
from table import report

KERNELS = """\
@I.ir_module
class Module:
    @T.prim_func
    def count(y: T.Buffer((32,), "int64")):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[t] = y[t] + 1

    @T.prim_func
    def stray(y: T.Buffer((32,), "int64"), by: T.int64):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            y[y[t] + by + t] = 1

    @T.prim_func
    def spin(y: T.Buffer((32,), "int64")):
        for t in T.thread_binding(32, thread="threadIdx.x"):
            while y[t] >= 0:
                y[t] = (y[t] * 5 + 1) % 1021
"""
TRAP = """\
@T.prim_func
def trap(y: T.Buffer((32,), "int64")):
    T.device_entry()
    block = T.cta_id([1])
    t = T.thread_id([32])
    if y[t] >= 0:
        T.ptx.trap()
"""
FAR = 1 << 40


def failure_of(call, kind, *words):
    try:
        call()
    except kiln.LaunchError as error:
        assert error.kind == kind and all(word in str(error) for word in words), repr(error)
        return error
    raise AssertionError("it did not fail")


@contextlib.contextmanager
def session(connect, target, check="none"):
    with connect() as client:
        yield (
            client,
            client.compile(KERNELS, target, check=check),
            client.zeros(32, "int64", target),
        )


def only_one_executor_suffers(connect, target, harm, kind, *words):
    """The simulator finds what would crash a card, and goes on."""
    if target == "sim" and kind == "crash":
        kind, words = "fault", ()
    with (
        session(connect, target) as (_, theirs, kept),
        session(connect, target) as (client, ours, y),
    ):
        on_host = client.tensor(np.arange(4))
        theirs["count"](kept)
        error = failure_of(lambda: harm(client, ours, y), kind, *words)
        assert error.tensors_lost == (kind != "fault")
        if error.tensors_lost:
            failure_of(y.numpy, "tensor_lost", *words)
        fresh = np.zeros(32, np.int64)
        ours["count"](fresh)
        theirs["count"](kept)
        assert (fresh == 1).all() and (kept.numpy() == 2).all()
        assert on_host.numpy().tolist() == [0, 1, 2, 3]
    return str(error)


def amid_others(target, source, name, *arguments, **options):
    def harm(client, module, y):
        culprit = client.compile(source, target, check="none")[name]
        for _ in range(20):
            module["count"].enqueue(y)
        culprit.enqueue(y, *arguments, **options)
        for _ in range(20):
            module["count"].enqueue(y)
        client.wait()

    return harm


def illegal_address(connect, target):
    def harm(client, module, y):
        module["stray"](y, FAR)

    return only_one_executor_suffers(connect, target, harm, "crash", "kernel 'stray'", "700")


def pipelined_illegal_address(connect, target):
    harm = amid_others(target, KERNELS, "stray", FAR)
    return only_one_executor_suffers(connect, target, harm, "crash", "kernel 'stray'", "700")


def trap(connect, target):
    harm = amid_others(target, TRAP, "trap")
    return only_one_executor_suffers(connect, target, harm, "crash", "kernel 'trap'", "719")


def endless_kernel(connect, target):
    harm = amid_others(target, KERNELS, "spin", timeout=0.3)
    return only_one_executor_suffers(connect, target, harm, "deadline", "kernel 'spin'", "300ms")


def checked_index(connect, target):
    with session(connect, target, check="data") as (_, module, y):
        error = failure_of(lambda: module["stray"](y, FAR), "fault", "stray, line 11", "'y'")
        module["count"](y)
        assert (y.numpy() == 1).all()
    return str(error)


def wrong_architecture(connect, target):
    with connect() as client:
        own = client.status(cuda=True).cuda.gpus[0].architecture
        other = "sm_90a" if own.startswith("sm_8") else "sm_80"
        count = client.compile(KERNELS, f"cuda:{other}")["count"]
        return str(failure_of(lambda: count(np.zeros(32, np.int64)), "load_failed", own, other))


def out_of_memory(connect, target):
    with session(connect, target) as (client, module, y):
        error = failure_of(lambda: client.zeros(FAR - 1, "int8", target), "out_of_memory")
        module["count"](y)
        assert (y.numpy() == 1).all()
    return str(error)


def drives_a_gpu(executor):
    with contextlib.suppress(OSError):
        return b"\0cuda" in Path(f"/proc/{executor}/cmdline").read_bytes()


def confinement(connect, target):
    def modes():
        """None while an executor is ending."""
        executors = children(client.status().pid, "executor")
        if target == "cuda":
            executors = filter(drives_a_gpu, executors)
        with contextlib.suppress(OSError):
            threads = [thread for pid in executors for thread in threads_of(pid)]
            return {proc_status(thread)["Seccomp"] for thread in threads}

    with session(connect, target) as (client, module, y):
        module["count"](y)
        until(lambda: modes() == {"2"})  # The spare may be starting.
    return "every thread is under seccomp"


CHECKS = [
    confinement,
    checked_index,
    illegal_address,
    pipelined_illegal_address,
    trap,
    endless_kernel,
    out_of_memory,
    wrong_architecture,
]


def main(target, *names):
    for check in CHECKS:
        applies = target == "cuda" or check is not wrong_architecture
        if applies and (check.__name__ in names or not names):
            report(check.__name__.replace("_", " "), check, kiln.connect, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
