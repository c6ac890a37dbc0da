"""A node table's rows, staged for the join: their ids, labels, split and features."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.sparse import SparseWriter
from scalegcl.sources.tables.columns import FeatureColumns
from scalegcl.sources.tables.id_cells import float_columns
from scalegcl.sources.tables.keyed import NODE_SCHEMA, Keyed, place_of
from scalegcl.sources.tables.node_roles import (
    LABEL_NAMES,
    SplitColumns,
    find_id,
    find_label,
    labels_of,
    lacks_ids,
    one_hot_of,
    restatements,
)
from scalegcl.sources.tables.sample import sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table
from scalegcl.storage.npy import raw


@dataclass
class Roles:
    """The columns of a node table that are no features."""

    key: int | None
    label: int | None
    split: SplitColumns
    display_names: Collection[int] = ()  # columns that are only called a label

    @property
    def reserved(self) -> set[int]:
        """The id's, the label's and the split's."""
        return {column for column in (self.key, self.label, *self.split.columns) if column is not None}


def _roles(table: Table, spec: Tables, is_node_table: bool, ends: Collection[str]) -> Roles:
    if not is_node_table and lacks_ids(table, spec):
        return Roles(None, None, SplitColumns(None, {}))
    key = find_id(table, spec, ends)
    unwanted = {key, *(table.find(name) for name in (*spec.ignore_columns, *spec.feature_columns))}
    if not is_node_table:  # A table of features may have the label and the split too, which must not become any.
        named = table.find(spec.label_column or "none")
        found, display_names = find_label(table, {*unwanted, named})
        part = table.find(spec.split_column or "split")
        return Roles(key, found if named is None else named, SplitColumns(part, {}), display_names)
    split = SplitColumns.of(table, spec, unwanted)
    if spec.label_column:
        return Roles(key, table.role(spec.label_column, "--label-column"), split)
    label, display_names = find_label(table, unwanted)
    return Roles(key, label, split, display_names)


def _last_as_label(columns: FeatureColumns, spec: Tables) -> int | None:
    """The classic citation data sets have no header, and their only text, the class, comes last."""
    last = len(columns.table.names) - 1
    if columns.last_is_the_only_text and not spec.encode:
        return last
    if columns.may_end_with_classes and not (spec.encode or spec.feature_columns):
        raise InputError(
            f"{columns.table}: its last column may be the class, or a feature. "
            "Add --label-column -1 if it is the class, and otherwise --label-column none."
        )
    return None


def _features(table: Table, spec: Tables, roles: Roles, prefix: str, is_node_table: bool) -> FeatureColumns:
    columns = FeatureColumns(table, spec, roles.reserved, prefix)
    if is_node_table and roles.label is None and not (table.has_header or spec.label_column):
        roles.label = _last_as_label(columns, spec)
        if roles.label is not None:
            del columns.surveys[roles.label]
    for column in roles.display_names:
        columns.ignore(column, "a name, not a class")
    named_as_label = table.find(*LABEL_NAMES)
    if named_as_label is not None and (spec.label_column or "none") == "none" and not spec.feature_columns:
        columns.new_to_features.add(named_as_label)
    if roles.label is not None:
        one_hot = one_hot_of(table, roles.label, columns.unasked)
        for column in one_hot | restatements(table, roles.label, columns.unasked):
            columns.ignore(column, "it restates the label")
    columns.settle()
    check_sizes(str(table), 1, max(columns.width, 1))
    return columns


def _report(table: Table, roles: Roles, columns: FeatureColumns | None) -> dict[str, Any]:
    found: dict[str, list[int | None]] = {"id": [roles.key], "label": [roles.label], "split": [*roles.split.columns]}
    named = {role: [table.names[c] or "column 1" for c in own if c is not None] for role, own in found.items()}
    report: dict[str, Any] = {role: ", ".join(names) for role, names in named.items() if names}
    unused = {name: "--features replaces it" for column, name in enumerate(table.names) if column not in roles.reserved}
    return report | (columns.describe() if columns else {"ignored": unused}) | {"titles": table.titles}


def stage_nodes(
    path: str,
    spec: Tables,
    target: Path,
    *,
    is_node_table: bool,
    prefix: str | None,
    loaded: pa.Table | None = None,
    ends: Collection[str] = (),
) -> tuple[Keyed, FeatureColumns | None]:
    """Stage a table's ids; a node table's labels and split; and with a `prefix` for their names, the features.

    `ends` are some of the ids that the edges have.
    """
    named = [spec.id_column]
    if is_node_table:
        named += [spec.label_column, spec.split_column]
    if prefix is not None:
        named += spec.feature_columns
    table = Table(path, spec, named, narrowest=1, loaded=loaded)
    if not table.names:
        raise InputError(f"{table} is empty. Give a table with a row for each node.")
    roles = _roles(table, spec, is_node_table, ends)
    keys = () if roles.key is None else (roles.key,)
    table.keep_ids_in(keys)
    nodes = Keyed(target, str(table), table, keys, any_case=spec.id_spelling == "any-case")
    if spec.id_spelling != "exact":
        nodes.floats = float_columns(sample_of(table, keys), keys)
    columns = None if prefix is None else _features(table, spec, roles, prefix, is_node_table)
    if not is_node_table:
        roles = Roles(roles.key, None, SplitColumns(None, {}))

    def batches() -> Iterator[list[Any]]:
        folder = target.with_suffix("")
        folder.mkdir()
        with (folder / "values").open("wb") as values, closing(SparseWriter(folder)) as items:
            for chunk in table.chunks(sorted(roles.reserved | (columns.used if columns else set()))):
                if columns and columns.width:
                    values.write(raw(columns.values(chunk)))
                if columns and columns.sparse:
                    items.write([columns.items(chunk)])
                positions = np.arange(nodes.rows, nodes.rows + len(chunk.rows))
                ids = nodes.ids(chunk, keys[0]) if keys else pa.array(positions).cast(pa.string())
                labels = labels_of(chunk, roles.label, spec.missing_label)
                yield [ids, positions, labels, roles.split.read(chunk), *place_of(chunk)]

    nodes.write(NODE_SCHEMA, batches())
    nodes.report = _report(table, roles, columns)
    nodes.pinned = columns.pinned if columns else {}
    said = dict(entry.lower().rpartition("=")[::2] for entry in spec.encode)
    nodes.label_encoding = said.get(nodes.report.get("label", "").lower())
    return nodes, columns
