"""Python objects as sources. A DataFrame, a SciPy matrix and a NetworkX graph are read as their files would be."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from scalegcl.base.errors import InputError, first_line
from scalegcl.columns.names import folded
from scalegcl.graph.source import Source
from scalegcl.machine.host import Host, host_memory
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables import graph_files
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.spec import Tables, TableSet
from scalegcl.storage.formats import digest

NAMES = "SciPy matrix", "NetworkX graph", "DataFrame", "Data", "HeteroData"  # of the graphs that they become
ENDING = ".frame.parquet"  # of a DataFrame's file
NO_OPTIONS = Tables("")


def without_files(text: str) -> str:
    """A text in which the files that stood for DataFrames are called so."""
    return re.sub(rf'[^\s"]*/([a-z]+)(-\d+)?{re.escape(ENDING)}', r"the DataFrame of \1", text)


def _is_frame(given: Any) -> bool:
    return hasattr(given, "__arrow_c_stream__") or hasattr(given, "reset_index")


def _as_arrow(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(
            f"The DataFrame needs distinct column names, and one type in each column: {first_line(error)}"
        ) from error


def _of_frame(frame: Any) -> WholeGraph:
    if hasattr(frame, "reset_index"):  # pandas may hold the ends in its index, and name columns by numbers.
        frame = frame.reset_index(drop=frame.index.nlevels < 2 and len(frame.columns) > 1)
        frame = frame.rename(columns=lambda name: f"column {name + 1}" if isinstance(name, int) else str(name))
        frame = frame.rename(columns={"column 1": "source", "column 2": "target"})
    return WholeGraph([], _as_arrow(frame), typed=True)


def _with_index(frame: Any) -> Any:
    """A pandas object with its index as columns, if that holds ids and not just the rows' numbers."""
    is_series = frame.ndim == 1
    if is_series:
        frame = frame.to_frame("label" if frame.name is None else frame.name)
    names = frame.index.names
    if any(name in frame.columns for name in names):
        return frame.reset_index(drop=True)
    if any(names):
        return frame.reset_index()
    holds_ids = "id" not in frame.columns and (is_series or frame.index.dtype.kind not in "iu")
    if holds_ids and len(names) == 1:
        return frame.rename_axis("id").reset_index()
    return frame.reset_index(drop=len(names) == 1)


def as_table(given: Any, role: str) -> pa.Table:
    """A DataFrame of pandas, Polars or Arrow as a table. A pandas Series or a dict gives a value for each id."""
    if isinstance(given, Mapping):
        return _as_arrow({"id": list(given), "label": list(given.values())})
    if not _is_frame(given):
        raise InputError(f"{role} must be a DataFrame or a file's path, and is a {type(given).__name__}.")
    if hasattr(given, "reset_index"):
        given = _with_index(given).rename(columns=str)
    return _as_arrow(given)


def written(given: Any, role: str, work: Path) -> str:
    """Write a table or a matrix into `work`, as the file that a user would give for it, and return its path."""
    if isinstance(given, np.ndarray):
        path = work / f"{role}.npy"
        np.save(path, given, allow_pickle=False)
    elif hasattr(given, "tocsr"):
        from scipy.sparse import save_npz

        path = work / f"{role}.npz"
        save_npz(path, given.tocsr(), compressed=False)
    else:
        path = work / f"{role}{ENDING}"
        pq.write_table(as_table(given, role), path)
    return str(path)


def _content(table: pa.Table) -> str:
    hasher = xxhash.xxh3_128(table.schema.remove_metadata().serialize())
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            plain = column.cast(column.type.value_type)
        else:
            plain = column
        for batch in pa.table([plain], ["values"]).to_batches():
            hasher.update(batch.serialize())
    return hasher.hexdigest()


def _whole(given: Any) -> tuple[str, WholeGraph] | None:
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "scipy" in libraries and hasattr(given, "tocoo"):
        return "SciPy matrix", graph_files.of_matrix("The matrix", given, host_memory())
    if "networkx" in libraries:
        return "NetworkX graph", graph_files.of_networkx(given)
    if hasattr(given, "columns") and _is_frame(given):
        return "DataFrame", _of_frame(given)
    return None


def _for_type(spec: Tables, kind: str, table: pa.Table, file: str) -> Tables:
    """The options for one of several node tables. Those that name columns hold where it has them."""
    own = set(map(folded, table.column_names))
    changes: dict[str, Any] = {"edges": "", "nodes": file, "node_type": kind}
    for name in ("id_column", "label_column", "split_column"):
        if folded(getattr(spec, name) or "") not in {*own, "none"}:
            changes[name] = None
    for name in ("feature_columns", "ignore_columns", "encode"):
        changes[name] = tuple(each for each in getattr(spec, name) if folded(each.partition("=")[0]) in own)
    return replace(spec, **changes)


def _table_set(name: str, spec: Tables, others: Mapping[str, Any], work: Path) -> TableSet:
    """Write the objects that stand for files. `nodes` may have a table for each type."""
    files: dict[str, Any] = {}
    typed = []
    for role, given in others.items():
        if role == "nodes" and isinstance(given, Mapping):
            for number, (kind, frame) in enumerate(given.items()):
                table = as_table(frame, f"nodes[{kind!r}]")
                typed.append(_for_type(spec, kind, table, written(table, f"nodes-{number + 1}", work)))
        else:
            files[role] = written(given, role, work)
    for option in ("id_column", "label_column", "split_column") if typed else ():
        if getattr(spec, option) and not any(getattr(each, option) for each in typed):
            raise InputError(f"No table of nodes has the column {getattr(spec, option)}. Check {option}.")
    return TableSet(name, [replace(spec, **files)], typed)


def _digest_of(given: Any, role: str) -> object:
    if isinstance(given, Mapping):
        return {kind: _content(as_table(frame, f"{role}[{kind!r}]")) for kind, frame in given.items()}
    if hasattr(given, "tocsr"):
        rows = given.tocsr()
        return [given.shape, *(_digest_of(each, role) for each in (rows.indptr, rows.indices, rows.data))]
    if isinstance(given, np.ndarray):
        return [given.shape, str(given.dtype), xxhash.xxh3_128_hexdigest(given.tobytes())]
    return _content(as_table(given, role))


def find(given: Any, spec: Tables = NO_OPTIONS, others: Mapping[str, Any] | None = None) -> Origin:
    """The origin of a Python object, with `prepare`'s options. `others` are objects in place of its other files.

    If nothing is `given`, the edges are the file that `spec` names.
    """
    others = others or {}
    name = "DataFrame"
    whole = None
    if not spec.edges:
        found = _whole(given)
        if found is None:
            from scalegcl.sources import pyg_data

            origin = pyg_data.find(given)
            if others or spec != NO_OPTIONS:
                raise InputError("A PyG graph has its own nodes and features, so it takes no options for tables.")
            return origin
        name, whole = found
    from scalegcl.sources.tables import source  # DuckDB is loaded only for tables.

    files = source.find(TableSet(name, [spec]))
    spec = replace(spec, edges=spec.edges or f"The {name}")

    def key() -> str:
        edges = [whole.directed, *map(_content, [*whole.nodes, whole.edges])] if whole else None
        return digest(files.key(), edges, {role: _digest_of(each, role) for role, each in others.items()})

    def read(work: Path, host: Host) -> Source:
        (work / "given").mkdir()
        found = source.read(_table_set(name, spec, others, work / "given"), work, host, whole)
        found.notes = json.loads(without_files(json.dumps(found.notes)))
        return found

    return Origin(key, read)
