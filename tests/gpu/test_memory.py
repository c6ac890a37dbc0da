"""What the plan says of the GPU's memory, beside what the pretend GPU counts."""

import gc
from dataclasses import replace

import pytest
import torch

import scalegcl
from scalegcl import config
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Layout
from scalegcl.machine import ring
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.pipeline.stages.evaluate import Evaluate
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning.training import plan_training
from scalegcl.sources import prepare, synthetic
from tests import support
from tests.support import RESOURCES, plain_vectors, workspace

pytestmark = pytest.mark.pretend
GPUS = [
    pytest.param({"capability": (9, 0)}, id="bfloat16"),
    pytest.param({"capability": (7, 5)}, id="float32", marks=pytest.mark.long),
]
GRADE = {"method": "grade", "grade": {"warmup_steps": 3, "refresh_steps": 4}}
# The graphs are small, so that in most cases the step is the peak, as it is beside a large one.
CASES = {
    "ggd, products": ("synthetic:products@0.0002", {"sampler.batch_size": 80}, 7),
    "ggd, papers100M": ("synthetic:papers100M@0.00002", {"sampler.batch_size": 128}, 3),
    "ggd, default": ("demo", {"sampler.batch_size": 512, "output.spectral": 0}, 3),
    "grade, a step": ("synthetic:arxiv@0.005", GRADE | {"sampler.batch_size": 256}, 8),
    "grade, a refresh": ("synthetic:products@0.004", GRADE | {"sampler.batch_size": 16, "encoder.width": 32}, 8),
}
SLOW = "ggd, products", "grade, a step"


@pytest.fixture(autouse=True)
def small_ring(monkeypatch):
    """It lies beside the budget, and would outweigh these graphs."""
    monkeypatch.setattr(ring, "SLOT_BYTES", 2**14)


def space_for(source, settings, device):
    graph = prepare.load(prepare.find(source), RESOURCES)
    settings = {"recipe": "paper" if source.startswith("synthetic") else "auto"} | settings
    return replace(workspace(graph, device=device), settings=config.resolve(config.merge(settings), graph.shape, graph))


def planned(space, stage):
    return support.planned(stage, space.graph.shape, space.settings, space.resources).gpu


def train(space, steps):
    trainer = new_trainer(space, new_encoder(space))
    for _ in range(steps):
        trainer.advance()
    return trainer


@pytest.mark.parametrize("pretend", GPUS, indirect=True)
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.long) if case in SLOW else case for case in CASES]
)
def test_the_plan_is_within_a_fifth_of_the_peak(pretend, pretend_device, case):
    source, settings, steps = CASES[case]
    space = space_for(source, settings, pretend_device)
    train(space, steps)
    print(f"train: planned {planned(space, Train):,}, measured {pretend.memory.peak:,}")
    assert planned(space, Train) == pytest.approx(pretend.memory.peak, rel=0.2) and pretend.replays

    gc.collect()
    pretend.memory.reset_peaks()
    with space.engine("test") as engine:
        plain_vectors(engine, new_encoder(space), space).block(engine.blocks[0])
    print(f"embed: planned {planned(space, Embed):,}, measured {pretend.memory.peak:,}")
    assert planned(space, Embed) == pytest.approx(pretend.memory.peak, rel=0.2)


def test_an_epochs_short_last_batch_takes_no_memory_of_its_own(pretend, pretend_device):
    space = space_for("synthetic:arxiv@0.003", {"sampler.batch_size": 128}, pretend_device)
    trainer = train(space, 3)
    whole_batches = pretend.memory.peak
    assert trainer.advance() == 124
    assert pretend.memory.peak < 1.05 * whole_batches


def test_a_refresh_has_the_memory_of_the_step_before_it(pretend, pretend_device, monkeypatch):
    space = space_for("synthetic:arxiv@0.003", GRADE | {"sampler.batch_size": 128}, pretend_device)
    trainer = train(space, 3)
    seen = []
    monkeypatch.setattr(trainer.method, "refresh", lambda _: seen.append(pretend.memory.in_use))
    recorded = pretend.memory.in_use
    trainer.advance()
    assert seen[0] < recorded / 4


def embed_in(device, layout):
    space = space_for("synthetic:arxiv@0.03", {"embed.hops": 2}, device)
    engine = Engine(space.graph.adjacency, layout, device, space.workers, space.scratch)
    return plain_vectors(engine, new_encoder(space), space), space.graph.num_nodes


