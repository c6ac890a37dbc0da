"""The recipe for a graph that we have never seen. docs/settings.md gives the reasons."""

from typing import Any

import numpy as np

from scalegcl.base.parallel import power_of_two
from scalegcl.base.settings import Settings
from scalegcl.graph.store import Graph, Shape

LEAST_STEPS, LARGEST_BATCH = 250, 2048
MANY_FEATURES = 256
MOST_FIRST_WEIGHTS = 2**25
WIDTH_UP_TO_NODES = {2048: 50_000, 1024: 250_000, 512: 2_000_000}
UNLIKE, ALIKE = 0.05, 0.15  # likeness
WALK_FROM_NODES, CONTRAST_UP_TO_NODES = 4000, 2_000_000


def _within(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _batch_size(shape: Shape) -> int:
    return _within(power_of_two(shape.nodes // LEAST_STEPS), 256, LARGEST_BATCH)


def _rate(shape: Shape, factor: int = 1) -> float:
    """A long epoch must not carry the weights much further than a short one does."""
    rate = _within(5e-4 * 2 * LEAST_STEPS * _batch_size(shape) / shape.nodes, 1e-4, 5e-4)
    return float(f"{factor * rate:.2g}")


def sized(method: str, shape: Shape) -> dict[str, Any]:
    recipe: dict[str, Any] = {"sampler.batch_size": _batch_size(shape)}
    if method != "ggd":
        return recipe

    widest = max((width for width, nodes in WIDTH_UP_TO_NODES.items() if shape.nodes <= nodes), default=256)
    wanted = min(power_of_two(8 * shape.features - 1), power_of_two(MOST_FIRST_WEIGHTS // shape.features))
    layers, hops = 2, 10
    if shape.features > MANY_FEATURES:
        # With more neighbours, a walk forgets its start in fewer hops.
        layers, hops = 1, _within(round(40 * shape.nodes / max(shape.edges, 1)), 2, 10)
    return recipe | {
        "encoder": {"layers": layers, "width": _within(wanted, 256, widest), "layer_norm": True},
        "train.learning_rate": _rate(shape),
        "embed.hops": hops,
    }


def _contrast(settings: Settings, shape: Shape, alike: bool, structural: bool) -> dict[str, Any]:
    asked = settings.model_dump(exclude_unset=True).get("ggd", {})
    affordable = shape.nodes <= CONTRAST_UP_TO_NODES and settings.batch_size(shape.nodes) <= LARGEST_BATCH
    if not asked.get("contrast", alike and affordable and not settings.sampler.full_batch):
        return {}
    # On a small graph each node is a seed so often that the encoder would learn its walks by heart.
    if not asked.get("walk", shape.nodes >= WALK_FROM_NODES or structural):
        return {"ggd": {"contrast": 1, "temperature": 0.5, "edge_drop": 0.5}}
    rate = _rate(shape, 2 if settings.encoder.width <= 1024 else 1)
    return {"ggd": {"contrast": 1, "walk": 3, "edge_drop": 0.2}, "train.learning_rate": rate}


def following(settings: Settings, shape: Shape, graph: Graph | None) -> dict[str, Any]:
    """The part of the recipe that depends on settings which the user may have changed, or on the graph's content."""
    recipe: dict[str, Any] = {"train.epochs": -(-LEAST_STEPS // settings.steps_per_epoch(shape.nodes))}
    if settings.method != "ggd":
        return recipe
    recipe["ggd.logit"] = "mean" if settings.encoder.layer_norm else "sum"
    from scalegcl.config.recipes.likeness import likeness  # It needs torch, and reading settings does not.

    # Structural features are noise until they are smoothed, so only the edges say what is alike.
    structural = graph is not None and graph.has_noise
    alike = likeness(graph) if graph and not structural else ALIKE
    if settings.embed.hops and not (graph and graph.is_featureless):
        recipe["embed.own_share"] = 0.25
        recipe["embed.own_length"] = 1 if structural else round(float(np.interp(alike, [UNLIKE, ALIKE], [1, 0.25])), 2)
    return recipe | _contrast(settings, shape, alike >= ALIKE, structural)
