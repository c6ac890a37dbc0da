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

DEFAULT, PAPER = "default", "paper"


@cache
def _read(name: str) -> dict[str, Any]:
    file = files(__name__) / f"{name}.toml"
    return tomllib.loads(file.read_text()) if file.is_file() else {}


def names() -> list[str]:
    return [DEFAULT, PAPER, *_read("graphs")]


def chosen(asked: str, method: str, shape: Shape) -> str:
    if asked == PAPER:
        return "ogbn-arxiv" if shape.recipe == DEFAULT else shape.recipe
    if asked != "auto":
        return asked
    return DEFAULT if method == "spectral" or (method == "ggd" and shape.recipe.startswith("ogbn")) else shape.recipe


def tables(name: str, method: str, shape: Shape) -> list[dict[str, Any]]:
    """Later ones win. A method inherits the tables of those that it extends."""
    graph = default.sized(method, shape) if name == DEFAULT else _read("graphs")[name]
    if name == DEFAULT and (precision := _read("graphs").get(shape.recipe, {}).get("embed", {}).get("precision")):
        graph["embed.precision"] = precision
    wanted = ["all", "full-batch", name] if graph.get("sampler", {}).get("full_batch") else ["all", name]
    if is_own(method):
        return [graph]
    family = [other for other in METHODS if issubclass(method_class(method), method_class(other))]
    return [graph, *(_read(other).get(table, {}) for other in family for table in wanted)]
