"""The nodes that a list of ids names."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import say
from scalegcl.graph.store import Graph
from scalegcl.sources.tables.dialect import WHOLE_LINES
from scalegcl.sources.tables.keyed import checked_ids, id_column
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table
from scalegcl.storage.ids import id_text


def _exactly(graph: Graph, wanted: pa.Array) -> np.ndarray:
    """Each wanted id's node, or -1. The ids are distinct."""
    nodes = np.full(len(wanted), -1)
    for start, stop in spans(graph.num_nodes, 2**22):
        found = pc.index_in(id_text(graph.ids(start, stop)), wanted).fill_null(-1).to_numpy()
        nodes[found[found >= 0]] = start + np.flatnonzero(found >= 0)
    return nodes


def _lookup(graph: Graph, wanted: pa.Array) -> np.ndarray:
    """A quoted line that is no id may be one as CSV spells it."""
    nodes = _exactly(graph, wanted)
    quoted = (nodes < 0) & pc.match_substring_regex(wanted, '^".+"$').to_numpy(zero_copy_only=False)
    if quoted.any():
        inside = pc.utf8_slice_codeunits(wanted.filter(quoted), 1, -1)
        nodes[quoted] = _exactly(graph, pc.replace_substring(inside, '""', '"'))
    return nodes


def _read(graph: Graph, path: str, separator: str | None) -> tuple[Table, pa.Array]:
    spec = Tables(path, separator=separator, comments=False)
    table = Table(path, spec, [], 1, lambda cell: _lookup(graph, pa.array([cell]))[0] >= 0)
    key = id_column(table, None) if table.names else 0
    return table, pa.chunked_array([checked_ids(chunk, key) for chunk in table.chunks([key])], pa.string()).unique()


def select(graph: Graph, path: str) -> np.ndarray:
    """In ascending order. The file is one id a line, or a table with an id column."""
    nodes = np.empty(0, int)
    with suppress(InputError):  # A table's lines may be longer than any id.
        table, wanted = _read(graph, path, WHOLE_LINES)
        nodes = _lookup(graph, wanted)
    if not (nodes >= 0).any():  # No line is an id, so the lines may be rows.
        table, wanted = _read(graph, path, None)
        nodes = _lookup(graph, wanted)
        if len(table.names) > 1 and not table.has_header:
            say(f"Warning: No line of {path} is a node's id, so it is read as a table, with ids in its first column.")
    if table.has_header and not table.typed:
        say(f"Warning: {table.names[0]} is not a node, so the first line of {path} is taken as a header.")
    if not len(nodes):
        raise InputError(f"{path} lists no ids. Give one id a line.")
    if (nodes < 0).any():
        missing = int(nodes.argmin())
        raise InputError(
            f"{path} lists {wanted[missing]}, which is not a node of {graph.name}. Remove it from the list."
        )
    return np.unique(nodes)
