"""Which stages a job has to do."""

from scalegcl.base.settings import Settings
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.stages.base import Stage
from scalegcl.pipeline.stages.embed import Embed
from scalegcl.pipeline.stages.evaluate import Evaluate
from scalegcl.pipeline.stages.holdout import HoldOut
from scalegcl.pipeline.stages.train import Train

STAGES: list[type[Stage]] = [HoldOut, Train, Embed, Evaluate]


def stages_until(last: type[Stage], run: RunFolder, settings: Settings) -> list[Stage]:
    """The stages up to `last` in order, without the holdout if there is none."""
    return [stage(run) for stage in STAGES[: STAGES.index(last) + 1] if stage is not HoldOut or settings.train.holdout]


def pending(stages: list[Stage], settings: Settings) -> list[Stage]:
    """The stages that a run still has to do: the first that is not current, and all that follow from it.

    The holdout is only a cache. It is made again if another stage needs it, and makes none of them stale.
    """
    stale: dict[str, Stage] = {}
    for stage in stages:
        if not isinstance(stage, HoldOut) and (stale.keys() & set(stage.needs) or not stage.is_current(settings)):
            stale[stage.name] = stage
    needed = {name for stage in stale.values() for name in stage.needs} - stale.keys()
    return [
        stage for stage in stages if stage.name in stale or (stage.name in needed and not stage.is_current(settings))
    ]
