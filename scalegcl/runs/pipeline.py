"""A job from start to end. Every member of a team runs this; stages whose results are current are skipped."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.base.strict import heed, watching
from scalegcl.graph import holdout
from scalegcl.graph.splits import check_split
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.inference.engine import clear_scratch
from scalegcl.machine.allocator import release_memory
from scalegcl.machine.cards import warn_if_passed_over
from scalegcl.machine.checks import proven
from scalegcl.machine.host import host_share
from scalegcl.machine.resources import Resources
from scalegcl.machine.team import Team
from scalegcl.model.model_file import Model
from scalegcl.planning.disk import Cost, check_disk, with_cache
from scalegcl.report.verdict import shortcomings
from scalegcl.runs import start
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.job import EmbedJob, ExportJob, Job, PrepareJob, RunJob, TrainJob
from scalegcl.runs.plan import pending, stages_until
from scalegcl.runs.sharing import exclusive
from scalegcl.runs.stages.base import Sizes, Stage
from scalegcl.runs.stages.embed import Embed
from scalegcl.runs.stages.evaluate import Evaluate
from scalegcl.runs.stages.export import Export
from scalegcl.runs.stages.holdout import HoldOut
from scalegcl.runs.stages.prepare import Prepare
from scalegcl.runs.stages.train import Train
from scalegcl.runs.viewing import as_known_to, encoding_for, graph_of_run
from scalegcl.runs.workspace import Workspace
from scalegcl.sampling.pyg_loader import require_pyg_sampler
from scalegcl.sources import prepare, synthetic
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import Location, cache_root
from scalegcl.storage.manifests import GRAPH

LAST_STAGE: dict[type[Job], type[Stage]] = {TrainJob: Train, EmbedJob: Embed, RunJob: Evaluate}
WORTH_A_COLLECTION = 2**26  # bytes; collecting garbage takes longer than a smaller stage


def _refuse_before_preparing(job: Job, run: RunFolder, preparing: Prepare, resources: Resources, team: Team) -> None:
    shape = preparing.shape()
    if shape is None or isinstance(job, ExportJob) or (run.manifest() and not job.overwrite):
        return
    settings = config.resolve(job.overrides, shape, lightest=True)
    sizes = Sizes(shape, settings, resources, team)
    costs = [stage.cost(sizes) for stage in stages_until(LAST_STAGE[type(job)], run, settings)]
    if (downloads := preparing.download_costs()) or not preparing.stored():
        check_disk([*downloads, preparing.cost(shape, resources, Location(cache_root())), *with_cache(costs)])


def _load_graph(job: Job, run: RunFolder, resources: Resources, team: Team) -> Graph:
    with team.together():
        if job.source is None:
            graph = graph_of_run(run, job.data_root, resources)
        else:
            preparing = Prepare(job)
            _refuse_before_preparing(job, run, preparing, resources, team)
            graph = preparing.load(resources)
            graph = graph if job.overwrite else as_known_to(run.manifest(), graph, resources)
        heed(graph.manifest["notes"].get("warnings", []))
    if len(set(team.collect(graph.fingerprint))) > 1:
        raise InputError(f"The workers read different graphs from {job.source}. Put one copy where all of them see it.")
    return graph


def _pending(job: Job, run: RunFolder, settings: Settings) -> list[Stage]:
    stages = stages_until(LAST_STAGE[type(job)], run, settings)
    return pending([stage for stage in stages if not isinstance(stage, Train) or start.trains(run, job)], settings)


def finished(job: Job, data_is_here: bool) -> Mapping[str, Any] | None:
    """The job's result if there is nothing to do, as far as can be told without preparing or starting workers."""
    run, last = RunFolder(job.folder), LAST_STAGE.get(type(job))
    if last is None or job.overwrite or job.strict or job.outputs != [job.folder] or not (manifest := run.manifest()):
        return None
    if isinstance(job.source, Tables) or (job.source and prepare.is_graph_file(job.source)):
        return None
    if job.source is not None:
        named = prepare.is_named(job.source)
        if named and not (data_is_here or synthetic.is_generated(job.source)):
            return None
        stored = Prepare(job).stored() if named else GRAPH.read(Location(job.source) / MANIFEST)
        if stored is None or stored["fingerprint"] != manifest["graph"]["fingerprint"]:
            return None
    if config.training_differences(manifest["settings"], job.overrides):
        return None
    settings = config.resume(manifest["settings"], job.overrides)
    return None if _pending(job, run, settings) else last(run).result()


