"""The training loop, for one process or many, on a CPU or a GPU."""

import time

import torch

from scalegcl.base.errors import Interrupted
from scalegcl.base.progress import say, track
from scalegcl.machine.allocator import reusing_memory
from scalegcl.machine.signals import deferred
from scalegcl.storage.location import Location
from scalegcl.training.telemetry import Telemetry
from scalegcl.training.trainer import Trainer

GPU_STEPS_BETWEEN_LOOKS = 32  # Each look at the loss drains the GPU's queue.
PREEMPTION_SECONDS = 5  # Asking Ray makes all workers wait for each other.


def fit(trainer: Trainer, steps: int, checkpoint: Location, telemetry: Telemetry) -> None:
    """Train up to `steps`, and leave a checkpoint."""
    team, device, every = trainer.team, trainer.loader.inputs.device, trainer.settings.checkpoint
    stride = GPU_STEPS_BETWEEN_LOOKS if device.is_card else 1
    looked = saved = asked = time.monotonic()
    seeds = 0

    def save() -> None:
        trainer.save(checkpoint)
        telemetry.flush()

    try:
        with deferred(team.stop), reusing_memory(), track("Training", steps, "steps", trainer.step) as meter:
            while trainer.step < steps:
                seeds += trainer.advance()
                due = every.steps > 0 and trainer.step % every.steps == 0
                if trainer.step % stride and trainer.step < steps and not due:
                    continue
                trainer.read_losses()
                now = time.monotonic()
                trainer.seconds += now - looked
                telemetry.record(trainer.step, trainer.losses[-1], seeds / (now - looked), trainer.step == steps)
                meter.note = f"loss {trainer.losses[-1]:.4f}"
                meter.advance(trainer.step - meter.done)
                looked, seeds = now, 0

                # Clocks and signals differ between workers, so they vote.
                votes = [team.stop.is_set(), due or now - saved >= every.seconds, now - asked >= PREEMPTION_SECONDS]
                stop, due, ask = team.add_up(torch.tensor(votes, device=device.place).int()).tolist()
                if stop:
                    raise Interrupted
                if ask and team.is_preempted:
                    asked = now
                    if team.is_preempted():
                        say(f"A node is about to be taken away, so a checkpoint is saved at step {trainer.step}")
                        due = True
                if due and trainer.step < steps:
                    team.lead(save)
                    saved = time.monotonic()
    except Interrupted:
        team.lead(save)
        say(f"Saved a checkpoint at step {trainer.step}")
        raise Interrupted from None
    team.lead(save)
