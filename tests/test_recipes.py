from dataclasses import replace

import numpy as np
import pytest
from torch_geometric.data import Data

import scalegcl
from scalegcl import InputError, config
from scalegcl.graph.store import Shape
from scalegcl.methods.registry import TRAINED
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.graphs import new_encoding
from scalegcl.sources import ogb, prepare, pyg, pyg_data
from scalegcl.sources.tables.spec import Tables
from scalegcl.vectors.model import Model
from tests.sources.tables.support import load
from tests.support import RESOURCES, small_graph, store

CORA = Shape(2708, 10556, 1433)
ARXIV = Shape(169_343, 2_315_598, 128)
HUGE = Shape(10**8, 3 * 10**9, 768)


@pytest.mark.parametrize("method", TRAINED)
def test_every_recipe_is_valid_and_the_papers_for_ogb_are_one_sampled_epoch(method):
    for recipe in (*ogb.NAMES, *pyg.FOLDERS, "default"):
        settings = config.resolve(
            {"method": method, "recipe": "paper"}, Shape(10**6, 10**7, 100, labelled=10, classes=2, recipe=recipe)
        )
        assert settings.sampler.full_batch == (recipe in pyg.FOLDERS)
        assert (settings.train.epochs > 1) == (recipe in pyg.FOLDERS)
        if recipe in ogb.NAMES:
            assert (settings.sampler.batch_size, settings.fan_outs) == (2048, [12, 12, 12])


