"""Streams and events. Each stream knows how far it is sure that the others have come, as in a vector clock."""

from contextlib import contextmanager


def merge(known, more):
    for stream, count in more.items():
        known[stream] = max(known.get(stream, 0), count)


class Stream:
    def __init__(self, gpu, device=None):
        self.gpu = gpu
        self.known = {}  # by stream, how many of its operations come before our next one

    def wait_event(self, event):
        merge(self.known, event.known)

    def run(self, storages):
        """Queue an operation, which must be sure to come after all others on the same memory."""
        merge(self.known, self.gpu.finished)
        for storage in storages:
            if not is_over(storage, self.known):
                raise RuntimeError("Two streams may use the same memory at once")
        self.known[self] = self.known.get(self, 0) + 1
        for storage in storages:
            storage.last_use = self, self.known[self]


def is_over(storage, known):
    stream, count = getattr(storage, "last_use", (None, 0))
    return count <= known.get(stream, 0)


class Event:
    def __init__(self, gpu):
        self.gpu = gpu
        self.known = {}

    def record(self, stream=None):
        self.known = dict((stream or self.gpu.stream).known)

    def synchronize(self):
        self.gpu.wait("an event", self.known)


@contextmanager
def on_stream(gpu, stream):
    before = gpu.stream
    gpu.stream = stream
    gpu.streams.add(stream)
    try:
        yield
    finally:
        gpu.stream = before
