"""A job from start to end. Every member of a team runs this; stages whose results are current are skipped."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.graph import holdout
from scalegcl.graph.splits import check_split
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.machine.allocator import release_memory
from scalegcl.machine.cards import warn_if_passed_over
from scalegcl.machine.checks import proven
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.model_file import Model
from scalegcl.planning.job import check_disk, plan_stages, shape_before_preparing
from scalegcl.planning.stored import plan_prepare
from scalegcl.runs.embed import embed_run
from scalegcl.runs.evaluate import evaluate
from scalegcl.runs.export import check_export, export
from scalegcl.runs.folder import RunFolder, embedding_key, metrics_key
from scalegcl.runs.job import Export, Job
from scalegcl.runs.sharing import exclusive
from scalegcl.runs.train import train
from scalegcl.runs.workspace import Workspace
from scalegcl.sampling.pyg_loader import require_pyg_sampler
from scalegcl.sources import prepare, synthetic
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.exports import manifest_at
from scalegcl.storage.formats import read_manifest
from scalegcl.storage.location import Location

STAGES = {"train": train, "embed": embed_run, "evaluate": evaluate}


def _graph_of_run(run: RunFolder, data_root: str | None, resources: Resources) -> Graph:
    known = run.trained()["graph"]
    if (Path(known["folder"]) / MANIFEST).exists() and not data_root:
        graph = Graph(Path(known["folder"]))
    else:
        source = known["source"] if isinstance(known["source"], str) else Tables(**known["source"])
        graph = prepare.load(prepare.find(source, data_root or known["data_root"]), resources)
    if graph.fingerprint != known["fingerprint"]:
        raise InputError(f"{known['name']} has changed since {run.root} was trained on it. Restore it, or train again.")
    return graph


def _refuse_before_preparing(
    job: Job, run: RunFolder, found: Origin | Location, resources: Resources, team: Team
) -> None:
    shape = shape_before_preparing(found)
    if shape is None or (run.manifest() and not job.overwrite):
        return
    settings = config.resolve(job.overrides, shape, lightest=True)
    plans = plan_stages(shape, settings, resources, team, ["prepare", "holdout", *_stages(job)])
    if not ((store := prepare.cached_at(found)) / MANIFEST).exists():
        check_disk(plans, shape, settings, store, run.root)


def _load_graph(job: Job, run: RunFolder, resources: Resources, team: Team) -> Graph:
    with team.together():
        if job.source is None:
            graph = _graph_of_run(run, job.data_root, resources)
        else:
            found = prepare.find(job.source, job.data_root)
            _refuse_before_preparing(job, run, found, resources, team)
            graph = prepare.load(found, resources)
    if len(set(team.collect(graph.fingerprint))) > 1:
        raise InputError(f"The workers read different graphs from {job.source}. Put one copy where all of them see it.")
    return graph


def _own_resources(job: Job, team: Team) -> Resources:
    asked = config.resources_of(job.overrides)
    with team.together():
        resources = Resources.of(asked, team.neighbours)
    if job.command != "prepare":
        warn_if_passed_over(asked)
    return resources


def _stages(job: Job) -> list[str]:
    names = list(STAGES)
    return names[: names.index(job.command) + 1] if job.command in names else names


def pending(job: Job, run: RunFolder, settings: Settings, nodes: int) -> list[str]:
    """The stages that the job still has to do."""
    wanted = _stages(job)
    manifest = run.started()
    if not manifest["model"] or manifest["model"]["steps"] != settings.steps(nodes) or not run.model.exists():
        return wanted
    exported = manifest_at(run.root, quietly=True) or {}
    if exported.get("key") != embedding_key(manifest["model"]["id"], manifest["graph"]["fingerprint"], settings):
        return wanted[1:]
    metrics = read_manifest("metrics", run.metrics)
    return [] if metrics and metrics["key"] == metrics_key(manifest, settings) else wanted[2:]


def result(job: Job) -> dict[str, Any]:
    """What a finished job has to show."""
    run = RunFolder(job.run)
    if job.command == "train":
        return {"model": run.trained()["model"], "seconds": run.trained()["seconds"]}
    kind, file = ("embeddings", run.embeddings.manifest) if job.command == "embed" else ("metrics", run.metrics)
    return read_manifest(kind, file) or {}


def finished(job: Job, data_is_here: bool) -> bool:
    """Whether there is nothing to do, as far as can be told without preparing the graph or starting workers."""
    if job.command == "prepare" or job.overwrite or job.export or not (manifest := RunFolder(job.run).manifest()):
        return False
    run, known = RunFolder(job.run), manifest["graph"]
    if isinstance(job.source, Tables):
        return False
    if job.source is not None:
        named = prepare.is_named(job.source)
        if named and not (data_is_here or synthetic.is_generated(job.source)):
            return False
        store = Location(prepare.cached_at(prepare.find(job.source, job.data_root)) if named else job.source)
        if (read_manifest("graph", store / MANIFEST) or {}).get("fingerprint") != known["fingerprint"]:
            return False
    if config.training_differences(manifest["settings"], job.overrides):
        return False
    return not pending(job, run, config.resume(manifest["settings"], job.overrides), known["nodes"])


def _decide(job: Job, run: RunFolder, graph: Graph) -> tuple[config.Tree, bool, list[str]]:
    """The job's settings, whether it starts afresh, and the stages to do."""
    settings, afresh = run.settings_for(job, graph)
    if afresh and settings.train.init_from:
        Model.of_run(settings.train.init_from).encoder_for(graph)  # Refuse other features before anything is written.
    stages = _stages(job) if afresh else pending(job, run, settings, graph.num_nodes)
    return settings.model_dump(), afresh, stages


