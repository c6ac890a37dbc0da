"""Which settings exist, and what a user may give for them."""

from functools import cache
from typing import Any

from pydantic import ValidationError, create_model

from scalegcl.base.errors import InputError, suggestion
from scalegcl.base.settings import InputSettings, ResourceSettings, Settings
from scalegcl.config import recipes
from scalegcl.config.tree import Tree, flatten, merge
from scalegcl.methods.registry import METHODS, is_own, method_class
from scalegcl.storage.migrations.runs import without_retired_settings

OWN = "options"  # the section of a user's own method. It is stored as it is, so that a run opens without the method.


def section_of(method: str) -> str:
    """The name of the section that holds a method's options."""
    return OWN if is_own(method) else method


@cache
def _with_sections(*sections: tuple[str, Any]) -> type[Settings]:
    fields: Any = {name: (section, section()) for name, section in sections}
    return create_model("Settings", __base__=Settings, **fields)


def schema_for(section: str) -> type[Settings]:
    """The settings with every part's options, and with those of the method that has this section."""
    from scalegcl.vectors.registry import embed_section, output_section  # They need torch.

    if section == OWN:
        options = dict
    else:
        options = method_class(section).Options
    return _with_sections(("output", output_section()), ("embed", embed_section()), (section, options))


def options_of(settings: Settings) -> Any:
    """The method's own section."""
    stored = getattr(settings, section_of(settings.method))
    if not is_own(settings.method):
        return stored
    from scalegcl.methods.own import Absent, options_schema

    method = method_class(settings.method)
    if method is Absent:
        return stored
    schema = options_schema(method)
    unknown = min(stored.keys() - schema.model_fields.keys(), default=None)
    if unknown:
        if schema.model_fields:
            advice = suggestion(unknown, schema.model_fields)
        else:
            advice = "It has none."
        raise InputError(f"{settings.method} has no setting {OWN}.{unknown}. {advice}")
    return _built(schema, stored, OWN)


def _keys(schema: type[Settings]) -> list[str]:
    return [key for key, _ in flatten(schema().model_dump())]


def known_keys(method: str) -> list[str]:
    """Every dotted key that a run of this method has."""
    return _keys(schema_for(method))


def _parsed(schema: type[Settings], tree: Tree) -> Settings:
    known = _keys(schema)
    free: str | tuple[()] = ()
    if OWN in schema.model_fields:
        free = f"{OWN}."
    given = [key for key, _ in flatten(tree) if not key.startswith(free)]
    unknown = next((key for key in given if key not in known), None)
    if unknown:
        same_name = [key for key in known if key.endswith("." + unknown.rpartition(".")[2])]
        if same_name:
            advice = f"Did you mean {same_name[0]}?"
        else:
            advice = suggestion(unknown, known)
        raise InputError(f"There is no setting {unknown}. {advice}")
    return _built(schema, tree)


def _built(schema: Any, tree: Tree, *section: str) -> Any:
    try:
        return schema(**tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, (*section, *problem["loc"])[:2]))
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{key} = {problem['input']!r}: {message}." if key else f"{message}.") from None


def validate(tree: Tree) -> Settings:
    """Turn a tree into settings, or raise an error that names the wrong key."""
    tree = without_retired_settings(tree)
    method = tree.get("method", Settings().method)
    if not isinstance(method, str) or not (method in METHODS or is_own(method)):
        raise InputError(f"There is no method {method}. {suggestion(str(method), METHODS)}")
    recipe = tree.get("recipe", "auto")
    names = ["auto", *recipes.names()]
    if recipe not in names:
        raise InputError(f"There is no recipe {recipe}. {suggestion(str(recipe), names)}")
    key = next((key for key, _ in flatten(tree) if key.partition(".")[0] in METHODS.keys() - {method}), None)
    if key:
        raise InputError(f"{key} is a setting of another method than {method}. Remove it, or change --method.")
    return _parsed(schema_for(section_of(method)), tree)


def depth_of(tree: Tree) -> int:
    """The number of hops that sampler.num_neighbors lists."""
    value = dict(flatten(tree)).get("sampler.num_neighbors")
    if isinstance(value, list):
        return max(len(value), 1)
    return str(value).count(",") + 1


def check(tree: Tree) -> None:
    """Refuse what is wrong whatever the graph and the run turn out to be, before any work is done."""
    if tree.keys() <= {"resources"}:  # No method need be loaded for these.
        resources_of(tree)
        return
    if OWN in tree and "method" not in tree:  # The run will say which method.
        tree = tree | {"method": "any:Own"}
    guess = {"method": next((section for section in tree if section in METHODS), Settings().method)}
    validate(merge(guess, {"encoder.layers": depth_of(tree)}, tree))


def inputs_of(tree: Tree) -> InputSettings:
    """A tree's `inputs` section, checked."""
    return _parsed(Settings, {"inputs": tree.get("inputs", {})}).inputs


def resources_of(tree: Tree) -> ResourceSettings:
    """A tree's `resources` section, checked."""
    return _parsed(Settings, {"resources": tree.get("resources", {})}).resources
