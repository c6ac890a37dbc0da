"""A table's first rows as text, by which the roles of its columns are judged."""

import re
from collections.abc import Iterable
from contextlib import closing

from scalegcl.columns.cells import as_text
from scalegcl.sources.tables.table import Table

SAMPLED_ROWS = 5000
TELLING_ROWS = 20  # In fewer, any column may happen to have no value twice.


def sample_of(table: Table, columns: Iterable[int]) -> dict[int, list[str]]:
    """The first cells of these columns. A column whose type has no spelling as text is left out."""
    wanted = sorted(set(columns))
    with closing(table.chunks(wanted)) as chunks:
        chunk = next(chunks, None)
    if chunk is None:
        return {column: [] for column in wanted}
    texts = {column: as_text(cells[:SAMPLED_ROWS]) for column, cells in chunk.columns.items()}
    return {column: text.fill_null("").to_pylist() for column, text in texts.items() if text is not None}


def all_match(cells: list[str], pattern: str) -> bool:
    """Whether there are filled cells, and the pattern describes each of them."""
    filled = list(filter(None, cells))
    return bool(filled) and all(re.fullmatch(pattern, cell) for cell in filled)


def overlap(first: Iterable[str], second: Iterable[str]) -> float:
    """The share of all their distinct values that both have."""
    one = set(first) - {""}
    other = set(second) - {""}
    return len(one & other) / max(len(one | other), 1)


def is_unique(cells: list[str]) -> bool:
    """Whether there are enough rows to tell, and no value comes twice."""
    return len(cells) >= TELLING_ROWS and len(set(cells)) == len(cells)
