"""Tables as a source."""

import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.graph.source import UNLABELLED, Source
from scalegcl.graph.store import STRUCTURAL_NAMES
from scalegcl.machine.host import Host
from scalegcl.sources import structural
from scalegcl.sources.origin import Origin, content_key
from scalegcl.sources.tables import doubts, graph_files
from scalegcl.sources.tables.features import of_columns, read_features
from scalegcl.sources.tables.join import Join
from scalegcl.sources.tables.keyed import stage_edges, stage_nodes
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import files_of
from scalegcl.storage.formats import digest
from scalegcl.storage.ids import ids_from_text
from scalegcl.storage.location import Location

CHUNK_VALUES = 2**21
READING = 2  # Raise it when a file comes to be read differently, so that no cached store is taken for it.


def _check_options(spec: Tables) -> None:
    needs_nodes = {"--label-column": spec.label_column, "--split-column": spec.split_column}
    if not spec.features:
        needs_nodes |= {"--id-column": spec.id_column, "--feature-columns": ",".join(spec.feature_columns)}
    if not spec.nodes and (option := next(filter(needs_nodes.get, needs_nodes), None)):
        raise InputError(f"{option} names a column of the node table. Give that table with --nodes.")


def read(spec: Tables, work: Path, host: Host) -> Source:
    whole = graph_files.read(Location(spec.edges), host.memory, spec.comments)
    listed = whole.nodes if whole and not spec.nodes else None
    spec = spec if listed is None else replace(spec, nodes=spec.edges)
    _check_options(spec)
    nodes, matrix = None, None
    if spec.nodes:
        nodes, columns = stage_nodes(
            spec.nodes, spec, work / "nodes.parquet", roles=True, features=not spec.features, loaded=listed
        )
        matrix = of_columns(nodes, columns)
    if spec.features:
        matrix = read_features(spec, work, host.memory)
    edges = stage_edges(spec, work, whole)
    join = Join(spec, edges, nodes, matrix, work, host)
    if any(re.match(r"%\s*bip\b", title) for title in edges.report["titles"]) and join.shared_by_both_ends():
        raise InputError(f"{spec.edges} is bipartite: 1 is a different node at each end. {graph_files.TWO_KINDS}")
    width = matrix.shape[1] if matrix else structural.WIDTH
    rows = max(1, CHUNK_VALUES // width)

    def features() -> Iterator[np.ndarray]:
        if matrix is None:
            yield from map(structural.features, join.ids(rows))
            return
        for positions in join.column("features", "position", -1, rows):
            block = np.full((len(positions), width), spec.fill_missing or 0, np.float32)
            block[positions >= 0] = matrix.take(positions[positions >= 0])
            yield block

    # The table that lists the nodes decides their type. A text table's ids are integers if they all read as such.
    keys = matrix.keys if matrix else None
    lister, merged = nodes or keys or edges, spec.unknown_ids == "add" and (nodes or matrix)
    stated = None if merged or lister.id_type == pa.null() else lister.id_type
    if lister is edges and matrix:  # An array's rows are the nodes, and the edges' type may be too narrow for them.
        stated = None
    kind = stated or (pa.int64() if join.integer_ids else pa.string())
    schema = pa.schema([("id", kind)])

    def ids() -> pa.RecordBatchReader:
        batches = (pa.record_batch([ids_from_text(text, kind)], schema) for text in join.ids())
        return pa.RecordBatchReader.from_batches(schema, batches)

    source = Source(
        Location(spec.edges).name, join.num_nodes, width, join.edges, features, ids=ids, num_edges=edges.rows
    )
    source.feature_names = matrix.names if matrix else STRUCTURAL_NAMES
    classes = join.classes(nodes) if nodes and "label" in nodes.report else []
    if nodes and classes:
        source.class_names = [spellings[0] for spellings in classes]
        source.labels = lambda: join.column("labelled", "class", UNLABELLED)
        source.split = (lambda: join.column("nodes", "split", 0)) if "split" in nodes.report else None

    described = {"edges": edges, "nodes": nodes, "features": matrix.keys if matrix and spec.features else None}
    tables = {
        role: {"file": keyed.name, "rows": keyed.rows, **keyed.report} for role, keyed in described.items() if keyed
    }
    warnings = [
        *doubts.about_ids(join, edges, typed=stated is not None),
        *doubts.about_classes(classes),
        *(warning for keyed in described.values() if keyed for warning in doubts.about_table(keyed)),
    ]
    source.notes = {"tables": tables, "features": matrix.name if matrix else "structural", "warnings": warnings}
    return source


def find(spec: Tables) -> Origin:
    def key() -> str:
        files = {role: files_of(Location(path)) for role, path in spec.paths.items()}
        contents = {
            role: {
                name: file.fs.ukey(file.url) if file.remote else content_key("", [Path(file)])
                for name, file in each.items()
            }
            for role, each in files.items()
        }
        return digest(READING, asdict(spec), contents)

    for path in spec.paths.values():
        files_of(Location(path))
    return Origin(key, lambda work, host: read(spec, work, host))
