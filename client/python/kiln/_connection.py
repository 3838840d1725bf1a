"""A link to a daemon that outlives the daemon's restarts."""

import threading

from google.protobuf.message import Message

from kiln import _daemon
from kiln._channel import Channel
from kiln._errors import Error, UnavailableError
from kiln._fork import fork_guard
from kiln._session import Session
from kiln.v1 import service_pb2 as pb

_CONNECT_SECONDS = 4.0


class Connection:
    """Shared by a client and all that it made. Thread-safe."""

    def __init__(self, address: str | None) -> None:
        """With no address, follows the user's daemon."""
        self._session: Session | None = None
        fork_guard.check()
        self._explicit_address = address
        self._lock = threading.RLock()
        self._closed = False
        self._channel = self._dial()
        fork_guard.opened(self)

    def __del__(self) -> None:
        self._hang_up()

    @property
    def address(self) -> str:
        return self._channel.address

    def call[R: Message](self, method: str, request: Message, response: type[R]) -> R:
        """Makes an idempotent call, and repeats it once if the daemon has gone."""
        self.check_usable()
        channel = self._channel
        try:
            return channel.call(method, request, response)
        except UnavailableError:
            return self._redial(channel).call(method, request, response)

    def session(self) -> Session:
        """The current session. One that has ended is replaced once it has reported its errors."""
        self.check_usable()
        with self._lock:
            if self._session is None or self._session.spent:
                try:
                    self._session = Session(self._channel)
                except UnavailableError:
                    self._session = Session(self._redial(self._channel))
            return self._session

    def wait(self) -> None:
        self.check_usable()
        if self._session:
            self._session.wait()

    def check_usable(self) -> None:
        fork_guard.check()
        if self._closed:
            raise Error("the client is closed")

    def close(self) -> None:
        self._closed = True
        self._hang_up()
        self._channel.close()

    def _hang_up(self) -> None:
        fork_guard.closed(self)
        if self._session:
            self._session.hang_up()

    def _dial(self) -> Channel:
        channel = Channel(self._explicit_address or _daemon.attach())
        if self._explicit_address:
            try:
                channel.call("Status", pb.StatusRequest(), pb.StatusResponse, _CONNECT_SECONDS)
            except Error:
                channel.close()
                raise
        return channel

    def _redial(self, failed: Channel) -> Channel:
        with self._lock:
            self.check_usable()
            # `failed` stays open: a daemon that is merely short of processes keeps its sessions.
            if self._channel is failed:
                self._channel = self._dial()
            return self._channel
