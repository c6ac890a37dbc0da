"""Which two columns of an edge table are its ends, and whether their values bear that out."""

import re
from contextlib import closing, suppress
from itertools import product
from typing import cast

import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.sources.tables.dialect import NEUTRAL_WORDS, SOURCE_WORDS, TARGET_WORDS, is_number, words
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table

SAMPLE_ROWS, SAMPLE_COLUMNS = 5000, 16
VAGUE = {"start", "end", "from", "to", "head", "tail"}  # These may as well be times or amounts.
NAME_THEM = "Give --source-column and --target-column"
_TIME = r"1[2-9]\d{8}(\d{3})?(\.\d+)?|\d{4}-\d\d-\d\d([T ]\d\d:.*)?"  # since 2008, in seconds or milliseconds

Sample = dict[int, list[str]]


def is_row_number(name: str) -> bool:
    return name in ("", "#") or re.match(r"(?i)unnamed: ?\d|__index_level", name) is not None


def _unclear(table: Table, cause: str = "") -> InputError:
    names = ", ".join(table.names[:12])
    return InputError(f"{table}: cannot tell which of {names} are an edge's ends. {cause}{NAME_THEM}.")


def _is_named(name: str, known: set[str]) -> bool:
    stem = set(words(name)) - NEUTRAL_WORDS
    return bool(stem) and stem <= known


def choose(table: Table, spec: Tables) -> tuple[int, int]:
    neo4j = [[c for c, name in enumerate(table.names) if f":{end}_ID" in name.upper()] for end in ("START", "END")]
    if all(neo4j) and not (spec.source_column or spec.target_column):
        return neo4j[0][0], neo4j[1][0]
    usable = [column for column, name in enumerate(table.names) if not is_row_number(name)]
    if len(usable) < 2:
        raise InputError(f"{table} has one column, and an edge needs two. If that is wrong, set --separator.")
    kinds = [table.find(kind) if kind and table.has_header else None for kind in (spec.source_type, spec.target_type)]
    if kinds[0] is not None and kinds[1] not in (None, kinds[0]) and not (spec.source_column or spec.target_column):
        return kinds[0], cast(int, kinds[1])
    ends: list[int | None] = []
    for given, option, known in (
        (spec.source_column, "--source-column", SOURCE_WORDS),
        (spec.target_column, "--target-column", TARGET_WORDS),
    ):
        named = (column for column in usable if _is_named(table.names[column], known))
        ends.append(table.column(given, option) if given else next(named, None))
    rest = [column for column in usable if column not in ends]
    said = {table.find(name) for name in (spec.weight_column, spec.time_column, *spec.edge_columns) if name}
    guessed = not spec.source_column and all(end is not None and table.names[end].lower() in VAGUE for end in ends)
    if guessed and sum(words(table.names[column])[1:][-1:] == ["id"] for column in rest) > 1:
        raise _unclear(table)
    if None in ends and len(rest) > ends.count(None) and table.has_header:
        stems = {column: set(words(table.names[column])) for column in rest}
        rest = [c for c in rest if stems[c] & NEUTRAL_WORDS and "edge" not in stems[c] and stems[c] != {"id"}]
        if len(rest) != ends.count(None):
            measures = {
                "weight",
                "time",
                "timestamp",
                "date",
                "rating",
                "count",
                "score",
                "type",
                "amount",
                "value",
                "ts",
            }
            rest = [column for column in stems if not stems[column] & measures and column not in said]
        if len(rest) != ends.count(None):
            raise _unclear(table)
    source, target = (rest.pop(0) if end is None else end for end in ends)
    if source == target:
        raise InputError(
            f"Both ends of an edge are column {table.names[source]}. Check --source-column and --target-column."
        )
    return source, target


def _sample(table: Table, ends: tuple[int, int]) -> Sample:
    sample: Sample = {}
    with closing(table.chunks(sorted({*ends, *range(min(len(table.names), SAMPLE_COLUMNS))}))) as chunks:
        chunk = next(chunks, None)
    for column, cells in chunk.columns.items() if chunk else ():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # What is not text cannot be an id either.
            sample[column] = cells[:SAMPLE_ROWS].cast(pa.string()).fill_null("").to_pylist()
    return sample


def _all(cells: list[str], pattern: str) -> bool:
    return all(re.fullmatch(pattern, cell) for cell in cells)


