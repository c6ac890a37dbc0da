import pytest
import torch

from scalegcl import kernels
from scalegcl.machine.device import CPU
from scalegcl.machine.workers import WorkerGroup
from tests.support import (
    PADDED,
    close,
    dense,
    dense_encode,
    device_at,
    normalised,
    random_edges,
    scaled,
    small_graph,
    store,
    trainer_for,
)

ENCODERS = [
    {"layers": 1, "scaling": "row"},
    {"layers": 3},
    {"layers": 3, "skip": True, "activation": "relu", "hidden_ratio": 2},
    {"layers": 2, "skip": True, "layer_norm": True, "scaling": "standardize"},
    {"layers": 2, "kind": "sage", "scaling": "center"},
]


def with_gradients(out, encoder):
    probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    return out, *torch.autograd.grad(out, [each for each in encoder.parameters() if each.requires_grad], probe)


def assert_equals_dense_maths(graph, trainer, walk=0):
    encoder = trainer.method.encoder
    batch = trainer.loader.batch(0)
    view = batch.view(feature_drop=0.3, walk=walk).corrupted()
    topology = batch.inputs.topology
    seeds = kernels.backend(batch.seeds).walk(
        topology.indptr, topology.indices, batch.seeds, walk, view.key.child("walk")
    )
    assert not walk or len(seeds.unique()) < len(seeds), "some walks must end at one node"
    moved = view.feature_rows(torch.arange(graph.num_nodes, dtype=torch.int32, device=batch.seeds.device))
    kept = view.key.child("mask").uniform(torch.arange(graph.shape.features)) >= 0.3
    x = scaled(encoder, graph.features)[moved.long().cpu()] * kept
    expected = dense_encode(encoder, normalised(dense(graph), encoder.weighting), x)[seeds.long().cpu()]
    for one, other in zip(
        with_gradients(view.encode(encoder), encoder), with_gradients(expected, encoder), strict=True
    ):
        close(one, other, 1e-4)


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
@pytest.mark.parametrize("full_batch", [False, True])
def test_full_fan_out_gives_the_dense_output_and_gradients(device, encoder, full_batch):
    graph = small_graph(nodes=12, edges=20)
    sampler = {"full_batch": full_batch, "batch_size": 5, "num_neighbors": graph.manifest["counts"]["max_degree"]}
    assert_equals_dense_maths(graph, trainer_for(graph, {"encoder": encoder, "sampler": sampler}, device_at(device)))


@pytest.mark.parametrize("layout", ["full", "padded", "deduplicated"])
@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
def test_a_walked_view_gives_the_rows_of_the_walks_ends(encoder, layout):
    graph = small_graph(nodes=12, edges=20)
    sampler = {"full_batch": layout == "full", "num_neighbors": 11}
    trainer = trainer_for(graph, {"encoder": encoder, "sampler": sampler}, PADDED if layout == "padded" else CPU)
    assert_equals_dense_maths(graph, trainer, walk=2)


@pytest.mark.parametrize("scaling", ["row", "auto"])
def test_full_batch_on_sparse_features_gives_the_dense_output_and_gradients(scaling):
    x = (torch.rand(30, 50, generator=torch.Generator().manual_seed(0)) < 0.025).float().numpy()
    graph = store(random_edges(30, 60), x)
    trainer = trainer_for(graph, {"sampler.full_batch": True, "encoder": {"scaling": scaling, "skip": True}})
    assert_equals_dense_maths(graph, trainer)
    assert isinstance(trainer.loader.inputs._whole, tuple)


@pytest.mark.parametrize("encoder", ENCODERS[1:], ids=str)
def test_padded_equals_deduplicated(encoder):
    graph = small_graph(edges=300)
    results = []
    for padded in (False, True):
        trainer = trainer_for(
            graph, {"encoder": encoder, "sampler": {"batch_size": 9, "num_neighbors": 3}}, PADDED if padded else CPU
        )
        view = trainer.loader.batch(2).view(edge_drop=0.2)
        assert (view.sample.blocks[0].index is None) == padded
        results.append(with_gradients(view.encode(trainer.method.encoder), trainer.method.encoder))
    for one, other in zip(*results, strict=True):
        close(one, other)


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
def test_one_pass_over_both_groups_equals_two(encoder):
    settings = {"encoder": encoder, "sampler": {"batch_size": 9, "num_neighbors": 3}}
    trainer = trainer_for(small_graph(edges=300), settings, PADDED)
    view = trainer.loader.batch(2).view(0.3, 0.2)
    encoder = trainer.method.encoder
    (both,) = view.encode_both(encoder)
    apart = torch.cat([view.encode(encoder), view.corrupted().encode(encoder)])
    for one, other in zip(with_gradients(both, encoder), with_gradients(apart, encoder), strict=True):
        close(one, other)


@pytest.mark.parametrize("size", [1, 3])
def test_every_node_is_a_seed_exactly_once_an_epoch(size):
    graph = small_graph(nodes=41)
    loaders = [
        trainer_for(graph, {"sampler.batch_size": 8}, workers=WorkerGroup(rank, size)).loader for rank in range(size)
    ]
    epochs = [
        torch.cat([loader.batch(step).seeds for step in range(first, first + 6) for loader in loaders]).tolist()
        for first in (0, 6)
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(41))
    assert epochs[0] != epochs[1]


def test_views_differ_within_a_step_and_between_steps():
    loader = trainer_for(small_graph(edges=400, features=64), {"sampler.num_neighbors": 2}).loader
    first = loader.batch(0)
    gains = [first.view(0.5).gain, first.view(0.5).gain, loader.batch(1).view(0.5).gain]
    assert len({tuple(gain.tolist()) for gain in gains}) == 3
    assert torch.equal(loader.batch(0).view(0.5).gain, gains[0])


def test_a_view_masks_the_share_of_columns_that_was_asked_for():
    gain = trainer_for(small_graph(features=2000)).loader.batch(0).view(feature_drop=0.1).gain
    assert 150 < (gain == 0).sum() < 250
