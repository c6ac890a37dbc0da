"""Fetching a missing data set."""

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec
from fsspec.callbacks import Callback

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.progress import Meter, track
from scalegcl.storage.location import PARTIAL, cache_root
from scalegcl.storage.locks import waiting_lock


class _Bar(Callback):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self.meter = meter

    def call(self, *_: object, **__: object) -> None:
        self.meter.total = self.size
        self.meter.advance(self.value - self.meter.done)


def download(url: str, target: Path) -> None:
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=20, sock_read=120)
    web = fsspec.filesystem("http", client_kwargs={"timeout": timeout, "trust_env": True})
    target.parent.mkdir(parents=True, exist_ok=True)
    with track(f"Downloading {target.name}", None, "bytes") as meter:
        web.get_file(url, str(target), callback=_Bar(meter))


@contextmanager
def _explained(name: str, by_hand: str) -> Iterator[None]:
    import aiohttp

    try:
        yield
    except (aiohttp.ClientError, FileNotFoundError, TimeoutError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} is not on this machine, and downloading it failed ({first_line(error)}).\n{by_hand}"
        ) from error


def present(name: str, root: Path | None) -> Path | None:
    """The data set's folder, in the data root or among our own downloads."""
    folders = (folder / name for folder in (root, cache_root() / "data") if folder)
    return next((folder for folder in folders if any((folder / "raw").glob("*"))), None)


def find_or_fetch(name: str, root: Path | None, fetch: Callable[[Path], Path], by_hand: Callable[[Path], str]) -> Path:
    """The data set's folder `name`. If it is missing, `fetch` fills a work folder and says what to keep of it.

    A download goes to the data root, or to the cache if there is none or it is read-only.
    """
    fallback = cache_root() / "data"
    if found := present(name, root):
        return found
    usable = (
        root is not None and not (root / name).exists() and os.access(root if root.exists() else root.parent, os.W_OK)
    )
    target = (root if root and usable else fallback) / name
    work = target.with_name(f".{name}{PARTIAL}")
    with waiting_lock(fallback / f".{name}.lock", f"another download of {name}"):
        if not target.exists():
            shutil.rmtree(work, ignore_errors=True)
            try:
                with _explained(name, by_hand((root or fallback) / name)):
                    fetch(work).rename(target)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    return target


def require(files: list[Path], advice: str) -> list[Path]:
    for path in files:
        if not path.is_file():
            raise InputError(f"{path} is missing.\n{advice}")
    return files
