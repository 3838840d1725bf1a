"""A session's stream, with no client around it."""

from queue import SimpleQueue

import grpc

from kiln.v1 import service_pb2 as pb
from processes import PATIENCE


class RawSession:
    def __init__(self, daemon, token=None):
        self._channel = grpc.insecure_channel(daemon.address)
        self._requests = SimpleQueue()
        open_stream = self._channel.stream_stream(
            "/kiln.v1.KilnService/Session",
            pb.SessionRequest.SerializeToString,
            pb.SessionResponse.FromString,
        )
        metadata = [("authorization", f"Bearer {token}")] if token else []
        self.responses = open_stream(iter(self._requests.get, None), PATIENCE, metadata)
        self.name = next(self.responses).session

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_requests()
        self._channel.close()

    def send(self, *commands):
        self._requests.put(pb.SessionRequest(commands=commands))

    def end_requests(self):
        self._requests.put(None)

    def replies(self, waits=1):
        """Reads until that many Waits have been answered."""
        replies = []
        while sum(reply.HasField("done") for reply in replies) < waits:
            replies += next(self.responses).replies
        return replies
