"""Model files of versions 1 and 3, which stored no id, and a `readout` or nothing in place of parts."""

import json
from typing import Any

import xxhash

from scalegcl.storage.formats import digest

Tensors = dict[str, Any]  # torch's, which this package does not import


def _encoding_id(encoding: dict[str, Any], tensors: Tensors) -> str:
    prefix = "encoding."
    arrays = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
    if not arrays and not any(encoding.get(key) for key in ("weighted", "numbers", "noise", "spectral")):
        return ""
    return digest(encoding, {name: xxhash.xxh3_128_hexdigest(each.numpy().tobytes()) for name, each in arrays.items()})


def _released_id(tensors: Tensors, description: dict[str, Any]) -> str:
    """The id that the model's run, exports and classifier know it by."""
    text = json.dumps(description["encoder"], separators=(",", ":"))
    text += _encoding_id(description.get("encoding", {}), tensors)
    beside = {key: description[key] for key in ("basis", "readout", "alignment") if key in description}
    if beside:
        text += json.dumps(beside, sort_keys=True)
    hasher = xxhash.xxh3_128(text.encode())
    for name in sorted(tensors):
        if not name.startswith("encoding."):
            hasher.update(name.encode() + tensors[name].numpy().tobytes())
    return hasher.hexdigest()


def _parts(readout: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if "readout.output" in tensors:
        parts["encoded"] = {"alone": readout.get("alone", 0)}
        parts["propagated"] = {"count": tensors["readout.axes"].shape[1]}
    if readout["ranking"]:
        parts["ranking"] = {"count": readout["spectral"], "gain": readout["ranking"]}
    elif readout["spectral"]:
        parts["spectral"] = {"count": readout["spectral"], "means": readout["means"], "centre": None, "strength": 1}
    local = {"by_type": bool(readout["ranking"]), "mixed_centre": None, "size": 0, "agreement": 1}
    return parts | {"local": local}


def _renamed(name: str) -> str:
    if name == "readout.output":
        return "parts.encoded.centre"
    return name.replace("readout.", "parts.local.")


def upgrade_model(tensors: Tensors, description: Any) -> tuple[Tensors, dict[str, Any]]:
    """A model file's tensors and description in today's format."""
    if description["version"] >= 4:
        return tensors, description
    upgraded = {"encoding": {}, "parts": {"plain": {}}, "trim": False} | description
    upgraded["id"] = _released_id(tensors, description)
    if "readout" in description:
        upgraded["parts"] = _parts(description["readout"], tensors)
        upgraded["trim"] = description["readout"]["trim"]
    return {_renamed(name): tensor for name, tensor in tensors.items()}, upgraded
