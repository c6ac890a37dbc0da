"""Settings as nested dictionaries, before they are checked."""

from collections.abc import Iterator
from typing import Any

Tree = dict[str, Any]


def flatten(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def merge(*trees: Tree) -> Tree:
    """Merge trees, of which later ones win. Keys may be dotted."""
    merged: Tree = {}
    for key, value in (pair for tree in trees for pair in flatten(tree)):
        section, dotted, name = key.partition(".")
        if dotted and isinstance(merged.setdefault(section, {}), dict):
            merged[section][name] = value
        else:
            merged[key] = value
    return merged
