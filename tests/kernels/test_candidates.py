import numpy as np
import pytest
import scipy.sparse as sp

from scalegcl.kernels import numba_candidates as kernel
from tests.support import close

NODES = 60
ASKERS = np.arange(NODES)


def matrices(hub=False):
    """A random graph, and the same with a strength on each edge."""
    rng = np.random.default_rng(0)
    linked = rng.random((NODES, NODES)) < 0.04
    linked[0] |= hub
    linked = np.triu(linked, 1)
    plain = sp.csr_array((linked | linked.T).astype(np.float64))
    return plain, sp.csr_array((rng.random(plain.nnz), plain.indices, plain.indptr), plain.shape)


def candidates(plain, strong, budget, each=NODES, repeats=True, appeal=None):
    scratch = kernel.new_scratch(NODES, 4, budget)
    found = kernel.candidates(
        *(plain.indptr.astype(np.int64), plain.indices, strong.data[:, None].astype(np.float32)),
        *(ASKERS, ASKERS[:, None], np.ones((NODES, 1), np.float32), np.arange(3), np.array([1]), budget, each),
        *(np.ones(NODES, np.float32) if appeal is None else appeal, repeats, np.empty((0, 0), np.int32)),
        *(np.empty((NODES, 0), np.int32), np.zeros(NODES + 1, np.int64), ASKERS[:0], scratch),
    )
    assert not scratch[0].any()
    ends, nodes, is_linked, signals = found
    return np.repeat(ASKERS, np.diff(ends)), nodes, is_linked, signals


def products(plain, strong):
    """Hop by hop, each channel's matrix."""
    half = sp.diags_array(plain.sum(1).clip(1) ** -0.5)
    one = [plain, plain, plain, strong]
    dampings = [half, half @ half, half, half]
    two = [matrix @ damping @ matrix for matrix, damping in zip(one, dampings, strict=True)]
    three = [sums @ damping @ matrix for sums, damping, matrix in zip(two, dampings, one, strict=True)]
    three[2] = (two[2] @ half).power(2) @ plain
    return np.stack([each.toarray() for each in (*one, *two, *three)], 2)


def test_without_a_bound_the_signals_are_sparse_matrix_products():
    plain, strong = matrices()
    askers, nodes, is_linked, signals = candidates(plain, strong, 4096)
    expected = products(plain, strong)
    close(signals, expected[askers, nodes], 1e-5)
    reached = expected.any(2) & ~np.eye(NODES, dtype=bool)
    assert sorted(zip(askers, nodes, strict=True)) == sorted(zip(*reached.nonzero(), strict=True))
    assert (is_linked == plain.toarray()[askers, nodes]).all()


def test_the_candidates_are_the_best_allowed_ones():
    plain, strong = matrices(hub=True)
    appeal = (ASKERS % 2).astype(np.float32)
    askers, nodes, is_linked, _ = candidates(plain, strong, 4096, each=3, repeats=False, appeal=appeal)
    assert not is_linked.any() and (nodes % 2).all() and (askers != nodes).all() and np.bincount(askers).max() <= 6
    three_hops = products(plain, strong)[:, :, 9] * appeal * (plain.toarray() + np.eye(NODES) == 0)
    for asker in range(1, NODES):
        assert three_hops[asker, nodes[askers == asker]].max() >= three_hops[asker].max() / 1.13


@pytest.mark.parametrize("budget", [8, 32])
def test_a_hop_through_a_hub_keeps_to_its_budget(budget):
    plain, strong = matrices(hub=True)
    askers, nodes, _, signals = candidates(plain, strong, budget)
    assert (signals <= products(plain, strong)[askers, nodes] + 1e-5).all()
    for hop in range(3):
        reached = np.bincount(askers, signals[:, 4 * hop] > 0)
        assert reached.min() > 0 and reached.max() <= budget


def test_the_best_rows_are_in_order():
    best = kernel.best_rows(np.float32([1, 5, 3, 4, 9]), np.array([0, 4, 4, 5]), 3)
    assert best.tolist() == [[1, 3, 2], [-1, -1, -1], [4, -1, -1]]
