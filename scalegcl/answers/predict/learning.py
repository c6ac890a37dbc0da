"""Fitting a blend. Cross-validation chooses the penalty, the rounds of boosting and the shares, all by log loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scalegcl.answers.predict.inputs import Inputs
from scalegcl.answers.predict.known import FOLDS, Known
from scalegcl.answers.predict.model import TREES, Blend
from scalegcl.answers.predict.trees import Fold, boost
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.base.sizes import require
from scalegcl.evaluation.newton import block_width
from scalegcl.evaluation.probe import Probe, Problem
from scalegcl.evaluation.tasks import Classes, SeveralLabels, Task
from scalegcl.inference.embedding import unit_rows
from scalegcl.model.pca import principal_axes

PENALTIES = (100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)
USUAL_PENALTY = 0.1  # for labels that are too few to hold any out
CHOOSING_ROWS = 2**10  # So many held-out rows can choose a penalty.
MOST_ROWS = 2**18
LEAST_ROWS = 2**11
MANY_LABELS = 2**15  # From so many on, one held-out fold says enough.
MOST_SCORED_VALUES = 2**22
MOST_TREE_OUTPUTS = 50  # Each round grows a tree for every class.
LEAST_TREE_ROWS = 100
VECTOR_AXES = 24
# The penalty takes a whole vector at a variance of 1. An input then counts as one of its leading axes does.
INPUT_VARIANCE = 0.02
GROUP_VARIANCE = 0.5  # the most for a group of inputs together

Vectors = Callable[[np.ndarray], Tensor]


@dataclass(frozen=True)
class HeldOut:
    """What models said of labelled nodes that they had not learnt from."""

    truth: np.ndarray
    outputs: Tensor
    table_alone: Tensor | None  # of trees on the nodes' own columns


def _quota(counts: np.ndarray, total: int) -> float:
    """The most rows of each class, such that all together are about `total`."""
    counts = np.sort(counts)
    taken = counts.cumsum() - counts
    quotas = (total - taken) / np.arange(len(counts), 0, -1)
    return max(float(quotas.max()), 1)


@dataclass(frozen=True)
class Learner:
    """Fits a blend to the known labels."""

    task: Task
    known: Known
    vectors: Vectors
    inputs: Inputs
    memory: int

    @cached_property
    def _width(self) -> int:
        return self.vectors(self.known.nodes[:1]).shape[1] + len(self.inputs.names)

    def _batches(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, min(2**22, self.memory // 128) // (self._width + self.task.width))
        return (nodes[start:stop] for start, stop in spans(len(nodes), size))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, Tensor]:
        """The places of the labels to fit to, and what undoes that choice in the outputs.

        If they do not all fit, the common classes are thinned and the rare ones are kept whole.
        """
        task = self.task
        truth = self.known.truth
        row_bytes = 4 * (5 * self._width + 12 * task.width)
        solver = (
            4 * task.width * block_width(self._width, len(truth), task.width) ** 2
            + 40 * min(self._width, len(truth)) ** 2
        )
        kept = solver + 40 * len(truth)
        require("Learning", kept + row_bytes * min(len(truth), LEAST_ROWS), self.memory, "RAM", "Raise --memory")
        room = min(MOST_ROWS, (self.memory - kept) // row_bytes)
        if len(truth) <= room:
            return np.arange(len(truth)), torch.zeros(task.width)
        draws = np.random.default_rng(0).random(len(truth), np.float32)
        if isinstance(task, SeveralLabels):
            draws[truth.argmax(0)] = 0  # No class may go missing.
        if type(task) is not Classes:
            return np.flatnonzero(draws < room / len(truth)), torch.zeros(task.width)
        rates = np.minimum(_quota(task.counts, room) / task.counts, 1).astype(np.float32)
        draws[np.unique(truth, return_index=True)[1]] = 0
        return np.flatnonzero(draws < rates[truth]), -torch.from_numpy(rates).log()

    @cached_property
    def _tested_folds(self) -> list[list[int]]:
        """The folds of the known labels that each model is tested on."""
        count = len(self.known.nodes)
        if count < FOLDS:
            return []
        if isinstance(self.task, Classes) and self.task.is_binary:
            count = min(count, FOLDS * self.task.counts.min())
        if count >= MANY_LABELS:
            return [[0]]
        return [[fold, fold + FOLDS // 2] for fold in range(FOLDS // 2)]

    def _linear_models(self, problem: Problem, truth: np.ndarray, folds: list[Fold]) -> list[Probe]:
        """Each fold's, at the penalty with the least loss on the first few folds."""
        if not folds:
            return list(problem.probes([USUAL_PENALTY]))
        choosing = folds[: -(-CHOOSING_ROWS // len(folds[0][1]))]
        paths = (problem.probes(PENALTIES, torch.from_numpy(train)) for train, _ in choosing)
        least = np.inf
        for probes in zip(*paths, strict=True):
            tested = zip(probes, (test for _, test in choosing), strict=True)
            loss = sum(self.task.loss(truth[test], problem.x[test] @ probe.solution) for probe, test in tested)
            if loss > least:
                break
            least = loss
            best = list(probes)
        others = (torch.from_numpy(train) for train, _ in folds[len(choosing) :])
        return best + [problem.solve(best[0].solution, best[0].penalty, train) for train in others]

    def _shares(self, truth: np.ndarray, prior: Tensor, parts: Tensor) -> Tensor:
        """The weights of the models' held-out departures from the prior. They also calibrate the blend."""
        from scipy.optimize import minimize

        task = self.task
        parts = parts.double()
        encoded = torch.from_numpy(task.encoded(truth))
        usual = np.array([0.5, 0.5, 0])

        def objective(shares: np.ndarray) -> tuple[float, np.ndarray]:
            outputs = prior + parts @ torch.from_numpy(shares)
            gradient = torch.einsum("nc,ncp->p", task.expected(outputs) - encoded, parts).numpy()
            away = shares - usual  # With very few labels, they stay near the usual ones.
            return task.loss(truth, outputs) + away @ away / 2, gradient + away

        return torch.from_numpy(minimize(objective, usual, jac=True, bounds=[(0, 3)] * 3).x).float()

    def _untrained(self, vectors: Tensor, inputs: np.ndarray) -> Blend:
        """A blend that knows only how to make its models' rows."""
        deviations = torch.from_numpy(inputs.std(0))
        some = unit_rows(vectors[:: len(vectors) // 2**12 + 1])
        none = torch.empty(0)
        return Blend(
            vector_centre=some.mean(0),
            centre=torch.from_numpy(inputs.mean(0, dtype=np.float64)).float(),
            gain=torch.where(deviations > 1e-4, 1 / deviations, 0),
            axes=principal_axes(some - some.mean(0), VECTOR_AXES),
            weights=none,
            biases=none,
            trees=[],
            table_columns=torch.tensor(self.inputs.table_columns, dtype=torch.int64),
            table_trees=[],
            shares=torch.tensor([1.0, 0.0, 0.0]),
            offset=torch.zeros(self.task.width),
        )

    def _with_linear_models(
        self, blend: Blend, rows: Tensor, truth: np.ndarray, folds: list[Fold]
    ) -> tuple[Blend, Tensor]:
        """The blend with its linear models, and their outputs. A tested row's are of the model that held it out."""
        sizes = [len(group.names) for group in self.inputs.groups]
        vector_width = rows.shape[1] - sum(sizes)
        spread = float(rows[:, :vector_width].var(0, correction=0).sum().sqrt().clamp(min=1e-3))
        variances = [min(INPUT_VARIANCE, GROUP_VARIANCE / max(size, 1)) for size in sizes]
        scale = torch.tensor(np.repeat([1 / spread, *np.sqrt(variances)], [vector_width, *sizes])).float()
        problem = self.task.problem(rows.mul_(scale), truth, unit=False)
        probes = self._linear_models(problem, truth, folds)
        outputs = problem.x @ probes[0].solution
        for probe, (_, test) in zip(probes, folds, strict=False):
            outputs[test] = problem.x[test] @ probe.solution
        weights = torch.stack([probe.weight * scale[:, None] for probe in probes]).float()
        return replace(
            blend, weights=weights, biases=torch.stack([probe.bias for probe in probes]).float()
        ), outputs.float()

    def learn(self) -> tuple[Blend, HeldOut | None]:
        """Fit the blend, and say what it makes of nodes that it has not learnt from."""
        task = self.task
        places, correction = self._sample
        nodes = self.known.nodes[places]
        truth = self.known.truth[places]
        masks = (np.isin(self.known.folds[places], tested) for tested in self._tested_folds)
        folds = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
        vectors = self.vectors(nodes)
        inputs = np.concatenate([self.inputs(batch) for batch in self._batches(nodes)])
        blend = self._untrained(vectors, inputs)
        tree_rows = blend.tree_rows(vectors, inputs)
        linear_rows = blend.linear_rows(vectors, inputs)
        del vectors, inputs
        with track("Learning", 2, "models") as meter:
            blend, linear = self._with_linear_models(blend, linear_rows, truth, folds)
            del linear_rows
            meter.advance()
            if not folds:
                return blend, None
            prior = task.link(torch.from_numpy(task.encoded(truth)).mean(0))
            parts = torch.zeros(*linear.shape, 3)
            parts[:, :, 0] = linear - prior
            if task.width <= MOST_TREE_OUTPUTS and len(truth) >= LEAST_TREE_ROWS:
                blend = self._with_trees(blend, tree_rows, truth, folds, prior, parts)
            meter.advance()
        tested = np.concatenate([test for _, test in folds])
        shares = self._shares(truth[tested], prior, parts[tested])
        blend = replace(blend, shares=shares, offset=(1 - shares[0]) * prior + correction)
        held_out = self._held_out(blend, prior + correction)
        unused = [name for name, share in zip(TREES, shares[1:], strict=True) if not share]
        return replace(blend, **dict.fromkeys(unused, [])), held_out  # type: ignore[arg-type]

    def _with_trees(
        self, blend: Blend, rows: np.ndarray, truth: np.ndarray, folds: list[Fold], prior: Tensor, parts: Tensor
    ) -> Blend:
        """The blend with both kinds of trees. Their held-out outputs go into `parts`, beside the linear model's."""
        table = rows[:, blend.axes.shape[1] + blend.table_columns.numpy()]
        trees = boost(self.task, rows, truth, prior, folds)
        for each, (_, test) in zip(trees, folds, strict=True):
            parts[test, :, 1] = each(rows[test])
        if not np.ptp(table, axis=0).any():
            return replace(blend, trees=trees)
        table_trees = boost(self.task, table, truth, prior, folds)
        for each, (_, test) in zip(table_trees, folds, strict=True):
            parts[test, :, 2] = each(table[test])
        return replace(blend, trees=trees, table_trees=table_trees)

    def _held_out(self, blend: Blend, prior: Tensor) -> HeldOut:
        """Predict the tested folds' nodes as the file's are, each by the models that did not learn from it."""
        known = self.known
        truth = []
        outputs = []
        alone = []
        for number, tested in enumerate(self._tested_folds):
            places = np.flatnonzero(np.isin(known.folds, tested))
            most = MOST_SCORED_VALUES // self.task.width // len(self._tested_folds)
            places = np.sort(np.random.default_rng(0).permutation(places)[:most])
            truth.append(known.truth[places])
            for nodes in self._batches(known.nodes[places]):
                inputs = self.inputs(nodes)
                outputs.append(blend.of_fold(number).outputs(self.vectors(nodes), inputs))
                if blend.table_trees:
                    alone.append(prior + blend.of_fold(number).by_table(inputs))
        return HeldOut(np.concatenate(truth), torch.cat(outputs), torch.cat(alone) if alone else None)
