"""An edge table: its ends, their types, and its rows staged for the join."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.sources.tables import ends
from scalegcl.sources.tables.edge_columns import EdgeColumns
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.keyed import EDGE_FIELDS, Keyed, place_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.ids import id_text

SAMPLED_IDS = 1000
_KONECT = r"%\s*(bip|asym|sym)\s+(\w+)"


@dataclass(frozen=True)
class Edges:
    keyed: Keyed
    columns: EdgeColumns
    types: tuple[str | None, str | None]  # of its two ends

    def some_ids(self, kind: str | None) -> set[str]:
        sides = [side for side, own in zip(("source", "target"), self.types, strict=True) if own == kind]
        batch = next(pq.ParquetFile(self.keyed.path).iter_batches(SAMPLED_IDS, columns=sides), None) if sides else None
        return {each for column in (batch.columns if batch else ()) for each in column.to_pylist()}


def id_space(name: str) -> str | None:
    """Neo4j's headers name one, as in :START_ID(User)."""
    found = re.search(r":(?:START_|END_)?ID\((.+)\)$", name, re.IGNORECASE)
    return found[1] if found else None


def _types(
    spec: Tables, table: Table, chosen: tuple[int, int], usual: tuple[str, str] | None, alone: bool
) -> tuple[str | None, str | None]:
    if bool(spec.source_type) != bool(spec.target_type):
        raise InputError(f"{table}: give both --source-type and --target-type, or neither. The two may be the same.")
    if spec.source_type:
        return spec.source_type, spec.target_type
    source, target = (id_space(table.names[end]) for end in chosen)
    if source and target and (source != target or not alone):
        return source, target
    return usual or (None, None)


def _with_both_ends(chunks: Iterator[Chunk], keyed: Keyed) -> Iterator[Chunk]:
    """In a table of things, a column that links each one to another is empty where there is no link."""
    dropped = 0
    for chunk in chunks:
        filled = [pc.binary_length(id_text(chunk.columns[end])).fill_null(0).to_numpy() > 0 for end in keyed.id_columns]
        kept = np.logical_and(*filled)
        dropped += int((~kept).sum())
        if kept.any():
            columns = {column: cells.filter(kept) for column, cells in chunk.columns.items()}
            yield replace(chunk, columns=columns, rows=chunk.rows[kept])
    if dropped:
        keyed.warnings.append(f"{dropped:,} rows of {keyed.name} have an empty end, and are no edges.")


def stage_edges(spec: Tables, target: Path, whole: WholeGraph | None, alone: bool) -> Edges:
    """`alone` says that the graph has no other edge table."""
    named = [spec.source_column, spec.target_column, spec.weight_column, spec.time_column]
    table = Table(
        spec.edges, spec, named, 2, loaded=whole.edges if whole else None, typed_ids=bool(whole and whole.typed)
    )
    if not table.names:
        raise InputError(
            f"{table} is empty, as a failed job upstream may leave it. For a graph without edges, give it a header."
        )
    chosen = ends.choose(table, spec)
    table.keep_ids_in(chosen)
    keyed = Keyed(target, str(table), table, chosen)
    if not (whole and whole.nodes) and not (spec.source_column and spec.target_column):
        keyed.warnings += ends.check(table, chosen)
    kind, values = next((found[1] for title in table.titles if (found := re.match(_KONECT, title))), None), None
    if kind or (whole and whole.edge_count is not None):  # Both formats have the weight third.
        values = 2 if len(table.names) > 2 and not table.has_header else None
    if spec.directed is None:
        spec = replace(spec, directed=whole.directed if whole else {"asym": True, "sym": False}.get(kind or ""))
    columns = EdgeColumns(table, spec, chosen, values)
    every = table.chunks(sorted({*chosen, *columns.staged.values()}))
    chunks = _with_both_ends(every, keyed) if spec.unknown_ids == "drop" else every
    batches = (
        [*(keyed.ids(chunk, end) for end in chosen), *place_of(chunk), *columns.values(chunk)] for chunk in chunks
    )
    keyed.write(pa.schema([*EDGE_FIELDS, *columns.fields]), batches)
    if whole and whole.edge_count not in (None, keyed.rows):
        raise InputError(
            f"{table} says that it has {whole.edge_count:,} entries, and has {keyed.rows:,}. Copy it again."
        )
    keyed.report = {"ends": [table.names[end] for end in chosen], "titles": table.titles, **columns.describe()}
    keyed.report["ignored"] |= dict.fromkeys(whole.unused if whole else [], "not the graph's matrix")
    keyed.warnings += columns.warnings
    usual = whole.types if whole else None
    if kind == "bip":
        usual = "left", "right"
    return Edges(keyed, columns, _types(spec, table, chosen, usual, alone))
