"""A node table: which column is its id, its label and its split, and its rows staged for the join."""

from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.source import SPLITS
from scalegcl.graph.sparse import SparseWriter
from scalegcl.sources.tables.cells import is_list, matches
from scalegcl.sources.tables.columns import FeatureColumns
from scalegcl.sources.tables.dialect import words
from scalegcl.sources.tables.ends import is_row_number
from scalegcl.sources.tables.keyed import NODE_SCHEMA, Keyed, place_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.npy import raw

_PARTS = {"": 0, "training": SPLITS["train"], "testing": SPLITS["test"], **SPLITS}
_PARTS |= dict.fromkeys(("val", "validation", "dev"), SPLITS["valid"]) | dict.fromkeys(("none", "null", "nan"), 0)
LABEL_NAMES = "label", "labels", "class", "y", "target"
_THINGS = {
    "user",
    "item",
    "name",
    "paper",
    "author",
    "account",
    "customer",
    "product",
    "page",
    "member",
    "person",
    "idx",
}


def _names_ids(table: Table) -> int | None:
    own = [column for column in range(len(table.names)) if column not in table.only_if_asked]
    exact = table.find("id", "node_id", "nodeid", "node id", "node", "vertex")
    neo4j = next((column for column in own if ":ID" in table.names[column]), None)
    return exact if exact in own else next((c for c in own if words(table.names[c])[-1:] == ["id"]), neo4j)


def id_column(table: Table, name: str | None) -> int:
    if name:
        return table.column(name, "--id-column")
    if (named := _names_ids(table)) is not None:
        return named
    return next((column for column, title in enumerate(table.names) if not is_row_number(title)), 0)


def _index_or_column(table: Table, column: int, ends: Collection[str]) -> tuple[int, bool]:
    """pandas writes its index, unnamed, before the first column. Which of the two is the id, and is it in doubt?"""
    missing, numeric = {0: set(ends), column: set(ends)}, True
    for chunk in table.chunks([0, column]):
        numeric = numeric and bool(matches(chunk.text(column), r"^-?[\d.,]*$").all())
        for each, ids in missing.items():
            text = chunk.text(each)
            ids -= set(text.filter(pc.is_in(text, pa.array(list(ids), pa.string()))).to_pylist())
    if len(missing[0]) != len(missing[column]):
        return min(missing, key=lambda each: len(missing[each])), False
    return 0 if numeric and not _THINGS & set(words(table.names[column])) else column, True


def labels_of(chunk: Chunk, column: int | None) -> pa.Array:
    """A list of classes becomes [a|b]."""
    if column is None:
        return pa.nulls(len(chunk.rows), pa.string())
    cells = chunk.columns[column]
    if is_list(cells) and not pa.types.is_nested(cells.type.value_type):
        return pc.binary_join_element_wise("[", pc.binary_join(cells.cast(pa.list_(pa.string())), "|"), "]", "")
    # pandas writes whole numbers as 1.0 once one of them is missing.
    text = pc.replace_substring_regex(chunk.text(column), r"^(-?\d+)[.,]0+$", r"\1")
    return pc.if_else(pc.match_substring_regex(text, r"(?i)^(|nan|null|n/a|#n/a|\\N)$"), None, text)


def _split(chunk: Chunk, column: int | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(chunk.rows), np.int8)
    text = pc.utf8_lower(chunk.text(column)).fill_null("")
    found = pc.index_in(text, pa.array(list(_PARTS))).fill_null(-1).to_numpy()
    if (unknown := found < 0).any():
        i = int(unknown.argmax())
        fix = f"Mend it, or add --ignore-columns {chunk.table.names[column]}"
        raise InputError(f"{chunk.at(i, column)}: {text[i]} is not train, valid, test or empty. {fix}.")
    return np.array(list(_PARTS.values()), np.int8)[found]


def stage_nodes(
    path: str,
    spec: Tables,
    target: Path,
    *,
    roles: bool,
    prefix: str | None,
    loaded: pa.Table | None = None,
    ends: Collection[str] = (),
) -> tuple[Keyed, FeatureColumns | None]:
    """A node table's ids; with `roles` its labels and split; and with a `prefix` for their names its features.

    `ends` are some of the ids that the edges have.
    """
    features = prefix is not None
    named = [
        spec.id_column,
        *([spec.label_column, spec.split_column] if roles else []),
        *(spec.feature_columns if features else ()),
    ]
    table = Table(path, spec, named, narrowest=1, loaded=loaded)
    if not table.names:
        raise InputError(f"{table} is empty. Give a table with a row for each node.")
    key, nodes = id_column(table, spec.id_column), Keyed(target, str(table), table)
    if key and not spec.id_column and _names_ids(table) is None:
        rival = key
        key, doubtful = _index_or_column(table, rival, ends) if ends else (rival, True)
        taken, other = (table.names[rival], 1) if key else ("its unnamed first column", table.names[rival])
        if doubtful:
            nodes.warnings.append(f"The ids of {table} are taken from {taken}. If not, add --id-column {other}.")
    unwanted = {table.find(name) for name in (*spec.ignore_columns, *spec.feature_columns)}
    table.keep_ids_in([key])
    nodes.id_columns = (key,)

    def role(given: str | None, option: str, *usual: str) -> int | None:
        found = table.column(given, option) if given and roles else table.find(*filter(None, [given, *usual]))
        return None if found in unwanted and not given else found

    label, split = (
        role(spec.label_column, "--label-column", *LABEL_NAMES),
        role(spec.split_column, "--split-column", "split"),
    )
    reserved = {column for column in (key, label, split) if column is not None}
    columns = None if prefix is None else FeatureColumns(table, spec, reserved, prefix)
    if columns and label is None and not table.has_header and not spec.encode and columns.last_is_the_only_text:
        label = len(table.names) - 1  # id, features, class: the layout of the classic citation data sets
        del columns.profiles[label]
    if columns:
        columns.settle()
        check_sizes(str(table), 1, max(columns.width, 1))
    label, split = (label, split) if roles else (None, None)
    if columns and roles and label is None and not table.has_header and columns.ends_with_classes():
        nodes.warnings.append(
            f"The last column of {table} is taken as a feature. If it is the class, add --label-column -1."
        )

    def batches() -> Iterator[list[Any]]:
        used = [*columns.dense, *columns.sparse] if columns else []
        (folder := target.with_suffix("")).mkdir()
        with (folder / "values").open("wb") as values, closing(SparseWriter(folder)) as items:
            for chunk in table.chunks(sorted({key, *reserved, *([] if label is None else [label]), *used})):
                if columns and columns.width:
                    values.write(raw(columns.values(chunk)))
                if columns and columns.sparse:
                    items.write([columns.items(chunk)])
                positions = np.arange(nodes.rows, nodes.rows + len(chunk.rows))
                yield [
                    nodes.ids(chunk, key),
                    positions,
                    labels_of(chunk, label),
                    _split(chunk, split),
                    *place_of(chunk),
                ]

    nodes.write(NODE_SCHEMA, batches())
    found = {"id": key, "label": label, "split": split}
    nodes.report = {name: table.names[column] or "column 1" for name, column in found.items() if column is not None}
    said = dict(entry.lower().rpartition("=")[::2] for entry in spec.encode)
    nodes.label_encoding = said.get(nodes.report.get("label", "").lower())
    unused = {name: "--features replaces it" for column, name in enumerate(table.names) if column not in reserved}
    nodes.report |= (columns.describe() if columns else {"ignored": unused}) | {"titles": table.titles}
    nodes.warnings += columns.warnings() if columns else []
    return nodes, columns
