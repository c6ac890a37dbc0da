"""Where a job computes, and everything that differs between a CPU and a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels.protocol import Kernels

HOST = torch.device("cpu")

Step = Callable[[], Tensor]


@dataclass(frozen=True)
class Device:
    """The CPU. `Cuda` overrides what a GPU does otherwise. It is plain data, so a plan needs no real GPU."""

    is_gpu: ClassVar[bool] = False

    place: torch.device = HOST
    memory: int = 0  # its own, beside the host's
    dtype: torch.dtype = torch.float32  # of a sampled step's activations
    padded: bool = False  # whether a sample keeps repeated nodes, so that every step has the same shapes
    fused_inputs: int = 0  # Up to this many features, the first layer is computed again instead of stored.
    replays: bool = False  # whether `record` is worth calling
    grain: int = 1  # Work that is cut into pieces takes pieces this many times a CPU's.

    def __str__(self) -> str:
        return str(self.place)

    @property
    def kernels(self) -> Kernels:
        """The kernels that run on it."""
        return kernels.of(self.place)

    def holds(self, tensor: Tensor) -> bool:
        """Whether a tensor is on it."""
        return tensor.device == self.place

    def put(self, tensor: Tensor, where: torch.device | None = None) -> Tensor:
        """The tensor on this device, or on the host if `where` says so."""
        return tensor

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Fill a contiguous tensor. A target on the host may be read only after `settle`."""
        target.copy_(source)

    def settle(self) -> None:
        """Finish the copies to the host."""

    def wait(self) -> None:
        """Finish all queued work."""

    def record(self, step: Step, beside: Step | None = None) -> Step:
        """A function that repeats the step's work on the same tensors, and returns the same tensor each time.

        Recording does none of that work, and keeps none of those tensors alive. It shares its memory with the
        recording `beside`, so each of the two overwrites the other's result.
        """
        return step

    def unrecorded(self, work: Callable[[], object]) -> None:
        """Do work that cannot be recorded, such as an exchange with other workers. Each replay does it too."""
        work()

    def release(self) -> None:
        """Give freed memory back, so that the next large block need not fit between small ones."""

    def reset_peak(self) -> None:
        """Start `peak` afresh."""

    def peak(self) -> int | None:
        """The most of the device's own memory that this process has held."""
        return None

    @contextmanager
    def in_use(self, cap: int | None = None) -> Iterator[None]:
        """Work on this device, within `cap` bytes of its own memory. Running out of it becomes an error of ours."""
        yield


CPU = Device()
