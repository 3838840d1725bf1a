"""Writes a script's constants as the Python expressions that the daemon reads."""

import math
import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from kiln import _arrays
from kiln._errors import InvalidArgumentError

Constants: TypeAlias = Mapping[str, object]

# Well within Python's own stack, which a list that holds itself would otherwise use up.
_MAX_NESTING = 100
_NOT_PLAIN = re.compile(r"[^ -~]|['\\]")
_SCALAR_TYPES = {dtype.type for dtype in _arrays.DTYPES.values()}


def expressions(constants: Constants) -> dict[str, str]:
    if not isinstance(constants, Mapping):
        raise InvalidArgumentError(f"constants must be a mapping, not {type(constants).__name__}")
    for name in constants:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InvalidArgumentError(f"a constant's name must be an identifier, not {name!r}")
    return {name: _expression(name, value, 0) for name, value in constants.items()}


def _expression(name: str, value: object, nesting: int) -> str:
    if isinstance(value, np.dtype) or (isinstance(value, type) and value in _SCALAR_TYPES):
        value = np.dtype(value).name
    elif isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()

    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int):
        # An enum's own repr is its name, and Python limits the length of a decimal.
        return int.__repr__(value) if value.bit_length() <= 64 else hex(value)
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else _not_finite(value)
    if isinstance(value, str):
        # Not ascii(), since in a script \x stands for a byte.
        return "'" + _NOT_PLAIN.sub(lambda found: f"\\U{ord(found[0]):08x}", value) + "'"
    if not isinstance(value, tuple | list):
        raise InvalidArgumentError(
            f"the constant {name} {'holds' if nesting else 'is'} a {type(value).__name__}; it may "
            "be a number, a bool, a string, None, a NumPy dtype, or a tuple or a list of those"
        )
    if nesting == _MAX_NESTING:
        raise InvalidArgumentError(f"the constant {name} is nested more than {_MAX_NESTING} deep")
    items = "".join(_expression(name, item, nesting + 1) + "," for item in value)
    return f"({items})" if isinstance(value, tuple) else f"[{items}]"


def _not_finite(value: float) -> str:
    sign = "-" if math.copysign(1, value) < 0 else ""
    return f"float('{sign}{'nan' if math.isnan(value) else 'inf'}')"
