"""What a GPU is held to: the CPU's results."""

import torch

from scalegcl import config
from tests.support import CONTRAST, close, losses, small_graph, trainer_for

# 60 nodes in batches of 16 leave a short last batch. GRADE refreshes at steps 3 and 9.
STEPS = 15
SETTINGS = {"encoder.layers": 3, "sampler": {"batch_size": 16, "num_neighbors": 2}, "train.epochs": 15}
OPTIONS = {"ggd": {"ggd.edge_drop": 0.1}, "grade": {"grade": {"warmup_steps": 3, "refresh_steps": 6}}}
# As the recipes for OGB have them, and as the default recipe does.
MODELS = {
    "papers100M": {"ggd.feature_drop": 0},
    "products": {"encoder.skip": True, "ggd": {"feature_drop": 0, "projector_layers": 4}},
    "default": {"encoder": {"layers": 1, "layer_norm": True}, "ggd.logit": "mean"} | CONTRAST,
}


def labelled_graph():
    return small_graph(nodes=60, edges=240, labelled=True)


def settings_for(method="ggd", *more):
    return config.merge(SETTINGS, {"method": method, "evaluate.split": "supervised"}, OPTIONS.get(method, {}), *more)


def weights(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.method.parameters()])


def assert_follows_the_cpu(device, settings, tolerance=1e-3, replayed=True, steps=STEPS):
    """The losses, which show the updates too, and Adam's running mean of the gradients."""
    graph = labelled_graph()
    on_gpu = trainer_for(graph, settings, device)
    on_cpu = trainer_for(graph, settings | {"resources": {}})
    close(losses(on_gpu, steps), losses(on_cpu, steps), tolerance)
    actual, expected = (torch.cat([mean.flatten().cpu() for mean in each.optimizer.means]) for each in (on_gpu, on_cpu))
    assert (actual - expected).norm() < 10 * tolerance * expected.norm()
    assert bool(on_gpu.replayer.recordings) == replayed, "the step was not replayed" if replayed else None
    return on_gpu
