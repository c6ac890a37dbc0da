"""Which files make a graph, and how to read them. The fields are `scalegcl prepare`'s options."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal


def listed(names: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, names.split(","))))


@dataclass(frozen=True)
class Tables:
    __pydantic_config__ = {"extra": "forbid"}
    FILES: ClassVar = "edges", "nodes", "features", "add_features"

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
    fill_missing: float | Literal["median"] | None = None
    unknown_ids: Literal["error", "drop", "add"] = "error"
    repeated_ids: Literal["error", "first"] = "error"
    feature_rows: Literal["table", "id"] | None = None
    feature_count: int | None = None
    source_type: str | None = None
    target_type: str | None = None
    node_type: str | None = None
    weight_column: str | None = None
    time_column: str | None = None
    edge_columns: tuple[str, ...] = ()
    directed: bool | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encode: tuple[str, ...] = ()
    add_features: str | None = None
    link_column: str | None = None
    shared_ids: bool = False
    id_spelling: Literal["exact", "any-case"] | None = None
    task: Literal["classes", "number"] | None = None
    missing_label: str | None = None
    unreadable_cells: Literal["error", "gap"] = "error"
    sheet: str | None = None

    @property
    def gap(self) -> float:
        """What the store holds for a missing value. NaN leaves it to the model."""
        return math.nan if self.fill_missing is None or self.fill_missing == "median" else self.fill_missing

    @property
    def paths(self) -> dict[str, str]:
        return {name: path for name in self.FILES if (path := getattr(self, name))}

    def __str__(self) -> str:
        return self.edges


@dataclass(frozen=True)
class TableSet:
    """An entry of `edges` may name a node table too, as the command line does."""

    name: str
    edges: list[Tables]
    nodes: list[Tables] = field(default_factory=list)
