"""Which settings exist, and what a user may give for them."""

from functools import cache
from typing import Any

from pydantic import ValidationError, create_model

from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.settings import InputSettings, ResourceSettings, Settings
from scalegcl.config import recipes
from scalegcl.config.tree import Tree, flatten, merge
from scalegcl.methods.registry import METHODS, method_class


@cache
def _schema(method: str) -> type[Settings]:
    options = method_class(method).Options
    fields: Any = {method: (options, options())}
    return create_model("Settings", __base__=Settings, **fields)


def options_of(settings: Settings) -> Any:
    """The method's own section."""
    return getattr(settings, settings.method)


def _keys(schema: type[Settings]) -> list[str]:
    return [key for key, _ in flatten(schema().model_dump())]


def known_keys(method: str) -> list[str]:
    return _keys(_schema(method))


def _parsed(schema: type[Settings], tree: Tree) -> Settings:
    known = _keys(schema)
    if unknown := next((key for key, _ in flatten(tree) if key not in known), None):
        same_name = [key for key in known if key.endswith("." + unknown.rpartition(".")[2])]
        advice = f"Did you mean {same_name[0]}?" if same_name else suggestion(unknown, known)
        raise InputError(f"There is no setting {unknown}. {advice}")
    try:
        return schema(**tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{key} = {problem['input']!r}: {message}." if key else f"{message}.") from None


def validate(tree: Tree) -> Settings:
    method = tree.get("method", Settings().method)
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"There is no method {method}. {suggestion(str(method), METHODS)}")
    if (recipe := tree.get("recipe", "auto")) not in (names := ["auto", *recipes.names()]):
        raise InputError(f"There is no recipe {recipe}. {suggestion(str(recipe), names)}")
    if key := next((key for key, _ in flatten(tree) if key.partition(".")[0] in METHODS.keys() - {method}), None):
        raise InputError(f"{key} is a setting of another method than {method}. Remove it, or change --method.")
    return _parsed(_schema(method), tree)


def depth_of(tree: Tree) -> int:
    """The number of hops that sampler.num_neighbors lists."""
    value = dict(flatten(tree)).get("sampler.num_neighbors")
    return max(len(value), 1) if isinstance(value, list) else str(value).count(",") + 1


def check(tree: Tree) -> None:
    """Refuse what is wrong whatever the graph and the run turn out to be, before any work is done."""
    if tree.keys() <= {"resources"}:  # No method need be loaded for these.
        resources_of(tree)
        return
    guess = {"method": next((section for section in tree if section in METHODS), Settings().method)}
    validate(merge(guess, {"encoder.layers": depth_of(tree)}, tree))


def inputs_of(tree: Tree) -> InputSettings:
    return _parsed(Settings, {"inputs": tree.get("inputs", {})}).inputs


def resources_of(tree: Tree) -> ResourceSettings:
    return _parsed(Settings, {"resources": tree.get("resources", {})}).resources
