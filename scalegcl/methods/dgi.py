"""Deep Graph Infomax (Veličković, Fedus, Hamilton, Liò, Bengio and Hjelm, ICLR 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from scalegcl.base.settings import Section, Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import Context, Cost, Method
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.views import halves


class DGI(Method):
    """Tells real rows from corrupted ones by their agreement with the batch's summary."""

    def __init__(self, encoder: Encoder, options: Section, context: Context) -> None:
        super().__init__(encoder, options, context)
        self.bilinear = nn.Parameter(nn.init.xavier_uniform_(torch.empty(encoder.width, encoder.width)))

    @classmethod
    def cost(cls, options: Section, settings: Settings, shape: Shape, device: Device) -> Cost:
        return Cost((2,), 4 * settings.encoder.width**2)

    def loss(self, batch: Batch) -> Tensor:
        real, fake = halves(batch.view().encode_both(self.encoder))
        direction = self.bilinear @ batch.centre(real).sigmoid()
        return batch.mean(softplus(-real @ direction) + softplus(fake @ direction)) / 2
