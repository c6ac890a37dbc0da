"""Training steps on the pretend GPU and on a real one."""

import pytest
import torch
from torch.nn.functional import normalize

from scalegcl import config
from scalegcl.methods.contrast import contrastive_loss
from scalegcl.methods.registry import TRAINED
from scalegcl.storage.location import Location
from tests.gpu.support import MODELS, STEPS, assert_follows_the_cpu, labelled_graph, settings_for, weights
from tests.methods.test_grade import dense_loss
from tests.support import CONTRAST, close, in_float32, losses, trainer_for

PLACES = ["gpu", "host", "disk"]
# The quick form has each place once for the graph, and once for the features.
PLACEMENTS = [
    pytest.param(graph, features, marks=() if graph == features else pytest.mark.long)
    for graph in PLACES
    for features in PLACES
]


@pytest.mark.parametrize("full_batch", [False, True])
@pytest.mark.parametrize("method", TRAINED)
def test_every_methods_replayed_steps_follow_the_cpu(gpu, method, full_batch):
    assert_follows_the_cpu(in_float32(gpu), settings_for(method, {"sampler.full_batch": full_batch}))


@pytest.mark.parametrize("model", MODELS)
def test_the_headline_path_follows_the_cpu(gpu, model):
    """The GPU as a run takes it: from Ampere on, that is bfloat16, fused and replayed."""
    trainer = assert_follows_the_cpu(gpu, settings_for("ggd", MODELS[model], {"encoder.width": 32}), 2e-2)
    assert sorted(trainer.replayer.recordings) == [12, 16]


@pytest.mark.parametrize("method", [name for name in TRAINED if name != "ggd"])
def test_every_other_method_follows_the_cpu_in_the_gpus_own_precision(gpu, method):
    assert_follows_the_cpu(gpu, settings_for(method, {"grade.warmup_steps": STEPS} if method == "grade" else {}), 3e-2)


@pytest.mark.parametrize("options", [MODELS["products"], CONTRAST, {"sampler.full_batch": True}], ids=str)
def test_a_replayed_step_equals_a_plain_one(gpu, options):
    graph = labelled_graph()
    replayed, plain = (
        trainer_for(graph, settings_for("ggd", options, {"resources.cuda_graphs": wanted}), gpu)
        for wanted in (True, False)
    )
    close(losses(replayed, STEPS), losses(plain, STEPS), 1e-4)
    close(weights(replayed), weights(plain), 1e-4)
    assert replayed.replayer.recordings and not plain.replayer.recordings


@pytest.mark.parametrize(("graph", "features"), PLACEMENTS)
@pytest.mark.parametrize("method", ["ggd", "grade", "supervised"])
def test_placement_does_not_change_the_result(gpu, method, graph, features):
    places = {"resources": {"graph": graph, "features": features}}
    settings = settings_for(method, places, CONTRAST if method == "ggd" else {})
    assert_follows_the_cpu(in_float32(gpu), settings, replayed=graph == features == "gpu", steps=6)


@pytest.mark.parametrize("stop", [9, *(pytest.param(stop, marks=pytest.mark.long) for stop in (1, 3, 10))])
@pytest.mark.parametrize("method", ["ggd", "grade", "bgrl"])
def test_a_resumed_run_takes_the_same_steps(gpu, tmp_path, method, stop):
    """At step 1 the short batch is recorded first, at 3 it comes first, and GRADE refreshes at 9."""
    graph = labelled_graph()
    file = Location(tmp_path / "checkpoint")
    whole, resumed = (trainer_for(graph, settings_for(method), gpu) for _ in range(2))
    losses(whole, stop)
    whole.save(file)
    resumed.load(file)
    close(losses(resumed, STEPS - stop), losses(whole, STEPS - stop), 1e-4)
    close(weights(resumed), weights(whole), 1e-4)
    assert resumed.replayer.recordings


def test_the_contrasts_gradient_holds_at_the_lowest_temperature(gpu):
    generator = torch.Generator().manual_seed(0)
    h = (torch.randn(64, generator=generator) + 0.3 * torch.randn(2, 16, 64, generator=generator)).requires_grad_()
    batch = trainer_for(labelled_graph(), settings_for(), gpu).loader.batch(0)
    actual = contrastive_loss(batch, normalize(h.to(gpu.place), dim=2).transpose(0, 1), 0.03)
    expected = dense_loss(*normalize(h.double(), dim=2), 0.03)
    close(*(torch.autograd.grad(loss, h)[0] for loss in (actual, expected)), 1e-2)  # of TF32


@pytest.mark.pretend
@pytest.mark.parametrize("pretend", [{"interpreted": not torch.cuda.is_available()}], indirect=True)
@pytest.mark.parametrize("model", ["products", "default"])
def test_the_headline_path_with_the_kernels_own_code(pretend, pretend_device, model):
    assert_follows_the_cpu(pretend_device, settings_for("ggd", MODELS[model]), 2e-2, steps=4)
    names = {launch.name for launch in pretend.launches if launch.recorded}
    assert ("triton.fused_backward" in names) == (model == "products")


@pytest.mark.pretend
def test_a_replayed_step_neither_waits_nor_copies_and_the_host_launches_next_to_nothing(pretend, pretend_device):
    trainer = trainer_for(
        labelled_graph(), settings_for("ggd", MODELS["products"], {"ggd.edge_drop": 0}), pretend_device
    )
    losses(trainer, 4)
    for record in (pretend.launches, pretend.waits, pretend.moved):
        record.clear()
    trainer.advance()
    assert not pretend.waits and not pretend.moved
    assert [launch.name for launch in pretend.launches if not launch.recorded] == ["fill_"] * 3 + ["clone"]
    assert len(pretend.launches) < 180


@pytest.mark.pretend
def test_a_default_step_has_at_most_150_launches_and_contrasts_on_tensor_cores(pretend, pretend_device, monkeypatch):
    precisions = []
    set_precision = torch.set_float32_matmul_precision
    monkeypatch.setattr(
        torch, "set_float32_matmul_precision", lambda name: set_precision(name) or precisions.append(name)
    )
    graph = labelled_graph()
    trainer = trainer_for(graph, config.resolve({}, graph.shape).model_dump(), pretend_device)
    losses(trainer, 4)
    pretend.launches.clear()
    trainer.advance()
    assert trainer.settings.ggd.contrast and len(pretend.launches) <= 150
    assert precisions[:4] == ["high", "highest"] * 2
