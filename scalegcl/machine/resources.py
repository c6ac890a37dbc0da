"""What this process may use: a device, threads and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numba
import psutil
import torch

from scalegcl.base.settings import ResourceSettings
from scalegcl.machine import cards
from scalegcl.machine.device import Device
from scalegcl.machine.team import Team

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
FILLED_SHARE = 0.95
AUTO_MEMORY_SHARE = 0.7  # The rest is for the page cache behind the mapped store.


def _cgroup_values(*names: str) -> list[list[str]]:
    """The words in these files, for our own control group and each one above it."""
    values = []
    with suppress(OSError):
        for _, controllers, group in (line.split(":", 2) for line in OWN_CGROUPS.read_text().splitlines()):
            for level in (Path(group), *Path(group).parents):
                files = (CGROUP / controllers / level.relative_to("/") / name for name in names)
                values += [file.read_text().split() for file in files if file.is_file()]
    return values


def host_memory() -> int:
    limits = [int(words[0]) for words in _cgroup_values("memory.max", "memory.limit_in_bytes") if words[0] != "max"]
    return min([psutil.virtual_memory().total, *limits])


def private_memory(pid: int | None = None) -> int:
    """A process's resident memory, less the mapped files, which the kernel can drop."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def host_cores() -> int:
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in _cgroup_values("cpu.max") if quota != "max"]
    return min([MOST_THREADS, *quotas])


@dataclass(frozen=True)
class Resources:
    """Automatic budgets come from a machine's size, not its free memory, so that a rerun gives the same bytes."""

    device: Device
    threads: int
    memory: int
    gpu_memory: int
    capped: bool = False  # whether others count on the rest of the card, so that the budget is enforced

    @classmethod
    def of(cls, settings: ResourceSettings, neighbours: int = 1) -> Self:
        """`neighbours` is the number of workers on this host, which share its cores and memory."""
        device, ceiling = cards.choose(settings), host_memory() // neighbours
        memory = int(ceiling * AUTO_MEMORY_SHARE) if settings.memory == "auto" else min(settings.memory, ceiling)
        threads = max(1, host_cores() // neighbours) if settings.threads == "auto" else settings.threads
        if settings.threads == "auto" and neighbours == 1 and os.environ.get("OMP_NUM_THREADS", "").isdigit():
            threads = max(1, min(threads, int(os.environ["OMP_NUM_THREADS"])))
        capped = settings.gpu_memory != "auto" or settings.gpus_per_worker < 1
        return cls(device, min(threads, MOST_THREADS), memory, device.memory, capped)

    @property
    def gpu_room(self) -> int:
        """What a plan fills by choice. The rest is for the gaps that the allocator leaves between blocks."""
        return int(self.gpu_memory * FILLED_SHARE)

    def less(self, gpu_memory: int, memory: int) -> "Resources":
        return replace(self, gpu_memory=self.gpu_memory - gpu_memory, memory=self.memory - memory)

    def common_to(self, team: Team) -> "Resources":
        """With the smallest budgets of any member, so that all cut their matrices alike."""
        own = self.memory, self.gpu_memory, self.device.grain
        memory, gpu_memory, grain = map(min, zip(*team.collect(own), strict=True))
        device = self.device if grain == self.device.grain else replace(self.device, grain=grain)
        return replace(self, device=device, memory=memory, gpu_memory=gpu_memory)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        numba.set_num_threads(self.threads)
        torch.set_num_threads(self.threads)
        with self.device.in_use(self.device.memory if self.capped else None):
            yield