def _prepare(job: Job, resources: Resources) -> dict[str, Any]:
    assert job.source is not None
    found, out = prepare.find(job.source, job.data_root), Location(job.run)
    if not out.remote and (shape := shape_before_preparing(found)):
        check_disk({"prepare": plan_prepare(shape, resources)}, shape, None, Path(out), out)
    return prepare.prepare(found, out, resources, job.overwrite).manifest


def _export_only(job: Job, request: Export, run: RunFolder, resources: Resources, team: Team) -> dict[str, Any]:
    saved = team.lead(run.trained)["settings"]
    if changes := config.training_differences(saved, job.overrides):
        raise InputError(f"An export cannot change how {run.root} was trained: {'; '.join(changes)}.")
    space = Workspace(
        _load_graph(job, run, resources, team), config.resume(saved, job.overrides), resources, team, run.scratch
    )
    return export(space, run, request)


def _check_settings(graph: Graph, settings: Settings, stages: list[str]) -> None:
    """What would otherwise fail only after the run's folder has been changed."""
    check_split(graph, settings.evaluate)
    if "train" in stages and settings.sampler.backend == "pyg":
        require_pyg_sampler()


def execute(job: Job, team: Team) -> dict[str, Any]:
    resources = _own_resources(job, team)
    team.device = resources.device
    with resources.in_use():
        if resources.device.is_card and job.command != "prepare":
            with team.together():
                resources = replace(resources, device=proven(resources.device))
        return _execute(job, resources.common_to(team), team)


def _execute(job: Job, resources: Resources, team: Team) -> dict[str, Any]:
    run = RunFolder(job.run)
    if job.command == "prepare":
        return team.lead(lambda: _prepare(job, resources))
    if job.command == "embed" and job.export:
        return _export_only(job, job.export, run, resources, team)
    team.lead(run.trained if job.source is None else run.manifest)
    if request := job.export:
        team.lead(lambda: check_export(request, run))
    with exclusive(run.root, team):
        started = time.monotonic()
        graph = _load_graph(job, run, resources, team)
        prepare_seconds = time.monotonic() - started
        tree, afresh, stages = team.lead(lambda: _decide(job, run, graph))
        settings = config.validate(tree)
        with team.together():
            _check_settings(graph, settings, stages)
            held_out = not stages or holdout.is_cached(graph, float(settings.train.holdout))
            plans = plan_stages(graph.shape, settings, resources, team, stages if held_out else ["holdout", *stages])
            check_disk(plans, graph.shape, settings, graph.folder, run.root)
        team.lead(lambda: run.begin(job, graph, settings, afresh, prepare_seconds))

        space = Workspace(graph, settings, resources, team, run.scratch)
        for stage in stages:
            release_memory()
            resources.device.release()
            STAGES[stage](space, run)
        if job.export:
            export(space, run, job.export)
        team.lead(run.finish)
        return team.lead(lambda: result(job))
