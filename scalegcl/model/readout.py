"""How a model's vector is put together from parts. docs/methods.md describes them."""

from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from scalegcl.model.sides import Sides


@dataclass(frozen=True)
class Widths:
    encoded: int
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

    def parts(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        description = {each.name: getattr(self, each.name) for each in fields(self)[2:]}
        return description, self.sides.tensors() | ({} if self.centre is None else {"output": self.centre})

    @classmethod
    def restored(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "Readout":
        centre = tensors.pop("output", None)
        return cls(Sides(**tensors), centre, **description)

    def widths(self, width: int, own_share: float) -> Widths:
        room, copies = int(width * own_share), 1
        if self.ranking:  # A row's length tells its degree, so only features need room.
            room, copies = room // 2 if self.sides.axes.shape[1] else 0, 2
        sides = copies * self.sides.width(room)
        if self.centre is None:
            spectral = min(self.spectral, width - sides)
            return Widths(0, spectral, room, spectral + sides if self.trim else width)
        spectral = min(self.spectral, (width - sides) // 2)
        return Widths(width - sides - spectral, spectral, room, width)
