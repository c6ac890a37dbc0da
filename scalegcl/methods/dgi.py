"""Deep Graph Infomax (Veličković, Fedus, Hamilton, Liò, Bengio and Hjelm, ICLR 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from scalegcl.methods.base import Context, Method
from scalegcl.methods.encoder import Encoder
from scalegcl.sampling.loader import Batch
from scalegcl.settings import Section


class DGI(Method):
    def __init__(self, encoder: Encoder, options: Section, context: Context) -> None:
        super().__init__(encoder, options, context)
        self.bilinear = nn.Parameter(nn.init.xavier_uniform_(torch.empty(encoder.width, encoder.width)))

    def loss(self, batch: Batch) -> Tensor:
        view = batch.view()
        real, fake = view.encode(self.encoder), view.corrupted().encode(self.encoder)
        direction = self.bilinear @ batch.centre(real).sigmoid()
        return batch.mean(softplus(-real @ direction) + softplus(fake @ direction)) / 2
