"""Keeping a store's old files for as long as any job has them open.

A local disk does that by itself. On NFS, a file that one host removes goes stale under every other host's memory maps,
and their jobs crash. So old files move aside, and each open store holds a shared lock on one of them.
"""

import fcntl
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from scalegcl.storage.location import Location

RETIRED = ".retired"
LOCKED = "indptr.npy"  # which every store has


def mark_in_use(folder: Path) -> np.ndarray:
    """Lock a store's files against removal, for as long as the returned memory map keeps one of them open."""
    with (folder / LOCKED).open("rb") as file:
        with suppress(OSError):  # On a disk without locks, `prepare` cannot run, so nothing replaces them.
            fcntl.flock(file, fcntl.LOCK_SH)
        return np.memmap(file, np.uint8, "r")


def retire(folder: Path, names: Iterable[str]) -> None:
    """Move these files of a store aside."""
    aside = folder / RETIRED / uuid.uuid4().hex
    # The locked file goes first, so that if we are killed midway, the files already moved are still protected.
    for name in sorted(names, key=lambda name: name != LOCKED):
        if (folder / name).exists():
            aside.mkdir(parents=True, exist_ok=True)
            os.rename(folder / name, aside / name)


def _is_in_use(aside: Path) -> bool:
    try:
        with (aside / LOCKED).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def free_retired(folder: Path) -> None:
    """Remove the old files that no job has open."""
    retired = Location(folder / RETIRED)
    in_use = {name for name in retired.names() if _is_in_use(folder / RETIRED / name)}
    if not in_use:
        retired.remove()
    for name in set(retired.names()) - in_use:
        if (retired / name / LOCKED).exists():  # Otherwise it may hold the rest of a store that is in use.
            (retired / name).remove()
