"""Reading the TOML files that users write."""

import tomllib
from typing import Any

from scalegcl.base.errors import MOST_NESTED, InputError
from scalegcl.storage.location import Location


def read_toml(file: Location) -> dict[str, Any]:
    """Read a TOML file."""
    try:
        return tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not valid UTF-8 TOML: {error}.") from error
    except RecursionError:
        raise InputError(f"{file} has lists or tables nested past the limit of {MOST_NESTED} deep.") from None
