"""`Expectation`: the outcomes that a calibration expects of some predictions.

It is to an estimate what a `Summary` is to a measurement: of a fixed size, and mergeable.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.quality import constants
from skewlight.quality.calibration import Calibration, OutcomeModel, ScoredRows, bin_indicators
from skewlight.quality.score_digest import ScoreDigest, digest_weights, merge_digests
from skewlight.quality.summary import judged_classes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output


@dataclass(frozen=True)
class ExpectedOutcome:
    #: The sum of the rows' expected outcomes, and the sum of their squares.
    total: float
    squares: float
    #: Of a class: the rows that were not decided as it, and those that were. The scores are logits.
    digests: tuple[ScoreDigest, ...]
    #: How the expected outcomes, summed under each of the `drift_terms`, change with each of the
    #: calibration's coefficients. It carries the calibration's own error into an interval.
    sensitivity: Array


@dataclass(frozen=True)
class Expectation:
    rows: float
    outcomes: tuple[ExpectedOutcome, ...]


def drift_terms(outcome: OutcomeModel, scores: Array, is_decided: Array) -> Array:
    """The main ways in which a class's calibration can be off, shape (rows, 3).

    They are its level, its slope, and its level among the rows that were decided as the class.
    """
    return np.column_stack([np.ones(len(scores)), outcome.standardised(scores), is_decided])


def expect(output: Output, calibration: Calibration, rows: ScoredRows) -> Expectation:
    """The expectation of some rows, which need no labels."""
    scores = calibration.scores(output, rows.predictions, rows.decisions)
    indicators = bin_indicators(rows.bins[:, : rows.bins.shape[1] * bool(calibration.labelled)])
    means = calibration.means(scores, indicators)
    if output.task == "multiclass":
        means /= means.sum(axis=0)
    weights = rows.weights
    outcomes = []
    for position, outcome in enumerate(calibration.outcomes):
        mean = means[position]
        digests = []
        if output.classes:
            is_decided = rows.decisions == judged_classes(output)[position]
            terms = drift_terms(outcome, scores[position], is_decided)
            slopes = terms * (weights * mean * (1 - mean))[:, None]
            for side in (~is_decided, is_decided):
                positives = weights[side] * mean[side]
                digests.append(
                    digest_weights(
                        scores[position, side],
                        positives,
                        weights[side] - positives,
                        constants.EXPECTED_RESOLUTION,
                    )
                )
        else:
            slopes = (weights * (mean if outcome.family == "gamma" else outcome.unit))[:, None]
        sensitivity = calibration.term_sums(outcome, scores[position], indicators, slopes)
        outcomes.append(
            ExpectedOutcome(
                float(weights @ mean), float(weights @ mean**2), tuple(digests), sensitivity
            )
        )
    return Expectation(float(weights.sum()), tuple(outcomes))


def merge_expectations(expectations: Sequence[Expectation]) -> Expectation:
    """The expectation of all the rows of one or more, which come from the same calibration."""
    by_outcome = zip(*(expectation.outcomes for expectation in expectations), strict=True)
    outcomes = tuple(
        ExpectedOutcome(
            total=sum(part.total for part in parts),
            squares=sum(part.squares for part in parts),
            digests=tuple(
                merge_digests(side, constants.EXPECTED_RESOLUTION)
                for side in zip(*(part.digests for part in parts), strict=True)
            ),
            sensitivity=np.sum([part.sensitivity for part in parts], axis=0),
        )
        for parts in by_outcome
    )
    return Expectation(sum(expectation.rows for expectation in expectations), outcomes)


@dataclass(frozen=True)
class Points:
    """A class's two digests as one set of points, by ascending score. All have shape (points,)."""

    scores: Array
    is_decided: Array
    rows: Array
    #: The expected share of the point's rows that are of the class.
    chances: Array

    @classmethod
    def of(cls, expected: ExpectedOutcome) -> "Points":
        sides = expected.digests
        scores = np.concatenate([side.scores for side in sides])
        positives = np.concatenate([side.positives for side in sides])
        rows = positives + np.concatenate([side.negatives for side in sides])
        is_decided = np.repeat([False, True], [len(side.scores) for side in sides])
        order = np.argsort(scores, kind="stable")
        chances = np.clip(positives / rows, 1e-9, 1 - 1e-9)
        return cls(scores[order], is_decided[order], rows[order], chances[order])

    def interpolate(self, values: Array, scores: Array, is_decided: Array) -> Array:
        """From a value at each point, a value for each row with these scores and decisions."""
        interpolated = np.empty(len(scores))
        for decided in (False, True):
            points = self.is_decided == decided
            points = points if points.any() else ~points
            rows = is_decided == decided
            interpolated[rows] = np.interp(scores[rows], self.scores[points], values[points])
        return interpolated
