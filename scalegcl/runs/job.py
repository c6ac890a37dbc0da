"""What a user has asked for. It is small and plain, so that it can travel to workers."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scalegcl.sources.tables.spec import Tables

Command = Literal["prepare", "run", "train", "embed", "evaluate"]


@dataclass(frozen=True)
class Export:
    """Embeddings written somewhere other than the run's own embeddings.npy."""

    __pydantic_config__ = {"extra": "forbid"}

    out: str
    format: Literal["npy", "parquet"] = "npy"
    ids: str | None = None


@dataclass(frozen=True)
class Job:
    command: Command
    run: str  # or the graph that `prepare` writes
    source: str | Tables | None = None
    data_root: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    export: Export | None = None
