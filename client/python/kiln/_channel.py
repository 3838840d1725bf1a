"""The package's only contact with gRPC."""

import re
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from kiln._cancellation import current_cancellation
from kiln._credentials import Credentials
from kiln._errors import (
    AuthenticationError,
    CacheMissError,
    Error,
    InternalError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from kiln._fork import fork_guard
from kiln._progress import ProgressBar, Step
from kiln._replicas import Replica
from kiln._side_calls import SideCalls
from kiln.v1 import cache_pb2, library_pb2, mailbox_pb2, tune_pb2
from kiln.v1 import service_pb2 as pb

R = TypeVar("R", bound=Message)
_Metadata: TypeAlias = tuple[tuple[str, str], ...]

_PATHS = {
    method.name: f"/{service.full_name}/{method.name}"
    for file in (pb.DESCRIPTOR, cache_pb2.DESCRIPTOR, library_pb2.DESCRIPTOR, tune_pb2.DESCRIPTOR)
    for service in file.services_by_name.values()
    for method in service.methods
}
_COMPILING_METHODS = ("Compile", "Open")
_PROGRESS_SECONDS = 1.0

_OPTIONS: dict[str, int | str] = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.max_receive_message_length": -1,
    # A shared connection would also share its back-off after a failure.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.keepalive_time_ms": 5000,
    # gRPC heeds only the second. On a slow link, a ping waits behind megabytes of a tensor.
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    # Despite its name, the time that connecting may take.
    "grpc.min_reconnect_backoff_ms": 4000,
}

