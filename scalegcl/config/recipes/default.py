"""The recipe for a graph that we have never seen. docs/settings.md gives the reasons."""

import math
from typing import Any

from scalegcl.base.parallel import power_of_two
from scalegcl.base.settings import Settings
from scalegcl.config.tree import Tree, merge
from scalegcl.graph.store import Graph, Shape

WITH_PARTS = "ggd", "spectral"
LEAST_STEPS, USUAL_STEPS, MOST_STEPS, LARGEST_BATCH = 250, 1000, 4096, 2048
LEAST_GAIN = 0.025
MANY_FEATURES, FEW_FEATURES = 256, 32
MOST_FIRST_WEIGHTS = 2**25
WIDTH_UP_TO_NODES = {2048: 50_000, 1024: 250_000, 512: 2_000_000}
NARROW_UP_TO_FEATURES, NARROW_WIDTH = 128, 384
WALK_FROM_NODES, CHECK_UP_TO_NODES = 4000, 2_000_000
SPECTRAL_BESIDE, MOST_SPECTRAL = 128, 1024
ROLES_ONLY_LENGTH, OWN_LENGTH, MOST_OWN_LENGTH, EVEN_LIKENESS = 0.3, 0.5, 12, 0.4
DENSE_DEGREE, ALONE = 8, 0.35
PROJECTED_WIDTH, PROJECTED_STEPS, PROJECTED_OUTPUT = 512, 100, 1024
HALF_TILES_FROM_NODES, EXACT_HOPS_UP_TO_NODES = 50_000, 2_000_000


