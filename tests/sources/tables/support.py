import pyarrow as pa
import pyarrow.parquet as pq

from scalegcl.model.encoding import Encoding
from scalegcl.sources import prepare
from scalegcl.sources.tables.spec import Tables
from tests.support import RESOURCES, temporary_folder


def write(content, name):
    path = temporary_folder() / name
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path := path.with_suffix(".parquet"))
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(edges, nodes=None, **options):
    """Each table is a path, a file's text or bytes, or columns for a Parquet file."""
    tables = {"edges": edges, "nodes": nodes}
    paths = {
        role: write(each, f"{role}.csv") if isinstance(each, str | bytes | dict) else each
        for role, each in tables.items()
    }
    spec = Tables(**{role: str(path) for role, path in paths.items() if path}, **options)
    return prepare.load(prepare.find(spec), RESOURCES)


def features_of(graph):
    """Dense, whether or not the store holds them so."""
    return Encoding().view(graph, RESOURCES).features


def ids_of(graph):
    return graph.ids(0, graph.num_nodes).to_pylist()


def edges_of(graph):
    ids = ids_of(graph)
    return {
        frozenset((ids[v], ids[u]))
        for v in range(len(ids))
        for u in graph.indices[graph.indptr[v] : graph.indptr[v + 1]]
    }
