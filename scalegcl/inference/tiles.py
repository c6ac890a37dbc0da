"""An N × width matrix as a grid of tiles: panels of columns for hops of Â, blocks of rows for dense layers."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from scalegcl.errors import InputError
from scalegcl.kernels.topology import Affine
from scalegcl.storage.background import writing_behind
from scalegcl.storage.location import Location
from scalegcl.storage.npy import as_tensor, raw

OWN_PAGES_FROM = 2**20

Span = tuple[int, int]
Write = Callable[[Span, Span, Tensor], None]  # a tile, by its rows and columns
Where = Literal["gpu", "host", "disk"]


@dataclass(frozen=True)
class Layout:
    rows: int
    columns: int
    tiles: Where
    dtype: torch.dtype = torch.float32
    streamed_edges: int = 0  # If not 0, the graph stays off the card and visits it this many edges at a time.


class Tiles(ABC):
    """The tiles hold each row times `scale`, which keeps a hub's row as small as any other."""

    def __init__(self, width: int, scale: Tensor | None) -> None:
        self.width, self.scale = width, scale

    @abstractmethod
    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor: ...

    def discard(self) -> None:  # noqa: B027
        """Give back what `last_use` has not."""


class FeatureTiles(Tiles):
    """The scaled features, computed as they are read."""

    def __init__(self, x: Tensor, affine: Affine, scale: Tensor | None, device: torch.device) -> None:
        super().__init__(x.shape[1], scale)
        self.x, self.affine, self.device = x, affine, device

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        down, across, affine = slice(*rows), slice(*columns), self.affine
        tile = self.x[down, across].to(self.device).to(torch.float32, copy=True)
        if affine.row_scale is not None:
            tile *= affine.row_scale[down, None].to(self.device)
        tile.sub_(affine.shift[across].to(self.device)).mul_(affine.gain[across].to(self.device))
        return tile if self.scale is None else tile.mul_(self.scale[down, None])


class MemoryTiles(Tiles):
    def __init__(self, width: int, scale: Tensor | None, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(width, scale)
        self.dtype, self.device = dtype, device
        self._tiles: dict[tuple[Span, Span], Tensor] = {}

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        return self._tiles.pop((rows, columns)) if last_use else self._tiles[rows, columns]

    def write(self, rows: Span, columns: Span, tile: Tensor) -> None:
        self._tiles[rows, columns] = self._allocate(tile.shape).copy_(tile)

    def _allocate(self, shape: torch.Size) -> Tensor:
        size = shape.numel() * self.dtype.itemsize
        if self.device.type != "cpu" or size < OWN_PAGES_FROM:
            return torch.empty(shape, dtype=self.dtype, device=self.device)
        # malloc neither returns a freed tile nor fits the next aligned one in its place, which would double the peak.
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
        return torch.frombuffer(pages, dtype=self.dtype).view(shape)

    def discard(self) -> None:
        self._tiles.clear()


class FileTiles(Tiles):
    """Each tile is a file that appears whole and never changes, so workers can share them and a rerun can keep them."""

    def __init__(self, width: int, scale: Tensor | None, dtype: torch.dtype, folder: Location) -> None:
        super().__init__(width, scale)
        self.dtype, self.folder = dtype, folder

    @staticmethod
    def name(rows: Span, columns: Span) -> str:
        return f"{rows[0]}-{columns[0]}.tile"

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        file, shape = self.folder / self.name(rows, columns), (rows[1] - rows[0], columns[1] - columns[0])
        data = file.read_bytes()
        if len(data) != shape[0] * shape[1] * self.dtype.itemsize:
            raise InputError(f"{file} is truncated. Remove {self.folder.parent}, and run the same command again.")
        return as_tensor(np.frombuffer(data, f"f{self.dtype.itemsize}").reshape(shape))

    @contextmanager
    def writing(self) -> Iterator[Write]:
        with writing_behind() as write:
            yield lambda rows, columns, tile: write(
                self.folder / self.name(rows, columns), raw(tile.to(self.dtype).contiguous().cpu().numpy())
            )

    def discard(self) -> None:
        self.folder.remove()
