"""From a run's checkpoint, or from nothing, to its model."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scalegcl.base.errors import Damaged
from scalegcl.base.progress import say
from scalegcl.base.settings import Settings
from scalegcl.base.strict import heed
from scalegcl.model import model_file
from scalegcl.model.model_file import MODEL_FILE, Model
from scalegcl.planning import cache
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import plan_inference
from scalegcl.planning.training import plan_training
from scalegcl.report.verdict import model_warnings
from scalegcl.runs.choosing import Judge, with_judge
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.models import needs_encoder, trained_model, untrained_model, with_encoder
from scalegcl.runs.refreshing import aligned
from scalegcl.runs.spectra import in_basis, usage_for
from scalegcl.runs.stages.base import Sizes, Stage
from scalegcl.runs.trainers import new_trainer
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.checksums import content_of
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ModelOfRun, RunManifest
from scalegcl.storage.run_files import forget, remember, rewriting
from scalegcl.training.loop import fit
from scalegcl.training.telemetry import Telemetry
from scalegcl.training.trainer import Trainer


class Train(Stage):
    name, needs = "train", ("holdout",)

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self.initial, self.checkpoint = run.root / "initial.safetensors", run.root / "checkpoint.safetensors"
        self.model, self.tensorboard = run.root / MODEL_FILE, run.root / "tensorboard"

    @property
    def files(self) -> list[Location]:
        return [*self.stale_files, self.model]

    @property
    def stale_files(self) -> list[Location]:
        return [self.checkpoint, self.initial, self.tensorboard]

    def key(self, manifest: RunManifest, settings: Settings) -> str:
        """The steps alone. A job with other training settings has been refused, or has restarted the run."""
        steps, record = settings.steps(manifest["graph"]["nodes"]), manifest["model"]
        if record and record.get("levelled") == settings.train.least_gain:
            steps = min(steps, record["steps"])
        return str(steps)

    def finished_steps(self) -> int | None:
        """Those of the last finished model, if its file is whole. It stays usable while the run is extended."""
        record = self.folder.started()["model"]
        if record is None or not self.model.exists():
            return None
        try:
            self.finished_model()
        except Damaged:
            return None
        return record["steps"]

    def finished_model(self) -> Model:
        model, record = Model.read(self.model), self.folder.started()["model"]
        if record is None or model.id != record["id"]:  # A job was killed between writing it and recording it.
            raise Damaged(f"{self.model} is not the model that the run records. Run its command again to finish it.")
        return model

    def initial_model(self) -> Model:
        return Model.read(self.initial, "Restore it, or start again with --overwrite")

    def is_stored(self, key: str) -> bool:
        return str(self.finished_steps()) == key

    def steps_done(self) -> int:
        manifest = self.folder.started()
        finished = manifest["model"]["steps"] if manifest["model"] else 0
        resumable = not manifest["clearing"] and self.checkpoint.exists()
        return max(finished, model_file.read_checkpoint(self.checkpoint)[1]["step"] if resumable else 0)

    def cost(self, sizes: Sizes) -> Cost:
        plan = plan_training(sizes.shape, sizes.settings, sizes.resources, sizes.team.neighbours)
        usage = plan.usage | usage_for(sizes)
        if sizes.settings.train.check:
            usage |= plan_inference(sizes.shape, sizes.settings, sizes.resources, sizes.team.size).usage
        if (held := plan.while_encoding) is not None:
            rest = sizes.resources.less(held.gpu, held.ram)
            usage |= (
                held + plan_inference(sizes.shape, sizes.settings, rest, sizes.team.size, plan.graph == "gpu").usage
            )
        cached = cache.for_training(sizes.shape, sizes.settings, sizes.resources, plan.spilled)
        return Cost(self.name, usage, 0, self.folder.root, "choose another --out", cached)

    def _started(self, space: Workspace, judge: Judge | None) -> tuple[Workspace, Model, Trainer]:
        """The untrained model, which the run keeps, and a trainer at its first step."""
        team = space.team
        if stored := team.lead(self.initial.exists):
            with team.together():
                model = self.initial_model()
            space = in_basis(space, model.basis)
        else:
            space, model = untrained_model(space, judge)
        with team.together():
            trainer = new_trainer(space, model.encoder)
        if not stored:
            if needs_encoder(space, model):
                model = replace(with_encoder(model, trainer), encoder=model.encoder)
            team.lead(lambda: self._write(model, self.initial))
        return space, model, trainer

    def run(self, space: Workspace) -> None:
        team, asked, started = space.team, space.settings.steps(space.graph.num_nodes), time.monotonic()
        whole, space, judge = space, space.for_training(), None
        if not space.settings.is_untrained or space.graph.has_users_and_items:
            space, judge = with_judge(space)
        space, untrained, trainer = self._started(space, judge)
        telemetry = Telemetry(self.tensorboard, team, space.resources.device)
        with team.together():
            if self.checkpoint.exists():
                trainer.load(self.checkpoint)
                say(f"Resuming at step {trainer.step} of {asked}")
        team.lead(lambda: forget(self.folder.root, self.checkpoint, self.tensorboard))
        around = time.monotonic() - started
        fit(trainer, asked, self.checkpoint, telemetry)
        steps, seconds, started = trainer.step, trainer.seconds, time.monotonic()
        model = trained_model(untrained, trainer) if steps else untrained
        del trainer
        space.resources.device.release()
        check = judge.check(space, model, untrained) if judge and steps else None
        model = untrained if check and check["harms"] else model
        model, refresh = aligned(whole, model) if space.settings.train.align else (model, None)
        seconds += around + time.monotonic() - started if model.readout or model.basis or refresh else 0

        def finish() -> None:
            record = ModelOfRun(id=model.id, steps=steps, check=check)
            if steps < asked:
                record["levelled"] = space.settings.train.least_gain
            if refresh:
                record["refresh"] = refresh
            heed(model_warnings(record))
            self._write(model, self.model)
            remember(self.folder.root, self.checkpoint, self.tensorboard)
            if file := space.settings.train.hidden_edges:
                record["hidden"] = content_of(Location(file))
            self.folder.add_seconds(self.name, seconds, model=record, memory=telemetry.peaks)

        team.lead(finish)

    def _write(self, model: Model, file: Location) -> None:
        with rewriting(self.folder.root, file):
            model.write(file)

    def result(self) -> Mapping[str, Any]:
        manifest = self.folder.started()
        warnings = model_warnings(manifest["model"])
        return {"model": manifest["model"], "seconds": manifest["seconds"], "warnings": warnings}
