"""From a run's checkpoint, or from nothing, to its model."""

from collections.abc import Mapping
from typing import Any

from scalegcl.base.progress import say
from scalegcl.base.settings import Settings
from scalegcl.model import model_file
from scalegcl.model.model_file import MODEL_FILE, Model
from scalegcl.planning.disk import Cost
from scalegcl.planning.inference import plan_inference
from scalegcl.planning.training import plan_training
from scalegcl.runs.folder import RunFolder
from scalegcl.runs.stages.base import Sizes, Stage
from scalegcl.runs.trainers import new_encoder, new_trainer
from scalegcl.runs.workspace import Workspace
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import CHECKPOINT, RunManifest
from scalegcl.training.loop import fit
from scalegcl.training.telemetry import Telemetry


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
        return str(settings.steps(manifest["graph"]["nodes"]))

    def is_stored(self, key: str) -> bool:
        model = self.folder.started()["model"]
        return model is not None and str(model["steps"]) == key and self.model.exists()

    def steps_done(self) -> int:
        manifest = self.folder.started()
        if manifest["model"] is not None:
            return manifest["model"]["steps"]
        resumable = not manifest["clearing"] and self.checkpoint.exists()
        return model_file.read(CHECKPOINT, self.checkpoint)[1]["step"] if resumable else 0

    def cost(self, sizes: Sizes) -> Cost:
        plan = plan_training(sizes.shape, sizes.settings, sizes.resources, sizes.team.neighbours)
        usage = plan.usage
        if (held := plan.while_encoding) is not None:
            rest = sizes.resources.less(held.gpu, held.ram)
            usage |= (
                held + plan_inference(sizes.shape, sizes.settings, rest, sizes.team.size, plan.graph == "gpu").usage
            )
        return Cost(self.name, usage, 0, self.folder.root, "choose another --out")

    def run(self, space: Workspace) -> None:
        space, _ = space.for_training()
        team, names = space.team, space.graph.manifest["feature_names"]
        steps = space.settings.steps(space.graph.num_nodes)
        if not team.lead(self.initial.exists):
            team.lead(lambda: Model(new_encoder(space), names).write(self.initial))
        telemetry = Telemetry(self.tensorboard, team, space.resources.device)
        with team.together():
            trainer = new_trainer(space, Model.read(self.initial).encoder)
            if self.checkpoint.exists():
                trainer.load(self.checkpoint)
                say(f"Resuming at step {trainer.step} of {steps}")
        fit(trainer, steps, self.checkpoint, telemetry)

        def finish() -> None:
            model = Model(trainer.method.encoder, names)
            model.write(self.model)
            self.folder.add_seconds(
                self.name, trainer.seconds, model={"id": model.id, "steps": steps}, memory=telemetry.peaks
            )

        team.lead(finish)

    def result(self) -> Mapping[str, Any]:
        manifest = self.folder.started()
        return {"model": manifest["model"], "seconds": manifest["seconds"]}
