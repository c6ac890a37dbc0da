"""Tables as a source."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from scalegcl.graph.builder import check_sizes
from scalegcl.graph.source import EdgeRows, RowChunk, Source
from scalegcl.graph.sparse import SparseRows
from scalegcl.machine.host import Host
from scalegcl.sources.origin import Origin, content_key
from scalegcl.sources.tables.dry_run import as_graph_toml
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.join import Join, Numbering
from scalegcl.sources.tables.labelling import add_labels
from scalegcl.sources.tables.spec import TableSet
from scalegcl.sources.tables.staging import stage
from scalegcl.sources.tables.table import files_of
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import ids_from_text
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EdgeTable, NodeType

CHUNK_VALUES = 2**21
READING = 4  # Raise it when a file comes to be read differently, so that no cached store is taken for it.


def _stated_id_type(own: Numbering) -> pa.DataType | None:
    """The table that lists the nodes decides their type. A text table's ids are integers if they all read as such."""
    lister = own.nodes or (own.matrices[0].keys if own.matrices else None)
    if (own.nodes or own.matrices) and (own.spec.unknown_ids == "add" or not lister):
        return None  # An array's rows are the nodes, and the edges' type may be too narrow for them.
    if lister and not lister.id_columns:
        return None  # JSON's keys are always text.
    ends = ((each.keyed, side) for each in own.edges for side in (0, 1) if each.types[side] == own.spec.node_type)
    stated = {keyed.id_types.get(keyed.id_columns[side]) for keyed, side in ([(lister, 0)] if lister else ends)}
    return stated.pop() if len(stated) == 1 and pa.null() not in stated else None


def _add_ids(source: Source, join: Join) -> None:
    kinds = [_stated_id_type(own) or (pa.int64() if own.integer_ids else pa.string()) for own in join.types.values()]
    integers = [pa.types.is_integer(each) and each != pa.uint64() for each in kinds]
    kind = kinds[0]
    if len(set(kinds)) > 1:
        kind = pa.int64() if all(integers) else pa.string()
    schema = pa.schema([("id", kind)])

    def ids() -> pa.RecordBatchReader:
        texts = (text for own in join.types.values() for text in own.ids())
        return pa.RecordBatchReader.from_batches(
            schema, (pa.record_batch([ids_from_text(text, kind)], schema) for text in texts)
        )

    source.ids = ids
    for (name, own), integer in zip(join.types.items(), integers, strict=True):
        if name:
            check_sizes(f"The type {name}", own.num_nodes, 1)
            source.types.append(
                NodeType(name=name, start=own.start, stop=own.start + own.num_nodes, integer_ids=integer)
            )


