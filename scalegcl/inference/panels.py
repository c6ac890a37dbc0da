"""Hops on one panel of columns, from its tiles to new ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from torch import Tensor

from scalegcl.graph.order import Renumbered
from scalegcl.inference.tiles import Span
from scalegcl.kernels import cpu
from scalegcl.kernels.topology import Topology
from scalegcl.machine.device import Device


class Hopper:
    """With `ordered`, a panel's rows lie by community, so a hop finds them in the cache."""

    def __init__(
        self, means: Topology, blocks: list[Span], device: Device, ordered: Renumbered | None, streamed_edges: int
    ) -> None:
        self.means = ordered.topology(means) if ordered else means
        self.blocks, self.device, self.ordered = blocks, device, ordered
        self.visits = self.means.spans(streamed_edges) if streamed_edges else []

    def load(self, x: Tensor, tiles: Iterable[Tensor]) -> None:
        for block, tile in zip(self.blocks, tiles, strict=True):
            if self.ordered:
                cpu.put_rows(x, self.ordered.places[slice(*block)], tile.to(x.dtype))
            else:
                self.device.copy(x[slice(*block)], tile)

    def _hop(self, x: Tensor, out: Tensor, shift: float) -> Tensor:
        if not self.visits:
            self.device.kernels.propagate(self.means, x, None, out)
        for start, stop in self.visits:
            self.device.kernels.propagate(self.means.rows(start, stop).moved(self.device.put), x, None, out[start:stop])
        return out.add_(x, alpha=shift) if shift else out

    def _tile(self, x: Tensor, block: Span) -> Tensor:
        return cpu.take_rows(x, self.ordered.places[slice(*block)]) if self.ordered else x[slice(*block)]

    def tiles(self, x: Tensor, spare: Tensor, shifts: Sequence[float], done: Callable[[], None]) -> Iterator[Tensor]:
        """One hop for each shift. A tile may be a view of either panel."""
        for shift in shifts:
            x, spare = self._hop(x, spare, shift), x
            done()
        return (self._tile(x, block) for block in self.blocks)
