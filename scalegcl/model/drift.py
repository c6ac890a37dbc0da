"""Each input's distribution on the training day, and the refusal of a graph that is far from it.

docs/nightly.md gives the rules.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.graph.outliers import latest_of
from scalegcl.graph.plain import base_name
from scalegcl.graph.sparse import ITEM, SparseRows
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import growing_names, summary_names
from scalegcl.model.encoding import Encoding
from scalegcl.model.raw import Reader

LEAST_VALUES = 30  # Fewer cannot tell a change from chance.
LOST_SHARE = 0.1  # of the nodes
SIZE_RATIO = 2
COMMON_ITEMS = 256
MOST_NAMED = 3
EVERYTHING = "all"

Usual = dict[str, Any]


def _numbers(encoding: Encoding, read: Reader) -> Iterator[tuple[str, np.ndarray]]:
    """Samples of the numeric inputs. Edges' counts, sums and times change as a graph grows, and are left out."""
    growing = growing_names(read.graph)
    names = [name for name in encoding.numeric_inputs(read.graph) if name not in growing]
    yield from read.sampled_numbers(names)
    yield from ((name, values) for name, _, values in read.sampled_matrices(names))


def _items(encoding: Encoding, read: Reader) -> Iterator[tuple[str, SparseRows, bool]]:
    """Samples of the categories, lists and texts, with whether they are of all the nodes."""
    codes = [name for name in encoding.codes if name in read.places and name not in encoding.numbers]
    present = {*read.graph.empty_columns, *(each["name"] for each in read.graph.fields)}
    fields = [name for name, _ in encoding.kinds if name in present]
    for kind, names in read.by_type(codes + fields).items():
        sample = read.sampled_items(kind, codes)
        start, stop = read.graph.range_of(kind)
        yield from ((name, sample, len(sample) == stop - start) for name in names)


