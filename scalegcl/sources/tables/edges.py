"""An edge table: its ends, their types, and its rows staged for the join."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.graph.hashes import id_hashes
from scalegcl.sources.tables import end_names
from scalegcl.sources.tables.edge_columns import EdgeColumns
from scalegcl.sources.tables.ends import EndFinder, Pair, stated_kinds
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.id_cells import float_columns, list_columns, one_id_a_row
from scalegcl.sources.tables.keyed import EDGE_FIELDS, Keyed, place_of
from scalegcl.sources.tables.sample import all_match, sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.surveying import encodings_asked
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.ids import id_text, is_id_type

SAMPLED_IDS = 1000
LEAST_COUNTED_ROWS = 5
_KONECT = r"%\s*(bip|asym|sym)\s+(\w+)"


@dataclass(frozen=True)
class Edges:
    """A staged edge table."""

    keyed: Keyed
    columns: EdgeColumns
    types: tuple[str | None, str | None]  # of its two ends
    kinds: tuple[str, str] | None = None  # the two kinds of node that it seems to join, where it has no types
    encoded: tuple[str, ...] = ()  # the entries of `--encode` that were about its ends

    @cached_property
    def directed(self) -> bool | None:
        """Whether its direction matters. None leaves it to the rows."""
        if self.types[0] != self.types[1]:  # A node's type says which way its edges go.
            return False
        if self.columns.may_be_mirrored and self._is_mirrored():
            return False
        return self.columns.directed

    def _is_mirrored(self) -> bool:
        """Whether the rows read backwards are the same rows, going by a sum of their hashes."""
        total = 0
        for batch in pq.ParquetFile(self.keyed.path).iter_batches(columns=["source", "target", "weight"]):
            sources, targets = (id_hashes(batch[end]) for end in ("source", "target"))
            weights = batch["weight"].to_numpy().view(np.uint64) >> np.uint64(20) | np.uint64(1)
            total += int(((sources - targets) * (sources ^ targets | np.uint64(1)) * weights).sum())
        return total % 2**64 == 0

    def some_ids(self, kind: str | None) -> set[str]:
        """The ids of one type in its first rows."""
        sides = [side for side, own in zip(("source", "target"), self.types, strict=True) if own == kind]
        batch = next(pq.ParquetFile(self.keyed.path).iter_batches(SAMPLED_IDS, columns=sides), None) if sides else None
        return {each for column in (batch.columns if batch else ()) for each in column.to_pylist()}


def id_space(name: str) -> str | None:
    """The type that a Neo4j header names, as in :START_ID(User)."""
    found = re.search(r":(?:START_|END_)?ID\((.+)\)$", name, re.IGNORECASE)
    return found[1] if found else None


def _types(
    spec: Tables, table: Table, ends: Pair, usual: tuple[str, str] | None, alone: bool
) -> tuple[str | None, str | None]:
    if bool(spec.source_type) != bool(spec.target_type):
        raise InputError(f"{table}: give both --source-type and --target-type, or neither. The two may be the same.")
    if spec.source_type:
        return spec.source_type, spec.target_type
    source, target = (id_space(table.names[end]) for end in ends)
    if source and target and (source != target or not alone):
        return source, target
    return usual or (None, None)


def _has_id(cells: pa.Array, drops_empty: bool) -> np.ndarray:
    """A typed table's null says that there is no link. An empty cell of text may be a row that was cut short."""
    if drops_empty and is_id_type(cells.type):
        return pc.binary_length(id_text(cells)).fill_null(0).to_numpy() > 0
    return cells.is_valid().to_numpy(zero_copy_only=False)


def _links(chunks: Iterator[Chunk], keyed: Keyed, columns: EdgeColumns) -> Iterator[Chunk]:
    """The rows that have both ends, and that are not marked as no link."""
    drops_empty = columns.spec.unknown_ids == "drop"
    left_out = keyed.report.setdefault("left_out", {})
    for chunk in chunks:
        tests = {"an empty end": np.logical_and(*(_has_id(chunk.columns[end], drops_empty) for end in columns.ends))}
        if columns.link is not None:
            tests["no link"] = columns.are_links(chunk) | ~tests["an empty end"]
        for why, passed in tests.items():
            if not passed.all():
                left_out[why] = left_out.get(why, 0) + int((~passed).sum())
        kept = np.logical_and.reduce(list(tests.values()))
        if kept.any():
            yield chunk.only(kept)


