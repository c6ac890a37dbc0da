"""Making sure that a team, and only that team, writes a folder."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from scalegcl.base.errors import InputError
from scalegcl.machine.team import Team
from scalegcl.storage.lease import lease
from scalegcl.storage.location import LOCK, PARTIAL, Location
from scalegcl.storage.locks import acquire, held


class Taken(InputError):
    """Another job has the folder."""


def _taken(folder: Location) -> Taken:
    return Taken(f"Another job is writing {folder}. Wait for it or stop it, or choose another --out.")


@contextmanager
def _file_lock(folder: Location) -> Iterator[None]:
    existed = folder.exists()
    if (lock := acquire(Path(folder / LOCK), 2)) is None:
        raise _taken(folder)
    with held(lock, tidy=not existed):
        yield


@contextmanager
def _remote_lock(folder: Location, team: Team) -> Iterator[None]:
    def lost() -> None:
        team.barred = _taken(folder)
        team.stop.set()

    with lease(folder / LOCK, lost) as ours:
        if not ours:
            raise _taken(folder)
        yield


def roll_call(folder: Location, team: Team) -> None:
    """Every member writes a file, and must find all the others'."""
    token = team.lead(lambda: uuid.uuid4().hex)
    files = [folder / f".roll-call.{token}.{rank}{PARTIAL}" for rank in range(team.size)]
    hosts = team.collect(socket.gethostname())
    with team.together():
        files[team.rank].write_bytes(b"")
    try:
        with team.together():
            if unseen := [rank for rank, file in enumerate(files) if not file.exists()]:
                rank = unseen[0]
                raise InputError(
                    f"Worker {team.rank} on {hosts[team.rank]} cannot see what worker {rank} on {hosts[rank]} wrote "
                    f"in {folder}. Use a shared file system, or an s3:// or gs:// URL."
                )
    finally:
        with suppress(OSError):
            files[team.rank].remove()


@contextmanager
def exclusive(folder: Location, team: Team) -> Iterator[None]:
    """The team's first member holds the lock."""
    with ExitStack() as stack:
        team.lead(lambda: stack.enter_context(_remote_lock(folder, team) if folder.remote else _file_lock(folder)))
        if team.size > 1:
            roll_call(folder, team)
        yield
