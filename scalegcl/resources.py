"""What this process may use: a device, threads and memory."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numba
import psutil
import torch

from scalegcl.errors import InputError
from scalegcl.settings import ResourceSettings
from scalegcl.team import Team

CPU = torch.device("cpu")
MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
# The rest is for the page cache behind the mapped store, and for CUDA's own context.
AUTO_MEMORY_SHARE, AUTO_GPU_SHARE = 0.7, 0.9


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


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} needs a GPU, and torch {torch.__version__} sees {torch.cuda.device_count()}. "
            "Install a CUDA build of torch on a machine with one, or use --device cpu."
        )
    return torch.device("cuda", index if ":" in name else torch.cuda.current_device())


@dataclass(frozen=True)
class Resources:
    """Automatic budgets come from a machine's size, not its free memory, so that a rerun gives the same bytes."""

    device: torch.device
    threads: int
    memory: int
    gpu_memory: int

    @classmethod
    def of(cls, settings: ResourceSettings, neighbours: int = 1) -> Self:
        """`neighbours` is the number of workers on this host, which share its cores and memory."""
        device, ceiling = choose_device(settings.device), host_memory() // neighbours
        memory = int(ceiling * AUTO_MEMORY_SHARE) if settings.memory == "auto" else min(settings.memory, ceiling)
        gpu_memory = 0
        if device.type == "cuda":
            gpu_memory = int(
                torch.cuda.get_device_properties(device).total_memory * settings.gpus_per_worker * AUTO_GPU_SHARE
            )
            gpu_memory = gpu_memory if settings.gpu_memory == "auto" else min(settings.gpu_memory, gpu_memory)
        threads = max(1, host_cores() // neighbours) if settings.threads == "auto" else settings.threads
        if settings.threads == "auto" and neighbours == 1 and os.environ.get("OMP_NUM_THREADS", "").isdigit():
            threads = max(1, min(threads, int(os.environ["OMP_NUM_THREADS"])))
        return cls(device, min(threads, MOST_THREADS), memory, gpu_memory)

    def less(self, gpu_memory: int, memory: int) -> "Resources":
        return replace(self, gpu_memory=self.gpu_memory - gpu_memory, memory=self.memory - memory)

    def common_to(self, team: Team) -> "Resources":
        """With the smallest budgets of any member, so that all cut their matrices alike."""
        memory, gpu_memory = map(min, zip(*team.collect((self.memory, self.gpu_memory)), strict=True))
        return replace(self, memory=memory, gpu_memory=gpu_memory)

    def apply(self) -> None:
        numba.set_num_threads(self.threads)
        torch.set_num_threads(self.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)


def compute_dtype(device: torch.device) -> torch.dtype:
    """Training's activations are bfloat16 on the cards that have it in hardware."""
    fast = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if fast else torch.float32


def move(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy to the GPU from pinned memory returns at once, so the host can prepare the next batch meanwhile."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
