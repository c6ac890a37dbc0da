"""Tensors in safetensors files, with a versioned description. Nothing is pickled."""

import copy
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from scalegcl.base.errors import Damaged, InputError, first_line
from scalegcl.base.settings import EncoderSettings
from scalegcl.graph.plain import column_order
from scalegcl.graph.store import Graph
from scalegcl.model.alignment import Alignment
from scalegcl.model.basis import Basis
from scalegcl.model.encoder import Encoder
from scalegcl.model.encoding import Encoding
from scalegcl.model.readout import Readout
from scalegcl.storage.checksums import damaged
from scalegcl.storage.formats import Content, Format
from scalegcl.storage.location import Location, PathLike
from scalegcl.storage.manifests import CHECKPOINT, MODEL, CheckpointManifest, ModelManifest
from scalegcl.storage.run_files import read_checked

MODEL_FILE = "model.safetensors"


def _digest(tensors: dict[str, Tensor], prefix: str = "") -> str:
    hasher = xxhash.xxh3_128(prefix.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(name.encode() + tensor.cpu().numpy().tobytes())
    return hasher.hexdigest()


def _encode(format: Format[Content], tensors: dict[str, Tensor], description: Content) -> bytes:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"scalegcl": format.text(description)})


def _decode(format: Format[Content], file: Location, advice: str) -> tuple[dict[str, Tensor], Content]:
    data = read_checked(file, advice)
    try:
        tensors = safetensors.torch.load(data)
    except (SafetensorError, KeyError) as error:
        raise Damaged(f"{file} is damaged ({first_line(error)}). {advice}.") from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, format.parse(header.get("__metadata__", {}).get("scalegcl", "{}"), file)


def _seal(tensors: dict[str, Tensor]) -> str:
    return _digest(tensors, repr(sorted((name, tuple(each.shape), str(each.dtype)) for name, each in tensors.items())))


def write_sealed(format: Format[Any], file: Location, tensors: dict[str, Tensor], description: Any) -> None:
    """With its own checksum, for a file that changes without the run's manifest."""
    file.write_bytes(_encode(format, tensors, description | {"tensors": _seal(tensors)}))


def read_sealed(format: Format[Content], file: Location, advice: str) -> tuple[dict[str, Tensor], Content]:
    tensors, description = _decode(format, file, advice)
    if cast(dict[str, Any], description).get("tensors") not in (None, _seal(tensors)):
        raise damaged(file, advice)
    return tensors, description


def write_checkpoint(file: Location, tensors: dict[str, Tensor], step: int, seconds: float) -> None:
    write_sealed(CHECKPOINT, file, tensors, CheckpointManifest(step=step, seconds=seconds))


def read_checkpoint(file: Location) -> tuple[dict[str, Tensor], CheckpointManifest]:
    return read_sealed(CHECKPOINT, file, "Restore it, or remove it to train from the first step again")


@dataclass(frozen=True)
class Model:
    """An encoder, and what it must be fed."""

    encoder: Encoder
    feature_names: list[str] | None
    encoding: Encoding = field(default_factory=Encoding)
    basis: Basis | None = None
    readout: Readout | None = None
    alignment: Alignment | None = None

    @classmethod
    def read(cls, file: Location, advice: str = "Restore it, or run the command that trained it again") -> "Model":
        tensors, description = _decode(MODEL, file, advice)
        encoder = Encoder(EncoderSettings(**description["encoder"]), len(tensors["scaling.gain"]))

        def taken(owner: str) -> dict[str, Any]:
            own = [name for name in tensors if name.startswith(f"{owner}.")]
            return {name.partition(".")[2]: tensors.pop(name) for name in own}

        arrays = {name: tensor.numpy() for name, tensor in taken("encoding").items()}
        encoding = Encoding.restored(description.get("encoding", {}), arrays)
        basis = Basis(**description["basis"], **taken("basis")) if "basis" in description else None
        readout = Readout.restored(description["readout"], taken("readout")) if "readout" in description else None
        alignment = Alignment(**description["alignment"], **taken("alignment")) if "alignment" in description else None
        encoder.load_state_dict(tensors)
        return cls(encoder, description["feature_names"], encoding, basis, readout, alignment)

    @classmethod
    def of_run(cls, run: PathLike) -> "Model":
        file = Location(run) / MODEL_FILE
        if not file.exists():
            raise InputError(f"{run} holds no trained model. Give a run whose training has finished.")
        return cls.read(file)

    def _beside(self) -> tuple[Any, dict[str, Tensor]]:
        """The descriptions and the tensors of the basis, the readout and the alignment."""
        owners = {"basis": self.basis, "readout": self.readout, "alignment": self.alignment}
        parts = {name: each.parts() for name, each in owners.items() if each}
        tensors = {f"{owner}.{name}": tensor for owner, (_, own) in parts.items() for name, tensor in own.items()}
        return {owner: description for owner, (description, _) in parts.items()}, tensors

    def write(self, file: Location) -> None:
        description: ModelManifest = {
            "encoder": self.encoder.settings.model_dump(),
            "feature_names": self.feature_names,
        }
        description["encoding"] = self.encoding.description()
        arrays = {f"encoding.{name}": torch.tensor(array) for name, array in self.encoding.arrays().items()}
        described, tensors = self._beside()
        file.write_bytes(_encode(MODEL, self.encoder.state_dict() | arrays | tensors, description | described))

    def for_graph(self, graph: Graph) -> "Model":
        """A copy that takes this view's feature columns, matched to the model's by name."""
        theirs, width = graph.feature_names, len(self.encoder.scaling.gain)
        order = column_order(self.feature_names, width, theirs, graph.shape.features, graph.name)
        encoder, readout = copy.deepcopy(self.encoder), copy.deepcopy(self.readout)
        if order:
            first = encoder.layers[0]
            axes = readout.sides.axes if readout else None
            for tensor in (first.matrix, first.root, first.skip, encoder.scaling.shift, encoder.scaling.gain, axes):
                if tensor is not None:
                    tensor.data = tensor.data[order]
        return replace(self, encoder=encoder, feature_names=theirs, readout=readout)

    @cached_property
    def id(self) -> str:
        """A digest of the weights: vectors may share an index only if their models' ids are equal."""
        settings = json.dumps(self.encoder.settings.identity(), separators=(",", ":"))
        described, tensors = self._beside()
        settings += self.encoding.id + (json.dumps(described, sort_keys=True) if described else "")
        return _digest(self.encoder.state_dict() | tensors, settings)
