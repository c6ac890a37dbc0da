"""Reading the TOML files that users write."""

import tomllib
from typing import Any

from scalegcl.base.errors import MOST_NESTED, InputError
from scalegcl.storage.location import Location


def _depth(tree: Any) -> int:
    depth = 0
    level = [tree]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def read_toml(file: Location) -> dict[str, Any]:
    """Read a TOML file."""
    too_deep = InputError(f"{file} has lists or tables nested past the limit of {MOST_NESTED} deep.")
    try:
        tree = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not valid UTF-8 TOML: {error}.") from error
    except RecursionError:
        raise too_deep from None
    if _depth(tree) > MOST_NESTED:
        raise too_deep
    return tree
