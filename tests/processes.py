"""Real processes for tests: the command, teams over gloo, and waiting for either."""

import os
import socket
import subprocess
import sys
import time
import uuid

import torch.distributed as dist
import torch.multiprocessing

from scalegcl.machine.team import Team
from scalegcl.model import model_file
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CHECKPOINT

SECRET = f"fake-secret-{uuid.uuid4().hex}"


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
    return model_file.read(CHECKPOINT, file)[1]["step"] if file.exists() else 0


def start(*arguments, log, **environment):
    """The command in a process of its own, writing all its output to `log`."""
    with open(log, "w") as file:
        command = [sys.executable, "-m", "scalegcl", *map(str, arguments)]
        return subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | environment, start_new_session=True)


def finish(process, log, status=0):
    try:
        assert process.wait(600) == status, log.read_text()[-4000:]
    finally:
        process.kill()
    return log.read_text()


def _member(rank, size, port, work, arguments):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=size)
    work(Team(rank, size, size), *arguments)
    dist.destroy_process_group()


def in_team(size, work, *arguments):
    """Call work(team, *arguments) in each of `size` processes. They start far faster than Ray's workers."""
    torch.multiprocessing.spawn(_member, (size, free_port(), work, arguments), size)
