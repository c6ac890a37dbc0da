"""The cores and the memory that this process may use."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numba
import psutil

from scalegcl.base.settings import ResourceSettings

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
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
    """The machine's RAM, or the container's limit if that is lower."""
    limits = [int(words[0]) for words in _cgroup_values("memory.max", "memory.limit_in_bytes") if words[0] != "max"]
    return min([psutil.virtual_memory().total, *limits])


def private_memory(pid: int | None = None) -> int:
    """A process's resident memory, less the mapped files, which the kernel can drop."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def host_cores() -> int:
    """The cores that this process may use."""
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in _cgroup_values("cpu.max") if quota != "max"]
    return min([MOST_THREADS, *quotas])


@dataclass(frozen=True)
class Host:
    """A process's threads and its budget of RAM."""

    threads: int
    memory: int


def host_share(settings: ResourceSettings, local_size: int = 1) -> Host:
    """The share of one of so many workers on this host. It goes by the host's size, so reruns agree."""
    ceiling = host_memory() // local_size
    if settings.memory == "auto":
        memory = int(ceiling * AUTO_MEMORY_SHARE)
    else:
        memory = min(settings.memory, ceiling)
    if settings.threads == "auto":
        threads = max(1, host_cores() // local_size)
    else:
        threads = settings.threads
    if settings.threads == "auto" and local_size == 1 and os.environ.get("OMP_NUM_THREADS", "").isdigit():
        threads = max(1, min(threads, int(os.environ["OMP_NUM_THREADS"])))
    return Host(min(threads, MOST_THREADS), memory)