def test_ggd_on_ogb_gets_one_epoch_of_the_default_recipe():
    papers = Shape(10**8, 3 * 10**9, 128, recipe="ogbn-papers100M")
    usual = config.resolve({}, papers)
    assert usual.ggd.contrast and usual.output.parts and usual.embed.precision == "float16"
    assert usual.steps(papers.nodes) == -(-papers.nodes // 2048)
    assert (usual.output.spectral, config.resolve({}, HUGE).output.spectral) == (0, 64)


@pytest.mark.parametrize(("degree", "hops"), [(0, 48), (1, 48), (3, 40), (11, 8), (200, 2)])
def test_a_sparser_graph_is_averaged_over_more_hops(degree, hops):
    assert config.resolve({}, Shape(1000, 1000 * degree, 8)).output.means == hops


def test_asking_for_epochs_or_steps_turns_a_runs_early_stop_off():
    saved = config.resolve({"train": {"least_gain": 0.025, "max_steps": 4096}}, HUGE).model_dump()
    for exact in ({"epochs": 1}, {"max_steps": 2000}):
        assert not config.resume(saved, {"train": exact}).train.least_gain
    assert config.resume(saved, {"train": {"epochs": 1}}).steps(HUGE.nodes) == -(-HUGE.nodes // 2048)


def test_asking_for_pygs_sampler_turns_a_full_batch_recipe_into_a_sampled_one():
    assert not config.resolve({"sampler": {"backend": "pyg"}}, Shape(10, 10, 1, recipe="cora")).sampler.full_batch


SHAPES = [
    Shape(nodes, degree * nodes, features)
    for nodes in (1, 3000, 10**5, 10**8)
    for degree in (0, 4, 200)
    for features in (1, 128, 2**17)
]


def test_the_default_recipe_trains_enough_and_stays_affordable_at_every_size():
    for shape in SHAPES:
        got = config.resolve({}, shape)
        assert 250 <= got.steps(shape.nodes) <= max(500, got.steps_per_epoch(shape.nodes)), shape
        assert got.encoder.width <= 512, shape
        larger = config.resolve({}, replace(shape, nodes=10 * shape.nodes, edges=10 * shape.edges))
        assert larger.encoder.width <= got.encoder.width and larger.sampler.batch_size >= got.sampler.batch_size


@pytest.mark.parametrize("shape", [CORA, ARXIV, HUGE])
def test_the_contrast_is_on_at_any_batch_size_and_gives_way_to_the_user(shape):
    def options(**asked):
        return config.resolve(config.merge(asked), shape).ggd

    assert options().contrast and options(sampler={"batch_size": 2**14}) == options()
    assert not options(sampler={"full_batch": True}).contrast and not options(recipe="paper").contrast
    assert options(ggd={"contrast": 0.5}) == options().model_copy(update={"contrast": 0.5})
    assert options(ggd={"walk": 7}).walk == 7


@pytest.mark.parametrize(
    "asked",
    [{}, {"encoder.width": 128}, {"embed.own_share": 0.125}, {"embed.own_share": 0.5, "output.spectral": 0}],
    ids=str,
)
def test_the_encoder_has_the_columns_that_are_exported(tmp_path, asked):
    rng = np.random.default_rng(0)
    graph = store(rng.integers(0, 300, (3000, 2)), rng.normal(size=(300, 128)).astype(np.float32))
    settings = {"train.max_steps": 1, "evaluate.enabled": False} | asked
    scalegcl.run(graph.folder, tmp_path / "run", device="cpu", settings=settings)
    saved = config.resume(RunFolder(str(tmp_path / "run")).started()["settings"], {})
    model = Model.of_run(tmp_path / "run")
    assert model.encoder.width - 16 < model.layout(saved.embed).encoded_width <= model.encoder.width
    width = scalegcl.load_embeddings(tmp_path / "run").vectors.shape[1]
    assert model.encoder.width < width <= saved.encoder.width and (saved.output.trim or width == saved.encoder.width)


@pytest.mark.parametrize("sampler", [{"batch_size": 1000}, {"full_batch": True}])
def test_a_small_graph_gets_enough_steps_unless_epochs_are_given(sampler):
    assert 250 <= config.resolve({"sampler": sampler}, CORA).steps(CORA.nodes) <= 252
    assert config.resolve({"sampler": sampler, "train": {"epochs": 1}}, CORA).train.epochs == 1


def test_the_default_recipe_gives_way_to_what_the_user_implies():
    assert config.resolve({"sampler": {"num_neighbors": [15, 10]}}, CORA).encoder.layers == 2
    assert config.resolve({"encoder": {"layer_norm": False}}, CORA).ggd.logit == "sum"


def test_any_recipe_can_be_asked_for_by_name():
    named = Shape(2708, 10556, 1433, recipe="cora")
    for name, shape, same in (("default", named, CORA), ("cora", CORA, named)):
        asked = config.resolve({"recipe": name}, shape)
        usual = config.resolve({}, same)
        assert asked.model_dump(exclude={"recipe"}) == usual.model_dump(exclude={"recipe"})
    with pytest.raises(InputError, match="Did you mean citeseer"):
        config.gather(None, ["recipe=citseer"])


def test_a_nodes_own_features_survive_unlike_neighbours(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 600)
    x = (rng.normal(size=(600, 4)) + 2 * labels[:, None]).astype(np.float32)
    graph = store(rng.integers(0, 600, (6000, 2)), x, labels)
    metrics = scalegcl.run(graph.folder, tmp_path, epochs=3, split="supervised", settings={"encoder.width": 32})
    scores = {name: each["test"]["accuracy"] for name, each in metrics["controls"].items()}
    assert scores["propagated"] + 0.1 < scores["features"] - 0.03 < metrics["test"]["accuracy"]


EDGES = "".join(f"{u},{v}\n" for u, v in np.random.default_rng(0).integers(200, size=(2000, 2)))
KINDS = {
    "features": lambda: small_graph(features=600),
    "no features": lambda: load(EDGES, directed=False),
    "directed": lambda: load(EDGES, directed=True),
    "users and items": lambda: load(EDGES, source_type="user", target_type="item"),
}


@pytest.mark.parametrize("method", ["ggd", "spectral", "grade"])
@pytest.mark.parametrize("kind", KINDS)
def test_giving_any_setting_its_resolved_value_changes_nothing(kind, method):
    graph = KINDS[kind]()
    asked = {"method": method}
    view = new_encoding(asked, graph).view(graph, RESOURCES)
    for shape in (view.shape, replace(view.shape, nodes=10**8, edges=10**9)):
        usual = config.resolve(asked, shape, view).model_dump()
        for key, value in config.flatten(usual):
            given = config.merge(asked, {key: value})
            assert config.resolve(given, shape, view).model_dump() == usual, key
            assert config.inputs_for(given, graph.shape) == config.inputs_for(asked, graph.shape), key


@pytest.mark.parametrize(
    "given",
    [{"embed.hops": 0}, {"ggd.walk": 0}, {"ggd.contrast": 0}, {"encoder.layers": 2}, {"train.epochs": 7}],
    ids=str,
)
def test_a_setting_changes_only_itself(given):
    usual, changed = (
        dict(config.flatten(config.resolve(config.merge(each), ARXIV).model_dump())) for each in ({}, given)
    )
    assert {key: value for key, value in changed.items() if value != usual[key]} == given


def test_a_released_config_with_a_retired_key_still_runs(tmp_path):
    (tmp_path / "config.toml").write_text("[encoder]\nwidth = 384\n[ggd]\ncontrast_width = 160\n")
    assert config.resolve(config.gather(str(tmp_path / "config.toml"), []), ARXIV).encoder.width == 384


def test_a_graph_without_features_gets_one_recipe_as_a_table_and_as_pyg_data(tmp_path):
    edges = np.stack([np.arange(400), (np.arange(400) + 1) % 400])
    np.savetxt(tmp_path / "edges.csv", edges.T, "%d", ",")
    origins = prepare.find(Tables(str(tmp_path / "edges.csv"))), pyg_data.find(Data(edge_index=edges, num_nodes=400))
    graphs = (prepare.load(each, RESOURCES) for each in origins)
    views = (new_encoding({}, graph).view(graph, RESOURCES) for graph in graphs)
    table, data = (config.resolve({}, view.shape, view) for view in views)
    assert (
        table == data
        and data.encoder.outputs == 256
        and (data.output.spectral, data.ggd.contrast, data.ggd.walk) == (256, 1, 2)
    )
