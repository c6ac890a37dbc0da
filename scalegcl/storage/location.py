"""One kind of path for local files and for s3:// and gs:// URLs, with writes that appear whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec

from scalegcl.base.errors import InputError, first_line, is_passing, unavailable
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.storage.uploads import PART_BYTES, STREAMS, S3Upload

PARTIAL = ".partial"
LOCK = ".lock"
COPY_BYTES = 2**24
S3_ATTEMPTS = 25
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}

PathLike = str | os.PathLike[str]


def is_url(text: PathLike) -> bool:
    """Whether this is the URL of something remote."""
    return "://" in os.fspath(text) and not os.fspath(text).startswith("file://")


def check_url(url: str) -> None:
    """Refuse a URL that holds credentials."""
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise InputError(
            f"This {parts.scheme}:// URL holds credentials or a query, which would end up in logs and outputs. "
            "Give the plain URL, and put credentials in the environment."
        )


def _patience(scheme: str) -> dict[str, Any]:
    """The driver's options for retries, which outlast minutes of errors on S3. gcsfs has its own."""
    if scheme != "s3":
        return {}
    retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS") or S3_ATTEMPTS)}
    return {"config_kwargs": {"retries": retries} | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})}


@cache
def _greet(bucket: str, endpoint: str | None) -> None:
    """Ask once without patience, so that an address where nobody listens is reported in seconds."""
    try:
        fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True).ls(f"{bucket}/.scalegcl-probe")
    except Exception as error:
        if type(error).__name__ in ("EndpointConnectionError", "ConnectTimeoutError"):
            raise


def _look_again(path: str) -> None:
    """Make NFS forget that a name was missing, which it remembers until the folder is opened."""
    with suppress(OSError):
        os.close(os.open(next(folder for folder in Path(path).parents if folder.exists()), os.O_RDONLY))


def _unless_busy(_: object, __: str, failure: Any) -> None:
    """Raise an error of `rmtree`, unless NFS explains it.

    NFS keeps a removed file under another name while it is open, and so its folder. Both go with the next job.
    """
    if getattr(failure[1], "errno", None) not in (errno.EBUSY, errno.ENOTEMPTY, errno.ENOENT):
        raise failure[1]


def sync(file: PathLike) -> None:
    """Wait until a file is on the disk."""
    with open(file, "rb") as stream:
        os.fsync(stream.fileno())


