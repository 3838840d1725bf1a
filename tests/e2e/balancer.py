"""A TCP load balancer on loopback."""

import contextlib
import itertools
import socket
import threading
import time


class Balancer:
    """Hands each connection to the next backend, at up to `rate` bytes a second each way."""

    def __init__(self, *backends, rate=100 << 20):
        self._backends = itertools.cycle(backends)
        self._rate = rate
        # Seconds for which each piece is held, each way.
        self.delay = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(next(self._backends).split(":"))
                threading.Thread(target=self._join, args=(near, far), daemon=True).start()

    def _join(self, near, far):
        with near, far:
            back = threading.Thread(target=self._copy, args=(far, near), daemon=True)
            back.start()
            self._copy(near, far)
            back.join()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(self._rate // 100):
                time.sleep(self.delay)
                sink.sendall(data)
                time.sleep(len(data) / self._rate)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
