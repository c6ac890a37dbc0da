"""The encoder's order of work in inference."""

from collections.abc import Callable
from dataclasses import dataclass, field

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
    finish: Callable[[Tensor], Tensor] = field(default=lambda rows: rows)  # applied to the output's rows
    then: Weighting = "gcn"  # that of the hops that come next

    def features(self) -> Tiles:
        return self.engine.features(self.x, self.affine, self.weighting)

    def conv(self, h: Tiles, layer: Layer) -> Tiles:
        shape = layer.shape
        summed = self.engine.hops(h, 1, f"Layer {shape.number}, sums", keep=shape.needs_own)
        inputs, label = [summed, h] if shape.needs_own else [summed], f"Layer {shape.number}, dense"
        if not shape.is_last:
            scale = self.engine.scale_for(self.weighting)
            return self.engine.map(lambda h, own=None: layer(h, own), inputs, shape.outputs, scale, label)
        scale = self.engine.scale_for(self.then)
        return self.engine.map(lambda h, own=None: self.finish(layer(h, own)), inputs, self.columns, scale, label)

    def output(self, h: Tiles) -> Tiles:
        return h
