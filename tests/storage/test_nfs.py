"""Two habits of NFS, imitated on a local disk. No real NFS server has run this code."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import pytest

from scalegcl.storage.location import Location


def in_use(path):
    targets = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.add(os.readlink(descriptor))
    return path in targets or path in Path("/proc/self/maps").read_text()


@pytest.fixture
def open_files_linger(monkeypatch):
    """A file that is removed while it is open gets another name, until it is closed."""
    unlink = os.unlink
    rmdir = os.rmdir
    lingering = set()

    def remove(path, dir_fd=None):
        real = os.path.realpath(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
        if not in_use(real):
            return unlink(path, dir_fd=dir_fd)
        if real in lingering:
            raise OSError(errno.EBUSY, "Device or resource busy")
        lingering.add(renamed := f"{os.path.dirname(real)}/.nfs{len(lingering):04}")
        return os.rename(real, renamed)

    def remove_folder(path, dir_fd=None):
        for file in lingering:
            if not in_use(file):
                with suppress(FileNotFoundError):
                    unlink(file)
        rmdir(path, dir_fd=dir_fd)

    for name, replacement in (("unlink", remove), ("remove", remove), ("rmdir", remove_folder)):
        monkeypatch.setattr(os, name, replacement)


def test_folders_are_removed_around_files_that_are_still_open(cli, tmp_path, open_files_linger):
    (tmp_path / "edges.csv").write_text("source,target\n1,2\n2,3\n")
    (tmp_path / "nodes.csv").write_text("id,age\n1,30\n2,40\n3,55\n")
    for _ in range(2):
        cli(
            "prepare", "--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv", "--out", tmp_path / "graph"
        )
    cli("run", tmp_path / "graph", "--out", tmp_path / "run", "--epochs", 1)
    cli("embed", tmp_path / "run", "--out", tmp_path / "z.parquet")
    cli("run", tmp_path / "graph", "--out", tmp_path / "refused", "--split", "public", status=2)
    cli("prepare", "--edges", tmp_path / "nodes.csv", "--source-column", "x", "--out", tmp_path / "refused", status=2)
    assert not (tmp_path / "refused").exists()


def test_a_file_that_another_host_wrote_is_found_after_a_failed_look_up(tmp_path, monkeypatch):
    stat = os.stat
    open_ = os.open
    missing = set()

    def remembering(path, **options):
        if str(path) in missing:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        try:
            return stat(path, **options)
        except FileNotFoundError:
            missing.add(str(path))
            raise

    def revalidating(path, *arguments, **options):
        missing.difference_update([name for name in missing if name.startswith(f"{path}/")])
        return open_(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", remembering)
    monkeypatch.setattr(os, "open", revalidating)
    file = Location(tmp_path / "folder/file")
    assert not file.exists()
    os.mkdir(file.parent)
    Path(file).write_bytes(b"")
    assert not os.path.exists(file) and file.exists()
