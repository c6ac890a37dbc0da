"""The encoder's order of work in inference."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from scalegcl.graph.adjacency import Weighting
from scalegcl.inference.engine import Engine
from scalegcl.inference.panels import Step
from scalegcl.inference.powers import Power
from scalegcl.inference.tiles import Tiles
from scalegcl.kernels import ops
from scalegcl.kernels.topology import PLAIN_HOP, Activation, Affine
from scalegcl.model.encoder import Encoder, Layer


@dataclass(frozen=True)
class TiledPass:
    """The exact pass, a layer at a time over the whole graph. The encoder must be on the engine's device."""

    engine: Engine
    encoder: Encoder
    x: Tensor
    affine: Affine
    columns: int  # The output has only this many, the first.
    finish: Callable[[Tensor], Tensor] | None = None  # applied to the last layer's rows
    then: Weighting = "gcn"  # that of the hops that come next
    power: Power = field(default_factory=Power)  # by which the output is spread

    @property
    def _ends_in_panels(self) -> bool:
        """Whether the last layer can do without a pass over the blocks.

        Â(HW) is (ÂH)W. With that product made along with H, the rest of a plain last layer needs no whole rows.
        """
        last = self.encoder.layers[-1].shape
        is_plain = last.is_plain and not (last.needs_own or self.finish) and self.then == "gcn"
        return is_plain and last.number > 1 and self.columns <= last.inputs

    def features(self) -> Tiles:
        return self.engine.features(self.x, self.affine, self.encoder.weighting)

    def _dense(self, layer: Layer, summed: Tensor, own: Tensor | None = None) -> Tensor:
        rows = layer(summed, own)
        last = self.encoder.layers[-1]
        if layer is last:
            if self.finish:
                return self.finish(rows)
            return rows
        if self._is_merged(layer):
            return ops.product(rows, last.matrix[:, : self.columns])
        return rows

    def _is_merged(self, layer: Layer) -> bool:
        return self._ends_in_panels and layer is self.encoder.layers[-2]

    def conv(self, h: Tiles, layer: Layer) -> Tiles:
        shape = layer.shape
        engine = self.engine
        if shape.is_last and self._ends_in_panels:
            return h
        summed = engine.hops(h, 1, f"Layer {shape.number}, sums", keep=shape.needs_own)
        if shape.needs_own:
            inputs = [summed, h]
        else:
            inputs = [summed]
        label = f"Layer {shape.number}, dense"
        if shape.is_last or self._is_merged(layer):
            width = self.columns
        else:
            width = shape.outputs
        scale = engine.scale_for(self.then if shape.is_last else self.encoder.weighting)
        return engine.map(lambda *rows: self._dense(layer, *rows), inputs, width, scale, label)

    def output(self, h: Tiles) -> Tiles:
        last = self.encoder.layers[-1]
        rest: tuple[Step, ...] = ()
        if self._ends_in_panels:
            rest = PLAIN_HOP, Activation(last.bias.detach(), last.slope.detach())
        return self.engine.spread(h, self.power, "Propagating", rest)
