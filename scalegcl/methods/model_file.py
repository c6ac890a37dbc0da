"""Tensors in safetensors files, with a versioned description. Nothing is pickled."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import safetensors.torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from scalegcl.errors import InputError, first_line
from scalegcl.methods.encoder import Encoder
from scalegcl.settings import EncoderSettings
from scalegcl.storage.formats import parse, stamped
from scalegcl.storage.location import Location


def encode(kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> bytes:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"scalegcl": json.dumps(stamped(kind, description))})


def read(kind: str, file: Location) -> tuple[dict[str, Tensor], dict[str, Any]]:
    data = file.read_bytes()
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError as error:
        raise InputError(
            f"{file} is damaged ({first_line(error)}). Restore it, or restart with --overwrite."
        ) from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, parse(kind, header.get("__metadata__", {}).get("scalegcl", "{}"), file)


@dataclass(frozen=True)
class Model:
    """An encoder, and what it must be fed."""

    encoder: Encoder
    feature_names: list[str] | None

    @classmethod
    def read(cls, file: Location) -> "Model":
        tensors, description = read("model", file)
        encoder = Encoder(EncoderSettings(**description["encoder"]), len(tensors["scaling.gain"]))
        encoder.load_state_dict(tensors)
        return cls(encoder, description["feature_names"])

    def write(self, file: Location) -> None:
        description = {"encoder": self.encoder.settings.model_dump(), "feature_names": self.feature_names}
        file.write_bytes(encode("model", self.encoder.state_dict(), description))

    @cached_property
    def id(self) -> str:
        """A digest of the weights: vectors may share an index only if their models' ids are equal."""
        hasher = xxhash.xxh3_128(self.encoder.settings.model_dump_json().encode())
        for name, tensor in sorted(self.encoder.state_dict().items()):
            hasher.update(name.encode() + tensor.cpu().numpy().tobytes())
        return hasher.hexdigest()
