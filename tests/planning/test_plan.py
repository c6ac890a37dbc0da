import json
import math

import numpy as np
import pytest
import torch

import scalegcl
from scalegcl import config
from scalegcl.base.settings import ResourceSettings
from scalegcl.base.sizes import Usage
from scalegcl.machine import host
from scalegcl.machine.cuda import Cuda
from scalegcl.machine.device import CPU
from scalegcl.machine.resources import Resources
from scalegcl.pipeline.schedule import STAGES
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning import disk
from scalegcl.planning.inference import plan_inference
from scalegcl.planning.training import plan_training
from scalegcl.sources import synthetic
from scalegcl.storage.location import Location
from tests.support import close, planned, random_edges, small_graph, store

PAPERS = synthetic.shape_of(synthetic.parse("synthetic:papers100M"))
GB = 10**9


def machine_with(gpu_memory, memory):
    return Resources(16, memory * GB, Cuda.of((9, 0), gpu_memory * GB) if gpu_memory else CPU, gpu_memory * GB)


@pytest.mark.parametrize("method", ["ggd", "grade"])
@pytest.mark.parametrize(
    ("gpu_memory", "memory", "features", "tiles", "streamed"),
    [
        (76, 96, "gpu", "host", False),
        (16, 96, "host", "host", True),
        (16, 24, "disk", "disk", True),
        (0, 24, "disk", "disk", False),
    ],
)
def test_papers100m_is_planned_within_its_budgets(method, gpu_memory, memory, features, tiles, streamed):
    machine = machine_with(gpu_memory, memory)
    settings = config.resolve({"method": method}, PAPERS)
    layout = plan_inference(PAPERS, settings, machine).layout
    assert (layout.tiles, layout.streamed_edges > 0, layout.dtype) == (tiles, streamed, torch.float16)
    assert plan_training(PAPERS, settings, machine).features == features

    # What the chosen places must hold at the very least, by plain arithmetic. tests/gpu measures the rest.
    nodes, training, embedding = 111_059_956, *(planned(stage, PAPERS, settings, machine) for stage in (Train, Embed))
    feature_bytes = 2 * nodes * 128
    tile_bytes = 2 * nodes * 192  # The local features need no tiles.
    panel_bytes = 2 * 2 * nodes * layout.columns
    edge_bytes = 0
    if not streamed:
        edge_bytes = 8 * nodes + 4 * 2 * 1_615_685_872
    assert feature_bytes < {"gpu": training.gpu, "host": training.ram, "disk": math.inf}[features]
    assert tile_bytes < {"host": embedding.ram, "disk": embedding.disk}[tiles]
    assert panel_bytes + edge_bytes < embedding.gpu if gpu_memory else panel_bytes < embedding.ram
    for usage in (planned(stage, PAPERS, settings, machine) for stage in STAGES):
        assert usage.gpu <= machine.gpu_memory and usage.ram <= machine.memory


def test_placement_can_be_overridden_for_each_part():
    machine = machine_with(76, 96)
    plan = plan_training(PAPERS, config.resolve({"resources": {"graph": "disk"}}, PAPERS), machine)
    assert (plan.graph, plan.features) == ("disk", "gpu")
    with pytest.raises(scalegcl.InputError, match="bytes .* of GPU memory.*resources.features"):
        plan_training(PAPERS, config.resolve({"resources": {"features": "gpu"}}, PAPERS), machine_with(16, 96))


def test_plan_reads_and_writes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path))
    arguments = "plan", "ogbn-products", "--data-root", tmp_path, "--device", "cpu", "--memory", "6GB"
    arguments += "--set", "recipe=paper"
    assert "tiles on disk" in cli(*arguments).out
    plan = json.loads(cli(*arguments, "--json").out)
    assert plan["nodes"] == 2_449_029 and plan["export_bytes"] == 2_449_029 * (4 * 1024 + 8)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("memory", "free", "message"), [("1GB", 10**15, "Raise --memory"), ("12GB", 10**9, "of disk in")]
)
def test_a_run_that_cannot_fit_is_refused_before_it_prepares(cli, tmp_path, monkeypatch, memory, free, message):
    monkeypatch.setattr("scalegcl.planning.disk.free_bytes", lambda _: free)
    monkeypatch.setattr("scalegcl.machine.host.host_memory", lambda: 64 * GB)
    error = cli(
        "run", "synthetic:papers100M", "--out", tmp_path / "run", "--device", "cpu", "--memory", memory, status=2
    ).err
    assert message in error and " bytes " in error and "Reading" not in error and not (tmp_path / "run").exists()


def test_the_contrast_is_planned_for(cli, tmp_path):
    graph = store(random_edges(6000, 20_000), np.random.default_rng(0).normal(size=(6000, 64)).astype(np.float32))
    job = "train", graph.folder, "--set", "train.max_steps=1", "--device", "cpu", "--memory", "80MB"
    job += "--set", "sampler.batch_size=2048", "--out"
    assert "Training needs" in cli(*job, tmp_path / "run", status=2).err
    cli(*job, tmp_path / "light", "--set", "ggd.contrast=0", "--set", "output.spectral=0")


