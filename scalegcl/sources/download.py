"""Fetching a missing data set."""

import http.client
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from scalegcl.base import sizes
from scalegcl.base.errors import InputError, first_line
from scalegcl.base.progress import Meter, track
from scalegcl.storage.cache import downloads_folder
from scalegcl.storage.location import COPY_BYTES, LOCK, PARTIAL, Location
from scalegcl.storage.locks import waiting_lock

TIMEOUT_SECONDS = 120
PAUSE_SECONDS = 2
IDLE_ATTEMPTS = 3
_BROKEN = URLError, ConnectionError, TimeoutError, http.client.HTTPException


def require_disk(what: str, size: int, folder: Path) -> None:
    """Refuse a download or an unpacking that the disk has no room for."""
    advice = "Free some, or choose another --data-root"
    sizes.require(what, size, shutil.disk_usage(folder).free, f"disk in {folder}", advice)


def _go_on(url: str, part: Path, meter: Meter) -> None:
    """Add the rest to `part`. The server sends it all again if the file is no longer the one that we began."""
    version = part.with_suffix(".version")
    have = 0
    if part.exists() and version.exists():
        have = part.stat().st_size
    headers = {}
    if have:
        headers = {"Range": f"bytes={have}-", "If-Range": version.read_text()}
    with urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as answer:
        if answer.status != 206:
            have = 0
        with part.open("ab" if have else "wb") as file:
            stamp = answer.headers["ETag"] or answer.headers["Last-Modified"]
            if stamp:
                version.write_text(stamp)
            require_disk(f"Downloading {url}", answer.length or 0, part.parent)
            meter.done = have
            meter.total = answer.length and have + answer.length
            while data := answer.read1(COPY_BYTES):
                meter.advance(file.write(data))
        if answer.length:
            raise ConnectionError("the connection broke")


def download(url: str, target: Path) -> None:
    """Download a file. A broken download goes on from where it was, now or in a later call."""
    part = target.with_name(f".{target.name}{PARTIAL}")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        return
    with track(f"Downloading {target.name}", None, "bytes", is_main=True) as meter:
        idle = furthest = 0
        while True:
            try:
                _go_on(url, part, meter)
                break
            except _BROKEN as error:
                if isinstance(error, HTTPError) and error.code == 416:  # We were stopped just as it was whole.
                    break
                idle = 0 if meter.done > furthest else idle + 1
                furthest = max(furthest, meter.done)
                if not furthest or idle >= IDLE_ATTEMPTS:
                    raise
                time.sleep(PAUSE_SECONDS * idle)
    part.rename(target)
    part.with_suffix(".version").unlink(missing_ok=True)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip archive. A damaged one is removed."""
    try:
        with zipfile.ZipFile(archive) as members:
            require_disk(f"Unpacking {archive.name}", sum(each.file_size for each in members.infolist()), folder)
            members.extractall(folder)
    except zipfile.BadZipFile:
        archive.unlink()
        raise


@contextmanager
def _explained(name: str, by_hand: str) -> Iterator[None]:
    try:
        yield
    except (*_BROKEN, FileNotFoundError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} is not on this machine, and downloading it failed ({first_line(error)}).\n{by_hand}"
        ) from error


def present(name: str, root: Path | None) -> Path | None:
    """The data set's folder, in the data root or among our own downloads."""
    folders = (folder / name for folder in (root, downloads_folder()) if folder)
    return next((folder for folder in folders if Location(folder / "raw").names()), None)


def destination(name: str, root: Path | None) -> Path:
    """Where a download goes: to the data root, or to the cache if there is none or it is read-only."""
    usable = root and not (root / name).exists() and os.access(root if root.exists() else root.parent, os.W_OK)
    return (root if root and usable else downloads_folder()) / name


def find_or_fetch(name: str, root: Path | None, fetch: Callable[[Path], Path], by_hand: Callable[[Path], str]) -> Path:
    """The data set's folder `name`. If it is missing, `fetch` fills a work folder and says what to keep of it."""
    found = present(name, root)
    if found:
        return found
    target = destination(name, root)
    shared = target.with_name(f".{name}{PARTIAL}")  # The lock is here, where every host that shares the root sees it.
    with waiting_lock(shared / LOCK, f"another download of {name}", tidy=True):
        work = shared / "work"
        try:
            if not Location(target).exists():
                with _explained(name, by_hand((root or target.parent) / name)):
                    fetch(work).rename(target)
        finally:
            if target.exists() or not any(path.is_file() for path in work.rglob("*")):
                Location(work).remove()
    return target


def require(files: list[Path], advice: str) -> list[Path]:
    """Return the files, or raise an error for the first that is missing."""
    for path in files:
        if not path.is_file():
            raise InputError(f"{path} is missing.\n{advice}")
    return files
