"""A graph's labels, as classes or as a numeric target, and its split."""

from collections.abc import Callable, Iterator
from shlex import quote
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.columns.labels import LISTED, MAX_CLASSES, Classes, classes_of, is_numeric_target, text_among_amounts
from scalegcl.columns.numbers import Numbers
from scalegcl.columns.survey import Survey, settle_decimal_marks
from scalegcl.graph.source import UNLABELLED, Source
from scalegcl.sources.tables.join import Join, Numbering

CHUNK_VALUES = 2**21
MOST_LISTS = 2**20  # distinct lists of classes

Chunks = Callable[[], Iterator[np.ndarray]]


def _place(own: Numbering) -> str:
    assert own.nodes is not None
    return f"{own.nodes.name}, column {own.nodes.report['label']}"


def _as_numbers(own: Numbering, distinct: int) -> Numbers | None:
    """The labels as a numeric target, if they are one."""
    assert own.nodes is not None
    if own.spec.task == "classes" or own.nodes.label_encoding in ("list", "category"):
        return None
    survey = Survey(own.nodes.report["label"], _place(own))
    for labels in own.label_texts():
        survey.numbers.look(labels)
    if own.spec.task is None and not is_numeric_target(survey.numbers, distinct):
        return None
    if survey.numbers.others:
        raise text_among_amounts(_place(own))
    settle_decimal_marks([survey], own.spec.decimal)
    return survey.as_numbers()


def _as_classes(own: Numbering, distinct: int) -> Classes:
    assert own.nodes is not None
    encoding = own.nodes.label_encoding
    may_be_lists = encoding or own.has_label_like(f"{LISTED}|,")
    if distinct <= (MOST_LISTS if may_be_lists else MAX_CLASSES):
        classes = classes_of(own.distinct_labels(), _place(own), encoding, own.spec.missing_label)
        distinct = len(classes.spellings)
    if distinct > MAX_CLASSES:
        raise InputError(
            f"{_place(own)} has {distinct:,} values, and the limit is {MAX_CLASSES:,} classes. "
            "Choose another --label-column."
        )
    return classes


def _labelled_type(join: Join) -> Numbering | None:
    found = [own for own in join.types.values() if own.nodes and "label" in own.nodes.report and own.label_count()]
    chosen = [own for own in found if own.spec.label_column] or found
    if chosen[1:]:
        kinds = " and ".join(quote(str(own.spec.node_type)) for own in chosen)
        raise InputError(f"{kinds} both have labels, and only one type may. Give just that one a label_column.")
    for other in found:
        assert other.nodes is not None
        if other is not chosen[0]:
            other.nodes.report["ignored"][other.nodes.report.pop("label")] = (
                f"{chosen[0].spec.node_type} has the labels"
            )
    return next(iter(chosen), None)


def add_labels(source: Source, join: Join) -> None:
    """Give the source the labels and the split of the one type that has labels."""
    own = _labelled_type(join)
    if own is None:
        return
    assert own.nodes is not None

    def for_all_types(chunks: Chunks, absent: Any) -> Chunks:
        def padded() -> Iterator[np.ndarray]:
            for each in join.types.values():
                sizes = (stop - start for start, stop in spans(each.num_nodes, CHUNK_VALUES // np.size(absent) + 1))
                yield from chunks() if each is own else (np.broadcast_to(absent, (n, *np.shape(absent))) for n in sizes)

        return padded

    distinct = own.label_count()
    numbers = _as_numbers(own, distinct)
    if numbers:
        own.nodes.report["task"] = "number"
        source.targets = for_all_types(lambda: (numbers.read(each).numbers[:, 0] for each in own.label_texts()), np.nan)
    else:
        classes = _as_classes(own, distinct)
        if not classes.spellings:
            return
        own.nodes.report["task"] = "classes"
        own.define_classes(classes)
        source.class_names = [spellings[0] for spellings in classes.spellings]
        source.labels = for_all_types(lambda: own.column("labelled", "class", UNLABELLED), UNLABELLED)
        if classes.several:
            count = len(classes.spellings)
            rows = max(1, CHUNK_VALUES // count)
            source.memberships = for_all_types(lambda: own.memberships(count, rows), np.zeros(count, bool))
    if "split" in own.nodes.report:
        source.split = for_all_types(lambda: own.column("nodes", "split", 0), 0)
