"""What every benchmark records and prints."""

import json
import platform
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from scalegcl.machine.host import host_cores, host_memory, private_memory
from scalegcl.storage.location import Location


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = []
    if info.exists():
        names = [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
    return {
        "command": " ".join(sys.argv),
        "cpu": names[0] if names else platform.processor(),
        "cores": host_cores(),
        "ram_bytes": host_memory(),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        "versions": {name: version(name) for name in ("torch", "numba", "torch-geometric")},
    }


def wait_for_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """Seconds for all the repeats, with the GPU's queue drained at both ends."""
    wait_for_gpu()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    wait_for_gpu()
    return time.perf_counter() - started


class Peak:
    """The most that a reading rises within a block."""

    def __init__(self, read: Callable[[], int]) -> None:
        self._read = read

    def __enter__(self) -> "Peak":
        self.peak, self._before, self._done = 0, self._read(), threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            self.peak = max(self.peak, self._read() - self._before)

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()


PeakMemory = partial(Peak, private_memory)


def measured(*arguments: object) -> dict[str, Any]:
    """Run a scalegcl command in a process of its own. Its memory is that which the kernel cannot take back."""
    started = time.perf_counter()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = 0
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as said:
        command = [sys.executable, "-m", "scalegcl", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=printed, stderr=said)
        while process.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
        for file in (printed, said):
            file.seek(0)
        if process.returncode:
            raise SystemExit(said.read())
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return {
            "seconds": time.perf_counter() - started,
            "cpu_seconds": cpu,
            "peak_mb": peak * 1024 / 1e6,
            "printed": printed.read(),
        }


def save(path: Path, results: dict[str, Any]) -> None:
    Location(path).write_bytes(json.dumps({"machine": machine(), **results}, indent=1).encode() + b"\n")
    print(f"Wrote {path}")