def _of_numbers(values: np.ndarray) -> Usual:
    """Zeros are left out like gaps, since they are the same in any unit."""
    filled = np.sort(values[~np.isnan(values) & (values != 0)])
    usual: Usual = {"filled": len(filled) / max(len(values), 1)}
    if len(filled) >= LEAST_VALUES:
        usual["quantiles"] = filled[np.array([1, 10, 19]) * len(filled) // 20].tolist()
        usual["sizes"] = np.sort(np.abs(filled))[np.array([1, 3]) * len(filled) // 4].tolist()
    return usual


def _shares(name: str, sample: SparseRows) -> tuple[dict[int, float], float]:
    """The share of the nodes that have each of a column's items, and that have any."""
    is_own = sample.are_of(name)
    items, counts = np.unique(sample.keys[is_own] & ITEM, return_counts=True)
    filled = np.count_nonzero(np.bincount(sample.rows()[is_own])) / len(sample)
    return dict(zip(items.tolist(), (counts / len(sample)).tolist(), strict=True)), filled


def _of_items(name: str, sample: SparseRows, is_whole: bool) -> Usual:
    shares, filled = _shares(name, sample)
    if not is_whole:  # Of many rare items, the commonest in a sample have only been lucky.
        shares = {item: share for item, share in shares.items() if share * len(sample) >= LEAST_VALUES}
        filled = min(filled, sum(shares.values()))
    common = sorted(shares, key=shares.__getitem__, reverse=True)[:COMMON_ITEMS]
    return {"filled": filled, "items": common, "shares": [shares[item] for item in common]}


def _dates(graph: Graph) -> set[str]:
    return {column["name"] for column in graph.dense_columns if column["encoding"] == "date"}


def distributions(encoding: Encoding, graph: Graph) -> dict[str, Usual]:
    """What each of an encoding's inputs looks like in this graph. A model ignores a constant, so that is left out."""
    read = Reader(graph, encoding.levels)
    usual: dict[str, Usual] = {}
    dates = _dates(graph)
    for name, values in _numbers(encoding, read):
        if (values != values[:1]).any():
            usual[name] = _of_numbers(values)
        if name in dates and "quantiles" in usual.get(name, {}):
            usual[name]["latest"] = latest_of(values)
    for name, sample, is_whole in _items(encoding, read):
        usual[name] = usual.get(name, {}) | {"common": _of_items(name, sample, is_whole)}
    return usual


def with_dates_moved(encoding: Encoding, graph: Graph) -> Encoding:
    """The encoding for a graph in which the clock has moved columns of dates on, so that it takes them as ages."""
    usual = dict(encoding.usual or {})
    medians = list(encoding.medians)
    bounds = dict(encoding.bounds)
    dated = [name for name in usual if "latest" in usual[name]]
    for name, values in Reader(graph, encoding.levels).sampled_numbers(dated):
        then = usual[name]
        now = _of_numbers(values)
        if "quantiles" not in now:
            continue
        # If dates are renewed, their median moves with the latest, and if they are added, half as fast. A few new
        # dates of birth move only the latest, and that is no clock.
        days = max(min(latest_of(values) - then["latest"], 2 * (now["quantiles"][1] - then["quantiles"][1])), 0)
        medians[encoding.numbers.index(name)] += days
        moved = {key: np.add(then[key], days).tolist() for key in ("quantiles", "latest")}
        usual[name] = then | moved | {"sizes": now["sizes"]}
        if name in bounds:
            bounds[name] = np.add(bounds[name], days).tolist()
    return replace(encoding, medians=medians, bounds=bounds, usual=usual)


def _range(usual: Usual, is_date: bool) -> str:
    low, _, high = usual["quantiles"]
    if is_date:
        return f"{np.datetime64(int(low), 'D')} to {np.datetime64(int(high), 'D')}"
    return f"{low:.6g} to {high:.6g}"


def _change_in_numbers(then: Usual, values: np.ndarray, is_date: bool, may_thin: bool) -> str | None:
    now = _of_numbers(values)
    has_emptied = now["filled"] < min(then["filled"] - LOST_SHARE, then["filled"] / 2)
    if has_emptied and not may_thin and then["filled"] * len(values) >= LEAST_VALUES:
        return f"had a value other than 0 on {then['filled']:.0%} of the nodes, and now has one on {now['filled']:.0%}"
    if "quantiles" not in then or "quantiles" not in now:
        return None
    has_moved = not then["quantiles"][0] <= now["quantiles"][1] <= then["quantiles"][2]
    has_grown = now["sizes"][0] > SIZE_RATIO * then["sizes"][1]
    has_shrunk = then["sizes"][0] > SIZE_RATIO * now["sizes"][1]
    if has_moved or has_grown or has_shrunk:
        return f"was mostly from {_range(then, is_date)}, and is now from {_range(now, is_date)}"
    return None


def _change_in_items(then: Usual, name: str, sample: SparseRows) -> str | None:
    if not then["items"] or then["filled"] * len(sample) < LEAST_VALUES:
        return None
    shares = _shares(name, sample)[0]
    before = np.array(then["shares"])
    now = np.array([shares.get(item, 0) for item in then["items"]])
    is_gone = now < before / 10
    gone_by_chance = np.exp(-before * len(sample))
    lost = then["filled"] * np.average(is_gone - gone_by_chance, weights=before)
    if lost <= LOST_SHARE:
        return None
    return (
        f"had {len(before):,} common values, and now has {(~is_gone).sum():,} of them: "
        f"the others were those of {lost:.0%} of the nodes"
    )


def changes(encoding: Encoding, graph: Graph) -> dict[str, str]:
    """The inputs that are far from the training day's in this graph, each with words that say how."""
    usual = encoding.usual or {}
    read = Reader(graph, encoding.levels)
    dates = _dates(graph)
    of_edges = set(summary_names(graph))
    found = {}
    for name, values in _numbers(encoding, read):
        if "filled" in usual.get(name, {}):
            found[name] = _change_in_numbers(usual[name], values, name in dates, name in of_edges)
    for name, sample, _ in _items(encoding, read):
        if "common" in usual.get(name, {}):
            found[name] = found.get(name) or _change_in_items(usual[name]["common"], name, sample)
    return {name: change for name, change in found.items() if change}


def is_accepted(name: str, accepted: Sequence[str]) -> bool:
    """Whether `--accept-drift` covers an input."""
    return bool({EVERYTHING, name, base_name(name)} & {each.strip().casefold() for each in accepted})


def refuse_changes(found: dict[str, str], graph: Graph, accepted: Sequence[str]) -> None:
    """Raise an error if the user has not accepted all that `changes` found."""
    refused = [name for name in found if not is_accepted(name, accepted)]
    if not refused:
        return
    told = [f"{name} {found[name]}." for name in refused[:MOST_NAMED]]
    if len(refused) > MOST_NAMED:
        told.append(f"{len(refused) - MOST_NAMED:,} more columns have changed too.")
    columns = list(dict.fromkeys(map(base_name, refused)))
    if len(columns) > MOST_NAMED:
        columns = [EVERYTHING]
    flags = " ".join(f"--accept-drift {shlex.quote(column)}" for column in columns)
    raise InputError(
        f"{graph.name} is far from the graph that the model was trained on. {' '.join(told)}\n"
        f"Mend the table, or train a new model. If the change is real and harmless, add {flags}"
    )