def _within(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _batch_size(shape: Shape) -> int:
    return _within(power_of_two(shape.nodes // LEAST_STEPS), 256, LARGEST_BATCH)


def _rate(shape: Shape, factor: int = 1, most_steps: float = math.inf) -> float:
    """A long epoch must not carry the weights much further than a short one does."""
    rate = _within(5e-4 * 2 * LEAST_STEPS / min(shape.nodes / _batch_size(shape), most_steps), 1e-4, 5e-4)
    return float(f"{factor * rate:.2g}")


def _hops(shape: Shape, reach: int, most: int) -> int:
    """With more neighbours, a walk forgets its start in fewer hops."""
    return _within(round(reach * shape.nodes / max(shape.edges, 1)), 2, most)


def inputs(asked: dict[str, Any]) -> dict[str, Any]:
    """Whoever says how to scale the columns means the graph's own."""
    wanted = asked.get("method", Settings().method) in WITH_PARTS and "scaling" not in asked.get("encoder", {})
    return {"inputs.bounded": True} | ({"inputs.projected_width": PROJECTED_WIDTH} if wanted else {})


def sized(method: str, shape: Shape) -> dict[str, Any]:
    recipe: dict[str, Any] = {"sampler.batch_size": _batch_size(shape)}
    if method not in WITH_PARTS:
        return recipe

    widest = max((width for width, nodes in WIDTH_UP_TO_NODES.items() if shape.nodes <= nodes), default=256)
    wanted = min(power_of_two(8 * shape.features - 1), power_of_two(MOST_FIRST_WEIGHTS // shape.features))
    layers, hops = (1, _hops(shape, 40, 10)) if shape.features > MANY_FEATURES else (2, 10)
    if method == "ggd" and shape.features <= NARROW_UP_TO_FEATURES:  # Training packs as much into fewer columns.
        wanted = min(wanted, NARROW_WIDTH)
    if shape.projected:
        wanted = PROJECTED_OUTPUT
    if shape.spectral:
        layers, wanted, hops = 1, 2 * shape.spectral, _hops(shape, 80, 32)
    return recipe | {
        "encoder": {"layers": layers, "width": _within(wanted, 256, widest), "layer_norm": True},
        "train.learning_rate": _rate(shape),
        "embed.hops": hops,
    }


def _exported_columns(tree: Tree, shape: Shape) -> int:
    """How many of the encoder's columns get into a vector, beside its other parts. 0 is all."""
    from scalegcl.config.schema import validate
    from scalegcl.vectors.layout import planned_layout

    settings = validate(tree)
    return planned_layout(settings, shape).encoded_width if settings.output.parts else 0


def _contrast(settings: Settings, shape: Shape, structural: bool, most_steps: float, exported: int) -> dict[str, Any]:
    asked = settings.model_dump(exclude_unset=True).get("ggd", {})
    if not asked.get("contrast", not settings.sampler.full_batch):
        return {}
    # On a small graph each node is a seed so often that the encoder would learn its walks by heart.
    if not asked.get("walk", shape.nodes >= WALK_FROM_NODES or structural):
        # Projected columns can bear so much dropping that it cannot.
        short_walk = {"walk": 1, "feature_drop": 0.6} if shape.projected and "walk" not in asked else {}
        return {"ggd": {"contrast": 1, "temperature": 0.5, "edge_drop": 0.5, **short_walk}}
    walk, factor = (1, 6) if settings.encoder.layers > 1 else (3, 2)  # A further layer reaches further by itself.
    rate = _rate(shape, factor if settings.encoder.width <= 1024 else 1, most_steps)
    options = {"contrast": 1, "walk": walk, "edge_drop": 0.2}
    if not (structural or shape.projected):  # The walk's end has other features anyway, and is often of another class.
        options |= {"feature_drop": 0, "temperature": 0.35, "contrast_width": exported}
    return {"ggd": options, "train.learning_rate": rate}


def _own_part(graph: Graph | None) -> dict[str, float]:
    """The less its neighbours say of a node's features, the more those must count for themselves."""
    if graph is None or graph.shape.spectral or graph.has_noise:
        return {"embed.own_share": 0.25, "embed.own_length": ROLES_ONLY_LENGTH}
    import numpy as np

    from scalegcl.model.sample import NEAR_COLUMNS, Sample
    from scalegcl.model.scaling import Scaling  # These need torch, and reading settings does not.

    scaling = Scaling("auto", graph.shape.features)
    scaling.fit(graph)
    likeness = Sample.of(graph, scaling, np.arange(graph.shape.features), NEAR_COLUMNS).likeness
    lack = EVEN_LIKENESS / max(likeness, 1e-6)
    share, length = _within(lack / 4, 0.25, 0.65), _within(max(lack, lack**2), OWN_LENGTH, MOST_OWN_LENGTH)
    return {"embed.own_share": float(f"{share:.2g}"), "embed.own_length": float(f"{length:.2g}")}


def _parts(settings: Settings, shape: Shape, graph: Graph | None, asked: dict[str, Any]) -> dict[str, Any]:
    width_is_given, width = "width" in asked.get("encoder", {}), settings.encoder.width
    recipe: dict[str, Any] = {"output": {"parts": True, "trim": not width_is_given, "means": _hops(shape, 80, 32)}}
    recipe["train.check"] = shape.nodes <= CHECK_UP_TO_NODES
    recipe |= _own_part(graph)
    if graph and graph.has_users_and_items:
        is_large = shape.edges > 10**6
        if not width_is_given and shape.nodes <= CHECK_UP_TO_NODES:
            width = 1024 if is_large and not settings.is_untrained else 256
        if is_large and settings.is_untrained and width <= 256:  # So many edges support every column.
            recipe["train.check"] = False
        recipe |= {"encoder.width": width, "output.spectral": min(width, MOST_SPECTRAL), "embed.unit_rows": False}
        # Training can add only what the nodes' own columns hold.
        return recipe | ({} if graph.has_node_columns and recipe["train.check"] else {"train.epochs": 0})
    if shape.spectral or settings.is_untrained:
        usual = shape.spectral or shape.usual_spectral
        return recipe | {"output.spectral": _within(width, usual, MOST_SPECTRAL) if width_is_given else usual}
    is_patchy = graph and (graph.types or graph.has_noise)  # Many of its nodes may have nothing of their own.
    if settings.encoder.layers == 1 and not is_patchy:
        recipe["output.alone"] = ALONE
    if shape.projected:
        recipe["embed.propagated_share"] = 0.25
    # Features that say nothing of the neighbours say nothing of the communities, and must not drown them.
    length = recipe["embed.own_length"] / 4
    if shape.features < FEW_FEATURES:  # They cannot say which community a node is in.
        return recipe | {"output.spectral": SPECTRAL_BESIDE, "embed.spectral_length": max(length, 1)}
    # In a sparse graph, the leading eigenvectors mostly tell its small pieces apart.
    dense = shape.edges >= DENSE_DEGREE * shape.nodes and shape.nodes <= CHECK_UP_TO_NODES
    count = _within(width // 8, SPECTRAL_BESIDE, 256)
    return recipe | ({"output.spectral": count, "embed.spectral_length": max(length, 0.5)} if dense else {})


def _when_projected(settings: Settings, shape: Shape, own_length: float) -> dict[str, Any]:
    """Each such column holds a little of every feature, so a step teaches more."""
    steps = settings.steps_per_epoch(shape.nodes)
    rate = _within(1.5e-3 * PROJECTED_STEPS / steps, 5e-4, 1.5e-3)
    # Where the node's own part is the longer one, the encoder's counts for little.
    epochs = max(round(PROJECTED_STEPS * (2 if own_length < 1 else 1) / steps), 1)
    return {"train.epochs": epochs, "train.learning_rate": float(f"{rate:.2g}")}


def following(settings: Settings, shape: Shape, graph: Graph | None, asked: dict[str, Any]) -> dict[str, Any]:
    """The part of the recipe that depends on settings which the user may have changed, or on the graph's content."""
    recipe: dict[str, Any] = {"train.epochs": -(-LEAST_STEPS // settings.steps_per_epoch(shape.nodes))}
    if settings.method not in WITH_PARTS:
        return recipe
    given = asked.get("train", {}).keys()
    if "epochs" not in given and settings.steps_per_epoch(shape.nodes) > USUAL_STEPS:
        recipe["train"] = {"max_steps": MOST_STEPS, "least_gain": 0 if "max_steps" in given else LEAST_GAIN}
    if shape.nodes >= HALF_TILES_FROM_NODES and settings.encoder.scaling == "auto":  # Other values may be too large.
        recipe["embed.half_tiles"] = True
    if shape.nodes > EXACT_HOPS_UP_TO_NODES and "hops" not in asked.get("embed", {}):
        recipe["embed.fewer_hops"] = True
    # Without hops or own columns, the user has asked for the encoder's plain output.
    plain = not settings.embed.hops or asked.get("embed", {}).get("own_share") == 0
    if settings.is_untrained or asked.get("output", {}).get("parts", not plain):
        recipe |= _parts(settings, shape, graph, asked)
    if settings.is_untrained:
        return recipe
    recipe["ggd.logit"] = "mean" if settings.encoder.layer_norm else "sum"
    if not settings.sampler.full_batch:  # A larger batch then trains the same objective, at a linear cost.
        recipe["ggd.contrast_group"] = LARGEST_BATCH
    structural = bool(shape.spectral or (graph and graph.has_noise))
    exported = _exported_columns(merge(settings.model_dump(), recipe, asked), shape)
    rate_steps = math.inf if "epochs" in given else USUAL_STEPS
    recipe |= _contrast(settings, shape, structural, rate_steps, exported)
    if not shape.projected:
        return recipe
    return merge({"ggd.feature_drop": 0.4}, recipe, _when_projected(settings, shape, recipe.get("embed.own_length", 0)))
