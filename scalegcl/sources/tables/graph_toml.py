"""GRAPH.toml: any number of node and edge tables, each with `scalegcl prepare`'s options."""

from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from scalegcl.base.errors import InputError, suggestion
from scalegcl.sources.tables.spec import Tables, TableSet, listed
from scalegcl.storage.location import Location, is_url
from scalegcl.storage.toml import read_toml

VERSION = 1
_KEYS = [field.name for field in fields(Tables)]
_LISTS = "feature_columns", "ignore_columns", "edge_columns", "encode"


def options_of(entry: Any, role: str, file: Location) -> dict[str, Any]:
    """An entry's keys as the fields of `Tables`. Its paths start from the file's folder."""
    if not isinstance(entry, dict):
        raise InputError(f"{file}: each of [[{role}]] must be a table, with a key `file`.")
    short = {"file": role, "path": role, "type": "node_type"}
    options = {short.get(key.lower(), key.lower().replace("-", "_")): value for key, value in entry.items()}
    if unknown := min(options.keys() - _KEYS, default=None):
        raise InputError(f"{file} has no key {unknown}. {suggestion(unknown, ['file', 'type', *_KEYS])}")
    for key, value in options.items():
        if key == "encode" and isinstance(value, dict):
            options[key] = [f"{name}={kind}" for name, kind in value.items()]
        elif key in _LISTS and isinstance(value, str):
            options[key] = listed(value)
        elif key in _LISTS and isinstance(value, list | tuple):
            options[key] = list(map(str, value))
        elif key.endswith(("_column", "_label")) and type(value) is int:
            options[key] = str(value)
        elif key in Tables.FILES and isinstance(value, str):
            options[key] = str(
                Location(value) if is_url(value) or value.startswith(("/", "~")) else file.parent / value
            )
    return options


def validated(options: dict[str, Any], file: object) -> Tables:
    """These options, if their values are of the right kinds. `file` names them in an error."""
    try:
        return TypeAdapter(Tables).validate_python({"edges": ""} | options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file}: {problem['loc'][0]} = {problem['input']!r}: {problem['msg']}.") from None


def read_graph_toml(file: Location) -> TableSet:
    """Paths start from the file's folder. Keys above the tables hold for all of them."""
    tree = read_toml(file)
    if not isinstance(version := tree.pop("version", VERSION), int) or version > VERSION:
        raise InputError(f"{file} has version {version}, newer than this release's {VERSION}. Upgrade scalegcl.")
    entries = {role: tree.pop(role) for role in ("nodes", "edges") if isinstance(tree.get(role), list | dict)}
    entries = {role: each if isinstance(each, list) else [each] for role, each in entries.items()}
    common = options_of(tree.pop("tables", {}), "edges", file) | options_of(tree, "edges", file)
    if not entries and common.get("edges"):
        return TableSet(file.name, [validated(common, file)])
    nodes, edges = (
        [validated(common | options_of(each, role, file), file) for each in entries.get(role, [])]
        for role in ("nodes", "edges")
    )
    if not edges or not all(each.edges for each in edges) or not all(each.nodes or each.features for each in nodes):
        raise InputError(f'{file} needs at least one [[edges]], and each table a line such as file = "edges.csv".')
    return TableSet(file.name, edges, nodes)
