"""How a model's vector is put together from parts. docs/methods.md describes them."""

from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from scalegcl.base.settings import EmbedSettings
from scalegcl.model.sides import Sides


@dataclass(frozen=True)
class Widths:
    encoded: int
    propagated: int
    spectral: int
    room: int  # that the sides may take; between users and items, each type has that much
    total: int


@dataclass(frozen=True)
class Readout:
    sides: Sides
    centre: Tensor | None  # of the encoder's output. Without it, the encoder is not used.
    spectral: int  # the most spectral columns
    means: int  # how often those are averaged over neighbours
    ranking: float = 0  # if not 0, the gain of spectral columns whose inner product ranks items
    trim: bool = False  # whether columns that no part needs are left out
    alone: float = 0  # the weight of the encoder's output for a node without its edges

    def parts(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        description = {each.name: getattr(self, each.name) for each in fields(self)[2:]}
        if not self.alone:  # Models from before there was such a weight keep their ids.
            del description["alone"]
        return description, self.sides.tensors() | ({} if self.centre is None else {"output": self.centre})

    @classmethod
    def restored(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "Readout":
        centre = tensors.pop("output", None)
        return cls(Sides(**tensors), centre, **description)

    def widths(self, width: int, settings: EmbedSettings) -> Widths:
        room, copies = int(width * settings.own_share), 1
        if self.ranking:  # A row's length tells its degree, so only features need room.
            room, copies = room // 2 if self.sides.axes.shape[1] else 0, 2
        sides = copies * self.sides.width(room)
        if self.centre is None:
            spectral = min(self.spectral, width - sides)
            return Widths(0, 0, spectral, room, spectral + sides if self.trim else width)
        spectral = min(self.spectral, (width - sides) // 2)
        rest = width - sides - spectral
        propagated = min(int(width * settings.propagated_share), self.sides.axes.shape[1], rest // 2)
        return Widths(rest - propagated, propagated, spectral, room, width)
