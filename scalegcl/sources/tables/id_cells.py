"""From a table's cells to ids: one in each, as pandas writes whole numbers, or several in a list."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from shlex import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.columns.cells import GAP, is_list, is_text, matches
from scalegcl.columns.items import list_members
from scalegcl.sources.tables.sample import all_match, overlap
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.ids import is_id_type

_WHOLE = r"-?(0|[1-9]\d*)"
_AS_PANDAS_WRITES = rf"{_WHOLE}(\.0+|,0)"
_AS_NUMPY_WRITES = r"-?\d\.\d{18}e\+(0\d|1[0-4])"
_BRACKETED_LIST = r"\[[^\[\]]*\]|\{[^{}:]*\}"
_DELIMITERS = r"\s*[;|,]\s*|\s+"


def float_columns(sample: dict[int, list[str]], columns: Sequence[int]) -> set[int]:
    """Those of the columns of one set of ids that spell whole numbers as floats. Beside text, 7.0 is an id."""
    filled = {column: [cell for cell in sample.get(column, []) if not re.match(GAP, cell)] for column in columns}
    found = {column for column in columns if all_match(filled[column], f"{_AS_PANDAS_WRITES}|{_AS_NUMPY_WRITES}")}
    are_all_numbers = all(column in found or all_match(filled[column], _WHOLE) for column in columns)
    return found if are_all_numbers else set()


def as_whole_numbers(ids: pa.Array) -> pa.Array:
    """Ids such as 1.0 as 1."""
    ids = pc.replace_substring_regex(ids, f"^({_WHOLE})(\\.0+|,0)$", r"\1")
    is_scientific = matches(ids, f"^{_AS_NUMPY_WRITES}$")
    if not is_scientific.any():
        return ids
    values = ids.filter(is_scientific).cast(pa.float64()).to_numpy()
    is_scientific[is_scientific] = values == values.round()
    whole = pa.array(values[values == values.round()].astype(np.int64))
    return pc.replace_with_mask(ids, is_scientific, whole.cast(pa.string()))


def _may_be_lists(cells: list[str], ids: list[str]) -> bool:
    """p1;p2 beside p2 may be a list. New York beside York is not, and neither is route 66 beside 66."""
    lists = [members for cell in cells if len(members := re.split(_DELIMITERS, cell)) > 1]
    if not lists or not all(len({re.sub(r"\d+", "9", each) for each in members}) == 1 for members in lists):
        return _are_delimited(cells, ids)
    members = [each for members in lists for each in members]
    is_one_number = all_match(cells, r"\d{1,3}([, ]\d{3})*|\d+,0")
    return not is_one_number and (overlap(members, ids) > 0 or 2 * len(set(members)) <= len(members))


def _are_delimited(cells: list[str], ids: list[str]) -> bool:
    members = [each.strip() for cell in cells if re.search("[;|,]", cell) for each in re.split("[;|,]", cell)]
    return len(set(members)) > 4 and 2 * len(set(members) & set(ids)) > len(set(members))


def list_columns(table: Table, sample: dict[int, list[str]], ends: Sequence[int], asked: dict[int, str]) -> set[int]:
    """The ends whose cells hold several ids. `asked` is what `--encode` says of any."""
    found = set()
    ids = [cell for end in ends for cell in sample.get(end, [])]
    for end in ends:
        cells = sample.get(end, [])
        is_bracketed = all_match(cells, _BRACKETED_LIST) and any("," in cell or " " in cell for cell in cells)
        if asked.get(end) == "list" or (end not in asked and (end not in sample or is_bracketed)):
            found.add(end)
        elif end not in asked and _may_be_lists(cells, ids):
            name = quote(table.names[end] if table.has_header else str(end + 1))
            example = max(cells, key=len)[:40]
            raise InputError(
                f"{table}, column {name}: a cell such as {example} may hold several ids. Add --encode {name}=list "
                f"for an edge to each, or --encode {name}=category if a cell is one id."
            )
    return found


def one_id_a_row(chunks: Iterator[Chunk], end: int) -> Iterator[Chunk]:
    """The rows, each once for every id in its list."""
    for chunk in chunks:
        cells = chunk.columns[end]
        if is_id_type(cells.type) and not is_text(cells):
            yield chunk
            continue
        if is_list(cells):
            places = pc.list_parent_indices(cells).to_numpy()
            ids = cells.flatten()
        else:
            text = chunk.text(end).fill_null("")
            places, ids = list_members(text, by_blanks=not matches(text, "[;|,'\"]").any())
        if len(places):
            columns = {column: each.take(places) for column, each in chunk.columns.items()}
            yield replace(chunk, rows=chunk.rows[places], columns=columns | {end: ids})
