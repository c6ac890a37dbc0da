"""Each file in jobs/, resolved and planned for the machine that cluster/ gives it."""

import math
import tempfile
from pathlib import Path

import pytest
import yaml

from scalegcl import config
from scalegcl.distributed.job_file import read_job
from scalegcl.machine.cuda import Cuda
from scalegcl.machine.gpus import usable_bytes
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.schedule import stages_until
from scalegcl.pipeline.stages.base import Sizes
from scalegcl.pipeline.stages.evaluate import Evaluate
from scalegcl.planning.stored import store_bytes
from scalegcl.planning.training import plan_training
from scalegcl.sources import synthetic
from scalegcl.storage.location import Location

ROOT = Path(__file__).parents[2]
GIB = 2**30
L40S = 46_068 * 2**20  # as its driver reports it
WORKER = yaml.safe_load((ROOT / "cluster/ray-cluster.yaml").read_text())["spec"]["workerGroupSpecs"][0]
REQUESTS = WORKER["template"]["spec"]["containers"][0]["resources"]["requests"]
# Where training keeps the graph on an L40S. The features are always on the GPU.
GRAPH_PLACES = {
    "ggd-arxiv": "gpu",
    "ggd-products": "gpu",
    "ggd-products-4gpu": "gpu",
    "ggd-papers100M": "gpu",
    "ggd-papers100M-8gpu": "gpu",
    "grade-arxiv": "gpu",
    "grade-products": "gpu",
    "grade-papers100M": "disk",
}
OTHERS = {"export", "laptop", "nightly", "own-tables", "prepare-papers100M"}


def requested(what):
    return int(REQUESTS[what].removesuffix("Gi")) * GIB


def worker_with(gpu_bytes):
    budget = usable_bytes(gpu_bytes)
    return Resources(int(REQUESTS["cpu"]), int(0.7 * requested("memory")), Cuda.of((8, 9), budget), budget)


def shipped(name):
    text = (ROOT / f"jobs/{name}.toml").read_text()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text.replace("YOUR-BUCKET", "bucket"))
        file.flush()
        return read_job(Location(file.name), {})


def resolved(name):
    shape = synthetic.shape_of(synthetic.parse(f"synthetic:{name.split('-')[1]}"))
    return shape, config.resolve(shipped(name).settings, shape)


def test_every_file_is_tested_here_and_is_valid():
    names = {path.stem for path in ROOT.glob("jobs/*.toml")}
    assert names == GRAPH_PLACES.keys() | OTHERS
    assert all(shipped(name).job() for name in names)
    assert shipped("own-tables").export.is_parquet and not shipped("export").export.is_parquet


@pytest.mark.parametrize("name", GRAPH_PLACES)
def test_a_job_trains_one_whole_epoch_and_fits_its_worker(name):
    shape, settings = resolved(name)
    workers = settings.resources.workers
    assert settings.steps(shape.nodes) == math.ceil(shape.nodes / settings.sampler.batch_size)
    assert not settings.train.least_gain

    machine = worker_with(L40S)
    plan = plan_training(shape, settings, machine)
    assert (plan.graph, plan.features) == (GRAPH_PLACES[name], "gpu")
    sizes = Sizes(shape, settings, machine, WorkerGroup(0, workers))
    costs = [stage.cost(sizes) for stage in stages_until(Evaluate, RunFolder("s3://bucket/run"), settings)]
    cached = sum(cost.cached.needed + cost.cached.optional for cost in costs)
    assert store_bytes(shape) + cached < requested("ephemeral-storage")


@pytest.mark.parametrize("name", ["ggd-products-4gpu", "ggd-papers100M-8gpu"])
def test_more_gpus_train_the_same_objective(name):
    several = resolved(name)[1]
    one = resolved(name.rpartition("-")[0])[1]
    assert several.sampler.batch_size == several.resources.workers * one.sampler.batch_size
    assert config.options_of(several) == config.options_of(one) and config.options_of(one).contrast
    assert config.options_of(several).contrast_group == one.sampler.batch_size
    assert several.train == one.train and several.encoder == one.encoder


def test_grade_has_papers100m_on_a_gpu_of_80_gb():
    shape, settings = resolved("grade-papers100M")
    plan = plan_training(shape, settings, worker_with(80 * 10**9))
    assert (plan.graph, plan.features) == ("gpu", "gpu")
