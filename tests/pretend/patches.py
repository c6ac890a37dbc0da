"""Putting the card into this process, and taking it out again."""

import gc
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # It lists torch's functions when it is imported, and must not find ours.

from tests.pretend.graphs import Graph
from tests.pretend.launches import launcher
from tests.pretend.marks import on_card, thread, unmasked
from tests.pretend.streams import Event, Stream, on_stream

CUDA, PLAIN = torch.device("cuda", 0), torch._C.TensorBase


def _seems_on_card(tensor):
    return not thread.unmasked and on_card(tensor)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, card, non_blocking):
        ctx.card, leaving = card, on_card(tensor)
        with unmasked():
            moved = tensor.clone()
        card.transfer(*((moved, "to the host") if leaving else (tensor, "to the card")), non_blocking)
        return moved if leaving else card.claim(moved)

    @staticmethod
    def backward(ctx, gradient):
        return _Move.apply(gradient, ctx.card, False), None, None


def _tensor_methods(card):
    def to(self, *arguments, copy=False, **options):
        if thread.unmasked:
            return PLAIN.to(self, *arguments, copy=copy, **options)
        if arguments and isinstance(arguments[0], torch.Tensor):
            arguments = arguments[0].device, arguments[0].dtype, *arguments[1:]
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and (device.type == "cuda") != on_card(self):
            self, copy = _Move.apply(self, card, non_blocking), False
        return PLAIN.to(self, dtype or self.dtype, copy=copy)

    def numpy(self):
        if _seems_on_card(self):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        card.check_idle([self])
        with unmasked():
            return PLAIN.numpy(self)

    def tolist(self):
        here = self.cpu()
        with unmasked():
            return PLAIN.tolist(here)

    def deepcopy(self, memo, original=torch.Tensor.__deepcopy__):
        return self.detach().clone() if on_card(self) else original(self, memo)

    return {
        "is_cuda": property(_seems_on_card),
        "is_cpu": property(lambda self: not _seems_on_card(self)),
        "device": property(lambda self: CUDA if _seems_on_card(self) else PLAIN.device.__get__(self)),
        "to": to,
        "cpu": lambda self: self.to("cpu"),
        "cuda": lambda self: self.to(CUDA),
        "numpy": numpy,
        "tolist": tolist,
        "pin_memory": lambda self: card.pin(self.clone()),
        "__deepcopy__": deepcopy,
    }


def _cuda_functions(card):
    memory, (major, minor) = card.memory, card.capability
    properties = SimpleNamespace(name="Pretend card", total_memory=card.total, major=major, minor=minor)

    def limit(fraction, device=None):
        assert isinstance(fraction, float) and 0 <= fraction <= 1
        memory.limit = fraction * card.total

    def synchronize(device=None):
        card.wait("synchronize", {stream: stream.known.get(stream, 0) for stream in card.streams})

    return {
        **dict.fromkeys(("init", "_lazy_init", "set_device"), lambda *_: None),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_arch_list": lambda: [f"sm_{number}" for number in (75, 80, 86, 90, 100)],
        "get_device_name": lambda _=0: properties.name,
        "get_device_capability": lambda _=0: card.capability,
        "get_device_properties": lambda _=0: properties,
        "mem_get_info": lambda _=0: (card.total - memory.reserved, card.total),
        "empty_cache": memory.empty_cache,
        "memory_allocated": lambda _=0: memory.in_use,
        "memory_reserved": lambda _=0: memory.reserved,
        "max_memory_allocated": lambda _=0: memory.peak,
        "max_memory_reserved": lambda _=0: memory.peak_reserved,
        "reset_peak_memory_stats": lambda _=0: memory.reset_peaks(),
        "get_per_process_memory_fraction": lambda _=0: memory.limit / card.total,
        "set_per_process_memory_fraction": limit,
        "synchronize": synchronize,
        "current_stream": lambda _=0: card.stream,
        "stream": partial(on_stream, card),
        "Stream": partial(Stream, card),
        "Event": partial(Event, card),
        "is_current_stream_capturing": lambda: card.capturing is not None,
        "CUDAGraph": partial(Graph, card),
        "graph": lambda graph, pool=None, capture_error_mode="global": graph.capturing(pool),
    }


@contextmanager
def inserted(card):
    """Within the block, and on this thread, torch.device("cuda", 0) is the pretend card."""
    from tests.kernels.launched import KERNELS

    def tensor(*arguments, device=None, original=torch.tensor, **options):
        return original(*arguments, **options).to(device or "cpu")

    with ExitStack() as stack:
        stack.callback(gc.collect)
        stack.enter_context(patch.multiple(torch.Tensor, **_tensor_methods(card)))
        stack.enter_context(patch.multiple(torch.cuda, **_cuda_functions(card)))
        stack.enter_context(patch.object(torch, "tensor", tensor))
        for kernel in KERNELS:
            stack.enter_context(patch.object(kernel, "run", launcher(card, kernel)))
        stack.enter_context(card)
        yield card
