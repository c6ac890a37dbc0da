"""Every tensor really is on the CPU. A mark on its storage says that it is on the GPU, or in pinned memory."""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import _disable_current_modes


@dataclass(eq=False)
class Block:
    storage: weakref.ref
    size: int
    graph: object  # the token of the capture that allocated it, if any


class _Thread(threading.local):
    unmasked = False


thread = _Thread()


@contextmanager
def unmasked():
    """Tensors are what they really are, and no rule applies."""
    before = thread.unmasked
    thread.unmasked = True
    try:
        with _disable_current_modes(), torch.no_grad():
            yield
    finally:
        thread.unmasked = before


def tensors(*trees):
    """The tensors in nested tuples, lists and dicts. Every operation asks, and torch's `tree_leaves` is far slower."""
    found = []
    for tree in trees:
        if isinstance(tree, torch.Tensor):
            found.append(tree)
        elif isinstance(tree, tuple | list):
            found += tensors(*tree)
        elif isinstance(tree, dict):
            found += tensors(*tree.values())
    return found


def block_of(tensor):
    if tensor.layout == torch.strided:
        return getattr(tensor.untyped_storage(), "block", None)
    return None


def on_gpu(tensor):
    return block_of(tensor) is not None


def is_pinned(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_page_locked")


def pinned(tensor):
    tensor.untyped_storage().is_page_locked = True
    return tensor


def spoil(storage):
    """Fill it with what reads as NaN, or as -1."""
    with unmasked():
        storage.fill_(255)
