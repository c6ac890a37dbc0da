"""Sampling, aggregation and Â, in Numba for the CPU and in Triton for a GPU. Each runs where its data is."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # Preparing a graph uses this package's hashes, and needs no torch.
    import torch

    from scalegcl.kernels.protocol import Kernels

FUSED_INPUTS = 128  # A GPU's fused layer keeps a panel of weights this deep on the chip.
_MODULES = {"cpu": "scalegcl.kernels.cpu", "cuda": "scalegcl.kernels.gpu"}


def of(place: "torch.device") -> "Kernels":
    """The kernels for a device."""
    return cast("Kernels", import_module(_MODULES[place.type]))


def backend(tensor: "torch.Tensor") -> "Kernels":
    """The kernels for the device that a tensor is on."""
    return of(tensor.device)
