"""The two passes of inference: hops of Â, a panel at a time, and dense layers, a block at a time.

With S = (D + I)^-1/2, a hop of Â on H is a plain mean over a node and its neighbours on S·H. The tiles hold S·H,
so a hop reads no scales, and never exceeds its largest input, which makes half precision safe at hubs.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.graph.adjacency import Adjacency, Weighting
from scalegcl.graph.order import Renumbered
from scalegcl.inference.panels import Hopper, Step
from scalegcl.inference.powers import Power
from scalegcl.inference.regrouping import regroup
from scalegcl.inference.tiles import (
    FeatureTiles,
    FileTiles,
    Layout,
    MemoryTiles,
    PickedTiles,
    Span,
    Tiles,
    Writer,
    new_tile,
    remove_tiles,
)
from scalegcl.kernels import ops
from scalegcl.kernels.topology import PLAIN_HOP, Affine, Hop, Topology
from scalegcl.machine.allocator import trim, trimming
from scalegcl.machine.device import HOST, Device
from scalegcl.machine.workers import WorkerGroup
from scalegcl.storage.location import Location
from scalegcl.storage.npy import header, raw

LARGE_PANEL = 2**25  # values
CPU_PIECE_ROWS = 2**11  # A whole block would miss the cache, and the allocator would fault it in afresh.
TILES_AHEAD = 6
PASSES_VERSION = 2  # Raise it when a pass comes to hold something else, so that no rerun takes up the older files.
FINISHED = "finished"  # a file with the number of the last whole pass

Written = Callable[[Span, Span], bool]


class Engine:
    """Computes matrices with a row for each node, as tiles. Every worker makes the same calls, on a fresh `scratch`."""

    def __init__(
        self,
        adjacency: Adjacency,
        layout: Layout,
        device: Device,
        workers: WorkerGroup,
        scratch: Location,
        ordered: Renumbered | None = None,
    ) -> None:
        self.ordered = ordered
        self.layout = layout
        self.device = device
        self.workers = workers
        self.scratch = scratch
        self.num_nodes = adjacency.num_nodes
        self.blocks = spans(adjacency.num_nodes, layout.rows)
        self._given = adjacency
        self._scale = device.put(adjacency.scale())
        self._passes = self._results = 0
        self._workspace: list[Tensor] = []
        # Another host might still have an overwritten file's old content in its cache.
        if scratch.remote or workers.local_size < workers.size:
            self._spare = None
        else:
            self._spare = scratch / "spare"

    @cached_property
    def adjacency(self) -> Adjacency:
        """The graph, which goes to the device only once a hop needs it."""
        if self.layout.streamed_edges:
            return self._given
        return self._given.moved(self.device.put)

    def blocks_of(self, rank: int) -> list[Span]:
        """The blocks whose tiles a worker has between passes. Others can read only tiles in files."""
        return self.blocks[replace(self.workers, rank=rank).slice(len(self.blocks))]

    @cached_property
    def _owners(self) -> dict[Span, int]:
        return {block: rank for rank in range(self.workers.size) for block in self.blocks_of(rank)}

    def owner(self, block: Span) -> int:
        """The rank of the worker that has a block."""
        return self._owners[block]

    def panels(self, width: int) -> list[Span]:
        """Cut so many columns into panels."""
        return spans(width, self.layout.columns)

    def scale_for(self, weighting: Weighting) -> Tensor | None:
        """The scale that a matrix's rows are held at, for hops of this weighting."""
        if weighting == "gcn":
            return self._scale
        return None

    def features(self, x: Tensor, affine: Affine, weighting: Weighting = "gcn") -> Tiles:
        """The scaled features as tiles."""
        return FeatureTiles(x, affine, self.scale_for(weighting), self.device)

    def _panel(self, matrix: Tiles, panel: Span, last_use: bool) -> Iterator[Tensor]:
        for number, block in enumerate(self.blocks):
            matrix.expect((coming, panel) for coming in self.blocks[number : number + TILES_AHEAD])
            yield matrix.read(block, panel, last_use)

    def _block(self, matrix: Tiles, block: Span, last_use: bool, only: Tensor | None) -> Iterator[Tensor]:
        panels = self.panels(matrix.width)
        if only is not None:
            return (matrix.some(block, panel, only) for panel in panels)
        number = block[0] // self.layout.rows
        matrix.expect(product(self.blocks[number : number + 2], panels))
        return (matrix.read(block, panel, last_use) for panel in panels)

    def pieces(
        self, matrix: Tiles, block: Span, last_use: bool = False, only: Tensor | None = None
    ) -> Iterator[Tensor]:
        """A block of the matrix, or just its rows `only`, in float32 and without its scale, a few rows at a time."""
        wanted = slice(None) if only is None else only
        panels = self.panels(matrix.width)
        tiles = [self.device.put(tile) for tile in self._block(matrix, block, last_use, only)]
        if matrix.scale is None:
            scale = None
        else:
            scale = matrix.scale[slice(*block)][wanted, None]
        for start, stop in spans(len(tiles[0]), self.layout.rows if self.device.is_gpu else CPU_PIECE_ROWS):
            piece = torch.empty(stop - start, matrix.width, device=self.device.place)
            for panel, tile in zip(panels, tiles, strict=True):
                piece[:, slice(*panel)] = tile[start:stop]
            yield piece if scale is None else piece.div_(scale[start:stop])

    def _memory_tiles(self, width: int, scale: Tensor | None) -> MemoryTiles:
        if self.layout.tiles == "gpu":
            place = self.device.place
        else:
            place = HOST
        return MemoryTiles(width, scale, self.layout.dtype, self.device, place)

    def _regrouped(self, matrix: Tiles, by_panel: bool, keep: bool = False) -> Tiles:
        """Tiles in memory, moved from their blocks' workers to their panels' workers, or back."""
        if self.workers.size == 1 or not isinstance(matrix, MemoryTiles):
            return matrix
        moved = self._memory_tiles(matrix.width, matrix.scale)
        shares = [self.blocks_of(rank) for rank in range(self.workers.size)]
        regroup(matrix, moved, shares, self.panels(matrix.width), self.workers, by_panel, keep)
        return moved

    def _pass(
        self, width: int, scale: Tensor | None, fill: Callable[[Writer, Written], None], spent: list[Tiles]
    ) -> Tiles:
        """A new matrix. In files, whatever a killed run finished of it is kept."""
        self._passes += 1
        if self.layout.tiles != "disk":
            held = self._memory_tiles(width, scale)
            with self.workers.shared_errors(), held.writing() as writer:
                fill(writer, lambda *_: False)
            return held
        folder = self.scratch / f"pass-{self._passes}"
        stored = FileTiles(width, scale, self.layout.dtype, self.device, folder, self._spare)
        marker = self.scratch / FINISHED
        if self.workers.on_rank_0(lambda: marker.exists() and int(marker.read_bytes()) >= self._passes):
            return stored
        self.workers.on_rank_0(stored.folder.remove_partials)
        with self.workers.shared_errors(), stored.writing() as writer:
            names = set(stored.folder.names())
            fill(writer, lambda rows, columns: stored.name(rows, columns) in names)

        def finish() -> None:
            marker.write_bytes(b"%d" % self._passes)
            for matrix in spent:
                matrix.discard()

        self.workers.on_rank_0(finish)
        return stored

    def _buffers(self) -> list[Tensor]:
        """Two panels, for all passes. On a GPU, tiles would settle in a freed one, and split it for good."""
        if not self._workspace:
            self.device.release()
            whole = (self.num_nodes * self.layout.columns,)
            self._workspace = [ops.empty(whole, self._scale, self.layout.dtype) for _ in range(2)]
        return self._workspace

    def rest(self) -> None:
        """Give the workspace and the spare files back, after the last hop."""
        self._workspace = []
        if self._spare and self.workers.is_rank_0:
            remove_tiles(self._spare)
        self.device.release()

    def _hopper(self, matrix: Tiles, means: Topology | None) -> Hopper:
        means = means or self.adjacency.normalised("mean" if matrix.scale is None else "looped mean")
        return Hopper(means, self.blocks, self.device, self.ordered, self.layout.streamed_edges)

    @contextmanager
    def _counting_hops(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Give the function to call after each hop."""
        with track(label, total, "hops") as meter:

            def done() -> None:
                self.workers.check_stop()
                meter.advance()

            yield done

    def _is_large(self, matrix: Tiles) -> bool:
        return self.num_nodes * min(self.layout.columns, matrix.width) >= LARGE_PANEL

    def _trimming(self, tiles: Iterator[Tensor], matrix: Tiles) -> Iterator[Tensor]:
        if self._is_large(matrix):
            return trimming(tiles)
        return tiles

    def _loaded(self, hopper: Hopper, matrix: Tiles, panel: Span, last_use: bool) -> tuple[Tensor, Tensor]:
        """One whole panel of the matrix, and room for its next hop."""
        if self._is_large(matrix) and panel == self.workers.share(self.panels(matrix.width))[0]:
            trim()  # What the dense pass has freed would otherwise count against the panels.
        width = panel[1] - panel[0]
        x, spare = (buffer[: self.num_nodes * width].view(-1, width) for buffer in self._buffers())
        hopper.load(x, self._trimming(self._panel(matrix, panel, last_use), matrix))
        return x, spare

    def picked_hops(
        self, matrix: Tiles, depths: Sequence[int], nodes: np.ndarray, label: str, means: Topology | None = None
    ) -> Iterator[PickedTiles]:
        """These nodes' rows of Âⁿ M, for each n in `depths`. A panel is loaded once, and no whole matrix is written.

        On a single worker, the last panel goes only as deep as is asked for.
        """
        matrix = self._regrouped(matrix, by_panel=True, keep=True)
        hopper = self._hopper(matrix, means)
        panels = self.workers.share(self.panels(matrix.width))
        results = [PickedTiles(matrix.width, matrix.scale, nodes) for _ in depths]
        with self.workers.shared_errors(), self._counting_hops(label, len(panels) * depths[-1]) as done:
            for panel in panels:
                x, spare = self._loaded(hopper, matrix, panel, last_use=False)
                picked = hopper.picked_rows(x, spare, depths, torch.from_numpy(nodes), done)
                for result, rows in zip(results, picked, strict=True):
                    result.keep(panel, rows)
                    if self.workers.size == 1 and panel == panels[-1]:
                        yield result
        if self.workers.size > 1:
            yield from map(self._with_all_panels, results)

    def _with_all_panels(self, picked: PickedTiles) -> PickedTiles:
        """Give every worker the panels that the others have made."""
        for panel in self.panels(picked.width):
            rows = torch.zeros(len(picked.nodes), panel[1] - panel[0], dtype=self.layout.dtype)
            if panel in picked.panels:
                rows.copy_(picked.panels[panel])
            picked.keep(panel, self.workers.all_reduce(rows))
        return picked

    def hops(
        self,
        matrix: Tiles,
        steps: int | Sequence[Step],
        label: str,
        residual: bool = False,
        keep: bool = False,
        means: Topology | None = None,
    ) -> Tiles:
        """Âⁿ M for a number n of steps, and with `residual` M + Âⁿ M.

        An unscaled matrix gets GraphSAGE's mean instead of Â, and `means` is another matrix to multiply the tiles by.
        """
        if isinstance(steps, int):
            steps = [PLAIN_HOP] * steps
        count = sum(isinstance(step, Hop) for step in steps)
        given = matrix
        matrix = self._regrouped(matrix, by_panel=True, keep=keep)
        keep = keep and matrix is given  # A regrouped copy is ours to use up.

        def fill(writer: Writer, written: Written) -> None:
            panels = self.workers.share(self.panels(matrix.width))
            panels = [panel for panel in panels if not all(written(block, panel) for block in self.blocks)]
            hopper = self._hopper(matrix, means)
            with self._counting_hops(label, len(panels) * count) as done:
                for panel in panels:
                    x, spare = self._loaded(hopper, matrix, panel, last_use=not (keep or residual))
                    writer.publish()  # The hops leave the disk idle.
                    tiles = hopper.tiles(x, spare, panel, steps, done)
                    given = self._panel(matrix, panel, not keep)
                    for block, tile in zip(self.blocks, self._trimming(tiles, matrix), strict=True):
                        if residual:
                            tile.add_(self.device.put(next(given)))
                        writer.write(block, panel, tile)

        return self._regrouped(self._pass(matrix.width, matrix.scale, fill, [] if keep else [matrix]), by_panel=False)

    def spread(self, matrix: Tiles, power: Power, label: str, first: Sequence[Step] = ()) -> Tiles:
        """M + Âⁿ M, or M alone where n is 0. M is what the `first` steps make of the matrix."""
        if first and power.residual:
            matrix = self.hops(matrix, first, f"{label}, first hop")
            first = ()
        steps = [*first, *power.hops]
        if steps:
            return self.hops(matrix, steps, label, power.residual)
        return matrix

    def fill(
        self,
        width: int,
        scale: Tensor | None,
        make: Callable[[Span], Iterable[Tensor]],
        label: str,
        spent: Sequence[Tiles] = (),
    ) -> Tiles:
        """A new matrix, from the first columns of the rows that `make` gives for each block, a few at a time."""

        panels = self.panels(width)

        def tiles_of(block: Span) -> list[Tensor]:
            shapes = ((block[1] - block[0], stop - start) for start, stop in panels)
            tiles = [new_tile(shape, self.layout.dtype, self.device.place) for shape in shapes]
            done = 0
            for h in make(block):
                if scale is not None:
                    h = h.mul_(scale[block[0] + done :][: len(h), None])
                for panel, tile in zip(panels, tiles, strict=True):
                    tile[done : done + len(h)] = h[:, slice(*panel)]
                done += len(h)
            return tiles

        def fill(writer: Writer, written: Written) -> None:
            blocks = self.blocks_of(self.workers.rank)
            blocks = [block for block in blocks if not all(written(block, panel) for panel in panels)]
            with torch.no_grad(), track(label, sum(stop - start for start, stop in blocks), "rows") as meter:
                for block in blocks:
                    self.workers.check_stop()
                    for panel, tile in zip(panels, tiles_of(block), strict=True):
                        writer.write(block, panel, tile)
                    writer.publish()
                    meter.advance(block[1] - block[0])

        return self._pass(width, scale, fill, list(spent))

    def map(
        self,
        function: Callable[..., Tensor],
        inputs: Sequence[Tiles],
        width: int,
        scale: Tensor | None,
        label: str,
        keep: bool = False,
    ) -> Tiles:
        """A function of the rows of some matrices, which it uses up unless `keep`."""

        def make(block: Span) -> Iterator[Tensor]:
            return map(function, *(self.pieces(matrix, block, not keep) for matrix in inputs))

        return self.fill(width, scale, make, label, () if keep else inputs)

    def settled(self, compute: Callable[[], Tensor]) -> Tensor:
        """A small result from the latest matrix, on the host. A rerun may find that matrix gone, so it is kept."""
        self._results += 1
        if self.layout.tiles != "disk":
            return compute()
        file = self.scratch / f"result-{self._results}"
        data = self.workers.on_rank_0(lambda: file.read_bytes() if file.exists() else None)
        if data is not None:
            return torch.from_numpy(np.load(io.BytesIO(data)))
        values = compute().numpy()
        self.workers.on_rank_0(lambda: file.write_bytes(header(values.shape, values.dtype) + bytes(raw(values))))
        return torch.from_numpy(values)

    def gram(self, matrix: Tiles) -> Tensor:
        """MᵀM, in double precision."""

        def compute() -> Tensor:
            total = torch.zeros(matrix.width, matrix.width, dtype=torch.float64, device=self.device.place)
            with self.workers.shared_errors():
                for rows in (
                    rows for block in self.blocks_of(self.workers.rank) for rows in self.pieces(matrix, block)
                ):
                    total += ops.product(rows.T, rows)
            return self.device.put(self.workers.all_reduce(total), HOST)

        return self.settled(compute)


def clear_scratch(scratch: Location) -> None:
    """Remove an engine's files."""
    (scratch / FINISHED).remove()  # First, or a kill halfway would leave it vouching for missing tiles.
    scratch.remove()
