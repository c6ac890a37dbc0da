"""The kernels as differentiable operations."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from scalegcl import kernels
from scalegcl.kernels.keys import EdgeDrop
from scalegcl.kernels.topology import Block, Topology


def empty(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return kernels.backend(like).empty(shape, dtype or like.dtype, like.device)


def block_sum(x: Tensor, block: Block) -> Tensor:
    return _BlockSum.apply(x, block)


def layer_sum(x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block) -> Tensor:
    """block_sum(prelu(x @ matrix + bias, slope), block), without storing the activations."""
    function = _FusedLayerSum if kernels.backend(x).can_fuse(x, block) else _LayerSum
    return function.apply(x, matrix, bias, slope, block)


def propagate(topology: Topology, x: Tensor, drop: EdgeDrop | None = None) -> Tensor:
    return _Propagate.apply(x, topology, drop)


class _BlockSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, block: Block) -> Tensor:
        ctx.save_for_backward(x)
        ctx.block = block
        return kernels.backend(x).aggregate(x, block, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        out = empty(x.shape, x)
        kernels.backend(x).spread(grad, x, ctx.block, None, out)
        return out, None


class _LayerSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block) -> Tensor:
        matrix = matrix.to(x.dtype)
        ctx.product = torch.addmm(bias.to(x.dtype), x, matrix, out=empty((len(x), matrix.shape[1]), x))
        ctx.save_for_backward(x, matrix, slope)
        ctx.block = block
        return kernels.backend(x).aggregate(ctx.product, block, slope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, matrix, slope = ctx.saved_tensors
        # The product's gradient overwrites the product, so a second backward pass must fail, not reuse it.
        product = ctx.product
        del ctx.product
        bias_grad, slope_grad = kernels.backend(x).spread(grad, product, ctx.block, slope, product)
        x_grad = torch.mm(product, matrix.T, out=empty(x.shape, x)) if ctx.needs_input_grad[0] else None
        return x_grad, (x.T @ product).float(), bias_grad, slope_grad, None


class _FusedLayerSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block) -> Tensor:
        inputs = x.contiguous(), matrix.to(x.dtype).contiguous(), bias, slope
        ctx.save_for_backward(*inputs)
        ctx.block = block
        return kernels.backend(x).fused_forward(*inputs, block)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *kernels.backend(grad).fused_backward(grad, *ctx.saved_tensors, ctx.block), None


class _Propagate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, topology: Topology, drop: EdgeDrop | None) -> Tensor:
        ctx.topology, ctx.drop = topology, drop
        return kernels.backend(x).propagate(topology, x, drop, empty((topology.num_nodes, x.shape[1]), x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        drop = ctx.drop and replace(ctx.drop, flipped=not ctx.drop.flipped)
        return propagate(ctx.topology.transposed, grad, drop), None, None
