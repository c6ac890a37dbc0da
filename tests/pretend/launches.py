"""Triton's launches on the pretend GPU: interpreted, or done by the CPU's kernels, which are far faster."""

import math
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_map_only

from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from scalegcl.kernels.topology import Activation, Affine, Block, Hop, Topology
from tests.pretend.marks import on_gpu, tensors, unmasked


def _drop(a):
    if a.drop_state is None:
        return None
    key = Key(a.drop_state, a.drop_salt)
    flipped = getattr(a, "FLIPPED", False)
    return SimpleNamespace(key=key, threshold=a.threshold, boost=a.boost, flipped=flipped)


def _activation(a):
    if a.slope is None:
        return None
    return Activation(a.bias, a.slope)


def _spread(a, x):
    out = torch.empty(x.shape)
    sums, slope_sum = cpu.spread(a.grad.float(), x, Block(a.weight), _activation(a), out)
    if a.sums is not None:
        a.sums.zero_()[:1] = sums
        a.slope_sums.zero_()[:1, :1] = slope_sum
    return out


class StandIns:
    def permute(a):
        a.out.copy_(cpu.permute(a.ids, a.size, Key(a.state, a.salt)))

    def mask(a):
        a.out.copy_(cpu.mask(a.values, a.rate, Key(a.state, a.salt)))

    def walk(a):
        a.out.copy_(cpu.walk(a.indptr, a.indices, a.nodes, a.STEPS, Key(a.state, a.salt)))

    def sample(a):
        topology = Topology(a.indptr, a.indices, a.left, a.right, a.LOOPS, True, weights=a.edge_weights)
        index, weight = cpu.sample(topology, a.nodes, a.K, Key(a.state, a.salt), _drop(a))
        a.index.copy_(index)
        a.weight.copy_(weight)

    def aggregate(a):
        if a.shift is None:
            a.out.copy_(cpu.aggregate(a.x.float(), Block(a.weight, a.index), _activation(a)))
        else:
            affine = Affine(a.shift, a.gain, a.row_scale)
            a.out.copy_(cpu.gather_features(a.x, a.index, a.weight, affine, torch.float32))

    def spread(a):
        a.out.copy_(_spread(a, a.x.float()))

    def fused_forward(a):
        a.out.copy_(cpu.aggregate(a.x.float() @ a.matrix.float(), Block(a.weight), _activation(a)))

    def fused_backward(a):
        shares = _spread(a, a.x.float() @ a.matrix.float())
        a.matrix_sums.zero_()[0] = a.x.float().T @ shares.to(a.x.dtype).float()

    def sum_windows(a):
        """The stand-in for `propagate` sums long rows too."""

    def propagate(a):
        topology = Topology(a.indptr, a.indices, a.left, a.right, a.LOOPS, True, first=a.first, weights=a.edge_weights)
        cpu.propagate(topology, a.x, _drop(a), a.out, Hop(a.gain, a.own_gain, a.kept))


def _interpret(run, grid, *arguments, **options):
    """The interpreter's bfloat16 is wrong, so it gets float32 copies."""
    narrow = {each.data_ptr(): each for each in tensors(arguments) if each.dtype == torch.bfloat16}
    wide = {address: each.float() for address, each in narrow.items()}
    run(
        *tree_map_only(torch.Tensor, lambda each: wide.get(each.data_ptr(), each), arguments),
        grid=grid,
        warmup=False,
        **options,
    )
    for address, each in narrow.items():
        each.data.copy_(wide[address])


def _stand_in(kernel, grid, *arguments, **options):
    named = dict(zip(kernel.arg_names, arguments, strict=False)) | options
    getattr(StandIns, kernel.fn.__name__)(SimpleNamespace(**named))


def _size(kernel, arguments):
    """In bytes. A kernel that looks values up in the graph or the features reads only as many as it has slots."""
    named = dict(zip(kernel.arg_names, arguments, strict=False))
    if named.get("index") is None:
        return sum(each.nbytes for each in tensors(arguments))
    tables = {
        name: named.pop(name)
        for name in ("x", "indptr", "indices", "edge_weights", "left", "right", "row_scale")
        if name in named
    }
    looked_up = named["index"].numel() * sum(table[:1].nbytes for table in tensors(tables))
    return looked_up + sum(each.nbytes for each in tensors(named))


def launcher(gpu, kernel):
    """What replaces the kernel's `run`."""
    if gpu.interpreted:
        work = partial(_interpret, kernel.run)
    else:
        work = partial(_stand_in, kernel)

    def run(*arguments, grid, warmup, **options):
        given = tensors(arguments)
        name = kernel.fn.__name__
        if not all(map(on_gpu, given)):
            raise ValueError(f"Pointer argument of {name} cannot be accessed from Triton (cpu tensor?)")
        assert all(each.is_contiguous() for each in given), f"{name} would misread a strided tensor"
        assert grid[0] < 2**31 and max(grid[1:], default=0) < 2**16, f"{name}'s grid is too large"
        if math.prod(grid):
            if gpu.capturing:
                gpu.capturing.touch(given)
            with unmasked():
                work(grid, *arguments, **options)
                gpu.launch(f"triton.{name}", work, (grid, *arguments), options, [], _size(kernel, arguments))

    return run