def _shares(first: list[str], second: list[str]) -> bool:
    return not set(first).isdisjoint(filter(None, second))


def _are_lists(cells: list[str]) -> bool:
    """p1 p2 beside p2 is a list. New York beside York is not, and neither is route 66 beside 66."""
    lists = [cell.split() for cell in cells if " " in cell]
    alike = all(len({re.sub(r"\d+", "9", each) for each in items}) == 1 for items in lists)
    return alike and _shares(cells, [each for items in lists for each in items])


def _check_shape(table: Table, sample: Sample, ends: tuple[int, int]) -> None:
    """Refuse a file that is no table of edges at all."""
    anyway = f"If it is right as it is, say which columns are the ends. {NAME_THEM}."
    source, target = (sample[end] for end in ends)
    if _all(source, r"[(\[{][^)\]}]*"):
        raise InputError(f"{table}: ids such as {source[0]} start with a bracket. Remove the brackets. {anyway}")
    if _are_lists(source) or _are_lists(target):
        raise InputError(
            f"{table}: a cell holds several ids. If each line is a node and its neighbours, separated by blanks, end "
            f"the file's name in .adjlist. {anyway}"
        )
    if not table.has_header and len(source) == 2 and len(sample) > 4 and all(_all(c, r"\d+") for c in sample.values()):
        raise InputError(
            f"{table} has two long rows, as PyG's edge_index does. Transpose it to a row an edge. {anyway}"
        )


def _check_times(table: Table, sample: Sample, ends: tuple[int, int]) -> list[str]:
    """Ten-digit ids look like times too, so only a header's start and end beside two spare columns are refused."""
    times = {column for column, cells in sample.items() if _all(cells, _TIME)}
    spare, timed = sample.keys() - times - set(ends), [end for end in ends if end in times]
    if not timed or _shares(sample[ends[0]], sample[ends[1]]):
        return []
    cause = f"The values of {table.names[timed[0]]} look like times. "
    spans = len(timed) == 2 and all(start <= stop for start, stop in zip(*map(sample.get, ends), strict=True))
    if spans and len(spare) > 1 and table.has_header:
        raise _unclear(table, cause)
    rivalled = any(_shares(sample[end], sample[column]) for end, column in product(ends, spare))
    return [f"{table}: {cause}If it is no end: {NAME_THEM}."] if rivalled or (spans and len(spare) > 1) else []


def _check_rivals(table: Table, sample: Sample, ends: tuple[int, int]) -> list[str]:
    """Where the ends have no id in common, another column that has some with one of them may be the true end."""
    warnings = []
    for (kept, end), rival in product((ends, ends[::-1]), sorted(sample.keys() - set(ends))):
        if not _shares(sample[kept], sample[rival]):
            continue
        cause = f"{table.names[kept]} has ids in common with {table.names[rival]}, and none with {table.names[end]}. "
        text = not table.has_header and not any(map(is_number, sample[rival]))
        relations = text and len(set(sample[end])) < min(len(set(sample[each])) for each in (kept, rival))
        if relations or _is_named(table.names[rival], (SOURCE_WORDS if end == ends[0] else TARGET_WORDS) - VAGUE):
            raise _unclear(table, cause)
        if text:
            warnings.append(f"In {table}, {cause}If names hold blanks, use commas. Otherwise check the ends.")
    return warnings[:1]


def check(table: Table, ends: tuple[int, int]) -> list[str]:
    """Hold a guess to the first rows. It is refused where they contradict it, and doubts come back as warnings."""
    sample = _sample(table, ends)
    if not sample.keys() >= set(ends):
        return []
    _check_shape(table, sample, ends)
    names = [table.names[end].lower() for end in ends]
    if names == ["source", "target"]:
        return []
    if (not table.has_header or VAGUE & set(names)) and (warnings := _check_times(table, sample, ends)):
        return warnings
    source, target = (sample[end] for end in ends)
    if not table.has_header and len(sample) > 2 and len(source) > 2 and _all(sample.get(2, [""]), r"\d+"):
        numbers = [str(number) for number in range(len(source) + 1)]
        if source in (numbers[:-1], numbers[1:]) and _shares(target, sample[2]):
            return [f"The first column of {table} counts the rows, and is taken as an end. If it is not: {NAME_THEM}."]
    return [] if _shares(source, target) else _check_rivals(table, sample, ends)
