"""From the texts in a column of labels to classes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from scalegcl.sources.tables.items import members

MAX_CLASSES = 10_000
LISTED = r"[|;]|^\[.*\]$|^\d+([, ]+\d+)+$"


@dataclass(frozen=True)
class Classes:
    spellings: list[list[str]]  # of each class, the commonest first
    pairs: pa.Table  # each text, with each class that it names
    several: bool  # whether a text may name more than one


def _split(labels: list[str], encoding: str | None) -> list[tuple[str, str]]:
    """A | or a ; separates classes if the parts turn up elsewhere too."""
    listed = [label for label in labels if re.search(LISTED, label)]
    if encoding == "list" or (listed and encoding is None):
        rows, names = members(pa.array(labels, pa.string()), "list")
        pairs = [(labels[row], name) for row, name in zip(rows.tolist(), names.to_pylist(), strict=True)]
        if encoding or listed[0].startswith("[") or max(Counter(name for _, name in pairs).values(), default=0) > 1:
            return pairs
    return [(label, label) for label in labels]


def classes_of(labels: list[str], encoding: str | None) -> Classes:
    """`labels` are the distinct texts, the commonest first."""
    pairs = _split(labels, encoding)
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for _, name in pairs):
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
    # Among numbers these mark a missing label, but -1 and 1 are the two classes of a binary one.
    if all(key.lstrip("-").isdecimal() for key in spellings.keys() - {"na"}):
        spellings.pop("na", None)
    if spellings.keys() != {"-1", "1"}:
        spellings.pop("-1", None)
    ordered = [spellings[key] for key in sorted(spellings, key=lambda key: (len(key) if key.isdecimal() else 0, key))]
    numbers = {name: number for number, names in enumerate(ordered) for name in names}
    known = sorted({(label, numbers[name]) for label, name in pairs if name in numbers})
    columns = pa.array([label for label, _ in known], pa.string()), pa.array([each for _, each in known], pa.int32())
    return Classes(ordered, pa.table(list(columns), ["label", "class"]), len(known) > len(dict(known)))
