"""The processes that do one job together. A single process is a group of one, so there is one code path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from threading import Event
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from scalegcl.base.errors import Interrupted, ScaleGCLError, explained
from scalegcl.machine.device import CPU, HOST, Device

Value = TypeVar("Value")


@dataclass
class WorkerGroup:
    """One worker's view of its group. All workers must make the same collective calls, in the same order."""

    rank: int = 0
    size: int = 1
    local_size: int = 1  # workers on this host, this one included
    stop: Event = field(default_factory=Event)
    publish: Callable[[dict[str, float]], None] = lambda _: None
    device: Device = CPU  # this worker's
    # Whether a worker's node is about to be taken away. All must ask together.
    is_preempted: Callable[[], bool] | None = None
    barred: ScaleGCLError | None = None  # set when another job has taken our folder over

    @property
    def is_rank_0(self) -> bool:
        """Whether this is the worker that writes the job's files."""
        return self.rank == 0

    def cuts(self, count: int) -> list[int]:
        """Where each worker's slice of so many items starts, and where the last one ends."""
        return [count * rank // self.size for rank in range(self.size + 1)]

    def slice(self, count: int) -> slice:
        """This worker's contiguous slice of so many items."""
        return slice(*self.cuts(count)[self.rank : self.rank + 2])

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        """This worker's items, when they are dealt out in turn."""
        return items[self.rank :: self.size]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum a tensor over the workers, in place."""
        if self.size == 1:
            return tensor
        if self.device.holds(tensor) or self._wire == HOST:
            self.device.unrecorded(partial(dist.all_reduce, tensor))
        else:
            for part in tensor.view(-1).split(2**26):
                part.copy_(self.all_reduce(self.device.put(part)))
        return tensor

    @property
    def _wire(self) -> torch.device:
        """Where a tensor must be to be sent. NCCL reaches only the GPU."""
        if dist.get_backend() == "nccl":
            return self.device.place
        return HOST

    def exchange(
        self, sent: dict[int, list[torch.Tensor]], wanted: dict[int, list[tuple[int, int]]], dtype: torch.dtype
    ) -> dict[int, list[torch.Tensor]]:
        """Send matrices, by the rank that they are for, and get some of these shapes, by the rank that has them."""
        if self.size == 1:
            return sent
        ranks = range(self.size)
        outgoing = [[] if rank == self.rank else sent.get(rank, []) for rank in ranks]
        incoming = [[] if rank == self.rank else wanted.get(rank, []) for rank in ranks]
        flat = [self.device.put(each, self._wire).reshape(-1) for tensors in outgoing for each in tensors]
        given = [sum(map(torch.numel, each)) for each in outgoing]
        taken = [sum(map(prod, each)) for each in incoming]
        arrived = torch.empty(sum(taken), dtype=dtype, device=self._wire)
        dist.all_to_all_single(arrived, torch.cat([arrived[:0], *flat]), taken, given)
        received = {
            rank: [part.view(shape) for part, shape in zip(theirs.split(list(map(prod, shapes))), shapes, strict=True)]
            for rank, (theirs, shapes) in enumerate(zip(arrived.split(taken), incoming, strict=True))
            if shapes
        }
        return received | {self.rank: sent.get(self.rank, [])}

    def all_gather(self, value: Value) -> list[Value]:
        """Every worker's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def check_stop(self) -> None:
        """Raise `Interrupted` if the job has been asked to stop."""
        if self.stop.is_set():
            raise Interrupted

    @contextmanager
    def shared_errors(self) -> Iterator[None]:
        """Raise any worker's error in the block on all of them. The block must make no collective call."""
        failure = None
        try:
            with explained():
                yield
        except ScaleGCLError as error:
            failure = error
        failure = next(filter(None, [failure, *self.all_gather(failure)]), None)
        if failure:
            raise failure

    def on_rank_0(self, work: Callable[[], Value]) -> Value:
        """Have rank 0 do the work, and give every worker its result or its error."""
        result: Any = None
        with self.shared_errors():
            if self.barred:
                raise self.barred
            if self.is_rank_0:
                result = work()
        return self.all_gather(result)[0]
