"""The kernels as differentiable operations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.graph import increment_version

from scalegcl import kernels
from scalegcl.kernels.keys import EdgeDrop
from scalegcl.kernels.topology import Activation, Block, Topology


def empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An empty tensor on another's device."""
    return kernels.backend(like).empty(shape, dtype or like.dtype, like.device)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, in a's precision."""
    return _Product.apply(a, b.to(a.dtype), kernels.backend(a).product)


def block_sum(x: Tensor, block: Block) -> Tensor:
    """A sampled layer's weighted sums of the rows of x."""
    return _BlockSum.apply(x, None, None, block, False)


def activate(x: Tensor, bias: Tensor, slope: Tensor) -> Tensor:
    """prelu(x + bias, slope), in one pass each way."""
    return _BlockSum.apply(x, bias, slope, Block(torch.ones(len(x), 1, device=x.device)), False)


def layer_sum(x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block, fused: bool = False) -> Tensor:
    """block_sum(activate(x @ matrix, bias, slope), block), without storing the activations.

    `fused` does not store the product either. It needs a GPU, a padded block, and an x that needs no gradient.
    """
    if fused:
        return _FusedLayerSum.apply(x, matrix, bias, slope, block)
    transformed = _Product.apply(x, matrix.to(x.dtype), kernels.backend(x).sample_product)
    return _BlockSum.apply(transformed, bias, slope, block, True)


def add_affine(h: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, mass: Tensor | None = None) -> Tensor:
    """h + x @ matrix + bias. Row i gets the bias mass[i] times."""
    return kernels.backend(h).add_affine(h, x, matrix, bias, mass)


def propagate(topology: Topology, x: Tensor, drop: EdgeDrop | None = None) -> Tensor:
    """topology @ x, with some edges dropped."""
    return _Propagate.apply(x, topology, drop)


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, times: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.times = times
        return times(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        for_a = None
        if ctx.needs_input_grad[0]:
            for_a = ctx.times(grad, b.T)
        for_b = None
        if ctx.needs_input_grad[1]:
            for_b = ctx.times(a.T, grad)
        return for_a, for_b, None


class _BlockSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Any, slope: Any, block: Block, disposable: bool) -> Tensor:
        ctx.save_for_backward(x)
        ctx.block = block
        ctx.disposable = disposable
        if bias is None:
            ctx.activation = None
        else:
            ctx.activation = Activation(bias.detach(), slope.detach())
        return kernels.backend(x).aggregate(x, block, ctx.activation)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        if ctx.disposable:
            out = x.detach()
        else:
            out = empty(x.shape, x)
        gradients = kernels.backend(x).spread(grad, x, ctx.block, ctx.activation, out)
        increment_version(out)  # If x was overwritten, a second backward pass must fail, not read it.
        return out, *gradients, None, None


class _FusedLayerSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block) -> Tensor:
        from scalegcl.kernels import gpu

        inputs = x.contiguous(), matrix.to(x.dtype).contiguous(), bias, slope
        ctx.save_for_backward(*inputs)
        ctx.block = block
        ctx.backward_kernel = gpu.fused_backward
        return gpu.fused_forward(*inputs, block)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *ctx.backward_kernel(grad, *ctx.saved_tensors, ctx.block), None


class _Propagate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, topology: Topology, drop: EdgeDrop | None) -> Tensor:
        ctx.topology = topology
        ctx.drop = drop
        return kernels.backend(x).propagate(topology, x, drop, empty((topology.num_nodes, x.shape[1]), x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        drop = ctx.drop and replace(ctx.drop, flipped=not ctx.drop.flipped)
        return propagate(ctx.topology.transposed, grad, drop), None, None
