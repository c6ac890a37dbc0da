import json
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors.torch import load_file

import scalegcl
from scalegcl.cli import main
from scalegcl.methods.registry import TRAINED
from scalegcl.training import loop
from scalegcl.training.trainer import Trainer
from tests.processes import checkpoint_step, finish, fork, start, wait_for
from tests.support import CONTRAST

SETTINGS = "encoder.width=16", "sampler.batch_size=64", "checkpoint.steps=3", "resources.threads=1"
COMMON = "--no-controls", "--device", "cpu", "--memory", "4MB", *(f"--set={each}" for each in SETTINGS)
JOB = "run", "demo@0.1", *COMMON, "--set=resources.tiles=disk", "--epochs", 2


def die_at(target, count, arguments):
    """Kill this process on the nth call of a function, or of os.replace for a file with that ending."""
    owner, _, name = ("os:replace" if ":" not in target else target).rpartition(":")
    owner = pkgutil.resolve_name(owner)
    calls = []
    original = getattr(owner, name)

    def fatal(*args, **kwargs):
        if ":" in target or os.fspath(args[1]).endswith(target):
            calls.append(None)
        if len(calls) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, fatal)
    main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    finish(start(*JOB, "--out", folder / "run", log=folder / "log"), folder / "log")
    return folder / "run"


@pytest.fixture
def reference(finished_run, tmp_path):
    """The bytes of an undisturbed run's embeddings. A copy of that run is in tmp_path."""
    return (shutil.copytree(finished_run, tmp_path / "reference") / "embeddings.npy").read_bytes()


@pytest.mark.parametrize(
    ("target", "count", "resumed", "absent"),
    [
        ("scalegcl.graph.builder:write_features", 1, "Reading edges", "Resuming"),
        ("indices.npy", 1, "Reading edges", "Resuming"),
        ("scalegcl.training.trainer.Trainer:advance", 12, "Resuming at step 9 of 16", "Reading edges"),
        ("checkpoint.safetensors", 2, "Resuming at step 3 of 16", "Reading edges"),
        ("scalegcl.kernels.cpu:propagate", 5, "Propagating", "Layer 2"),
        ("/spare", 3, "Propagating", "Layer 2"),
        ("scalegcl.exports.npy:raw", 1, "Exporting", "Propagating"),
        ("/embeddings.npy", 1, "Exporting", "Propagating"),
    ],
)
def test_a_killed_run_resumes_to_the_same_bytes(cli, tmp_path, monkeypatch, reference, target, count, resumed, absent):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    out = tmp_path / "run"
    output = tmp_path / "log"
    finish(fork(die_at, target, count, [*JOB, "--out", out], log=output), output, -signal.SIGKILL)
    with pytest.raises(scalegcl.InputError, match="no finished embeddings|was interrupted"):
        scalegcl.load_embeddings(out)
    assert not (out / "embeddings.npy").exists()
    log = cli(*JOB, "--out", out).err
    assert resumed in log and absent not in log
    assert (out / "embeddings.npy").read_bytes() == reference
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "reference"))
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_first_and_a_second_job_is_refused(cli, tmp_path, number):
    out = tmp_path / "run"
    log = tmp_path / "log"
    job = "run", "demo@0.1", *COMMON, "--set=checkpoint.steps=0", "--set=checkpoint.seconds=0.5", "--out", out
    process = start(*job, "--epochs", 10**6, log=log)
    try:
        wait_for(lambda: checkpoint_step(out), "a checkpoint by the clock")
        assert "Another job is writing" in cli(*job, status=2).err
    finally:
        os.kill(process.pid, number)
    text = finish(process, log, 130)
    assert f"Saved a checkpoint at step {checkpoint_step(out)}\n" in text and "Traceback" not in text


def test_stages_are_redone_only_when_their_own_settings_change(cli, tmp_path, reference):
    job = *JOB[:-2], "--out", (out := tmp_path / "run")
    cli(*job, "--epochs", 1)
    assert cli(*job, "--epochs", 1, "--memory", "1GB").err == ""
    assert "Resuming at step 8 of 16" in cli(*job, "--epochs", 2).err
    assert (out / "embeddings.npy").read_bytes() == reference
    assert cli("run", "demo@0.1", "--out", out).err == ""  # The saved settings hold.
    log = cli(*job, "--split", "random").err
    assert "probe" in log and "Exporting" not in log
    log = cli(*job, "--set", "embed.hops=1").err
    assert "Exporting" in log and "Training" not in log


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("demo@0.1", "--seed", 1), "seed is 0, not 1"),
        (("demo@0.1", "--set", "encoder.width=8"), "encoder.width is 16, not 8"),
        (("demo@0.1", "--set", "ggd.edge_drop=0.1"), "ggd.edge_drop is 0.2, not 0.1"),
        (("demo@0.1", "--epochs", 1), "has trained for 16 steps"),
        (("demo@0.2",), "its graph is demo@0.1"),
    ],
)
def test_another_run_in_the_same_folder_is_refused(cli, tmp_path, reference, change, message):
    files = {path: path.read_bytes() for path in (tmp_path / "reference").glob("*.*")}
    assert message in cli("run", *change, "--out", tmp_path / "reference", status=2).err
    assert files == {path: path.read_bytes() for path in (tmp_path / "reference").glob("*.*")}


