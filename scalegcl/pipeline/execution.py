"""A job from start to end. Every worker runs this, and stages whose results are current are skipped."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from scalegcl import config
from scalegcl.base import progress
from scalegcl.base.errors import InputError
from scalegcl.base.settings import Settings
from scalegcl.base.strict import heed, watching
from scalegcl.evaluation.holdout import Selection
from scalegcl.graph.splits import check_split
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.inference.engine import clear_scratch
from scalegcl.machine.allocator import release_memory
from scalegcl.machine.checks import proven
from scalegcl.machine.gpus import warn_if_passed_over
from scalegcl.machine.host import Host, host_share
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline import replacing, start
from scalegcl.pipeline.finding import as_known_to, graph_of_run
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.graphs import encoding_for, encoding_of
from scalegcl.pipeline.job import EmbedJob, ExportJob, Job, PrepareJob, RunJob, TrainJob
from scalegcl.pipeline.locking import exclusive
from scalegcl.pipeline.schedule import pending, stages_until
from scalegcl.pipeline.stages.base import Sizes, Stage
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.pipeline.stages.evaluate import Evaluate
from scalegcl.pipeline.stages.export import Export
from scalegcl.pipeline.stages.holdout import HoldOut
from scalegcl.pipeline.stages.prepare import Prepare
from scalegcl.pipeline.stages.train import Train
from scalegcl.planning.disk import Cost, check_disk, with_cache
from scalegcl.report.verdict import shortcomings
from scalegcl.sampling.pyg_loader import require_pyg_sampler
from scalegcl.sources import prepare, synthetic
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import cache_root, using_cache
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH, ModelOfRun
from scalegcl.vectors.model import Model

LAST_STAGE: dict[type[Job], type[Stage]] = {TrainJob: Train, EmbedJob: Embed, RunJob: Evaluate}
WORTH_A_COLLECTION = 2**26  # bytes; collecting garbage takes longer than a smaller stage


def _refuse_before_preparing(
    job: Job, run: RunFolder, preparing: Prepare, resources: Resources, workers: WorkerGroup
) -> None:
    shape = preparing.shape()
    if shape is None or isinstance(job, ExportJob) or (run.manifest() and not job.overwrite):
        return
    settings = config.resolve(job.overrides, shape, lightest=True)
    sizes = Sizes(shape, settings, resources, workers)
    costs = [stage.cost(sizes) for stage in stages_until(LAST_STAGE[type(job)], run, settings)]
    downloads = preparing.download_costs()
    if downloads or not preparing.stored():
        check_disk([*downloads, preparing.cost(shape, resources, Location(cache_root())), *with_cache(costs)])


def _load_graph(job: Job, run: RunFolder, resources: Resources, workers: WorkerGroup) -> Graph:
    with workers.shared_errors():
        if job.source is None:
            graph = graph_of_run(run, job.data_root, resources)
        else:
            preparing = Prepare(job)
            _refuse_before_preparing(job, run, preparing, resources, workers)
            graph = preparing.load(resources)
            if not job.overwrite:
                graph = as_known_to(run.manifest(), graph, resources)
        heed(graph.manifest["notes"].get("warnings", []))
    if len(set(workers.all_gather(graph.fingerprint))) > 1:
        raise InputError(f"The workers read different graphs from {job.source}. Put one copy where all of them see it.")
    return graph


def _pending(job: Job, run: RunFolder, settings: Settings) -> list[Stage]:
    stages = stages_until(LAST_STAGE[type(job)], run, settings)
    return pending([stage for stage in stages if not isinstance(stage, Train) or start.trains(run, job)], settings)


def finished(job: Job, data_is_here: bool) -> Mapping[str, Any] | None:
    """The job's result if there is nothing to do, as far as can be told without preparing or starting workers."""
    run = RunFolder(job.folder)
    last = LAST_STAGE.get(type(job))
    if last is None or job.overwrite or job.strict or job.outputs != [job.folder]:
        return None
    manifest = run.manifest()
    if manifest is None:
        return None
    if isinstance(job.source, Tables) or (job.source and prepare.is_graph_file(job.source)):
        return None
    if job.source is not None:
        named = prepare.is_named(job.source)
        if named and not (data_is_here or synthetic.is_generated(job.source)):
            return None
        if named:
            stored = Prepare(job).stored()
        else:
            stored = GRAPH.read(Location(job.source) / MANIFEST)
        if stored is None or stored["fingerprint"] != manifest["graph"]["fingerprint"]:
            return None
    if config.training_differences(manifest["settings"], job.overrides):
        return None
    settings = config.resume(manifest["settings"], job.overrides)
    if _pending(job, run, settings):
        return None
    return last(run).result()


