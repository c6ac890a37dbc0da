"""What this process may use: a device, threads and memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numba
import torch

from scalegcl.base.settings import ResourceSettings
from scalegcl.machine import gpus
from scalegcl.machine.device import CPU, Device
from scalegcl.machine.host import Host, host_share
from scalegcl.machine.workers import WorkerGroup

FILLED_SHARE = 0.95


@dataclass(frozen=True)
class Resources(Host):
    """A process's share of the host, and its device."""

    device: Device = CPU
    gpu_memory: int = 0
    capped: bool = False  # whether others count on the rest of the GPU, so that the budget is enforced

    @classmethod
    def of(cls, settings: ResourceSettings, local_size: int = 1) -> Self:
        """The resources of one of `local_size` workers, which share this host's cores and memory."""
        host = host_share(settings, local_size)
        device = gpus.choose(settings)
        capped = settings.gpu_memory != "auto" or settings.gpus_per_worker < 1
        return cls(host.threads, host.memory, device, device.memory, capped)

    @property
    def gpu_room(self) -> int:
        """What a plan fills by choice. The rest is for the gaps that the allocator leaves between blocks."""
        return int(self.gpu_memory * FILLED_SHARE)

    def less(self, gpu_memory: int, memory: int) -> "Resources":
        """What is left after so much memory is taken."""
        return replace(self, gpu_memory=self.gpu_memory - gpu_memory, memory=self.memory - memory)

    def common_to(self, workers: WorkerGroup) -> "Resources":
        """The resources with the smallest budgets of any worker, so that all cut their matrices alike."""
        own = self.memory, self.gpu_memory, self.device.grain
        memory, gpu_memory, grain = map(min, zip(*workers.all_gather(own), strict=True))
        if grain == self.device.grain:
            device = self.device
        else:
            device = replace(self.device, grain=grain)
        return replace(self, device=device, memory=memory, gpu_memory=gpu_memory)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Set the threads and the device for the block."""
        numba.set_num_threads(self.threads)
        torch.set_num_threads(self.threads)
        with self.device.in_use(self.device.memory if self.capped else None):
            yield
