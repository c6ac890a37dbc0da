"""Tables that refer to nodes which exist already, such as edges to test on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.columns.names import folded, is_row_number
from scalegcl.graph.store import Graph
from scalegcl.machine.host import Host
from scalegcl.sources.tables import graph_files
from scalegcl.sources.tables.edges import stage_edges
from scalegcl.sources.tables.end_names import are_opposite
from scalegcl.sources.tables.keyed import checked_ids
from scalegcl.sources.tables.sample import all_match, sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table
from scalegcl.storage.cache import temporary_folder
from scalegcl.storage.ids import id_text

IDS_AT_ONCE = 2**21

Ids = Callable[[int, int], pa.Array]  # those of a run of nodes


def find_nodes(ids: Ids, span: tuple[int, int], wanted: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each wanted id's node within one type's range, or -1."""
    nodes = np.full(len(wanted), -1)
    for low, high in spans(span[1] - span[0], IDS_AT_ONCE):
        found = pc.index_in(wanted, id_text(ids(span[0] + low, span[0] + high))).fill_null(-1).to_numpy()
        nodes[found >= 0] = span[0] + low + found[found >= 0]
    return nodes


def _edge_table(graph: Graph, path: str) -> Table:
    """The graph's ids tell a header from a first edge."""

    def is_id(cell: str) -> bool:
        return find_nodes(graph.ids, (0, graph.num_nodes), pa.array([cell]))[0] >= 0

    return Table(path, Tables(path), [], 2, is_id)


def _named_ends(graph: Graph, table: Table) -> tuple[list[str], list[Sequence[str | None]]]:
    """The file's two columns, if its header has a relation's types or its table's ends; and the relations it may be."""
    relations: list[Sequence[str | None]] = list(graph.manifest.get("relations", [[None, None]]))
    header = set(map(folded, table.names))
    known = [
        (each["ends"], each.get("types"))
        for each in graph.manifest["notes"].get("tables", {}).values()
        if "ends" in each
    ]
    known += [(types, types) for types in relations if types[0]]
    known = [(ends, types) for ends, types in known if len(header & set(map(folded, ends))) == 2]
    if not known or known[0][0][0].startswith("column "):
        return [], relations
    return known[0][0], [types or [None, None] for ends, types in known if ends == known[0][0]]


def read_pairs(graph: Graph, path: str, host: Host, warnings: list[str]) -> np.ndarray:
    """The distinct pairs of nodes in a file of edges, each with its lower node first."""
    two = {"source_type": "a", "target_type": "b"} if graph.types else {}  # so that a matrix need not be square
    whole = graph_files.read(Tables(path, **two), host.memory)  # type: ignore[arg-type]
    table = None if whole else _edge_table(graph, path)
    columns, relations = _named_ends(graph, table) if table else ([], graph.manifest.get("relations", [[None, None]]))
    (source, target), header = columns or (None, None), table.has_header if table else None
    spec = Tables(path, source_column=source, target_column=target, edge_columns=("none",), header=header)
    # A file of pairs to test on often lists pairs that are no links too.
    link = table.find("label", "y", "link") if table and table.names[2:] else None
    if table and link is not None and all_match(sample_of(table, [link]).get(link, []), r"(?i)-?[01](\.0)?|true|false"):
        spec = replace(spec, link_column=table.names[link])
    spec = replace(spec, weight_column="none", shared_ids=True)
    with temporary_folder() as work, quiet():
        ends = pq.read_table(
            stage_edges(spec, Path(work, "edges"), whole, True).keyed.path, columns=["source", "target"]
        )
    readings = {
        tuple(types): np.stack(
            [find_nodes(graph.ids, graph.range_of(kind), ends[side]) for side, kind in enumerate(types)], 1
        )
        for types in relations
    }
    found = {types: pairs[(pairs >= 0).all(1)] for types, pairs in readings.items()}
    best = [types for types, pairs in found.items() if len(pairs) == max(map(len, found.values()))]
    if not len(pairs := found[best[0]]):
        raise InputError(f"No edge in {path} joins two nodes of {graph.name}. Check its ids, and its columns' order.")
    if best[1:]:
        kinds = " or ".join(f"{source} to {target}" for source, target in best)
        raise InputError(f"The edges in {path} may be {kinds}. Name its two columns after their types.")
    if lost := len(ends) - len(pairs):
        warnings.append(f"{lost:,} of the edges in {path} have an end that is not in the graph, and are not scored.")
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def read_ends(graph: Graph, path: str, types: Sequence[str]) -> list[pa.Array]:
    """The two ids in each row of a table of pairs, as text. `types` are those of the first and the second, if any."""
    table = _edge_table(graph, path)
    names, relations = _named_ends(graph, table)
    columns = [place for place, name in enumerate(table.names) if not is_row_number(name)]
    ours = [table.find(name) for name in ("id", "neighbor")]
    if names:
        columns = [table.column(name, "--pairs") for name in names]
        if types and not any(list(ends) == list(types) for ends in relations):
            columns.reverse()
    elif None not in ours:
        columns = [place for place in ours if place is not None]
    if len(columns) != 2:
        raise InputError(f"{table} must have two columns of ids. Among others, name them id and neighbor.")
    table.keep_ids_in(columns)
    chunks = list(table.chunks(sorted(columns)))
    ends = [pa.chunked_array([checked_ids(each, c) for each in chunks], pa.string()).combine_chunks() for c in columns]
    if table.has_header and not names and None in ours and len(set(types)) == 2:
        _check_order(graph, table, [table.names[column] for column in columns], types, ends)
    return ends


def _check_order(graph: Graph, table: Table, names: list[str], types: Sequence[str], ends: list[pa.Array]) -> None:
    """Ask about columns whose names do not say which type they hold, if they fit as well the other way round."""

    def known(sides: list[pa.Array]) -> int:
        found = [find_nodes(graph.ids, graph.range_of(kind), ids) for kind, ids in zip(types, sides, strict=True)]
        return int((np.minimum(*found) >= 0).sum())

    if not are_opposite(*names) and known(ends[::-1]) >= max(known(ends), 1):
        raise InputError(
            f"{table}: cannot tell which of {' and '.join(names)} is the {types[0]}. "
            f"Name the two columns {' and '.join(types)}."
        )
