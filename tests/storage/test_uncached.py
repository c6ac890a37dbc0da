import errno
import fcntl
import os

import numpy as np
import pytest

from scalegcl.storage.location import Location
from scalegcl.storage.uncached import DIRECT_FROM, HUGE_PAGE, SYNCS_BEHIND, WRITERS, WritingBehind, let_go, mapped, read


def test_every_file_is_whole_at_the_blocks_end(tmp_path):
    with WritingBehind() as files:
        for number in range(20):
            files.write(Location(tmp_path / "new" / str(number)), np.full(10, number, np.uint8))
    written = {path.name: path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert written == {str(number): bytes([number] * 10) for number in range(20)}


def test_published_files_appear_before_the_blocks_end_so_that_a_kill_loses_few(tmp_path):
    with WritingBehind() as files:
        for number in range(SYNCS_BEHIND + 20):
            files.write(Location(tmp_path / f"{number}.tile"), np.ones(3))
            files.publish()
        assert len(list(tmp_path.glob("*.tile"))) >= 20 - WRITERS


def test_a_stopped_job_keeps_what_it_has_written(tmp_path):
    with pytest.raises(KeyboardInterrupt), WritingBehind() as files:
        files.write(Location(tmp_path / "tile"), np.ones(3, np.uint8))
        raise KeyboardInterrupt
    assert (tmp_path / "tile").read_bytes() == b"\1\1\1"


def test_a_file_that_did_not_reach_the_disk_never_appears_and_is_reported(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"), WritingBehind() as files:
        files.write(Location(tmp_path / "tile"), np.ones(7))
    assert not (tmp_path / "tile").exists()


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("size", [0, 12, DIRECT_FROM, DIRECT_FROM + 4, 5 * DIRECT_FROM])
def test_any_size_comes_back_as_it_was_also_where_direct_transfers_are_refused(tmp_path, monkeypatch, size, refused):
    asked = []
    baseline = fcntl.fcntl

    def noted(*arguments):
        asked.append(arguments[2])
        if refused:
            raise OSError(errno.EINVAL, "not here")
        return baseline(*arguments)

    monkeypatch.setattr(fcntl, "fcntl", noted)
    values = np.random.default_rng(0).random((size // 4, 2), np.float32)[:, 1]
    file = Location(tmp_path / "tile")
    with WritingBehind() as files:
        files.write(file, values)
    assert file.read_bytes() == values.tobytes() == read(file).tobytes()
    assert mapped(file).tobytes() == values.tobytes()
    assert asked == ([os.O_DIRECT] * 2 if size in (DIRECT_FROM, 5 * DIRECT_FROM) else [])


@pytest.mark.parametrize("before", [0, 100, HUGE_PAGE, 2 * HUGE_PAGE])
@pytest.mark.parametrize("size", [12, HUGE_PAGE])
def test_a_spare_file_of_any_size_keeps_nothing_of_its_own(tmp_path, before, size):
    (tmp_path / "spare").mkdir()
    (tmp_path / "spare/tile").write_bytes(b"x" * before)
    values = np.ones(size, np.uint8)
    with WritingBehind(Location(tmp_path / "spare")) as files:
        files.write(Location(tmp_path / "tile"), values)
        files.write(Location(tmp_path / "other"), values)
    assert read(Location(tmp_path / "tile")).tobytes() == (tmp_path / "other").read_bytes() == b"\1" * size
    assert not os.listdir(tmp_path / "spare")


def test_letting_go_of_cached_pages_loses_none(tmp_path):
    with open(tmp_path / "export", "wb") as stream:
        for number in range(3):
            stream.write(bytes([number]) * 5000)
            let_go(stream)
    assert (tmp_path / "export").read_bytes() == bytes([0] * 5000 + [1] * 5000 + [2] * 5000)
