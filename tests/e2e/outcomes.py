"""What comes of a compile or a launch."""

import numpy as np
import pytest

import kiln


def filled_by(kernel):
    """The value that a kernel of `scripts.fill` writes."""
    kernel(y := np.zeros(4, np.int32))
    [value] = set(y.tolist())
    return value


def assert_works(module):
    """Takes `scripts.BASICS`, compiled."""
    total = np.array(1)
    module["count"](total, 2)
    assert total == 3


def mistakes(call, *args, **options):
    with pytest.raises(kiln.CompileError) as caught:
        call(*args, **options)
    return caught.value


def refusal(client, script, target="cuda:sm_90a"):
    """The script's one diagnostic."""
    [diagnostic] = mistakes(client.compile, script, target).diagnostics
    return diagnostic
