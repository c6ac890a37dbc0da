"""Original ids. They are opaque: two are the same node if their text and their type are the same."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError, suggestion
from scalegcl.storage.manifests import NodeType

MAX_ID_BYTES = 1024


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def is_id_type(kind: pa.DataType) -> bool:
    """Whether ids may have this Arrow type."""
    tests = pa.types.is_integer, pa.types.is_string, pa.types.is_large_string, pa.types.is_decimal, _is_bytes
    return kind in (pa.uuid(), pa.string_view()) or any(test(kind) for test in tests)


def id_text(ids: pa.Array) -> pa.Array:
    """Ids as text."""
    if _is_bytes(ids.type) or ids.type == pa.uuid():
        spell: Any = bytes.hex if _is_bytes(ids.type) else str
        return pa.array([None if value is None else spell(value) for value in ids.to_pylist()], pa.string())
    return pc.cast(ids, pa.string())


def ids_from_text(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Ids of this Arrow type, from their text."""
    if _is_bytes(kind) or kind == pa.uuid():
        values = text.to_pylist()
        return pa.array(
            map(bytes.fromhex, values) if _is_bytes(kind) else (uuid.UUID(each).bytes for each in values), kind
        )
    return text.cast(kind)


def type_named(types: Sequence[NodeType], name: str, owner: object) -> NodeType:
    """The node type that has this name, in any letter case. `owner` names the graph in an error."""
    if not types:
        raise InputError(f"{owner} has no node types, so it has no type {name}. Leave the type out.")
    found = next((kind for kind in types if kind["name"].casefold() == name.casefold()), None)
    if found is None:
        raise InputError(f"{owner} has no type {name}. {suggestion(name, (kind['name'] for kind in types))}")
    return found


def range_of(types: Sequence[NodeType], name: str, owner: object) -> tuple[int, int]:
    """The first node of a type, and the one after its last."""
    kind = type_named(types, name, owner)
    return kind["start"], kind["stop"]


def type_numbers(types: Sequence[NodeType], rows: np.ndarray) -> np.ndarray:
    """Each row's place in `types`."""
    return np.searchsorted([kind["stop"] for kind in types], rows, side="right")


def type_names(types: Sequence[NodeType], rows: np.ndarray) -> pa.Array:
    """The name of each row's type."""
    return pa.array([kind["name"] for kind in types]).take(type_numbers(types, rows))


def ids_to_numpy(ids: pa.Array) -> np.ndarray:
    """Ids as a NumPy array. Integers keep their type, and others become text, which needs no pickling."""
    if pa.types.is_integer(ids.type):
        return np.from_dlpack(ids)
    return np.array(id_text(ids).to_pylist(), dtype=str)
