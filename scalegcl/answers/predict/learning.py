"""Fitting a blend. Cross-validation chooses the penalty, the rounds of boosting and the shares, all by log loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scalegcl.answers.predict.inputs import Inputs
from scalegcl.answers.predict.known import Known
from scalegcl.answers.predict.model import Blend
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


@dataclass(frozen=True)
class Sample:
    """The labelled nodes that the models are fitted to."""

    places: np.ndarray  # among the known ones
    truth: np.ndarray
    vectors: Tensor
    inputs: np.ndarray
    folds: list[Fold]
    without_tested: np.ndarray  # as `Inputs` has it

    def inputs_for(self, number: int) -> np.ndarray:
        """The inputs for one fold's models. No row that they learn from knows a tested label."""
        if not self.folds:
            return self.inputs
        train = self.folds[number][0]
        inputs = self.inputs.copy()
        inputs[train, -self.without_tested.shape[2] :] = self.without_tested[number, self.places[train]]
        return inputs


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
        row_bytes = 4 * (6 * self._width + 12 * task.width)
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

    def _linear_models(self, problem_of: Callable[[int], Problem], sample: Sample) -> Iterator[tuple[Probe, Tensor]]:
        """Each fold's model and its tested rows' outputs, at the penalty with the least loss on the first few folds."""
        folds = sample.folds
        if not folds:
            yield next(problem_of(0).probes([USUAL_PENALTY])), torch.empty(0)
            return
        problems = [problem_of(number) for number in range(len(folds))[: -(-CHOOSING_ROWS // len(folds[0][1]))]]
        paths = (
            each.probes(PENALTIES, torch.from_numpy(train)) for each, (train, _) in zip(problems, folds, strict=False)
        )
        least = np.inf
        for probes in zip(*paths, strict=True):
            outputs = [
                each.x[test] @ probe.solution for each, probe, (_, test) in zip(problems, probes, folds, strict=False)
            ]
            loss = sum(
                self.task.loss(sample.truth[test], each) for each, (_, test) in zip(outputs, folds, strict=False)
            )
            if loss > least:
                break
            least = loss
            best = list(zip(probes, outputs, strict=True))
        yield from best
        chosen = best[0][0]
        for number, (train, test) in list(enumerate(folds))[len(best) :]:
            problem = problem_of(number)
            probe = problem.solve(chosen.solution, chosen.penalty, torch.from_numpy(train))
            yield probe, problem.x[test] @ probe.solution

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

    def _with_linear_models(self, blend: Blend, sample: Sample) -> tuple[Blend, Tensor]:
        """The blend with its linear models, and their outputs for the tested rows."""
        sizes = [len(group.names) for group in self.inputs.groups]
        some = unit_rows(sample.vectors[:: len(sample.truth) // 2**12 + 1])
        spread = float(some.var(0, correction=0).sum().sqrt().clamp(min=1e-3))
        variances = [min(INPUT_VARIANCE, GROUP_VARIANCE / max(size, 1)) for size in sizes]
        scale = torch.tensor(np.repeat([1 / spread, *np.sqrt(variances)], [some.shape[1], *sizes])).float()

        def rows(number: int) -> Tensor:
            return blend.linear_rows(sample.vectors, sample.inputs_for(number)).mul_(scale)

        first = self.task.problem(rows(0), sample.truth, unit=False)
        fitted = self._linear_models(lambda number: first.with_rows(rows(number)) if number else first, sample)
        probes, outputs = zip(*fitted, strict=True)
        weights = torch.stack([probe.weight * scale[:, None] for probe in probes]).float()
        biases = torch.stack([probe.bias for probe in probes]).float()
        return replace(blend, weights=weights, biases=biases), torch.cat(outputs).float()

    def _with_trees(self, blend: Blend, sample: Sample, prior: Tensor) -> Blend:
        """The blend with both kinds of trees, as far as the labels and the table allow them."""
        if self.task.width > MOST_TREE_OUTPUTS or len(sample.truth) < LEAST_TREE_ROWS:
            return blend

        def rows(number: int) -> np.ndarray:
            return blend.tree_rows(sample.vectors, sample.inputs_for(number))

        blend = replace(blend, trees=boost(self.task, rows, sample.truth, prior, sample.folds))
        table = sample.inputs[:, blend.table_columns.numpy()]
        if not np.ptp(table, axis=0).any():
            return blend
        return replace(blend, table_trees=boost(self.task, lambda _: table, sample.truth, prior, sample.folds))

    def _by_trees(self, blend: Blend, sample: Sample) -> Tensor:
        """What each kind of trees adds to the tested rows' outputs: rows × outputs × 2."""
        parts = []
        for number, (_, test) in enumerate(sample.folds):
            own = blend.of_fold(number)
            part = torch.zeros(len(test), self.task.width, 2)
            if own.trees:
                part[:, :, 0] = own.trees[0](own.tree_rows(sample.vectors[test], sample.inputs[test]))
            if own.table_trees:
                part[:, :, 1] = own.by_table(sample.inputs[test])
            parts.append(part)
        return torch.cat(parts)

    def _sampled(self, places: np.ndarray) -> Sample:
        nodes = self.known.nodes[places]
        masks = (np.isin(self.known.folds[places], tested) for tested in self.known.tested_folds(self.task))
        folds = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
        inputs = np.concatenate([self.inputs(batch) for batch in self._batches(nodes)])
        return Sample(places, self.known.truth[places], self.vectors(nodes), inputs, folds, self.inputs.without_tested)

    def learn(self) -> tuple[Blend, HeldOut | None]:
        """Fit the blend, and say what it makes of nodes that it has not learnt from."""
        task = self.task
        places, correction = self._sample
        sample = self._sampled(places)
        with track("Learning", 2, "models") as meter:
            blend, linear = self._with_linear_models(self._untrained(sample.vectors, sample.inputs), sample)
            meter.advance()
            if not sample.folds:
                meter.total = meter.done
                return blend, None
            prior = task.link(torch.from_numpy(task.encoded(sample.truth)).mean(0))
            blend = self._with_trees(blend, sample, prior)
            meter.advance()
        parts = torch.cat([(linear - prior)[:, :, None], self._by_trees(blend, sample)], 2)
        shares = self._shares(np.concatenate([sample.truth[test] for _, test in sample.folds]), prior, parts)
        blend = replace(blend, shares=shares, offset=(1 - shares[0]) * prior + correction)
        held_out = self._held_out(blend, prior + correction)
        trees = blend.trees if shares[1] else []
        return replace(blend, trees=trees, table_trees=blend.table_trees if shares[2] else []), held_out

    def _held_out(self, blend: Blend, prior: Tensor) -> HeldOut:
        """Predict the tested folds' nodes as the file's are, each by the models that did not learn from it."""
        known = self.known
        truth = []
        outputs = []
        alone = []
        tested_folds = known.tested_folds(self.task)
        for number, tested in enumerate(tested_folds):
            places = np.flatnonzero(np.isin(known.folds, tested))
            most = MOST_SCORED_VALUES // self.task.width // len(tested_folds)
            places = np.sort(np.random.default_rng(0).permutation(places)[:most])
            truth.append(known.truth[places])
            for nodes in self._batches(known.nodes[places]):
                inputs = self.inputs(nodes)
                outputs.append(blend.of_fold(number).outputs(self.vectors(nodes), inputs))
                if blend.table_trees:
                    alone.append(prior + blend.of_fold(number).by_table(inputs))
        return HeldOut(np.concatenate(truth), torch.cat(outputs), torch.cat(alone) if alone else None)