_ERRORS: dict[object, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.UNIMPLEMENTED: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.FAILED_PRECONDITION: CacheMissError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDeniedError,
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_UNREACHABLE = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class Upload(Protocol):
    """The requests of a call that streams them, which are drawn as the daemon accepts them."""

    def __iter__(self) -> Iterator[Message]: ...

    def progress(self) -> Step | None: ...


Request: TypeAlias = Message | Upload


@dataclass(frozen=True)
class ChannelOptions:
    """What all of a client's channels share."""

    credentials: Credentials
    # Tells the daemon which calls are one client's.
    client_name: str
    progress: ProgressBar | None


def _close(channel: grpc.Channel) -> None:
    if not fork_guard.tripped:
        channel.close()


def _uses_tls(replica: Replica, credentials: Credentials) -> bool:
    asked_for = bool(credentials.server_ca or credentials.client_cert)
    return replica.tcp and (asked_for or not (replica.local or credentials.insecure))


def _tls_advice(details: str, replica: Replica, credentials: Credentials) -> str:
    """What a failure to connect says about TLS, if anything. gRPC tells only in words."""
    if not replica.tcp or not details.startswith("failed to connect"):
        return ""
    if re.search("CERTIFICATE_VERIFY_FAILED|certificate verify failed", details):
        return "its certificate is not trusted; give the CA that signed it (KILN_SERVER_CA)"
    if re.search("Hostname Verification|not in peer certificate", details):
        return "its certificate is for another name"
    if re.search("WRONG_VERSION_NUMBER|wrong version number", details):
        return "it does not speak TLS; give no CA, and beyond loopback set KILN_INSECURE"
    if not re.search("closed|reset|Broken pipe|End of TCP stream|alert", details, re.IGNORECASE):
        return ""
    if not _uses_tls(replica, credentials):
        return (
            "it hung up; if it speaks TLS, give the CA that signed its certificate (KILN_SERVER_CA)"
        )
    if credentials.client_cert:
        return "it hung up on TLS; it may not trust the client certificate"
    return "it hung up on TLS; it may want a client certificate (KILN_CLIENT_CERT, KILN_CLIENT_KEY)"


class _Method(Protocol):
    def __call__(self, data: object, timeout: float | None, metadata: _Metadata) -> bytes: ...

    def future(self, data: object, timeout: float | None, metadata: _Metadata) -> Future[bytes]: ...


class _Line:
    """One gRPC connection, made on first use and closed when dropped."""

    def __init__(self, replica: Replica, options: ChannelOptions) -> None:
        arguments = dict(_OPTIONS)
        if replica.tcp:
            arguments["grpc.default_authority"] = replica.address
        if _uses_tls(replica, options.credentials):
            given = options.credentials.renewed()
            tls = grpc.ssl_channel_credentials(given.server_ca, given.client_key, given.client_cert)
            channel = grpc.secure_channel(replica.target, tls, list(arguments.items()))
        else:
            channel = grpc.insecure_channel(replica.target, list(arguments.items()))
        self.close = weakref.finalize(self, _close, channel)
        self.session = channel.stream_stream(_PATHS["Session"])
        self.link = channel.unary_stream(_PATHS["Link"])
        # All now, since registering one is unsafe once another thread may have closed the line.
        self.methods: dict[str, _Method] = {
            name: channel.unary_unary(path, _registered_method=True)
            for name, path in _PATHS.items()
        }
        self.methods["PutWeights"] = channel.stream_unary(_PATHS["PutWeights"])


class Channel:
    """Calls to one replica, from any thread. Failures are Kiln's errors.

    A Ctrl-C that lands inside grpcio can leave a connection's lock held. So sessions, which only
    other threads drive, have a line of their own, and an interrupted call's line is replaced.
    """

    def __init__(self, replica: Replica, options: ChannelOptions) -> None:
        self.replica = replica
        self.options = options
        self._metadata: _Metadata = (("kiln-client", options.client_name),)
        token = options.credentials.token
        authorization = f"Bearer {token}" if token else ""
        if authorization:
            self._metadata += (("authorization", authorization),)
        path = replica.path
        self._side = SideCalls(path, options.client_name, authorization) if path else None
        self._calls = _Line(replica, options)
        self._sessions = _Line(replica, options)
        self._closed = False

    def call(
        self, method: str, request: Message, response: type[R], timeout: float | None = None
    ) -> R:
        return response.FromString(self.call_for_bytes(method, request, timeout))

    def call_for_bytes(self, method: str, request: Request, timeout: float | None = None) -> bytes:
        """An interrupt cancels it."""
        with self._line_for_call() as line:
            return self._watch(line, method, request, timeout)

    def link(self, request: library_pb2.LinkRequest, write: Callable[[bytes], object]) -> None:
        """Gives `write` each part of a library. An interrupt cancels it."""
        with self._line_for_call() as line, self._translating():
            replies = line.link(request.SerializeToString(), metadata=self._metadata)
            cancellation = current_cancellation.get()
            with cancellation.waking_by(replies.cancel) if cancellation else nullcontext():
                for reply in replies:
                    write(library_pb2.LinkResponse.FromString(reply).data)

    @contextmanager
    def _line_for_call(self) -> Iterator[_Line]:
        line = self._calls
        try:
            yield line
        except Error:
            raise
        except BaseException:
            self._calls = _Line(self.replica, self.options)
            threading.Thread(target=line.close, daemon=True).start()
            raise

    def call_beside_session(
        self, method: str, request: Request, timeout: float | None = None
    ) -> bytes:
        """Calls on the sessions' connection, since a load balancer may send another elsewhere."""
        outcome: SimpleQueue[bytes | Exception] = SimpleQueue()

        def call() -> None:
            try:
                outcome.put(self._watch(self._sessions, method, request, timeout))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=copy_context().run, args=[call], name="kiln", daemon=True).start()
        if isinstance(response := outcome.get(), Exception):
            raise response
        return response

    def session(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        """Streams both ways. A thread of gRPC's draws each request once the last has been sent."""
        with self._translating():
            yield from self._sessions.session(requests, metadata=self._metadata)

    def close(self) -> None:
        """Ends all calls in progress."""
        self._closed = True
        if self._side:
            self._side.close()
        self._sessions.close()
        self._calls.close()

    def _watch(self, line: _Line, method: str, request: Request, timeout: float | None) -> bytes:
        """Calls, and shows the progress of a compile or an upload."""
        if self.options.progress and not isinstance(request, Message):
            with self.options.progress.watching(request.progress):
                return self._invoke(line, method, request, timeout)
        if not self.options.progress or method not in _COMPILING_METHODS:
            return self._invoke(line, method, request, timeout)
        name = secrets.token_hex(8)

        def poll() -> Step | None:
            query = pb.ProgressRequest(request_id=name)
            try:
                reply = self._invoke(line, "Progress", query, _PROGRESS_SECONDS)
            except Error:
                return None
            progress = pb.ProgressResponse.FromString(reply)
            return Step("compiling", progress.done, progress.total, "kernels")

        with self.options.progress.watching(poll):
            return self._invoke(line, method, request, timeout, (("x-request-id", name),))

    def _invoke(
        self,
        line: _Line,
        method: str,
        request: Request,
        timeout: float | None,
        more: _Metadata = (),
    ) -> bytes:
        data = (
            request.SerializeToString()
            if isinstance(request, Message)
            else (part.SerializeToString() for part in request)
        )
        if method == "Compile" and self._side and isinstance(data, bytes):
            reply = self._side.compile(data, dict(more).get("x-request-id", ""))
            if isinstance(reply, bytes):
                return reply
            if reply is not None:
                raise self._translate_side(reply)
        with self._translating():
            call, metadata = line.methods[method], self._metadata + more
            if not (cancellation := current_cancellation.get()):
                return call(data, timeout, metadata)
            pending = call.future(data, timeout, metadata)
            with cancellation.waking_by(pending.cancel):
                return pending.result()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            trailers = dict(failure.trailing_metadata() or ())
            raise self._error(failure.code(), failure.details() or "", trailers) from None
        except ValueError:  # Another thread closed the line.
            raise UnavailableError(f"the connection to {self.replica} is closed") from None

    def _translate_side(self, failure: mailbox_pb2.SideFailure) -> Error:
        trailers = {"x-request-id": failure.request_id} if failure.request_id else {}
        if failure.HasField("retry_milliseconds"):
            trailers["grpc-retry-pushback-ms"] = str(failure.retry_milliseconds)
        details = failure.message.decode(errors="replace")
        return self._error(_CODES.get(failure.code), details, trailers)

    def _error(self, code: object, details: str, trailers: dict[str, str]) -> Error:
        error: Error
        # gRPC gives the cause of a failure to connect after a preamble that ends with the target.
        cause = details.rpartition(f"{self.replica.target}: ")[2]
        if code not in _UNREACHABLE:
            error = _ERRORS.get(code, InternalError)(details)
        elif self._closed:
            error = UnavailableError("the client was closed")
        elif advice := _tls_advice(details, self.replica, self.options.credentials):
            error = UnavailableError(f"cannot connect to {self.replica}: {advice}\n  {cause}")
        else:
            error = UnavailableError(f"no daemon answers at {self.replica}: {cause}")
        error.request_id = trailers.get("x-request-id")
        pushback = trailers.get("grpc-retry-pushback-ms", "")
        if isinstance(error, LimitError) and pushback.isdecimal():
            error.retry_after = int(pushback) / 1000
        return error
