"""The entry point."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kiln import _arrays, _commands, _request, _tensor, _tuning
from kiln._batch import Batch
from kiln._connection import Connection
from kiln._constants import Constants
from kiln._credentials import Credentials, File
from kiln._difference import Difference
from kiln._entry import Provenance
from kiln._errors import CompileError, InvalidArgumentError
from kiln._explanation import Explanation
from kiln._host import SupportsDLPack
from kiln._mesh import Mesh
from kiln._module import Module
from kiln._placement import Grid
from kiln._progress import progress_bar
from kiln._recorder import Recorder
from kiln._replicas import split_addresses
from kiln._request import Check, Dialect, Options, Target
from kiln._session import Resource
from kiln._submission import Submission, by_content
from kiln._tensor import Tensor
from kiln._tuning import Budget, TunedKernel
from kiln.v1 import cache_pb2, inspect_pb2, tune_pb2
from kiln.v1 import service_pb2 as pb


def connect(
    address: str | Iterable[str] | None = None,
    *,
    token: str | None = None,
    server_ca: File | None = None,
    client_cert: File | None = None,
    client_key: File | None = None,
    insecure: bool | None = None,
    progress: bool | None = None,
    gpu: int = 0,
) -> "Client":
    """Connects to "HOST:PORT" or "unix:PATH"; else to $KILN_ADDRESS; else to the user's daemon.

    Several addresses, in a list or with commas, are replicas, and so are all that a name resolves
    to. Only the user's daemon is started if it is not running. Each credential defaults to its
    variable, such as $KILN_TOKEN. `insecure` allows plain text beyond loopback. Long calls show a
    bar on stderr if `progress`, which by default is whether that is a terminal. `gpu` is the
    number of the daemon's GPU on which this client's "cuda" tensors live and its kernels run.
    """
    if not isinstance(gpu, int | np.integer) or not 0 <= gpu < 1 << 32:
        raise InvalidArgumentError(f"gpu must be a GPU's number, from 0, not {gpu!r}")
    bar = progress_bar(progress)
    if address is None or address == "":
        address = os.environ.get("KILN_ADDRESS", "")
    load = functools.partial(Credentials.load, token, server_ca, client_cert, client_key, insecure)
    return Client(
        Connection([] if address == "" else split_addresses(address), load, bar, int(gpu))
    )


class Client:
    """A connection to a daemon, and one ordered queue of launches. Threads may share it.

    A source is TVMScript text, a Path, a TVM IRModule or PrimFunc, or bytes: script, TVM's JSON or
    Kiln's protobuf form, gzipped or not. `constants` are the values that a script would take from
    its closure, and `dialect` overrides the version of TVMScript that its text suggests. The
    `options` of other calls are those two and `compile`'s `opt`, `check` and `fast_math`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._recorder = Recorder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        """That of the replica in use."""
        return self._connection.address

    def compile(
        self,
        source: object,
        target: Target = "cpu",
        *,
        opt: int = 2,
        check: Check | None = None,
        fast_math: bool = False,
        constants: Constants | None = None,
        dialect: Dialect | None = None,
        weights: Iterable[object] = (),
    ) -> Module:
        """Compiles whichever of the source's functions the daemon's cache lacks.

        `check` is "all" by default for the target "sim", and "data" for any other. `weights` are
        the arrays that the source cites by `kiln.weight`. Only those that the daemon lacks are
        sent, now or later, so none may change while the module is in use.
        """
        content = _request.read_source(source)
        options = Options(
            opt=opt, check=check, fast_math=fast_math, constants=constants, dialect=dialect
        )
        fields = content.compile_fields(target, options)
        submission = Submission(
            pb.CompileRequest(**fields), {**content.weights, **by_content(weights)}
        )
        response = self._connection.submit(submission)
        content.raise_for(response.diagnostics)
        return self._module(response.module, submission)

    def explain(
        self, source: object, target: Target = "cpu", **options: Unpack[Options]
    ) -> dict[str, Explanation]:
        """For each kernel, where `compile` would find it, or why it would not. Compiles nothing."""
        content = _request.read_source(source)
        request = cache_pb2.ExplainRequest(**content.compile_fields(target, options))
        response = self._connection.call("Explain", request, cache_pb2.ExplainResponse)
        content.raise_for(response.diagnostics)
        return {e.kernel: Explanation._from_message(e, content.name) for e in response.explanations}

    def tune(
        self,
        source: object,
        target: Target = "cpu",
        *,
        budget: Budget = 30.0,
        entry: str = "",
        arguments: Mapping[str, object] | None = None,
        symbols: Mapping[str, int] | None = None,
        forget: bool = False,
        **options: Unpack[Options],
    ) -> dict[str, TunedKernel]:
        """Has the daemon time the schedule's candidates, and store each kernel's winner.

        Every replica with its hardware then gives the winner to modules that are compiled or opened
        afterwards. `source` may be a Module, which brings its own target and options. `budget` is
        in seconds, or such as "5m". `entry` names one kernel or program. Symbolic sizes take their
        values from `symbols`, or from example `arguments` by the names of parameters; the daemon
        makes up the other tensors. `forget` drops the tunings instead.
        """
        request = _tuning.request(budget, entry, arguments, symbols)
        request.forget = forget
        if isinstance(source, Module):
            if target != "cpu" or _request.with_defaults(options) != _request.DEFAULTS:
                raise InvalidArgumentError("a Module brings its own target, options and constants")
            request.handle = source.handle
            response = self._connection.call("Tune", request, tune_pb2.TuneResponse)
        else:
            content = _request.read_source(source)
            request.MergeFrom(tune_pb2.TuneRequest(**content.compile_fields(target, options)))
            response = self._connection.call("Tune", request, tune_pb2.TuneResponse)
            content.raise_for(response.diagnostics)
        return {kernel.name: TunedKernel._from_message(kernel) for kernel in response.kernels}

    def digest(
        self, source: object, *, constants: Constants | None = None, dialect: Dialect | None = None
    ) -> str:
        """The module's digest, which no spelling or local name affects. Compiles nothing."""
        content = _request.read_source(source)
        request = pb.DigestRequest(source=content.message(constants, dialect))
        response = self._connection.call("Digest", request, pb.DigestResponse)
        content.raise_for(response.diagnostics)
        return response.digest

    def open(self, handle: str, *, weights: Iterable[object] = ()) -> Module:
        """Finds a module that any client compiled.

        Raises NotFoundError once it is evicted, or a weight is that `weights` does not hold.
        """
        submission = Submission(pb.OpenRequest(handle=handle), by_content(weights))
        return self._module(self._connection.submit(submission).module, submission)

    def show(
        self,
        source: object,
        stage: str = "script",
        *,
        after: str = "",
        entry: str = "",
        target: Target = "cpu",
        mesh: int | Iterable[int] | None = None,
        placements: Mapping[str, str] | None = None,
        member: int | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Prints one `entry`, or all, as "script", "ir", "lowered", "llvm", "asm", "cuda" or "ptx".

        The first two may be `after` a pass. "schedule" outlines the loops that were chosen, "tiles"
        lists the variant that runs each tile call, and "plan" the steps of a program. "sharded"
        says how a function runs on a mesh of the shape `mesh`, given `placements` by the names of
        parameters; "plan" then has one `member`'s steps.
        """
        sharding = _request.sharding(mesh, placements, member)
        return self._show(
            source, target, options, stage=stage, after=after, kernel=entry, sharding=sharding
        ).text

    def passes(
        self,
        source: object,
        target: Target = "cpu",
        *,
        after: str = "",
        entry: str = "",
        **options: Unpack[Options],
    ) -> list[inspect_pb2.PassReport]:
        """Compiles past the cache, and reports on each step; inspect.proto describes the fields."""
        shown = self._show(source, target, options, stage="passes", after=after, kernel=entry)
        return list(shown.passes)

    @overload
    def format(
        self,
        source: object,
        to: Literal["script"] = "script",
        *,
        constants: Constants | None = None,
        dialect: Dialect | None = None,
    ) -> str: ...

    @overload
    def format(
        self,
        source: object,
        to: Literal["protobuf"],
        *,
        constants: Constants | None = None,
        dialect: Dialect | None = None,
    ) -> bytes: ...

    def format(
        self,
        source: object,
        to: str = "script",
        *,
        constants: Constants | None = None,
        dialect: Dialect | None = None,
    ) -> str | bytes:
        """The whole module, with macros expanded, constants filled in and no comments."""
        content = _request.read_source(source)
        request = pb.FormatRequest(source=content.message(constants, dialect), form=to)
        formatted = self._connection.call("Format", request, pb.FormatResponse).formatted
        content.raise_for(formatted.diagnostics)
        return formatted.data if to == "protobuf" else formatted.data.decode()

    def diff(
        self,
        a: object,
        b: object,
        *,
        constants: Constants | None = None,
        dialect: Dialect | None = None,
    ) -> Difference | None:
        """The first difference between two sources, or None if they are structurally equal."""
        first, second = _request.read_source(a), _request.read_source(b)
        request = pb.CompareRequest(
            a=first.message(constants, dialect), b=second.message(constants, dialect)
        )
        compared = self._connection.call("Compare", request, pb.CompareResponse).comparison
        if compared.a_diagnostics or compared.b_diagnostics:
            raise CompileError(
                first.locate(compared.a_diagnostics) + second.locate(compared.b_diagnostics)
            )
        if not compared.HasField("difference"):
            return None
        return Difference._from_message(compared.difference, first.name, second.name)

    def operators(self) -> list[inspect_pb2.Operator]:
        """Every operator that a source may name; inspect.proto describes the fields."""
        return list(self._operator_table().operators)

    def types(self) -> list[inspect_pb2.ScalarType]:
        """Every type that a tensor's elements or a vector's lanes can have."""
        return list(self._operator_table().types)

    def status(self, *, cuda: bool = False) -> pb.StatusResponse:
        """The daemon's identity and counters, and with `cuda` its GPUs and NVRTC.

        service.proto describes the fields.
        """
        return self._connection.call("Status", pb.StatusRequest(cuda=cuda), pb.StatusResponse)

    def tensor(self, array: ArrayLike | SupportsDLPack, target: Target = "cpu") -> Tensor:
        """Copies an array to the server, for the kernels of `target`."""
        host = _tensor.contents(array)
        dtype = _arrays.DTYPES[_arrays.dtype_name(host.dtype)]
        resource = Resource(self._connection.session(), tensor=True)
        upload = _commands.upload(resource.id, _arrays.packed(host), self._place(target))
        resource.session.run_aside(Batch(upload, upload_bytes=host.nbytes))
        return Tensor(self._connection, resource, dtype, host.shape, _request.target_text(target))

    def zeros(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", target: Target = "cpu"
    ) -> Tensor:
        """Makes a tensor on the server, and sends no elements."""
        extents, name = _tensor.checked_shape(shape), _tensor.checked_dtype(dtype)
        resource = Resource(self._connection.session(), tensor=True)
        allocate = _commands.allocate(resource.id, name, extents, self._place(target))
        resource.session.run_aside(Batch([allocate]))
        return Tensor(
            self._connection, resource, _arrays.DTYPES[name], extents, _request.target_text(target)
        )

    def mesh(
        self,
        shape: int | Iterable[int],
        target: Target = "cpu",
        *,
        addresses: str | Iterable[str] | None = None,
        threads: int | None = None,
        gpus: Iterable[int] | None = None,
        timeout: float = 60.0,
    ) -> Mesh:
        """Starts a grid of executors, on this client's daemon or on those at `addresses`.

        There is an address for each member, or for each of equal blocks of consecutive members. A
        member's kernels use `threads`, by default its share of its daemon's. On "cuda", `gpus` has
        each member's GPU; by default those of one daemon count up from this client's. `timeout` is
        how long a member may be silent while it joins or moves a tensor, and a daemon at any time.
        """
        text = _request.target_text(target)
        return Mesh(self._connection, Grid.of(shape), text, addresses, threads, gpus, timeout)

    def wait(self) -> None:
        """Waits for the enqueued launches. Raises the first failure; later ones were skipped."""
        self._connection.wait()

    def close(self) -> None:
        """Frees the client's tensors and meshes, and stops any of its kernels that still runs."""
        self._connection.close()

    def _place(self, target: Target) -> _commands.Place:
        return _commands.Place(_request.target_text(target), self._connection.gpu)

    def _module(self, compiled: pb.CompiledModule, submission: Submission) -> Module:
        self._recorder.note(compiled.handle, self.address)
        place = self._place(compiled.target)
        return Module(Provenance(self._connection, compiled.handle, submission, place), compiled)

    def _show(
        self, source: object, target: Target, options: Options, **what: Any
    ) -> pb.ShowResponse:
        content = _request.read_source(source)
        request = pb.ShowRequest(**content.compile_fields(target, options), **what)
        response = self._connection.call("Show", request, pb.ShowResponse)
        content.raise_for(response.diagnostics)
        return response

    def _operator_table(self) -> inspect_pb2.OperatorTable:
        request = pb.ListOperatorsRequest()
        return self._connection.call("ListOperators", request, pb.ListOperatorsResponse).table
