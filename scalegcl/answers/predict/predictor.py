"""All that is learnt for one target, and its file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from scalegcl.answers.predict.inputs import Recipe
from scalegcl.answers.predict.model import Blend
from scalegcl.answers.table import Table
from scalegcl.evaluation.tasks import Task, restored_task
from scalegcl.model.tensor_files import read_sealed, write_sealed
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CLASSIFIER, ClassifierManifest, ExportManifest
from scalegcl.storage.migrations.classifiers import upgrade_classifier
from scalegcl.vectors.space import Space

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Predictor:
    """A blend, with how its inputs are made and the record of what it was fitted on."""

    about: ClassifierManifest
    task: Task
    blend: Blend
    recipe: Recipe | None  # Without one, it takes the vectors alone.
    known: Arrays  # of `Known`
    held_out: Arrays  # some labels and the outputs for them, by which any threshold is scored

    def takes(self, export: ExportManifest) -> bool:
        """Whether these vectors lie in the space that it was fitted in."""
        ours = Space(self.about["model"], self.about["embed"])
        return ours.difference_from(Space.of_export(export)) is None

    def write(self, file: Location) -> None:
        """Write its file, with a checksum of its own."""
        assert self.recipe is not None
        table = self.recipe.table
        parts = {"blend": self.blend.arrays(), "table": table.arrays(), "known": self.known, "held_out": self.held_out}
        tensors = {f"{part}/{name}": torch.tensor(array) for part in parts for name, array in parts[part].items()}
        inputs = {
            "table": table.description(),
            "directed": self.recipe.is_directed,
            "weighted": self.recipe.is_weighted,
        }
        write_sealed(CLASSIFIER, file, tensors, self.about | {"task": self.task.description(), "inputs": inputs})

    @classmethod
    def read(cls, file: Location) -> Self:
        """Read a predictor's file."""
        tensors, stored = read_sealed(CLASSIFIER, file, "Remove it, and run scalegcl predict again")
        about: Any
        arrays, about = upgrade_classifier({name: each.numpy() for name, each in tensors.items()}, dict(stored))

        def part(prefix: str) -> Arrays:
            return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}

        inputs = about.pop("inputs")
        task = restored_task(about.pop("task"))
        recipe = None
        if inputs:
            recipe = Recipe(Table.restored(inputs["table"], part("table")), inputs["directed"], inputs["weighted"])
        for key in ("format", "version", "checksum", "tensors"):
            about.pop(key, None)
        return cls(about, task, Blend.restored(part("blend")), recipe, part("known"), part("held_out"))
