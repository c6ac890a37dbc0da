import pytest
import torch

from benchmarks import baselines
from tests.support import close, small_graph, trainer_for


@pytest.mark.parametrize("baseline", [baselines.Library, baselines.Stock])
def test_the_baselines_compute_our_model_on_our_sample(baseline):
    settings = {"encoder": {"layers": 3, "scaling": "none"}, "sampler": {"batch_size": 8, "num_neighbors": 3}}
    trainer = trainer_for(small_graph(), settings)
    model, encoder = baseline(trainer.loader, [6, 8, 8, 8], [3, 3, 3]), trainer.method.encoder
    theirs = dict(model.named_parameters())
    with torch.no_grad():
        for number, layer in enumerate(encoder.layers):
            prefix = f"linears.{number}" if baseline is baselines.Library else f"convolutions.{number}"
            theirs.get(f"{prefix}.weight", theirs.get(f"{prefix}.lin.weight")).copy_(layer.matrix.T)
            theirs[f"{prefix}.bias"].copy_(layer.bias)
    real, fake = model.groups(1)
    close(real, trainer.loader.batch(1).view().encode(encoder))
    assert real.shape == fake.shape
    before = model.projector.weight.clone()
    next(model.steps())
    assert not torch.equal(model.projector.weight, before)
