"""Putting the GPU into this process, and taking it out again."""

import gc
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # It lists torch's functions when it is imported, and must not find ours.

from tests.pretend.graphs import Graph
from tests.pretend.launches import launcher
from tests.pretend.marks import on_gpu, thread, unmasked
from tests.pretend.streams import Event, Stream, on_stream

CUDA = torch.device("cuda", 0)
PLAIN = torch._C.TensorBase


def _seems_on_gpu(tensor):
    return not thread.unmasked and on_gpu(tensor)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, non_blocking):
        ctx.gpu = gpu
        leaving = on_gpu(tensor)
        with unmasked():
            moved = tensor.clone()
        gpu.transfer(*((moved, "to the host") if leaving else (tensor, "to the GPU")), non_blocking)
        return moved if leaving else gpu.claim(moved)

    @staticmethod
    def backward(ctx, gradient):
        return _Move.apply(gradient, ctx.gpu, False), None, None


def _tensor_methods(gpu):
    def to(self, *arguments, copy=False, **options):
        if thread.unmasked:
            return PLAIN.to(self, *arguments, copy=copy, **options)
        if arguments and isinstance(arguments[0], torch.Tensor):
            arguments = arguments[0].device, arguments[0].dtype, *arguments[1:]
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and (device.type == "cuda") != on_gpu(self):
            self = _Move.apply(self, gpu, non_blocking)
            copy = False
        return PLAIN.to(self, dtype or self.dtype, copy=copy)

    def numpy(self):
        if _seems_on_gpu(self):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        gpu.check_idle([self])
        with unmasked():
            return PLAIN.numpy(self)

    def tolist(self):
        here = self.cpu()
        with unmasked():
            return PLAIN.tolist(here)

    def deepcopy(self, memo, original=torch.Tensor.__deepcopy__):
        if on_gpu(self):
            return self.detach().clone()
        return original(self, memo)

    return {
        "is_cuda": property(_seems_on_gpu),
        "is_cpu": property(lambda self: not _seems_on_gpu(self)),
        "device": property(lambda self: CUDA if _seems_on_gpu(self) else PLAIN.device.__get__(self)),
        "to": to,
        "cpu": lambda self: self.to("cpu"),
        "cuda": lambda self: self.to(CUDA),
        "numpy": numpy,
        "tolist": tolist,
        "pin_memory": lambda self: gpu.pin(self.clone()),
        "__deepcopy__": deepcopy,
    }


def _cuda_functions(gpu):
    memory = gpu.memory
    major, minor = gpu.capability
    properties = SimpleNamespace(name="Pretend GPU", total_memory=gpu.total, major=major, minor=minor)

    def limit(fraction, device=None):
        assert isinstance(fraction, float) and 0 <= fraction <= 1
        memory.limit = fraction * gpu.total

    def synchronize(device=None):
        gpu.wait("synchronize", {stream: stream.known.get(stream, 0) for stream in gpu.streams})

    return {
        **dict.fromkeys(("init", "_lazy_init", "set_device"), lambda *_: None),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_arch_list": lambda: [f"sm_{number}" for number in (75, 80, 86, 90, 100)],
        "get_device_name": lambda _=0: properties.name,
        "get_device_capability": lambda _=0: gpu.capability,
        "get_device_properties": lambda _=0: properties,
        "mem_get_info": lambda _=0: (gpu.total - memory.reserved, gpu.total),
        "empty_cache": memory.empty_cache,
        "memory_allocated": lambda _=0: memory.in_use,
        "memory_reserved": lambda _=0: memory.reserved,
        "max_memory_allocated": lambda _=0: memory.peak,
        "max_memory_reserved": lambda _=0: memory.peak_reserved,
        "reset_peak_memory_stats": lambda _=0: memory.reset_peaks(),
        "get_per_process_memory_fraction": lambda _=0: memory.limit / gpu.total,
        "set_per_process_memory_fraction": limit,
        "synchronize": synchronize,
        "current_stream": lambda _=0: gpu.stream,
        "stream": partial(on_stream, gpu),
        "Stream": partial(Stream, gpu),
        "Event": partial(Event, gpu),
        "is_current_stream_capturing": lambda: gpu.capturing is not None,
        "CUDAGraph": partial(Graph, gpu),
        "graph": lambda graph, pool=None, capture_error_mode="global": graph.capturing(pool),
    }


@contextmanager
def inserted(gpu):
    """Within the block, and on this thread, torch.device("cuda", 0) is the pretend GPU."""
    from tests.kernels.launched import KERNELS

    def tensor(*arguments, device=None, original=torch.tensor, **options):
        return original(*arguments, **options).to(device or "cpu")

    with ExitStack() as stack:
        stack.callback(gc.collect)
        stack.enter_context(patch.multiple(torch.Tensor, **_tensor_methods(gpu)))
        stack.enter_context(patch.multiple(torch.cuda, **_cuda_functions(gpu)))
        stack.enter_context(patch.object(torch, "tensor", tensor))
        for kernel in KERNELS:
            stack.enter_context(patch.object(kernel, "run", launcher(gpu, kernel)))
        stack.enter_context(gpu)
        yield gpu
