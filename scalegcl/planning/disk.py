"""Whether the disks have room for a job's stages."""

import glob
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scalegcl.base.sizes import Usage, require
from scalegcl.storage.cache import cache_root
from scalegcl.storage.location import Location

LARGER_CACHE = "set SCALEGCL_CACHE to a larger disk"


@dataclass(frozen=True)
class Cached:
    """The most that a stage adds to the cache."""

    needed: int = 0
    optional: int = 0  # Without room for this, the stage goes on without it.


@dataclass(frozen=True)
class Cost:
    """What a stage takes of memory and disk."""

    stage: str
    usage: Usage  # its peaks, with the disk that it adds
    kept: int  # the disk that it leaves taken
    folder: Location  # where it writes
    advice: str  # for a disk that is too small
    cached: Cached = Cached()

    def in_cache(self) -> "Cost":
        """What the stage cannot do without on the cache's disk."""
        size = self.cached.needed
        return Cost(self.stage, Usage(disk=size), size, Location(cache_root()), LARGER_CACHE)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def free_bytes(path: Path) -> int:
    """The free space on the disk that has this path, or will have it."""
    return shutil.disk_usage(_existing(path)).free


def _left_behind(folder: Path) -> int:
    """The bytes that a killed attempt left. They are kept and counted already, or about to be removed."""
    total = 0
    for pattern in ("scratch/**/*", ".*.partial", ".*.partial/**/*"):
        for name in glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True):
            with suppress(OSError):  # Another worker or another export may remove its files meanwhile.
                total += (folder / name).stat().st_size
    return total


def check_disk(costs: Iterable[Cost]) -> None:
    """Walk through the stages, adding up what each leaves on each disk."""
    kept: Counter[int] = Counter()
    for cost in costs:
        if cost.folder.remote:
            continue
        folder = Path(cost.folder)
        free = free_bytes(folder) + _left_behind(folder)
        disk = os.stat(_existing(folder)).st_dev
        needed = kept[disk] + cost.usage.disk
        require(f"The {cost.stage} stage", needed, free, f"disk in {folder}", f"Free some, or {cost.advice}")
        kept[disk] += cost.kept


def with_cache(costs: Iterable[Cost]) -> list[Cost]:
    """The stages' costs in their own folders and in the cache."""
    return [part for cost in costs for part in (cost.in_cache(), cost)]
