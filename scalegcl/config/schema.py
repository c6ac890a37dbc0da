"""Which settings exist, and what a user may give for them."""

from functools import cache
from typing import Any

from pydantic import ValidationError, create_model

from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.settings import ResourceSettings, Settings
from scalegcl.config import recipes
from scalegcl.config.tree import Tree, flatten, merge
from scalegcl.methods.registry import METHODS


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


def depth_of(tree: Tree) -> int:
    """The number of hops that sampler.num_neighbors lists."""
    value = dict(flatten(tree)).get("sampler.num_neighbors")
    return max(len(value), 1) if isinstance(value, list) else str(value).count(",") + 1


def check(tree: Tree) -> None:
    """Refuse what is wrong whatever the graph and the run turn out to be, before any work is done."""
    guess = {"method": next((section for section in tree if section in METHODS), Settings().method)}
    validate(merge(guess, {"encoder.layers": depth_of(tree)}, tree))


def resources_of(tree: Tree) -> ResourceSettings:
    return validate({"resources": tree.get("resources", {})}).resources
