"""The values of --method. Naming one of ours loads no code, so settings can be read without torch."""

import importlib
import os
import pkgutil
import sys
from typing import TYPE_CHECKING, Any

from scalegcl.base.errors import InputError, first_line

if TYPE_CHECKING:
    from scalegcl.methods.base import Method

METHODS = {
    "ggd": "ggd:GGD",
    "grace": "grace:GRACE",
    "grade": "grade:GRADE",
    "dgi": "dgi:DGI",
    "cca-ssg": "cca_ssg:CCASSG",
    "gbt": "gbt:GBT",
    "bgrl": "bgrl:BGRL",
    "supervised": "supervised:Supervised",
    "spectral": "spectral:Untrained",
}
TRAINED = [name for name in METHODS if name != "spectral"]
_own: "dict[str, type[Method]]" = {}  # Only `load` adds to these, so what a run's files name is never imported.


def is_own(name: object) -> bool:
    """Whether this names a user's own method, as `module:Class`."""
    return isinstance(name, str) and ":" in name


def _imported(name: str) -> object:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"--method {name} cannot be loaded ({type(error).__name__}: {first_line(error)}). "
            "Write module:Class, for a module in this folder or on Python's path."
        ) from error


def load(given: Any, name: str | None = None) -> Any:
    """The name of the method that the user has just given, as a name or a class. Their own can train after this."""
    if isinstance(given, str) and (given in _own or not is_own(given)):
        if is_own(given):
            return given
        return given.lower()
    if not isinstance(given, str | type):
        return given  # The settings will refuse it.
    from scalegcl.methods.base import Method

    if isinstance(given, str):
        found = _imported(given)
    else:
        found = given
    name = name or (given if isinstance(given, str) else f"{given.__module__}:{given.__qualname__}")
    if not isinstance(found, type) or not issubclass(found, Method) or found.loss is Method.loss:
        raise InputError(f"{name} must be a subclass of scalegcl.Method with a loss(self, batch).")
    _own[name] = found
    return name


def method_class(name: str) -> "type[Method]":
    """The class of the method that has this name."""
    if is_own(name):
        return _own.get(name) or pkgutil.resolve_name("scalegcl.methods.own:Absent")
    return pkgutil.resolve_name(f"scalegcl.methods.{METHODS[name]}")