class Decision(NamedTuple):
    """What a job has to do."""

    settings: config.Tree
    afresh: bool
    stages: list[str]
    is_beside: bool = False  # whether it builds a replacement for the run
    begins_beside: bool = False  # whether no earlier try has begun that


def _decide(job: Job, run: RunFolder, graph: Graph) -> Decision:
    manifest = run.manifest()
    if job.overwrite or not manifest:
        graph.check()  # The recipe reads it.
    settings, afresh = start.settings_for(run, job, graph)
    if afresh:
        if settings.train.init_from:
            Model.of_run(settings.train.init_from).for_graph(graph)  # Refuse other features before anything is written.
        names = [stage.name for stage in stages_until(LAST_STAGE[type(job)], run, settings)]
        if Selection.for_training(settings).is_cached(graph.fingerprint):
            names = [name for name in names if name != HoldOut.name]
        is_beside = manifest is not None
    else:
        names = [stage.name for stage in _pending(job, run, settings)]
        # --strict may fail on the scores, by when the new vectors have been written.
        is_beside = job.strict and Embed.name in names and Embed(run).export.manifest.exists()
    if is_beside and start.is_begun(run.replacement, settings, graph):
        names = [stage.name for stage in _pending(job, run.replacement, settings)]
        return Decision(settings.model_dump(), False, names, is_beside)
    return Decision(settings.model_dump(), afresh, names, is_beside, is_beside)


def _check_test_edges(graph: Graph, settings: Settings, model: ModelOfRun | None, host: Host) -> None:
    """Refuse a file of test edges that cannot be read, or that training sees. `model` is the one that the run keeps."""
    scored = Selection.for_scoring(settings)
    pairs = scored.listed_pairs(graph, host, [])
    hidden = model.get("hidden") if model else Selection.for_training(settings).file_digests()
    if pairs is None or not settings.steps(graph.num_nodes) or scored.file_digests() == hidden:
        return
    seen = int(graph.has_edges(pairs).sum())
    if seen:
        raise InputError(
            f"Training saw {seen:,} of the edges in {scored.file}, which would flatter its scores. "
            "Start a new run with --test-edges to keep them from it, or leave those edges out of the file."
        )


def _check(
    graph: Graph, settings: Settings, stages: list[Stage], resources: Resources, workers: WorkerGroup
) -> list[Cost]:
    """Refuse what would otherwise fail only after the run's folder has been changed, and return the stages' costs."""
    check_split(graph, settings.evaluate)
    if stages:
        graph.check()
    if settings.sampler.backend == "pyg" and any(isinstance(stage, Train) for stage in stages):
        require_pyg_sampler()
    return [stage.cost(Sizes(graph.shape, settings, resources, workers)) for stage in stages]


def _finish(run: RunFolder) -> None:
    for name in (run.scratch / "tiles").names():
        clear_scratch(run.scratch / "tiles" / name)
    run.scratch.remove()
    run.update(restart=None)


def _export(job: ExportJob, resources: Resources, workers: WorkerGroup) -> Mapping[str, Any]:
    run = RunFolder(job.folder)
    saved = workers.on_rank_0(run.trained)["settings"]
    changes = config.training_differences(saved, job.overrides)
    if changes:
        raise InputError(f"An export cannot change how {run.root} was trained: {'; '.join(changes)}.")
    graph = _load_graph(job, run, resources, workers)
    export = Export(run, job.export, job.accept_drift)
    with workers.shared_errors():
        encoding = encoding_of(run, Train(run).finished_model(), graph, job.accept_drift)
        graph = encoding.view(graph, resources)
    export.run(Workspace(graph, config.resume(saved, job.overrides), resources, workers, run.scratch, encoding))
    return workers.on_rank_0(export.result)


