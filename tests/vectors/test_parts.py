"""Spectral columns, the parts of a vector, and the choices that held-out edges make. The graphs are synthetic."""

import json
import signal
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize
from torch_geometric.data import Data

import scalegcl
from scalegcl.graph.store import Graph, Shape
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling import validation
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import RunJob
from scalegcl.sources import pyg_data
from scalegcl.sources.prepare import load as load_graph
from scalegcl.storage.location import Location
from scalegcl.vectors.encoded import Encoded
from scalegcl.vectors.local import LocalFeatures
from scalegcl.vectors.model import Model
from scalegcl.vectors.part import find
from scalegcl.vectors.spectral import SpectralColumns
from tests.pipeline.test_resume import die_at
from tests.processes import finish, fork, in_worker_group
from tests.sources.tables.support import load
from tests.support import RESOURCES, close, dense, dense_encode, normalised, scaled, small_graph

QUICK = {"evaluate.enabled": False, "inputs.spectral": 16, "train.max_steps": 4, "encoder.width": 32}
CHECKED = {"train.check": True}


def communities(nodes=600, count=6, rows=24_000):
    pairs = np.random.default_rng(0).integers(nodes, size=(rows, 2))
    return pairs[
        ((pairs[:, 0] % count == pairs[:, 1] % count) | (np.arange(rows) < 300)) & (pairs[:, 0] != pairs[:, 1])
    ]


def graph_of(pairs, **options):
    return load("".join(f"{u},{v}\n" for u, v in pairs), directed=False, **options).folder


def vectors(path, kind=None):
    return torch.tensor(scalegcl.load_embeddings(path, kind).vectors)


def purity(z, count=6):
    """The share of nodes whose nearest other node is of their community."""
    nearest = (normalize(z) @ normalize(z).T).fill_diagonal_(-1).argmax(1)
    return float((nearest % count == torch.arange(len(z)) % count).float().mean())


@pytest.mark.parametrize("tiles", ["host", "disk"])
def test_the_parts_equal_dense_maths(tmp_path, monkeypatch, tiles):
    monkeypatch.setattr("scalegcl.planning.inference.MOST_ROWS", 16)
    monkeypatch.setattr("scalegcl.planning.inference.MOST_COLUMNS", 5)
    graph = small_graph(nodes=60, edges=200, features=3)
    settings = {"encoder": {"width": 64, "layers": 2}, "output": {"spectral": 0, "alone": 0}}
    settings["embed"] = {"hops": 3, "own_length": 0.5, "own_share": 0.29, "propagated_share": 0}
    scalegcl.run(
        graph.folder, tmp_path, epochs=2, settings=settings | {"resources.tiles": tiles, "evaluate.enabled": False}
    )
    model = Model.of_run(tmp_path)
    a = dense(graph)
    x = scaled(model.encoder, graph.features)
    mean = normalised(a, "mean")
    local = find(model.parts, LocalFeatures)
    h = (dense_encode(model.encoder, normalised(a), x) - find(model.parts, Encoded).centre)[:, :47]
    own = x @ local.axes.double() - local.centre[:3]
    degree = a.sum(1, keepdim=True).log1p() - local.centre[3]
    near, role = local.gains
    side = torch.cat([own, near * mean @ own, near * mean @ mean @ own, role * degree, role * mean @ degree], 1)
    mixed = (side @ local.mixer[:-1, :3].double() + local.mixer[-1, :3] / 2).relu()
    mixed = (mixed - local.mixed_centre[:3]) / 3**0.5
    side = torch.cat([side, mixed, 3 * mean @ mixed], 1)
    side = side * (2 / (local.size**2 + side.square().sum(1, keepdim=True))).sqrt()
    expected = torch.cat([local.agreement * normalize(h + normalised(a).matrix_power(3) @ h), side / 2], 1)
    close(vectors(tmp_path), normalize(expected), 1e-4)


