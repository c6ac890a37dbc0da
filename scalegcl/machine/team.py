"""The processes that do one job together. A single process is a team of one, so there is one code path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from scalegcl.base.errors import Interrupted, ScaleGCLError, explained
from scalegcl.machine.device import CPU, Device

Value = TypeVar("Value")


@dataclass
class Team:
    rank: int = 0
    size: int = 1
    neighbours: int = 1  # members on this host, this one included
    stop: Event = field(default_factory=Event)
    publish: Callable[[dict[str, float]], None] = lambda _: None
    device: Device = CPU  # this member's
    exchanges: int = 0
    barred: ScaleGCLError | None = None  # set when another job has taken our folder over

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def slice(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        return items[self.rank :: self.size]

    def add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum over the team, in place."""
        if self.size > 1:
            self.exchanges += 1
            if self.device.holds(tensor) or dist.get_backend() != "nccl":
                dist.all_reduce(tensor)
            else:  # NCCL reaches only the card.
                for part in tensor.view(-1).split(2**26):
                    part.copy_(self.add_up(self.device.put(part)))
        return tensor

    def collect(self, value: Value) -> list[Value]:
        """Every member's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Interrupted

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for everyone after the block, which must not talk to the team. One member's error is everyone's."""
        failure = None
        try:
            with explained():
                yield
        except ScaleGCLError as error:
            failure = error
        failure = next(filter(None, [failure, *self.collect(failure)]), None)
        if failure:
            raise failure

    def lead(self, work: Callable[[], Value]) -> Value:
        """Have the first member do the work, and give everyone its result."""
        result: Any = None
        with self.together():
            if self.barred:
                raise self.barred
            if self.leads:
                result = work()
        return self.collect(result)[0]
