"""The nodes that a list of ids names."""

from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.base.strict import warn
from scalegcl.columns.names import folded, is_id_name
from scalegcl.graph.store import Graph
from scalegcl.sources.tables.dialect import WHOLE_LINES
from scalegcl.sources.tables.keyed import checked_ids
from scalegcl.sources.tables.lookups import find_nodes
from scalegcl.sources.tables.node_roles import id_column
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table
from scalegcl.storage.manifests import NodeType


def nodes_of(graph: Graph, wanted: pa.Array, kind: str | None) -> np.ndarray:
    """Each id's node, or -1. A quoted line that is no id may be one as CSV spells it."""
    span = graph.range_of(kind)
    nodes = find_nodes(graph.ids, span, wanted)
    quoted = (nodes < 0) & pc.match_substring_regex(wanted, '^".+"$').to_numpy(zero_copy_only=False)
    if quoted.any():
        inside = pc.utf8_slice_codeunits(wanted.filter(quoted), 1, -1)
        nodes[quoted] = find_nodes(graph.ids, span, pc.replace_substring(inside, '""', '"'))
    return nodes


def _lookup(graph: Graph, wanted: pa.Array) -> np.ndarray:
    """A row of nodes for each type."""
    return np.stack([nodes_of(graph, wanted, kind) for kind in graph.kinds])


def _read(graph: Graph, path: str, separator: str | None, names: list[str]) -> tuple[Table, pa.Array, np.ndarray]:
    """The table, its ids, and their nodes in each type that its column `type` allows."""
    spec = Tables(path, separator=separator, comments=False)
    table = Table(path, spec, [], 1, lambda cell: _lookup(graph, pa.array([cell])).max() >= 0)
    key = 0
    if table.names:
        named = table.find(*names)
        key = id_column(table, None) if named is None else named
    table.keep_ids_in([key])
    typed = None
    if graph.types:
        typed = table.find("type")
    chunks = list(table.chunks([key] if typed is None else [key, typed]))
    wanted = pa.chunked_array([checked_ids(chunk, key) for chunk in chunks], pa.string()).combine_chunks()
    nodes = _lookup(graph, wanted)
    if typed is not None:
        said = pc.utf8_lower(pa.chunked_array([chunk.text(typed) for chunk in chunks], pa.string()))
        for row, kind in zip(nodes, graph.types, strict=True):
            row[pc.not_equal(said, kind["name"].lower()).fill_null(True).to_numpy()] = -1
    return table, wanted, nodes


def _listed(graph: Graph, path: str, names: list[str]) -> tuple[pa.Array, np.ndarray]:
    """A file's ids, and their nodes in each type. The file is one id a line, or a table with one of `names`."""
    nodes = np.empty(0, int)
    with suppress(InputError):  # A table's lines may be longer than any id.
        table, wanted, nodes = _read(graph, path, WHOLE_LINES, names)
    if not (nodes >= 0).any():  # No line is an id, so the lines may be rows.
        table, wanted, nodes = _read(graph, path, None, names)
        if len(table.names) > 1 and not table.has_header:
            warn(f"No line of {path} is a node's id, so it is read as a table, with ids in its first column.")
    is_plain_header = any(folded(name) in names or is_id_name(name) for name in table.names)
    if table.has_header and not table.typed and not (names and is_plain_header):
        warn(f"{table.names[0]} is not a node, so the first line of {path} is taken as a header.")
    if not nodes.size:
        raise InputError(f"{path} lists no ids. Give one id a line.")
    return wanted, nodes


def select_known(graph: Graph, path: str, kind: NodeType | None) -> np.ndarray:
    """The nodes of one type that a file of ids names, in ascending order. A stock list may be ahead of the graph."""
    name = kind["name"] if kind else "node"
    reports = graph.manifest["notes"].get("tables", {}).values()
    ends = [zip(each["ends"], each.get("types", [name] * 2), strict=True) for each in reports if "ends" in each]
    names = [folded(column) for column, of_type in chain(*ends) if of_type == name] + [folded(name)]
    nodes = _listed(graph, path, names)[1][graph.kinds.index(kind["name"] if kind else None)]
    if (nodes < 0).all():
        raise InputError(f"No id in {path} is that of any {name} in {graph.name}. Ids are matched exactly.")
    if (nodes < 0).any():
        warn(f"{(nodes < 0).sum():,} of the ids in {path} are not those of a {name} in the graph, and are left out.")
    return np.unique(nodes[nodes >= 0])


def select(graph: Graph, path: str) -> np.ndarray:
    """The nodes that a file of ids names, in ascending order. Without a type, an id counts in every type."""
    wanted, nodes = _listed(graph, path, [])
    if (nodes.max(0) < 0).any():
        missing = int(nodes.max(0).argmin())
        raise InputError(
            f"{path} lists {wanted[missing]}, which is not a node of {graph.name}. Remove it from the list."
        )
    return np.unique(nodes[nodes >= 0])
