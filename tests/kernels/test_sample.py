import numpy as np
import pytest
import torch
from scipy import stats

from scalegcl import kernels
from scalegcl.kernels import cpu, numba_draws
from scalegcl.kernels.keys import EdgeDrop, Key
from tests.support import adjacency, close, normalised, random_edges, topology_of

A = adjacency(random_edges(30, 150), 30)
NODES = torch.arange(30, dtype=torch.int32)


def as_matrix(index, weight):
    return torch.zeros(len(index), len(A)).double().scatter_add_(1, index.long().cpu(), weight.double().cpu())


@pytest.mark.parametrize("weighting", ["gcn", "mean"])
def test_full_fan_out_is_exact(device, weighting):
    nodes = NODES.to(device)
    sample = kernels.backend(nodes).sample(topology_of(A, weighting, device), nodes, 29, Key.of(0), None)
    close(as_matrix(*sample), normalised(A, weighting))


@pytest.mark.parametrize(("k", "rate"), [(1, 0), (3, 0), (3, 0.4)])
def test_the_sampled_sum_is_unbiased(k, rate):
    topology = topology_of(A)
    keys = [Key.of(7, step) for step in range(4000)]
    draws = [as_matrix(*cpu.sample(topology, NODES, k, key, EdgeDrop(key.child("drop"), rate))) for key in keys]
    draws = torch.stack(draws)
    error = (draws.mean(0) - normalised(A)).abs()
    assert (error <= 4.5 * draws.std(0) / len(keys) ** 0.5 + 1e-6).all()


def test_neighbours_are_distinct_and_every_subset_is_equally_likely():
    star = adjacency(np.array([[0, leaf] for leaf in range(1, 8)]), 8)
    topology = topology_of(star)
    counts = {}
    for step in range(7000):
        index, _ = cpu.sample(topology, NODES[:1], 3, Key.of(1, step), None)
        own, *drawn = index[0].tolist()
        assert own == 0 and len(set(drawn) - {0}) == 3
        counts[frozenset(drawn)] = counts.get(frozenset(drawn), 0) + 1
    assert len(counts) == 35
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("k", [1, 3, 12])
@pytest.mark.parametrize("rate", [0, 0.3])
def test_numba_and_triton_draw_the_same_sample(triton_device, k, rate):
    from scalegcl.kernels import gpu

    key = Key.of(2**62 + 5, 3).child("hop", 1)
    if rate:
        drop = EdgeDrop(key.child("drop"), rate)
    else:
        drop = None
    index, weight = cpu.sample(topology_of(A), NODES, k, key, drop)
    other = gpu.sample(topology_of(A, device=triton_device), NODES.to(triton_device), k, key, drop)
    assert torch.equal(index, other[0].cpu())
    close(other[1], weight, 1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 17, 1000, 1025])
def test_permute_is_a_bijection_and_the_same_on_both_devices(device, size):
    ids = torch.arange(size, dtype=torch.int32)
    images = kernels.backend(ids.to(device)).permute(ids.to(device), size, Key.of(3)).cpu()
    assert sorted(images.tolist()) == ids.tolist()
    assert torch.equal(images, cpu.permute(ids, size, Key.of(3)))
    assert torch.equal(images.repeat(3), cpu.permute(ids.repeat(3), size, Key.of(3)))


def test_permute_stays_in_range_at_the_largest_size(device):
    size = 2**31 - 1
    ids = (size - 1 - torch.arange(500)).int()
    images = kernels.backend(ids.to(device)).permute(ids.to(device), size, Key.of(3)).cpu()
    assert images.min() >= 0 and len(images.unique()) == 500
    assert torch.equal(images, cpu.permute(ids, size, Key.of(3)))


def test_a_node_is_equally_likely_to_land_anywhere():
    images = torch.stack([cpu.permute(NODES, 30, Key.of(0, step)) for step in range(3000)])
    counts = torch.stack([column.bincount(minlength=30) for column in images.T])
    assert stats.chisquare(counts.flatten(), ddof=58).pvalue > 0.001


def test_torch_and_numba_hash_alike():
    key = Key.of(5, 9).child("x")
    first = torch.arange(50) * 40_000_000
    second = torch.arange(50)
    bits = [numba_draws.draw(np.uint64(key.word()), a, b) for a, b in zip(first.numpy(), second.numpy(), strict=True)]
    assert key.uniform(first, second).tolist() == [((int(word) >> 41) + 0.5) / 2**23 for word in bits]


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_a_mask_drops_its_share_and_is_the_same_on_both_devices(device, rate):
    values = torch.arange(1.0, 5001)
    key = Key.of(5, 9).child("mask")
    masked = kernels.of(device).mask(values.to(device), rate, key).cpu()
    assert torch.equal(masked, torch.where(key.uniform(torch.arange(5000)) < rate, 0, values))
    assert stats.binomtest(int((masked == 0).sum()), 5000, rate).pvalue > 0.001


def test_deduplication_keeps_the_table_and_puts_own_nodes_first():
    index, _ = cpu.sample(topology_of(A), NODES[[9, 2, 29]], 4, Key.of(0), None)
    nodes, positions = cpu.deduplicate(index)
    assert torch.equal(nodes[positions.long()], index)
    assert nodes[:3].tolist() == [9, 2, 29] and len(nodes) == len(index.unique())
