"""The package works without TVM. tests/peers has the bridge's other tests."""

import pytest

import kiln


@pytest.mark.parametrize(
    "call", [lambda: kiln.tvm.compile(None, None), lambda: kiln.tvm.offload(None)]
)
def test_the_bridge_names_the_extra_that_it_needs(call):
    with pytest.raises(kiln.Error, match=r"pip install 'kiln-jit\[tvm\]'") as raised:
        call()
    assert isinstance(raised.value, ImportError)
