"""A job that may end in answers."""

from collections.abc import Mapping
from typing import Any

from scalegcl.base.strict import watching
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline import execution
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import AnswerJob, Job, RunJob
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location


def _check(job: AnswerJob) -> None:
    from scalegcl.exports.answers import check_answers

    for command, wanted in {"predict": job.predict, "recommend": job.recommend}.items():
        if wanted:
            check_answers(Location(wanted.out), command)


def _answers(job: AnswerJob) -> dict[str, Any]:
    # Other jobs need none of their libraries.
    from scalegcl.answers.predict import command as predicting
    from scalegcl.answers.recommend import command as recommending
    from scalegcl.answers.scored import Question

    graph = None if job.runs else job.source
    question = Question(RunFolder(job.folder), graph, None, job.data_root, job.overrides, job.accept_drift)
    results = {}
    with watching(job.strict):
        if job.predict:
            wanted = job.predict
            spec = Tables(
                "",
                wanted.labels,
                id_column=wanted.id_column,
                label_column=wanted.label_column,
                node_type=wanted.node_type,
            )
            request = predicting.Request(
                spec if wanted.labels else None, wanted.target, wanted.task, wanted.threshold, wanted.explain
            )
            results["predict"] = predicting.predict(question, request, Location(wanted.out))
        if job.recommend:
            lists = job.recommend
            asked = recommending.Request(lists.from_type, lists.to_type, lists.count, lists.repeats, lists.among)
            results["recommend"] = recommending.recommend(question, asked, [], lists.pairs, Location(lists.out))
    return results


def execute(job: Job, workers: WorkerGroup) -> Mapping[str, Any]:
    """Do any job, and return its result. Every worker calls it, and the first one writes the answers."""
    if not isinstance(job, AnswerJob):
        return execution.execute(job, workers)
    workers.on_rank_0(lambda: _check(job))
    results = {}
    if job.runs:
        common = job.folder, job.source, job.data_root, job.overrides, job.overwrite, job.strict, job.accept_drift
        results["run"] = execution.execute(RunJob(*common, export=job.export), workers)
    return results | workers.on_rank_0(lambda: _answers(job))
