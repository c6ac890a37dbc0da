"""How a trained model takes a graph other than its own, such as tonight's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scalegcl.base.progress import say
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import TIMES, own_levels, summary_names
from scalegcl.model import drift
from scalegcl.model.bounds import fit_bounds
from scalegcl.model.encoding import Encoding, squashed
from scalegcl.model.raw import Reader
from scalegcl.vectors.model import Model

DEVIATIONS = 5  # how far from its mean a time may lie, where the training day's range is unknown


def _with_training_day(encoding: Encoding, trained_on: Graph) -> Encoding:
    """Add what an earlier release did not store of the training day. It changes nothing on that day's graph."""
    trained_on.check()
    if encoding.numbers:
        encoding = replace(encoding, levels=own_levels(trained_on))
    bounds = fit_bounds(encoding, trained_on, keeps_all=True)
    return replace(encoding, bounds=bounds, usual=drift.distributions(encoding, trained_on))


def _recentred(model: Model, graph: Graph) -> Encoding:
    """Without the training day, centre the edges' counts, sums and times in this graph where that day's were."""
    encoding = model.encoding
    scaling = model.encoder.scaling
    medians = list(encoding.medians)
    bounds = dict(encoding.bounds)
    growing = [name for name in summary_names(graph) if name in encoding.numbers and ": mean of " not in name]
    for name, values in Reader(graph, encoding.levels).sampled_numbers(growing):
        place = encoding.numbers.index(name)
        known = squashed(values[~np.isnan(values)][:, None], np.array([encoding.units[place]]))
        if not len(known):
            continue
        is_centred = scaling.mode in ("auto", "standardize") and bool(scaling.gain[place])
        if is_centred and not name.endswith(TIMES):  # The median of whole counts moves in jumps.
            medians[place] = float(known.mean()) - float(scaling.shift[place])
        else:
            medians[place] = float(np.median(known))
        if is_centred and name.endswith(TIMES):
            mean = medians[place] + float(scaling.shift[place])
            reach = DEVIATIONS / float(scaling.gain[place])
            bounds[name] = [mean - reach, mean + reach]
    return replace(encoding, medians=medians, bounds=bounds)


def encoding_for_newer(model: Model, trained_on: Graph | None, graph: Graph, accepted: Sequence[str]) -> Encoding:
    """The model's encoding for another graph. Inputs that are far from the training day's must have been `accepted`.

    `trained_on` is the model's own graph, if that is still there.
    """
    graph.check()
    encoding = model.encoding
    if encoding.usual is None:
        if trained_on is None:
            say("The model's own graph is gone, and an earlier release stored nothing to compare this one with")
            return _recentred(model, graph)
        encoding = _with_training_day(encoding, trained_on)
    changes = drift.changes(encoding, graph)
    drift.refuse_changes(changes, graph, accepted)
    if not changes:
        return encoding
    # A model that trains on from here must not be asked again.
    kept = {name: each for name, each in (encoding.usual or {}).items() if name not in changes}
    now = {name: each for name, each in drift.distributions(encoding, graph).items() if name in changes}
    return replace(encoding, usual=kept | now)
