"""Doing a job here, or on Ray."""

import os
from dataclasses import replace
from typing import Any

from scalegcl import config as configuration
from scalegcl.base.errors import explained
from scalegcl.base.progress import detailed
from scalegcl.base.strict import watching
from scalegcl.distributed import in_cluster, require_ray
from scalegcl.machine.host import host_share
from scalegcl.methods import registry
from scalegcl.pipeline.job import Job, PrepareJob
from scalegcl.pipeline.stages.prepare import Prepare
from scalegcl.sources.prepare import data_root as find_data_root
from scalegcl.sources.prepare import is_named
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import Location, PathLike


def absolute(source: PathLike | Tables | None) -> str | Tables | None:
    """Make a source's path absolute, since workers and later commands have other working directories."""
    if source is None or isinstance(source, Tables) or (isinstance(source, str) and is_named(source)):
        return source
    if "/" in os.fspath(source) or Location(source).exists():
        return str(Location(source))
    return os.fspath(source)


def absolute_root(root: PathLike | None) -> str | None:
    """The data root as an absolute path: the given one, or else `SCALEGCL_DATA`."""
    found = find_data_root(os.fspath(root) if root else None)
    return str(found) if found else None


def perform(job: Job) -> dict[str, Any]:
    """Do the job here, or on Ray workers if it asks for several or we are in a cluster."""
    with explained(), using_cache():
        given = configuration.flatten(job.overrides)
        paths = {key: str(Location(value)) for key, value in given if key in configuration.PATHS and value}
        job = replace(job, overrides=configuration.merge(job.overrides, paths))
        asked = configuration.resources_of(job.overrides)
        clustered = in_cluster()
        alone = not clustered and asked.workers == 1
        if alone and isinstance(job, PrepareJob):
            with watching(job.strict), detailed(asked.verbose):
                return dict(Prepare(job).write(host_share(asked)))

        # These need torch, which preparing a graph does not wait for.
        from scalegcl.answers.jobs import execute
        from scalegcl.machine.workers import WorkerGroup
        from scalegcl.pipeline import execution

        if "method" in job.overrides:
            registry.load(job.overrides["method"])
        if alone:
            return dict(execute(job, WorkerGroup()))
        result = execution.finished(job, data_is_here=not clustered)
        if result is not None:
            return dict(result)
        require_ray()
        from scalegcl.distributed.train import launch

        return launch(job)
