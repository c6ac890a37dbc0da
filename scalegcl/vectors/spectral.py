"""The spectral part of a vector: the graph's leading eigenvectors, which say what communities a node is in."""

from dataclasses import dataclass
from typing import Any, Self

from scalegcl.base.settings import Positive, Section, Settings, Whole, setting
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.tiles import ComputedTiles
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part


class SpectralOutputOptions(Section):
    """This part's settings."""

    spectral: Whole = setting(0, "The most spectral columns among those parts")
    means: Whole = setting(2, "How often those are averaged over each node and its neighbours")


class SpectralEmbedOptions(Section):
    """This part's settings."""

    spectral_length: Positive = setting(1.0, "The length of a vector's spectral part, as a multiple of the encoder's")


def spectral_columns(settings: Settings) -> int:
    """The most spectral columns that a vector may have."""
    output: Any = settings.output
    return output.spectral


@dataclass(frozen=True)
class SpectralColumns(Part):
    """Unit rows of the eigenvectors, averaged over neighbours."""

    name = "spectral"
    OutputOptions = SpectralOutputOptions
    EmbedOptions = SpectralEmbedOptions

    count: int
    means: int

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        if fitting.spectral is None or not fitting.output.spectral or fitting.ranks_items:
            return None
        return cls(min(fitting.output.spectral, fitting.spectral.basis.count), fitting.output.means)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self:
        output: Any = settings.output
        return cls(output.spectral, output.means)

    def width(self, budget: Budget, embed: Any) -> int:
        return min(self.count, budget.most)

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(width, width * self.means)

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        assert computing.spectral is not None
        to_columns = engine.device.put(computing.spectral.tapered(width))
        vectors = ComputedTiles.of(computing.spectral.vectors, engine.device)
        matrix = engine.map(lambda rows: unit_rows(rows @ to_columns), [vectors], width, None, "Spectral columns")
        matrix = computing.averaged(matrix, self.means, "Smoothing them")
        return Columns([matrix], lambda rows: unit_rows(rows).mul_(computing.embed.spectral_length))
