"""Turns the sources, targets and options that callers give into the daemon's."""

import functools
import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from kiln import _constants, builder
from kiln._arrays import Array
from kiln._constants import Constants
from kiln._errors import CompileError, Diagnostic, InvalidArgumentError
from kiln._placement import Grid, parse_placement
from kiln.v1 import kernel_pb2

Check: TypeAlias = Literal["data", "all", "none"]
Dialect: TypeAlias = Literal["classic", "current", "fork"]
Target: TypeAlias = str | Mapping[str, object]

_GZIP_MAGIC = b"\x1f\x8b"
_FILE_ENDINGS = (".py", ".json", ".pb", ".kiln", ".gz", ".txt")
_DIALECTS = {
    "classic": kernel_pb2.DIALECT_CLASSIC,
    "current": kernel_pb2.DIALECT_CURRENT,
    "fork": kernel_pb2.DIALECT_FORK,
}
_CHECKS = {
    None: kernel_pb2.BOUNDS_CHECK_UNSPECIFIED,
    "data": kernel_pb2.BOUNDS_CHECK_DATA,
    "all": kernel_pb2.BOUNDS_CHECK_ALL,
    "none": kernel_pb2.BOUNDS_CHECK_NONE,
}


class Options(TypedDict, total=False):
    """The keywords of `Client.compile` that other calls take too."""

    opt: int
    check: Check | None
    fast_math: bool
    constants: Constants | None
    dialect: Dialect | None


DEFAULTS = Options(opt=2, check=None, fast_math=False, constants=None, dialect=None)


def with_defaults(options: Options) -> Options:
    for name in options:
        if name not in DEFAULTS:
            raise TypeError(f"no option {name!r}; there are {', '.join(DEFAULTS)}")
    return DEFAULTS | options


@dataclass(slots=True)
class Source:
    """A module's bytes, and what diagnostics call them."""

    data: bytes
    name: str = "<source>"
    built: builder.Module | None = None
    # The arrays that `data` cites, by their SHA-256.
    weights: Mapping[str, Array] = field(default_factory=dict)

    def message(self, constants: Constants | None, dialect: Dialect | None) -> kernel_pb2.Source:
        message = kernel_pb2.Source(data=self.data)
        if constants is not None:
            message.constants.update(_constants.expressions(constants))
        if dialect is not None:
            if not isinstance(dialect, str) or dialect not in _DIALECTS:
                raise InvalidArgumentError(
                    f"dialect must be 'classic', 'current' or 'fork', not {dialect!r}"
                )
            message.dialect = _DIALECTS[dialect]
        return message

    def compile_fields(self, target: Target, options: Options) -> dict[str, Any]:
        """Those that a CompileRequest shares with every other request that may compile."""
        options = with_defaults(options)
        return {
            "source": self.message(options["constants"], options["dialect"]),
            "target": target_text(target),
            "options": _options(options["opt"], options["check"], options["fast_math"]),
        }

    def locate(self, diagnostics: Iterable[kernel_pb2.Diagnostic]) -> list[Diagnostic]:
        return [
            Diagnostic(self._file(d.line), d.line, d.column, d.message, d.source_line, d.code)
            for d in diagnostics
        ]

    def raise_for(self, diagnostics: Sequence[kernel_pb2.Diagnostic]) -> None:
        if diagnostics:
            raise CompileError(self.locate(diagnostics))

    def _file(self, line: int) -> str:
        return " or ".join(self.built._files_at(line) if self.built else ()) or self.name


def read_source(given: object) -> Source:
    if isinstance(given, Source):
        return given
    if hasattr(given, "_kiln_source"):  # A `@kiln.jit` function.
        return read_source(given._kiln_source())
    if isinstance(given, str):
        if given.endswith(_FILE_ENDINGS) and "\n" not in given:
            raise InvalidArgumentError(
                f"a str is a source's text; for a file, give Path({given!r})"
            )
        return Source(given.encode(errors="surrogatepass"))
    if isinstance(given, bytes | bytearray | memoryview):
        return _inflated(Source(bytes(given)))
    if isinstance(given, os.PathLike):
        return _inflated(Source(Path(given).read_bytes(), os.fspath(given)))
    if isinstance(given, builder.Function):
        given = builder.Module(given)
    if isinstance(given, builder.Module):
        return Source(bytes(given), "<builder>", given)
    if any(kind.__module__.startswith("tvm.") for kind in type(given).__mro__):
        from kiln.tvm._export import to_source

        data, weights = to_source(given)
        return Source(data, weights=weights)
    raise InvalidArgumentError(
        "a source is text, a Path, bytes, a built module or a TVM object, "
        f"not {type(given).__name__}"
    )


def _inflated(source: Source) -> Source:
    if not source.data.startswith(_GZIP_MAGIC):
        return source
    try:
        return Source(gzip.decompress(source.data), source.name)
    except (OSError, EOFError, zlib.error) as error:
        damage = Diagnostic(source.name, 0, 0, f"damaged gzip data: {error}", "", "malformed")
        raise CompileError([damage]) from None


def target_text(target: Target) -> str:
    return json.dumps(dict(target)) if isinstance(target, Mapping) else str(target)


@functools.lru_cache
def device_of(target: str) -> str:
    """Where a target's tensors live: "cpu", "cuda" or "sim". The daemon judges the rest of it."""
    if re.match(r'\s*(cuda|nvidia/|{.*"kind"\s*:\s*"cuda")', target, re.DOTALL):
        return "cuda"
    return "sim" if target.strip() == "sim" else "cpu"


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout > 0:
        raise InvalidArgumentError(f"timeout must be positive, not {timeout}")


def sharding(
    mesh: int | Iterable[int] | None, placements: Mapping[str, str] | None, member: int | None
) -> kernel_pb2.Sharding | None:
    """For Show."""
    if mesh is None and placements is None and member is None:
        return None
    if not isinstance(placements, Mapping | None):
        raise InvalidArgumentError(
            f"placements must map the names of parameters to text, not {placements!r}"
        )
    if member is not None and not (isinstance(member, Integral) and 0 <= member < 1 << 32):
        raise InvalidArgumentError(f"member must be a member's number, from 0, not {member!r}")
    return kernel_pb2.Sharding(
        mesh=None if mesh is None else Grid.of(mesh).shape,
        member=member,
        named={str(name): parse_placement(p).text for name, p in (placements or {}).items()},
    )


def _options(opt: int, check: Check | None, fast_math: bool) -> kernel_pb2.Options:
    if opt not in (1, 2):
        raise InvalidArgumentError(f"opt must be 1 or 2, not {opt!r}")
    if check not in _CHECKS:
        raise InvalidArgumentError(f"check must be 'data', 'all' or 'none', not {check!r}")
    if fast_math not in (False, True):
        raise InvalidArgumentError(f"fast_math must be False or True, not {fast_math!r}")
    return kernel_pb2.Options(opt=int(opt), check=_CHECKS[check], fast_math=bool(fast_math))
