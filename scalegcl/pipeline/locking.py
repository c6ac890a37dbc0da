"""Making sure that one job's workers, and only they, write a folder."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from scalegcl.base.errors import InputError
from scalegcl.machine.workers import WorkerGroup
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
    lock = acquire(Path(folder / LOCK), 2)
    if lock is None:
        raise _taken(folder)
    with held(lock, tidy=not existed):
        yield


@contextmanager
def _remote_lock(folder: Location, workers: WorkerGroup) -> Iterator[None]:
    def lost() -> None:
        workers.barred = _taken(folder)
        workers.stop.set()

    with lease(folder / LOCK, lost) as ours:
        if not ours:
            raise _taken(folder)
        yield


def roll_call(folder: Location, workers: WorkerGroup) -> None:
    """Check that the workers share the folder: each writes a file, and must find all the others'."""
    token = workers.on_rank_0(lambda: uuid.uuid4().hex)
    files = [folder / f".roll-call.{token}.{rank}{PARTIAL}" for rank in range(workers.size)]
    hosts = workers.all_gather(socket.gethostname())
    with workers.shared_errors():
        files[workers.rank].write_bytes(b"")
    try:
        with workers.shared_errors():
            unseen = [rank for rank, file in enumerate(files) if not file.exists()]
            if unseen:
                rank = unseen[0]
                raise InputError(
                    f"Worker {workers.rank} on {hosts[workers.rank]} cannot see what worker {rank} on {hosts[rank]} "
                    f"wrote in {folder}. Use a shared file system, or an s3:// or gs:// URL."
                )
    finally:
        with suppress(OSError):
            files[workers.rank].remove()


@contextmanager
def exclusive(folder: Location, workers: WorkerGroup) -> Iterator[None]:
    """Lock a folder for the block. Rank 0 holds the lock."""
    with ExitStack() as stack:
        workers.on_rank_0(
            lambda: stack.enter_context(_remote_lock(folder, workers) if folder.remote else _file_lock(folder))
        )
        if workers.size > 1:
            roll_call(folder, workers)
        yield
