"""Real processes for tests: the command, worker groups over gloo, and waiting for either."""

import atexit
import multiprocessing
import os
import socket
import tempfile
import time
import uuid

import torch.distributed as dist

from scalegcl.cli import main
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model import tensor_files
from scalegcl.storage.location import Location
from tests.support import temporary_folder

SECRET = f"fake-secret-{uuid.uuid4().hex}"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def checkpoint_step(run):
    file = Location(run) / "checkpoint.safetensors"
    if file.exists():
        return tensor_files.read_checkpoint(file)[1]["step"]
    return 0


def _enter(environment, folder, log, work, arguments):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if log:
        file = os.open(log, os.O_WRONLY | os.O_APPEND)
        os.dup2(file, 1), os.dup2(file, 2)
    try:
        work(*arguments)
    finally:
        atexit._run_exitfuncs()  # A forked process would skip them.


def fork(work, *arguments, log=None, **environment):
    """Call work(*arguments) in a process of its own, which writes all its output to `log`."""
    if log:
        log.write_text("")
    process = FORKS.Process(target=_enter, args=(os.environ | environment, os.getcwd(), log, work, arguments))
    process.start()
    return process


def start(*arguments, log, **environment):
    """The command, in such a process."""
    return fork(main, list(map(str, arguments)), log=log, **environment)


def finish(process, log, status=0):
    try:
        process.join(600)
        assert process.exitcode == status, log.read_text()[-4000:]
    finally:
        process.kill()
    return log.read_text()


def _worker(rank, size, meeting, work, arguments):
    # They meet in a file, since a port that was free a moment ago may have been taken.
    dist.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=size)
    work(WorkerGroup(rank, size, size), *arguments)
    dist.barrier()  # One that left early would break the others' connections.
    dist.destroy_process_group()


def in_worker_group(size, work, *arguments):
    """Call work(workers, *arguments) in each of `size` processes. They start far faster than Ray's workers."""
    folder = temporary_folder()
    logs = [folder / f"{rank}.log" for rank in range(size)]
    processes = [fork(_worker, rank, size, folder / "meeting", work, arguments, log=logs[rank]) for rank in range(size)]
    try:
        wait_for(
            lambda: any(each.exitcode for each in processes) or all(each.exitcode == 0 for each in processes),
            "the worker group",
        )
        failed = [(each.exitcode, log) for each, log in zip(processes, logs, strict=True) if each.exitcode]
        assert not failed, "\n".join(f"{log.stem} ended with {code}: {log.read_text()[-3000:]}" for code, log in failed)
    finally:
        for process in processes:
            process.kill()