@pytest.mark.parametrize("tiles", ["host", "disk"])
def test_the_node_alone_and_the_propagated_features_equal_dense_maths(tmp_path, monkeypatch, tiles):
    monkeypatch.setattr("scalegcl.planning.inference.MOST_ROWS", 16)
    monkeypatch.setattr("scalegcl.planning.inference.MOST_COLUMNS", 5)
    graph = small_graph(nodes=60, edges=200, features=12)
    settings = {"encoder": {"width": 32, "layers": 1}, "output.spectral": 0, "evaluate.enabled": False}
    settings |= {"embed": {"hops": 3, "own_share": 0, "propagated_share": 0.25}, "output.alone": 0.7}
    scalegcl.run(graph.folder, tmp_path, epochs=2, settings=settings | {"resources.tiles": tiles})
    model = Model.of_run(tmp_path)
    a = normalised(dense(graph))
    x = scaled(model.encoder, graph.features)
    far = torch.eye(60) + a.matrix_power(3)
    encoded = find(model.parts, Encoded)
    local = find(model.parts, LocalFeatures)
    h, alone = ((dense_encode(model.encoder, each, x) - encoded.centre)[:, :24] for each in (a, torch.eye(60).double()))
    principal = x @ local.axes[:, :8].double() - local.centre[:8]
    parts = normalize(normalize(far @ h) + 0.7 * normalize(alone)), 0.8 * normalize(far @ a @ a @ principal)
    close(vectors(tmp_path), normalize(torch.cat(parts, 1)), 1e-4)
    assert find(Model.read(Location(tmp_path / "initial.safetensors")).parts, Encoded).alone == 0


def test_the_method_without_training_equals_dense_maths_and_finds_communities(tmp_path):
    pairs = communities(120, 4, 4000)
    settings = {"evaluate.enabled": False, "embed.own_share": 0, "output.spectral": 8, "inputs.spectral": 8}
    metrics = scalegcl.run(folder := graph_of(pairs), tmp_path, method="spectral", epochs=3, settings=settings)
    model = Model.of_run(tmp_path)
    a = dense(Graph(folder))
    scale = (a.sum(1) + model.basis.damping).rsqrt()
    values, axes = (each.flip(-1)[..., :8] for each in torch.linalg.eigh(scale[:, None] * a * scale))
    rows = normalize(axes * (values - values[-1] + (values[0] - values[-1]) / 8 + 1e-3).sqrt())
    rows = rows - a.sum(1) @ rows / a.sum()
    means = normalised(a + torch.eye(120), "mean").matrix_power(find(model.parts, SpectralColumns).means)
    expected = normalize(means @ rows)
    z = vectors(tmp_path)
    close(z @ z.T, expected @ expected.T, 0.03)
    assert metrics["steps"] == 0 and z.shape == (120, 8) and purity(z, 4) == 1


@pytest.fixture(scope="module")
def featureless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("featureless")
    scalegcl.run(graph_of(communities()), folder, settings=QUICK)
    return folder


def test_a_newer_graphs_vectors_land_in_the_models_space(cli, featureless, tmp_path):
    added = [(600 + i, i + 6 * step) for i in range(12) for step in range(5)]
    cli("embed", featureless, "--graph", graph_of([*communities()[40:], *added]), "--out", tmp_path / "newer.npy")
    old = vectors(featureless)
    new = vectors(tmp_path / "newer.npy")
    assert (old * new[:600]).sum(1).min() > 0.95 and old.shape[1] == 32
    assert ((new[600:] @ old.T).argmax(1) % 6).tolist() == [i % 6 for i in range(12)]
    strangers = graph_of(communities() + 1000)
    other = cli("embed", featureless, "--graph", strangers, "--out", tmp_path / "other.npy", status=2)
    assert "only 0% of the nodes" in other.err


@pytest.mark.parametrize("shift", [0, 1000])
def test_a_run_from_anothers_weights_keeps_its_anchors_only_for_the_same_nodes(featureless, tmp_path, shift):
    scalegcl.run(graph_of(communities() + shift), tmp_path, settings=QUICK | {"train.init_from": str(featureless)})
    assert (Model.of_run(tmp_path).basis.id == Model.of_run(featureless).basis.id) == (not shift)


def test_to_pyg_makes_its_own_spectral_columns(tmp_path):
    edges = torch.tensor(communities(120, 4, 4000)).T
    data = Data(edge_index=torch.cat([edges, edges.flip(0)], 1).unique(dim=1), num_nodes=120)
    scalegcl.run(data, tmp_path, settings=QUICK | {"embed": {"hops": 0, "unit_rows": False}, "output.parts": False})
    close(scalegcl.to_pyg(tmp_path)(data.x, data.edge_index), vectors(tmp_path), 1e-4)
    fewer = data.edge_index[:, data.edge_index.sum(0) % 7 > 0]
    assert not torch.allclose(*(scalegcl.to_pyg(tmp_path).encode(None, each) for each in (fewer, data.edge_index)))
    load_graph(pyg_data.find(data), RESOURCES).folder.joinpath("graph.json").unlink()
    close(scalegcl.to_pyg(tmp_path)(None, data.edge_index), vectors(tmp_path), 1e-3)


