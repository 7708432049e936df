"""One version's tests for decay: what they compare with, and how they take in a block."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skewlight.monitors.decay import constants, signals
from skewlight.monitors.decay.cusum import Cusums
from skewlight.monitors.decay.rows import JudgedRows, WatchedFeatures
from skewlight.monitors.decay.signals import Aspect, Measurement, Outcomes, RecentRanking
from skewlight.quality.calibration import Calibration
from skewlight.quality.constants import FULL_COVERAGE
from skewlight.quality.metrics import measure
from skewlight.quality.summary import summarise
from skewlight.quality.yardstick import Yardstick
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

_MATERIAL: dict[Aspect, float] = {
    "more": constants.OUTCOME_RISE,
    "fewer": constants.OUTCOME_FALL,
    "precision": constants.OUTCOME_FALL,
    "error": constants.ERROR_RISE,
}


class Signal(NamedTuple):
    aspect: Aspect
    #: Its place among the watched outputs.
    output_index: int
    #: Whether it is for blocks in which many predictions have no label. Their labelled rows may be
    #: of a special kind, so they are compared only with what was expected of those same rows.
    is_partial: bool = False


@dataclass(frozen=True)
class Norm:
    """What the reference rows showed. It never changes, and its fields are a stored format."""

    is_from_validation: bool
    calibration: Calibration | None
    block_rows: int
    metrics: dict[str, float]
    #: For each watched class, its share of the outcomes.
    outcome_rates: list[float]
    #: The mean of the errors, and their standard deviation over that mean.
    error: float
    error_spread: float
    #: The mean of a regression's predictions, and their mean distance from it.
    centre: float
    reach: float
    #: The share of the rows in each of the features' groups.
    group_shares: Array


@dataclass
class Tests:
    """All that changes from block to block. Its fields are a stored format."""

    measured: Cusums
    estimated: Cusums
    meaning: Cusums
    #: For each watched class: by the labels, by what was expected of the labelled rows, and by
    #: what is expected of the rows that are estimated.
    rankings: list[tuple[RecentRanking, RecentRanking, RecentRanking]]


def block_rows(output: Output, labels: Array) -> int:
    """The size of a block, for outcomes like these."""
    if not output.classes:
        return constants.BLOCK_ROWS
    minority = 1 - np.bincount(labels.astype(int)).max() / len(labels)
    needed = constants.BLOCK_MINORITY_ROWS / max(minority, 1e-9)
    return int(np.clip(needed, constants.BLOCK_ROWS, constants.MOST_BLOCK_ROWS))


def is_partly_labelled(rows: JudgedRows) -> bool:
    return bool(len(rows) < FULL_COVERAGE * rows.covered.sum())


class Detectors:
    def __init__(self, features: WatchedFeatures, norm: Norm, tests: Tests, tolerance: float):
        self.features = features
        self.norm = norm
        self.tests = tests
        self._output = features.bundle.output
        self.tolerance = tolerance
        classes = range(len(norm.outcome_rates))
        aspects = [(aspect, index) for index in classes for aspect in signals.CLASS_ASPECTS]
        aspects = aspects or [("error", 0)]
        self.measured_signals = [
            Signal(aspect, index, is_partial)
            for is_partial in (False, True)
            for aspect, index in aspects
        ]
        self.estimated_signals = [Signal("ranking", index) for index in classes]
        self.estimated_signals = self.estimated_signals or [Signal("error", 0)]
        self._is_partial = np.array([signal.is_partial for signal in self.measured_signals])
        steps = [{"more": 1, "fewer": -1}.get(signal.aspect, 0) for signal in self.measured_signals]
        self._opposites = np.arange(len(steps)) + steps

    @classmethod
    def from_reference(
        cls,
        features: WatchedFeatures,
        yardstick: Yardstick,
        rows: JudgedRows,
        is_validation: bool,
        tolerance: float,
    ) -> "Detectors":
        """Learn what is normal from the validation rows, or from the first live labels."""
        output = yardstick.output
        if yardstick.calibration and not is_validation:
            scored = rows.scored(len(yardstick.schema.features))
            yardstick = yardstick.calibrated_on(scored, rows.labels)
        watched = list(features.bundle.manifest.watched)
        outcomes = signals.outcomes_of_rows(output, yardstick.calibration, watched, rows)
        metrics = measure(output, summarise(output, rows.predictions, rows.decisions, rows.labels))
        error = max(float(outcomes.errors.mean()), 1e-100 if not output.classes else 1 / len(rows))
        predictions = np.nan_to_num(rows.predictions[:, 0])
        norm = Norm(
            is_from_validation=is_validation,
            calibration=yardstick.calibration,
            block_rows=block_rows(output, rows.labels),
            metrics={name: float(interval.value) for name, interval in metrics.items()},
            outcome_rates=outcomes.actual.mean(axis=1).tolist() if output.classes else [],
            error=error,
            error_spread=max(float(outcomes.errors.std()) / error, 0.1),
            centre=float(predictions.mean()),
            reach=float(np.abs(predictions - predictions.mean()).mean()),
            group_shares=features.sum_by_group(
                features.groups(rows), np.full(len(rows), 1 / len(rows))
            ),
        )
        classes = len(norm.outcome_rates)

        def ranking(index: int, positives: Array) -> RecentRanking:
            return RecentRanking.of(outcomes.scores[index], positives[index], norm.block_rows)

        tests = Tests(
            measured=Cusums.start(2 * max(classes * len(signals.CLASS_ASPECTS), 1)),
            estimated=Cusums.start(max(classes, 1)),
            meaning=Cusums.start(2 * len(outcomes.scores) * len(features.feature_of_group)),
            rankings=[
                (
                    ranking(index, outcomes.actual),
                    ranking(index, outcomes.expected),
                    ranking(index, outcomes.expected),
                )
                for index in range(classes)
            ],
        )
        detectors = cls(features, norm, tests, tolerance)
        for block in np.array_split(np.arange(len(rows)), max(len(rows) // norm.block_rows, 1)):
            detectors._learn(rows[block], outcomes[block])
        return detectors

    def outcomes(self, rows: JudgedRows) -> Outcomes:
        watched = list(self.features.bundle.manifest.watched)
        return signals.outcomes_of_rows(self._output, self.norm.calibration, watched, rows)

    def look_at_labels(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        start = float(rows.times[0])
        values, weights = self._measure(outcomes)
        applies = self._is_partial == is_partly_labelled(rows)
        material = self._material(self.measured_signals)
        self.tests.measured.forget(~applies)
        self.tests.measured.look(values, weights * applies, material, start, self._opposites)
        self.tests.meaning.look(
            *signals.group_changes(self.features, rows, outcomes),
            constants.GROUP_CHANGE * self.tolerance,
            start,
            opposites=np.arange(len(self.tests.meaning.is_alarmed)).reshape(2, -1)[::-1].ravel(),
            learning_blocks=constants.GROUP_LEARNING_BLOCKS,
            least_score=constants.GROUP_SCORE,
        )

    def look_at_estimate(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        values, weights = self._estimate(outcomes)
        self.tests.estimated.look(
            values,
            weights,
            constants.ESTIMATE_FACTOR * self._material(self.estimated_signals),
            float(rows.times[0]),
            burst_share=constants.ESTIMATE_BURST_SHARE,
        )

    def has_bursts(self, output_index: int) -> bool:
        """Whether a class's outcomes, or else the errors, have come in bursts."""
        is_level = [
            signal.aspect in ("more", "error") and signal.output_index == output_index
            for signal in self.measured_signals
        ]
        ratios = self.tests.measured.variance_ratios()[is_level]
        return bool(ratios.max() > constants.BURSTY_VARIANCE_RATIO)

    def _learn(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        values, weights = self._measure(outcomes)
        is_partial = is_partly_labelled(rows)
        # Who gets a label may depend on the outcome. That moves its level, but hardly the AUC.
        applies = [
            signal.is_partial == is_partial or (signal.is_partial and signal.aspect == "ranking")
            for signal in self.measured_signals
        ]
        self.tests.measured.learn(values, weights * applies)
        self.tests.meaning.learn(*signals.group_changes(self.features, rows, outcomes))
        if not is_partial:
            self.tests.estimated.learn(*self._estimate(outcomes))

    def _measure(self, outcomes: Outcomes) -> Array:
        """The values and the weights of the `measured_signals`."""
        full = []
        partial = []
        for index, (by_labels, by_expectation, _) in enumerate(self.tests.rankings):
            scores = outcomes.scores[index]
            actual = by_labels.add(scores, outcomes.actual[index])
            expected = by_expectation.add(scores, outcomes.expected[index], is_expected=True)
            levels = signals.outcome_levels(outcomes, index)
            full += [actual, *levels]
            partial += [Measurement(actual.value - expected.value, actual.weight), *levels]
        if not full:
            norm = self.norm
            expected_error = outcomes.expected_errors.mean() if norm.calibration else norm.error
            full = [
                signals.error_ratio(
                    outcomes.errors, self._allowed_error(outcomes), norm.error_spread
                )
            ]
            partial = [signals.error_ratio(outcomes.errors, expected_error, norm.error_spread)]
        return np.array(full + partial).T

    def _estimate(self, outcomes: Outcomes) -> Array:
        """The values and the weights of the `estimated_signals`."""
        measurements = [
            ranking.add(outcomes.scores[index], outcomes.expected[index], is_expected=True)
            for index, (_, _, ranking) in enumerate(self.tests.rankings)
        ]
        norm = self.norm
        error = signals.error_ratio(
            outcomes.expected_errors, self._allowed_error(outcomes), norm.error_spread
        )
        return np.array(measurements or [error]).T

    def _allowed_error(self, outcomes: Outcomes) -> float:
        """The usual error, or more for a regression whose predictions now range further.

        In a season of high prices the errors are larger too, and the model is as good as it was.
        """
        norm = self.norm
        if self._output.classes or not norm.reach:
            return norm.error
        reach = float(np.abs(outcomes.scores[0] - norm.centre).mean())
        return norm.error * max(reach / norm.reach, 1)

    def _material(self, judged: list[Signal]) -> Array:
        lacks = self.tests.estimated.usual_values
        auc_falls = np.clip(
            constants.AUC_FALL_SHARE * lacks, constants.LEAST_AUC_FALL, constants.AUC_FALL
        )
        sizes = [
            _MATERIAL.get(signal.aspect) or auc_falls[signal.output_index] for signal in judged
        ]
        return self.tolerance * np.array(sizes)
