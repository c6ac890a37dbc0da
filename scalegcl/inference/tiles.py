"""An N × width matrix as a grid of tiles: panels of columns for hops of Â, blocks of rows for dense layers."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map
from scalegcl.base.sizes import Where
from scalegcl.kernels.mapped import as_tensor
from scalegcl.kernels.topology import Affine
from scalegcl.machine.device import HOST, Device
from scalegcl.storage import uncached
from scalegcl.storage.location import Location
from scalegcl.storage.spill import places_among, spilled

READERS = 4
REMOVERS = 4
ROWS_A_SEEK = 2**11  # Reading so many in a row takes about as long as finding one.

Span = tuple[int, int]
Place = tuple[Span, Span]


class Writer(NamedTuple):
    """How a pass hands over its finished tiles."""

    write: Callable[[Span, Span, Tensor], None]  # takes a tile over. One from `new_tile` needs no copy.
    publish: Callable[[], None] = lambda: None  # starts to make the tiles so far outlast a kill


@dataclass(frozen=True)
class Layout:
    """The size and type of an engine's tiles, and where it keeps them."""

    rows: int
    columns: int
    tiles: Where
    dtype: torch.dtype = torch.float32
    streamed_edges: int = 0  # If not 0, the graph stays off the GPU and visits it this many edges at a time.


def new_tile(shape: tuple[int, ...], dtype: torch.dtype, place: torch.device) -> Tensor:
    """An empty tile, whose memory goes back to the system when it is freed."""
    if place != HOST or not prod(shape):
        return torch.empty(shape, dtype=dtype, device=place)
    # malloc neither returns a freed tile nor fits the next aligned one in its place, which would double the peak.
    return torch.from_numpy(uncached.own_pages(prod(shape) * dtype.itemsize)).view(dtype).view(shape)


def copied(tile: Tensor, device: Device, place: torch.device) -> Tensor:
    """A new tile in that place with these values."""
    copy = new_tile(tile.shape, tile.dtype, place)
    device.copy(copy, tile)
    return copy


class Tiles(ABC):
    """A matrix. Its tiles hold each row times `scale`, which keeps a hub's row as small as any other."""

    def __init__(self, width: int, scale: Tensor | None) -> None:
        self.width = width
        self.scale = scale

    @abstractmethod
    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        """One tile. With `last_use`, its memory may be freed."""

    def some(self, rows: Span, columns: Span, only: Tensor) -> Tensor:
        """These rows of a tile."""
        return self.read(rows, columns)[only]

    def expect(self, places: Iterable[Place]) -> None:  # noqa: B027
        """Say that these tiles will be read next."""

    def discard(self) -> None:  # noqa: B027
        """Free the tiles that `last_use` has not."""


class FeatureTiles(Tiles):
    """The scaled features, computed as they are read."""

    def __init__(self, x: Tensor, affine: Affine, scale: Tensor | None, device: Device) -> None:
        super().__init__(x.shape[1], scale)
        self.x = x
        self.row_scale = affine.row_scale
        self.device = device
        self.shift = device.put(affine.shift)
        self.gain = device.put(affine.gain)

    def _scaled(self, down: slice | Tensor, across: slice) -> Tensor:
        tile = self.device.put(self.x[down, across]).to(torch.float32, copy=True)
        if self.row_scale is not None:
            tile *= self.device.put(self.row_scale[down, None])
        tile.sub_(self.shift[across]).mul_(self.gain[across])
        if self.scale is not None:
            tile *= self.scale[down, None]
        return tile

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        return self._scaled(slice(*rows), slice(*columns))

    def some(self, rows: Span, columns: Span, only: Tensor) -> Tensor:
        return self._scaled(only + rows[0], slice(*columns))


class ComputedTiles(Tiles):
    """Rows that a function gives, on the host."""

    def __init__(self, width: int, rows: Callable[[Span], Tensor], device: Device) -> None:
        super().__init__(width, None)
        self.rows = rows
        self.device = device

    @classmethod
    def of(cls, array: np.ndarray, device: Device) -> "ComputedTiles":
        """An array as tiles."""
        return cls(array.shape[1], lambda rows: as_tensor(array)[slice(*rows)], device)

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        return self.device.put(self.rows(rows)[:, slice(*columns)].float())

    def some(self, rows: Span, columns: Span, only: Tensor) -> Tensor:
        return self.device.put(self.rows(rows)[only, slice(*columns)].float())