def test_overwrite_restarts_once_and_keeps_the_old_export_until_the_end(cli, tmp_path, monkeypatch, reference):
    out = tmp_path / "run"
    advance = Trainer.advance
    cli(*JOB, "--out", out, "--seed", 9)
    (out / "notes.txt").write_text("mine")
    old = scalegcl.load_embeddings(out).vectors.copy()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "advance", lambda self: advance(self) if self.step < 7 else 1 / 0)
        cli(*JOB, "--out", out, "--overwrite")
    assert (scalegcl.load_embeddings(out).vectors == old).all()
    assert cli("embed", out).err == ""
    assert "Resuming at step 6" in cli(*JOB, "--out", out, "--overwrite").err
    assert (out / "embeddings.npy").read_bytes() == reference and (out / "notes.txt").exists()
    log = cli(*JOB, "--out", out, "--overwrite").err
    assert "Training" in log and "Resuming" not in log


@pytest.mark.parametrize("file", ["run.json", "metrics.json", "embeddings.manifest.json"])
def test_a_newer_format_is_refused(cli, tmp_path, reference, file):
    path = tmp_path / "reference" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 1000}))
    assert "Upgrade scalegcl" in cli(*JOB, "--out", path.parent, status=2).err


FULL_DISK = """
import os, shutil, subprocess, sys
from scalegcl.cli import main
import scalegcl.planning.disk
scalegcl.planning.disk.free_bytes = lambda _: 10**12  # as if the disk filled up after the plan was checked
disk, *job = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)

def attempt(free, *extra):
    with open(f"{disk}/filler", "wb") as filler:
        filler.write(bytes(max(0, shutil.disk_usage(disk).free - free)))
    try:
        main([*job, "--out", f"{disk}/run", *extra])
    except SystemExit as end:
        print("status", end.code, file=sys.stderr)

attempt(10**9, "--epochs", "1")
old = open(f"{disk}/run/embeddings.npy", "rb").read()
for free in (12_288, 40_960):  # room for the manifests; then for a checkpoint, but not for the tiles
    attempt(free)
    assert open(f"{disk}/run/embeddings.npy", "rb").read() == old
attempt(10**9)
shutil.copy(f"{disk}/run/embeddings.npy", f"{disk}.npy")
"""


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, reference):
    private = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    (disk := tmp_path / "disk").mkdir()
    done = subprocess.run(
        [*private, sys.executable, "-c", FULL_DISK, disk, *map(str, JOB)], capture_output=True, text=True
    )
    assert [line[-1] for line in done.stderr.splitlines() if line.startswith("status")] == list("0220"), done.stderr
    assert done.stderr.count("The disk is full") == 2 and "Resuming at step 8" in done.stderr
    assert (tmp_path / "disk.npy").read_bytes() == reference


@pytest.mark.parametrize("full_batch", [False, True])
@pytest.mark.parametrize("method", TRAINED)
def test_every_method_resumes_exactly_at_any_step(tmp_path, monkeypatch, method, full_batch):
    """GRADE refreshes at steps 4 and 7 here, so it resumes in its warm-up, at a refresh, and between two."""
    settings = {"encoder.width": 8, "sampler": {"batch_size": 64, "full_batch": full_batch}, "checkpoint.steps": 1}
    settings |= {"train.max_steps": 9, "evaluate.enabled": False}
    settings |= {"grade": {"grade.refresh_steps": 3}, "ggd": CONTRAST}.get(method, {})
    advance = Trainer.advance

    def run(name):
        scalegcl.run("demo@0.05", tmp_path / name, method=method, epochs=9, device="cpu", settings=settings)
        return (tmp_path / name / "embeddings.npy").read_bytes()

    for stop in (2, 4, 6, 8):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Trainer, "advance", lambda self, stop=stop: advance(self) if self.step < stop else 1 / 0)
            run("interrupted")
        assert checkpoint_step(tmp_path / "interrupted") == stop
    assert run("interrupted") == run("whole")


@pytest.mark.parametrize(("steps", "last", "levelled"), [(512, 0.98, True), (512, 0.97, False), (1024, 1.1, True)])
def test_the_loss_has_levelled_if_twice_the_steps_gained_little(steps, last, levelled):
    losses = [9.0] * (steps // 4) + [1.0] * (steps // 2) + [last] * (steps // 4)
    assert loop.has_levelled(losses, 0.025) == levelled
    assert not (loop.has_levelled(losses, 0) or loop.has_levelled(losses[1:], 0.5) or loop.has_levelled([1] * 256, 0.5))


def test_a_run_that_levelled_off_is_finished_until_more_steps_are_asked_for(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "FIRST_STOP", 8)
    job = *JOB[:-2], "--epochs", 2, "--set", "train.least_gain=0.9", "--out", (out := tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("scalegcl.pipeline.stages.train.model_warnings", lambda *_: 1 / 0)
        cli(*job)
    log = cli(*job).err
    assert "Resuming at step 8" in log and "training ends at step 8" in log and "extension" not in log
    assert checkpoint_step(out) == 8 and cli(*job).err == cli("run", "demo@0.1", "--out", out).err == ""
    cli(*JOB[:-2], "--epochs", 1, "--out", tmp_path / "short")
    assert (out / "embeddings.npy").read_bytes() == (tmp_path / "short/embeddings.npy").read_bytes()
    assert "Resuming at step 8 of 16" in cli("run", "demo@0.1", "--epochs", 2, "--out", out).err
    assert checkpoint_step(out) == 16


def test_tensorboard_reads_the_training_curves(tmp_path, reference):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(tmp_path / "reference/tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == {"loss", "seeds_per_second", "memory_bytes"}
    last = events.Scalars("loss")[-1]
    losses = load_file(tmp_path / "reference/checkpoint.safetensors")["losses"]
    assert last.step == 16 and last.value == losses[-1] and last.wall_time <= time.time()
