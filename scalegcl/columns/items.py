"""Cells as items: one category, the members of a list, or the words of a text. Only their hashes are kept."""

import unicodedata
from abc import abstractmethod
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.columns.cells import GAP, is_list, matches
from scalegcl.columns.kind import SparseKind
from scalegcl.columns.names import stated_type
from scalegcl.columns.sketch import Sketch
from scalegcl.graph.hashes import id_hashes
from scalegcl.graph.sparse import SparseRows

# Scripts that put no blanks between their words
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"

Members = tuple[np.ndarray, pa.Array]  # each item's row, and its text


def _flattened(lists: pa.Array) -> Members:
    return pc.list_parent_indices(lists).to_numpy(), lists.flatten().cast(pa.string())


def _filled(rows: np.ndarray, text: pa.Array) -> Members:
    is_filled = pc.binary_length(text).fill_null(0).to_numpy() > 0
    return rows[is_filled], text.filter(is_filled)


def _tidied(rows: np.ndarray, text: pa.Array) -> Members:
    """Without quotes. pandas writes whole numbers as 1.0 once one of them is missing."""
    return _filled(rows, pc.replace_substring_regex(pc.utf8_trim(text, " \t\r\n'\""), r"^(-?\d+)[.,]0+$", r"\1"))


def _composed(text: pa.Array) -> pa.Array:
    """With é as one character. A Mac may write it as e and an accent."""
    if not matches(text, r"[\x{300}-\x{36f}]").any():
        return text
    coded = text.dictionary_encode()
    return pa.array([unicodedata.normalize("NFC", each) for each in coded.dictionary.to_pylist()]).take(coded.indices)


def list_members(cells: pa.Array, by_blanks: bool = False) -> Members:
    """The members of typed lists, or of those that text spells with brackets or without."""
    if is_list(cells):
        return _tidied(*_flattened(cells))
    # Arrays in NumPy's spelling have only blanks between their members.
    cells = pc.replace_substring_regex(cells.cast(pa.string()), r"""(['"])\s+(['"])""", r"\1,\2")
    is_spaced = matches(cells, r"^\[?[-\d\s]+\]?$") | by_blanks
    cells = pc.if_else(is_spaced, pc.replace_substring_regex(cells, r"\s+", ","), cells)
    return _tidied(*_flattened(pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} "), "[|;,]")))


def _character_pairs(rows: np.ndarray, text: pa.Array) -> Members:
    """Every two neighbouring characters of the scripts without blanks. They stand in for words."""
    is_unspaced = matches(text, _UNSPACED + "{3}")
    owners, runs = _flattened(pc.split_pattern_regex(text.filter(is_unspaced), _UNSPACED.replace("[", "[^") + "+"))
    owners = rows[is_unspaced][owners]
    pairs = []
    for start in (0, 1):
        spaced = pc.replace_substring_regex(pc.utf8_slice_codeunits(runs, start), "(..)|.$", r"\1 ")
        places, pair = _flattened(pc.split_pattern(spaced, " "))
        pairs.append((owners[places], pair))
    return np.concatenate([each for each, _ in pairs]), pa.concat_arrays([each for _, each in pairs])


class Items(SparseKind):
    """What categories, lists and texts share."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.sketch = Sketch()

    @abstractmethod
    def members(self, cells: pa.Array) -> Members:
        """The items of cells that are text or lists."""

    def look(self, cells: pa.Array) -> None:
        self.sketch.add(self.read(cells).keys)

    @property
    def width(self) -> int:
        return self.sketch.shared

    def read(self, cells: pa.Array, field: int = 0) -> SparseRows:
        rows, text = self.members(cells if is_list(cells) else cells.cast(pa.string()))
        text = _composed(text)
        hashes = (id_hashes(pc.utf8_lower(text)) >> np.uint64(32)).astype(np.int64)
        pairs, counts = np.unique(rows.astype(np.int64) << 32 | hashes, return_counts=True)
        return SparseRows.of(len(cells), pairs >> 32, pairs & (2**32 - 1) | field, counts)


class Texts(Items):
    """Words that several cells share."""

    encoding = "text"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.filled = 0
        self.with_several_words = 0
        self.words = 0  # between blanks and signs, each once in a cell

    def members(self, cells: pa.Array) -> Members:
        lists = cells if is_list(cells) else pc.split_pattern_regex(cells, r"[^\pL\pM\pN]+")
        rows, text = _flattened(lists)
        if pc.all(pc.string_is_ascii(text)).as_py() is False:
            more_rows, pairs = _character_pairs(rows, text)
            rows = np.concatenate([rows, more_rows])
            text = pa.concat_arrays([text, pairs])
        return _filled(rows, text)

    def look(self, cells: pa.Array) -> None:
        keys = self.read(cells).keys
        self.sketch.add(keys)
        if matches(cells, _UNSPACED).any():
            keys = self.read(pc.replace_substring_regex(cells, _UNSPACED + "+", "w")).keys
        self.words += len(keys)
        filled = cells.filter(~matches(cells, GAP))
        self.filled += len(filled)
        self.with_several_words += int(matches(filled, rf"\s|{_UNSPACED}{{4}}").sum())

    @property
    def fits(self) -> bool:
        return 4 * self.with_several_words >= self.filled and self.sketch.shared > 0


class Categories(Items):
    """One value in each cell, which most cells share with others."""

    encoding = "category"

    def __init__(self, name: str, texts: Texts) -> None:
        super().__init__(name)
        self.texts = texts

    def members(self, cells: pa.Array) -> Members:
        if is_list(cells):
            return list_members(cells)
        return _tidied(np.arange(len(cells)), cells)

    @property
    def fits(self) -> bool:
        is_short = self.texts.words <= 6 * self.sketch.total
        return self.sketch.mostly_shared and is_short


class Lists(Items):
    """Several items in each cell."""

    encoding = "list"

    def __init__(self, name: str, texts: Texts) -> None:
        super().__init__(name)
        self.texts = texts
        self.counts: Counter[str] = Counter()

    def members(self, cells: pa.Array) -> Members:
        return list_members(cells, by_blanks=stated_type(self.name) == "token_seq")

    def look(self, cells: pa.Array) -> None:
        super().look(cells)
        if is_list(cells):
            self.counts.update(dict.fromkeys(("filled", "delimited"), len(cells) - cells.null_count))
            return
        filled = cells.filter(~matches(cells, GAP))
        self.counts["filled"] += len(filled)
        self.counts["delimited"] += int(matches(filled, r"[|;]|^\[.*\]$|^\{[^:]*\}$").sum())
        self.counts["commas"] += int(matches(filled, ",").sum())

    @property
    def fits(self) -> bool:
        """Prose has commas and semicolons too, but more words between them."""
        filled = self.counts["filled"]
        words_an_item = self.texts.words / max(self.sketch.total, 1)
        is_delimited = 10 * self.counts["delimited"] >= filled and words_an_item <= 3
        has_commas = 3 * self.counts["commas"] >= filled and words_an_item <= 2
        return self.sketch.shared > 0 and (is_delimited or has_commas)
