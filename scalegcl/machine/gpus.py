"""Which GPUs this machine has, whether torch can use them, and why not."""

import os
import re
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import torch

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.settings import ResourceSettings
from scalegcl.base.strict import warn
from scalegcl.machine.cuda import Cuda
from scalegcl.machine.device import CPU, Device

CONTEXT_BYTES = 2 * 10**9  # left to CUDA's own context and NCCL's buffers
LEAST_SHARE = 0.9  # of a small GPU
QUERY_SECONDS = 30


@dataclass(frozen=True)
class Driver:
    """What NVIDIA's driver says, which needs no help from torch."""

    version: str | None = None
    gpus: tuple[str, ...] = ()
    failure: str | None = None


@cache
def driver() -> Driver:
    """Ask nvidia-smi about the driver and the GPUs."""
    if shutil.which("nvidia-smi") is None:
        return Driver()
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Driver(failure=first_line(error))
    lines = (answer.stdout or answer.stderr).strip().splitlines()
    if answer.returncode or not lines:
        return Driver(failure=lines[0] if lines else None)
    rows = [line.rpartition(", ") for line in lines]
    return Driver(rows[0][2], tuple(name for name, _, _ in rows))


def _why_unseen() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is '{visible}', which hides every GPU. Unset it"
    if driver().version is None:
        return f"no NVIDIA driver answers{f' ({driver().failure})' if driver().failure else ''}"
    cause = "finds no GPU"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = f'says "{first_line(error)}"'
    return (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, {cause} on driver {driver().version}. "
        "Upgrade the driver, or install a build of torch for an older CUDA"
    )


def obstacle(index: int | None = None) -> str | None:
    """Why this GPU, or the current one, cannot be used."""
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same things, without the remedy.
        if not torch.cuda.is_available():
            return _why_unseen()
        if index is not None and index >= torch.cuda.device_count():
            return f"torch sees {torch.cuda.device_count()}, and counts them from 0"
        major, minor = torch.cuda.get_device_capability(index)
    oldest = min(map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0)
    if 10 * major + minor < oldest:
        return (
            f"torch {torch.__version__} has no code for GPUs older than sm_{oldest}, and this one is "
            f"sm_{major}{minor}. Install a build of torch for an older CUDA"
        )
    if find_spec("triton"):
        return None
    return "Triton is not installed. Install the version that your torch asks for"


def seen_by_torch() -> list[dict[str, object]]:
    """The name, compute capability and memory of each GPU that torch sees."""
    if not torch.cuda.is_available():
        return []
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        {"name": each.name, "capability": f"{each.major}.{each.minor}", "memory": each.total_memory} for each in gpus
    ]


def passed_over() -> str | None:
    """What to tell a user for whom `auto` means the CPU, if there seems to be a GPU."""
    present = torch.cuda.is_available() or bool(driver().gpus or driver().failure)
    if not present or not (reason := obstacle()):
        return None
    return f"This machine has {', '.join(driver().gpus[:1]) or 'a GPU'}, but the CPU is used: {reason}."


def warn_if_passed_over(settings: ResourceSettings) -> None:
    """Warn if `auto` means the CPU on a machine that seems to have a GPU."""
    if settings.device == "auto" and (why := passed_over()):
        warn(why)


def usable_bytes(total: int) -> int:
    """How much of a GPU, or of a worker's share of one, a job may fill."""
    return max(total - CONTEXT_BYTES, int(LEAST_SHARE * total))


def choose(settings: ResourceSettings) -> Device:
    """The device that the settings ask for, with its budget."""
    name = settings.device
    if name == "cpu" or (name == "auto" and (not torch.cuda.is_available() or obstacle())):
        return CPU
    asked = None
    if ":" in name:
        asked = int(name.partition(":")[2])
    reason = obstacle(asked)
    if reason:
        raise InputError(f"--device {name} needs a GPU, but {reason}. Or use --device cpu.")
    if asked is None:
        index = torch.cuda.current_device()
    else:
        index = asked
    share = usable_bytes(int(torch.cuda.get_device_properties(index).total_memory * settings.gpus_per_worker))
    if settings.gpu_memory == "auto":
        budget = share
    else:
        budget = min(settings.gpu_memory, share)
    return Cuda.of(torch.cuda.get_device_capability(index), budget, index)
