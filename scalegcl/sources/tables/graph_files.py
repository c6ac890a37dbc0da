"""Formats that hold a whole graph, as a table of edges and one of nodes. SciPy and NetworkX parse them."""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import MOST_NESTED, InputError, first_line
from scalegcl.base.parallel import spans
from scalegcl.base.sizes import require
from scalegcl.graph.builder import check_sizes
from scalegcl.sources.tables import networkx_files
from scalegcl.sources.tables.dialect import MATRIX_MARKET
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.streams import decoded, suffix, unpacked
from scalegcl.sources.tables.workbooks import is_workbook
from scalegcl.storage.location import Location

HEAD_BYTES = 2**20
# The RAM that each takes for a byte of its file.
GROWTH = {"npz": 16, "mat": 16, "graphml": 24, "gml": 24, "gexf": 24, "pajek": 80, "json": 24, "adjlist": 80}
UNPACKED_GROWTH = 8  # for a byte of the arrays in an .npz or a .mat
NODE_BYTES = 64  # of RAM, for each node that a matrix has
TOO_LARGE = "Raise --memory, or save it as tables"
MAT_HEADER_BYTES = 128
MAT_COMPRESSED = 15
LABEL_VARIABLES = "group", "label", "labels", "gnd", "y"


@dataclass(frozen=True)
class WholeGraph:
    nodes: list[pa.Table]  # those of each end, or one table for both
    edges: pa.Table | None = None  # None if the file's lines are read as a table
    edge_count: int | None = None
    unused: list[str] = field(default_factory=list)
    directed: bool | None = None
    types: tuple[str, str] | None = None
    typed: bool = False  # whether its columns' types are the user's


def _numbered(name: object, shape: tuple[int, ...], first: int, two_types: bool, memory: int) -> WholeGraph:
    if len(shape) != 2:
        raise InputError(f"{name} has the shape {shape}, and a graph's matrix needs rows and columns.")
    for size in shape:
        check_sizes(str(name), size, 1)
    require(f"Numbering the {max(shape):,} nodes of {name}", NODE_BYTES * max(shape), memory, "RAM", TOO_LARGE)
    nodes = [pa.table({"id": np.arange(first, first + size)}) for size in shape]
    return WholeGraph(nodes, types=("row", "column")) if two_types or shape[0] != shape[1] else WholeGraph(nodes[:1])


def of_matrix(name: object, matrix: Any, memory: int, two_types: bool = False) -> WholeGraph:
    from scipy import sparse

    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy would follow a damaged index out of its memory.
    whole, entries = _numbered(name, matrix.shape, 0, two_types, memory), sparse.coo_array(matrix, copy=True)
    entries.data[entries.data != entries.data] = 0  # NaN in a pivot table is no entry.
    entries.sum_duplicates()
    entries.eliminate_zeros()
    weights = {"weight": entries.data.astype(float)} if entries.dtype.kind != "c" and (entries.data != 1).any() else {}
    return replace(whole, edges=pa.table({"source": entries.row, "target": entries.col} | weights))


def _classes(values: Any) -> pa.Array:
    """A column of classes, or a row of flags for each node."""
    from scipy import sparse

    if 1 in values.shape:
        return pa.array((values.toarray() if sparse.issparse(values) else values).ravel())
    flags = sparse.csr_array(values != 0)
    return pa.ListArray.from_arrays(flags.indptr, flags.indices)


def _of_mat(file: Location, variables: dict[str, Any], two_types: bool, memory: int) -> WholeGraph:
    arrays = {name: each for name, each in variables.items() if not name.startswith("__")}
    numeric = {name: each for name, each in arrays.items() if each.ndim == 2 and each.dtype.kind in "biuf"}
    found = [name for name, each in numeric.items() if each.shape[0] == each.shape[1] > 1] or list(numeric)
    if len(found) != 1:
        raise InputError(
            f"{file} must hold one matrix of edges, and it holds {' and '.join(found) or 'none'}. Save that alone."
        )
    whole = of_matrix(file, numeric.pop(found[0]), memory, two_types)
    rows = len(whole.nodes[0])
    fitting = (name for name, each in numeric.items() if each.shape[0] == rows or each.shape == (1, rows))
    if name := next((name for name in fitting if name.lower() in LABEL_VARIABLES), None):
        whole.nodes[0] = whole.nodes[0].append_column("label", _classes(numeric[name]))
    return replace(whole, unused=sorted(arrays.keys() - {*found, name}))


