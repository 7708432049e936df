"""Deciding repaired rows again, and comparing the outcome with what was served."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from skewlight.analysis.impact.repair import LostValues, Repair, Repaired
from skewlight.bundle.bundle import Bundle
from skewlight.monitors import decision_changes
from skewlight.monitors.decision_changes import DecisionChanges
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.store.ledger.columns import to_decisions, to_served

#: Rows with lost values are scored in pieces that hold about this many numbers.
_NUMBERS_AT_ONCE = 4_000_000
_ROWS_PER_THREAD = 4_096
_MOST_THREADS = 4


class Scorer(Protocol):
    def predictions(self, repaired: Repaired, served: Array) -> Array:
        """The predictions without the fault, shape (rows, candidates, outputs).

        There is one candidate if no values are lost.
        """

    def faulty_predictions(self, rows: Rows, served: Array) -> Array:
        """The bundle's own answers for the rows as they arrived, shape (rows, outputs)."""


class ModelScorer:
    """Scores rows with the bundle's model, which it loads."""

    def __init__(self, bundle: Bundle):
        self._output = bundle.output
        self._explainer = bundle.explainer

    def predict(self, rows: Rows) -> Array:
        """Shape (rows, outputs)."""
        return self._predict(rows, None)[:, 0]

    def predictions(self, repaired: Repaired, served: Array) -> Array:
        return self._predict(repaired.sound, repaired.lost)

    def faulty_predictions(self, rows: Rows, served: Array) -> Array:
        return self.predict(rows)

    def _predict(self, rows: Rows, lost: LostValues | None) -> Array:
        model = self._explainer.model
        candidates = len(lost.candidates) if lost else 1
        if not len(rows):
            return np.zeros((0, candidates, self._output.width))

        def predict(piece: slice) -> Array:
            if lost is None:
                scores = self._explainer.scores(rows[piece])[:, None]
            elif model.forests:
                scores = self._scores_of_trees(rows[piece], lost[piece])
            else:
                scores = self._scores_of_copies(rows[piece], lost[piece])
            return self._output.predictions(scores)

        size = max(_NUMBERS_AT_ONCE // (candidates * len(model.owner)), 1)
        size = _ROWS_PER_THREAD if model.forests else size
        pieces = [slice(start, start + size) for start in range(0, len(rows), size)]
        # Trees are walked by compiled code that frees the interpreter. Any other model may not be
        # safe on several threads, or uses several itself.
        if not model.forests or len(pieces) == 1:
            return np.concatenate(list(map(predict, pieces)))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            return np.concatenate(list(threads.map(predict, pieces)))

    def _scores_of_copies(self, rows: Rows, lost: LostValues) -> Array:
        values = np.repeat(rows.values[:, None], len(lost.candidates), axis=1)
        arrived = values[:, :, lost.columns]
        values[:, :, lost.columns] = np.where(lost.is_lost[:, None], lost.candidates, arrived)
        scores = self._explainer.scores(rows.with_values(values.reshape(-1, len(rows.features))))
        return scores.reshape(len(rows), len(lost.candidates), -1)

    def _scores_of_trees(self, rows: Rows, lost: LostValues) -> Array:
        from skewlight.models.forest_candidates import sums_with_candidates

        model = self._explainer.model
        candidates = np.repeat(rows.values[:1], len(lost.candidates), axis=0)
        candidates[:, lost.columns] = lost.candidates
        together = rows.with_values(np.vstack([candidates, rows.values]))
        encoded = model.encode(self._explainer.substitute_refused(together)[0])
        candidates, matrix = np.split(encoded.matrix, [len(candidates)])
        is_lost = np.zeros(rows.values.shape, bool)
        is_lost[:, lost.columns] = lost.is_lost
        scores = encoded.score(matrix[:1]) - sum(
            forest.sums(matrix[:1]) for forest in model.forests
        )
        for forest in model.forests:
            scores = scores + sums_with_candidates(
                forest, matrix, is_lost[:, model.owner], candidates
            )
        return np.asarray(scores)


@dataclass(frozen=True)
class Comparison:
    """What a repair does to the decisions of one table."""

    changes: DecisionChanges
    #: The rows whose decision may have changed, and the indexes into it of each row below.
    repaired: Repaired
    changed: Array
    #: Each such row's chance of having changed.
    chances: Array
    #: The likeliest other decision, and the mean prediction among the candidates that give it.
    corrected_decisions: Array
    corrected_predictions: Array

    @property
    def is_certain(self) -> bool:
        """Whether the doubts add up to less than half a decision."""
        return bool(np.minimum(self.chances, 1 - self.chances).sum() < 0.5)


def compare(bundle: Bundle, table: pa.Table, repair: Repair, scorer: Scorer) -> Comparison:
    """A decision has changed if it differs from the one for the repaired row, through the fault."""
    output = bundle.output
    repaired = repair.apply(table)
    served = to_served(table, output)[repaired.indexes]
    predictions = scorer.predictions(repaired, served)
    # Shape (rows, candidates), as are the decisions.
    weights = repaired.chances[:, None] * (repaired.lost.probabilities if repaired.lost else 1)
    sound, faulty = decision_changes.outcomes(bundle, predictions, served[:, None])
    if output.classes:
        faulty = to_decisions(table, output)[repaired.indexes, None]
    weights = weights * (sound != faulty)

    if repair.columns:
        # A server may also differ from its bundle, which is another alert's business.
        differing = np.flatnonzero(weights.any(axis=1))
        bundled = scorer.faulty_predictions(repaired.faulty[differing], served[differing])
        weights[differing] *= np.not_equal(
            *decision_changes.outcomes(bundle, predictions[differing], bundled[:, None])
        )

    changed = np.flatnonzero(weights.any(axis=1))
    weights = weights[changed]
    sound = sound[changed]
    changes = decision_changes.tally(output, sound, faulty[changed], weights)
    changes.counts[0, 0] += len(table) - changes.changed
    by_class = [(weights * (sound == index)).sum(axis=1) for index in range(len(changes.counts))]
    decisions = np.argmax(by_class, axis=0)
    agreeing = weights * (sound == decisions[:, None])
    means = np.einsum("rc,rco->ro", agreeing, predictions[changed]) / agreeing.sum(axis=1)[:, None]
    return Comparison(changes, repaired, changed, weights.sum(axis=1), decisions, means)
