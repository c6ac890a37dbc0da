"""Which files make a graph, and how to read them. The fields are `scalegcl prepare`'s options."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Tables:
    __pydantic_config__ = {"extra": "forbid"}

    edges: str
    nodes: str | None = None
    features: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    feature_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    separator: str | None = None
    header: bool | None = None
    comments: bool | None = None
    decimal: Literal[".", ","] | None = None
    fill_missing: float | None = None
    unknown_ids: Literal["error", "drop", "add"] = "error"
    repeated_ids: Literal["error", "first"] = "error"
    feature_rows: Literal["table", "id"] | None = None
    feature_count: int | None = None

    @property
    def paths(self) -> dict[str, str]:
        return {name: path for name in ("edges", "nodes", "features") if (path := getattr(self, name))}

    def __str__(self) -> str:
        return self.edges