def _decide(job: Job, run: RunFolder, graph: Graph) -> tuple[config.Tree, bool, list[str]]:
    """The job's settings, whether it starts afresh, and the stages to do."""
    if job.overwrite or not run.manifest():
        graph.check()  # The recipe reads it.
    settings, afresh = start.settings_for(run, job, graph)
    if not afresh:
        return settings.model_dump(), False, [stage.name for stage in _pending(job, run, settings)]
    if settings.train.init_from:
        Model.of_run(settings.train.init_from).for_graph(graph)  # Refuse other features before anything is written.
    stages = stages_until(LAST_STAGE[type(job)], run, settings)
    held_out = HoldOut(run).is_stored(
        holdout.key(graph.fingerprint, float(settings.train.holdout), settings.train.holdout_by)
    )
    return settings.model_dump(), True, [stage.name for stage in stages if stage.name != HoldOut.name or not held_out]


def _check(graph: Graph, settings: Settings, stages: list[Stage], resources: Resources, team: Team) -> list[Cost]:
    """Refuse what would otherwise fail only after the run's folder has been changed, and return the stages' costs."""
    check_split(graph, settings.evaluate)
    if stages:
        graph.check()
    if settings.evaluate.test_edges and any(isinstance(stage, Evaluate) for stage in stages):
        from scalegcl.sources.tables.lookups import read_pairs

        read_pairs(graph, settings.evaluate.test_edges, resources, [])
    if settings.sampler.backend == "pyg" and any(isinstance(stage, Train) for stage in stages):
        require_pyg_sampler()
    return [stage.cost(Sizes(graph.shape, settings, resources, team)) for stage in stages]


def _finish(run: RunFolder) -> None:
    for name in (run.scratch / "tiles").names():
        clear_scratch(run.scratch / "tiles" / name)
    run.scratch.remove()
    run.update(restart=None)


def _export(job: ExportJob, resources: Resources, team: Team) -> Mapping[str, Any]:
    run = RunFolder(job.folder)
    saved = team.lead(run.trained)["settings"]
    if changes := config.training_differences(saved, job.overrides):
        raise InputError(f"An export cannot change how {run.root} was trained: {'; '.join(changes)}.")
    graph, export = _load_graph(job, run, resources, team), Export(run, job.export)
    with team.together():
        encoding = Train(run).finished_model().encoding
        graph = encoding.view(graph, resources)
    export.run(Workspace(graph, config.resume(saved, job.overrides), resources, team, run.scratch, encoding))
    return team.lead(export.result)


def _advance(job: Job, resources: Resources, team: Team) -> Mapping[str, Any]:
    run, last = RunFolder(job.folder), LAST_STAGE[type(job)]
    team.lead(run.trained if job.source is None else run.manifest)
    export = Export(run, job.export) if isinstance(job, RunJob) and job.export else None
    if export:
        team.lead(export.check)
    with exclusive(run.root, team):
        started = time.monotonic()
        graph = _load_graph(job, run, resources, team)
        encoding = team.lead(lambda: encoding_for(job, run, graph))
        with team.together():
            graph = encoding.view(graph, resources)
        prepare_seconds = time.monotonic() - started
        tree, afresh, names = team.lead(lambda: _decide(job, run, graph))
        settings = config.validate(tree)
        stages = [stage for stage in stages_until(last, run, settings) if stage.name in names]
        with team.together():
            costs = _check(graph, settings, stages, resources, team)
            check_disk(with_cache(costs) if afresh else costs)  # A run that goes on has filled the cache already.
        team.lead(lambda: start.begin(run, job, graph, settings, afresh, prepare_seconds))

        space = Workspace(graph, settings, resources, team, run.scratch, encoding)
        for stage, cost in zip(stages, costs, strict=True):
            if cost.usage.ram + cost.usage.gpu > WORTH_A_COLLECTION:
                release_memory()
            resources.device.release()
            stage.run(space)
        team.lead(lambda: heed(shortcomings(last(run).result())))
        if export:
            export.run(space)
        team.lead(lambda: _finish(run))
        result = team.lead(last(run).result)
        if export:
            return {**result, "export": {"out": str(export.target), **team.lead(export.result)}}
        return result


def execute(job: Job, team: Team) -> Mapping[str, Any]:
    with using_cache(), watching(job.strict) as watch:
        result = _execute(job, team)
    return {**result, "job_warnings": watch.warnings} if watch.warnings else result


def _execute(job: Job, team: Team) -> Mapping[str, Any]:
    asked = config.resources_of(job.overrides)
    if isinstance(job, PrepareJob):
        return team.lead(lambda: Prepare(job).write(host_share(asked, team.neighbours)))
    with team.together():
        resources = Resources.of(asked, team.neighbours)
    warn_if_passed_over(asked)
    team.device = resources.device
    with resources.in_use():
        if resources.device.is_card:
            with team.together():
                resources = replace(resources, device=proven(resources.device))
        resources = resources.common_to(team)
        return _export(job, resources, team) if isinstance(job, ExportJob) else _advance(job, resources, team)
