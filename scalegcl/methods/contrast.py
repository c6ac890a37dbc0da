"""The contrastive loss InfoNCE: each seed's two vectors against the other vectors of its group of seeds."""

from functools import reduce
from itertools import pairwise
from operator import add
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from scalegcl import kernels
from scalegcl.base.parallel import spans
from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.sampling.loader import Batch

BLOCK_VALUES = 2**22
KEPT_VALUES = 2**26  # Up to this many similarities are kept between the two passes, and the rest computed again.

Temperature = Annotated[float, Field(ge=0.03)]  # Below that, exp(-2 / τ) leaves float32.


def _block_rows(rows: int, device: Device) -> int:
    return max(1, BLOCK_VALUES * device.grain // rows)


def _groups(seeds: int, group_size: int) -> list[tuple[int, int]]:
    """Cut a batch into the fewest equal groups of at most `group_size` seeds. A size of 0 leaves it whole."""
    count = -(-seeds // (group_size or seeds))
    return list(pairwise(seeds * group // count for group in range(count + 1)))


def contrast_bytes(settings: Settings, shape: Shape, width: int, device: Device, group_size: int = 0) -> int:
    """The memory that `contrastive_loss` takes on each worker."""
    seeds = settings.batch_size(shape.nodes)
    rows = 2 * min(seeds, group_size or seeds)
    own_rows = -(-2 * seeds // settings.resources.workers)
    anchors = min(rows, own_rows)
    block = min(anchors, _block_rows(rows, device)) * rows
    return 4 * (min(anchors * rows, KEPT_VALUES + block) + block + 4 * max(rows, own_rows) * width)


class _WithGradient(torch.autograd.Function):
    """A value whose gradient for some rows is known already."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.saved_tensors[0] * grad, None, None


def _loss_of_group(batch: Batch, own: Tensor, first: int, seeds: int, temperature: float) -> Tensor:
    """The summed loss of this worker's rows of one group, with those rows' whole gradient.

    The group has `seeds` seeds, and `own` holds the pairs of rows of those from `first` on. With E the symmetric
    matrix of exp(z_i · z_j / τ) less its diagonal, and D its row sums, the gradient of Σ log D for z_i is
    Σ_j E_ij (1 / D_i + 1 / D_j) z_j / τ. So it takes one product, and workers exchange only z and D.
    """
    product = kernels.backend(own).rounded_product
    places = slice(first, first + len(own))

    def of_all_workers(values: Tensor) -> Tensor:
        if len(own) == seeds:
            return values.flatten(0, 1)
        whole = values.new_zeros(seeds, *values.shape[1:])
        whole[places] = values
        return batch.workers.all_reduce(whole).flatten(0, 1)

    with torch.no_grad():
        rows = of_all_workers(own)
        size = _block_rows(len(rows), batch.inputs.device)
        blocks = [(2 * first + start, 2 * first + stop) for start, stop in spans(2 * len(own), size)]

        def exponentials(start: int, stop: int) -> Tensor:
            block = product(rows[start:stop] / temperature, rows.T).sub_(1 / temperature).exp_()
            block.diagonal(start).zero_()
            return block

        kept = [exponentials(*block) for block in blocks[: KEPT_VALUES // (size * len(rows))]]
        sums = own.new_empty(len(rows))
        for number, (start, stop) in enumerate(blocks):
            sums[start:stop] = (kept[number] if number < len(kept) else exponentials(start, stop)).sum(1)
        sums = sums.view(-1, 2)[places]
        inverse = of_all_workers(sums).reciprocal()
        gradient = own.new_empty(rows.shape)
        for start, stop in blocks:
            if kept:
                block = kept.pop(0)
            else:
                block = exponentials(start, stop)
            gradient[start:stop] = product(block.mul_(inverse[start:stop, None] + inverse), rows)
        partners = own.flip(1)
        gradient = gradient.view(-1, 2, own.shape[2])[places].sub_(partners, alpha=2).div_(temperature)
        value = sums.log().sum() + (2 * len(own) - (own * partners).sum()) / temperature
    return _WithGradient.apply(own, value, gradient)


def contrastive_loss(batch: Batch, pairs: Tensor, temperature: float, group_size: int = 0) -> Tensor:
    """This worker's share of the loss. `pairs` has two unit rows for each of its seeds.

    The groups depend on the batch alone, so any number of workers gives the same loss. A group that one worker has
    whole needs no exchange. Similarities stay in float32, since the exponential multiplies an error by 1 / τ.
    """
    mine = batch.own
    cuts = batch.workers.cuts(batch.count)
    losses = []
    for start, stop in _groups(batch.count, group_size):
        low = min(max(mine.start, start), stop)
        high = max(min(mine.stop, stop), low)
        is_shared = any(start < cut < stop for cut in cuts)
        if is_shared or low < high:
            rows = pairs[low - mine.start : high - mine.start]
            losses.append(_loss_of_group(batch, rows, low - start, stop - start, temperature))
    return reduce(add, losses or [pairs.sum()]) / (2 * batch.count)
