"""Copies between the host and a GPU, through a few pinned buffers, on streams of their own.

The GPU copies to or from one buffer while the host fills or empties another, and while kernels run. The host waits
only when it is a whole ring ahead, so pinned memory stays small however much passes through it. Each buffer has a
twin on the GPU, so no stream but the computing one ever touches a tensor of the caller's.
"""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

SLOTS = 4
SLOT_BYTES = 2**24


class _Slot:
    def __init__(self, place: torch.device) -> None:
        self.pinned = torch.empty(SLOT_BYTES, dtype=torch.uint8, pin_memory=True)
        self.twin = torch.empty(SLOT_BYTES, dtype=torch.uint8, device=place)
        self.copied = torch.cuda.Event()  # between the two buffers
        self.used = torch.cuda.Event()  # the twin, by the computing stream
        self.used.record()  # Its memory may still be in use by kernels that were queued before.
        self.owed: tuple[Tensor, Tensor] | None = None  # a target on the host, and the part of the buffer for it

    def free(self) -> None:
        """Wait until the host may use the pinned buffer again."""
        self.copied.synchronize()
        if self.owed is not None:
            target, staged = self.owed
            target.copy_(staged)
            self.owed = None

    def buffers(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return self.pinned.view(like.dtype)[: len(like)], self.twin.view(like.dtype)[: len(like)]

    def copy_on(self, stream: torch.cuda.Stream, target: Tensor, source: Tensor) -> None:
        stream.wait_event(self.used)
        with torch.cuda.stream(stream):
            target.copy_(source, non_blocking=True)
        self.copied.record(stream)


class Ring:
    """The buffers and streams through which all bulk copies go."""

    def __init__(self, place: torch.device) -> None:
        self._slots = deque(_Slot(place) for _ in range(SLOTS))
        self._up = torch.cuda.Stream(place)
        self._down = torch.cuda.Stream(place)

    def _stages(self, target: Tensor, source: Tensor) -> Iterator[tuple[_Slot, Tensor, Tensor]]:
        """Matching parts of both tensors, each with a free slot to pass through."""
        size = SLOT_BYTES // target.itemsize
        for part, values in zip(target.view(-1).split(size), source.reshape(-1).split(size), strict=True):
            self._slots.rotate(-1)
            slot = self._slots[-1]
            slot.free()
            yield slot, part, values

    def send(self, target: Tensor, source: Tensor) -> None:
        """Copy to the GPU. Kernels that are queued after this call see the values."""
        for slot, part, values in self._stages(target, source):
            pinned, twin = slot.buffers(part)
            pinned.copy_(values)
            slot.copy_on(self._up, twin, pinned)
            torch.cuda.current_stream().wait_event(slot.copied)
            part.copy_(twin)
            slot.used.record()

    def receive(self, target: Tensor, source: Tensor) -> None:
        """Copy to the host. The target is filled by `drain` at the latest."""
        for slot, part, values in self._stages(target, source):
            pinned, twin = slot.buffers(part)
            twin.copy_(values)
            slot.used.record()
            slot.copy_on(self._down, pinned, twin)
            slot.owed = part, pinned

    def drain(self) -> None:
        """Finish the copies to the host."""
        for slot in self._slots:
            if slot.owed is not None:
                slot.free()
