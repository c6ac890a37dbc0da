"""Settings from their layers: flags beat the file, and the file beats the recipe or a run's saved settings."""

import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import ValidationError, create_model

from scalegcl import recipes
from scalegcl.errors import InputError, suggestion
from scalegcl.graph.store import Graph, Shape
from scalegcl.methods.model_file import Model
from scalegcl.methods.registry import METHODS
from scalegcl.settings import ResourceSettings, Settings
from scalegcl.storage.location import Location

Tree = dict[str, Any]
FLAGS = {
    "method": "method", "seed": "seed", "epochs": "train.epochs", "split": "evaluate.split",
    "controls": "evaluate.controls", "precision": "embed.precision", "device": "resources.device",
    "workers": "resources.workers", "memory": "resources.memory", "gpu_memory": "resources.gpu_memory",
}  # fmt: skip
HOLDOUT_SHARE, HOLDOUT_EDGES = 0.1, 20_000
# Changing any other setting changes the weights that a step gives.
NOT_TRAINING = ("embed.", "evaluate.", "checkpoint.", "resources.", "train.epochs", "train.max_steps")


def flatten(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def merge(*trees: Tree) -> Tree:
    """Later trees win. Keys may be dotted."""
    merged: Tree = {}
    for key, value in (pair for tree in trees for pair in flatten(tree)):
        section, dotted, name = key.partition(".")
        if dotted and isinstance(merged.setdefault(section, {}), dict):
            merged[section][name] = value
        else:
            merged[key] = value
    return merged


def read_toml(file: Location) -> Tree:
    try:
        return tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not valid UTF-8 TOML: {error}.") from error


def _assignment(text: str) -> Tree:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write --set section.key=value.")
    try:
        return {key.strip(): tomllib.loads(f"value = {value}")["value"]}
    except tomllib.TOMLDecodeError:
        return {key.strip(): value.strip()}


def gather(config: str | None, assignments: Iterable[str] | Tree, checked: bool = True, **flags: Any) -> Tree:
    """Everything that the user has said, in one tree."""
    assigned = [assignments] if isinstance(assignments, dict) else map(_assignment, assignments)
    given = {FLAGS[name]: value for name, value in flags.items() if value is not None}
    tree = merge(read_toml(Location(config)) if config else {}, *assigned, given)
    if isinstance(tree.get("method"), str):
        tree["method"] = tree["method"].lower()
    if checked:
        check(tree)
    return tree


@cache
def _schema(method: str) -> type[Settings]:
    options = METHODS[method].Options
    fields: Any = {method: (options, options())}
    return create_model("Settings", __base__=Settings, **fields)


def options_of(settings: Settings) -> Any:
    """The method's own section."""
    return getattr(settings, settings.method)


def known_keys(method: str) -> list[str]:
    return [key for key, _ in flatten(_schema(method)().model_dump())]


def validate(tree: Tree) -> Settings:
    method = tree.get("method", Settings().method)
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"There is no method {method}. {suggestion(str(method), METHODS)}")
    if (recipe := tree.get("recipe", "auto")) not in (names := ["auto", *recipes.names()]):
        raise InputError(f"There is no recipe {recipe}. {suggestion(str(recipe), names)}")
    for key, _ in flatten(tree):
        if key.partition(".")[0] in METHODS.keys() - {method}:
            raise InputError(f"{key} is a setting of another method than {method}. Remove it, or change --method.")
        if key not in known_keys(method):
            same_name = [known for known in known_keys(method) if known.endswith("." + key.rpartition(".")[2])]
            advice = f"Did you mean {same_name[0]}?" if same_name else suggestion(key, known_keys(method))
            raise InputError(f"There is no setting {key}. {advice}")
    try:
        return _schema(method)(**tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{key} = {problem['input']!r}: {message}." if key else f"{message}.") from None


def _depth_of(tree: Tree) -> int:
    """The number of hops that sampler.num_neighbors lists."""
    value = dict(flatten(tree)).get("sampler.num_neighbors")
    return max(len(value), 1) if isinstance(value, list) else str(value).count(",") + 1


def check(tree: Tree) -> None:
    """Refuse what is wrong whatever the graph and the run turn out to be, before any work is done."""
    guess = {"method": next((section for section in tree if section in METHODS), Settings().method)}
    validate(merge(guess, {"encoder.layers": _depth_of(tree)}, tree))


def resources_of(tree: Tree) -> ResourceSettings:
    return validate({"resources": tree.get("resources", {})}).resources


def _inherited_encoder(overrides: Tree) -> Tree:
    """A run that starts from another's weights has its encoder."""
    source = overrides.get("train", {}).get("init_from")
    if not source:
        return {}
    inherited = Model.of_run(source).encoder.settings
    asked = validate(merge({"encoder": inherited.model_dump()}, {"encoder": overrides.get("encoder", {})})).encoder
    for key in (key for key, value in asked if value != getattr(inherited, key)):
        raise InputError(
            f"encoder.{key} is {getattr(inherited, key)} in {source}, whose weights this run starts from. Leave it out."
        )
    return {"encoder": inherited.model_dump()}


def resolve(overrides: Tree, shape: Shape, graph: Graph | None = None, lightest: bool = False) -> Settings:
    """The settings of a new run. Without the graph, they have all that its content may add, or none if `lightest`."""
    asked = merge(_inherited_encoder(overrides), overrides)
    if asked.get("sampler", {}).get("backend") == "pyg":
        asked = merge({"sampler.full_batch": False}, asked)  # Asking for a sampler is asking to sample.
    if (depth := _depth_of(asked)) > 1:
        asked = merge({"encoder.layers": depth}, asked)
    method, name = asked.get("method", Settings().method), asked.get("recipe", "auto")
    name = shape.recipe if name == "auto" else name
    recipe = merge(*recipes.tables(name, method, shape))
    recipe[method] = recipe.pop("options", {})
    settings = validate(merge(recipe, asked))
    if name == recipes.DEFAULT and not lightest:
        settings = validate(merge(recipe, recipes.default.following(settings, shape, graph), asked))
    if settings.train.holdout == "auto":
        # Without labels, held-out edges are the only way to score a run.
        wanted = settings.evaluate.enabled and not shape.labelled and shape.edges > 0
        share = min(HOLDOUT_SHARE, float(f"{2 * HOLDOUT_EDGES / shape.edges:.1g}")) if wanted else 0.0
        settings = validate(merge(settings.model_dump(), {"train.holdout": share}))
    options = METHODS[method].resolve(options_of(settings), settings, shape)
    return settings.model_copy(update={method: options})


def training_differences(saved: Tree, overrides: Tree) -> list[str]:
    """What `overrides` would change about the training that `saved` describes."""
    if overrides.get("method", saved["method"]) != saved["method"]:
        return [f"method is {saved['method']}, not {overrides['method']}"]
    before, after = (dict(flatten(each.model_dump())) for each in (validate(saved), resume(saved, overrides)))
    training = [key for key in before if not key.startswith(NOT_TRAINING) or key in METHODS[saved["method"]].trains_on]
    changed = [key for key in training if before[key] != after[key]]
    return [f"{key} is {before[key]}, not {after[key]}" for key in changed]


def resume(saved: Tree, overrides: Tree) -> Settings:
    """The settings of a run that goes on. Resources belong to a machine, so they are not inherited."""
    settled = f"{saved['method']}.", "train.holdout"  # where "auto" became a number when the run started
    overrides = merge(
        {key: value for key, value in flatten(overrides) if value != "auto" or not key.startswith(settled)}
    )
    inherited = {section: value for section, value in saved.items() if section != "resources"}
    # Asking for epochs asks for all of their steps.
    uncapped = {"train.max_steps": 0} if "epochs" in overrides.get("train", {}) else {}
    return validate(merge(inherited, uncapped, overrides))
