"""Random tile calls give their plain meanings. KILN_SEEDS="FIRST COUNT" picks the seeds."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import kiln
import tile_cases
from tile_kernels import is_float, numpy_type

FIRST, COUNT = map(int, os.environ.get("KILN_SEEDS", f"0 {len(tile_cases.SUBJECTS)}").split())
SEEDS = range(FIRST, FIRST + COUNT)
# Each variant gets one case for each round of the subjects.
ROUNDS = SEEDS[:: len(tile_cases.SUBJECTS)]
ATTEMPTS = 8


def compile_for_simulator(client, kernel):
    """None if a variant that the kernel asks for does not apply."""
    try:
        return client.compile(kernel.script(), target="sim")
    except kiln.CompileError as error:
        if all("cannot use '" in diagnostic.message for diagnostic in error.diagnostics):
            return None
        raise


def check(module, kernel, seed):
    arrays = kernel.arguments(seed)
    expected = kernel.expected(arrays)
    module["kernel"](*arrays)
    # A reduction may add up the roundings of another result.
    results = [next(iter(call.operands.values())).tile.dtype for call in kernel.calls]
    for tile, got, wanted in zip(kernel.tiles, arrays, expected, strict=True):
        tolerance = 0
        if is_float(tile.dtype):
            types = [numpy_type(dtype) for dtype in [tile.dtype, *results] if is_float(dtype)]
            tolerance = max(2e-6, *(float(ml_dtypes.finfo(t).eps) for t in types))
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        message = f"{tile.name} on {module.target}, in\n{kernel.script()}"
        np.testing.assert_allclose(got, wanted, tolerance, 1e-6, err_msg=message)


def test_all_primitives_and_variants_are_covered(client):
    listed = {
        op.name.removeprefix("tile.") for op in client.operators() if op.name.startswith("tile.")
    }
    assert sorted(listed) == tile_cases.PRIMITIVES
    named = set()
    for variant in ("tma", "mma", "shuffle"):
        script = tile_cases.case_for(variant, 0).script().replace(f'"{variant}"', '"unheard_of"')
        with pytest.raises(kiln.CompileError) as refusal:
            client.compile(script, target="sim")
        named |= set(re.search("it has (.*)", refusal.value.diagnostics[0].message)[1].split(", "))
    assert named == set(tile_cases.VARIANTS)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_primitive_on_a_cpu(client, target, seed):
    kernel = tile_cases.any_case(seed)
    check(client.compile(kernel.script(), target=target), kernel, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_primitive_on_the_simulator(client, seed):
    kernel = tile_cases.any_case(seed)
    module = compile_for_simulator(client, kernel)
    if module is None:
        for call in kernel.calls:
            call.dispatch = ""
        module = client.compile(kernel.script(), target="sim")
    check(module, kernel, seed)


@pytest.mark.parametrize("seed", ROUNDS)
@pytest.mark.parametrize("variant", tile_cases.VARIANTS)
def test_variant(client, variant, seed):
    for attempt in range(seed, seed + ATTEMPTS):
        kernel = tile_cases.case_for(variant, attempt)
        if module := compile_for_simulator(client, kernel):
            check(module, kernel, seed)
            check(client.compile(kernel.script(), target="cpu"), kernel, seed)
            return
    pytest.fail(f"{variant} took none of {ATTEMPTS} cases that were made for it")
