"""The package's only contact with gRPC."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from kiln._errors import (
    Error,
    InternalError,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    UnavailableError,
)
from kiln._fork import fork_guard
from kiln.v1 import service_pb2 as pb

_SERVICE = "/kiln.v1.KilnService/"

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
    # A shared connection would also share its back-off after a failure.
    ("grpc.use_local_subchannel_pool", 1),
)

_ERRORS: dict[object, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.UNIMPLEMENTED: InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
}
_UNREACHABLE = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


def _grpc_target(address: str) -> str:
    if path := re.fullmatch(r"unix:(?://)?(.+)", address):
        return "unix:" + quote(os.fsencode(path[1]))
    if (host := re.fullmatch(r"(?:[\w.-]+|\[[\w:.]+\]):(\d{1,5})", address)) and (
        int(host[1]) < 1 << 16
    ):
        return "dns:///" + address
    raise InvalidArgumentError(f"bad address {address!r}: expected unix:PATH or HOST:PORT")


def _close(channel: grpc.Channel) -> None:
    if not fork_guard.tripped:
        channel.close()


class _Line:
    """One gRPC connection, made on first use and closed when dropped."""

    def __init__(self, target: str) -> None:
        channel = grpc.insecure_channel(target, _OPTIONS)
        self.close = weakref.finalize(self, _close, channel)
        self.session = channel.stream_stream(_SERVICE + "Session")
        self.methods: dict[str, Callable[..., bytes]] = {
            name: channel.unary_unary(_SERVICE + name, _registered_method=True)
            for name in pb.DESCRIPTOR.services_by_name["KilnService"].methods_by_name
            if name != "Session"
        }


class Channel:
    """Calls to one address, from any thread. Failures are Kiln's errors.

    A Ctrl-C that lands inside grpcio can leave a connection's lock held. So sessions, which only
    other threads drive, have a line of their own, and an interrupted call's line is replaced.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self._target = _grpc_target(address)
        self._calls = _Line(self._target)
        self._sessions = _Line(self._target)

    def call[R: Message](
        self, method: str, request: Message, response: type[R], timeout: float | None = None
    ) -> R:
        line = self._calls
        try:
            reply = line.methods[method](request.SerializeToString(), timeout)
        except grpc.RpcError as error:
            raise self._translate(error) from None
        except ValueError:  # Another thread closed the line.
            raise UnavailableError(f"the connection to {self.address} is closed") from None
        except BaseException:
            self._calls = _Line(self._target)
            threading.Thread(target=line.close, daemon=True).start()
            raise
        return response.FromString(reply)

    def session(self, requests: Iterator[bytes]) -> Iterator[pb.SessionResponse]:
        """Streams both ways. A thread of gRPC's draws each request once the last has been sent."""
        try:
            for reply in self._sessions.session(requests):
                yield pb.SessionResponse.FromString(reply)
        except grpc.RpcError as error:
            raise self._translate(error) from None

    def close(self) -> None:
        """Ends all calls in progress."""
        self._sessions.close()
        self._calls.close()

    def _translate(self, error: grpc.RpcError) -> Error:
        if error.code() in _UNREACHABLE:
            return UnavailableError(f"no daemon answers at {self.address}: {error.details()}")
        return _ERRORS.get(error.code(), InternalError)(error.details())
