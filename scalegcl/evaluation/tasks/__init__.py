"""What a label may be: a class, several classes, or a number."""

from typing import Any

import numpy as np

from scalegcl.evaluation.tasks.base import Answers, Task
from scalegcl.evaluation.tasks.classes import Classes
from scalegcl.evaluation.tasks.numbers import Numbers
from scalegcl.evaluation.tasks.several import SeveralLabels

__all__ = ["Answers", "Classes", "Numbers", "SeveralLabels", "Task", "restored_task", "task_of"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes, SeveralLabels, Numbers)}


def task_of(truth: np.ndarray, classes: int, by_accuracy: bool = False) -> Task:
    """The task that these labels pose."""
    if not classes:
        return Numbers(float(truth.mean()), float(truth.std()))
    if truth.ndim > 1:
        return SeveralLabels(truth.sum(0))
    return Classes(np.bincount(truth, minlength=classes), by_accuracy)


def restored_task(description: dict[str, Any]) -> Task:
    """The task that `Task.description` gave this of."""
    fields = dict(description)
    return TASKS[fields.pop("name")](**fields)
