"""Tensors in safetensors files, with a versioned description. Nothing is pickled."""

import json
from typing import Any, cast

import safetensors.torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from scalegcl.base.errors import Damaged, first_line
from scalegcl.storage.checksums import damaged
from scalegcl.storage.formats import Content, Format
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CHECKPOINT, CheckpointManifest
from scalegcl.storage.run_files import read_checked


def tensors_digest(tensors: dict[str, Tensor], prefix: str = "") -> str:
    """A digest of the tensors' names and values, after a prefix."""
    hasher = xxhash.xxh3_128(prefix.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(name.encode() + tensor.cpu().numpy().tobytes())
    return hasher.hexdigest()


def encode(format: Format[Content], tensors: dict[str, Tensor], description: Content) -> bytes:
    """The bytes of a file with these tensors and this description."""
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"scalegcl": format.text(description)})


def decode(format: Format[Content], file: Location, advice: str) -> tuple[dict[str, Tensor], Content]:
    """Read a file's tensors and description. `advice` is what to tell the user if it is damaged."""
    data = read_checked(file, advice)
    try:
        tensors = safetensors.torch.load(data)
    except (SafetensorError, KeyError) as error:
        raise Damaged(f"{file} is damaged ({first_line(error)}). {advice}.") from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, format.parse(header.get("__metadata__", {}).get("scalegcl", "{}"), file)


def _seal(tensors: dict[str, Tensor]) -> str:
    return tensors_digest(
        tensors, repr(sorted((name, tuple(each.shape), str(each.dtype)) for name, each in tensors.items()))
    )


def write_sealed(format: Format[Any], file: Location, tensors: dict[str, Tensor], description: Any) -> None:
    """Write a file with its own checksum, for one that changes without the run's manifest."""
    file.write_bytes(encode(format, tensors, description | {"tensors": _seal(tensors)}))


def read_sealed(format: Format[Content], file: Location, advice: str) -> tuple[dict[str, Tensor], Content]:
    """Read such a file, and check it."""
    tensors, description = decode(format, file, advice)
    if cast(dict[str, Any], description).get("tensors") not in (None, _seal(tensors)):
        raise damaged(file, advice)
    return tensors, description


def write_checkpoint(file: Location, tensors: dict[str, Tensor], step: int, seconds: float) -> None:
    """Write a checkpoint after so many steps and seconds of training."""
    write_sealed(CHECKPOINT, file, tensors, CheckpointManifest(step=step, seconds=seconds))


def read_checkpoint(file: Location) -> tuple[dict[str, Tensor], CheckpointManifest]:
    """Read a checkpoint, and check it."""
    return read_sealed(CHECKPOINT, file, "Restore it, or remove it to train from the first step again")
