"""The files whose checksums their run's manifest keeps."""

from collections.abc import Iterator
from contextlib import contextmanager

from scalegcl.base.errors import InputError
from scalegcl.storage.checksums import Checksum, checksum, damaged, pieces
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RUN

MANIFEST = "run.json"


def _expected(file: Location) -> Checksum | None:
    return (RUN.read(file.parent / MANIFEST) or {}).get("checksums", {}).get(file.name)


def read_checked(file: Location, advice: str) -> bytes:
    """Read a run's file, and check that it is not damaged."""
    while True:
        expected = _expected(file)
        data = file.read_bytes()
        if expected is None or expected == pieces(data):
            return data
        if _expected(file) == expected:  # Otherwise a job has just replaced it.
            raise damaged(file, advice)


def _names(run: Location, files: tuple[Location, ...]) -> list[str]:
    return [file.url.removeprefix(f"{run}/") for file in files]


def _record(run: Location, names: list[str], new: dict[str, Checksum]) -> None:
    manifest = RUN.read(run / MANIFEST)
    assert manifest is not None
    others = {name: each for name, each in manifest.get("checksums", {}).items() if name.partition("/")[0] not in names}
    RUN.write(run / MANIFEST, manifest | {"checksums": others | new})


def forget(run: Location, *files: Location) -> None:
    """Drop the checksums of files or folders that are about to change, so that a kill is not taken for damage."""
    _record(run, _names(run, files), {})


def remember(run: Location, *files: Location) -> None:
    """Record the checksums of files or folders that have been written."""
    names = _names(run, files)
    written = [name for name in names if (run / name).is_file()]
    written += [f"{name}/{inner}" for name in names if name not in written for inner in (run / name).names()]
    _record(run, names, {name: checksum(run / name) for name in written})


@contextmanager
def rewriting(run: Location, *files: Location) -> Iterator[None]:
    """Drop these files' checksums for the block, and record the new ones after it."""
    forget(run, *files)
    yield
    remember(run, *files)


def is_run(path: Location) -> bool:
    """Whether this is a run's folder."""
    return not path.is_file() and (path / MANIFEST).exists()


def copy_run(run: Location, out: Location) -> None:
    """Copy a finished run. Its manifest goes last, so that what a kill leaves is not taken for a run."""
    if out.is_file() or out.names():
        raise InputError(f"{out} is not empty. Choose another folder.")
    names = [name for name in run.tree() if not name.startswith((".", "scratch/")) and name != MANIFEST]
    for name in (*(name for name in names if (run / name).is_file()), MANIFEST):
        (run / name).copy_to(out / name)
