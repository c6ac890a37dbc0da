"""Moving tiles between workers. A dense layer needs whole blocks of rows, and a hop needs whole panels of columns."""

from collections import defaultdict
from itertools import zip_longest

from scalegcl.inference.tiles import MemoryTiles, Place, Span, copied
from scalegcl.machine.workers import WorkerGroup


def _shape(place: Place) -> tuple[int, int]:
    block, panel = place
    return block[1] - block[0], panel[1] - panel[0]


def regroup(
    matrix: MemoryTiles,
    moved: MemoryTiles,
    shares: list[list[Span]],
    panels: list[Span],
    workers: WorkerGroup,
    by_panel: bool,
    keep: bool,
) -> None:
    """Fill `moved` with the matrix's tiles, sent from their blocks' workers to their panels' workers, or back.

    `shares` has each worker's blocks. One block of each goes at a time, so that little is on its way.
    """
    with moved.writing() as writer:
        for blocks in zip_longest(*shares):
            sent = defaultdict(list)
            wanted = defaultdict(list)
            for block_owner, block in enumerate(blocks):
                for number, panel in enumerate(panels if block else ()):
                    panel_owner = number % workers.size
                    source, target = (block_owner, panel_owner) if by_panel else (panel_owner, block_owner)
                    if source == workers.rank:
                        sent[target].append(matrix.read(block, panel, not keep))
                    if target == workers.rank:
                        wanted[source].append((block, panel))
            shapes = {source: list(map(_shape, places)) for source, places in wanted.items()}
            received = workers.exchange(sent, shapes, moved.dtype)
            for source, places in wanted.items():
                for place, tile in zip(places, received[source], strict=True):
                    writer.write(*place, copied(tile, moved.device, moved.place))
