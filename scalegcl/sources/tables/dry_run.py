"""How some tables were read, as a GRAPH.toml that reads them the same way."""

from dataclasses import asdict
from typing import Any

import tomli_w

from scalegcl.sources.tables.edges import Edges
from scalegcl.sources.tables.graph_toml import VERSION
from scalegcl.sources.tables.join import Join, Numbering
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table

HEADING = "# How scalegcl reads these tables. Edit it, and give it to scalegcl prepare or scalegcl run.\n"
OF_ANY_TABLE = (
    "separator",
    "header",
    "comments",
    "decimal",
    "dates",
    "sheet",
    "unknown_ids",
    "id_spelling",
    "unreadable_cells",
)
OF_NODES = "fill_missing", "repeated_ids", "missing_label", "feature_rows", "feature_count", "feature_columns"

Entry = dict[str, Any]


def _given(spec: Tables, keys: tuple[str, ...]) -> Entry:
    defaults = asdict(Tables(""))
    return {key: value for key, value in asdict(spec).items() if key in keys and value != defaults[key]}


def _option(table: Table, name: str | None) -> str:
    """What names a column of the manifest's report in an option."""
    if name is None:
        return "none"
    return table.option_for(table.names.index(name) if name in table.names else 0)


def _edge_entry(edges: Edges) -> Entry:
    columns = edges.columns
    table = columns.table
    report = edges.keyed.report
    entry: Entry = {"file": columns.spec.edges}
    entry["source_column"], entry["target_column"] = map(table.option_for, columns.ends)
    if edges.types[0]:
        entry["source_type"], entry["target_type"] = edges.types
    entry |= {f"{role}_column": _option(table, report.get(role)) for role in ("weight", "time", "link")}
    entry["edge_columns"] = list(map(table.option_for, columns.numbers)) or ["none"]
    if edges.directed is not None:
        entry["directed"] = edges.directed
    if edges.encoded:
        entry["encode"] = list(edges.encoded)
    return entry | _given(columns.spec, (*OF_ANY_TABLE, "shared_ids"))


def _node_entry(own: Numbering) -> Entry:
    spec = own.spec
    entry = _given(
        spec, (*OF_ANY_TABLE, *OF_NODES, "features", "add_features", "id_column", "ignore_columns", "encode")
    )
    if own.nodes is None or own.nodes.table is None:
        return entry
    table = own.nodes.table
    report = own.nodes.report
    entry |= {f"{role}_column": _option(table, report.get(role)) for role in ("id", "label")}
    if report.get("split") in (None, *table.names):  # Several columns of flags are known by their names.
        entry["split_column"] = _option(table, report.get("split"))
    if "task" in report:
        entry["task"] = report["task"]
    if not spec.features:
        ignored = [name for name, why in report["ignored"].items() if why != "empty" and name in table.names]
        entry["ignore_columns"] = [_option(table, name) for name in ignored]
        entry["encode"] = {_option(table, name): kind for name, kind in own.nodes.pinned.items()}
        if own.nodes.label_encoding:
            entry["encode"][entry["label_column"]] = own.nodes.label_encoding
    return entry


def as_graph_toml(join: Join) -> str:
    """The GRAPH.toml for the tables of this join."""
    edges = list(map(_edge_entry, join.tables))
    nodes = []
    for own in join.types.values():
        entry = _node_entry(own)
        table = own.nodes and own.nodes.table
        is_in_graph_file = bool(table and (table.is_loaded or table.holds_both))
        if is_in_graph_file and len(join.types) == 1:
            edges[0] = entry | edges[0]
        elif not is_in_graph_file and (own.spec.nodes or own.spec.features):
            named = {"file": own.spec.nodes, "type": own.spec.node_type}
            nodes.append({key: value for key, value in named.items() if value} | entry)
    entries = [("edges", entry) for entry in edges] + [("nodes", entry) for entry in nodes]
    return HEADING + f"version = {VERSION}\n" + "".join(_section(role, entry) for role, entry in entries)


def _section(role: str, entry: Entry) -> str:
    """One table of the file, with its encodings last, under a heading of their own."""
    encode = entry.pop("encode", {})
    if not isinstance(encode, dict):
        encode = dict(each.rpartition("=")[::2] for each in encode)
    text = f"\n[[{role}]]\n{tomli_w.dumps(entry)}"
    if encode:
        text += f"\n[{role}.encode]\n{tomli_w.dumps(encode)}"
    return text