def _run_stages(stages: list[Stage], costs: list[Cost], space: Workspace) -> None:
    for stage, cost in zip(stages, costs, strict=True):
        if cost.usage.ram + cost.usage.gpu > WORTH_A_COLLECTION:
            release_memory()
        space.resources.device.release()
        with progress.stage(stage.title):
            stage.run(space)


def _advance(job: Job, resources: Resources, workers: WorkerGroup) -> Mapping[str, Any]:
    home = RunFolder(job.folder)
    last = LAST_STAGE[type(job)]
    workers.on_rank_0(home.started if job.source is None else home.manifest)
    destination = job.export if isinstance(job, RunJob) else None
    if destination:
        workers.on_rank_0(Export(home, destination).check)
    with exclusive(home.root, workers):
        workers.on_rank_0(lambda: replacing.finish_any_swap(home))
        started = time.monotonic()
        graph = _load_graph(job, home, resources, workers)
        encoding = workers.on_rank_0(lambda: encoding_for(job, home, graph))
        with workers.shared_errors():
            graph = encoding.view(graph, resources)
        prepare_seconds = time.monotonic() - started
        decision = workers.on_rank_0(lambda: _decide(job, home, graph))
        afresh = decision.afresh
        run = home.replacement if decision.is_beside else home
        settings = config.validate(decision.settings)
        stages = [stage for stage in stages_until(last, run, settings) if stage.name in decision.stages]
        with workers.shared_errors():
            if Evaluate.name in decision.stages:
                kept = None if job.overwrite else (home.manifest() or {}).get("model")
                _check_test_edges(graph, settings, kept, resources)
            costs = _check(graph, settings, stages, resources, workers)
            check_disk(with_cache(costs) if afresh else costs)  # A run that goes on has filled the cache already.
        if decision.begins_beside:
            workers.on_rank_0(lambda: replacing.begin_replacement(home, start.identity(settings, graph), afresh))
        workers.on_rank_0(lambda: start.begin(run, job, graph, settings, afresh, prepare_seconds))

        space = Workspace(graph, settings, resources, workers, run.scratch, encoding)
        _run_stages(stages, costs, space)
        workers.on_rank_0(lambda: heed(shortcomings(last(run).result())))
        exported = {}
        if destination:
            export = Export(run, destination)
            export.run(space)
            exported = {"export": {"out": str(export.target), **workers.on_rank_0(export.result)}}
        if decision.is_beside:
            workers.on_rank_0(lambda: replacing.swap(home))
        workers.on_rank_0(lambda: _finish(home))
        return {**workers.on_rank_0(last(home).result), **exported}


def execute(job: Job, workers: WorkerGroup) -> Mapping[str, Any]:
    """Do a job, and return its result. Every worker calls it."""
    verbose = config.resources_of(job.overrides).verbose
    with using_cache(), watching(job.strict) as watch, progress.detailed(verbose):
        result = _execute(job, workers)
    if watch.warnings:
        return {**result, "job_warnings": watch.warnings}
    return result


def _execute(job: Job, workers: WorkerGroup) -> Mapping[str, Any]:
    asked = config.resources_of(job.overrides)
    if isinstance(job, PrepareJob):
        return workers.on_rank_0(lambda: Prepare(job).write(host_share(asked, workers.local_size)))
    with workers.shared_errors():
        resources = Resources.of(asked, workers.local_size)
    warn_if_passed_over(asked)
    workers.device = resources.device
    with resources.in_use():
        if resources.device.is_gpu:
            with workers.shared_errors():
                resources = replace(resources, device=proven(resources.device))
        resources = resources.common_to(workers)
        if isinstance(job, ExportJob):
            return _export(job, resources, workers)
        return _advance(job, resources, workers)
