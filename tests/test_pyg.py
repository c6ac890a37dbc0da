"""Data in and models out. `make test-pyg` runs this where pyg-lib and torch-sparse are installed."""

import numpy as np
import pytest
import torch
from torch_geometric import typing
from torch_geometric.data import Data, HeteroData

import scalegcl
from benchmarks.baselines import StockWithLoader
from scalegcl.sources import prepare, pyg_data
from tests.sampling.test_views import ENCODERS, assert_equals_dense_maths
from tests.sources.tables.support import features_of
from tests.support import (
    RESOURCES,
    adjacency,
    blocks_of_page,
    close,
    dense,
    normalised,
    random_edges,
    small_graph,
    trainer_for,
)

A = adjacency(random_edges(50, 200), 50)
EDGE_INDEX = A.nonzero().T
X = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)) * 3 + 1


def stored(data):
    return prepare.load(pyg_data.find(data), RESOURCES)


@pytest.mark.parametrize("layout", ["edge_index", "coo", "csr", "torch-sparse"])
def test_a_data_object_in_any_layout(layout):
    if layout == "torch-sparse":
        structure = {"adj_t": pytest.importorskip("torch_sparse").SparseTensor.from_dense(A)}
    else:
        if layout == "edge_index":
            structure = {"edge_index": EDGE_INDEX}
        else:
            structure = {"adj_t": getattr(A, f"to_sparse_{layout}")()}
    parts = {f"{name}_mask": torch.arange(50) % 3 == i for i, name in enumerate(("train", "val", "test"))}
    graph = stored(
        Data(x=X.to_sparse() if layout == "coo" else X, y=torch.arange(50)[:, None] % 2, **structure, **parts)
    )
    assert torch.equal(dense(graph), A) and np.array_equal(features_of(graph), X)
    assert graph.labels[:3].tolist() == [0, 1, 0] and graph.split[:3].tolist() == [1, 2, 3]


def test_minus_one_and_one_are_two_classes_and_a_long_y_adds_nodes():
    graph = stored(Data(edge_index=EDGE_INDEX, y=torch.arange(60) % 2 * 2 - 1))
    assert graph.num_nodes == 60 and graph.labels[:3].tolist() == [0, 1, 0]


@pytest.mark.parametrize("convert", [torch.Tensor.long, torch.Tensor.float, torch.Tensor.numpy])
@pytest.mark.parametrize("valid", ["val_mask", "valid_mask", None])
def test_masks_of_any_kind_give_the_users_split(convert, valid):
    part = torch.arange(50) % 3
    masks = {name: convert(part == i) for i, name in enumerate(("train_mask", valid, "test_mask")) if name}
    split = stored(Data(x=X, edge_index=EDGE_INDEX, y=part, **masks)).split
    assert np.array_equal(split == 3, part == 2) and (split[part == 0] > 0).all()
    assert set(split[part == 1]) == {2 if valid else 0}


def test_several_labels_a_node_are_kept():
    graph = stored(Data(x=X, edge_index=EDGE_INDEX, y=(X > 1).long()))
    assert np.array_equal(np.unpackbits(graph.memberships, axis=1, count=7), X > 1)


@pytest.mark.parametrize("kind", ["gcn", "sage"])
def test_edge_weights_reach_the_run_and_the_pyg_model(tmp_path, kind):
    weights = 0.1 + EDGE_INDEX.sum(0) % 7
    data = Data(x=X, edge_index=EDGE_INDEX, edge_weight=weights)
    close(dense(stored(data))[tuple(EDGE_INDEX)], weights)
    settings = {"encoder": {"kind": kind, "width": 8}, "output.parts": False, "embed": {"hops": 0, "unit_rows": False}}
    scalegcl.run(data, tmp_path, epochs=2, settings=settings | {"evaluate.enabled": False})
    close(scalegcl.to_pyg(tmp_path)(X, EDGE_INDEX, weights), scalegcl.load_embeddings(tmp_path).vectors)


def test_hetero_data_keeps_its_types_apart(tmp_path):
    data = HeteroData()
    data["user"].x = X
    data["user"].y = torch.arange(50) % 2
    data["item"].num_nodes = 50
    data["user", "buys", "item"].edge_index = EDGE_INDEX
    assert torch.equal(dense(stored(data))[:50, 50:], A) or torch.equal(dense(stored(data))[50:, :50], A)
    scalegcl.run(data, tmp_path, epochs=1, controls=False, settings={"encoder.width": 8})
    assert scalegcl.load_embeddings(tmp_path, type="item").ids.tolist() == list(range(50))