@pytest.mark.parametrize("pretend", [{"shrink": 2048}], indirect=True)
@pytest.mark.parametrize("kept", [True, False])
def test_the_panels_find_room_again_after_a_dense_pass(pretend, pretend_device, monkeypatch, kept):
    """The allocator's own sizes shrink with the graph. The GPU has little room beside two panels and the tiles."""
    panels = 2 * 5080 * 128 * 2
    layout = Layout(128, 128, "gpu", torch.float16)
    pretend.memory.limit = panels + 4_500_000
    if kept:
        result = embed_in(pretend_device, layout)
        assert result and pretend.memory.reserved <= pretend.memory.limit - panels, "the workspace is given back"
        return

    def fresh(self):
        return [torch.empty(panels // 4, dtype=torch.float16, device=pretend_device.place) for _ in range(2)]

    monkeypatch.setattr(Engine, "_buffers", fresh)
    with pytest.raises(torch.OutOfMemoryError):
        embed_in(pretend_device, layout)


def test_tiles_and_streamed_edges_pass_through_the_ring_alone(pretend, pretend_device, monkeypatch):
    monkeypatch.setattr(ring, "SLOT_BYTES", 2**16)
    _, nodes = embed_in(pretend_device, Layout(1024, 128, "host", streamed_edges=20_000))
    one_matrix = nodes * 256 * 4
    assert pretend.pinned_bytes == ring.SLOTS * 2**16
    assert pretend.moved["to the GPU, pinned"] > 5 * one_matrix < pretend.moved["to the host, pinned"]
    assert pretend.moved_beside_kernels == pretend.moved["to the GPU, pinned"] + pretend.moved["to the host, pinned"]
    assert pretend.moved["to the GPU, pageable"] < 10**6, "only the weights"
    assert pretend.moved["to the host, pageable"] < 2000, "only the scaling"


@pytest.mark.parametrize("weighted", [pytest.param(False, marks=pytest.mark.long), True])
def test_grades_views_take_the_graphs_room_where_both_do_not_fit(pretend, pretend_device, monkeypatch, weighted):
    monkeypatch.setattr("scalegcl.sampling.rewiring.SPAN_EDGES", 2**11)
    graph = support.small_graph(nodes=1500, edges=60_000, weighted=weighted)
    small = {"sampler": {"batch_size": 4, "num_neighbors": 2}, "grade.sketch_width": 2}
    roomy = workspace(graph, config.merge(GRADE, small), support.in_float32(pretend_device))
    whole = plan_training(graph.shape, roomy.settings, roomy.resources).usage.gpu
    tight = replace(roomy, resources=replace(roomy.resources, gpu_memory=int(0.9 * whole)))
    plan = plan_training(graph.shape, tight.settings, tight.resources)
    assert plan.graph == "gpu" and plan.views_replace_graph

    def trained(space):
        gc.collect()
        trainer = train(space, 11)
        trainer.read_losses()
        assert trainer.replayer.recordings
        return trainer.losses, pretend.memory.in_use

    in_turns, held_in_turns = trained(tight)
    together, held_together = trained(roomy)
    assert in_turns == pytest.approx(together, rel=1e-4)
    assert held_together - held_in_turns >= graph.shape.edge_bytes


@pytest.mark.long
@pytest.mark.parametrize("pretend", [{"total": 10**9}], indirect=True)
def test_scoring_papers100m_moves_fewer_bytes_than_embedding_it(pretend, tmp_path, monkeypatch):
    """A small graph of its shape, with the whole one's settings, and with the tiles off the GPU as they are there."""
    monkeypatch.setattr(ring, "SLOT_BYTES", 2**20)
    monkeypatch.setattr("scalegcl.planning.baselines.VERY_LARGE_NODES", 0)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    whole = config.resolve({}, synthetic.shape_of(synthetic.parse("synthetic:papers100M"))).model_dump()
    settings = config.merge(whole, {"train.max_steps": 1, "sampler.batch_size": 16, "resources.tiles": "host"})
    moved = {}
    for stage in (Embed, Evaluate):

        def counted(self, space, run=stage.run):
            before = pretend.moved.total()
            run(self, space)
            moved[self.name] = pretend.moved.total() - before

        monkeypatch.setattr(stage, "run", counted)
    metrics = scalegcl.run("synthetic:papers100M@0.0005", tmp_path / "run", device="cuda", settings=settings)
    assert metrics["controls"]["untrained"] and metrics["controls"]["stack"]
    assert moved["evaluate"] < moved["embed"]
