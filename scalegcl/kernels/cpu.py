"""The kernels on the CPU, on Numba's threads. `protocol.Kernels` says what each one does."""

from math import prod

import numba
import numpy as np
import torch
from torch import Tensor

from scalegcl.kernels import numba_draws, numba_sums
from scalegcl.kernels.hashing import feistel_sides
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import PLAIN_HOP, Activation, Affine, Block, Hop, Topology
from scalegcl.storage.uncached import whole_pages

_ABSENT = np.empty(0, np.float32)
_SPREAD_TASKS = 64  # Fixed, so that the order of the partial sums does not depend on the threads.
ROUND = 128
PIECE_ROWS = 4096


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An empty tensor. A large one is on huge pages, since faulting in small ones costs as much as a product."""
    size = prod(shape) * dtype.itemsize
    if size < 2**22:
        return torch.empty(shape, dtype=dtype)
    storage = torch.from_numpy(whole_pages(size)).untyped_storage()  # A disk can then take it without a copy.
    return torch.empty(0, dtype=dtype).set_(storage).resize_(shape)  # Autograd forbids writing to a view.


def _array(tensor: Tensor | None) -> np.ndarray:
    if tensor is None:
        return _ABSENT
    array = tensor.detach().contiguous().numpy()
    if array.dtype == np.float16:
        return array.view(np.uint16)
    return array


def _adjacency(topology: Topology) -> tuple[object, ...]:
    arrays = topology.indptr, topology.indices, topology.weights, topology.left, topology.right
    return *map(_array, arrays), topology.loops


def _coins(drop: EdgeDrop | None) -> tuple[np.uint64, int, float]:
    if drop is None:
        return np.uint64(0), 0, 1.0
    return np.uint64(drop.key.word()), drop.threshold, drop.boost


def _index(block: Block) -> np.ndarray:
    if block.index is None:
        return np.arange(block.weight.numel(), dtype=np.int32).reshape(block.weight.shape)
    return _array(block.index)


def _activation(activation: Activation | None, width: int) -> tuple[np.ndarray, np.float32]:
    if activation is None:
        return np.zeros(width, np.float32), np.float32(1)
    return _array(activation.bias), np.float32(activation.slope.item())


def permute(ids: Tensor, size: int, key: Key) -> Tensor:
    out = torch.empty(ids.shape, dtype=torch.int32)
    numba_draws.permute(_array(ids).ravel(), size, *feistel_sides(size), np.uint64(key.word()), _array(out).ravel())
    return out


def mask(values: Tensor, rate: float, key: Key) -> Tensor:
    return values * (key.uniform(torch.arange(len(values))) >= rate)


def walk(indptr: Tensor, indices: Tensor, nodes: Tensor, steps: int, key: Key) -> Tensor:
    if not len(indices):
        return nodes
    for draw in key.uniform(nodes[:, None], torch.arange(steps)).double().T:
        first = indptr[nodes]
        degree = indptr[nodes + 1] - first
        place = (first + (draw * degree).long()).clamp(max=len(indices) - 1)
        nodes = torch.where(degree > 0, indices[place], nodes)
    return nodes


def sample(topology: Topology, nodes: Tensor, k: int, key: Key, drop: EdgeDrop | None) -> tuple[Tensor, Tensor]:
    index = torch.empty(len(nodes), 1 + k, dtype=torch.int32)
    weight = torch.empty(len(nodes), 1 + k)
    word = np.uint64(key.word())
    numba_draws.sample(*_adjacency(topology), _array(nodes), word, *_coins(drop), _array(index), _array(weight))
    return index, weight


def deduplicate(index: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct nodes of a sample, and the sample as positions among them."""
    positions = index.clone()
    return torch.from_numpy(numba_draws.deduplicate(_array(positions))), positions


def gather_features(x: Tensor, index: Tensor, weight: Tensor, affine: Affine, dtype: torch.dtype) -> Tensor:
    out = empty((len(index), x.shape[1]), torch.float32, x.device)
    arrays = map(_array, (x, index, weight, affine.row_scale, affine.shift, affine.gain))
    numba_sums.gather_features(*arrays, _array(out))
    return out.to(dtype)


def take_rows(x: Tensor, index: Tensor, out: Tensor) -> Tensor:
    """x[index], for rows that lie far apart. torch and NumPy wait for each in turn."""
    numba_sums.move_rows(_array(x), _array(index), _array(out), False)
    return out


def put_rows(x: Tensor, index: Tensor, rows: Tensor) -> None:
    """x[index] = rows, for rows that lie far apart."""
    numba_sums.move_rows(_array(x), _array(index), _array(rows), True)


def aggregate(x: Tensor, block: Block, activation: Activation | None) -> Tensor:
    out = empty((len(block.weight), x.shape[1]), x.dtype, x.device)
    applied = _activation(activation, x.shape[1])
    numba_sums.aggregate(_array(x), _index(block), _array(block.weight), *applied, _array(out))
    return out


def spread(
    grad: Tensor, x: Tensor, block: Block, activation: Activation | None, out: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    transposed = numba_sums.transpose_block(_index(block), _array(block.weight), len(x))
    sums, slope_sums = torch.zeros(2, _SPREAD_TASKS, x.shape[1])
    applied = _activation(activation, x.shape[1])
    numba_sums.spread(_array(grad), *transposed, _array(x), *applied, *map(_array, (out, sums, slope_sums)))
    if activation:
        return sums.sum(0), slope_sums.sum().view(1)
    return None, None


def recurring_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b by oneDNN. On AMD's cores it is twice as fast as MKL, torch's choice, but it keeps code for each shape."""
    suits = a.is_cpu and a.dtype == torch.float32 and a.numel() and b.numel()
    if not suits or not torch.backends.mkldnn.is_available():
        return a @ b
    return torch.ops.mkldnn._linear_pointwise(a.detach(), b.detach().T, None, "none", [], "")


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. The round shapes are those that recur: whole batches and pieces, and not samples."""
    is_round = all(size >= ROUND and size % ROUND == 0 for size in (*a.shape, b.shape[1]))
    if is_round:
        return recurring_product(a, b)
    return a @ b


rounded_product = product


def sample_product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, where a sample's rows are a's rows or its columns. They are cut into pieces whose shapes recur."""
    if len(a) > a.shape[1]:
        out = empty((len(a), b.shape[1]), a.dtype, a.device)
        for target, rows in zip(out.split(PIECE_ROWS), a.split(PIECE_ROWS), strict=True):
            target.copy_(product(rows, b))
        return out
    out = a.new_zeros(len(a), b.shape[1])
    for columns, rows in zip(a.split(PIECE_ROWS, 1), b.split(PIECE_ROWS), strict=True):
        out += product(columns, rows)
    return out


def add_affine(h: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, mass: Tensor | None = None) -> Tensor:
    return h + x @ matrix + (bias if mass is None else mass[:, None] * bias)


def propagate(topology: Topology, x: Tensor, drop: EdgeDrop | None, out: Tensor, hop: Hop = PLAIN_HOP) -> Tensor:
    indptr = _array(topology.indptr)
    bounds = np.searchsorted(indptr, np.linspace(0, indptr[-1], numba.get_num_threads() + 1).astype(np.int64))
    bounds[-1] = topology.num_nodes
    coins = *_coins(drop), drop is not None and drop.flipped
    mix = np.float32(hop.gain), np.float32(hop.own), np.float32(hop.kept)
    numba_sums.propagate(*_adjacency(topology), topology.first, bounds, *coins, mix, _array(x), _array(out))
    return out
