"""The encoder's order of work in inference."""

from dataclasses import dataclass

from torch import Tensor

from scalegcl.graph.adjacency import Weighting
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Tiles
from scalegcl.kernels.topology import Affine
from scalegcl.model.encoder import Layer


@dataclass(frozen=True)
class TiledPass:
    """Exact, and a layer at a time over the whole graph. The encoder must be on the engine's device."""

    engine: Engine
    x: Tensor
    affine: Affine
    weighting: Weighting
    columns: int  # The output has only this many, the first.

    def features(self) -> Tiles:
        return self.engine.features(self.x, self.affine, self.weighting)

    def conv(self, h: Tiles, layer: Layer) -> Tiles:
        shape = layer.shape
        summed = self.engine.hops(h, 1, f"Layer {shape.number}, sums", keep=shape.needs_own)
        own, label = h if shape.needs_own else None, f"Layer {shape.number}, dense"
        if shape.is_last:  # Hops of Â come next, whatever the encoder's own weighting.
            return self.engine.dense(layer, summed, own, self.columns, "gcn", label)
        return self.engine.dense(layer, summed, own, shape.outputs, self.weighting, label)

    def output(self, h: Tiles) -> Tiles:
        return h
