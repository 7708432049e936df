"""The two kinds of labels that can correct an estimate, and what each says of its calibration."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from skewlight.quality import constants
from skewlight.quality.calibration import LOSS_FAMILIES, Calibration, outcomes_of
from skewlight.quality.drift import all_drift_terms
from skewlight.quality.expectation import Expectation, Points
from skewlight.quality.score_digest import digest_weights
from skewlight.quality.summary import SMALLEST_PROBABILITY, Summary, judged_classes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats import glm
from skewlight.stats.bins import effective_size


@dataclass(frozen=True)
class Answers:
    """Some of the estimated rows, which were drawn with known probabilities and then labelled."""

    predictions: Array
    decisions: Array
    labels: Array
    probabilities: Array

    def observations(
        self, output: Output, calibration: Calibration, position: int, expectation: Expectation
    ) -> glm.Observations:
        """The labels of one of the judged classes, against what was expected at their scores."""
        outcome = calibration.outcomes[position]
        scores = calibration.scores(output, self.predictions, self.decisions)[position]
        is_decided = self.decisions == judged_classes(output)[position]
        # The drift is fitted along the score, so a row need only stand for rows of a like score.
        strata = 2 * np.searchsorted(outcome.knots, outcome.standardised(scores)) + is_decided
        stands_for = 1 / self.probabilities
        sums = np.bincount(strata, stands_for)[strata]
        points = Points.of(expectation.outcomes[position])
        return glm.Observations(
            family="binomial",
            design=all_drift_terms(outcome, scores, is_decided),
            targets=outcomes_of(output, self.predictions, self.labels)[position],
            offsets=points.interpolate(special.logit(points.chances), scores, is_decided),
            weights=stands_for * sums / np.bincount(strata, stands_for**2)[strata],
        )

    def mean_loss(
        self, output: Output, position: int, expectation: Expectation
    ) -> tuple[float, float, float]:
        """Of one of a regression's losses: its mean, the variance of that, and the expected mean.

        The mean is Hájek's. The variance is that of Student's t, which allows for a small sample.
        """
        losses = outcomes_of(output, self.predictions, self.labels)[position]
        shares = 1 / self.probabilities / np.sum(1 / self.probabilities)
        mean = float(shares @ losses)
        size = effective_size(shares)
        expected = expectation.outcomes[position].total / expectation.rows
        variance = float(shares**2 @ (losses - mean) ** 2) * size / max(size - 3, 0.1)
        return mean, variance if len(losses) > 2 else np.inf, expected


@dataclass(frozen=True)
class EarlierLabels:
    """The latest rows before the estimated ones that all have a mature label."""

    summary: Summary
    expectation: Expectation

    def observations(
        self, output: Output, calibration: Calibration, position: int, expectation: Expectation
    ) -> glm.Observations:
        """See `Answers`. These rows are compared with their own expectation."""
        points = Points.of(self.expectation.outcomes[position])
        digest = self.summary.digests[position]
        if calibration.has_scores and len(digest.scores):
            logits = special.logit(
                digest.scores.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
            )
            digest = digest_weights(
                logits, digest.positives, digest.negatives, constants.EXPECTED_RESOLUTION
            )
            scores = digest.scores
            is_decided = np.interp(scores, points.scores, points.is_decided) > 0.5
            positives = digest.positives
            rows = digest.positives + digest.negatives
        else:
            index = judged_classes(output)[position]
            decisions = np.flatnonzero(self.summary.confusion.any(axis=0))
            unscored = np.full((len(decisions), output.width), np.nan)
            scores = calibration.scores(output, unscored, decisions)[position]
            is_decided = decisions == index
            positives = self.summary.confusion[index, decisions]
            rows = self.summary.confusion.sum(axis=0)[decisions]
        return glm.Observations(
            family="binomial",
            design=all_drift_terms(calibration.outcomes[position], scores, is_decided),
            targets=positives / rows,
            offsets=points.interpolate(special.logit(points.chances), scores, is_decided),
            # However many there are, they tell only so much about later rows.
            weights=rows * min(constants.MOST_EARLIER_LABELS / rows.sum(), 1),
        )

    def mean_loss(
        self, output: Output, position: int, expectation: Expectation
    ) -> tuple[float, float, float]:
        count, total, squares = self.summary.losses[list(LOSS_FAMILIES)[position]].tolist()
        expected = self.expectation.outcomes[position].total / self.expectation.rows
        return total / count, max(squares / count - (total / count) ** 2, 0) / count, expected


Evidence = Answers | EarlierLabels
