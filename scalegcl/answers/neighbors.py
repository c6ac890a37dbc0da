"""`scalegcl neighbors` for many nodes at once."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from scalegcl import config
from scalegcl.answers.nearest import Request
from scalegcl.base.errors import InputError
from scalegcl.base.strict import warn
from scalegcl.exports import lists, neighbors
from scalegcl.exports.answers import check_answers
from scalegcl.exports.approximate import faiss_module
from scalegcl.exports.mapped import Mapped
from scalegcl.machine.gpus import warn_if_passed_over
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.locking import exclusive
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import PARTIAL, Location


def _approximately(search: neighbors.Search, width: int, resources: Resources, exact: bool | None) -> bool:
    if exact or (exact is None and not lists.is_too_slow(search, width, resources)):
        return False
    try:
        return bool(faiss_module())
    except InputError as error:
        if exact is not None:
            raise
        warn(f"An exact search of this size is slow. {error}")
        return False


def _askers(request: Request, ids: Sequence[str]) -> list[tuple[neighbors.Search, np.ndarray | None]]:
    """The rows of these ids, in runs that share a search."""
    found = [neighbors.asker_of(request.path, node, request.searches, request.host.memory) for node in ids]
    return [(search, np.array([row for _, row, _ in run])) for search, run in groupby(found, lambda each: each[0])]


@using_cache()
def write_neighbors(
    request: Request, out: Location, exact: bool | None, ids: Sequence[str] | None = None
) -> dict[str, Any]:
    """Write the lists of these nodes, or of all, and return a summary."""
    asked = config.resources_of(request.overrides)
    manifest = request.manifest
    wanted = _askers(request, ids) if ids else [(search, None) for search in request.searches]
    graph = request.graph
    check_answers(out, "neighbors")
    resources = Resources.of(asked)
    work = out.parent / f"._{out.name}{PARTIAL}"
    warn_if_passed_over(asked)
    roughly = [not ids and _approximately(search, manifest["width"], resources, exact) for search, _ in wanted]
    count = min(request.count, manifest["rows"])
    with resources.in_use(), exclusive(work, WorkerGroup()), Mapped.opened(request.path) as export:
        each = [
            lists.Lists(export, search, count, graph, request.unlinked, resources, approximate, askers)
            for (search, askers), approximate in zip(wanted, roughly, strict=True)
        ]
        result = lists.write_lists(each, out, work)
    work.remove()
    return result
