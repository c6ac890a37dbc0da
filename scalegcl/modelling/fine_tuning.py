"""Fine-tuning: training a pretrained encoder on the labels, for as long as the validation labels show a gain."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from scalegcl.base.progress import quiet, say
from scalegcl.evaluation.classification import Classification
from scalegcl.evaluation.verdict import LEVEL_WITHIN
from scalegcl.graph.splits import folds_of
from scalegcl.machine.device import HOST
from scalegcl.modelling.models import with_encoder
from scalegcl.modelling.workspace import Workspace
from scalegcl.report.summary import SCORES, percent
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import FineTuning
from scalegcl.training.trainer import Trainer
from scalegcl.vectors.model import Model

FIRST_LOOK = 16  # steps. Each later look is at twice as many, since a look takes a pass over the whole graph.
PATIENCE = 3  # looks without a gain


@dataclass(frozen=True)
class FineTuner:
    """Trains in stretches, and keeps the model whose vectors score best. `folder` keeps those for a resumed job."""

    space: Workspace
    start: Model
    folder: Location

    def _score(self, model: Model) -> tuple[str, float]:
        """The probe's score on the validation nodes, which is how the run itself is scored."""
        space = self.space
        classify = Classification(space.graph, folds_of(space.graph, space.settings.evaluate), 2, HOST)
        name = classify.task.score
        if not all(classify.folds[0].sizes.values()):
            return name, 0.0
        classify = classify.quick() or classify
        with quiet(), space.vectors(model, ["fine-tuning", model.id]) as vectors:
            return name, space.workers.all_gather(classify(vectors.take, to_beat=2)["valid"][name] or 0)[0]

    def _kept(self) -> tuple[int, Model] | None:
        steps = [int(name) for name in self.folder.names() if name.isdecimal()]
        if not steps:
            return None
        return max(steps), Model.read(self.folder / str(max(steps)))

    def run(
        self, trainer: Trainer, steps: int, train_to: Callable[[int], None], earlier: tuple[int, Model] | None
    ) -> tuple[Model, FineTuning]:
        """Take at most so many steps. `earlier` is the best of a run that is being extended."""
        workers = self.space.workers
        name, first = self._score(self.start)
        kept = workers.on_rank_0(self._kept) or earlier
        best_step, best = kept or (0, self.start)
        highest = self._score(best)[1] if best_step else first
        looks = [FIRST_LOOK << doublings for doublings in range(steps.bit_length()) if FIRST_LOOK << doublings < steps]
        for look in (each for each in (*looks, steps) if each >= max(trainer.step, 1)):
            train_to(look)
            model = with_encoder(self.space, self.start, trainer, is_trained=True)
            model = replace(model, encoder=copy.deepcopy(model.encoder))
            score = self._score(model)[1]
            say(f"Step {look:,}: the validation {SCORES[name]} is {percent(score)}, from {percent(first)}")
            if score > max(highest, first + LEVEL_WITHIN):
                best_step = look
                best = model
                highest = score
                workers.on_rank_0(partial(best.write, self.folder / str(look)))
            if look >= max(best_step, FIRST_LOOK) << PATIENCE:
                break
        return best, FineTuning(score=name, start=first, best=highest, step=best_step)
