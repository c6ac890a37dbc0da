"""Tables that refer to nodes which exist already: edges to test on, and labels that arrive later."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.columns.labels import MAX_CLASSES, classes_of
from scalegcl.columns.names import folded, is_row_number
from scalegcl.graph.store import Graph
from scalegcl.machine.host import Host
from scalegcl.sources.tables import graph_files
from scalegcl.sources.tables.edges import stage_edges
from scalegcl.sources.tables.keyed import checked_ids
from scalegcl.sources.tables.node_roles import LABEL_NAMES, id_column, labels_of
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


@dataclass(frozen=True)
class Labels:
    kind: str | None
    nodes: np.ndarray  # in ascending order
    truth: Callable[[np.ndarray], np.ndarray]  # by places in `nodes`: their classes, or a flag for each class
    names: list[str]


def _label_column(table: Table, name: str | None, taken: Iterable[int | None]) -> int:
    if name:
        return table.column(name, "--label-column")
    others = [c for c, title in enumerate(table.names) if c not in set(taken) and not is_row_number(title)]
    if (column := others[0] if len(others) == 1 else table.find(*LABEL_NAMES)) is None:
        raise InputError(
            f"{table} has no column called label. Name one of {', '.join(table.names[:12])} with --label-column."
        )
    return column


def _type_of(table: Table, matches: dict[str | None, np.ndarray], usual: str | None) -> str | None:
    counts = {kind: int((nodes >= 0).sum()) for kind, nodes in matches.items()}
    best = [kind for kind, count in counts.items() if count == max(counts.values())]
    if not counts[best[0]]:
        raise InputError(f"No id in {table} is a node's. Ids are matched exactly. Name their column with --id-column.")
    if best[1:] and usual not in best:
        raise InputError(f"The ids in {table} may be of the type {' or '.join(map(str, best))}. Say which with --type.")
    return usual if usual in best else best[0]


def read_labels(
    spec: Tables, ids: Ids, ranges: dict[str | None, tuple[int, int]], usual: str | None, warnings: list[str]
) -> Labels:
    """`spec.nodes` is the file. `ranges` are the types that it may be of, and `usual` settles a tie between them."""
    table = Table(str(spec.nodes), spec, [spec.id_column, spec.label_column], 2)
    if len(table.names) < 2:
        raise InputError(f"{table} needs two columns: each node's id, and its label.")
    key, typed = (
        id_column(table, spec.id_column),
        table.find("type") if None not in ranges and table.names[2:] else None,
    )
    label = _label_column(table, spec.label_column, [key, typed])
    table.keep_ids_in([key])
    wanted, texts, said = [], [], set()
    for chunk in table.chunks(sorted({key, label, key if typed is None else typed})):
        known = (text := labels_of(chunk, label, spec.missing_label)).is_valid()
        wanted.append(checked_ids(chunk, key).filter(known))
        texts.append(text.filter(known).dictionary_encode())
        said |= set() if typed is None else set(pc.utf8_lower(chunk.text(typed).filter(known)).unique().to_pylist())
    ranges = {kind: span for kind, span in ranges.items() if str(kind).lower() in said} or ranges
    if said and len(ranges) > 1 and len(said) > 1:
        raise InputError(f"{table} has labels for several types, and a classifier is for one. Keep one type's rows.")
    if not any(map(len, texts)):
        raise InputError(f"{table} has no labels in {table.names[label]}. Check the file, and --label-column.")
    coded = pa.chunked_array(texts, pa.dictionary(pa.int32(), pa.string())).unify_dictionaries().combine_chunks()
    matches = {kind: find_nodes(ids, span, pa.chunked_array(wanted, pa.string())) for kind, span in ranges.items()}
    nodes, codes = matches[kind := _type_of(table, matches, usual)], coded.indices.to_numpy().astype(np.int64)
    if lost := int((nodes < 0).sum()):
        warnings.append(f"{lost:,} of the ids in {table} are not in the graph, and their labels are not used.")

    distinct = coded.dictionary.take(np.argsort(-np.bincount(codes), kind="stable"))
    classes = classes_of(distinct.to_pylist(), f"{table}, column {table.names[label]}", None, spec.missing_label)
    if len(classes.spellings) > MAX_CLASSES:
        raise InputError(
            f"{table} has over {MAX_CLASSES:,} classes in {table.names[label]}. Name another --label-column."
        )
    flags = np.zeros((len(distinct), len(classes.spellings)), bool)
    flags[pc.index_in(classes.pairs["label"], coded.dictionary).to_numpy(), classes.pairs["class"].to_numpy()] = True
    meanings, same = np.unique(flags, axis=0, return_inverse=True)
    pairs = np.unique((nodes << 32 | same.ravel()[codes])[(nodes >= 0) & flags.sum(1).astype(bool)[codes]])
    nodes, codes = pairs >> 32, pairs & (2**32 - 1)
    if (again := np.diff(nodes) == 0).any():
        node = int(nodes[again.argmax()])
        raise InputError(
            f"{table} gives {ids(node, node + 1)[0]} two labels. Keep one, or write several as a|b in one row."
        )
    answers = meanings if classes.several or not meanings.size else meanings.argmax(1)
    return Labels(kind, nodes, lambda places: answers[codes[places]], [each[0] for each in classes.spellings])
