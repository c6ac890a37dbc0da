"""The training loop, for one process or many, on a CPU or a GPU."""

import time
from statistics import fmean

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
FIRST_STOP = 512  # Like every later one, it is a step at which a GPU looks.


def has_levelled(losses: list[float], least_gain: float) -> bool:
    """Whether the last doubling of the steps gained too little. In a first epoch, every loss is of unseen seeds."""
    steps = len(losses)
    if not least_gain or steps < FIRST_STOP or steps.bit_count() > 1:
        return False
    before, now = (fmean(losses[end - steps // 8 : end]) for end in (steps // 2, steps))
    return before - now < least_gain * abs(before)


def fit(trainer: Trainer, steps: int, checkpoint: Location, telemetry: Telemetry) -> None:
    """Train up to `steps`, or until the loss levels off, and leave a checkpoint."""
    workers = trainer.workers
    device = trainer.loader.inputs.device
    every = trainer.settings.checkpoint
    if device.is_gpu:
        stride = GPU_STEPS_BETWEEN_LOOKS
    else:
        stride = 1
    looked = saved = asked = time.monotonic()
    seeds = 0

    def is_over() -> bool:
        return trainer.step >= steps or has_levelled(trainer.losses, trainer.settings.train.least_gain)

    def save() -> None:
        trainer.save(checkpoint)
        telemetry.flush()

    try:
        progress = track("Training", steps, "steps", trainer.step, is_main=steps > 0)
        with deferred(workers.stop), reusing_memory(), progress as meter:
            while not is_over():
                seeds += trainer.advance()
                due = every.steps > 0 and trainer.step % every.steps == 0
                if trainer.step % stride and trainer.step < steps and not due:
                    continue
                trainer.read_losses()
                now = time.monotonic()
                trainer.seconds += now - looked
                telemetry.record(trainer.step, trainer.losses[-1], seeds / (now - looked), is_over())
                meter.note = f"loss {trainer.losses[-1]:.4f}"
                meter.advance(trainer.step - meter.done)
                looked = now
                seeds = 0

                # Clocks and signals differ between workers, so they vote.
                votes = [workers.stop.is_set(), due or now - saved >= every.seconds, now - asked >= PREEMPTION_SECONDS]
                stop, due, ask = workers.all_reduce(torch.tensor(votes, device=device.place).int()).tolist()
                if stop:
                    raise Interrupted
                if ask and workers.is_preempted:
                    asked = now
                    if workers.is_preempted():
                        say(f"A node is about to be taken away, so a checkpoint is saved at step {trainer.step}")
                        due = True
                if due and not is_over():
                    workers.on_rank_0(save)
                    saved = time.monotonic()
    except Interrupted:
        workers.on_rank_0(save)
        say(f"Saved a checkpoint at step {trainer.step}")
        raise Interrupted from None
    if trainer.step < steps:
        say(f"The loss has levelled off, so training ends at step {trainer.step}. --epochs trains on.")
    workers.on_rank_0(save)
