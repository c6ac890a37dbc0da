"""The kernels on a GPU, in Triton. `protocol.Kernels` says what each one does, except for the fused first layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from scalegcl.kernels import triton_draws, triton_sums
from scalegcl.kernels.hashing import feistel_sides
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import PLAIN_HOP, Activation, Affine, Block, Hop, Topology

WINDOW = 2048  # edges; rows longer than this are split between programs
FUSED_PROGRAMS = 512


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def _coins(drop: EdgeDrop | None, device: torch.device) -> tuple[Tensor | None, int, int]:
    if drop is None:
        return None, 0, 0
    return drop.key.state.to(device), drop.key.salt, drop.threshold


def _applied(activation: Activation | None) -> tuple[Tensor | None, Tensor | None]:
    if activation is None:
        return None, None
    return activation.bias, activation.slope


def _row_tiles(rows: int, slots: int, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    columns = min(next_power_of_2(width), 256)
    tile_rows = min(2048 // columns, 64)
    sizes = {"WIDTH": width, "SLOTS": slots, "ROWS": tile_rows, "COLUMNS": columns}
    return (cdiv(rows, tile_rows), cdiv(width, columns)), sizes


def permute(ids: Tensor, size: int, key: Key) -> Tensor:
    out = torch.empty(ids.shape, dtype=torch.int32, device=ids.device)
    count = ids.numel()
    triton_draws.permute[(cdiv(count, 512),)](
        ids.contiguous(), out, count, size, *feistel_sides(size), key.state.to(ids.device), key.salt, BLOCK=512
    )
    return out


def mask(values: Tensor, rate: float, key: Key) -> Tensor:
    out = torch.empty_like(values)
    count = len(values)
    triton_draws.mask[(cdiv(count, 512),)](values, out, count, rate, key.state.to(out.device), key.salt, BLOCK=512)
    return out


def walk(indptr: Tensor, indices: Tensor, nodes: Tensor, steps: int, key: Key) -> Tensor:
    out = torch.empty_like(nodes)
    count = len(nodes)
    triton_draws.walk[(cdiv(count, 128),)](
        indptr, indices, nodes, out, count, key.state.to(out.device), key.salt, STEPS=steps, BLOCK=128
    )
    return out


def sample(topology: Topology, nodes: Tensor, k: int, key: Key, drop: EdgeDrop | None) -> tuple[Tensor, Tensor]:
    device = nodes.device
    count = len(nodes)
    slots = next_power_of_2(1 + k)
    index, weight = (empty((count, 1 + k), dtype, device) for dtype in (torch.int32, torch.float32))
    rows = max(1, 1024 // slots)
    triton_draws.sample[(cdiv(count, rows),)](
        topology.indptr,
        topology.indices,
        topology.weights,
        topology.left,
        topology.right,
        nodes.contiguous(),
        index,
        weight,
        count,
        key.state.to(device),
        key.salt,
        *_coins(drop, device),
        drop.boost if drop else 1.0,
        LOOPS=topology.loops,
        K=k,
        SLOTS=slots,
        ROWS=rows,
    )
    return index, weight


def gather_features(x: Tensor, index: Tensor, weight: Tensor, affine: Affine, dtype: torch.dtype) -> Tensor:
    out = empty((len(index), x.shape[1]), dtype, x.device)
    grid, sizes = _row_tiles(len(index), index.shape[1], x.shape[1])
    triton_sums.aggregate[grid](
        x, index.contiguous(), weight, None, None, affine.row_scale, affine.shift, affine.gain, out, len(out), **sizes
    )
    return out


def aggregate(x: Tensor, block: Block, activation: Activation | None) -> Tensor:
    rows, slots = block.weight.shape
    out = empty((rows, x.shape[1]), x.dtype, x.device)
    grid, sizes = _row_tiles(rows, slots, x.shape[1])
    triton_sums.aggregate[grid](
        x.contiguous(), block.index, block.weight, *_applied(activation), None, None, None, out, rows, **sizes
    )
    return out


def spread(
    grad: Tensor, x: Tensor, block: Block, activation: Activation | None, out: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    assert block.index is None, "the GPU's blocks are padded"
    rows, slots = block.weight.shape
    grid, sizes = _row_tiles(rows, slots, x.shape[1])
    launch = partial(triton_sums.spread[grid], grad.contiguous(), x.contiguous(), block.weight, **sizes)
    if activation is None:
        launch(None, None, out, None, None, rows)
        return None, None
    parts = empty((2, grid[0], x.shape[1]), torch.float32, x.device)
    launch(activation.bias, activation.slope, out, *parts, rows)
    return _added(parts)


def _added(parts: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients for the bias and the slope, from each program's sums for each column."""
    bias, slope = parts.sum(1)
    return bias, slope.sum(0, keepdim=True)


