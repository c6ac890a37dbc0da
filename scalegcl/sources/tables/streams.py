"""A file's bytes, whatever it is packed in."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from scalegcl.base.errors import InputError, first_line, is_passing
from scalegcl.storage.location import Location

CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
ZIP_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
PACKED = {*CODECS, "xz", "zip"}


def suffix(file: Location, stream: object) -> str:
    """That of the content: csv for edges.CSV.gz."""
    name = stream.name if isinstance(stream, zipfile.ZipExtFile) else file.name
    return next((step for step in reversed(name.lower().split(".")[1:]) if step not in PACKED), "")


def _only_member(archive: zipfile.ZipFile, file: Location) -> zipfile.ZipInfo:
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX")]
    if len(members) != 1:
        raise InputError(f"{file} holds {len(members)} files, not one. Unpack it, and give the table that you mean.")
    if members[0].flag_bits & 1 or members[0].compress_type not in ZIP_METHODS:
        raise InputError(f"{file} needs a password, or is packed in a way that Python cannot read. Unpack it.")
    return members[0]


@contextmanager
def unpacked(file: Location) -> Iterator[Any]:
    packing = file.name.lower().rpartition(".")[2]
    with file.open() as stream:
        try:
            if packing == "zip":
                archive = zipfile.ZipFile(stream)
                yield archive.open(_only_member(archive, file))
            else:
                yield lzma.open(stream) if packing == "xz" else pa.input_stream(stream, CODECS.get(packing))  # noqa: SIM115
        except (pa.ArrowInvalid, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            if is_passing(error):
                raise
            raise InputError(f"{file} is truncated or damaged: {first_line(error)}") from error
