import errno
import os

import pytest

from scalegcl.storage.background import writing_behind
from scalegcl.storage.location import Location


def test_every_file_is_whole_at_the_blocks_end(tmp_path):
    buffer = bytearray(10)
    with writing_behind() as write:
        for number in range(20):
            buffer[:] = bytes([number] * 10)  # The caller may use its buffer again at once.
            write(Location(tmp_path / "new" / str(number)), buffer)
    written = {path.name: path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert written == {str(number): bytes([number] * 10) for number in range(20)}


def test_a_file_that_did_not_reach_the_disk_never_appears_and_is_reported(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"), writing_behind() as write:
        write(Location(tmp_path / "tile"), b"content")
    assert not (tmp_path / "tile").exists()
