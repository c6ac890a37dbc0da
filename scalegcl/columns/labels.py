"""From the texts in a column of labels to classes, or to a numeric target."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.columns.cells import is_list, matches
from scalegcl.columns.items import list_members
from scalegcl.columns.names import CODE_WORDS, last_word
from scalegcl.columns.numbers import Numbers

MAX_CLASSES = 10_000
FEW_CLASSES = 20  # So few whole numbers are always classes.
LEAST_CLASS_SIZE = 4  # on average
MOST_SLIPS = 0.1  # So little text among amounts gets a question, and does not make each amount a class.
LISTED = r"[|;]|^\[.*\]$|^\{.*\}$|^\d+([, ]+\d+)+$"
_NO_LABEL = r"(?i)^(|nan|null|n/a|#n/a|\\N|<na>|\?)$"
_REGIONS = {"eu", "emea", "apac", "latam"}
YES = {"true", "t", "yes", "y", "1"}
_NO = {"false", "f", "no", "n", "0"}


@dataclass(frozen=True)
class Classes:
    """The classes that a column's texts name."""

    spellings: list[list[str]]  # of each class, the commonest first
    pairs: pa.Table  # each text, with each class that it names
    several: bool  # whether a text may name more than one


def label_texts(cells: pa.Array, missing: str | None = None) -> pa.Array:
    """Cells that are text or lists as labels, with null for none. A list becomes [a|b]."""
    if is_list(cells):
        return pc.binary_join_element_wise("[", pc.binary_join(cells.cast(pa.list_(pa.string())), "|"), "]", "")
    # pandas writes whole numbers as 1.0 once one of them is missing.
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^(-?\d+)(\.0+|,00?)$", r"\1")
    is_missing = matches(text, _NO_LABEL)
    if missing and missing.lower() != "empty":
        is_missing |= pc.equal(pc.utf8_lower(text), missing.lower()).fill_null(False).to_numpy(zero_copy_only=False)
    return pc.if_else(is_missing, None, text)


def is_numeric_target(numbers: Numbers, distinct: int) -> bool:
    """Whether labels are amounts: fractions, or many whole numbers that do not look like the numbers of classes."""
    are_slips = distinct > FEW_CLASSES and numbers.others <= MOST_SLIPS * numbers.numbers
    if (numbers.others and not are_slips) or numbers.padded or not numbers.numbers:
        return False
    if numbers.has_fractions or numbers.units:
        return True
    if distinct <= FEW_CLASSES:
        return False
    if numbers.numbers < LEAST_CLASS_SIZE * distinct:
        return True
    are_numbered = -1 <= numbers.low <= 1 and 0.9 * (numbers.high - numbers.low) <= distinct
    return not (are_numbered or last_word(numbers.name) in CODE_WORDS | {"class", "label", "id"})


def text_among_amounts(place: str) -> InputError:
    """The question about a numeric target that has text in it."""
    return InputError(
        f"{place} holds text, so it is no numeric target. Mend or empty those cells, or add --task classes."
    )


def _split(labels: list[str], encoding: str | None) -> list[tuple[str, str]]:
    """Each label with each class in it. A | or a ; separates classes that recur, and a comma those that stand alone."""
    whole = [(label, label) for label in labels]
    listed = [label for label in labels if re.search(LISTED, label)]
    with_commas = [label for label in labels if "," in label]
    if encoding != "list" and (encoding or not (listed or with_commas)):
        return whole
    rows, names = list_members(pa.array(labels, pa.string()))
    pairs = [(labels[row], name) for row, name in zip(rows.tolist(), names.to_pylist(), strict=True)]
    if encoding or (listed and listed[0][0] in "[{"):
        return pairs
    counts = Counter(name for _, name in pairs)
    if listed:
        return pairs if max(counts.values(), default=0) > 1 else whole
    recurring = [name for name in counts if counts[name] > 1]
    return pairs if 2 * len(recurring) > len(counts) or set(recurring) & set(labels) else whole


def _without_marks_of_no_label(spellings: dict[str, list[str]], place: str) -> dict[str, list[str]]:
    """NA is how R writes no label, and -1 how PyG does. Among codes such as EU, or beside -2, they are classes."""
    others = spellings.keys() - {"na"}
    are_countries = all(len(key) == 2 and spellings[key][0].isupper() for key in others) and bool(others - _NO)
    if not (are_countries or others & _REGIONS):
        spellings = {key: names for key, names in spellings.items() if key != "na"}
    if spellings.keys() == {"-1", "0", "1"}:
        raise InputError(
            f"{place} holds -1, 0 and 1, and -1 may be a class or mean no label. "
            "Add --missing-label empty if it is a class, and otherwise --missing-label=-1."
        )
    is_signed = spellings.keys() == {"-1", "1"} or "-2" in spellings
    return {key: names for key, names in spellings.items() if key != "-1" or is_signed}


def _with_one_yes_and_no(spellings: dict[str, list[str]]) -> dict[str, list[str]]:
    groups = [[key for key in spellings if key in answers] for answers in (YES, _NO)]
    if not all(groups) or sum(map(len, groups)) < len(spellings):
        return spellings
    return {keys[0]: [name for key in keys for name in spellings[key]] for keys in groups}


def classes_of(labels: list[str], place: str, encoding: str | None = None, missing: str | None = None) -> Classes:
    """The classes of these distinct labels, which have the commonest first. `place` names their column."""
    pairs = _split(labels, encoding)
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for _, name in pairs):
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    if missing is None:
        spellings = _without_marks_of_no_label(spellings, place)
    spellings = _with_one_yes_and_no(spellings)
    ordered = [spellings[key] for key in sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else 0, key))]
    numbers = {name: number for number, names in enumerate(ordered) for name in names}
    known = sorted({(label, numbers[name]) for label, name in pairs if name in numbers})
    columns = pa.array([label for label, _ in known], pa.string()), pa.array([each for _, each in known], pa.int32())
    return Classes(ordered, pa.table(list(columns), ["label", "class"]), len(known) > len(dict(known)))
