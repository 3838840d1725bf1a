"""For scripts whose loops are bound to threads, as TVM's schedules leave them."""

import re

import numpy as np


def unbound(script):
    return re.sub(r'T\.thread_binding\((.*), thread="[\w.]+"\)', r"range(\1)", script)


def integers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def agree(client, script, *arguments, **options):
    """The simulator gives what the interpreter makes of the plain loops."""
    results = []
    for text, target in ((unbound(script), "interpreter"), (script, "sim")):
        copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        client.compile(text, target=target, **options)["f"](*copies)
        results.append(copies)
    for expected, got in zip(*results, strict=True):
        np.testing.assert_array_equal(got, expected, err_msg=script)


def cuda(client, script):
    return client.show(script, stage="cuda", target="cuda:sm_80")


def timings(stages, orders, asynchronous=()):
    """The annotations of a software pipeline."""
    return {
        "software_pipeline_stage": stages,
        "software_pipeline_order": orders,
        "software_pipeline_async_stages": list(asynchronous),
    }
