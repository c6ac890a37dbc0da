"""An NVIDIA GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.autograd import set_multithreading_enabled

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import human
from scalegcl.kernels import FUSED_INPUTS
from scalegcl.machine.device import Device, Step
from scalegcl.machine.ring import Ring

BFLOAT16_FROM = (8, 0)  # Ampere
MOST_GRAIN = 16
BUDGET_PER_GRAIN = 2 * 10**9
# A cap allows for this beside the budget: cuBLAS's workspaces, the ring, and the allocator's rounding to 20 MiB.
LIBRARY_BYTES = 2**27 + 2**26
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED")  # torch's, the driver's, Triton's and cuBLAS's


class _Recording:
    """CUDA graphs in one pool of memory, with the work that cannot be recorded between them."""

    result: Tensor

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.parts: list[Callable[[], object]] = []
        self.capture = ExitStack()

    def begin_graph(self) -> None:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's, may go on using the GPU.
        self.capture.enter_context(torch.cuda.graph(graph, self.pool, capture_error_mode="thread_local"))
        self.parts.append(graph.replay)
        self._graph = graph

    def end_graph(self) -> None:
        self.capture.close()
        self.pool = self._graph.pool()

    def __call__(self) -> Tensor:
        for part in self.parts:
            part()
        return self.result


_underway: ContextVar[_Recording | None] = ContextVar("underway", default=None)


@dataclass(frozen=True)
class Cuda(Device):
    """A GPU, with its own versions of `Device`'s methods."""

    is_gpu: ClassVar[bool] = True

    @classmethod
    def of(cls, capability: tuple[int, int], memory: int, index: int = 0) -> Self:
        """A GPU of this compute capability, of which a job may use `memory` bytes."""
        half = capability >= BFLOAT16_FROM
        return cls(
            place=torch.device("cuda", index),
            memory=memory,
            dtype=torch.bfloat16 if half else torch.float32,
            padded=True,
            fused_inputs=FUSED_INPUTS if half else 0,
            replays=True,
            grain=min(max(memory // BUDGET_PER_GRAIN, 1), MOST_GRAIN),
        )

    @cached_property
    def _ring(self) -> Ring:
        return Ring(self.place)

    def put(self, tensor: Tensor, where: torch.device | None = None) -> Tensor:
        where = where or self.place
        if tensor.device == where:
            return tensor
        moved = torch.empty(tensor.shape, dtype=tensor.dtype, device=where)
        self.copy(moved, tensor)
        if not self.holds(moved):
            self.settle()
        return moved

    def copy(self, target: Tensor, source: Tensor) -> None:
        if self.holds(target) == self.holds(source):
            target.copy_(source)
        elif self.holds(target):
            self._ring.send(target, source)
        else:
            self._ring.receive(target, source)

    def settle(self) -> None:
        self._ring.drain()

    def wait(self) -> None:
        torch.cuda.synchronize(self.place)

    def record(self, step: Step, beside: Step | None = None) -> Step:
        recording = _Recording(beside.pool if isinstance(beside, _Recording) else None)
        token = _underway.set(recording)
        try:
            # A failed capture would leave its own stream current. And a graph must end on the thread that began it,
            # so a backward pass, which may hold an exchange, stays on this one.
            with torch.cuda.stream(torch.cuda.current_stream()), set_multithreading_enabled(False), recording.capture:
                recording.begin_graph()
                recording.result = step()
                recording.end_graph()
        finally:
            _underway.reset(token)
        return recording

    def unrecorded(self, work: Callable[[], object]) -> None:
        recording = _underway.get()
        if recording is None:
            work()
            return
        recording.end_graph()
        recording.parts.append(work)
        recording.begin_graph()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def reset_peak(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.place)

    def peak(self) -> int:
        return torch.cuda.max_memory_reserved(self.place)

    @contextmanager
    def in_use(self, cap: int | None = None) -> Iterator[None]:
        torch.cuda.set_device(self.place)
        before = torch.cuda.get_per_process_memory_fraction(self.place)
        if cap is not None:
            self.release()
            allowed = torch.cuda.memory_reserved(self.place) + cap + LIBRARY_BYTES  # The caller's tensors are not ours.
            share = allowed / torch.cuda.get_device_properties(self.place).total_memory
            torch.cuda.set_per_process_memory_fraction(min(share, before), self.place)
        try:
            yield
        except RuntimeError as error:
            if not _OUT_OF_MEMORY.search(first_line(error)):
                raise
            raise InputError(self._exhausted()) from error
        finally:
            torch.cuda.set_per_process_memory_fraction(before, self.place)

    def _exhausted(self) -> str:
        free, total = torch.cuda.mem_get_info(self.place)
        ours = torch.cuda.memory_reserved(self.place)
        return (
            f"The GPU ran out of memory. The budget is {human(self.memory)}; this process holds {human(ours)} of the "
            f"GPU's {human(total)}, and {human(free)} is free.\n"
            "If other programs use the GPU, set --gpu-memory to what they leave. Otherwise raise it, set "
            "resources.features=host or resources.tiles=host, or lower sampler.batch_size."
        )
