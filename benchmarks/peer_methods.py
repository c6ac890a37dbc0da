"""Other libraries' embeddings: `python peer_methods.py NAME EDGES.txt OUT.npy THREADS`. peers.py runs it.

It imports nothing of ours, since they need an environment of their own. Each has 128 columns, and its usual settings.
"""

import sys

import numpy as np
from scipy.sparse import csr_matrix

WIDTH = 128


def _adjacency(path: str) -> csr_matrix:
    edges = np.loadtxt(path, np.int64)
    matrix = csr_matrix((np.ones(len(edges), np.float32), edges.T), shape=(edges.max() + 1,) * 2)
    return matrix + matrix.T


def _by_number(names: list[str], rows: np.ndarray) -> np.ndarray:
    nodes = np.array(names).astype(np.int64)
    vectors = np.zeros((nodes.max() + 1, WIDTH), np.float32)
    vectors[nodes] = rows
    return vectors


def cleora(path: str, threads: int) -> np.ndarray:
    from pycleora import SparseMatrix, embed

    with open(path) as lines:
        graph = SparseMatrix.from_iterator(map(str.strip, lines), "complex::reflexive::node", num_workers=threads)
    return _by_number(graph.entity_ids, embed(graph, WIDTH))


def prone(path: str, threads: int) -> np.ndarray:
    from nodevectors import ProNE

    return ProNE(n_components=WIDTH, verbose=False).fit_transform(_adjacency(path))


def deepwalk(path: str, threads: int) -> np.ndarray:
    """10 walks of 40 steps from each node, and a window of 5."""
    from gensim.models import Word2Vec

    matrix = _adjacency(path)
    rng = np.random.default_rng(0)
    degrees = np.diff(matrix.indptr)
    steps = [rng.permutation(np.repeat(np.flatnonzero(degrees), 10))]
    for _ in range(39):
        steps.append(matrix.indices[matrix.indptr[steps[-1]] + rng.integers(degrees[steps[-1]])])
    model = Word2Vec(np.stack(steps, 1).tolist(), vector_size=WIDTH, min_count=1, sg=1, epochs=1, workers=threads)
    return _by_number(model.wv.index_to_key, model.wv.vectors)


def als(path: str, threads: int) -> np.ndarray:
    """Each edge's lower end is of the first type."""
    from implicit.als import AlternatingLeastSquares

    edges = np.loadtxt(path, np.int64)
    first = edges[:, 0]
    second = edges[:, 1] - edges[:, 0].max() - 1
    model = AlternatingLeastSquares(WIDTH, num_threads=threads, random_state=0, use_gpu=False)
    model.fit(csr_matrix((np.ones(len(edges), np.float32), (first, second))), show_progress=False)
    return np.concatenate([model.user_factors, model.item_factors])


if __name__ == "__main__":
    name, edges_file, out, thread_count = sys.argv[1:]
    method = {"cleora": cleora, "prone": prone, "deepwalk": deepwalk, "als": als}[name]
    np.save(out, method(edges_file, int(thread_count)))
