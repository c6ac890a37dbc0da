"""A file's bytes, whatever it is packed in, and the text that they stand for."""

import lzma
import math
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
TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Bytes that are valid in several are taken for the first.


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


def encoding_of(file: Location, head: bytes) -> str:
    """The encoding of a text file that starts with these bytes."""
    from charset_normalizer import from_bytes

    found = from_bytes(head, cp_isolation=TEXT_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    valid = [name for name in TEXT_ENCODINGS if any(name in match.could_be_from_charset for match in found)]
    if not valid:
        raise not_text(file)
    return valid[0]


def decoded(file: Location, data: bytes) -> str:
    """A whole text file."""
    return data.decode(encoding_of(file, data)).removeprefix("\ufeff")


def not_text(file: Location, row: object = 1) -> InputError:
    """The error for bytes that are not text."""
    return InputError(
        f"{file}, row {row}: the file is not UTF-8, UTF-16 or Windows-1252 text throughout. "
        "Save it as CSV in UTF-8, or as Parquet."
    )
