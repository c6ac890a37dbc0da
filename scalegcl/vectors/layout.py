"""Which columns of a vector each part takes, and the vectors that result."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from scalegcl.base.settings import EmbedSettings, EncoderSettings, Settings
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import Embedding
from scalegcl.vectors.part import Budget, Computing, Cost, Fitting, Part, find
from scalegcl.vectors.plain import Plain
from scalegcl.vectors.registry import PARTS


@dataclass(frozen=True)
class VectorLayout:
    """The parts that have any columns, in order, each with its width."""

    parts: list[tuple[Part, int]]
    width: int  # of the whole vector. Columns that no part takes are 0.

    @property
    def encoded_width(self) -> int:
        """How many of the encoder's columns get into the vector."""
        return sum(width for part, width in self.parts if part.uses_encoder)

    def cost(self, settings: Settings) -> Cost:
        """What computing all the parts takes."""
        costs = [part.cost(width, settings) for part, width in self.parts]
        return Cost(sum(cost.held for cost in costs), sum(cost.hops for cost in costs))


def lay_out(parts: Sequence[Part], encoder: EncoderSettings, embed: EmbedSettings, trim: bool) -> VectorLayout:
    """Share the vector's columns out among the parts. With `trim`, the vector ends where its parts do."""
    outputs = encoder.widths[-1]
    total = outputs if find(parts, Plain) else encoder.width
    encoded = outputs if any(part.uses_encoder for part in parts) else 0
    placed: list[tuple[Part, int]] = []
    left = total
    for part in reversed(parts):
        width = part.width(Budget(total, left, encoded), embed)
        if part.uses_encoder:
            width = min(width, outputs)
        left -= width
        if width:
            placed.insert(0, (part, width))
    return VectorLayout(placed, total - left if trim else total)


def _kinds(has_parts: bool) -> Sequence[type[Part]]:
    return PARTS if has_parts else [Plain]


def fit_parts(fitting: Fitting) -> tuple[Part, ...]:
    """The parts of a model's vectors."""
    return tuple(filter(None, (kind.fit(fitting) for kind in _kinds(fitting.output.parts))))


def planned_layout(settings: Settings, shape: Shape) -> VectorLayout:
    """The layout that a run will have, from its settings and its graph's sizes."""
    parts = list(filter(None, (kind.planned(settings, shape) for kind in _kinds(settings.output.parts))))
    return lay_out(parts, settings.encoder, settings.embed, settings.output.trim)


def compute_vectors(layout: VectorLayout, computing: Computing, rotation: Tensor | None = None) -> Embedding:
    """Compute each part, and put them side by side. A `rotation` is applied to the whole vector."""
    computed = [part.compute(width, computing) for part, width in layout.parts]
    computing.engine.rest()
    unused = layout.width - sum(width for _, width in layout.parts)

    def join(*rows: Tensor) -> Tensor:
        waiting = iter(rows)
        pieces = [columns.join(*islice(waiting, len(columns.matrices))) for columns in computed]
        if unused:
            pieces.append(pieces[0].new_zeros(len(pieces[0]), unused))
        if pieces[1:]:
            joined = torch.cat(pieces, 1)
        else:
            joined = pieces[0]
        if rotation is None:
            return joined
        return joined @ rotation

    matrices = tuple(matrix for columns in computed for matrix in columns.matrices)
    return Embedding(computing.engine, matrices, layout.width, join, computing.embed.unit_rows)
