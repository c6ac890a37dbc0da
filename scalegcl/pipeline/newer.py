"""How a trained model takes a graph other than its own, such as tonight's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import TIMES, growing_names, own_levels
from scalegcl.model import drift
from scalegcl.model.bounds import fit_bounds
from scalegcl.model.encoding import Encoding, squashed
from scalegcl.model.raw import Reader
from scalegcl.vectors.model import Model

# In standard deviations from the mean, where only a model's scaling tells of its training day.
TIMES_REACH = 5
VALUES_REACH = 8
MEDIANS_REACH = 2.5  # A column's own median is never more than 1 from its mean.


def _with_training_day(encoding: Encoding, trained_on: Graph) -> Encoding:
    """Add what an earlier release did not store of the training day. It changes nothing on that day's graph."""
    trained_on.check()
    if encoding.numbers:
        encoding = replace(encoding, levels=own_levels(trained_on))
    bounds = fit_bounds(encoding, trained_on, keeps_all=True)
    return replace(encoding, bounds=bounds, usual=drift.distributions(encoding, trained_on))


def _by_scaling(model: Model, graph: Graph) -> tuple[Encoding, dict[str, str]]:
    """Without the training day, go by each column's mean and scale. Return the encoding, and the columns that drift.

    The edges' counts, sums and times in this graph are centred where that day's were.
    """
    encoding = model.encoding
    scaling = model.encoder.scaling
    if encoding.projection or scaling.mode not in ("auto", "standardize"):
        return encoding, {}
    names = encoding.numbers
    if encoding.is_plain:
        names = model.feature_names or [f"features[{place}]" for place in range(len(scaling.gain))]
    places = {name: place for place, name in enumerate(names) if scaling.gain[place]}
    medians = list(encoding.medians or np.zeros(len(names)))
    units = np.array(encoding.units or np.zeros(len(names)))
    growing = growing_names(graph)
    bounds = {}
    changes = {}
    for name, values in Reader(graph, encoding.levels).sampled_numbers(list(places)):
        place = places[name]
        known = squashed(values[~np.isnan(values)][:, None], units[[place]])
        if not len(known):
            continue
        is_time = name in growing and name.endswith(TIMES)
        if is_time:
            medians[place] = float(np.median(known))
        elif name in growing:  # The median of whole counts moves in jumps.
            medians[place] = float(known.mean()) - float(scaling.shift[place])
        mean = medians[place] + float(scaling.shift[place])
        around = np.array([-1, 1]) / float(scaling.gain[place])
        bounds[name] = _unsquashed(mean + around * (TIMES_REACH if is_time else VALUES_REACH), units[place])
        low, high = _unsquashed(mean + around * MEDIANS_REACH, units[place])
        median = np.nanmedian(values)
        if name not in growing and len(known) >= drift.LEAST_VALUES and not low <= median <= high:
            changes[name] = f"was mostly from {low:.6g} to {high:.6g}, and its median is now {median:.6g}"
    return replace(encoding, medians=medians[: len(encoding.numbers)], bounds=bounds), changes


def _unsquashed(values: np.ndarray, unit: float) -> list[float]:
    return (unit * np.sinh(values) if unit else values).tolist()


def _with_fills(model: Model, graph: Graph) -> Encoding:
    """The model's encoding. Where it takes plain numbers that now have gaps, those get the training day's centre."""
    encoding = model.encoding
    if encoding.projection:
        centres = dict(zip(encoding.given, encoding.projection.shift.tolist(), strict=False))
    elif encoding.is_plain:
        centres = dict(zip(model.feature_names or [], model.encoder.scaling.shift.tolist(), strict=False))
    else:
        return encoding
    changed = [each["name"] for each in graph.dense_columns if not each["plain"] and each["encoding"] != "date"]
    return replace(encoding, fills={name: centres[name] for name in changed if name in centres})


def encoding_for_newer(model: Model, trained_on: Graph | None, graph: Graph, accepted: Sequence[str]) -> Encoding:
    """The model's encoding for another graph. Inputs that are far from the training day's must have been `accepted`.

    `trained_on` is the model's own graph, if that is still there.
    """
    graph.check()
    model = replace(model, encoding=_with_fills(model, graph))
    encoding = model.encoding
    if encoding.usual is None:
        if trained_on is None:
            estimated, changes = _by_scaling(model, graph)
            drift.refuse_changes(changes, graph, accepted)
            return estimated
        encoding = _with_training_day(encoding, trained_on)
    encoding = drift.with_dates_moved(encoding, graph)
    changes = drift.changes(encoding, graph)
    drift.refuse_changes(changes, graph, accepted)
    if not changes:
        return encoding
    # A model that trains on from here must not be asked again.
    kept = {name: each for name, each in (encoding.usual or {}).items() if name not in changes}
    now = {name: each for name, each in drift.distributions(encoding, graph).items() if name in changes}
    return replace(encoding, usual=kept | now)
