"""Which columns of a node table are its id, its label and its split. Where there is no one plain reading, it asks."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from shlex import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.columns.cells import as_text, is_list, matches
from scalegcl.columns.labels import LEAST_CLASS_SIZE, LISTED, label_texts
from scalegcl.columns.names import is_row_number, last_word, words
from scalegcl.graph.source import SPLITS
from scalegcl.sources.tables import end_names
from scalegcl.sources.tables.sample import TELLING_ROWS, all_match, sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table

LABEL_NAMES = "label", "labels", "class", "y", "target"
PARTS = {"training": SPLITS["train"], "testing": SPLITS["test"], **SPLITS}
PARTS |= dict.fromkeys(("val", "validation", "dev"), SPLITS["valid"])
_PARTS_OR_NONE = PARTS | dict.fromkeys(("", "none", "null", "nan", "na"), 0)
_IS_SET = r"(?i)^(1(\.0)?|true|t|yes|y)$"
_FLAG = r"(?i)[01](\.0)?|true|false|t|f|yes|no|y|n"


def _named_id(table: Table) -> int | None:
    own = [column for column in range(len(table.names)) if column not in table.only_if_asked]
    exact = table.find("id", "node_id", "nodeid", "node id", "node", "vertex")
    neo4j = [column for column in own if ":ID" in table.names[column]]
    found = [column for column in own if column == exact] or [c for c in own if last_word(table.names[c]) == "id"]
    return next(iter(found + neo4j), None)


def id_column(table: Table, name: str | None) -> int:
    """The column that the user has named, or one that is named as an id, or the first that is no row's number."""
    if name:
        return table.column(name, "--id-column")
    named = _named_id(table)
    if named is not None:
        return named
    return next((column for column, title in enumerate(table.names) if not is_row_number(title)), 0)


def _index_or_column(table: Table, column: int, ends: Collection[str]) -> int:
    """pandas writes its index, unnamed, before the first column. Either may be the id."""
    missing = {0: set(ends), column: set(ends)}
    for chunk in table.chunks([0, column]):
        for each, ids in missing.items():
            text = chunk.text(each)
            ids -= set(text.filter(pc.is_in(text, pa.array(list(ids), pa.string()))).to_pylist())
    if len(missing[0]) != len(missing[column]):
        return min(missing, key=lambda each: len(missing[each]))
    name = table.names[column]
    if missing[0] or not ends or end_names.stem(name) & (end_names.THINGS | {"name"}) or name.lower() == "idx":
        return column
    raise InputError(
        f"{table}: the ids may be in its unnamed first column, or in {name}. "
        f"Add --id-column 1, or --id-column {quote(name)}."
    )


def find_id(table: Table, spec: Tables, ends: Collection[str]) -> int:
    """The column of ids. `ends` are some of those that the edges have."""
    key = id_column(table, spec.id_column)
    if key and not spec.id_column and _named_id(table) is None:
        return _index_or_column(table, key, ends)
    return key


def lacks_ids(table: Table, spec: Tables) -> bool:
    """Whether a table of features is a bare matrix, as OGB's are."""
    if table.has_header or spec.id_column:
        return False
    first = sample_of(table, [0]).get(0, [])
    has_fractions = all_match(first, r"[-+\d.eE]+") and any(re.search(r"\.\d*[1-9]", cell) for cell in first)
    are_flags = len(first) >= TELLING_ROWS and len(set(first)) <= 2
    return bool(spec.feature_rows) or has_fractions or are_flags


def _is_display_name(cells: list[str]) -> bool:
    """Whether it is text that differs on nearly every node, as Gephi's Label does."""
    filled = list(filter(None, cells))
    is_listed = 2 * sum(bool(re.search(LISTED, cell)) for cell in filled) >= len(filled)
    is_amount = 2 * sum(bool(re.fullmatch(r"\W{0,2}[-\d.,e ]+\W?", cell)) for cell in filled) > len(filled)
    return len(filled) >= 10 and len(set(filled)) > 0.9 * len(filled) and not (is_listed or is_amount)


def find_label(table: Table, unwanted: Collection[int | None]) -> tuple[int | None, list[int]]:
    """The one column that is named as a label, and those that only hold display names. Beside x, y is a coordinate."""
    names = [name for name in LABEL_NAMES if name != "y" or table.find("x") is None]
    found = [column for name in names if (column := table.find(name)) is not None and column not in unwanted]
    sample = sample_of(table, found) if found else {}
    display_names = [column for column in sample if _is_display_name(sample[column])]
    found = [column for column in found if column not in display_names]
    if found[1:]:
        names = [table.names[column] for column in found]
        options = ", or ".join(f"--label-column {quote(name)}" for name in names)
        raise InputError(f"{table}: {' or '.join(names)} may be the label. Add {options}, or --label-column none.")
    return next(iter(found), None), display_names