def test_data_without_features_and_bad_data(tmp_path):
    assert stored(Data(edge_index=EDGE_INDEX, num_nodes=50)).features.shape == (50, 0)
    for data, message in (
        (HeteroData(), "edge"),
        (Data(x=X), "neither"),
        (Data(x=X[:9], edge_index=EDGE_INDEX), "out of range"),
    ):
        with pytest.raises(scalegcl.InputError, match=message):
            scalegcl.run(data, tmp_path)


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
def test_the_pyg_model_gives_the_same_output_and_can_be_tuned(tmp_path, encoder):
    settings = {
        "encoder": encoder | {"width": 8},
        "output.parts": False,
        "embed": {"hops": 0, "unit_rows": False},
        "evaluate.enabled": False,
    }
    scalegcl.run(
        Data(x=X, edge_index=EDGE_INDEX), tmp_path, epochs=5, settings=settings | {"train.learning_rate": 0.05}
    )
    model = scalegcl.to_pyg(tmp_path)
    close(out := model(X, EDGE_INDEX), scalegcl.load_embeddings(tmp_path).vectors)
    out.square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.fixture(params=["pyg_lib", "torch_sparse"])
def neighbor_loader(request, monkeypatch):
    pytest.importorskip(request.param, reason=f"needs {request.param}; run make test-pyg")
    monkeypatch.setattr(typing, "WITH_PYG_LIB", request.param == "pyg_lib")


@pytest.mark.parametrize("encoder", ENCODERS, ids=str)
@pytest.mark.parametrize(("seeds", "walk"), [(5, 0), (30, 2)])
def test_neighbor_loader_at_full_fan_out_is_exact(neighbor_loader, encoder, seeds, walk):
    graph = small_graph(weighted=not walk)
    sampler = {"backend": "pyg", "batch_size": seeds, "num_neighbors": 39}
    assert_equals_dense_maths(graph, trainer_for(graph, {"encoder": encoder, "sampler": sampler}), walk)


@pytest.mark.parametrize("neighbor_loader", ["pyg_lib"], indirect=True)
def test_the_speed_benchmarks_stock_rival_trains_on_neighbor_loader(neighbor_loader):
    trainer = trainer_for(small_graph(), {"encoder.scaling": "none", "sampler": {"batch_size": 8}})
    rival = StockWithLoader(trainer.loader, [6, 8, 8], [3, 3])
    assert [group.shape for group in rival.groups(0)] == [(8, 8), (8, 8)]
    before = rival.projector.weight.clone()
    next(rival.steps())
    assert not torch.equal(rival.projector.weight, before)


# torch-sparse's own draw favours some neighbours, so only pyg-lib can be held to this.
@pytest.mark.parametrize("neighbor_loader", ["pyg_lib"], indirect=True)
def test_neighbor_loader_is_unbiased(neighbor_loader):
    graph = small_graph(edges=300)
    total = torch.zeros(40, 40).double()
    loader = trainer_for(graph, {"encoder.layers": 1, "sampler": {"backend": "pyg", "num_neighbors": 3}}).loader
    torch.manual_seed(0)
    for step in range(1500):
        batch = loader.batch(step)
        sample = batch.view(edge_drop=0.2).sample
        total.index_put_((batch.seeds[:, None].long(), sample.index.long()), sample.weight.double(), accumulate=True)
    close(total / 1500, normalised(dense(graph)), 0.04)


@pytest.mark.parametrize("method", ["ggd", "grade"])
def test_neighbor_loader_feeds_the_whole_job(neighbor_loader, tmp_path, method):
    settings = {"sampler": {"backend": "pyg", "batch_size": 256}, "encoder.width": 64}
    assert (
        scalegcl.run("demo@0.4", tmp_path, method=method, epochs=1, controls=False, settings=settings)["test"][
            "accuracy"
        ]
        > 0.7
    )


def test_without_either_library_the_error_says_how_to_install_one(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(typing, "WITH_PYG_LIB", False)
    monkeypatch.setattr(typing, "WITH_TORCH_SPARSE", False)
    assert "conda install" in cli("run", "demo@0.1", "--out", tmp_path, "--set", "sampler.backend=pyg", status=2).err


def test_the_manuals_fine_tuning_loop_learns(tmp_path, monkeypatch):
    pytest.importorskip("pyg_lib", reason="needs pyg_lib; run make test-pyg")
    monkeypatch.chdir(tmp_path)
    scalegcl.run("demo@0.3", "runs/start", epochs=2, controls=False, split="supervised")
    names = {"scalegcl": scalegcl}
    exec(blocks_of_page("python.md")[-1][1], names)
    assert names["accuracy"] > 1.5 * names["data"].y.bincount().max() / names["data"].num_nodes
    batch = names["batch"]
    nodes = batch.n_id.numpy()
    assert batch.ids[nodes].tolist() == scalegcl.load_embeddings("runs/start").ids[nodes].tolist()
