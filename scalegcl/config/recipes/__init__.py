"""The settings that a graph and a method get unless the user says otherwise.

graphs.toml has what each named graph needs whatever the method, and default.py has the rule for any other graph.
METHOD.toml then adds its [all] table, its [full-batch] table on the graphs that are trained so, and its table for the
graph. There, `options` stands for the method's own section.
"""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from scalegcl.config.recipes import default
from scalegcl.graph.store import Shape
from scalegcl.methods.registry import METHODS, is_own, method_class

DEFAULT = "default"
PAPER = "paper"


@cache
def _read(name: str) -> dict[str, Any]:
    file = files(__name__) / f"{name}.toml"
    if file.is_file():
        return tomllib.loads(file.read_text())
    return {}


def names() -> list[str]:
    """Every recipe that the setting `recipe` may name."""
    return [DEFAULT, PAPER, *_read("graphs")]


def chosen(asked: str, method: str, shape: Shape) -> str:
    """The recipe that `auto` or `paper` stands for, for this method and graph."""
    if asked == PAPER:
        if shape.recipe == DEFAULT:
            return "ogbn-arxiv"
        return shape.recipe
    if asked != "auto":
        return asked
    if method == "spectral" or (method == "ggd" and shape.recipe.startswith("ogbn")):
        return DEFAULT
    return shape.recipe


def tables(name: str, method: str, shape: Shape) -> list[dict[str, Any]]:
    """A recipe's tables of settings, of which later ones win.

    A method inherits those of the methods that it extends.
    """
    if name == DEFAULT:
        graph = default.sized(method, shape)
    else:
        graph = _read("graphs")[name]
    if name == DEFAULT and (precision := _read("graphs").get(shape.recipe, {}).get("embed", {}).get("precision")):
        graph["embed.precision"] = precision
    if graph.get("sampler", {}).get("full_batch"):
        wanted = ["all", "full-batch", name]
    else:
        wanted = ["all", name]
    if is_own(method):
        return [graph]
    family = [other for other in METHODS if issubclass(method_class(method), method_class(other))]
    return [graph, *(_read(other).get(table, {}) for other in family for table in wanted)]
