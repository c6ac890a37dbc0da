"""What a user has asked for. A job is small and plain, so that it can travel to workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from scalegcl.base.errors import InputError
from scalegcl.sources.tables.spec import Tables

MIN_COSINE = 0.999


@dataclass(frozen=True)
class Destination:
    """Somewhere for embeddings other than the run's own embeddings.npy."""

    __pydantic_config__ = {"extra": "forbid"}

    out: str
    format: Literal["npy", "parquet"] | None = None  # None goes by the ending of `out`.
    ids: str | None = None
    changed_since: str | list[str] | None = None  # the exports that an index has taken
    min_cosine: float = MIN_COSINE  # A vector whose cosine with its earlier one is lower has moved.

    @property
    def earlier(self) -> list[str]:
        """`changed_since` as a list."""
        if isinstance(self.changed_since, str):
            return [self.changed_since]
        return self.changed_since or []

    @property
    def is_parquet(self) -> bool:
        """Whether the export is Parquet, and not .npy."""
        if self.format:
            return self.format == "parquet"
        name = self.out.lower().rstrip("/")
        if name.endswith((".csv", ".tsv")):
            raise InputError(f"Vectors are not written as text. In place of {self.out}, name a .parquet or an .npy.")
        return name.endswith(".parquet")


@dataclass(frozen=True)
class Job:
    """What every kind of job says: where it writes, what it reads, and the user's settings."""

    folder: str  # the run, or the graph that a PrepareJob writes
    source: str | Tables | None = None  # None is the run's own graph.
    data_root: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    strict: bool = False
    accept_drift: Sequence[str] = ()  # the inputs that may be far from those that a model was trained on

    @property
    def outputs(self) -> list[str]:
        """The places that it writes."""
        return [self.folder]


class PrepareJob(Job):
    """Build a graph store."""


class TrainJob(Job):
    """Take a run as far as its model."""


class EmbedJob(Job):
    """Take a run as far as its own embeddings."""


@dataclass(frozen=True, kw_only=True)
class RunJob(Job):
    """Take a run to its end, and then perhaps export."""

    export: Destination | None = None

    @property
    def outputs(self) -> list[str]:
        if self.export:
            return [self.folder, self.export.out]
        return [self.folder]


@dataclass(frozen=True, kw_only=True)
class ExportJob(Job):
    """Apply a trained run's model to the source. The run is only read."""

    export: Destination

    @property
    def outputs(self) -> list[str]:
        return [self.export.out]


@dataclass(frozen=True)
class Predictions:
    """A file of predictions. The fields are `predict`'s options."""

    __pydantic_config__ = {"extra": "forbid"}

    out: str
    labels: str | None = None
    target: str | None = None
    task: Literal["classes", "number"] | None = None
    threshold: float | None = None
    explain: bool = False
    id_column: str | None = None
    label_column: str | None = None
    node_type: str | None = None


@dataclass(frozen=True)
class Recommendations:
    """A file of every node's list, or of some pairs' scores. The fields are `recommend`'s options."""

    __pydantic_config__ = {"extra": "forbid"}

    out: str
    count: int = 10
    from_type: str | None = None
    to_type: str | None = None
    repeats: bool = False
    among: str | None = None
    pairs: str | None = None


@dataclass(frozen=True, kw_only=True)
class AnswerJob(Job):
    """Write answers from a run. If it `runs` first, the source is the run's graph, and otherwise a newer one."""

    runs: bool
    export: Destination | None = None
    predict: Predictions | None = None
    recommend: Recommendations | None = None

    @property
    def outputs(self) -> list[str]:
        return [self.folder, *(each.out for each in (self.export, self.predict, self.recommend) if each)]
