"""Copies between the host and a card, through a few pinned buffers.

The card copies to or from one buffer while the host fills or empties another. The host waits only when it is a whole
ring ahead, so pinned memory stays small however much passes through it.
"""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

SLOTS, SLOT_BYTES = 4, 2**24


class _Slot:
    def __init__(self) -> None:
        self.buffer = torch.empty(SLOT_BYTES, dtype=torch.uint8, pin_memory=True)
        self.copied = torch.cuda.Event()
        self.owed: tuple[Tensor, Tensor] | None = None  # a target on the host, and the part of the buffer for it

    def free(self) -> None:
        self.copied.synchronize()
        if self.owed is not None:
            target, staged = self.owed
            target.copy_(staged)
            self.owed = None


class Ring:
    def __init__(self) -> None:
        self._slots = deque(_Slot() for _ in range(SLOTS))

    def _stages(self, target: Tensor, source: Tensor) -> Iterator[tuple[_Slot, Tensor, Tensor, Tensor]]:
        """Matching parts of both tensors, each with a free slot and the piece of its buffer to pass through."""
        size = SLOT_BYTES // target.itemsize
        for part, values in zip(target.view(-1).split(size), source.reshape(-1).split(size), strict=True):
            self._slots.rotate(-1)
            slot = self._slots[-1]
            slot.free()
            yield slot, part, slot.buffer.view(target.dtype)[: len(part)], values
            slot.copied.record()

    def send(self, target: Tensor, source: Tensor) -> None:
        for _, part, staged, values in self._stages(target, source):
            staged.copy_(values)
            part.copy_(staged, non_blocking=True)

    def receive(self, target: Tensor, source: Tensor) -> None:
        for slot, part, staged, values in self._stages(target, source):
            staged.copy_(values.to(target.dtype), non_blocking=True)
            slot.owed = part, staged

    def drain(self) -> None:
        for slot in self._slots:
            if slot.owed is not None:
                slot.free()
