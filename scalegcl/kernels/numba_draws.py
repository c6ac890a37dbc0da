"""The CPU's random draws: permutations, and samples of neighbours."""

import numpy as np
from numba import prange, uint64

from scalegcl.kernels.hashing import COIN_BITS, FEISTEL_ROUNDS, GOLDEN, MIX_1, MIX_2
from scalegcl.kernels.jit import Array, parallel, serial


@serial
def draw(key: int, first: int, second: int) -> int:
    """64 random bits for a key and two counters."""
    z = uint64(key) + ((uint64(first) << uint64(32)) | uint64(second)) * uint64(GOLDEN)
    z = (z ^ (z >> uint64(30))) * uint64(MIX_1)
    z = (z ^ (z >> uint64(27))) * uint64(MIX_2)
    return z ^ (z >> uint64(31))


@serial
def below(bits: int, limit: int) -> int:
    """An integer in range(limit), from random bits."""
    return np.int64(((bits >> uint64(32)) * uint64(limit)) >> uint64(32))


@serial
def survives(key: int, v: int, u: int, threshold: int) -> bool:
    """Whether the edge from v to u is kept."""
    return np.int64(draw(key, v, u) >> uint64(64 - COIN_BITS)) >= threshold


@serial
def shuffled(value: int, size: int, rows: int, columns: int, key: int) -> int:
    """A value's image under a random bijection of range(size): a Feistel network, repeated until it lands there."""
    row = np.int64(np.uint32(value) // np.uint32(columns))
    column = np.int64(np.uint32(value) % np.uint32(columns))
    while True:
        for turn in range(FEISTEL_ROUNDS):
            row += below(draw(key, 2 * turn, column), rows)
            row -= rows * (row >= rows)
            column += below(draw(key, 2 * turn + 1, row), columns)
            column -= columns * (column >= columns)
        if row * columns + column < size:
            return row * columns + column


@parallel
def permute(ids: Array, size: int, rows: int, columns: int, key: int, out: Array) -> None:
    """Write each id's image under the key's bijection of range(size)."""
    # With more ids than the range has, most are repeats, and looking them up is cheaper.
    images = np.empty(size if 2 * size <= len(ids) else 0, np.int32)
    for i in prange(len(images)):
        images[i] = shuffled(np.int32(i), size, rows, columns, key)
    for i in prange(len(ids)):
        if len(images):
            out[i] = images[ids[i]]
        else:
            out[i] = shuffled(ids[i], size, rows, columns, key)


@parallel
def sample(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    left: Array,
    right: Array,
    loops: bool,
    nodes: Array,
    key: int,
    drop_key: int,
    threshold: int,
    boost: float,
    index: Array,
    weight: Array,
) -> None:
    """Draw each node's neighbours without replacement, with the weights that keep their sum unbiased."""
    k = index.shape[1] - 1
    for i in prange(len(nodes)):
        v = nodes[i]
        degree = indptr[v + 1] - indptr[v]
        taken = min(degree, k)
        for j in range(taken):
            position = j
            if degree > k:  # Floyd's algorithm: k distinct positions in k draws
                position = below(draw(key, v, j), degree - k + j + 1)
                seen = False
                for earlier in range(j):
                    seen |= index[i, 1 + earlier] == position
                if seen:
                    position = degree - k + j
            index[i, 1 + j] = position
        share = left[v] * np.float32(degree) / np.float32(max(taken, 1)) * np.float32(boost)
        for j in range(k):
            edge = 0
            if j < taken:
                edge = indptr[v] + index[i, 1 + j]
            u = indices[edge] if j < taken else v
            if j < taken and (threshold == 0 or survives(drop_key, v, u, threshold)):
                index[i, 1 + j] = u
                if len(right):
                    weight[i, 1 + j] = share * right[u]
                else:
                    weight[i, 1 + j] = share
                if len(edge_weights):
                    weight[i, 1 + j] *= edge_weights[edge]
            else:
                index[i, 1 + j] = v
                weight[i, 1 + j] = 0
        index[i, 0] = v
        if loops:
            weight[i, 0] = left[v] * (right[v] if len(right) else np.float32(1))
        else:
            weight[i, 0] = 0


@serial
def deduplicate(index: Array) -> Array:
    """Renumber `index` in place, and return the distinct nodes, those of slot 0 first."""
    capacity = 16
    while capacity < 2 * index.size:
        capacity *= 2
    table = np.full(capacity, -1, np.int32)
    nodes = np.empty(index.size, np.int32)
    count = 0
    for low, high in ((0, 1), (1, index.shape[1])):
        for i in range(len(index)):
            for j in range(low, high):
                u = index[i, j]
                place = below(uint64(u) * uint64(GOLDEN), capacity)
                while table[place] >= 0 and nodes[table[place]] != u:
                    place = (place + 1) & (capacity - 1)
                if table[place] < 0:
                    table[place] = count
                    nodes[count] = u
                    count += 1
                index[i, j] = table[place]
    return nodes[:count]
