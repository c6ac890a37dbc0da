import ast
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import scalegcl
from scalegcl.methods import registry
from tests.processes import in_worker_group
from tests.support import close, in_float32, losses, small_graph, trainer_for

ROOT = Path(__file__).parents[2]
EXAMPLE = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text())[1]
PAPERS = [f"examples.methods.{name.lower()}:{name}" for name in ("GraphCL", "MVGRL", "SimGRACE", "SimGCL", "SUGRL")]
QUICK = "--set", "evaluate.controls=false", "--set", "encoder.width=16"


def forget():
    registry._own.clear()
    sys.modules.pop("agreement", None)


@pytest.fixture
def example(tmp_path, monkeypatch):
    (file := tmp_path / "agreement.py").write_text(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield file
    forget()


def test_the_documented_method_trains_on_and_its_run_never_imports_it(cli, example):
    command = "run", "demo@0.05", *QUICK, "--set", "options.edge_drop=0.5"
    mine = "--method", "agreement:Agreement"
    cli(*command, *mine, "--epochs", 4, "--out", "whole")
    cli(*command, *mine, "--epochs", 2, "--out", "run")
    assert (
        "options.edge_drop is 0.5"
        in cli(*command, *mine, "--out", "run", "--set", "options.edge_drop=0.1", status=2).err
    )
    cli(*command, *mine, "--epochs", 4, "--out", "run")
    assert np.array_equal(scalegcl.load_embeddings("run").vectors, scalegcl.load_embeddings("whole").vectors)

    forget()
    example.write_text("open('imported', 'w')")
    cli("embed", "run", "--out", "export")
    cli("evaluate", "run", "--controls")
    cli("verify", "run")
    assert "add --method agreement:Agreement" in cli(*command, "--epochs", 5, "--out", "run", status=2).err
    assert not Path("imported").exists() and scalegcl.to_pyg("run")
    assert np.array_equal(scalegcl.load_embeddings("export").vectors, scalegcl.load_embeddings("whole").vectors)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere:Agreement"], "No module named"),
        (["agreement:scalegcl"], "subclass of scalegcl.Method"),
        (["agreement:Agreement", "--set", "options.edge_dorp=0"], "Did you mean edge_drop"),
        (["agreement:Agreement", "--set", "options.edge_drop=much"], "options.edge_drop = 'much'"),
        (["ggd", "--set", "options.edge_drop=0"], "no setting options.edge_drop"),
    ],
)
def test_mistakes_are_named(cli, example, arguments, cause):
    assert cause in cli("train", "demo@0.05", "--out", "run", "--method", *arguments, status=2).err


def test_a_class_from_a_notebook_is_taken_as_it_is_defined_now():
    def trained(power):
        class Shrink(scalegcl.Method):
            def loss(self, batch):
                rows = batch.view().encode(self.encoder).abs().sum(1)
                if power:
                    return batch.mean((rows - 1).abs() ** power)
                return rows

        return scalegcl.embed("demo@0.02", method=Shrink, epochs=3).vectors

    assert not np.array_equal(trained(1), trained(2))
    with pytest.raises(scalegcl.InputError, match="batch.mean"):
        trained(0)


def test_the_examples_use_public_names_alone():
    for file in ROOT.glob("examples/methods/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("scalegcl"):
                assert node.module == "scalegcl" and {alias.name for alias in node.names} <= {*scalegcl.__all__}


def some_losses(workers, **more):
    graph = small_graph()
    settings = {"sampler.batch_size": 16}
    return [
        losses(trainer_for(graph, settings | {"method": registry.load(name)}, workers=workers, **more), 4)
        for name in PAPERS
    ]


def same_as_alone(workers, alone):
    for one, two in zip(alone, some_losses(workers), strict=True):
        close(two, one, 1e-4)


def test_each_papers_objective_is_the_same_on_two_workers():
    in_worker_group(2, same_as_alone, [each.tolist() for each in some_losses(None)])


def test_each_papers_objective_is_the_same_on_a_gpu(gpu):
    for host, there in zip(some_losses(None), some_losses(None, device=in_float32(gpu)), strict=True):
        close(there, host, 1e-3)
