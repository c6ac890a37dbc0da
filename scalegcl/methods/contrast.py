"""InfoNCE: each seed's two vectors against every other vector in the global batch."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.kernels.ops import product
from scalegcl.machine.device import Device
from scalegcl.sampling.loader import Batch

BLOCK_VALUES = 2**22
KEPT_VALUES = 2**26  # Up to this many similarities are kept between the two passes, and the rest computed again.

Temperature = Annotated[float, Field(ge=0.03)]  # Below that, exp(-2 / τ) leaves float32.


def _block_rows(rows: int, device: Device) -> int:
    return max(1, BLOCK_VALUES * device.grain // rows)


def contrast_bytes(settings: Settings, shape: Shape, width: int, device: Device) -> int:
    rows = 2 * settings.batch_size(shape.nodes)
    anchors = -(-rows // settings.resources.workers)
    block = min(anchors, _block_rows(rows, device)) * rows
    return 4 * (min(anchors * rows, KEPT_VALUES + block) + block + 5 * rows * width)


def contrastive_loss(batch: Batch, a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """This worker's share of the loss on unit rows, in blocks of anchors, with its rows' whole gradient.

    With E the symmetric matrix of exp(z_i · z_j / τ) less its diagonal, and D its row sums, the gradient of
    Σ log D for z_i is Σ_j E_ij (1 / D_i + 1 / D_j) z_j / τ. So it takes one product, and workers exchange only z and D.
    All is in float32, on a card too: the exponential multiplies a similarity's rounding error by 1 / τ.
    """
    own = torch.stack([a, b], 1)
    with torch.no_grad():
        rows, first = batch.gather(own).flatten(0, 1), 2 * batch.own.start
        size = _block_rows(len(rows), batch.inputs.device)
        blocks = [(first + start, first + stop) for start, stop in spans(2 * len(own), size)]

        def exponentials(start: int, stop: int) -> Tensor:
            block = product(rows[start:stop] / temperature, rows.T).sub_(1 / temperature).exp_()
            block.diagonal(start).zero_()
            return block

        kept = [exponentials(*block) for block in blocks[: KEPT_VALUES // (size * len(rows))]]
        sums, pull = own.new_empty(len(rows)), own.new_empty(rows.shape)
        for number, (start, stop) in enumerate(blocks):
            sums[start:stop] = (kept[number] if number < len(kept) else exponentials(start, stop)).sum(1)
        sums = sums.view(-1, 2)[batch.own]
        inverse = batch.gather(sums).flatten().reciprocal()
        for start, stop in blocks:
            block = kept.pop(0) if kept else exponentials(start, stop)
            pull[start:stop] = product(block.mul_(inverse[start:stop, None] + inverse), rows)

    pulled = (own * pull.view(-1, 2, own.shape[2])[batch.own]).sum((1, 2)) / temperature
    denominators = sums.log().sum(1) + 2 / temperature + (pulled - pulled.detach())
    return batch.mean(denominators / 2 - (a * b).sum(1) / temperature)
