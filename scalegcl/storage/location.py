"""One kind of path for local files and for s3:// and gs:// URLs, with writes that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec

from scalegcl.base.errors import InputError, first_line

PARTIAL, LOCK = ".partial", ".lock"
COPY_BYTES = 2**24
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}

PathLike = str | os.PathLike[str]


def is_url(text: PathLike) -> bool:
    return "://" in os.fspath(text) and not os.fspath(text).startswith("file://")


def check_url(url: str) -> None:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise InputError(
            f"This {parts.scheme}:// URL holds credentials or a query, which would end up in logs and outputs. "
            "Give the plain URL, and put credentials in the environment."
        )


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scalegcl"
    return Path(os.environ.get("SCALEGCL_CACHE") or default).expanduser().absolute()


def publish_now(partial: PathLike, file: PathLike) -> None:
    with open(partial, "rb") as stream:
        os.fsync(stream.fileno())
    os.replace(partial, file)


class Location:
    def __init__(self, text: PathLike) -> None:
        self.remote = is_url(text)
        if not self.remote:
            self.url = os.path.abspath(os.path.expanduser(os.fspath(text).removeprefix("file://")))
            self.fs: Any = fsspec.filesystem("file")
            return
        self.url = os.fspath(text).rstrip("/")
        check_url(self.url)
        scheme = urlsplit(self.url).scheme
        try:
            # Other processes write here too, so a cached listing would be a wrong one.
            self.fs = fsspec.filesystem(scheme, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            fix = f'Install it with: pip install ".[{_EXTRAS[scheme]}]"' if scheme in _EXTRAS else first_line(error)
            raise InputError(f"Cannot open {self.url}: there is no driver for {scheme}://. {fix}") from error

    def __str__(self) -> str:
        return self.url

    def __fspath__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    @contextmanager
    def _explained(self, may_be_missing: bool = True) -> Iterator[None]:
        """Drivers raise exceptions of their own for missing credentials and unreachable servers."""
        try:
            yield
        except Exception as error:
            if not self.remote or (may_be_missing and isinstance(error, FileNotFoundError)):
                raise
            advice = "Check the URL, and the credentials in the environment."
            raise InputError(f"Cannot reach {self}: {first_line(error)}. {advice}") from error

    def exists(self) -> bool:
        try:
            with self._explained():
                self.fs.info(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def is_file(self) -> bool:
        return self.exists() and self.fs.isfile(self.url)

    def size(self) -> int:
        return self.fs.size(self.url)

    def names(self) -> list[str]:
        """What this folder holds; nothing if it does not exist."""
        with suppress(FileNotFoundError), self._explained():
            return sorted(path.rstrip("/").rpartition("/")[2] for path in self.fs.ls(self.url, detail=False))
        return []

    def open(self) -> IO[bytes]:
        with self._explained():
            return self.fs.open(self.url, "rb", block_size=2**22) if self.remote else open(self.url, "rb")

    def read_bytes(self) -> bytes:
        with self._explained():
            return self.fs.cat_file(self.url)

    def partial(self) -> "Location":
        """A fresh hidden name beside this one, which `remove_partials` knows as ours."""
        return self.parent / f".{self.name}.{uuid.uuid4().hex[:12]}{PARTIAL}"

    def remove_partials(self, of: str = "") -> None:
        for name in self.names():
            if name.startswith(f".{of}") and name.endswith(PARTIAL):
                (self / name).remove()

    @contextmanager
    def writing(self, publish: Callable[["Location", "Location"], object] = publish_now) -> Iterator[IO[bytes]]:
        """The old content stays until the block has ended without an error, and a local file is published."""
        if self.remote:
            with self._explained(may_be_missing=False):
                upload = self.fs.open(self.url, "wb", autocommit=False)
            try:
                yield upload
            except BaseException:
                with suppress(Exception):
                    upload.close()
                    upload.discard()
                raise
            with self._explained(may_be_missing=False):
                upload.close()
                upload.commit()
            return
        os.makedirs(self.parent, exist_ok=True)
        partial = self.partial()
        try:
            with open(partial, "wb") as file:
                yield file
            publish(partial, self)
        except BaseException:
            partial.remove()
            raise

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.writing() as file:
            shutil.copyfileobj(source, file, COPY_BYTES)

    def remove(self) -> None:
        """Remove this file or folder, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.remote:
                for path in self.fs.find(self.url):
                    self.fs.rm_file(path)
            elif os.path.isdir(self) and not os.path.islink(self):
                shutil.rmtree(self)
            else:
                os.remove(self)
