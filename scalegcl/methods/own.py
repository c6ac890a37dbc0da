"""What stands between a user's own method and the settings."""

from typing import Any, get_type_hints

from pydantic import BaseModel, create_model

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Section, Settings
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import Cost, Method


class Absent(Method):
    """The stand-in for a user's method that a run names and the command does not. All but training works with it."""

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        raise InputError(f"The run names a method of your own. To train on with it, add --method {settings.method}.")


def options_schema(method: type[Method]) -> type[BaseModel]:
    """The section for a user's method, whose `Options` may be a plain class of defaults."""
    given: Any = method.Options
    if issubclass(given, BaseModel):
        return given
    values = {name: getattr(given, name) for name in dir(given) if not name.startswith("_")}
    hints = {name: type(value) for name, value in values.items() if not callable(value)} | get_type_hints(given)
    fields: Any = {name: (kind, values.get(name, ...)) for name, kind in hints.items()}
    return create_model("Options", __base__=Section, **fields)
