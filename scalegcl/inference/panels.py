"""Hops on one panel of columns, from its tiles to new ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from torch import Tensor
from torch.nn.functional import leaky_relu_

from scalegcl.graph.order import Renumbered
from scalegcl.inference.tiles import Span, new_tile
from scalegcl.kernels import cpu
from scalegcl.kernels.topology import PLAIN_HOP, Activation, Hop, Topology
from scalegcl.machine.device import HOST, Device

PICKED_AT_ONCE = 2**14
FEW_ROWS = 0.1  # of the nodes. For more, listing their edges takes as long as a whole hop.

Step = Hop | Activation


class Hopper:
    """Takes hops on whole panels. With `ordered`, the rows lie by community, so a hop finds them in the cache."""

    def __init__(
        self, means: Topology, blocks: list[Span], device: Device, ordered: Renumbered | None, streamed_edges: int
    ) -> None:
        if ordered:
            self.means = ordered.topology(means)
        else:
            self.means = means
        self.blocks = blocks
        self.device = device
        self.ordered = ordered
        if streamed_edges:
            self.visits = self.means.spans(streamed_edges)
        else:
            self.visits = []

    def load(self, x: Tensor, tiles: Iterable[Tensor]) -> None:
        """Fill the panel x from its tiles."""
        for block, tile in zip(self.blocks, tiles, strict=True):
            if self.ordered:
                cpu.put_rows(x, self.ordered.places[slice(*block)], tile.to(x.dtype))
            else:
                self.device.copy(x[slice(*block)], tile)

    def _hop(self, x: Tensor, out: Tensor, hop: Hop) -> Tensor:
        propagate = self.device.kernels.propagate
        if not self.visits:
            propagate(self.means, x, None, out, hop)
        for start, stop in self.visits:
            propagate(self.means.rows(start, stop).moved(self.device.put), x, None, out[start:stop], hop)
        return out

    def _activate(self, x: Tensor, bias: Tensor, slope: float) -> None:
        """Apply a layer's bias and activation in place.

        The panel holds S·H, and S·act(H + b) is act(S·H + S·b). The means of its hops divide by S⁻².
        """
        for rows in (slice(*block) for block in self.blocks):
            scale = self.device.put(self.means.left[rows]).sqrt()
            x[rows] = leaky_relu_(x[rows].float().addcmul_(scale[:, None], bias), slope)

    def _tile(self, x: Tensor, block: Span) -> Tensor:
        tile = new_tile((block[1] - block[0], x.shape[1]), x.dtype, x.device)
        if not self.ordered:
            return tile.copy_(x[slice(*block)])
        return cpu.take_rows(x, self.ordered.places[slice(*block)], tile)

    def tiles(
        self, x: Tensor, spare: Tensor, panel: Span, steps: Sequence[Step], done: Callable[[], None]
    ) -> Iterator[Tensor]:
        """Take the steps on a panel, and yield its new tiles. `done` is called after each hop."""
        for step in steps:
            if isinstance(step, Activation):
                self._activate(x, step.bias[slice(*panel)], step.slope.item())
            else:
                x, spare = self._hop(x, spare, step), x
                done()
        return (self._tile(x, block) for block in self.blocks)

    def _rows_after_hop(self, x: Tensor, nodes: Tensor) -> Tensor:
        means = self.means.at(self.device.put(nodes, self.means.device)).moved(self.device.put)
        return self.device.kernels.propagate(means, x, None, x.new_empty(len(nodes), x.shape[1]))

    def _picked(self, x: Tensor, nodes: Tensor, after_hop: bool) -> Tensor:
        """These nodes' rows of the panel, or of its next hop, on the host."""
        if self.ordered:
            nodes = self.ordered.places[nodes].long()
        out = cpu.empty((len(nodes), x.shape[1]), x.dtype, HOST)
        for target, some in zip(out.split(PICKED_AT_ONCE), nodes.split(PICKED_AT_ONCE), strict=True):
            if after_hop:
                rows = self._rows_after_hop(x, some)
            else:
                rows = x.index_select(0, self.device.put(some))
            self.device.copy(target, rows)
        self.device.settle()
        return out

    def picked_rows(
        self, x: Tensor, spare: Tensor, depths: Sequence[int], nodes: Tensor, done: Callable[[], None]
    ) -> Iterator[Tensor]:
        """These nodes' rows after each number of hops. If they are few, the last hop computes no others."""
        are_few = len(nodes) < FEW_ROWS * len(x)
        for depth in range(1, depths[-1] + 1):
            is_cut_short = are_few and depth == depths[-1]
            if not is_cut_short:
                x, spare = self._hop(x, spare, PLAIN_HOP), x
            if depth in depths:
                yield self._picked(x, nodes, after_hop=is_cut_short)
            done()
