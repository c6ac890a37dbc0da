"""A member of a zip archive as a stream, inflated by ISA-L, which is about three times as fast as zlib."""

import copy
import io
import zipfile
from typing import IO, Any

from isal import isal_zlib

READ_BYTES = 2**18
InflateError: Any = isal_zlib.error


class _Inflating(io.RawIOBase):
    def __init__(self, deflated: IO[bytes], member: zipfile.ZipInfo) -> None:
        self.deflated = deflated
        self.member = member
        self.inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
        self.size = 0
        self.crc = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self.inflater.eof:
            given = self.inflater.unconsumed_tail or self.deflated.read(READ_BYTES)
            data = self.inflater.decompress(given, min(len(buffer), 4 * READ_BYTES))
            if not data and not given:
                break
        self.size += len(data)
        self.crc = isal_zlib.crc32(data, self.crc)
        if self.size == self.member.file_size and self.crc != self.member.CRC:
            raise zipfile.BadZipFile(f"Bad CRC-32 for {self.member.filename}")
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self.deflated.close()
        super().close()


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Like `archive.open`, but it cannot seek."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return archive.open(member)
    as_stored = copy.copy(member)
    as_stored.compress_type = zipfile.ZIP_STORED
    as_stored.file_size = member.compress_size
    del as_stored.CRC  # It is that of the inflated bytes.
    return io.BufferedReader(_Inflating(archive.open(as_stored), member))
