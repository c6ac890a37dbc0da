"""A page about runs."""

from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.report.page import Evaluated, write_report
from scalegcl.runs.folder import RunFolder
from scalegcl.storage.formats import read_manifest
from scalegcl.storage.location import Location


def _evaluated(run: RunFolder, metrics: dict[str, Any] | None) -> Evaluated:
    settings = dict(config.flatten(run.started()["settings"]))
    metrics, figures = metrics or read_manifest("metrics", run.metrics), read_manifest("figures", run.figures)
    if metrics is None or figures is None:
        raise InputError(f"{run.root} has not been evaluated. Run scalegcl evaluate {run.root} first.")
    return Evaluated(run.root, settings, metrics, figures)


def report_on(runs: list[RunFolder], out: Location, metrics: dict[str, Any] | None = None) -> None:
    """`metrics` stands in for a single run's metrics.json, which is written after its report."""
    write_report([_evaluated(run, metrics) for run in runs], out)
