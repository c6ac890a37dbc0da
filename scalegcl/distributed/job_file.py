"""Job files. docs/ray.md describes their schema."""

from typing import Any, Literal

from pydantic import ValidationError

from scalegcl import config
from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.settings import Section
from scalegcl.pipeline.job import (
    AnswerJob,
    Destination,
    EmbedJob,
    ExportJob,
    Job,
    Predictions,
    PrepareJob,
    Recommendations,
    RunJob,
    TrainJob,
)
from scalegcl.sources.prepare import find, is_named
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location, check_url, is_url
from scalegcl.storage.migrations.runs import upgrade_job_file
from scalegcl.storage.toml import read_toml

VERSION = 2
ANSWERS = "predict", "recommend"
PLACEHOLDER = "YOUR-BUCKET"


class JobFile(Section):
    """The content of a job file."""

    version: Literal[2]
    command: Literal["prepare", "run", "train", "embed", "evaluate", "predict", "recommend"] = "run"
    source: str | None = None
    tables: Tables | None = None
    out: str
    data_root: str | None = None
    overwrite: bool = False
    strict: bool = False
    accept_drift: list[str] = []
    export: Destination | None = None
    predict: Predictions | None = None
    recommend: Recommendations | None = None
    settings: dict[str, Any] = {}

    def job(self) -> Job:
        """The job that it describes."""
        source = self.source or self.tables
        common = self.out, source, self.data_root, self.settings, self.overwrite, self.strict, self.accept_drift
        if self.predict or self.recommend:
            runs = self.command == "run"
            return AnswerJob(*common, runs=runs, export=self.export, predict=self.predict, recommend=self.recommend)
        if self.command in ("run", "evaluate"):
            return RunJob(*common, export=self.export)
        if self.export:
            return ExportJob(*common, export=self.export)
        return {"prepare": PrepareJob, "train": TrainJob, "embed": EmbedJob}[self.command](*common)


def _check_path(key: str, path: str | None) -> None:
    if path is None:
        return
    if PLACEHOLDER in path:
        raise InputError(f"{key} = {path} is a placeholder. Put your own bucket in the job file.")
    if is_url(path):
        check_url(path)
    elif not path.startswith(("/", "~/")) or path.startswith("/tmp/ray/"):
        if key.endswith("out"):
            fate = "would vanish with"
        else:
            fate = "would be looked for in"
        raise InputError(
            f"{key} = {path} {fate} the job's working directory. "
            "Use an s3:// or gs:// URL, or an absolute path that every node shares."
        )


def _parse(tree: dict[str, Any], file: Location) -> JobFile:
    if isinstance(tree.get("version"), int) and tree["version"] > VERSION:
        raise InputError(
            f"{file} has version {tree['version']}, newer than this release's {VERSION}. Upgrade scalegcl."
        )
    key = min(tree.keys() - JobFile.model_fields.keys(), default=None)
    if key:
        if key in config.FLAGS:
            advice = "Put it under [settings]."
        else:
            advice = suggestion(key, JobFile.model_fields)
        raise InputError(f"{file}: a job file has no key {key}. {advice}")
    try:
        return JobFile(**tree)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None


def _check_answers(spec: JobFile, file: Location) -> None:
    for name in ANSWERS:
        wanted = getattr(spec, name)
        if wanted is None and spec.command == name:
            raise InputError(f'{file}: the command {name} needs a [{name}], with out = "FILE.parquet".')
        if wanted is None:
            continue
        if spec.command not in ("run", *ANSWERS):
            raise InputError(f"{file}: [{name}] goes with the command run or {name}.")
        if not wanted.out.lower().endswith((".parquet", ".csv")):
            raise InputError(f"{file}: {name}.out must end in .parquet or .csv.")
        for key in ("out", "labels", "among", "pairs"):
            _check_path(f"{name}.{key}", getattr(wanted, key, None))


def read_job(file: Location, overrides: config.Tree, out: str | None = None) -> JobFile:
    """The file with these overrides, checked as far as it can be without the cluster."""
    spec = _parse(upgrade_job_file(read_toml(file)) | ({"out": out} if out else {}), file)
    source = spec.source or spec.tables
    if (spec.source and spec.tables) or (source is None and spec.command in ("run", "train", "prepare")):
        raise InputError(f"{file}: the command {spec.command} needs a source or [tables], and not both.")
    if spec.export and spec.command not in ("run", "embed"):
        raise InputError(f"{file}: [export] goes with the command run or embed.")
    if source and (spec.command == "evaluate" or (spec.command == "embed" and not spec.export)):
        raise InputError(f"{file}: the command {spec.command} uses the run's own graph. Remove source.")
    _check_answers(spec, file)
    if spec.source and is_named(spec.source):
        find(spec.source)
    else:
        _check_path("source", spec.source)
    for role, path in spec.tables.paths.items() if spec.tables else ():
        _check_path(f"tables.{role}", path)
    _check_path("out", spec.out)
    _check_path("data_root", spec.data_root)
    if spec.export:
        _check_path("export.out", spec.export.out)
        _check_path("export.ids", spec.export.ids)
        for path in spec.export.earlier:
            _check_path("export.changed_since", path)
    settings = config.gather(None, config.merge(spec.settings, overrides))
    for key, value in config.flatten(settings):
        _check_path(f"settings.{key}", value if key in config.PATHS and value else None)
    return spec.model_copy(update={"settings": settings})