class PickedTiles(Tiles):
    """The rows of some nodes only, in a temporary file for each panel."""

    def __init__(self, width: int, scale: Tensor | None, nodes: np.ndarray) -> None:
        super().__init__(width, scale)
        self.nodes = nodes
        self.panels: dict[Span, Tensor] = {}

    def keep(self, panel: Span, rows: Tensor) -> None:
        """Store one panel's rows."""
        self.panels[panel] = as_tensor(spilled([rows.numpy()], rows.numpy().dtype).reshape(rows.shape))

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        return self.some(rows, columns, torch.arange(rows[1] - rows[0]))

    def some(self, rows: Span, columns: Span, only: Tensor) -> Tensor:
        places = places_among(self.nodes, only.numpy() + rows[0])
        return self.panels[columns].index_select(0, torch.from_numpy(places))


class MemoryTiles(Tiles):
    """Tiles in RAM or on the GPU."""

    def __init__(
        self, width: int, scale: Tensor | None, dtype: torch.dtype, device: Device, place: torch.device
    ) -> None:
        super().__init__(width, scale)
        self.dtype = dtype
        self.device = device
        self.place = place
        self._tiles: dict[tuple[Span, Span], Tensor] = {}

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        if last_use:
            return self._tiles.pop((rows, columns))
        return self._tiles[rows, columns]

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Take tiles within the block."""

        def write(rows: Span, columns: Span, tile: Tensor) -> None:
            if tile.device == self.place:
                self._tiles[rows, columns] = tile
            else:
                self._tiles[rows, columns] = copied(tile, self.device, self.place)

        yield Writer(write)
        self.device.settle()

    def discard(self) -> None:
        self._tiles.clear()


class FileTiles(Tiles):
    """Tiles as files that appear whole and never change, so workers can share them and a rerun can keep them.

    With a `spare` folder, a spent matrix leaves its files there, for the next one to overwrite.
    """

    def __init__(
        self,
        width: int,
        scale: Tensor | None,
        dtype: torch.dtype,
        device: Device,
        folder: Location,
        spare: Location | None = None,
    ) -> None:
        super().__init__(width, scale)
        self.dtype = dtype
        self.device = device
        self.folder = folder
        self.spare = spare
        self._readers = ThreadPoolExecutor(READERS)
        self._coming = dict[Place, Future[Tensor]]()

    @staticmethod
    def name(rows: Span, columns: Span) -> str:
        """The name of a tile's file."""
        return f"{rows[0]}-{columns[0]}.tile"

    def _tile(self, rows: Span, columns: Span, read: Callable[[Location], np.ndarray] = uncached.read) -> Tensor:
        file = self.folder / self.name(rows, columns)
        shape = rows[1] - rows[0], columns[1] - columns[0]
        data = read(file)
        if len(data) != shape[0] * shape[1] * self.dtype.itemsize:
            raise InputError(f"{file} is truncated. Remove {self.folder.parent}, and run the same command again.")
        return as_tensor(data.view(f"f{self.dtype.itemsize}").reshape(shape))

    def read(self, rows: Span, columns: Span, last_use: bool = False) -> Tensor:
        coming = self._coming.pop((rows, columns), None)
        if coming:
            return coming.result()
        return self._tile(rows, columns)

    def some(self, rows: Span, columns: Span, only: Tensor) -> Tensor:
        is_sparse = len(only) * ROWS_A_SEEK < rows[1] - rows[0]
        return self._tile(rows, columns, uncached.mapped if is_sparse else uncached.read)[only]

    def expect(self, places: Iterable[Place]) -> None:
        self._coming = {each: self._coming.get(each) or self._readers.submit(self._tile, *each) for each in places}

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Take tiles within the block, and write them on other threads."""

        def write(rows: Span, columns: Span, tile: Tensor) -> None:
            if tile.device != HOST:
                tile = copied(tile, self.device, HOST)
                self.device.settle()
            files.write(self.folder / self.name(rows, columns), tile.numpy())

        with uncached.WritingBehind(self.spare) as files:
            yield Writer(write, files.publish)

    def discard(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        remove_tiles(self.spare or self.folder)
        if self.spare and self.folder.exists():
            os.replace(self.folder, self.spare)


def remove_tiles(folder: Location) -> None:
    """Remove a folder of tiles, on several threads."""
    # Each removal waits for the disk.
    deque(ordered_map(Location.remove, (folder / name for name in folder.names()), REMOVERS), 0)
    folder.remove()
