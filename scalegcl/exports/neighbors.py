"""The nodes most similar to one node, by an exact scan of an export in blocks."""

from typing import Any

import numpy as np
import torch

from scalegcl.base.errors import InputError
from scalegcl.inference.embedding import unit_rows
from scalegcl.storage.exports import blocks_of
from scalegcl.storage.location import Location


def _position(ids: np.ndarray, node: str) -> np.ndarray:
    if ids.dtype.kind not in "iu":
        return np.flatnonzero(ids == node)
    canonical = node.removeprefix("-").isdecimal() and str(int(node)) == node
    return np.flatnonzero(ids == int(node)) if canonical else np.empty(0, int)


def nearest(path: Location, node: str, count: int, memory: int) -> list[dict[str, Any]]:
    """By cosine, most similar first."""
    block_values = min(memory // 32, 2**23)
    found = (read()[at[0]] for ids, read in blocks_of(path, block_values) if len(at := _position(ids, node)))
    if (query := next(found, None)) is None:
        raise InputError(f"{path} has no node with the id {node}. Ids are matched exactly, as text.")
    direction = unit_rows(torch.tensor(query[None]).float())[0]

    best: list[tuple[float, Any]] = []
    for ids, read in blocks_of(path, block_values):
        cosines = (unit_rows(torch.tensor(read()).float()) @ direction).numpy()
        top = np.argsort(-cosines, kind="stable")[: count + 1]
        top = top[~np.isin(top, _position(ids, node))]
        best = sorted([*best, *zip(cosines[top].tolist(), ids[top].tolist(), strict=True)], key=lambda pair: -pair[0])[
            :count
        ]
    return [{"id": other, "similarity": cosine} for cosine, other in best]