def test_the_graph_without_its_held_out_edges_is_planned_until_it_is_cached(cli, tmp_path, monkeypatch):
    graph = small_graph(nodes=300, edges=900, seed=7)
    plan = json.loads(cli("plan", graph.folder, "--json").out)
    assert plan["stages"]["holdout"]["disk"] == 8 * 301 + 4 * graph.shape.edges
    job = "train", graph.folder, "--out", tmp_path, "--set", "encoder.width=8"
    with monkeypatch.context() as patch:
        patch.setattr("scalegcl.planning.disk.free_bytes", lambda folder: 0 if folder.name == "holdouts" else GB)
        assert "train.holdout=0" in cli(*job, "--epochs", 1, status=2).err
    cli(*job, "--epochs", 1)
    monkeypatch.setattr("scalegcl.planning.disk.free_bytes", lambda folder: 0 if folder.name == "holdouts" else GB)
    cli(*job, "--epochs", 2)


@pytest.mark.parametrize(
    ("own", "file"), [("0::/pod/job", "pod/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_a_containers_limit_caps_the_budget(tmp_path, monkeypatch, own, file):
    (tmp_path / "own").write_text(own)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{GB}\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    assert Resources.of(ResourceSettings()).memory == 0.7 * GB
    assert Resources.of(ResourceSettings(memory="8GB"), local_size=2).memory == GB / 2


def test_a_tiny_budget_gives_the_same_model_and_embeddings(tmp_path):
    settings = {"encoder.width": 64, "sampler.batch_size": 8, "train.max_steps": 20, "evaluate.enabled": False}
    tiny = {"resources": {"memory": "900kB", "graph": "disk", "features": "disk"}}
    scalegcl.run("demo", tmp_path / "large", device="cpu", settings=settings)
    scalegcl.run("demo", tmp_path / "tiny", device="cpu", settings=settings | tiny)
    assert (tmp_path / "tiny/model.safetensors").read_bytes() == (tmp_path / "large/model.safetensors").read_bytes()
    close(*(np.load(tmp_path / name / "embeddings.npy") for name in ("tiny", "large")))


def test_stale_scratch_files_are_removed(tmp_path):
    scalegcl.run("demo@0.1", tmp_path, epochs=1)
    (tmp_path / "scratch/tiles/other").mkdir(parents=True)
    (tmp_path / "scratch/tiles/other/0-0.tile").touch()
    (tmp_path / ".embeddings.npy.123.partial").touch()
    scalegcl.run("demo@0.1", tmp_path)
    assert not (tmp_path / "scratch").exists() and not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("gpu_memory", [16, 41, 76, 93])
def test_grades_refresh_is_part_of_the_plan(gpu_memory):
    machine = machine_with(gpu_memory, 90)
    settings = config.resolve({"method": "grade"}, PAPERS)
    usage = planned(Train, PAPERS, settings, machine)
    steps = plan_training(PAPERS, settings, machine)
    if steps.features == "gpu":
        features = 2 * 128 * PAPERS.nodes
    else:
        features = 0
    two_columns = 2 * 2 * PAPERS.nodes
    tiles = 2 * 256 * PAPERS.nodes
    assert features + two_columns < usage.gpu <= machine.gpu_memory
    assert usage.ram + usage.disk > tiles


def test_the_disk_check_counts_what_was_left_and_passes_over_a_file_that_has_just_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda _: 0)
    (tmp_path / ".left.partial").write_bytes(bytes(1000))
    (tmp_path / ".roll-call.1.partial").symlink_to(tmp_path / "gone")  # It is listed, and cannot be measured.
    disk.check_disk([disk.Cost("embed", Usage(disk=1000), 0, Location(tmp_path), "")])
    with pytest.raises(scalegcl.InputError, match="disk in"):
        disk.check_disk([disk.Cost("embed", Usage(disk=2000), 0, Location(tmp_path), "")])


def test_the_plan_counts_what_a_run_adds_to_the_cache(cli, tmp_path, monkeypatch):
    graph = small_graph(nodes=9000, edges=40_000, labelled=True)
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    stages = json.loads(cli("plan", graph.folder, "--json").out)["stages"]
    cli("run", graph.folder, "--out", tmp_path / "run", "--set", "train.max_steps=1")
    spectra = [file.stat().st_size for file in tmp_path.glob("cache/spectra/*/vectors.npy")]
    cached = sum(file.stat().st_size for file in tmp_path.glob("cache/**/*.npy"))
    assert stages["evaluate"]["disk"] >= stages["evaluate"]["cache"] > max(spectra)
    assert cached < sum(stage["cache"] for stage in stages.values())
