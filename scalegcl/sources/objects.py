"""Python objects as sources. A DataFrame, a SciPy matrix and a NetworkX graph are read as their files would be."""

from typing import Any

import pyarrow as pa
import xxhash

from scalegcl.base.errors import InputError, first_line
from scalegcl.machine.host import host_memory
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables import graph_files
from scalegcl.sources.tables.graph_files import WholeGraph
from scalegcl.sources.tables.spec import Tables, TableSet
from scalegcl.storage.formats import digest

NAMES = "SciPy matrix", "NetworkX graph", "DataFrame", "Data", "HeteroData"  # of the graphs that they become


def _of_frame(frame: Any) -> WholeGraph:
    try:
        if hasattr(frame, "reset_index"):  # pandas may hold the ends in its index, and name columns by numbers.
            frame = frame.reset_index(drop=frame.index.nlevels < 2 and len(frame.columns) > 1)
            frame = frame.rename(columns=lambda name: f"column {name + 1}" if isinstance(name, int) else str(name))
            frame = frame.rename(columns={"column 1": "source", "column 2": "target"})
        return WholeGraph([], pa.table(frame), typed=True)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(
            f"The DataFrame needs distinct column names, and one type in each column: {first_line(error)}"
        ) from error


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


def find(given: Any) -> Origin:
    """The origin of a Python object."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "scipy" in libraries and hasattr(given, "tocoo"):
        name = "SciPy matrix"
        whole = graph_files.of_matrix("The matrix", given, host_memory())
    elif "networkx" in libraries:
        name = "NetworkX graph"
        whole = graph_files.of_networkx(given)
    elif hasattr(given, "columns") and ("pandas" in libraries or hasattr(given, "__arrow_c_stream__")):
        name = "DataFrame"
        whole = _of_frame(given)
    else:
        from scalegcl.sources import pyg_data

        return pyg_data.find(given)
    from scalegcl.sources.tables import source  # DuckDB is loaded only for tables.

    tables = TableSet(name, [Tables(f"The {name}")])
    parts = [*whole.nodes, whole.edges]
    return Origin(
        lambda: digest(source.READING, name, whole.directed, list(map(_content, parts))),
        lambda work, host: source.read(tables, work, host, whole),
    )
