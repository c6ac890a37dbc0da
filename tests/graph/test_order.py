"""The order by community: it must make work local, and change no result."""

import numba
import numpy as np
import pytest
import torch

import scalegcl
from scalegcl import config
from scalegcl.graph import order
from scalegcl.graph.communities import communities
from scalegcl.graph.store import Shape
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Layout
from scalegcl.machine.device import CPU
from scalegcl.modelling.trainers import new_encoder
from scalegcl.planning.inference import export_bytes
from scalegcl.sources import prepare
from tests.inference.test_embedding import dense_z
from tests.processes import in_worker_group
from tests.support import (
    RESOURCES,
    close,
    in_float32,
    losses,
    perturbed,
    plain_vectors,
    store,
    trainer_for,
    workspace,
    write_shop,
)

NODES = 410
GROUPS = 20
RUNS = {"sampler": {"run_length": 16, "batch_size": 48}}


def grouped(weighted=False, shuffle=0):
    """Synthetic. Nine edges in ten join nodes that are equal modulo GROUPS, and the last node has none."""
    rng = np.random.default_rng(0)
    edges = rng.integers(400, size=(3000, 2))
    edges[300:, 1] += edges[300:, 0] % GROUPS - edges[300:, 1] % GROUPS
    x = rng.normal(size=(NODES, 6)).astype(np.float32)
    weights = rng.lognormal(0, 1, len(edges))
    rows = np.random.default_rng(shuffle).permutation(len(edges))
    return store(edges[rows], x, weights=weights[rows] if weighted else None)


def test_it_finds_planted_communities_whatever_the_order_of_the_rows(monkeypatch, tmp_path):
    nodes = np.array(order.community_order(grouped()))
    assert sorted(nodes) == list(range(NODES))
    assert (np.diff(nodes % GROUPS) == 0).mean() > 0.7
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path))
    assert np.array_equal(order.community_order(grouped(shuffle=1)), nodes)


def test_a_graph_without_communities_is_not_renumbered():
    edges = np.random.default_rng(0).integers(200_000, size=(10**6, 2))
    assert order.renumbered(store(edges, np.ones((200_000, 1), np.float32))) is None


@pytest.mark.parametrize("together", [False, True])
def test_no_community_outgrows_its_cap(together):
    edges = np.array((graph := grouped()).indptr), np.array(graph.indices)
    assert np.bincount(communities(*edges, 8, together=together)).max() == 8


def test_voting_together_finds_them_on_any_threads_and_leaves_the_seeds_order_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(order, "SMALL_UP_TO_NODES", 0)
    monkeypatch.setattr(order, "LARGE", 20)
    edges = np.random.default_rng(0).integers(20_000, size=(150_000, 2))
    found = []
    threads = numba.get_num_threads()
    edges[15_000:, 1] += edges[15_000:, 0] % 100 - edges[15_000:, 1] % 100
    graph = store(edges, np.ones((20_000, 1), np.float32))
    for count in (1, threads):
        monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / str(len(found))))
        numba.set_num_threads(count)
        found.append(order.renumbered(graph).nodes.numpy())
    assert np.array_equal(*found) and (np.diff(found[0] % 100) == 0).mean() > 0.7
    in_turn = communities(np.asarray(graph.indptr), np.asarray(graph.indices), 20_000 // 64)
    assert np.array_equal(order.community_order(graph), in_turn.argsort(kind="stable"))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", [Layout(64, 3, "host"), Layout(100, 8, "disk", torch.float16)])
def test_hops_in_that_order_give_the_same_bits(weighted, layout):
    space = workspace(grouped(weighted), {"embed.hops": 3})
    encoder = perturbed(new_encoder(space))
    found = []
    for name, ordered in {"plain": None, "ordered": order.renumbered(space.graph)}.items():
        engine = Engine(space.graph.adjacency, layout, CPU, space.workers, space.scratch / name, ordered)
        found.append(plain_vectors(engine, encoder, space).take(np.arange(NODES)))
    assert ordered is not None and torch.equal(*found)
    close(found[1], dense_z(space, encoder), 3e-3 if layout.tiles == "disk" else 2e-5)


def test_a_whole_run_on_types_does_not_show_it(monkeypatch, tmp_path):
    shop = write_shop(tmp_path / "shop")
    settings = {"encoder.width": 32}
    plain = scalegcl.embed(shop, epochs=1, settings=settings)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("scalegcl.planning.inference.ORDERED_FROM_NODES", 0)
    ordered = scalegcl.embed(shop, epochs=1, settings=settings)
    assert list(tmp_path.glob("cache/orders/*/places.npy"))
    assert ordered.to_dataframe().equals(plain.to_dataframe()) and ordered.manifest["key"] == plain.manifest["key"]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_order_gives_way_on_a_disk_without_room_for_it(weighted, monkeypatch, tmp_path):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path))
    monkeypatch.setattr("scalegcl.planning.inference.ORDERED_FROM_NODES", 0)
    space = workspace(grouped(weighted), {})
    copy = order.bytes_to_renumber(space.graph)
    export = export_bytes(space.graph.shape, space.settings)

    def is_ordered(free):
        monkeypatch.setattr("scalegcl.planning.disk.free_bytes", lambda _: free)
        with space.engine("anything") as engine:
            return engine.ordered is not None

    assert not is_ordered(copy + export - 1) and not list(tmp_path.glob("orders/*"))
    assert is_ordered(copy + export)
    assert sum(np.load(file).nbytes for file in tmp_path.glob("orders/*/*.npy")) == pytest.approx(copy, abs=16)
    assert is_ordered(0)  # It is there already.


def epoch(loader, number):
    steps = range(number * loader.steps_per_epoch, (number + 1) * loader.steps_per_epoch)
    return torch.cat([loader.batch(step).seeds.cpu() for step in steps]).numpy()


def test_runs_of_seeds_take_each_node_once_and_share_their_communities():
    loader = trainer_for(grouped(), RUNS).loader
    first = epoch(loader, 0)
    second = epoch(loader, 1)
    assert sorted(first) == sorted(second) == list(range(NODES)) and not np.array_equal(first, second)
    assert (np.diff(first % GROUPS) == 0).mean() > 0.6


def test_runs_are_the_same_on_a_gpu(gpu):
    close(*(losses(trainer_for(grouped(), RUNS, device), 10) for device in (in_float32(gpu), CPU)), 1e-3)


def same_as_alone(workers, alone):
    close(losses(trainer_for(grouped(), RUNS, workers=workers), 10), alone, 1e-4)


def test_runs_are_the_same_on_two_workers():
    in_worker_group(2, same_as_alone, losses(trainer_for(grouped(), RUNS), 10).tolist())


def test_a_stored_run_keeps_its_sampler_and_its_tiles():
    saved = config.resolve({"recipe": "paper"}, Shape(10**5, 10**6, 128, recipe="ogbn-arxiv")).model_dump()
    assert saved["sampler"].pop("run_length") == 256 and saved["embed"].pop("half_tiles")
    resumed = config.resume(saved, {})
    assert resumed.sampler.run_length == 1 and resumed.embed.tile_precision == "float32"


def test_the_local_graphs_have_communities_and_the_others_stay_as_they_were():
    plain, local = (prepare.load(prepare.find(f"synthetic:{name}@0.4"), RESOURCES) for name in ("arxiv", "local-arxiv"))
    assert order.renumbered(local) is not None and local.fingerprint != plain.fingerprint
    assert plain.fingerprint == "0f24208ea7de6eda2e1794f461bb4dc1"