def _dense_features(join: Join, width: int) -> Iterator[np.ndarray]:
    """Each matrix has columns of its own, in which other types have NaN."""
    first = 0
    for own in join.types.values():
        bounds = np.cumsum([first, *(len(matrix.names) for matrix in own.matrices)])
        for positions in own.positions(max(1, CHUNK_VALUES // width)):
            block = np.full((positions.shape[1], width), np.nan, np.float32)
            for matrix, rows, low, high in zip(own.matrices, positions, bounds, bounds[1:], strict=False):
                if matrix.dense:
                    gaps = [
                        0 if each["plain"] and own.spec.fill_missing is None else own.spec.gap
                        for each in matrix.columns
                    ]
                    block[rows < 0, low:high] = np.repeat(gaps, [each["width"] for each in matrix.columns])
                    block[rows >= 0, low:high] = matrix.dense(rows[rows >= 0])
            yield block
        first = bounds[-1]


def _sparse_features(join: Join) -> Iterator[SparseRows]:
    for own in join.types.values():
        entries = sum(matrix.entries // matrix.rows + 1 for matrix in own.matrices)
        for positions in own.positions(max(1, CHUNK_VALUES // 4 // max(entries, 4))):
            parts = [
                matrix.sparse(rows) for matrix, rows in zip(own.matrices, positions, strict=False) if matrix.sparse
            ]
            yield SparseRows.beside(positions.shape[1], parts)


def _add_features(source: Source, join: Join) -> None:
    matrices = [matrix for own in join.types.values() for matrix in own.matrices]
    names = [name for matrix in matrices for name in matrix.names]
    columns = [column for matrix in matrices for column in matrix.columns]
    if any(own.spec.fill_missing == "median" and own.lacks_features() for own in join.types.values()):
        columns = [column | {"plain": False} for column in columns]
    source.num_features, source.features = len(names), lambda: _dense_features(join, len(names))
    plain = all(column["plain"] and column["encoding"] in ("number", "vector", "array") for column in columns)
    source.columns = [] if plain else columns
    source.feature_names = None if plain and all(column["encoding"] == "array" for column in columns) else names
    source.fields = [field for matrix in matrices for field in matrix.fields]
    source.sparse = (lambda: _sparse_features(join)) if source.fields else None


def _edge_rows(join: Join) -> EdgeRows:
    tables, seen = [], Counter[str]()
    for edges in join.tables:
        columns, (source, target) = edges.columns, edges.types
        name = f"{source} to {target}".casefold() if source else "edges"
        seen[name] += 1
        tables.append(
            EdgeTable(
                name=name if seen[name] == 1 else f"{name} {seen[name]}",
                directed=edges.directed if len(join.tables) == 1 else bool(edges.directed),
                time=None if columns.time is None else columns.name_of(columns.time),
                numbers=list(map(columns.name_of, columns.numbers)),
            )
        )

    def chunks() -> Iterator[RowChunk]:
        for number, edges in enumerate(join.tables):
            names = list(edges.columns.staged)
            for sources, targets, *rest in join.rows(number, [f'"{name}"' for name in names]):
                values = dict(zip(names, rest, strict=True))
                weight, time = values.pop("weight", None), values.pop("time", None)
                yield RowChunk(number, (sources, targets), weight, time, list(values.values()))

    return EdgeRows(tables, chunks, any(edges.columns.weight is not None for edges in join.tables))


def _add_notes(source: Source, join: Join) -> None:
    described = {f"edges {number + 1}" if number else "edges": each.keyed for number, each in enumerate(join.tables)}
    for edges in join.tables:
        if edges.types[0]:
            edges.keyed.report["types"] = list(edges.types)
    for kind, own in join.types.items():
        roles = [
            "added features" if own.spec.add_features and matrix is own.matrices[-1] else "features"
            for matrix in own.matrices
        ]
        keyed = {
            role: matrix.keys for role, matrix in zip(roles, own.matrices, strict=True) if matrix.keys is not own.nodes
        }
        described |= {
            f"{kind} {role}" if kind else role: each for role, each in ({"nodes": own.nodes} | keyed).items() if each
        }
    empty = [each.keyed.name for each in join.tables if not each.keyed.rows]
    warnings = [f"{name} has no rows, so it gives the graph no edges." for name in empty]
    warnings += [each for keyed in described.values() for each in keyed.warnings]
    tables = {role: {"file": keyed.name, "rows": keyed.rows, **keyed.report} for role, keyed in described.items()}
    files = " and ".join(matrix.name for own in join.types.values() for matrix in own.matrices)
    source.notes = {"tables": tables, "features": files or "structural", "warnings": warnings}


def _of_join(name: str, join: Join) -> Source:
    def edges() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((sources, targets) for number in range(len(join.tables)) for sources, targets in join.rows(number))

    source = Source(name, sum(own.num_nodes for own in join.types.values()), 0, edges, list)
    source.num_edges, source.edge_rows = sum(each.keyed.rows for each in join.tables), _edge_rows(join)
    source.relations = [(str(each.types[0]), str(each.types[1])) for each in join.tables if each.types[0]]
    _add_ids(source, join)
    _add_features(source, join)
    add_labels(source, join)
    _add_notes(source, join)
    return source


def read(tables: TableSet, work: Path, host: Host, loaded: WholeGraph | None = None) -> Source:
    """Read the tables. `loaded` stands for the file of the only edge table."""
    return _of_join(tables.name, stage(tables, work, host, loaded))


def reading_of(tables: TableSet, work: Path, host: Host) -> str:
    """Read the tables, with all the questions that `read` asks, and say how as a GRAPH.toml."""
    join = stage(tables, work, host)
    _of_join(tables.name, join)
    return as_graph_toml(join)


def find(tables: TableSet) -> Origin:
    paths = [path for spec in (*tables.edges, *tables.nodes) for path in spec.paths.values()]

    def key() -> str:
        files = [files_of(Location(path)).items() for path in paths]
        contents = [
            {name: file.fs.ukey(file.url) if file.remote else content_key("", [Path(file)]) for name, file in each}
            for each in files
        ]
        return digest(READING, asdict(tables), contents)

    for path in paths:
        files_of(Location(path))
    return Origin(key, lambda work, host: read(tables, work, host))
