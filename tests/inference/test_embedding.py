import os

import numpy as np
import pytest
import torch

from scalegcl.base.settings import EmbedSettings
from scalegcl.graph.adjacency import Adjacency
from scalegcl.inference import embedding
from scalegcl.inference.engine import Engine
from scalegcl.inference.powers import Power
from scalegcl.inference.tiles import ComputedTiles, FileTiles, Layout
from scalegcl.machine.device import CPU
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling.trainers import new_encoder
from scalegcl.storage.location import Location
from tests.sampling.test_views import ENCODERS
from tests.support import (
    close,
    dense,
    dense_encode,
    device_at,
    normalised,
    perturbed,
    plain_vectors,
    scaled,
    small_graph,
    store,
    trainer_for,
    workspace,
)


def engine_for(space, layout, device=CPU):
    return Engine(space.graph.adjacency, layout, device, space.workers, space.scratch)


def dense_z(space, encoder):
    a = dense(space.graph)
    h = dense_encode(encoder, normalised(a, encoder.weighting), scaled(encoder, space.graph.features))
    if space.settings.embed.hops:
        z = h + normalised(a).matrix_power(space.settings.embed.hops) @ h
    else:
        z = h
    own = int(z.shape[1] * space.settings.embed.own_share)
    if own:
        alone = dense_encode(encoder, normalised(0 * a, encoder.weighting), scaled(encoder, space.graph.features))
        z[:, -own:] = 0.3 * z[:, :-own].norm(dim=1, keepdim=True) * torch.nn.functional.normalize(alone[:, -own:])
    if space.settings.embed.unit_rows:
        return torch.nn.functional.normalize(z)
    return z


def assert_exact(space, layout, device=CPU, tolerance=2e-5):
    encoder = perturbed(new_encoder(space))
    z = plain_vectors(engine_for(space, layout, device), encoder, space)
    close(z.take(np.arange(space.graph.num_nodes)), dense_z(space, encoder), tolerance)


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
@pytest.mark.parametrize(
    "layout",
    [Layout(64, 64, "host"), Layout(7, 3, "host"), Layout(16, 1, "disk"), Layout(9, 5, "host", streamed_edges=20)],
)
@pytest.mark.parametrize("own_share", [0, 0.4])
def test_z_is_exact_whatever_the_chunks(monkeypatch, encoder, layout, own_share):
    monkeypatch.setattr("scalegcl.inference.engine.CPU_PIECE_ROWS", 6)
    embed = {"hops": 3, "unit_rows": False, "own_share": own_share, "own_length": 0.3}
    assert_exact(workspace(small_graph(), {"encoder": encoder, "embed": embed}), layout)


@pytest.mark.parametrize("hops", [0, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 3e-3)])
def test_z_on_both_devices_and_in_both_precisions(device, hops, dtype, tolerance):
    space = workspace(small_graph(nodes=10, edges=20), {"embed.hops": hops})
    assert_exact(space, Layout(4, 8, "gpu", dtype, streamed_edges=10 * hops), device_at(device), tolerance)


@pytest.mark.parametrize("hops", [9, 10, 13])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 5e-3)])
def test_fewer_hops_equal_their_polynomial_on_both_devices(device, hops, dtype, tolerance):
    settings = {"embed": {"hops": hops, "fewer_hops": True, "unit_rows": False}}
    graph = small_graph(nodes=10, edges=12)
    space = workspace(graph, settings)
    encoder = perturbed(new_encoder(space))
    a = normalised(dense(graph))
    h = dense_encode(encoder, a, scaled(encoder, graph.features))
    power = a.matrix_power
    six = (1440 * power(6) - 1200 * power(4) + 270 * power(2) - 9 * power(0)) / 512
    expected = h + (power(hops) if hops < 10 else power(hops - 10) @ six) @ h
    engine = engine_for(space, Layout(4, 8, "gpu", dtype), device_at(device))
    close(plain_vectors(engine, encoder, space).take(np.arange(10)), expected, tolerance)


@pytest.mark.parametrize("hops", [10, 11, 40])
@pytest.mark.parametrize(("dtype", "bound"), [(np.float64, 0.022), (np.float16, 0.026)])
def test_four_hops_fewer_are_within_the_stated_bound_at_every_eigenvalue(hops, dtype, bound):
    power = Power.of(EmbedSettings(hops=hops, fewer_hops=True))
    x = np.linspace(-1, 1, 2001)
    values = np.ones_like(x)
    earlier = np.zeros_like(x)
    for hop in power.hops:
        values, earlier = ((hop.gain * x + hop.own) * values + hop.kept * earlier).astype(dtype).astype(float), values
    assert len(power.hops) == hops - 4 and np.abs(values + power.residual - 1 - x**hops).max() < bound