def _check_count_line(table: Table, spec: Tables, first_rows: list[list[str]], rows: int) -> None:
    """Many formats start with the numbers of nodes and edges."""
    if spec.header is not None or table.has_header or rows <= LEAST_COUNTED_ROWS:
        return
    if not all(all_match(cells, r"\d{1,18}") and all(cells) for cells in first_rows):
        return
    (nodes, *sources), (edges, *targets) = (list(map(int, cells)) for cells in first_rows)
    if rows - 1 in (edges, 2 * edges) and nodes >= max(sources + targets, default=0):
        raise InputError(
            f"{table}: its first row, {nodes} {edges}, may count the nodes and the edges. "
            "Add --header to skip it, or --no-header if it is an edge."
        )


def _open(spec: Tables, whole: WholeGraph | None) -> Table:
    named = [spec.source_column, spec.target_column, spec.weight_column, spec.time_column]
    loaded = whole.edges if whole else None
    table = Table(spec.edges, spec, named, 2, loaded=loaded, typed_ids=bool(whole and whole.typed))
    if not table.names:
        raise InputError(
            f"{table} is empty, as a failed job upstream may leave it. For a graph without edges, give it a header."
        )
    return table


def _about_ends(table: Table, spec: Tables, ends: Pair) -> tuple[str, ...]:
    """The entries of `--encode` that say whether an end's cells are lists."""
    names = {table.option_for(end).casefold() for end in ends}
    parts = {entry: entry.casefold().rpartition("=") for entry in spec.encode}
    return tuple(
        entry for entry, (name, _, kind) in parts.items() if name.strip() in names and kind in ("list", "category")
    )


def _kinds(table: Table, spec: Tables, ends: Pair, types: tuple[str | None, str | None]) -> tuple[str, str] | None:
    """The two kinds of node that a table without types seems to join."""
    stated = [] if spec.shared_ids else stated_kinds(table, ends)
    if types[0] != types[1] and stated[1:]:
        pairs = ", ".join(" to ".join(pair) for pair in stated[:4])
        raise InputError(
            f"{table} joins several pairs of types: {pairs}. Split it into a table for each, and list those in a "
            "GRAPH.toml. If those columns are no types of node, add --shared-ids."
        )
    if types[0] or spec.shared_ids:
        return None
    return stated[0] if stated else end_names.kinds_of(*(table.names[end] for end in ends))


def stage_edges(spec: Tables, target: Path, whole: WholeGraph | None, alone: bool) -> Edges:
    """Stage an edge table's rows. `alone` says that the graph has no other."""
    table = _open(spec, whole)
    ends = EndFinder(table, spec).find()
    table.keep_ids_in(ends)
    konect = next((found[1] for title in table.titles if (found := re.match(_KONECT, title))), "")
    usual = whole.types if whole else None
    types = _types(spec, table, ends, ("left", "right") if konect == "bip" else usual, alone)
    stated_weight = None
    if (konect or (whole and whole.edge_count is not None)) and table.names[2:] and not table.has_header:
        stated_weight = 2
    if spec.directed is None:
        spec = replace(spec, directed=whole.directed if whole else {"asym": True, "sym": False}.get(konect))
    columns = EdgeColumns(table, spec, ends, stated_weight)

    keyed = Keyed(target, str(table), table, ends, any_case=spec.id_spelling == "any-case")
    sample = sample_of(table, ends)
    if spec.id_spelling != "exact":
        id_sets = [ends] if types[0] == types[1] else [ends[:1], ends[1:]]
        keyed.floats = {end for own in id_sets for end in float_columns(sample, own)}
    chunks: Iterator[Chunk] = table.chunks(sorted({*ends, *columns.staged.values(), *columns.link_columns}))
    encoded = _about_ends(table, spec, ends)
    if not (whole and whole.nodes):
        for end in sorted(list_columns(table, sample, ends, encodings_asked(table, replace(spec, encode=encoded)))):
            chunks = one_id_a_row(chunks, end)
    links = _links(chunks, keyed, columns)
    batches = ([*(keyed.ids(chunk, end) for end in ends), *place_of(chunk), *columns.values(chunk)] for chunk in links)
    keyed.write(pa.schema([*EDGE_FIELDS, *columns.fields]), batches)
    if whole is None and not konect:
        _check_count_line(table, spec, [sample.get(end, []) for end in ends], keyed.rows)
    if whole and whole.edge_count not in (None, keyed.rows):
        raise InputError(
            f"{table} says that it has {whole.edge_count:,} entries, and has {keyed.rows:,}. Copy it again."
        )

    names = [table.names[end] for end in ends]
    keyed.report |= {"ends": names, "titles": table.titles, **columns.describe()}
    keyed.report["ignored"] |= dict.fromkeys(whole.unused if whole else [], "not the graph's matrix")
    keyed.warnings += columns.warnings
    return Edges(keyed, columns, types, _kinds(table, spec, ends, types), encoded)
