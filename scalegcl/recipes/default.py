"""The recipe for a graph that we have never seen. docs/settings.md gives the reasons."""

from typing import Any

import numpy as np

from scalegcl.graph.store import Graph, Shape
from scalegcl.parallel import power_of_two
from scalegcl.recipes.likeness import likeness
from scalegcl.settings import Settings

LEAST_STEPS = 250
MANY_FEATURES = 256
MOST_FIRST_WEIGHTS = 2**25
WIDTH_UP_TO_NODES = {2048: 50_000, 1024: 250_000, 512: 2_000_000}


def _within(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


def sized(method: str, shape: Shape) -> dict[str, Any]:
    batch_size = _within(power_of_two(shape.nodes // LEAST_STEPS), 256, 2048)
    recipe: dict[str, Any] = {"sampler.batch_size": batch_size}
    if method != "ggd":
        return recipe

    widest = max((width for width, nodes in WIDTH_UP_TO_NODES.items() if shape.nodes <= nodes), default=256)
    wanted = min(power_of_two(8 * shape.features - 1), power_of_two(MOST_FIRST_WEIGHTS // shape.features))
    layers, hops = 2, 10
    if shape.features > MANY_FEATURES:
        # With more neighbours, a walk forgets its start in fewer hops.
        layers, hops = 1, _within(round(40 * shape.nodes / max(shape.edges, 1)), 2, 10)
    # A long epoch must not carry the weights much further than a short one does.
    rate = _within(5e-4 * 2 * LEAST_STEPS * batch_size / shape.nodes, 1e-4, 5e-4)
    return recipe | {
        "encoder": {"layers": layers, "width": _within(wanted, 256, widest), "layer_norm": True},
        "train.learning_rate": float(f"{rate:.2g}"),
        "embed.hops": hops,
    }


def following(settings: Settings, shape: Shape, graph: Graph | None) -> dict[str, Any]:
    """The part of the recipe that depends on settings which the user may have changed, or on the graph's content."""
    recipe: dict[str, Any] = {"train.epochs": -(-LEAST_STEPS // settings.steps_per_epoch(shape.nodes))}
    if settings.method != "ggd":
        return recipe
    recipe["ggd.logit"] = "mean" if settings.encoder.layer_norm else "sum"
    # Structural features are noise until they are smoothed.
    if settings.embed.hops and not (graph and graph.manifest["notes"].get("features") == "structural"):
        recipe["embed.own_share"] = 0.25
        if graph:
            recipe["embed.own_length"] = round(float(np.interp(likeness(graph), [0.05, 0.15], [1, 0.25])), 2)
    return recipe
