"""What is asked of finished embeddings: each node's class, and its nearest nodes."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.strict import heed, warn
from scalegcl.exports import lists, neighbors
from scalegcl.exports.approximate import faiss_module
from scalegcl.exports.mapped import Mapped, check_answers, write_answers
from scalegcl.graph.store import Graph
from scalegcl.machine.cards import warn_if_passed_over
from scalegcl.machine.host import Host, host_share
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.runs import classifiers
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.sharing import exclusive
from scalegcl.runs.viewing import graph_of_run
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage import run_files
from scalegcl.storage.cache import using_cache
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.ids import type_named
from scalegcl.storage.location import PARTIAL, Location, cache_root


@contextmanager
def _mapped(path: Location) -> Iterator[Mapped]:
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_root()) as work:
        yield Mapped.of(path, Path(work))


def _is_run(path: Location) -> bool:
    return not path.is_file() and (path / run_files.MANIFEST).exists()


def _linked(path: Location, source: str | None, root: str | None, host: Host) -> Graph:
    """The graph whose edges --unlinked leaves out."""
    if not source and not _is_run(path):
        raise InputError(f"{path} is an export, so --unlinked needs its graph. Name that with --graph.")
    graph = prepare.load(prepare.find(source, root), host) if source else graph_of_run(RunFolder(path.url), root, host)
    manifest = manifest_at(path)
    if manifest["graph"]["fingerprint"] != graph.fingerprint or manifest["rows"] != graph.num_nodes:
        raise InputError(f"--unlinked needs the vectors of all the nodes of {graph.name}, and {path} has others.")
    return graph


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


@using_cache()
def find_neighbors(
    path: Location,
    wanted: str | Location,
    count: int,
    types: tuple[str | None, str | None],
    unlinked: tuple[str | None, str | None] | None,
    exact: bool | None,
    overrides: config.Tree,
) -> Any:
    """`wanted` is one node's id, or the file for every node's list. `unlinked` has any graph's source and data root."""
    asked, manifest = config.resources_of(overrides), manifest_at(path)
    searches, host = neighbors.searches(manifest, *types), host_share(asked)
    graph = _linked(path, *unlinked, host) if unlinked else None
    if isinstance(wanted, str):
        return neighbors.nearest(path, wanted, searches, count, host.memory, graph)
    check_answers(wanted)
    resources, work = Resources.of(asked), wanted.parent / f"._{wanted.name}{PARTIAL}"
    warn_if_passed_over(asked)
    roughly = [_approximately(search, manifest["width"], resources, exact) for search in searches]
    with resources.in_use(), exclusive(work, Team()), _mapped(path) as export:
        each = [
            lists.Lists(export, search, min(count, manifest["rows"]), graph, resources, approximate)
            for search, approximate in zip(searches, roughly, strict=True)
        ]
        result = lists.write_lists(each, wanted, work)
    work.remove()
    return result


@using_cache()
def predict(
    run: RunFolder,
    out: Location,
    labels: Tables | None,
    other: Location | None,
    root: str | None,
    overrides: config.Tree,
) -> dict[str, Any]:
    """`other` is an export to score in place of the run's own embeddings."""
    if not _is_run(run.root):
        raise InputError(
            f"{run.root} is not a run. To score an export, write: scalegcl predict RUN --embeddings EXPORT"
        )
    check_answers(out)
    resources = Resources.of(config.resources_of(config.merge(overrides, {"resources.device": "cpu"})))
    with resources.in_use(), _mapped(other or run.root) as export:
        classifier = classifiers.for_export(run, export, other is not None, labels, root, resources)
        about = classifier.about
        heed(about["warnings"])
        kind = type_named(export.manifest.get("types", []), about["type"], "The export") if about["type"] else None
        rows = write_answers(out, classifier.tables(export, kind, resources.memory), json.dumps(about))
    return dict(about) | {"out": str(out), "rows": rows, "classifier": str(run.root / classifiers.FILE)}