class Location:
    """A file or folder, on a disk or in an object store."""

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
            self.fs = fsspec.filesystem(scheme, use_listings_cache=False, **_patience(scheme))
        except (ImportError, ValueError) as error:
            if scheme in _EXTRAS:
                fix = f'Install it with: pip install ".[{_EXTRAS[scheme]}]"'
            else:
                fix = first_line(error)
            raise InputError(f"Cannot open {self.url}: there is no driver for {scheme}://. {fix}") from error

    def __str__(self) -> str:
        return self.url

    def __fspath__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        """The last step of the path."""
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        """The folder that holds it."""
        return Location(self.url.rpartition("/")[0] or "/")

    @contextmanager
    def _explained(self, may_be_missing: bool = True) -> Iterator[None]:
        """Turn a driver's own exceptions, such as for missing credentials, into errors of ours."""
        try:
            if self.url.startswith("s3://"):
                _greet(urlsplit(self.url).netloc, os.environ.get("AWS_ENDPOINT_URL"))
            yield
        except Exception as error:
            if not self.remote or (may_be_missing and isinstance(error, FileNotFoundError)):
                raise
            if is_passing(error):
                raise unavailable(self, error) from error
            advice = "Check the URL, and the credentials in the environment."
            raise InputError(f"Cannot reach {self}: {first_line(error)}. {advice}") from error

    def _info(self) -> dict[str, Any] | None:
        """What the file system says of it, if it exists. fsspec's `exists` would answer False to any error."""
        if not self.remote and not os.path.exists(self):
            _look_again(self.url)
        try:
            with self._explained():
                return self.fs.info(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        """Whether there is a file or folder here."""
        return self._info() is not None

    def is_file(self) -> bool:
        """Whether there is a file here."""
        info = self._info()
        return info is not None and (info["type"] == "file" if self.remote else os.path.isfile(self))

    def is_link(self) -> bool:
        """Whether this is a symbolic link."""
        return not self.remote and os.path.islink(self)

    def resolved(self) -> "Location":
        """The same place, with every symbolic link followed."""
        if self.remote:
            return self
        return Location(os.path.realpath(self))

    def size(self) -> int:
        """A file's size in bytes."""
        with self._explained():
            return self.fs.size(self.url)

    def names(self) -> list[str]:
        """What this folder holds; nothing if it does not exist."""
        if not self.remote:
            if self.exists() and os.path.isdir(self):
                return sorted(os.listdir(self))
            return []
        with suppress(FileNotFoundError), self._explained():
            # A folder that was made in S3's console lists itself.
            paths = {path.rstrip("/") for path in self.fs.ls(self.url, detail=False)} - {
                self.fs._strip_protocol(self.url)
            }
            return sorted(path.rpartition("/")[2] for path in paths)
        return []

    def tree(self) -> list[str]:
        """The paths of all files and folders within this one."""
        with self._explained():
            prefix = len(self.fs._strip_protocol(self.url)) + 1
            found = self.fs.find(self.url, withdirs=True)
        return sorted({path[prefix:].rstrip("/") for path in found} - {""})

    def open(self) -> IO[bytes]:
        """Open a file for reading."""
        with self._explained():
            if self.remote:
                return self.fs.open(self.url, "rb", block_size=2**22)
            return open(self.url, "rb")

    def read_bytes(self) -> bytes:
        """A file's whole content."""
        if not self.remote:
            self.exists()  # Another host may have written it since we last looked.
        with self._explained():
            return self.fs.cat_file(self.url)

    def partial(self) -> "Location":
        """A fresh hidden name beside this one, which `remove_partials` knows as ours."""
        return self.parent / f".{self.name}.{uuid.uuid4().hex[:12]}{PARTIAL}"

    def remove_partials(self, of: str = "") -> None:
        """Remove what killed writes have left in this folder, of the names that start with `of`."""
        for name in self.names():
            if name.startswith(f".{of}") and name.endswith(PARTIAL):
                (self / name).remove()

    def _upload(self) -> Any:
        if self.url.startswith("s3://"):
            return S3Upload(self.fs, self.url)
        return self.fs.open(self.url, "wb", autocommit=False)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """Open a file for writing. The old content stays until the block has ended without an error."""
        if self.remote:
            with self._explained(may_be_missing=False):
                upload = self._upload()
            try:
                yield upload
                with self._explained(may_be_missing=False):
                    upload.close()
                    upload.commit()
            except BaseException:
                with suppress(Exception):
                    upload.close()
                    upload.discard()
                raise
            return
        os.makedirs(self.parent, exist_ok=True)
        partial = self.partial()
        try:
            with open(partial, "wb") as file:
                yield file
            sync(partial)
            os.replace(partial, self)
        except BaseException:
            partial.remove()
            raise

    def write_bytes(self, data: bytes) -> None:
        """Write a file, which appears whole."""
        with self.writing() as file:
            file.write(data)

    def _read_range(self, span: tuple[int, int]) -> bytes:
        with self._explained():
            return self.fs.cat_file(self.url, start=span[0], end=span[1])

    def pieces(self) -> Iterator[bytes]:
        """The content in order, read in several streams."""
        return ordered_map(self._read_range, spans(self.size(), PART_BYTES), STREAMS)

    def copy_to(self, target: "Location") -> None:
        """Copy this file to any location."""
        with target.writing() as file:
            for piece in self.pieces():
                file.write(piece)

    def link_to(self, target: "Location") -> None:
        """Put this file, or this folder's files, at `target` too. A hard link does it where the disk has those."""
        if not self.is_file():
            target.remove()
            for name in self.names():
                (self / name).link_to(target / name)
        elif self.remote:
            self.copy_within_store(target)
        else:
            target = target.resolved()
            partial = target.partial()
            os.makedirs(target.parent, exist_ok=True)
            try:
                os.link(self.resolved(), partial)
            except OSError:
                self.copy_to(target)
                return
            os.replace(partial, target)
            partial.remove()  # Renaming does nothing if the two are one file already.

    def copy_within_store(self, target: "Location") -> None:
        """Have the store copy this file, without downloading it."""
        with self._explained():
            self.fs.cp_file(self.url, target.url)

    def remove(self) -> None:
        """Remove this file or folder, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError), self._explained():
            if self.remote:
                for path in self.fs.find(self.url):
                    self.fs.rm_file(path)
            elif os.path.isdir(self) and not os.path.islink(self):
                shutil.rmtree(self, onerror=_unless_busy)
            else:
                os.remove(self)
