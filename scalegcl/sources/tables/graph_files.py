"""Formats that hold a whole graph, as a table of edges and one of nodes. SciPy and NetworkX parse them."""

import io
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import require
from scalegcl.graph.builder import check_sizes
from scalegcl.sources.tables.dialect import MATRIX_MARKET
from scalegcl.sources.tables.streams import suffix, unpacked
from scalegcl.storage.location import Location

HEAD_BYTES = 2**20
# The RAM that each takes for a byte of its file.
GROWTH = {"npz": 16, "mat": 16, "graphml": 24, "gml": 24, "adjlist": 80}
TWO_KINDS = "Write an edge table in which each kind's ids have a prefix of their own, such as user7 and item7."


@dataclass(frozen=True)
class WholeGraph:
    nodes: pa.Table
    edges: pa.Table | None = None  # None if the file's lines are read as a table
    edge_count: int | None = None
    unused: list[str] = field(default_factory=list)


def _numbered(name: object, shape: tuple[int, ...], first: int) -> pa.Table:
    if shape[0] != shape[1]:
        raise InputError(
            f"{name} is {shape[0]} × {shape[1]}, so its rows and columns are not the same nodes. {TWO_KINDS}"
        )
    check_sizes(str(name), shape[0], 1)
    return pa.table({"id": np.arange(first, first + shape[0])})


def _of_matrix(name: object, matrix: Any, unused: list[str]) -> WholeGraph:
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy would follow a damaged index out of its memory.
    nodes, (sources, targets) = _numbered(name, matrix.shape, 0), matrix.nonzero()
    return WholeGraph(nodes, pa.table({"source": sources, "target": targets}), unused=["the entries' values", *unused])


def _of_mat(file: Location, variables: dict[str, Any]) -> WholeGraph:
    arrays = {name: each for name, each in variables.items() if not name.startswith("__")}
    square = [
        name
        for name, each in arrays.items()
        if each.ndim == 2 and each.shape[0] == each.shape[1] > 1 and each.dtype.kind in "biuf"
    ]
    if len(square) != 1:
        found = " and ".join(square) or "none"
        raise InputError(f"{file} must hold one square matrix, and it holds {found}. Save the graph's alone.")
    return _of_matrix(file, arrays[square[0]], sorted(arrays.keys() - square))


def _attribute(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # They are of several types.
        return pa.array([None if value is None else str(value) for value in values])


def _of_networkx(graph: Any) -> WholeGraph:
    nodes = {"id": pa.array(map(str, graph), pa.string())}
    for name in dict.fromkeys(name for _, values in graph.nodes(data=True) for name in values):
        title = f"{name} attribute id" if name.lower() == "id" else name
        nodes[title] = _attribute([value for _, value in graph.nodes(data=name)])
    ends = [pa.array((str(edge[side]) for edge in graph.edges()), pa.string()) for side in (0, 1)]
    unused = {name for *_, values in graph.edges(data=True) for name in values}
    return WholeGraph(pa.table(nodes), pa.table(ends, ["source", "target"]), unused=sorted(unused))


def _adjacency_rows(file: Location, lines: list[str], comments: bool | None) -> list[str]:
    """Without their comments. NetworkX would also cut a line at a # within an id."""
    if comments is not False:
        lines = [re.sub(r"^\s*#.*|\s#(\s.*|$)", "", line) for line in lines]
    rows = list(filter(None, map(str.strip, lines)))
    if 2 * sum(bool(re.search(r"[,;:|]\s|^\S*[,;|]\S*$", row)) for row in rows) > len(rows):
        raise InputError(f"{file} must have only blanks between its ids. Replace the other separators.")
    return rows


def _parse(file: Location, kind: str, data: io.BytesIO, comments: bool | None) -> WholeGraph:
    import networkx
    from scipy import sparse
    from scipy.io import matlab

    try:
        if kind == "npz":
            return _of_matrix(file, sparse.load_npz(data), [])
        if kind == "mat":
            return _of_mat(file, matlab.loadmat(data))
        if kind == "graphml":
            if len(re.findall(rb"<graph[\s>]", data.getvalue())) > 1:
                raise InputError(f"{file} holds several graphs, or nested ones. Save one flat graph.")
            return _of_networkx(networkx.read_graphml(data))
        lines = data.getvalue().decode("utf-8-sig").splitlines()
        if kind == "adjlist":
            return _of_networkx(networkx.parse_adjlist(_adjacency_rows(file, lines, comments), comments="\0"))
        graph = networkx.parse_gml(lines, label=None)
        labels = networkx.get_node_attributes(graph, "label")
        # A GML id is only a number within the file, and a node's name is its label.
        named = len(set(map(str, labels.values()))) == len(graph)
        whole = _of_networkx(networkx.relabel_nodes(graph, labels) if named else graph)
        return WholeGraph(
            whole.nodes.drop_columns(["label"] if named and labels else []), whole.edges, None, whole.unused
        )
    except InputError:
        raise
    except (
        networkx.NetworkXException,
        matlab.MatReadError,
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        SyntaxError,
        NotImplementedError,
        EOFError,
        OSError,
    ) as error:
        cause = first_line(error).replace(f" {data}", "")
        raise InputError(f"{file} is truncated, or is not a graph in .{kind} format: {cause}") from error


def _of_matrix_market(file: Location, head: bytes) -> WholeGraph:
    from scipy.io import mminfo

    try:
        rows, columns, entries, layout, *_ = mminfo(io.BytesIO(head))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file} has a broken Matrix Market header: {first_line(error)}") from error
    if layout != "coordinate":
        raise InputError(f"{file} is a dense Matrix Market array. Save it in coordinate format.")
    return WholeGraph(_numbered(file, (rows, columns), 1), edge_count=entries)


def read(file: Location, memory: int, comments: bool | None) -> WholeGraph | None:
    """None if the file is just a table."""
    if not file.is_file():
        return None
    with unpacked(file) as stream:
        head, kind = stream.read(HEAD_BYTES), suffix(file, stream)
        if kind not in GROWTH:
            text = head.decode("utf-8-sig", "replace").lstrip()
            return _of_matrix_market(file, text.encode()) if re.match(MATRIX_MARKET, text) else None
        data = io.BytesIO()
        while head:  # A packed file does not say how large it is.
            data.write(head)
            require(
                f"Reading {file}", GROWTH[kind] * data.tell(), memory, "RAM", "Raise --memory, or save it as tables"
            )
            head = stream.read(data.tell())
    data.seek(0)
    return _parse(file, kind, data, comments)
