import json
import runpy
import statistics
from pathlib import Path

import pytest
import torch

from benchmarks import baselines
from tests.support import close, small_graph, trainer_for


@pytest.mark.parametrize("baseline", [baselines.Library, baselines.Stock])
def test_the_baselines_compute_our_model_on_our_sample(baseline):
    settings = {"encoder": {"layers": 3, "scaling": "none"}, "sampler": {"batch_size": 8, "num_neighbors": 3}}
    trainer = trainer_for(small_graph(), settings)
    model = baseline(trainer.loader, [6, 8, 8, 8], [3, 3, 3])
    encoder = trainer.method.encoder
    theirs = dict(model.named_parameters())
    with torch.no_grad():
        for number, layer in enumerate(encoder.layers):
            if baseline is baselines.Library:
                prefix = f"linears.{number}"
            else:
                prefix = f"convolutions.{number}"
            theirs.get(f"{prefix}.weight", theirs.get(f"{prefix}.lin.weight")).copy_(layer.matrix.T)
            theirs[f"{prefix}.bias"].copy_(layer.bias)
    real, fake = model.groups(1)
    close(real, trainer.loader.batch(1).view().encode(encoder))
    assert real.shape == fake.shape
    before = model.projector.weight.clone()
    next(model.steps())
    assert not torch.equal(model.projector.weight, before)


def test_the_papers_tables_come_from_runs_say_what_is_missing_and_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(str(Path(baselines.__file__).parent))
    from benchmarks import papers

    small = "--set", "train.epochs=1", "--set", "encoder.width=8", "--seeds", "2", "--device", "cpu"
    arguments = ["--graphs", "demo@0.05", "--rows", "logit-max,neither", "--out", str(tmp_path), *small]
    papers.main(arguments)
    page = capsys.readouterr().out
    runs = sorted(tmp_path.glob("runs/*/logit-max/*/metrics.json"))
    scores = [100 * json.loads(run.read_text())["test"]["accuracy"] for run in runs]
    assert f"| logit-max | {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} |" in page
    assert "| logit-min | not measured |" in page and "| neither | not" not in page
    assert "random_deletion = false" in next(tmp_path.glob("runs/*/neither/*/config.toml")).read_text()
    papers.main(arguments)
    assert capsys.readouterr() == (page, "")
    papers.main(["--graphs", "citeseer", "--rows", "", "--out", str(tmp_path)])
    assert "| ggd | not measured (73.0) |" in capsys.readouterr().out


def test_every_benchmark_imports(monkeypatch):
    monkeypatch.syspath_prepend(str(folder := Path(baselines.__file__).parent))
    scripts = [runpy.run_path(str(file)) for file in folder.glob("*.py")]
    assert sum("main" in names for names in scripts) > 10


@pytest.mark.pretend
def test_the_speed_benchmark_trains_on_a_graph_that_it_generated_on_a_gpu(pretend, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(str(Path(baselines.__file__).parent))
    from benchmarks import speed

    flags = "--generate --device cuda --width 16 --steps 1 --baselines= --hop-columns 0 --set sampler.num_neighbors=1"
    arguments = ["synthetic:products@0.00001", *flags.split(), "--out", str(tmp_path / "speed.json")]
    monkeypatch.setattr("sys.argv", ["speed.py", *arguments])
    monkeypatch.setattr("scalegcl.base.progress.muted", False)  # The script mutes it for good.
    speed.main()
    assert json.loads((tmp_path / "speed.json").read_text())["epochs"]["ggd"]["steps_timed"] == 1