def _fused_sizes(matrix: Tensor, block: Block, rows: int, columns: int) -> dict[str, int]:
    inputs, width = matrix.shape
    shape = {"INPUTS": inputs, "WIDTH": width, "SLOTS": block.weight.shape[1]}
    return shape | {"ROWS": rows, "DEPTH": max(16, next_power_of_2(inputs)), "COLUMNS": columns}


def fused_forward(x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block) -> Tensor:
    """aggregate(x @ matrix, block, Activation(bias, slope)), without storing the product."""
    rows = len(block.weight)
    width = matrix.shape[1]
    sizes = _fused_sizes(matrix, block, 64, 128)
    out = empty((rows, width), x.dtype, x.device)
    grid = (cdiv(rows, sizes["ROWS"]) * cdiv(width, sizes["COLUMNS"]),)
    triton_sums.fused_forward[grid](x, matrix, bias, slope, block.weight, out, rows, **sizes)
    return out


def fused_backward(
    grad: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, slope: Tensor, block: Block
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `fused_forward` for its matrix, bias and slope. It computes the product again."""
    rows = len(block.weight)
    width = matrix.shape[1]
    sizes = _fused_sizes(matrix, block, 32, 64)
    panels = cdiv(width, sizes["COLUMNS"])
    programs = max(1, min(cdiv(rows, sizes["ROWS"]), FUSED_PROGRAMS // panels))
    matrix_parts = empty((programs, *matrix.shape), torch.float32, x.device)
    parts = empty((2, programs, width), torch.float32, x.device)
    triton_sums.fused_backward[panels, programs](
        grad.contiguous(), x, matrix, bias, slope, block.weight, matrix_parts, *parts, rows, **sizes
    )
    return matrix_parts.sum(0), *_added(parts)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


sample_product = product


def rounded_product(a: Tensor, b: Tensor) -> Tensor:
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")  # TF32
    try:
        return a @ b
    finally:
        torch.set_float32_matmul_precision(precision)


def add_affine(h: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, mass: Tensor | None = None) -> Tensor:
    h, bias = h.addmm_(x, matrix.to(h.dtype)), bias.to(h.dtype)
    if mass is None:
        return h.add_(bias)
    return h.addr_(mass.to(h.dtype), bias)


def propagate(topology: Topology, x: Tensor, drop: EdgeDrop | None, out: Tensor, hop: Hop = PLAIN_HOP) -> Tensor:
    x, width, windows = x.contiguous(), x.shape[1], len(topology.indices) // WINDOW
    columns = min(next_power_of_2(width), 256)
    sizes: dict[str, Any] = {"WIDTH": width, "WINDOW": WINDOW, "COLUMNS": columns, "EDGES": min(1024 // columns, 32)}
    sizes |= {"FLIPPED": drop is not None and drop.flipped, "num_warps": 1}
    coins = _coins(drop, x.device)
    panels = cdiv(width, columns)
    sums = empty((max(windows, 1), width), torch.float32, x.device)
    if windows:
        starts = torch.arange(windows, device=x.device) * WINDOW
        window_rows = torch.searchsorted(topology.indptr, starts, right=True) - 1
        triton_sums.sum_windows[windows, panels](
            topology.indptr,
            topology.indices,
            topology.weights,
            topology.right,
            x,
            window_rows,
            sums,
            topology.first,
            *coins,
            **sizes,
        )
    triton_sums.propagate[topology.num_nodes, panels](
        topology.indptr,
        topology.indices,
        topology.weights,
        topology.left,
        topology.right,
        x,
        sums,
        out,
        topology.first,
        drop.boost if drop else 1.0,
        float(hop.gain),
        float(hop.own),
        float(hop.kept),
        *coins,
        LOOPS=topology.loops,
        **sizes,
    )
    return out
