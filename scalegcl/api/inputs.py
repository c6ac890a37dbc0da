"""From what a Python caller gives to what the commands take: DataFrames become files, and keywords options."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from scalegcl import config
from scalegcl.api.performing import absolute
from scalegcl.base.errors import InputError, explained, suggestion
from scalegcl.machine.host import host_share
from scalegcl.sources import objects, prepare
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables.graph_toml import options_of, validated
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.cache import using_cache
from scalegcl.storage.location import Location

TABLE_OPTIONS = [each.name for each in fields(Tables) if each.name != "edges"]
KEYWORDS = {"from": "from_type", "to": "to_type", "type": "node_type", "set": "settings", "undirected": "directed"}


def _in_python(message: str) -> str:
    message = objects.without_files(message)
    flags = dict.fromkeys(re.findall(r"(?<![\w-])--(?:no-)?([a-z]+(?:-[a-z]+)*)", message))
    keywords = [KEYWORDS.get(flag, flag.replace("-", "_")) + "=" for flag in flags]
    if not keywords or "In Python" in message:
        return message
    return f"{message}\nIn Python, an option is a keyword: {', '.join(keywords)}"


@contextmanager
def calling() -> Iterator[None]:
    """A call from Python. Its errors are the commands', and say how to spell their options."""
    try:
        with explained(), using_cache():
            yield
    except InputError as error:
        error.args = (_in_python(str(error)),)
        raise


def check_keywords(options: Mapping[str, Any], function: Callable[..., Any] | None = None) -> None:
    """Refuse what is no option of a table. The nearest of those, or of the function's own, is suggested."""
    unknown = min(options.keys() - TABLE_OPTIONS, default=None)
    if unknown:
        own = inspect.signature(function).parameters if function else ()
        raise InputError(f"There is no option {unknown}. {suggestion(unknown, [*own, *TABLE_OPTIONS])}")


@dataclass(frozen=True)
class Given:
    """A graph as a caller gives it."""

    source: Any
    options: Mapping[str, Any]  # `prepare`'s

    def __post_init__(self) -> None:
        check_keywords(self.options)

    @property
    def _said(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if value is not None}

    @property
    def _objects(self) -> dict[str, Any]:
        return {name: value for name, value in self._said.items() if name in Tables.FILES and not is_path(value)}

    def tables(self, edges: str) -> Tables:
        """The options that are no Python objects, checked."""
        options = {name: value for name, value in self._said.items() if name not in self._objects}
        options = {name: os.fspath(value) if is_path(value) else value for name, value in options.items()}
        return replace(validated(options_of(options, "edges", Location(Path.cwd() / "_")), "The call"), edges=edges)

    def as_files(self) -> str | Tables | None:
        """The source as a command would take it, unless it has a Python object in it."""
        if not is_path(self.source) or self._objects:
            return None
        if self._said:
            return self.tables(str(Location(self.source)))
        return absolute(self.source)

    def origin(self, data_root: str | None = None) -> Origin | Location:
        """Where the graph comes from."""
        files = self.as_files()
        if files:
            return prepare.find(files, data_root)
        if is_path(self.source):
            return objects.find(None, self.tables(str(Location(self.source))), self._objects)
        return objects.find(self.source, self.tables(""), self._objects)

    def as_source(self, overrides: config.Tree, folder: Path | None = None) -> str | Tables:
        """What a job can take. Python objects become a store, in this folder or else in the cache."""
        files = self.as_files()
        if files:
            return files
        host = host_share(config.resources_of(overrides))
        if folder:
            return str(prepare.prepare(self.origin(), Location(folder), host, False).folder)
        return str(prepare.load(self.origin(), host).folder)


def is_path(given: Any) -> bool:
    """Whether this names a file, a folder or a graph."""
    return isinstance(given, str | os.PathLike)


def as_file(given: Any, role: str, work: Path) -> str:
    """A table's file. A DataFrame, a Series or a list is first written into `work`."""
    if is_path(given):
        return str(Location(given))
    return objects.written(given, role, work)


def overrides_of(file: Any, settings: Mapping[str, Any] | None, **flags: Any) -> config.Tree:
    """The settings that a call gives."""
    return config.gather(os.fspath(file) if file else None, dict(settings or {}), **flags)
