"""From a run's checkpoint, or from nothing, to its model."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from scalegcl.base.errors import Damaged
from scalegcl.base.progress import say
from scalegcl.base.settings import Settings
from scalegcl.base.strict import heed
from scalegcl.evaluation.holdout import Selection
from scalegcl.machine.allocator import trim
from scalegcl.model import tensor_files
from scalegcl.modelling.fine_tuning import FineTuner
from scalegcl.modelling.models import needs_encoder, untrained_model, with_encoder
from scalegcl.modelling.refresh import aligned
from scalegcl.modelling.spectra import in_basis
from scalegcl.modelling.trainers import new_trainer
from scalegcl.modelling.validation import EdgeValidator, with_validator
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.stages.base import Sizes, Stage
from scalegcl.planning import cache
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import eigenvector_usage, plan_inference
from scalegcl.planning.training import plan_training
from scalegcl.report.verdict import model_warnings
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import FineTuning, ModelOfRun, RunManifest
from scalegcl.storage.run_files import forget, remember, rewriting
from scalegcl.training.loop import fit
from scalegcl.training.telemetry import Telemetry
from scalegcl.training.trainer import Trainer
from scalegcl.vectors.model import MODEL_FILE, Model


class Train(Stage):
    """The stage that trains the encoder, and writes the model."""

    name = "train"
    title = "Building the model"
    needs = ("holdout",)

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self.initial = run.root / "initial.safetensors"
        self.checkpoint = run.root / "checkpoint.safetensors"
        self.model = run.root / MODEL_FILE
        self.tensorboard = run.root / "tensorboard"

    @property
    def files(self) -> list[Location]:
        return [*self.stale_files, self.model]

    @property
    def stale_files(self) -> list[Location]:
        return [self.checkpoint, self.initial, self.tensorboard]

    def wanted_steps(self, manifest: RunManifest, settings: Settings) -> int:
        """The steps that the settings ask for, unless the loss has levelled out before."""
        steps = settings.steps(manifest["graph"]["nodes"])
        record = manifest["model"]
        if record and record.get("levelled") == settings.train.least_gain:
            steps = min(steps, record["steps"])
        return steps

    def finished_steps(self) -> int | None:
        """The steps of the last finished model, if its file is whole. It stays usable while the run is extended."""
        record = self.folder.started()["model"]
        if record is None or not self.model.exists():
            return None
        try:
            self.finished_model()
        except Damaged:
            return None
        return record["steps"]

    def finished_model(self) -> Model:
        """Read the trained model, and check that it is the one that the run records."""
        model = Model.read(self.model)
        record = self.folder.started()["model"]
        if record is None or model.id != record["id"]:  # A job was killed between writing it and recording it.
            raise Damaged(f"{self.model} is not the model that the run records. Run its command again to finish it.")
        return model

    def initial_model(self) -> Model:
        """Read the model as it was before training."""
        return Model.read(self.initial, "Restore it, or start again with --overwrite")

    def is_current(self, settings: Settings) -> bool:
        """Whether the model has the steps that are wanted.

        Only the steps count. A job with other training settings has been refused, or has restarted the run.
        """
        return self.finished_steps() == self.wanted_steps(self.folder.started(), settings)

    def steps_done(self) -> int:
        """The steps taken so far, by the finished model or the checkpoint."""
        manifest = self.folder.started()
        finished = 0
        if manifest["model"]:
            finished = manifest["model"]["steps"]
        resumable = not manifest["clearing"] and self.checkpoint.exists()
        return max(finished, tensor_files.read_checkpoint(self.checkpoint)[1]["step"] if resumable else 0)

    def cost(self, sizes: Sizes) -> Cost:
        plan = plan_training(sizes.shape, sizes.settings, sizes.resources, sizes.workers.local_size)
        usage = plan.usage | eigenvector_usage(sizes.shape, sizes.settings, sizes.resources, sizes.workers.size)
        if sizes.settings.train.check:
            usage |= plan_inference(sizes.shape, sizes.settings, sizes.resources, sizes.workers.size).usage
        held = plan.while_encoding
        if held is not None:
            rest = sizes.resources.less(held.gpu, held.ram)
            usage |= (
                held + plan_inference(sizes.shape, sizes.settings, rest, sizes.workers.size, plan.graph == "gpu").usage
            )
        cached = cache.for_training(sizes.shape, sizes.settings, sizes.resources, plan.spilled)
        return Cost(self.name, usage, 0, self.folder.root, "choose another --out", cached)

    def _started(self, space: Workspace, validator: EdgeValidator | None) -> tuple[Workspace, Model, Trainer]:
        """The untrained model, which the run keeps, and a trainer at its first step."""
        workers = space.workers
        stored = workers.on_rank_0(self.initial.exists)
        if stored:
            with workers.shared_errors():
                model = self.initial_model()
            space = in_basis(space, model.basis)
        else:
            space, model = untrained_model(space, validator)
        with workers.shared_errors():
            trainer = new_trainer(space, model.encoder)
        if not stored:
            if needs_encoder(space, model):
                model = replace(with_encoder(space, model, trainer, is_trained=False), encoder=model.encoder)
            workers.on_rank_0(lambda: self._write(model, self.initial))
        return space, model, trainer

    def _fine_tuned(
        self, space: Workspace, start: Model, trainer: Trainer, telemetry: Telemetry
    ) -> tuple[Model, FineTuning]:
        def earlier() -> tuple[int, Model] | None:
            record = self.folder.started()["model"]
            if record and "fine_tuning" in record and self.finished_steps() is not None:
                return record["fine_tuning"]["step"], self.finished_model()
            return None

        tuner = FineTuner(space, start, space.scratch / "fine-tuning" / start.id)
        train_to = partial(fit, trainer, checkpoint=self.checkpoint, telemetry=telemetry)
        return tuner.run(
            trainer, space.settings.steps(space.graph.num_nodes), train_to, space.workers.on_rank_0(earlier)
        )

    def run(self, space: Workspace) -> None:
        workers = space.workers
        asked = space.settings.steps(space.graph.num_nodes)
        started = time.monotonic()
        whole = space
        space = space.for_training()
        validator = None
        if not space.settings.is_untrained or space.graph.has_users_and_items:
            space, validator = with_validator(space)
        space, untrained, trainer = self._started(space, validator)
        telemetry = Telemetry(self.tensorboard, workers, space.resources.device)
        with workers.shared_errors():
            if self.checkpoint.exists():
                trainer.load(self.checkpoint)
                say(f"Resuming at step {trainer.step} of {asked}")
        workers.on_rank_0(lambda: forget(self.folder.root, self.checkpoint, self.tensorboard))
        around = time.monotonic() - started
        tuning = None
        if space.settings.is_fine_tuning:
            model, tuning = self._fine_tuned(space, untrained, trainer, telemetry)
            started = time.monotonic()
        else:
            fit(trainer, asked, self.checkpoint, telemetry)
            started = time.monotonic()
            model = with_encoder(space, untrained, trainer, is_trained=True) if trainer.step else untrained
        steps = trainer.step
        seconds = trainer.seconds
        del trainer
        trim()  # The steps' freed memory would otherwise lie beside the check's tiles.
        space.resources.device.release()
        check = None
        if validator and steps:
            check = validator.check(space, model, untrained)
        if check and check["harms"]:
            model = untrained
        refresh = None
        if space.settings.train.align:
            model, refresh = aligned(whole, model)
        if not model.is_plain or model.basis or refresh:  # Those take work before the steps and after them.
            seconds += around + time.monotonic() - started

        def finish() -> None:
            record = ModelOfRun(id=model.id, steps=steps, check=check)
            if steps < asked:
                record["levelled"] = space.settings.train.least_gain
            if refresh:
                record["refresh"] = refresh
            if tuning:
                record["fine_tuning"] = tuning
            heed(model_warnings(record))
            self._write(model, self.model)
            remember(self.folder.root, self.checkpoint, self.tensorboard)
            hidden = Selection.for_training(space.settings).file_digests()
            if hidden:
                record["hidden"] = hidden
            self.folder.add_seconds(self.name, seconds, model=record, memory=telemetry.peaks)

        workers.on_rank_0(finish)

    def _write(self, model: Model, file: Location) -> None:
        with rewriting(self.folder.root, file):
            model.write(file)

    def result(self) -> Mapping[str, Any]:
        manifest = self.folder.started()
        warnings = model_warnings(manifest["model"])
        return {"model": manifest["model"], "seconds": manifest["seconds"], "warnings": warnings}
