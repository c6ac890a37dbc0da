"""Lists of nodes as rows, and finding them in parts that outlast a kill. `neighbors` and `recommend` share it."""

import io
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.exports.neighbors import Search
from scalegcl.storage.location import Location

Found = tuple[np.ndarray, np.ndarray]  # a row of scores for each asker, and a row of nodes, with -1 for none
Ids = Callable[[np.ndarray], pa.Array]


def resumable(
    find: Callable[[np.ndarray], Found], span: tuple[int, int], size: int, folder: Location, label: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield a few askers at a time with their scores and their nodes. What is in `folder` is not found again."""
    first, last = span
    with track(label, last - first, "nodes") as meter:
        for start, stop in spans(last - first, size):
            askers = np.arange(first + start, first + stop)
            file = folder / f"{start}-{stop}.npz"
            if not file.exists():
                scores, found = find(askers)
                with file.writing() as stream:
                    np.savez(stream, scores=scores, found=found.astype(np.int32))
            stored = np.load(io.BytesIO(file.read_bytes()))
            yield askers, stored["scores"], stored["found"]
            meter.advance(len(askers))


def list_table(
    askers: np.ndarray, scores: np.ndarray, found: np.ndarray, search: Search, ids: Ids, found_ids: Ids
) -> pa.Table:
    """A row for each place in each list."""
    rows, ranks = np.nonzero(found >= 0)
    columns = {
        "id": ids(askers[rows]),
        "neighbor": found_ids(found[rows, ranks]),
        "rank": pa.array(ranks + 1, pa.int32()),
        "score": pa.array(scores[rows, ranks]),
    }
    kinds = {"type": search.source, "neighbor_type": search.target}
    return pa.table(columns | {key: pa.repeat(kind["name"], len(rows)) for key, kind in kinds.items() if kind})
