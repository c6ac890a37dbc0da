"""Tables staged on disk by the text of their ids, for the join that numbers the nodes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.base.progress import track
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.source import SPLITS
from scalegcl.sources.tables import ends
from scalegcl.sources.tables.columns import FeatureColumns
from scalegcl.sources.tables.dialect import words
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.ids import MAX_ID_BYTES, id_text, is_id_type
from scalegcl.storage.npy import raw

_PLACE = [("part", pa.int32()), ("line", pa.int64())]
EDGE_SCHEMA = pa.schema([("source", pa.string()), ("target", pa.string()), *_PLACE])
NODE_SCHEMA = pa.schema(
    [("id", pa.string()), ("position", pa.int64()), ("label", pa.string()), ("split", pa.int8()), *_PLACE]
)
_PARTS = {"": 0, "training": SPLITS["train"], "testing": SPLITS["test"], **SPLITS}
_PARTS |= dict.fromkeys(("val", "validation", "dev"), SPLITS["valid"]) | dict.fromkeys(("none", "null", "nan"), 0)


def checked_ids(chunk: Chunk, column: int) -> pa.Array:
    cells = chunk.columns[column]
    if not is_id_type(cells.type):
        raise InputError(
            f"{chunk.at(0, column)}: ids of type {cells.type} may have been rounded. Store them as integers or text."
        )
    text = id_text(cells)
    lengths = pc.binary_length(text).fill_null(0).to_numpy()
    broken = pc.match_substring_regex(text, "[\r\n\\x00]").fill_null(False).to_numpy(zero_copy_only=False)
    if (bad := (lengths == 0) | (lengths > MAX_ID_BYTES) | broken).any():
        i = int(bad.argmax())
        cause = f"longer than {MAX_ID_BYTES} bytes, or holds a line break or NUL, as after an unclosed quote"
        raise InputError(
            f"{chunk.at(i, column)}: the id is {cause if lengths[i] else 'empty'}. Mend or remove the row."
        )
    return text


@dataclass
class Keyed:
    path: Path
    name: str
    table: Table | None = None
    id_columns: tuple[int, ...] = ()
    id_type: pa.DataType | None = None  # if the file's format has types
    rows: int = 0
    report: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def at(self, part: int, line: int, end: int = 0) -> str:
        return self.table.at(part, line, self.id_columns[end]) if self.table else f"{self.name}, entry {line}"

    def ids(self, chunk: Chunk, column: int) -> pa.Array:
        if chunk.table.typed:
            # Where the two ends' types differ, the ids' own text decides.
            kind = chunk.columns[column].type
            self.id_type = kind if self.id_type in (None, kind) else pa.null()
        return checked_ids(chunk, column)

    def write(self, schema: pa.Schema, batches: Iterable[list[Any]]) -> None:
        with (
            pq.ParquetWriter(self.path, schema, compression="lz4", use_dictionary=False) as writer,
            track(f"Reading {Path(self.name).name}", None, "rows") as meter,
        ):
            for columns in batches:
                writer.write_batch(pa.record_batch(columns, schema), row_group_size=2**16)
                self.rows += len(columns[0])
                meter.advance(len(columns[0]))


def _place(chunk: Chunk) -> list[np.ndarray]:
    return [np.full(len(chunk.rows), chunk.part, np.int32), chunk.rows]


def stage_edges(spec: Tables, work: Path, whole: WholeGraph | None) -> Keyed:
    table = Table(spec.edges, spec, [spec.source_column, spec.target_column], 2, loaded=whole.edges if whole else None)
    if not table.names:
        raise InputError(
            f"{table} is empty, as a failed job upstream may leave it. For a graph without edges, give it a header."
        )
    chosen = ends.choose(table, spec)
    table.keep_ids_in(chosen)
    edges = Keyed(work / "edges.parquet", str(table), table, chosen)
    if not whole and not (spec.source_column and spec.target_column):
        edges.warnings += ends.check(table, chosen)
    edges.write(
        EDGE_SCHEMA, ([*(edges.ids(chunk, end) for end in chosen), *_place(chunk)] for chunk in table.chunks(chosen))
    )
    if whole and whole.edge_count not in (None, edges.rows):
        raise InputError(
            f"{table} says that it has {whole.edge_count:,} entries, and has {edges.rows:,}. Copy it again."
        )
    others = [name or f"column {column + 1}" for column, name in enumerate(table.names) if column not in chosen]
    edges.report = {"ends": [table.names[end] for end in chosen], "titles": table.titles}
    edges.report["ignored"] = dict.fromkeys(
        others + (whole.unused if whole else []), "edge weights and attributes are not used"
    )
    return edges


def _names_ids(table: Table) -> int | None:
    own = [column for column in range(len(table.names)) if column not in table.only_if_asked]
    exact = table.find("id", "node_id", "nodeid", "node id", "node", "vertex")
    return exact if exact in own else next((c for c in own if words(table.names[c])[-1:] == ["id"]), None)


def id_column(table: Table, name: str | None) -> int:
    if name:
        return table.column(name, "--id-column")
    if (named := _names_ids(table)) is not None:
        return named
    return next((column for column, title in enumerate(table.names) if not ends.is_row_number(title)), 0)


def _labels(chunk: Chunk, column: int | None) -> pa.Array:
    if column is None:
        return pa.nulls(len(chunk.rows), pa.string())
    if pa.types.is_nested(chunk.columns[column].type):
        raise InputError(f"{chunk.at(0, column)}: a node has one label, not a list. Choose another --label-column.")
    # pandas writes whole numbers as 1.0 once one of them is missing.
    text = pc.replace_substring_regex(chunk.text(column), r"^(-?\d+)[.,]0+$", r"\1")
    return pc.if_else(pc.match_substring_regex(text, r"(?i)^(|nan|null|n/a|#n/a|\\N)$"), None, text)


def _split(chunk: Chunk, column: int | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(chunk.rows), np.int8)
    text = pc.utf8_lower(chunk.text(column)).fill_null("")
    found = pc.index_in(text, pa.array(list(_PARTS))).fill_null(-1).to_numpy()
    if (unknown := found < 0).any():
        i = int(unknown.argmax())
        fix = f"Mend it, or add --ignore-columns {chunk.table.names[column]}"
        raise InputError(f"{chunk.at(i, column)}: {text[i]} is not train, valid, test or empty. {fix}.")
    return np.array(list(_PARTS.values()), np.int8)[found]


def stage_nodes(
    path: str, spec: Tables, target: Path, roles: bool, features: bool, loaded: pa.Table | None = None
) -> tuple[Keyed, FeatureColumns | None]:
    """A node table's ids; with `roles` its labels and split; and with `features` its values, beside `target`."""
    named = [
        spec.id_column,
        *([spec.label_column, spec.split_column] if roles else []),
        *(spec.feature_columns if features else ()),
    ]
    table = Table(path, spec, named, narrowest=1, loaded=loaded)
    if not table.names:
        raise InputError(f"{table} is empty. Give a table with a row for each node.")
    key, unwanted = (
        id_column(table, spec.id_column),
        {table.find(name) for name in (*spec.ignore_columns, *spec.feature_columns)},
    )
    table.keep_ids_in([key])

    def role(given: str | None, option: str, *usual: str) -> int | None:
        found = table.column(given, option) if given and roles else table.find(*filter(None, [given, *usual]))
        return None if found in unwanted and not given else found

    label = role(spec.label_column, "--label-column", "label", "labels", "class", "y", "target")
    split = role(spec.split_column, "--split-column", "split")
    reserved = {column for column in (key, label, split) if column is not None}
    columns = FeatureColumns(table, spec, reserved) if features else None
    last = len(table.names) - 1
    if columns and label is None and not table.has_header and columns.ignored == {last: "text"}:
        label, columns.ignored = last, {}  # id, features, class: the layout of the classic citation data sets
    if columns and columns.width:
        check_sizes(str(table), 1, columns.width)
    label, split = (label, split) if roles else (None, None)
    nodes = Keyed(target, str(table), table, (key,))
    if key and not spec.id_column and _names_ids(table) is None:
        nodes.warnings.append(
            f"The ids of {table} are taken from {table.names[key]}. If they are its unnamed first column, add "
            "--id-column 1."
        )
    if columns and roles and label is None and not table.has_header and columns.ends_with_classes():
        nodes.warnings.append(
            f"The last column of {table} is taken as a feature. If it is the class, add --label-column -1."
        )

    def batches() -> Iterator[list[Any]]:
        wanted = sorted({key, *reserved, *([] if label is None else [label]), *(columns.used if columns else ())})
        with ExitStack() as stack:
            values = stack.enter_context(target.with_suffix(".values").open("wb"))
            for chunk in table.chunks(wanted):
                if columns and columns.width:
                    values.write(raw(columns.values(chunk)))
                positions = np.arange(nodes.rows, nodes.rows + len(chunk.rows))
                yield [nodes.ids(chunk, key), positions, _labels(chunk, label), _split(chunk, split), *_place(chunk)]

    nodes.write(NODE_SCHEMA, batches())
    found = {"id": key, "label": label, "split": split}
    nodes.report = {name: table.names[column] for name, column in found.items() if column is not None}
    unused = {name: "--features replaces it" for column, name in enumerate(table.names) if column not in reserved}
    nodes.report |= (columns.describe() if columns else {"ignored": unused}) | {"titles": table.titles}
    return nodes, columns
