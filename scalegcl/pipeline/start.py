"""How a job meets what its folder holds: it starts a run, resumes one, restarts one, or is refused."""

from contextlib import suppress
from dataclasses import asdict

import tomli_w

from scalegcl import config
from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.settings import Settings
from scalegcl.base.version import VERSION
from scalegcl.graph.store import Graph
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import Job
from scalegcl.pipeline.schedule import STAGES
from scalegcl.pipeline.stages.train import Train
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import RUN, RunManifest
from scalegcl.storage.predictors import inherit_predictors
from scalegcl.storage.run_files import MANIFEST, rewriting


def identity(settings: Settings, graph: Graph) -> str:
    """What tells whether a job is a retry of the one that restarted a run."""
    return digest(graph.fingerprint, settings.model_dump(exclude={"resources", "checkpoint"}))


def _conflicts(manifest: RunManifest, job: Job, graph: Graph) -> list[str]:
    known = manifest["graph"]
    if graph.fingerprint != known["fingerprint"]:
        return [
            f"its graph is {known['name']} ({known['fingerprint'][:8]}), not {graph.name} ({graph.fingerprint[:8]})"
        ]
    return config.training_differences(manifest["settings"], job.overrides)


def trains(run: RunFolder, job: Job) -> bool:
    """Whether the job may train.

    Embedding or evaluating a run takes its finished model as it is, even if more training has been begun.
    """
    asked = {"epochs", "max_steps", "least_gain"} & set(job.overrides.get("train", {}))
    return job.source is not None or job.overwrite or bool(asked) or Train(run).finished_steps() is None


def settings_for(run: RunFolder, job: Job, graph: Graph) -> tuple[Settings, bool]:
    """The job's settings, and whether it starts afresh. Nothing is written."""
    manifest = run.manifest()
    if manifest is None or job.overwrite:
        settings = config.resolve(job.overrides, graph.shape, graph)
        # A restart that has not finished is the job that is being retried, and it resumes.
        retry = manifest is not None and manifest["restart"] == identity(settings, graph)
        return settings, not retry
    conflicts = _conflicts(manifest, job, graph)
    if conflicts:
        raise InputError(
            f"{run.root} holds another run: {'; '.join(conflicts)}.\n"
            "Choose another --out, or add --overwrite to start again."
        )
    settings = config.resume(manifest["settings"], job.overrides)
    steps = settings.steps(graph.num_nodes)
    if trains(run, job) and steps != Train(run).finished_steps() and (done := Train(run).steps_done()) > steps:
        raise InputError(
            f"{run.root} has trained for {done} steps, more than the {steps} asked for. "
            "Ask for more --epochs, choose another --out, or add --overwrite to start again."
        )
    return settings, False


def is_begun(replacement: RunFolder, settings: Settings, graph: Graph) -> bool:
    """Whether an earlier try of this job left this replacement."""
    with suppress(Damaged):
        manifest = RUN.read(replacement.root / MANIFEST)
        return manifest is not None and manifest["restart"] == identity(settings, graph)
    return False


def begin(run: RunFolder, job: Job, graph: Graph, settings: Settings, afresh: bool, prepare_seconds: float) -> None:
    """Record the job in the run's manifest and config.toml. A fresh start also removes the old run's files."""
    tree = settings.model_dump()
    stages = [stage(run) for stage in STAGES]
    if settings.inputs.spectral == "auto" and graph.shape.spectral:  # A later release may give `auto` more columns.
        tree["inputs"]["spectral"] = graph.shape.spectral
    files = [file.name for file in (run.config, *(file for stage in stages for file in stage.files), run.scratch)]
    state = RunManifest(version=RUN.version, release=VERSION, files=files, settings=tree)
    if afresh:
        restart = None
        if job.overwrite:
            restart = identity(settings, graph)
        state |= RunManifest(model=None, restart=restart, clearing=True, seconds={"prepare": round(prepare_seconds, 3)})
    if job.source is None:
        state["graph"] = RunFolder(job.folder).started()["graph"]
    else:
        state["graph"] = {
            "name": graph.name,
            "fingerprint": graph.fingerprint,
            "nodes": graph.num_nodes,
            "source": job.source if isinstance(job.source, str) else asdict(job.source),
            "data_root": job.data_root,
            "folder": str(graph.folder),
        }
    if run.update(**state)["clearing"]:
        stale = [file for stage in stages for file in stage.stale_files]
        with rewriting(run.root, *stale):
            for file in stale:
                file.remove()
        run.update(clearing=False)
    if settings.train.init_from and run.started()["model"] is None:
        inherit_predictors(Location(settings.train.init_from), run.home)
    run.root.remove_partials()
    with rewriting(run.root, run.config):
        run.config.write_bytes(tomli_w.dumps(tree).encode(errors="replace"))
