"""Sampling, aggregation and Â. `cpu` and `gpu` have the same functions; a tensor's device picks one."""

from importlib import import_module
from types import ModuleType

from torch import Tensor


def backend(tensor: Tensor) -> ModuleType:
    return import_module("scalegcl.kernels.gpu" if tensor.is_cuda else "scalegcl.kernels.cpu")
