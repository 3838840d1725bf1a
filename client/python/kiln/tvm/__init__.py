"""Runs TVM's Relax models on Kiln. TVM itself is imported by the first call.

model = kiln.tvm.compile(relax_module, client)
out = model["main"](ids, mask)
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from kiln._errors import Error, InvalidArgumentError

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.transform import Pass

    from kiln._client import Client
    from kiln._module import Module
    from kiln._request import Check, Target

__all__ = ["MissingTvmError", "Params", "compile", "lower", "offload"]

Params: TypeAlias = Mapping[str, Any] | Sequence[Any]


class MissingTvmError(Error, ImportError):
    """The extra `kiln-jit[tvm]` is not installed."""


def compile(
    module: IRModule,
    client: Client,
    target: Target = "cpu",
    *,
    params: Params | None = None,
    opt: int = 2,
    check: Check | None = None,
    fast_math: bool = False,
) -> Module:
    """Compiles `lower(module, params)`. Each public graph function is a program of the result."""
    _require_tvm()
    _require_client(client, "compile(module, client)")
    lowered = lower(module, params)
    return client.compile(lowered, target, opt=opt, check=check, fast_math=fast_math)


def lower(module: IRModule, params: Params | None = None) -> IRModule:
    """A copy of a module as fused kernels and calls of them, which suits every target.

    `params` turns parameters into weights. It holds arrays by their names, in a dict or as pairs,
    or lists those that follow a function's inputs, or holds such lists by function.
    """
    _require_tvm()
    from kiln.tvm import _pipeline

    return _pipeline.lower(module, params)


def offload(
    client: Client,
    target: Target | None = None,
    *,
    opt: int = 2,
    check: Check | None = None,
    fast_math: bool = False,
) -> Pass:
    """A pass that has Kiln compile a model's kernels, for TVM's VM to call in this process.

        executable = tvm.compile(module, "llvm", relax_pipeline=kiln.tvm.offload(client))
        vm = relax.VirtualMachine(executable, tvm.cpu())

    It may follow a pipeline of your own, and does whatever lowering that has left. The target is
    by default that of TVM's build.
    """
    _require_tvm()
    _require_client(client, "offload(client), which gives a pass")
    from kiln.tvm import _offload

    return _offload.make_pass(client, target, opt=opt, check=check, fast_math=fast_math)


def _require_client(client: object, usage: str) -> None:
    if not hasattr(client, "compile"):
        kind = type(client).__name__
        raise InvalidArgumentError(f"a client is from kiln.connect(), not {kind}: call {usage}")


def _require_tvm() -> None:
    try:
        importlib.import_module("tvm.relax")
    except ImportError as error:
        advice = "kiln.tvm needs Apache TVM: pip install 'kiln-jit[tvm]'"
        raise MissingTvmError(f"{advice} ({error})") from error
