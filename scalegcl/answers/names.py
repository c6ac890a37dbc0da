"""The names of a few nodes, for a list that people read. A store keeps no text, so they come from its node table."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from scalegcl.base.errors import InputError
from scalegcl.columns.names import last_word, words
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GraphManifest

NAME_WORDS = "name", "title", "description"


def _name_column(report: dict[str, Any]) -> str | None:
    """The column that is most plainly a name: `name` before `title`, and `name` before `last_name`."""
    columns = [*report.get("features", []), *report.get("ignored", {})]
    named = [name for name in columns if last_word(name) in NAME_WORDS]
    return min(named, key=lambda name: (NAME_WORDS.index(last_word(name)) > 1, len(words(name))), default=None)


def _read(path: str, key: str, column: str, ids: Sequence[str]) -> dict[str, str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from scalegcl.sources.tables.spec import Tables
    from scalegcl.sources.tables.table import Table

    table = Table(path, Tables(path), [key, column], 2)
    places = [table.column(name, "--id-column") for name in (key, column)]
    table.keep_ids_in(places[:1])
    names: dict[str, str] = {}
    for chunk in table.chunks(sorted(places)):
        is_wanted = pc.is_in(chunk.text(places[0]), pa.array(ids, pa.string()))
        found, texts = (chunk.text(place).filter(is_wanted).to_pylist() for place in places)
        names = {node: text for node, text in zip(found, texts, strict=True) if text} | names
    return names


def names_of(graph: GraphManifest, kind: str | None, ids: Sequence[object]) -> dict[str, str]:
    """These nodes' names by their ids as text, if their table has such a column and is still there."""
    for role, report in graph["notes"].get("tables", {}).items():
        column = _name_column(report)
        is_ours = role == (f"{kind} nodes" if kind else "nodes") and "id" in report
        if is_ours and column and Location(report["file"]).exists():
            with suppress(InputError):
                return _read(report["file"], report["id"], column, list(map(str, ids)))
    return {}
