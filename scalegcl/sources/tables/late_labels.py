"""A table of labels for nodes that exist already."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.columns.labels import MAX_CLASSES, classes_of, is_numeric_target, text_among_amounts
from scalegcl.columns.names import is_row_number
from scalegcl.columns.survey import Survey, settle_decimal_marks
from scalegcl.sources.tables.keyed import checked_ids
from scalegcl.sources.tables.lookups import Ids, find_nodes
from scalegcl.sources.tables.node_roles import LABEL_NAMES, id_column, labels_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table

Ranges = dict[str | None, tuple[int, int]]  # the nodes of each type


@dataclass(frozen=True)
class Labels:
    """The labels of some nodes of one type."""

    kind: str | None
    nodes: np.ndarray  # in ascending order
    truth: np.ndarray  # their numbers or classes, or a flag for each class
    names: list[str]  # of the classes. Numbers have none.
    column: str
    source: str


def _label_column(table: Table, name: str | None, target: str | None, taken: Iterable[int | None]) -> int:
    if name:
        return table.column(name, "--label-column")
    others = [c for c, title in enumerate(table.names) if c not in set(taken) and not is_row_number(title)]
    if len(others) == 1:
        return others[0]
    column = table.find(target.strip().casefold()) if target else None
    if column is None:
        column = table.find(*LABEL_NAMES)
    if column is None:
        raise InputError(
            f"{table} has no column called label. Name one of {', '.join(table.names[:12])} with --label-column."
        )
    return column


def _type_of(table: Table, matches: dict[str | None, np.ndarray], usual: str | None) -> str | None:
    counts = {kind: int((nodes >= 0).sum()) for kind, nodes in matches.items()}
    best = [kind for kind, count in counts.items() if count == max(counts.values())]
    if best[1:] and usual not in best:
        raise InputError(f"The ids in {table} may be of the type {' or '.join(map(str, best))}. Say which with --type.")
    return usual if usual in best else best[0]


def _rows(
    table: Table, key: int, label: int, typed: int | None, missing: str | None
) -> tuple[pa.ChunkedArray, pa.DictionaryArray, set[str]]:
    """The ids and the labels of the rows that have one, and the types that they name."""
    ids = []
    texts = []
    types = set()
    for chunk in table.chunks(sorted({key, label, key if typed is None else typed})):
        text = labels_of(chunk, label, missing)
        is_known = text.is_valid()
        ids.append(checked_ids(chunk, key).filter(is_known))
        texts.append(text.filter(is_known).dictionary_encode())
        if typed is not None:
            types |= set(pc.utf8_lower(chunk.text(typed).filter(is_known)).unique().to_pylist())
    if not any(map(len, texts)):
        raise InputError(f"{table} has no labels in {table.names[label]}. Check the file, and --label-column.")
    coded = pa.chunked_array(texts, pa.dictionary(pa.int32(), pa.string())).unify_dictionaries().combine_chunks()
    return pa.chunked_array(ids, pa.string()), coded, types


def _numbers(coded: pa.DictionaryArray, column: str, place: str, spec: Tables) -> np.ndarray | None:
    """The number that each distinct label is, if they are a numeric target."""
    if spec.task == "classes":
        return None
    survey = Survey(column, place)
    survey.numbers.look(coded[: 2**20].dictionary_decode())  # How often they recur tells amounts from classes.
    if spec.task is None and not is_numeric_target(survey.numbers, len(coded[: 2**20].indices.unique())):
        return None
    survey.first_look(coded.dictionary)
    if survey.numbers.others:
        raise text_among_amounts(place)
    settle_decimal_marks([survey], spec.decimal)
    return survey.as_numbers().read(coded.dictionary).numbers[:, 0]


def _classes(coded: pa.DictionaryArray, place: str, spec: Tables) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The classes of each distinct label, whether it has any, and the classes' names."""
    commonest_first = coded.dictionary.take(np.argsort(-np.bincount(coded.indices.to_numpy()), kind="stable"))
    classes = classes_of(commonest_first.to_pylist(), place, None, spec.missing_label)
    if len(classes.spellings) > MAX_CLASSES:
        raise InputError(f"{place} has over {MAX_CLASSES:,} classes. Name another --label-column.")
    flags = np.zeros((len(commonest_first), max(len(classes.spellings), 1)), bool)
    flags[pc.index_in(classes.pairs["label"], coded.dictionary).to_numpy(), classes.pairs["class"].to_numpy()] = True
    meanings = flags if classes.several else flags.argmax(1)
    return meanings, flags.sum(1) > 0, [spellings[0] for spellings in classes.spellings]


def read_labels(
    spec: Tables, target: str | None, ids: Ids, ranges: Ranges, usual: str | None, warnings: list[str]
) -> Labels:
    """Read `spec.nodes`. `ranges` are the types that it may be of, and `usual` settles a tie between them."""
    table = Table(str(spec.nodes), spec, [spec.id_column, spec.label_column], 2)
    if len(table.names) < 2:
        raise InputError(f"{table} needs two columns: each node's id, and its label.")
    key = id_column(table, spec.id_column)
    typed = table.find("type") if None not in ranges and table.names[2:] else None
    label = _label_column(table, spec.label_column, target, [key, typed])
    table.keep_ids_in([key])
    wanted, coded, said = _rows(table, key, label, typed, spec.missing_label)
    ranges = {kind: span for kind, span in ranges.items() if str(kind).lower() in said} or ranges
    if len(ranges) > 1 and len(said) > 1:
        raise InputError(f"{table} has labels for several types, and a target is of one. Keep one type's rows.")
    matches = {kind: find_nodes(ids, span, wanted) for kind, span in ranges.items()}
    if all((nodes < 0).all() for nodes in matches.values()):
        first = min(start for start, _ in ranges.values())
        raise InputError(
            f"No id in {table} is in the graph. Its column {table.names[key]} has ids such as {wanted[0]}, and the "
            f"graph has {ids(first, first + 1)[0]}. Spell them alike, or name their column with --id-column."
        )
    kind = _type_of(table, matches, usual)
    nodes = matches[kind]
    lost = int((nodes < 0).sum())
    if lost:
        warnings.append(f"{lost:,} of the ids in {table} are not in the graph, and their labels are not used.")

    column = table.names[label]
    place = f"{table}, column {column}"
    names: list[str] = []
    meanings = _numbers(coded, column, place, spec)
    if meanings is None:
        meanings, has_meaning, names = _classes(coded, place, spec)
    else:
        has_meaning = ~np.isnan(meanings)
    codes = coded.indices.to_numpy()
    kept = np.flatnonzero((nodes >= 0) & has_meaning[codes])
    kept = kept[nodes[kept].argsort(kind="stable")]
    nodes = nodes[kept]
    truth = meanings[codes[kept]]
    again = 1 + np.flatnonzero(np.diff(nodes) == 0)
    differs = np.nonzero(truth[again] != truth[again - 1])[0]
    if len(differs):
        node = int(nodes[again[differs[0]]])
        raise InputError(
            f"{table} gives {ids(node, node + 1)[0]} two labels. Keep one, or write several as a|b in one row."
        )
    return Labels(kind, np.delete(nodes, again), np.delete(truth, again, 0), names, column, str(spec.nodes))
