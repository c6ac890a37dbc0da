"""The recipe for any graph. docs/settings.md states it as a table, with the reasons.

Each rule reads the graph and the values of other settings, and never whether the user gave them.
"""

from scalegcl.base.parallel import power_of_two
from scalegcl.base.settings import Settings
from scalegcl.config.tree import Tree, merge
from scalegcl.graph.store import LARGE_FROM_NODES, Graph, Shape

WITH_PARTS = "ggd", "spectral"
LEAST_STEPS = 250
LARGEST_BATCH = 2048
HALF_TILES_FROM_NODES = 50_000
MANY_EDGES = 10**6
FEATURES_MATTER = "ogbn-products", "ogbn-papers100M"

TRAINING = {
    "train.learning_rate": 2e-3,
    "options": {"contrast": 1, "walk": 2, "temperature": 0.25, "edge_drop": 0.2, "contrast_group": LARGEST_BATCH},
}


def _within(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _hops(shape: Shape, reach: int, most: int) -> int:
    """A walk forgets its start in fewer hops where it has more ways on, besides the edge that it came by."""
    ways_on = shape.edges / max(shape.nodes, 1) - 1
    if ways_on <= 0:
        return most
    return _within(round(reach / ways_on), 2, most)


def _width(shape: Shape) -> int:
    return 256 if shape.nodes > LARGE_FROM_NODES else 512


def inputs(asked: Tree) -> Tree:
    """How the graph's columns become features. A scaling other than `auto` is meant for the columns as they are."""
    recipe: Tree = {"inputs.bounded": True}
    is_scaled_for_us = asked.get("encoder", {}).get("scaling", "auto") == "auto"
    if asked.get("method", Settings().method) in WITH_PARTS and is_scaled_for_us:
        recipe["inputs.projected_width"] = 512
    return recipe


def sized(method: str, shape: Shape) -> Tree:
    """The settings that depend on the graph's sizes alone."""
    recipe: Tree = {"sampler.batch_size": _within(power_of_two(shape.nodes // LEAST_STEPS), 256, LARGEST_BATCH)}
    if method not in WITH_PARTS:
        return recipe
    recipe["encoder"] = {"layers": 1, "width": _width(shape), "layer_norm": True}
    recipe["output"] = {"parts": True, "means": _hops(shape, 80, 48)}
    recipe["embed.hops"] = _hops(shape, 80, 48) if shape.spectral else _hops(shape, 40, 10)
    if method == "ggd":
        recipe |= TRAINING
    return recipe


def _with_features(settings: Settings, shape: Shape, graph: Graph | None) -> Tree:
    """Half is for the features as the graph spreads them. If the two are unrelated, each gets half for itself."""
    from scalegcl.model.sample import LEAST_AGREEMENT, agreement  # They need torch, and reading settings does not.

    width = settings.encoder.width
    if shape.recipe in FEATURES_MATTER:
        return {"output.alone": 0.7, "embed.propagated_share": 0.125}
    if graph and agreement(graph) == LEAST_AGREEMENT:
        return {"output.spectral": width // 2, "embed.own_share": 0.4375}
    return {"output": {"spectral": width // 4, "alone": 0.7}, "embed.propagated_share": 0.125}


def _without_features(settings: Settings) -> Tree:
    """Two halves: the encoder and the eigenvectors. An untrained method has only the second."""
    return {"output.spectral": max(settings.encoder.width // 2, 1)}


def _users_and_items(settings: Settings, shape: Shape, graph: Graph) -> Tree:
    """Singular vectors, of which held-out edges choose how many. Training can add only what the nodes' columns hold."""
    width = settings.encoder.width
    has_many_edges = shape.edges > MANY_EDGES
    if width == _width(shape) and (settings.is_untrained or not has_many_edges):
        width = 256
    is_quick = settings.is_untrained and has_many_edges and width <= 256  # So many edges support every column.
    is_checked = shape.nodes <= LARGE_FROM_NODES and not is_quick
    recipe: Tree = {"output.spectral": width, "embed.unit_rows": False, "train.check": is_checked}
    if not (graph.has_node_columns and is_checked):
        recipe["train.epochs"] = 0
    return recipe


def _parts(settings: Settings, shape: Shape, graph: Graph | None) -> Tree:
    recipe: Tree = {"embed": {"own_share": 0.25, "own_length": 0.35, "spectral_length": 0.5}}
    recipe["output.trim"] = settings.encoder.width == _width(shape)  # Another width is one that the user needs.
    if graph and graph.has_users_and_items:
        return recipe | _users_and_items(settings, shape, graph)
    recipe["output.directions"] = bool(graph and graph.is_directed) and settings.inputs.columns == "all"
    if settings.is_untrained and not recipe["output.trim"]:
        return recipe | {"output.spectral": settings.encoder.width}
    if shape.spectral or settings.is_untrained:
        return recipe | _without_features(settings)
    return merge(recipe, _with_features(settings, shape, graph))


def following(settings: Settings, shape: Shape, graph: Graph | None) -> Tree:
    """The settings that follow from those above, as the user has left or changed them."""
    recipe: Tree = {"train.epochs": -(-LEAST_STEPS // settings.steps_per_epoch(shape.nodes))}
    if settings.method not in WITH_PARTS:
        return recipe
    # Values on another scale may be too large for half precision.
    recipe["embed.half_tiles"] = shape.nodes >= HALF_TILES_FROM_NODES and settings.encoder.scaling == "auto"
    if not settings.is_untrained:
        recipe["ggd.logit"] = "mean" if settings.encoder.layer_norm else "sum"
    if settings.sampler.full_batch and not settings.is_untrained:  # All nodes at once are too many to contrast.
        recipe["ggd.contrast"] = 0
    if settings.output.parts:
        recipe |= _parts(settings, shape, graph)
    return recipe


def encoder_outputs(settings: Settings, shape: Shape) -> Tree:
    """Only the columns that a vector holds are worth training. Tensor cores take them 16 at a time."""
    from scalegcl.vectors.layout import planned_layout  # It needs torch, and reading settings does not.

    if settings.method != "ggd" or not settings.output.parts:
        return {}
    width = settings.encoder.width
    least = settings.encoder.model_copy(update={"outputs": max(width // 16, 1)})
    layout = planned_layout(settings.model_copy(update={"encoder": least}), shape)
    left = width - sum(columns for part, columns in layout.parts if not part.uses_encoder)
    return {"encoder.outputs": min(-(-left // 16) * 16, width)}