@pytest.mark.parametrize(("loss", "harms"), [([-0.2], False), ([0.004], False), ([0.21, -0.19], False), ([0.2], True)])
def test_the_check_keeps_the_untrained_model_if_training_harms(cli, tmp_path, monkeypatch, loss, harms):
    seen = []
    scores = validation.EdgeValidator.scores

    def spoiled(validator, space, model, lists):
        seen.append((space.graph.has_edges(validator.pairs).any(), len(validator.pairs)))
        count = len(scores(validator, space, model, lists))
        return 0.7 - np.resize(loss if len(seen) == 1 else 0, count)  # The trained model comes first.

    monkeypatch.setattr(validation.EdgeValidator, "scores", spoiled)
    metrics = scalegcl.run(folder := graph_of(communities()), tmp_path / "run", settings=QUICK | CHECKED)
    assert metrics["check"]["harms"] == harms == any("untrained vectors were kept" in w for w in metrics["warnings"])
    assert len(seen) == 2 and all(not leaked and pairs >= 100 for leaked, pairs in seen)
    initial, final = ((tmp_path / "run" / f"{name}.safetensors").read_bytes() for name in ("initial", "model"))
    assert (initial == final) == harms and purity(vectors(tmp_path / "run")) > 0.95
    cli("embed", tmp_path / "run", "--graph", folder, "--out", tmp_path / "whole.npy")
    assert torch.equal(vectors(tmp_path / "run"), vectors(tmp_path / "whole.npy"))


def test_users_and_items_get_a_rank_from_held_out_edges_and_keep_popularity(tmp_path):
    rng = np.random.default_rng(0)
    users = rng.integers(500, size=9000)
    items = (rng.random(9000) ** 2 * 50).astype(int) * 8 + users % 8
    folder = graph_of(zip(users, items, strict=True), source_type="user", target_type="item")
    metrics = scalegcl.run(folder, tmp_path, settings={"output.spectral": 128})
    links = metrics["link_prediction"]
    offered = scalegcl.load_embeddings(tmp_path, "item")
    assert metrics["steps"] == 0 and offered.vectors.shape[1] == 16
    assert links["test"]["recall"] > 2 * links["controls"]["popularity"]["test"]["recall"]
    degrees = pd.Series(users).groupby(items).nunique()[offered.ids]
    assert np.corrcoef(np.linalg.norm(offered.vectors, axis=1), degrees)[0, 1] > 0.7


def test_a_kill_among_the_eigenvectors_loses_nothing(cli, tmp_path, monkeypatch):
    settings = [f"--set={key}={json.dumps(value)}" for key, value in QUICK.items()]
    job = ["run", graph_of(communities()), *settings, "--set=resources.tiles=disk", "--out"]
    log = tmp_path / "log"
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "one"))
    dying = fork(die_at, "scalegcl.inference.engine.Engine:gram", 2, [*job, tmp_path / "killed"], log=log)
    finish(dying, log, -signal.SIGKILL)
    cli(*job, tmp_path / "killed")
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "other"))
    cli(*job, tmp_path / "whole")
    assert torch.equal(vectors(tmp_path / "killed"), vectors(tmp_path / "whole"))


def work(workers, graph, out, pretending):
    if pretending:
        from tests.pretend import PretendGpu, inserted
    settings = {"inputs": {"spectral": 16}, "train": {"max_steps": 2}, "encoder": {"width": 32}}
    settings |= {
        "evaluate": {"enabled": False},
        "resources": {"device": "cuda" if workers.size > 1 else "cpu", "gpus_per_worker": 0.5},
    }
    with inserted(PretendGpu()) if pretending else nullcontext():
        execution.execute(RunJob(str(out), str(graph), None, settings), workers)


@pytest.mark.long
def test_two_workers_on_a_gpu_give_one_cpus_vectors(gpu, request, tmp_path, monkeypatch):
    graph = graph_of(communities())
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "one"))
    in_worker_group(2, work, graph, tmp_path / "two", "pretend" in request.fixturenames)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "other"))
    work(WorkerGroup(), graph, tmp_path / "alone", False)
    assert (vectors(tmp_path / "two") * vectors(tmp_path / "alone")).sum(1).min() > 0.999


def test_a_run_that_died_before_its_first_model_keeps_its_spectral_columns(tmp_path, monkeypatch):
    graph = graph_of(communities())
    settings = QUICK | {"inputs.spectral": "auto"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Shape, "usual_spectral", 24)
        patch.setattr("scalegcl.modelling.models.new_basis", lambda *_: 1 / 0)
        scalegcl.run(graph, tmp_path / "run", settings=settings)
    scalegcl.run(graph, tmp_path / "run", settings=settings)
    assert Model.of_run(tmp_path / "run").encoding.spectral == 24