def test_no_value_on_the_way_outgrows_the_result_of_six_hops_on_rows_that_are_alike():
    value = 1.0
    earlier = 0.0
    largest = 0.0
    for hop in Power.of(EmbedSettings(fewer_hops=True)).hops:
        value, earlier = (hop.gain + hop.own) * value + hop.kept * earlier, value
        largest = max(largest, abs(value))
    assert largest == value == pytest.approx(1 + 501 / 512)


@pytest.mark.parametrize("one_host", [True, False])
def test_a_pass_overwrites_the_files_of_the_one_before_last_and_none_is_left_over(tmp_path, one_host):
    graph = small_graph()
    workers = WorkerGroup(local_size=int(one_host))
    engine = Engine(graph.adjacency, Layout(16, 3, "disk"), CPU, workers, Location(tmp_path / "tiles"))
    values = torch.rand(40, 5)
    first = engine.map(torch.clone, [ComputedTiles.of(values.numpy(), CPU)], 5, None, "First")
    os.link(tmp_path / "tiles/pass-1/16-3.tile", tmp_path / "link")
    third = engine.map(torch.neg, [engine.map(torch.exp, [first], 5, None, "Second")], 4, None, "Third")
    assert (tmp_path / "tiles/pass-3/16-3.tile").samefile(tmp_path / "link") == one_host
    close(embedding.Embedding.of(engine, third).take(np.arange(40)), -values.exp()[:, :4])
    assert sorted(os.listdir(tmp_path / "tiles")) == ["finished", "pass-3"]


@pytest.mark.parametrize(("fewer_hops", "passes"), [(True, 5), (False, 6)])
def test_a_plain_last_layer_and_six_hops_share_one_pass(tmp_path, fewer_hops, passes):
    graph = small_graph()
    space = workspace(graph, {"encoder.layers": 3, "embed": {"hops": 10, "fewer_hops": fewer_hops}})
    engine = Engine(graph.adjacency, Layout(16, 8, "disk"), CPU, space.workers, Location(tmp_path))
    z = plain_vectors(engine, encoder := perturbed(new_encoder(space)), space)
    close(z.take(np.arange(40)), dense_z(space, encoder), 0.022 if fewer_hops else 2e-5)
    assert sorted(os.listdir(tmp_path)) == ["finished", f"pass-{passes}"]


def test_a_hub_of_a_million_neighbours_stays_finite_in_half_precision():
    leaves = np.arange(1, 1_000_001)
    x = np.random.default_rng(0).uniform(500, 1000, (len(leaves) + 1, 4)).astype(np.float32)
    space = workspace(store(np.stack([0 * leaves, leaves], 1), x), {"encoder.scaling": "none", "embed.hops": 2})
    encoder = new_encoder(space)
    rows = []
    for dtype in (torch.float16, torch.float32):
        engine = engine_for(space, Layout(2**16, 8, "host", dtype))
        rows.append(plain_vectors(engine, encoder, space).take(np.arange(100)))
    close(*rows, 5e-3)


def test_training_and_inference_take_their_degrees_from_the_adjacency_alone(monkeypatch):
    monkeypatch.setattr(Adjacency, "degrees", lambda self: 3.0 * self.lengths())
    settings = {"sampler.full_batch": True, "embed": {"hops": 0, "unit_rows": False}}
    graph = small_graph()
    space = workspace(graph, settings)
    trainer = trainer_for(graph, settings)
    encoder = trainer.method.encoder
    a = dense(graph)
    scale = (3 * a.sum(1) + 1).rsqrt()
    expected = dense_encode(encoder, scale[:, None] * (a + torch.eye(40)) * scale, scaled(encoder, graph.features))
    close(trainer.loader.batch(0).view().encode(encoder), expected)
    z = plain_vectors(engine_for(space, Layout(7, 3, "host")), encoder, space)
    close(z.take(np.arange(40)), expected)


@pytest.mark.parametrize("only", [[5, 9000], range(0, 2**14, 3)])
def test_a_tile_file_gives_a_few_rows_or_many(tmp_path, only):
    tiles = FileTiles(8, None, torch.float32, CPU, Location(tmp_path))
    place = (0, 2**14), (0, 8)
    values = torch.rand(2**14, 8)
    with tiles.writing() as writer:
        writer.write(*place, values)
    assert torch.equal(tiles.some(*place, torch.tensor(only)), values[list(only)])
    tiles.expect([place, ((2**14, 2**15), (0, 8))])  # Another worker may not have written that one.
    assert torch.equal(tiles.read(*place), values)