def labels_of(chunk: Chunk, column: int | None, missing: str | None = None) -> pa.Array:
    """A chunk's labels as text, with null for none."""
    if column is None:
        return pa.nulls(len(chunk.rows), pa.string())
    cells = chunk.columns[column]
    if is_list(cells) and not pa.types.is_nested(cells.type.value_type):
        return label_texts(cells)
    return label_texts(chunk.text(column), missing)


def one_hot_of(table: Table, label: int, columns: Collection[int]) -> set[int]:
    """The columns that are named after the label and one of its values, as pandas' get_dummies names them."""
    values = set(sample_of(table, [label]).get(label, []))
    names = {f"{table.names[label]}_{value}".casefold() for value in values}
    return {column for column in columns if table.names[column].casefold() in names}


def restatements(table: Table, label: int, columns: Collection[int]) -> set[int]:
    """The columns that have one value for each label, and one label for each value."""
    seen: dict[int, set[tuple[str, str]]] = {column: set() for column in columns}
    labelled = 0
    for chunk in table.chunks([label, *seen]) if seen else ():
        labels = labels_of(chunk, label)
        known = labels.is_valid()
        labels = pc.utf8_lower(labels.filter(known))
        labelled += len(labels)
        classes = pc.count_distinct(labels).as_py()
        for column, pairs in list(seen.items()):
            cells = chunk.columns[column].filter(known)
            text = as_text(cells)
            if text is not None and pc.count_distinct(text, "all").as_py() == classes:
                both = pa.table({"label": labels, "value": text}).group_by(["label", "value"]).aggregate([])
                pairs |= set(zip(both["label"].to_pylist(), both["value"].to_pylist(), strict=True))
                if all(len({pair[side] for pair in pairs}) == len(pairs) for side in (0, 1)):
                    continue
            del seen[column]
        if not seen or classes > 10_000:
            return set()
    is_telling = labelled >= TELLING_ROWS
    return {column for column, pairs in seen.items() if is_telling and 1 < len(pairs) <= labelled / LEAST_CLASS_SIZE}


@dataclass(frozen=True)
class SplitColumns:
    """A column that names each node's part of the split, or a column of flags for each part."""

    named: int | None
    masks: dict[int, int]  # each one's part

    @classmethod
    def of(cls, table: Table, spec: Tables, unwanted: Collection[int | None]) -> "SplitColumns":
        """Find a table's split."""
        if spec.split_column:
            return cls(table.role(spec.split_column, "--split-column"), {})
        named = table.find("split")
        if named is not None and named not in unwanted:
            return cls(named, {})
        masks = {}
        for column, name in enumerate(table.names):
            rest = set(words(name)) - {"mask", "is", "in", "set", "split"}
            if len(rest) == 1 and rest <= PARTS.keys() and column not in unwanted:
                masks[column] = PARTS[rest.pop()]
        is_plain = len(masks) > 1 or any(words(table.names[column])[1:] for column in masks)  # `train` may be a train.
        if (
            is_plain
            and SPLITS["train"] in masks.values()
            and all(all_match(cells, _FLAG) for cells in sample_of(table, masks).values())
        ):
            return cls(None, masks)
        return cls(None, {})

    @property
    def columns(self) -> list[int]:
        """Those that it reads."""
        return list(self.masks) if self.named is None else [self.named]

    def read(self, chunk: Chunk) -> np.ndarray:
        """Each row's part, or 0."""
        if self.named is not None:
            return self._by_name(chunk, self.named)
        parts = np.zeros(len(chunk.rows), np.int8)
        for column, part in self.masks.items():
            is_set = matches(chunk.text(column), _IS_SET)
            if (is_set & (parts > 0)).any():
                place = chunk.at(int((is_set & (parts > 0)).argmax()), column)
                raise InputError(
                    f"{place}: the node is in two parts of the split. Mend it, or add --split-column none."
                )
            parts[is_set] = part
        if self.masks and SPLITS["test"] not in self.masks.values():
            parts[parts == 0] = SPLITS["test"]
        return parts

    @staticmethod
    def _by_name(chunk: Chunk, column: int) -> np.ndarray:
        text = pc.utf8_lower(chunk.text(column)).fill_null("")
        found = pc.index_in(text, pa.array(list(_PARTS_OR_NONE))).fill_null(-1).to_numpy()
        if (found < 0).any():
            row = int(found.argmin())
            fix = f"Mend it, or add --ignore-columns {quote(chunk.table.names[column])}"
            raise InputError(f"{chunk.at(row, column)}: {text[row]} is not train, valid, test or empty. {fix}.")
        return np.array(list(_PARTS_OR_NONE.values()), np.int8)[found]