def _attribute(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # They are of several types.
        return pa.array([None if value is None else str(value) for value in values])


def of_networkx(graph: Any) -> WholeGraph:
    nodes = {"id": pa.array(map(str, graph), pa.string())}
    for name in dict.fromkeys(name for _, values in graph.nodes(data=True) for name in values):
        title = f"{name} attribute id" if str(name).lower() == "id" else str(name)
        nodes[title] = _attribute([values.get(name) for _, values in graph.nodes(data=True)])
    rows = list(graph.edges(data=True))
    edges = {
        end: pa.array((str(row[side]) for row in rows), pa.string()) for side, end in enumerate(("source", "target"))
    }
    for name in dict.fromkeys(name for *_, values in rows for name in values):
        title = f"{name} attribute" if str(name).lower() in edges else str(name)
        edges[title] = _attribute([values.get(name, 1 if name == "weight" else None) for *_, values in rows])
    return WholeGraph([pa.table(nodes)], pa.table(edges), directed=graph.is_directed())


def _of_adjacency(rows: list[str], two_types: bool) -> WholeGraph:
    lists = pc.utf8_split_whitespace(pa.array(rows, pa.string()))
    heads, rest = pc.list_element(lists, 0), pc.list_slice(lists, 1)
    edges = pa.table({"source": heads.take(pc.list_parent_indices(rest)), "target": rest.flatten()})
    return WholeGraph([pa.table({"id": (heads if two_types else lists.flatten()).unique()})], edges)


def _adjacency_rows(file: Location, lines: list[str], comments: bool | None) -> list[str]:
    """Without their comments. NetworkX's reader would cut a line at a # within an id, and merge two types."""
    if comments is not False:
        lines = [re.sub(r"^\s*#.*|\s#(\s.*|$)", "", line) for line in lines]
    rows = list(filter(None, map(str.strip, lines)))
    if 2 * sum(bool(re.search(r"[,;:|]\s|^\S*[,;|]\S*$", row)) for row in rows) > len(rows):
        raise InputError(f"{file} must have only blanks between its ids. Replace the other separators.")
    return rows


def _mat_pieces(content: bytes) -> Iterator[int]:
    """The sizes of what a MATLAB file's compressed variables unpack to, a piece at a time."""
    order = "<" if content[126:128] == b"IM" else ">"
    start = MAT_HEADER_BYTES
    while start + 8 <= len(content):
        kind, size = struct.unpack_from(f"{order}II", content, start)
        start += 8
        if kind == MAT_COMPRESSED:
            inflater = zlib.decompressobj()
            for low, high in spans(min(size, len(content) - start), 2**14):
                yield len(inflater.decompress(content[start + low : start + high]))
        start += size


def _check_unpacked(file: Location, sizes: Iterable[int], memory: int) -> None:
    for total in accumulate(sizes):
        require(f"Unpacking {file}", UNPACKED_GROWTH * total, memory, "RAM", TOO_LARGE)


def _parse(
    file: Location, kind: str, data: io.BytesIO, comments: bool | None, two_types: bool, memory: int
) -> WholeGraph:
    import networkx
    from scipy import sparse
    from scipy.io import matlab

    if two_types and kind in networkx_files.FORMATS:
        raise InputError(f"The nodes of {file} share one id space, so leave --source-type and --target-type out.")
    try:
        if kind == "npz":
            _check_unpacked(file, (member.file_size for member in zipfile.ZipFile(data).infolist()), memory)
            data.seek(0)
            return of_matrix(file, sparse.load_npz(data), memory, two_types)
        if kind == "mat":
            _check_unpacked(file, _mat_pieces(data.getvalue()), memory)
            return _of_mat(file, matlab.loadmat(data), two_types, memory)
        if kind == "adjlist":
            lines = decoded(file, data.getvalue()).splitlines()
            return _of_adjacency(_adjacency_rows(file, lines, comments), two_types)
        return of_networkx(networkx_files.parse(file, kind, data.getvalue()))
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{file} has lists nested past the limit of {MOST_NESTED} deep.") from None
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
        StopIteration,
        OSError,
    ) as error:
        cause = first_line(error).replace(f" {data}", "")
        if isinstance(error, networkx.NetworkXException) and "EOF" not in cause:
            raise InputError(f"NetworkX cannot read {file} as {networkx_files.FORMATS[kind]}: {cause}") from error
        raise InputError(f"{file} is truncated, or is not a graph in .{kind} format: {cause}") from error


def _of_matrix_market(file: Location, head: bytes, two_types: bool, memory: int) -> WholeGraph:
    from scipy.io import mminfo

    try:
        rows, columns, entries, layout, _, symmetry = mminfo(io.BytesIO(head))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file} has a broken Matrix Market header: {first_line(error)}") from error
    if layout != "coordinate":
        raise InputError(f"{file} is a dense Matrix Market array. Save it in coordinate format.")
    whole = _numbered(file, (rows, columns), 1, two_types, memory)
    return replace(whole, edge_count=entries, directed=None if symmetry == "general" else False)


def _kind_by_content(text: str) -> str:
    if re.match(MATRIX_MARKET, text):
        return "mtx"
    if re.match(r"(?i)(%[^\n]*\s+)*(\*network[^\n]*\s+)?\*vertices\s+\d", text[:4096]):
        return "pajek"
    first_line_is_an_object = re.match(r"\{[^\n]*\}\s*\n\s*\{", text)
    has_lists = re.search(r'"(nodes|links|edges)"\s*:\s*[\[{]', text)
    return "json" if text.startswith("{") and has_lists and not first_line_is_an_object else ""


def read(spec: Tables, memory: int) -> WholeGraph | None:
    """None if the file is just a table."""
    file, two_types = Location(spec.edges), (spec.source_type or "").casefold() != (spec.target_type or "").casefold()
    if not file.is_file() or is_workbook(file):
        return None
    with unpacked(file) as stream:
        head, kind = stream.read(HEAD_BYTES), suffix(file, stream)
        text = head.decode("utf-8-sig", "replace").lstrip()
        if kind not in GROWTH or kind == "json":
            kind = _kind_by_content(text)
        if kind == "mtx":
            return _of_matrix_market(file, text.encode(), two_types, memory)
        if not kind:
            return None
        data = io.BytesIO()
        while head:  # A packed file does not say how large it is.
            data.write(head)
            require(f"Reading {file}", GROWTH[kind] * data.tell(), memory, "RAM", TOO_LARGE)
            head = stream.read(data.tell())
    data.seek(0)
    return _parse(file, kind, data, spec.comments, two_types, memory)
