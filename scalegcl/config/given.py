"""What a user has said: flags beat --set, which beats the file."""

import tomllib
from collections.abc import Iterable
from typing import Any

from scalegcl.base.errors import InputError
from scalegcl.config.schema import check
from scalegcl.config.tree import Tree, merge
from scalegcl.methods import registry
from scalegcl.storage.location import Location
from scalegcl.storage.toml import read_toml

FLAGS = {
    "method": "method",
    "seed": "seed",
    "epochs": "train.epochs",
    "split": "evaluate.split",
    "controls": "evaluate.controls",
    "test_edges": "evaluate.test_edges",
    "precision": "embed.precision",
    "device": "resources.device",
    "workers": "resources.workers",
    "memory": "resources.memory",
    "gpu_memory": "resources.gpu_memory",
    "verbose": "resources.verbose",
}
PATHS = "train.init_from", "train.hidden_edges", "evaluate.test_edges"


def _assignment(text: str) -> Tree:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write --set section.key=value.")
    try:
        return {key.strip(): tomllib.loads(f"value = {value}")["value"]}
    except (tomllib.TOMLDecodeError, RecursionError):
        return {key.strip(): value.strip()}


def gather(config: str | None, assignments: Iterable[str] | Tree, checked: bool = True, **flags: Any) -> Tree:
    """Everything that the user has said, in one tree."""
    if isinstance(assignments, dict):
        assigned = [assignments]
    else:
        assigned = list(map(_assignment, assignments))
    given = {FLAGS[name]: value for name, value in flags.items() if value is not None}
    tree = merge(read_toml(Location(config)) if config else {}, *assigned, given)
    if "method" in tree:
        tree["method"] = registry.load(tree["method"])
    if checked:
        check(tree)
    return tree
